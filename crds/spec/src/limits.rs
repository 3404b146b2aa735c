//! What feeds may send.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FeedLimits {
    /// How many different symbols one column takes on one date. Beyond it, a batch with a new one is refused.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub distinct_symbols: u32,
}

impl Default for FeedLimits {
    fn default() -> Self {
        Self { distinct_symbols: 2_000_000 }
    }
}

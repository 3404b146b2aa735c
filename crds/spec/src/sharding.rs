//! `spec.sharding`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MAX_PINS, Pin, Problems, Strategy, read_interval};

const NEVER: &str = "never";
pub(crate) const DEFAULT_DIVERT_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Sharding {
    /// `hash` spreads symbols evenly. `alphabet` gives each shard an equal range of first letters.
    pub strategy: Strategy,
    /// Symbols that go to a chosen shard, whatever the strategy says.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PINS))]
    pub pins: Vec<Pin>,
    /// How long a shard may be down before its symbols' new `.u.upd` rows go to the others. Such as `5s`, or `never`.
    #[schemars(pattern("^(never|([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?)$"))]
    pub divert_after: String,
}

impl Default for Sharding {
    fn default() -> Self {
        let divert_after = format!("{}s", DEFAULT_DIVERT_AFTER.as_secs());
        Self { strategy: Strategy::default(), pins: Vec::new(), divert_after }
    }
}

impl Sharding {
    /// `None` never diverts.
    pub(crate) fn read_divert_after(&self, problems: &mut Problems) -> Option<Duration> {
        if self.divert_after == NEVER {
            return None;
        }
        let (path, mut found) = ("spec.sharding.divertAfter", Problems::default());
        let interval = read_interval(&self.divert_after, path, &mut found);
        for problem in found.0 {
            problems.add(path, format!("{}; to turn diverting off, give {NEVER}", problem.reason));
        }
        interval
    }
}

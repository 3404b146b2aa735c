//! When the wdb moves rows from memory to disk.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{INTERVAL_PATTERN, Problems, Quantity, read_interval};

const LEAST_BYTES: f64 = 1024.0;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Writedown {
    /// Flush when the rows' times have advanced by this much, or rows have waited this long. Such as `5m` or `1h30m`.
    #[schemars(pattern(INTERVAL_PATTERN))]
    pub interval: String,
    /// Flush when a shard's waiting rows reach this size. At least 1Ki.
    pub max_bytes: Quantity,
}

impl Default for Writedown {
    fn default() -> Self {
        Self { interval: "5m".into(), max_bytes: Quantity("256Mi".into()) }
    }
}

/// A checked [`Writedown`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WritedownLimits {
    pub interval: Duration,
    pub max_bytes: usize,
}

impl Writedown {
    pub fn limits(&self) -> Result<WritedownLimits, Problems> {
        let mut problems = Problems::default();
        let interval = read_interval(&self.interval, "spec.writedown.interval", &mut problems).unwrap_or_default();
        let bytes = self.max_bytes.value().unwrap_or_default();
        if bytes < LEAST_BYTES {
            let reason = format!("{:?} is not a size of at least 1Ki, such as 256Mi", self.max_bytes.0);
            problems.add("spec.writedown.maxBytes", reason);
        }
        problems.into_result().map(|()| WritedownLimits { interval, max_bytes: bytes as usize })
    }
}

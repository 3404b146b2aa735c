//! What one query may spend.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{INTERVAL_PATTERN, Problems, Quantity, read_interval};

/// The deepest that a role's threads have stack for.
pub const MAX_QUERY_DEPTH: u32 = 4000;
const LEAST_BYTES: f64 = 1024.0 * 1024.0;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Queries {
    /// How long a query may run, waiting included. Such as `30s` or `5m`.
    /// Beyond it, `stop`.
    #[schemars(pattern(INTERVAL_PATTERN))]
    pub timeout: String,
    /// What a query and its connection's variables may hold in any one process. Stored rows do not count.
    /// Beyond it, `wsfull`. An rdb or idb may use as much again for its index.
    pub memory: Quantity,
    /// How deeply expressions and calls may nest.
    /// Beyond it, `stack`.
    #[schemars(range(min = 16, max = MAX_QUERY_DEPTH))]
    pub depth: u32,
    /// The largest answer, before compression. kdb+ IPC carries at most 2Gi.
    /// Beyond it, `limit`.
    pub result_size: Quantity,
}

impl Default for Queries {
    fn default() -> Self {
        let (memory, result_size) = (Quantity("2Gi".into()), Quantity("1Gi".into()));
        Self { timeout: "60s".into(), memory, depth: MAX_QUERY_DEPTH, result_size }
    }
}

/// A checked [`Queries`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueryLimits {
    pub time: Duration,
    pub memory_bytes: usize,
    pub depth: usize,
    pub result_bytes: usize,
}

impl Queries {
    pub fn limits(&self) -> Result<QueryLimits, Problems> {
        let mut problems = Problems::default();
        let time = read_interval(&self.timeout, "spec.queries.timeout", &mut problems).unwrap_or_default();
        let mut bytes = |quantity: &Quantity, path: &str| {
            let bytes = quantity.value().filter(|&bytes| bytes >= LEAST_BYTES);
            if bytes.is_none() {
                problems.add(path, format!("{:?} is not a size of at least 1Mi, such as 512Mi or 2Gi", quantity.0));
            }
            bytes.unwrap_or_default() as usize
        };
        let memory_bytes = bytes(&self.memory, "spec.queries.memory");
        let result_bytes = bytes(&self.result_size, "spec.queries.resultSize");
        problems.into_result().map(|()| QueryLimits { time, memory_bytes, depth: self.depth as usize, result_bytes })
    }
}

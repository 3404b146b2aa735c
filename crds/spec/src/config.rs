//! The settings that a role reads from its mounted file.
//!
//! The operator and `tickstack up` write the same file, so no role knows whether it runs in a pod.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::{
    Backup, Compression, DEFAULT_LOG_RETENTION_DAYS, Durability, EndOfDay, FeedLimits, Mount, OutsideServer,
    PipelineScript, Program, Queries, Removal, Role, Rollout, Script, Setting, ShardMap, Table, Timestamps, Writedown,
};

/// The user that roles log in to each other as. No manifest may define it.
pub const INTERNAL_USER: &str = "tickstack-internal";

/// Name → values, as a process advertises them.
pub type Attributes = BTreeMap<String, Vec<String>>;

/// Everything about a stack that is not secret, as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StackConfig {
    #[serde(default)]
    pub version: crate::FormatVersion,
    /// Rises whenever anything else here changes.
    pub revision: u64,
    pub stack: String,
    /// Every table and column, of which a role uses [`StackConfig::tables_for`]. A table keeps its place for good.
    pub tables: Vec<Table>,
    #[serde(default, skip_serializing_if = "Rollout::is_complete")]
    pub rollout: Rollout,
    /// The shards whose logs gateways and subscriptions read. A new one counts only once its processes are ready.
    pub shards: u32,
    /// How far each shard that takes no more rows has got towards retirement. Some lie beyond `shards`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub removed: BTreeMap<u32, Removal>,
    /// The stack's open date when a shard was last started. No tickerplant opens an earlier one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opens_on: Option<Date>,
    /// Whether those shards have all been seen with logs and data folders, so that one found without has lost them.
    #[serde(default)]
    pub established: bool,
    /// Where routers send new rows. It names a new shard only after every reader knows of it.
    pub shard_map: ShardMap,
    /// How long a shard may be down before routers send its new rows to the others. `None` is never.
    #[serde(default = "default_divert_after")]
    pub divert_after: Option<Duration>,
    /// Whether clients without TLS are refused.
    #[serde(default)]
    pub clients_need_tls: bool,
    #[serde(default)]
    pub internal_tls: InternalTls,
    pub durability: Durability,
    pub timestamps: Timestamps,
    pub end_of_day: EndOfDay,
    #[serde(default)]
    pub limits: FeedLimits,
    #[serde(default)]
    pub queries: Queries,
    #[serde(default)]
    pub writedown: Writedown,
    /// In bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdb_memory_cap: Option<usize>,
    #[serde(default)]
    pub compression: Compression,
    #[serde(default = "default_log_retention_days")]
    pub log_retention_days: u32,
    /// `None` keeps history for ever.
    pub history_retention_days: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Mount>,
    /// A folder in it is as the wdb of shard 0 finds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<Backup>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<OutsideServer>,
    /// In the order in which they load.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub code: Vec<Script>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pipelines: Vec<PipelineScript>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub programs: Vec<Program>,
    /// How often a chained tickerplant sends its subscribers their rows. `None` sends them at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_interval: Option<Duration>,
    /// Added to the machine's clock to give the stack's.
    #[serde(default)]
    pub clock_offset_nanos: i64,
    /// The address that every process binds its ports on.
    pub listen: std::net::IpAddr,
    pub processes: Vec<Process>,
}

fn default_divert_after() -> Option<Duration> {
    Some(crate::DEFAULT_DIVERT_AFTER)
}

fn default_log_retention_days() -> u32 {
    DEFAULT_LOG_RETENTION_DAYS
}

impl StackConfig {
    /// The tables and columns that `role` may use now. It is always the start of `tables`, and of each one's columns.
    pub fn tables_for(&self, role: Role) -> Vec<Table> {
        self.rollout.view(&self.tables, role)
    }

    /// Whether the network lets one role connect to another. Users' code, and its events, may join any two.
    pub fn may_call(&self, caller: Role, called: Role) -> bool {
        caller.calls(called) || !self.code.is_empty()
    }
}

/// Changes by one stage at a time, so that no role dials in a way that another refuses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum InternalTls {
    #[default]
    Off,
    /// Roles dial with TLS, and still answer without.
    Dialled,
    Required,
}

impl InternalTls {
    pub(crate) fn towards(self, wanted: Self) -> Self {
        if self == wanted || self == Self::Dialled { wanted } else { Self::Dialled }
    }
}

/// One process of a stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    /// `router-0`, `tickerplant-1`, `rdb-1-0`: `pipeline-bars`: the role, its shard or unit, and
    /// the replica if it can have several.
    pub name: String,
    pub role: Role,
    pub shard: Option<u32>,
    /// The name of a pipeline's entry in `spec.pipelines`, or of a companion's in `spec.processes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    pub replica: u32,
    /// Where the other processes reach it.
    pub host: String,
    /// kdb+ IPC.
    pub port: u16,
    /// Serves `/healthz`, `/readyz`, `/status` and `/metrics`.
    pub http_port: u16,
    /// Where a gateway answers for the open date alone, as a classic rdb does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub today_port: Option<u16>,
    /// Where a gateway answers for the closed dates alone, as a classic hdb does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_port: Option<u16>,
    /// Where a companion is its program's tickerplant, on loopback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_port: Option<u16>,
    /// Where a companion's program listens, on loopback, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program_port: Option<u16>,
    pub attributes: Attributes,
    /// By the name of a q variable.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, Setting>,
}

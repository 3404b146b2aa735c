//! What a role reads from its two mounted files, and what it reports back.
//!
//! The operator and `tickstack up` write the same files, so no role knows whether it runs in a pod.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Compression, DEFAULT_LOG_RETENTION_DAYS, Durability, EndOfDay, Permission, Queries, Role, Rollout, ShardMap, Table,
    Timestamps, Writedown,
};

/// The user that roles log in to each other as. No manifest may define it.
pub const INTERNAL_USER: &str = "tickstack-internal";

/// Name → values, as a process advertises them.
pub type Attributes = BTreeMap<String, Vec<String>>;

/// Everything about a stack that is not secret, as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StackConfig {
    /// Rises whenever anything else here changes.
    pub revision: u64,
    pub stack: String,
    /// Every table and column, of which a role uses [`StackConfig::tables_for`]. A table keeps its place for good.
    pub tables: Vec<Table>,
    #[serde(default, skip_serializing_if = "Rollout::is_complete")]
    pub rollout: Rollout,
    /// The shards that gateways and subscriptions read. A new one counts only once its processes are ready.
    pub shards: u32,
    /// Whether those shards have all been seen with logs and data folders, so that one found without has lost them.
    #[serde(default)]
    pub established: bool,
    /// Where routers send new rows. It names a new shard only after every reader knows of it.
    pub shard_map: ShardMap,
    pub durability: Durability,
    pub timestamps: Timestamps,
    pub end_of_day: EndOfDay,
    #[serde(default)]
    pub queries: Queries,
    #[serde(default)]
    pub writedown: Writedown,
    #[serde(default)]
    pub compression: Compression,
    #[serde(default = "default_log_retention_days")]
    pub log_retention_days: u32,
    /// `None` keeps history for ever.
    pub history_retention_days: Option<u32>,
    /// Added to the machine's clock to give the stack's.
    #[serde(default)]
    pub clock_offset_nanos: i64,
    /// The address that every process binds its ports on.
    pub listen: std::net::IpAddr,
    pub processes: Vec<Process>,
}

fn default_log_retention_days() -> u32 {
    DEFAULT_LOG_RETENTION_DAYS
}

impl StackConfig {
    /// The tables and columns that `role` may use now. It is always the start of `tables`, and of each one's columns.
    pub fn tables_for(&self, role: Role) -> Vec<Table> {
        self.rollout.view(&self.tables, role)
    }
}

/// One process of a stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    /// `router-0`, `tickerplant-1`, `rdb-1-0`: the role, the shard if it has one, the replica if it can have several.
    pub name: String,
    pub role: Role,
    pub shard: Option<u32>,
    pub replica: u32,
    /// Where the other processes reach it.
    pub host: String,
    /// kdb+ IPC; for discovery, gRPC.
    pub port: u16,
    /// Serves `/healthz`, `/readyz`, `/status` and `/metrics`.
    pub http_port: u16,
    /// Where a gateway answers for the open date alone, as a classic rdb does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub today_port: Option<u16>,
    pub attributes: Attributes,
}

/// Who may log in, as JSON. Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Secrets {
    /// Rises whenever anything else here changes.
    pub revision: u64,
    /// The password of [`INTERNAL_USER`].
    pub internal_token: String,
    /// `None` accepts anyone as an admin.
    pub users: Option<Vec<Login>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    pub name: String,
    pub password: String,
    pub permissions: Vec<Permission>,
    /// `None` allows every table.
    pub tables: Option<Vec<String>>,
}

/// The body of a role's `GET /status`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub name: String,
    /// What the process is waiting for; `None` once it serves.
    pub waiting_for: Option<String>,
    /// What is wrong, though the process may serve all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    pub config_revision: u64,
    pub secrets_revision: u64,
}

//! What a role reads from its two mounted files, and what it reports back.
//!
//! The operator and `tickstack up` write the same files, so no role knows whether it runs in a pod.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Durability, EndOfDay, Permission, Queries, Role, ShardMap, Table, Timestamps};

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
    pub tables: Vec<Table>,
    /// The shards that gateways and subscriptions read. A new one counts only once its processes are ready.
    pub shards: u32,
    /// Whether those shards have all been seen with logs, so that one found without must have lost them.
    #[serde(default)]
    pub established: bool,
    /// Where routers send new rows. It names a new shard only after every reader knows of it.
    pub shard_map: ShardMap,
    pub durability: Durability,
    pub timestamps: Timestamps,
    pub end_of_day: EndOfDay,
    #[serde(default)]
    pub queries: Queries,
    /// Added to the machine's clock to give the stack's.
    #[serde(default)]
    pub clock_offset_nanos: i64,
    /// The address that every process binds its ports on.
    pub listen: std::net::IpAddr,
    pub processes: Vec<Process>,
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
    pub config_revision: u64,
    pub secrets_revision: u64,
}

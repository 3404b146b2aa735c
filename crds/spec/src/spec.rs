//! The fields of `spec`. Their doc comments are what `kubectl explain` shows.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{
    Backup, Code, Credentials, EndOfDay, History, Layer, MAX_MOUNTS, MAX_OUTSIDE_SERVERS, MAX_PIPELINES, MAX_PROGRAMS,
    MAX_SCRIPTS, MAX_SHARDS, MAX_TABLES, NetworkPolicy, OutsideServer, Pipeline, ProgramSpec, Quantity, Queries, Roles,
    SecretName, Sharding, Table, Tls, Verbatim, Writedown,
};

pub const MAX_ATTRIBUTES: usize = 64;

/// A sharded tick system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// Each shard has its own tickerplant, rdb, wdb, idb and hdb. A shard that is removed goes on serving its history.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = MAX_SHARDS))]
    pub shards: u32,
    /// Which shard takes a symbol's new rows.
    #[serde(default)]
    pub sharding: Sharding,
    /// Tables can be added later, and optional columns appended.
    #[schemars(length(min = 1, max = MAX_TABLES))]
    pub tables: Vec<Table>,
    /// Advertised by every process: each name has a value or a list of values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_ATTRIBUTES))]
    pub attributes: BTreeMap<String, Values>,
    /// Who may log in. If left out, the operator makes the Secret `<stack>-admin` for the user `admin`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Credentials>,
    /// Encrypts clients' connections, and optionally those between the roles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    /// Which pods may reach which.
    #[serde(default)]
    pub network_policy: NetworkPolicy,
    /// `disk` acknowledges after fdatasync. `process` acknowledges after write, and is not safe against power loss.
    #[serde(default)]
    pub durability: Durability,
    /// The zone of the times that the stack stamps: `utc`, or `local` for the end-of-day zone.
    #[serde(default)]
    pub timestamps: Timestamps,
    /// When rows move from memory to disk during the day.
    #[serde(default)]
    pub writedown: Writedown,
    /// When a date closes and becomes history.
    #[serde(default)]
    pub end_of_day: EndOfDay,
    /// Limits on what feeds send.
    #[serde(default)]
    pub limits: crate::FeedLimits,
    /// Limits on each query.
    #[serde(default)]
    pub queries: Queries,
    /// The volumes. They outlive the stack.
    #[serde(default)]
    pub storage: Storage,
    /// Existing kdb+ databases, served read-only where they lie, as part of the same tables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_MOUNTS))]
    pub history: Vec<History>,
    /// Where the history and reference tables are copied after each end of day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<Backup>,
    /// kdb+ processes outside the stack, which discovery lists and the gateway can route queries to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_OUTSIDE_SERVERS))]
    pub servers: Vec<OutsideServer>,
    /// q that the listed roles load, in this order: event handlers, hooks and functions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_SCRIPTS))]
    pub code: Vec<Code>,
    /// Stream pipelines, each a q script that runs in a process of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PIPELINES))]
    pub pipelines: Vec<Pipeline>,
    /// Your own programs, each beside a companion that is its tickerplant and joins it to the gateway.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PROGRAMS))]
    pub processes: Vec<ProgramSpec>,
    /// Values for the q variables of `code` and `pipelines`, by name, in every process.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "Verbatim")]
    pub settings: Layer,
    /// As `settings`, for single processes by name, such as `rdb-0-0`. They override the stack's and the role's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Verbatim>", extend("maxProperties" = 256))]
    pub process_settings: BTreeMap<String, Layer>,
    /// Settings for the processes of one role.
    #[serde(default)]
    pub roles: Roles,
    /// The image that every role runs. If left out, a stack takes the chart's and keeps it when the chart is upgraded.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<SecretName>,
    /// Changes nothing until this is false again. What runs keeps running.
    #[serde(default)]
    pub paused: bool,
    /// Stops every process, and keeps the volumes.
    #[serde(default)]
    pub hibernated: bool,
}

pub(crate) fn one() -> u32 {
    1
}

/// An attribute's values. A manifest may write a single one without the brackets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Values(pub Vec<String>);

impl JsonSchema for Values {
    fn schema_name() -> Cow<'static, str> {
        "Values".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // A structural schema has no other way to say "a string or a list".
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    #[default]
    Disk,
    Process,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Timestamps {
    #[default]
    Utc,
    Local,
}

pub const DEFAULT_LOG_RETENTION_DAYS: u32 = 7;
/// A century, which keeps sums of dates far from overflow.
pub const MAX_RETENTION_DAYS: u32 = 36_500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Storage {
    /// The size of each shard's volume for segments and history.
    pub size: Quantity,
    /// The size of each tickerplant's volume. Defaults to `size`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_size: Option<Quantity>,
    /// The size of each pipeline's volume.
    pub checkpoint_size: Quantity,
    /// The class of new volumes. Defaults to the cluster's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
    /// For new volumes of segments and history. `ReadWriteOnce` keeps a shard's wdb, idb and hdb on one node.
    pub access_mode: AccessMode,
    /// For the partitions written from now on.
    pub compression: Compression,
    /// A log is deleted once the hdb serves its date, and that is this many days before the last closed date.
    #[schemars(range(max = MAX_RETENTION_DAYS))]
    pub log_retention_days: u32,
    /// Each roll deletes the oldest date, if it is this many days before the one just closed. For ever if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_RETENTION_DAYS))]
    pub history_retention_days: Option<u32>,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            size: Quantity("10Gi".into()),
            log_size: None,
            checkpoint_size: Quantity("1Gi".into()),
            storage_class_name: None,
            access_mode: AccessMode::default(),
            compression: Compression::default(),
            log_retention_days: DEFAULT_LOG_RETENTION_DAYS,
            history_retention_days: None,
        }
    }
}

impl Storage {
    pub fn log_size(&self) -> &Quantity {
        self.log_size.as_ref().unwrap_or(&self.size)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AccessMode {
    #[default]
    ReadWriteOnce,
    ReadWriteMany,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Lz4,
    Snappy,
    Zstd,
}

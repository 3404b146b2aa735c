//! The jobs that a process can do.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Router,
    Tickerplant,
    Rdb,
    Wdb,
    Idb,
    Hdb,
    Gateway,
    Discovery,
    Chained,
    Pipeline,
    Companion,
}

impl Role {
    pub const ALL: [Self; 11] = [
        Self::Router,
        Self::Tickerplant,
        Self::Rdb,
        Self::Wdb,
        Self::Idb,
        Self::Hdb,
        Self::Gateway,
        Self::Discovery,
        Self::Chained,
        Self::Pipeline,
        Self::Companion,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Router => "router",
            Self::Tickerplant => "tickerplant",
            Self::Rdb => "rdb",
            Self::Wdb => "wdb",
            Self::Idb => "idb",
            Self::Hdb => "hdb",
            Self::Gateway => "gateway",
            Self::Discovery => "discovery",
            Self::Chained => "chained",
            Self::Pipeline => "pipeline",
            Self::Companion => "companion",
        }
    }

    /// Whether each shard has its own.
    pub fn is_sharded(self) -> bool {
        matches!(self, Self::Tickerplant | Self::Rdb) || self.uses_shard_folder()
    }

    /// Whether it works on the shard's segments and history. The wdb is their only writer.
    pub fn uses_shard_folder(self) -> bool {
        matches!(self, Self::Wdb | Self::Idb | Self::Hdb)
    }

    /// Whether each of its processes belongs to an entry of `spec.pipelines` or `spec.processes`: a unit. The stack
    /// serves without them.
    pub fn has_units(self) -> bool {
        matches!(self, Self::Pipeline | Self::Companion)
    }

    /// The role whose settings it starts from.
    pub fn parent(self) -> Option<Role> {
        match self {
            Self::Idb => Some(Self::Hdb),
            Self::Chained => Some(Self::Tickerplant),
            _ => None,
        }
    }

    /// Whether `spec.roles` can give it replicas.
    pub fn is_replicable(self) -> bool {
        matches!(self, Self::Router | Self::Rdb | Self::Idb | Self::Hdb | Self::Gateway | Self::Chained)
    }

    /// Whether it ever connects to a process of the `other` role, when it has no users' code.
    pub fn calls(self, other: Role) -> bool {
        match other {
            _ if self.has_units() => true,
            Self::Discovery | Self::Pipeline | Self::Companion => true,
            Self::Tickerplant => !matches!(self, Self::Idb | Self::Hdb | Self::Discovery),
            Self::Rdb => matches!(self, Self::Gateway | Self::Router),
            Self::Idb => matches!(self, Self::Gateway | Self::Router | Self::Rdb),
            Self::Hdb => matches!(self, Self::Gateway | Self::Router | Self::Tickerplant | Self::Wdb),
            Self::Wdb => matches!(self, Self::Gateway | Self::Router | Self::Rdb | Self::Wdb),
            Self::Gateway => matches!(self, Self::Router | Self::Wdb | Self::Gateway),
            Self::Router | Self::Chained => self == Self::Gateway,
        }
    }

    /// Whether clients reach it at an address of the stack's own.
    pub fn faces_clients(self) -> bool {
        matches!(self, Self::Router | Self::Gateway | Self::Chained | Self::Discovery)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a role; the roles are {roles}", roles = Role::ALL.map(Role::as_str).join(", "))]
pub struct UnknownRole(String);

impl FromStr for Role {
    type Err = UnknownRole;

    fn from_str(text: &str) -> Result<Self, UnknownRole> {
        Self::ALL.into_iter().find(|role| role.as_str() == text).ok_or_else(|| UnknownRole(text.into()))
    }
}

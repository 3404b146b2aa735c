//! The fields of `spec` that say who may connect, and how.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MAX_NAME_LENGTH, MAX_TABLES, Verbatim};

pub const MAX_USERS: usize = 256;
pub const MAX_ACCESS_LISTS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Credentials {
    /// Each has a password of their own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_USERS))]
    pub users: Vec<User>,
    /// Files of users, as TorQ and q's `-U` read them. A name under `users` is not looked for in them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ACCESS_LISTS))]
    pub access_lists: Vec<AccessList>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessList {
    /// A key of a Secret, with `user:password` on each line. A password is plain, or MD5 or SHA-1 in hex.
    pub secret_ref: SecretKeyRef,
    /// For every user in the file.
    #[schemars(length(min = 1, max = 4))]
    pub permissions: Vec<Permission>,
    /// The only tables that they may touch. Every table if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_TABLES))]
    pub tables: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    /// What they log in as. It has no colon.
    #[schemars(length(min = 1, max = MAX_NAME_LENGTH))]
    pub name: String,
    /// A key of a Secret in the stack's namespace.
    pub password_secret_ref: SecretKeyRef,
    /// `admin` includes the others.
    #[schemars(length(min = 1, max = 4))]
    pub permissions: Vec<Permission>,
    /// The only tables that the user may touch. Every table if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_TABLES))]
    pub tables: Option<Vec<String>>,
}

pub(crate) const SECRET_NAME_PATTERN: &str = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    #[schemars(length(min = 1, max = 253), pattern(SECRET_NAME_PATTERN))]
    pub name: String,
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    #[schemars(length(min = 1, max = 253), pattern(SECRET_NAME_PATTERN))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    Publish,
    Subscribe,
    Query,
    Admin,
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret with `tls.crt` and `tls.key`, as cert-manager writes it. A renewal takes effect with no restart.
    #[schemars(length(min = 1, max = 253), pattern(SECRET_NAME_PATTERN))]
    pub secret_name: String,
    /// Mutual TLS between the roles too. The Secret then needs `ca.crt`.
    #[serde(default)]
    pub internal: bool,
    /// Clients may also connect without TLS, as with q's `-E 1`.
    #[serde(default)]
    pub allow_plain: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NetworkPolicy {
    /// Whether the operator writes a NetworkPolicy for each role.
    pub enabled: bool,
    /// Who may connect from outside the stack, as in an ingress rule's `from`. Anyone if left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub clients: Vec<Verbatim>,
}

impl Default for NetworkPolicy {
    fn default() -> Self {
        Self { enabled: true, clients: Vec::new() }
    }
}

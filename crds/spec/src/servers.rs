//! The fields of `spec.servers`: kdb+ processes outside the stack, at fixed addresses.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Attributes, MAX_ATTRIBUTES, MAX_NAME_LENGTH, Problems, Role, SecretData, SecretKeyRef, Spec, Values,
    check_user_name,
    logins::password,
    validate::{check_attributes, check_unique},
};

pub const MAX_OUTSIDE_SERVERS: usize = 64;
pub(crate) const NAME_PATTERN: &str = "^[A-Za-z][-.A-Za-z0-9_]*$";
const HOST_PATTERN: &str = "^[-.:A-Za-z0-9_]+$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutsideServer {
    /// Its `procname`.
    #[schemars(length(max = MAX_NAME_LENGTH), pattern(NAME_PATTERN))]
    pub name: String,
    /// Its `proctype`. Servers of one type are replicas, so it cannot be one of the stack's own, such as `hdb`.
    #[schemars(length(max = MAX_NAME_LENGTH), pattern(NAME_PATTERN))]
    pub r#type: String,
    /// A name or an IP address that the gateways can reach.
    #[schemars(length(max = 253), pattern(HOST_PATTERN))]
    pub host: String,
    /// Where it answers kdb+ IPC.
    #[schemars(range(min = 1, max = 65535))]
    pub port: u16,
    /// Added to those that it reports, replacing any of the same name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_ATTRIBUTES))]
    pub attributes: BTreeMap<String, Values>,
    /// Who the stack logs in as, whichever client a query is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_NAME_LENGTH))]
    pub user: Option<String>,
    /// A key of a Secret in the stack's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_secret_ref: Option<SecretKeyRef>,
}

impl OutsideServer {
    pub fn attributes(&self) -> Attributes {
        self.attributes.iter().map(|(name, values)| (name.clone(), values.0.clone())).collect()
    }
}

/// Whether the stack advertises processes of its own under this `proctype`.
pub fn is_stack_server_type(name: &str) -> bool {
    let role = name.strip_prefix("shard").unwrap_or(name).parse::<Role>();
    role.is_ok() || matches!(name, "segmentedtickerplant" | "chainedtp" | "segmentedchainedtickerplant")
}

/// Whether it is spelt as a name in DNS, or an IPv4 address, can be.
pub fn is_host_name(text: &str) -> bool {
    let is_label = |label: &str| (1..=63).contains(&label.len()) && has_only(label, "-_");
    text.len() <= 253 && text.strip_suffix('.').unwrap_or(text).split('.').all(is_label)
}

fn has_only(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub(crate) fn password_path(index: usize) -> String {
    format!("spec.servers[{index}].passwordSecretRef")
}

pub(crate) fn check_plain_name(text: &str) -> Result<(), String> {
    let allowed = text.starts_with(|c: char| c.is_ascii_alphabetic()) && has_only(text, "-._");
    allowed.then_some(()).ok_or_else(|| "must start with a letter, then have letters, digits, -, . and _".into())
}

pub(crate) fn check_server_type(name: &str) -> Result<(), String> {
    if is_stack_server_type(name) {
        Err(format!("the stack's own servers have the type {name}; choose another, such as old{name}"))
    } else if name.eq_ignore_ascii_case("all") {
        Err(format!("{name} stands for every type"))
    } else {
        check_plain_name(name)
    }
}

pub(crate) fn check_servers(servers: &[OutsideServer], problems: &mut Problems) {
    check_unique(servers.iter().map(|server| &server.name), "spec.servers", "name", problems);
    for (index, server) in servers.iter().enumerate() {
        let OutsideServer { name, r#type, host, attributes, user, password_secret_ref, .. } = server;
        let path = |field: &str| format!("spec.servers[{index}].{field}");
        check_plain_name(name).unwrap_or_else(|reason| problems.add(path("name"), reason));
        check_server_type(r#type).unwrap_or_else(|reason| problems.add(path("type"), reason));
        if !is_host_name(host) && host.parse::<std::net::Ipv6Addr>().is_err() {
            problems.add(path("host"), "must be a name or an IP address, without the port");
        }
        check_attributes(attributes, &path("attributes"), problems);
        match user {
            Some(user) => check_user_name(user).unwrap_or_else(|reason| problems.add(path("user"), reason)),
            None if password_secret_ref.is_some() => problems.add(path("user"), "is needed with a password"),
            None => {}
        }
    }
}

/// By the server's name. Where a Secret cannot be read, the `previous` password stands.
pub(crate) fn server_passwords(
    spec: &Spec,
    available: &BTreeMap<String, SecretData>,
    previous: Option<&BTreeMap<String, String>>,
    problems: &mut Problems,
) -> BTreeMap<String, String> {
    let read = |(index, server): (usize, &OutsideServer)| {
        let read = password(server.password_secret_ref.as_ref()?, available);
        let read = read.map_err(|reason| problems.add(password_path(index), reason)).ok();
        Some((server.name.clone(), read.or_else(|| previous?.get(&server.name).cloned())?))
    };
    spec.servers.iter().enumerate().filter_map(read).collect()
}

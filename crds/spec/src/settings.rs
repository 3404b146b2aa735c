//! Settings in layers: values for the q variables of users' code.
//!
//! A later layer wins: the stack, the role's parent type, the role, the single process, the command line. Below them
//! all lie the defaults that the code itself gives.

use std::{collections::BTreeMap, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::{Problems, Role, Slot, Spec, slots, suggestion};

/// For every process together, as JSON: the configuration lists them for each.
pub const MAX_SETTINGS_BYTES: usize = 256 << 10;
const MAX_SETTING_NAME_LENGTH: usize = 128;

/// A q variable's name → its value.
pub type Layer = BTreeMap<String, Json>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub value: Json,
    /// The layer that gave it: `stack`, `parent type hdb`, `role idb`, `process idb-0-0` or `command line`.
    pub from: String,
}

/// `NAME=VALUE` on the command line. A value that is not JSON is text.
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    name: String,
    value: Json,
}

impl FromStr for Override {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
        let value = serde_json::from_str(value).unwrap_or_else(|_| value.into());
        check_setting(name, &value).map(|()| Self { name: name.into(), value })
    }
}

impl std::fmt::Display for Override {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", self.name, self.value)
    }
}

impl Override {
    pub fn apply(&self, settings: &mut BTreeMap<String, Setting>) {
        settings.insert(self.name.clone(), Setting { value: self.value.clone(), from: "command line".into() });
    }
}

impl Spec {
    /// What the manifest's layers give a process.
    pub fn settings_of(&self, slot: Slot) -> BTreeMap<String, Setting> {
        let (role, name) = (slot.role, slot.name());
        let layers = [
            Some(("stack".into(), &self.settings)),
            role.parent().map(|parent| (format!("parent type {parent}"), &self.roles[parent].settings)),
            Some((format!("role {role}"), &self.roles[role].settings)),
            self.process_settings.get(&name).map(|own| (format!("process {name}"), own)),
        ];
        let mut settings = BTreeMap::new();
        for (from, layer) in layers.into_iter().flatten() {
            let set = |value: &Json| Setting { value: value.clone(), from: from.clone() };
            settings.extend(layer.iter().map(|(name, value)| (name.clone(), set(value))));
        }
        settings
    }
}

fn check_setting(name: &str, value: &Json) -> Result<(), String> {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphabetic())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    match name.strip_prefix('.') {
        _ if name.len() > MAX_SETTING_NAME_LENGTH => {
            Err(format!("a name has at most {MAX_SETTING_NAME_LENGTH} characters"))
        }
        Some(path) if path.contains('.') && path.split('.').all(is_part) => Ok(()),
        None if is_part(name) => crate::check_q_name(name).and(crate::names::check_not_boolean(name)),
        _ => Err(format!("{name:?} does not name a q variable, as limit and .risk.limit do")),
    }?;
    // Kubernetes would drop it.
    if value.is_null() { Err("needs a value".into()) } else { Ok(()) }
}

pub(crate) fn check_settings(spec: &Spec, problems: &mut Problems) {
    let of_roles = Role::ALL.map(|role| (format!("spec.roles.{role}.settings"), &spec.roles[role].settings));
    let of_processes = spec.process_settings.iter().map(|(name, own)| (format!("spec.processSettings.{name}"), own));
    for (path, layer) in [("spec.settings".into(), &spec.settings)].into_iter().chain(of_roles).chain(of_processes) {
        for (name, value) in layer {
            check_setting(name, value).unwrap_or_else(|reason| problems.add(format!("{path}[{name:?}]"), reason));
        }
    }
    let mut bytes = 0;
    let overflows = |slot| {
        bytes += serde_json::json!(spec.settings_of(slot)).to_string().len();
        bytes > MAX_SETTINGS_BYTES
    };
    if slots(spec, spec.shards, spec.shards).into_iter().any(overflows) {
        let reason = format!("come to more than {} KiB, counted once for each process", MAX_SETTINGS_BYTES >> 10);
        problems.add("spec.settings", reason);
    }
}

/// Only a warning, so that it holds up no scaling down.
pub(crate) fn warn_of_unknown_processes(spec: &Spec, warnings: &mut Problems) {
    let known = Vec::from_iter(slots(spec, spec.shards, spec.shards).iter().map(Slot::name));
    for name in spec.process_settings.keys().filter(|name| !known.contains(name)) {
        let nearest = suggestion(name, known.iter().map(String::as_str));
        warnings.add(format!("spec.processSettings.{name}"), format!("the stack has no such process{nearest}"));
    }
}

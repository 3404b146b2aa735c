//! What should run, and the next step towards it.
//!
//! A driver loops: make the [`secrets`] and [`processes`], gather [`Report`]s, and carry out the [`next_step`].

use std::{collections::BTreeMap, net::IpAddr};

use crate::{
    Login, Problems, Process, Report, Role, Rollout, SecretData, SecretKeyRef, Secrets, ShardMap, Spec, StackConfig,
    check_tables_extend, in_stable_order, suggestion,
};

/// A process that has no address yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub role: Role,
    pub shard: Option<u32>,
    pub replica: u32,
}

impl Slot {
    /// See [`Process::name`].
    pub fn name(&self) -> String {
        let numbers = self.shard.into_iter().chain(self.role.is_replicable().then_some(self.replica));
        numbers.fold(self.role.to_string(), |name, number| format!("{name}-{number}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
    pub http_port: u16,
    /// Only a gateway has one.
    pub today_port: Option<u16>,
}

/// Every process of the stack, ordered by role, shard and replica.
pub fn slots(spec: &Spec) -> Vec<Slot> {
    let mut slots = Vec::new();
    for role in Role::ALL {
        let shards = if role.is_sharded() { (0..spec.shards).map(Some).collect() } else { vec![None] };
        for shard in shards {
            slots.extend((0..spec.roles[role].replicas).map(|replica| Slot { role, shard, replica }));
        }
    }
    slots
}

/// Gives each of the [`slots`] its address. A slot must get the same one each time, or the stack never settles.
pub fn processes(spec: &Spec, mut address_of: impl FnMut(Slot) -> Address) -> Vec<Process> {
    let process = |slot @ Slot { role, shard, replica }| {
        let Address { host, port, http_port, today_port } = address_of(slot);
        let attributes = spec.attributes.iter().chain(&spec.roles[role].attributes);
        let attributes = attributes.map(|(name, values)| (name.clone(), values.0.clone())).collect();
        Process { name: slot.name(), role, shard, replica, host, port, http_port, today_port, attributes }
    };
    slots(spec).into_iter().map(process).collect()
}

/// The logins that `spec` asks for, with passwords from `available`, which holds Secrets by name.
///
/// The result equals `previous` if nothing has changed. `new_token` is called only when there is no `previous`.
pub fn secrets(
    spec: &Spec,
    available: &BTreeMap<String, SecretData>,
    previous: Option<&Secrets>,
    new_token: impl FnOnce() -> String,
) -> Result<Secrets, Problems> {
    let mut problems = Problems::default();
    let users = spec.credentials.as_ref().map(|credentials| {
        let mut logins = Vec::new();
        for (index, user) in credentials.users.iter().cloned().enumerate() {
            match password(&user.password_secret_ref, available) {
                Ok(password) => {
                    logins.push(Login {
                        name: user.name,
                        password,
                        permissions: user.permissions,
                        tables: user.tables,
                    });
                }
                Err(reason) => problems.add(format!("spec.credentials.users[{index}].passwordSecretRef"), reason),
            }
        }
        logins
    });
    problems.into_result()?;
    Ok(match previous {
        Some(previous) => Secrets {
            revision: previous.revision + u64::from(previous.users != users),
            internal_token: previous.internal_token.clone(),
            users,
        },
        None => Secrets { revision: 1, internal_token: new_token(), users },
    })
}

pub(crate) fn password(
    SecretKeyRef { name, key }: &SecretKeyRef,
    available: &BTreeMap<String, SecretData>,
) -> Result<String, String> {
    let secret = available.get(name).ok_or_else(|| format!("Secret {name:?} was not found"))?;
    let bytes = secret.get(key).ok_or_else(|| {
        format!("Secret {name:?} has no key {key:?}{}", suggestion(key, secret.keys().map(String::as_str)))
    })?;
    // `echo`, editors and YAML's block style all add a line end that nobody means to type at a login.
    match str::from_utf8(bytes).map(|text| text.trim_end_matches(['\r', '\n'])) {
        Ok("") => Err(format!("key {key:?} of Secret {name:?} is empty")),
        Ok(text) if !text.contains('\0') => Ok(text.into()),
        _ => Err(format!("key {key:?} of Secret {name:?} is not text that a kdb+ login can carry")),
    }
}

/// The parts of a [`StackConfig`] that the driver chooses, not the manifest.
#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub stack: String,
    pub listen: IpAddr,
    pub clock_offset_nanos: i64,
    /// From [`processes`].
    pub processes: Vec<Process>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Write this configuration, run exactly its processes, and ask again.
    Publish(Box<StackConfig>),
    /// The configuration stands, but these processes have not caught up with it. Ask again soon.
    Wait(Vec<Straggler>),
    /// Every process serves this spec.
    Settled,
    /// The change would strand stored rows. Keep running the previous configuration.
    Refuse(Problems),
}

/// A process that does not yet serve the current configuration. Prints as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Straggler {
    pub name: String,
    pub reason: String,
}

impl std::fmt::Display for Straggler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.name, self.reason)
    }
}

/// Decides one step from `previous`, the configuration last published, towards `spec`.
///
/// `reports` holds whatever the processes answered just now. A new shard is started, then read, then written to, each
/// in a step of its own: no query waits for one that may never come up, and no row goes where a reader does not look.
/// New tables and columns go by stages too: see [`Rollout`].
pub fn next_step(
    spec: &Spec,
    site: Site,
    previous: Option<&StackConfig>,
    secrets_revision: u64,
    reports: &[Report],
) -> Step {
    let map_at = |epoch| ShardMap {
        epoch,
        shards: spec.shards,
        strategy: spec.sharding.strategy,
        pins: spec.sharding.pins.clone(),
    };
    // Without a wdb, no shard has had a data folder to lose: the first wdb builds it from the logs.
    let has_wdb = |config: &StackConfig| config.processes.iter().any(|process| process.role == Role::Wdb);
    let mut next = Box::new(StackConfig {
        revision: previous.map_or(1, |previous| previous.revision),
        stack: site.stack,
        tables: in_stable_order(previous.map_or(&[], |previous| &previous.tables), &spec.tables),
        rollout: previous
            .map_or_else(Rollout::default, |previous| previous.rollout.after_edit(&previous.tables, &spec.tables)),
        shards: previous.map_or(spec.shards, |previous| previous.shards),
        established: previous.is_some_and(|previous| previous.established && has_wdb(previous)),
        shard_map: previous.map_or_else(|| map_at(1), |previous| previous.shard_map.clone()),
        durability: spec.durability,
        timestamps: spec.timestamps,
        end_of_day: spec.end_of_day.clone(),
        queries: spec.queries.clone(),
        writedown: spec.writedown.clone(),
        compression: spec.storage.compression,
        log_retention_days: spec.storage.log_retention_days,
        history_retention_days: spec.storage.history_retention_days,
        clock_offset_nanos: site.clock_offset_nanos,
        listen: site.listen,
        processes: site.processes,
    });
    let Some(previous) = previous else { return Step::Publish(next) };
    if let Err(problems) = check_change(previous, spec) {
        return Step::Refuse(problems);
    }
    if *next == *previous {
        let stragglers = stragglers(previous, secrets_revision, reports);
        if !stragglers.is_empty() {
            return Step::Wait(stragglers);
        }
        let epoch = previous.shard_map.epoch;
        if !previous.rollout.is_complete() {
            next.rollout = previous.rollout.advanced();
        } else if (previous.shards, previous.established) != (spec.shards, true) {
            (next.shards, next.established) = (spec.shards, true);
        } else if previous.shard_map != map_at(epoch) {
            next.shard_map = map_at(epoch + 1);
        } else {
            return Step::Settled;
        }
    }
    next.revision += 1;
    Step::Publish(next)
}

/// Checks that a stack which has run as `previous` can take `spec`, as [`next_step`] does.
pub fn check_change(previous: &StackConfig, spec: &Spec) -> Result<(), Problems> {
    let mut problems = check_tables_extend(&previous.tables, &spec.tables).err().unwrap_or_default();
    // Nothing depends on a shard that is not yet read, so a raise that never came up can be taken back.
    let in_use = previous.shards;
    if spec.shards < in_use {
        problems.add(
            "spec.shards",
            format!("cannot be lowered from {in_use} to {}: that would strand the removed shards' rows", spec.shards),
        );
    }
    problems.into_result()
}

/// The processes of `config` that are not ready, or are ready with older files.
pub fn stragglers(config: &StackConfig, secrets_revision: u64, reports: &[Report]) -> Vec<Straggler> {
    let straggler = |process: &Process| {
        let reason = match reports.iter().find(|report| report.name == process.name) {
            None => "is not answering".into(),
            Some(Report { waiting_for: Some(what), .. }) => format!("is waiting for {what}"),
            Some(report) if report.config_revision != config.revision => "has yet to read the new settings".into(),
            Some(report) if report.secrets_revision != secrets_revision => "has yet to read the new passwords".into(),
            Some(_) => return None,
        };
        Some(Straggler { name: process.name.clone(), reason })
    };
    config.processes.iter().filter_map(straggler).collect()
}

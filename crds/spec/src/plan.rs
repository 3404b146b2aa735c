//! The next step towards a spec.
//!
//! A driver loops: make the [`crate::secrets`], [`Spec::read_scripts`], gather [`Report`]s, and carry out the [`next_step`].

use std::net::IpAddr;

use crate::{
    Address, Folders, InternalTls, Problems, Process, ProgramSpec, Report, Role, Rollout, ShardMap, Slot, Spec,
    StackConfig, Straggler, check_tables_extend, in_stable_order, reshard, slots::processes, stragglers,
};

/// What the driver knows, and the manifest does not say.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub stack: &'a str,
    pub listen: IpAddr,
    pub clock_offset_nanos: i64,
    /// How many shards have volumes. With no configuration to go by, any that the spec leaves out are drained.
    pub shards_found: u32,
    pub folders: Folders<'a>,
    /// A slot must get the same address each time, or the stack never settles.
    pub address_of: &'a dyn Fn(Slot) -> Address,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Write this configuration, run exactly its processes, and ask again.
    Publish(Box<StackConfig>),
    /// The configuration stands, but these processes have not caught up with it. Ask again soon.
    Wait(Vec<Straggler>),
    /// Every process serves this spec. Ask again now and then while [`StackConfig::is_draining`].
    Settled,
    /// The change would strand stored rows. Keep running the previous configuration.
    Refuse(Problems),
}

/// Decides one step from `previous`, the configuration last published, towards `spec`.
///
/// `reports` holds whatever the processes answered just now. Most settings go out at once. New tables and columns, TLS
/// between roles, and shards go by stages, each once every process has caught up with the one before.
pub fn next_step(
    spec: &Spec,
    site: Site,
    previous: Option<&StackConfig>,
    secrets_revision: u64,
    reports: &[Report],
) -> Step {
    let mut next = with_settings(spec, site, previous);
    next.processes = processes(spec, &next, site.address_of);
    let Some(previous) = previous else { return Step::Publish(next) };
    if let Err(problems) = check_tables_extend(&previous.tables, &spec.tables) {
        return Step::Refuse(problems);
    }
    let logs = |config: &StackConfig| config.of_role(Role::Tickerplant).count();
    if logs(&next) > logs(previous) {
        next.opens_on = next.opens_on.max(reshard::open_date(reports));
    }
    if *next == *previous {
        let mut awaited = stragglers(previous, secrets_revision, reports);
        let mut needed = previous.processes.iter().filter(|it| !it.is_optional(previous, secrets_revision, reports));
        let has_read = |it: &Process| it.report(reports).is_some_and(|it| it.has_read(previous, secrets_revision));
        if next.internal_tls != internal_tls(spec) && needed.clone().all(has_read) {
            // They need not be ready: an expired certificate may be why they are not.
            next.internal_tls = next.internal_tls.towards(internal_tls(spec));
        } else if needed.all(|process| awaited.iter().all(|straggler| straggler.name != process.name)) {
            awaited.extend(advance(&mut next, spec, reports));
            next.processes = processes(spec, &next, site.address_of);
        }
        if *next == *previous {
            return if awaited.is_empty() { Step::Settled } else { Step::Wait(awaited) };
        }
    }
    next.revision += 1;
    Step::Publish(next)
}

/// The settings of `spec`, with whatever goes by stages as `previous` has it.
fn with_settings(spec: &Spec, site: Site, previous: Option<&StackConfig>) -> Box<StackConfig> {
    Box::new(StackConfig {
        version: crate::FormatVersion,
        revision: previous.map_or(1, |previous| previous.revision),
        stack: site.stack.into(),
        tables: in_stable_order(previous.map_or(&[], |previous| &previous.tables), &spec.tables),
        rollout: previous
            .map_or_else(Rollout::default, |previous| previous.rollout.after_edit(&previous.tables, &spec.tables)),
        shards: previous.map_or(spec.shards.max(site.shards_found), |previous| previous.shards),
        removed: previous.map(|previous| previous.removed.clone()).unwrap_or_default(),
        opens_on: previous.and_then(|previous| previous.opens_on),
        established: previous.is_some_and(|previous| previous.established),
        shard_map: previous.map_or_else(|| ShardMap::of(spec, 1), |previous| previous.shard_map.clone()),
        divert_after: spec.sharding.read_divert_after(&mut Problems::default()),
        clients_need_tls: spec.tls.as_ref().is_some_and(|tls| !tls.allow_plain),
        internal_tls: previous.map_or(internal_tls(spec), |previous| previous.internal_tls),
        durability: spec.durability,
        timestamps: spec.timestamps,
        end_of_day: spec.end_of_day.clone(),
        limits: spec.limits,
        queries: spec.queries.clone(),
        writedown: spec.writedown.clone(),
        rdb_memory_cap: spec.roles.rdb_memory_cap(),
        compression: spec.storage.compression,
        log_retention_days: spec.storage.log_retention_days,
        history_retention_days: spec.storage.history_retention_days,
        history: spec.history.iter().map(|history| site.folders.mount(history)).collect(),
        backup: spec.backup.as_ref().map(|backup| site.folders.backup(backup)),
        servers: spec.servers.clone(),
        code: spec.scripts(),
        pipelines: spec.pipeline_scripts(),
        programs: spec.processes.iter().map(ProgramSpec::program).collect(),
        batch_interval: spec.roles.chained.batch_interval().unwrap_or_default(),
        clock_offset_nanos: site.clock_offset_nanos,
        listen: site.listen,
        processes: Vec::new(),
    })
}

fn advance(config: &mut StackConfig, spec: &Spec, reports: &[Report]) -> Vec<Straggler> {
    if config.rollout.is_complete() {
        return reshard::advance(config, spec, reports);
    }
    config.rollout = config.rollout.advanced();
    Vec::new()
}

fn internal_tls(spec: &Spec) -> InternalTls {
    if spec.tls.as_ref().is_some_and(|tls| tls.internal) { InternalTls::Required } else { InternalTls::Off }
}

//! The wdb's thread for end of day.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::Thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tickstack_core::Schema;
use tickstack_core::wdb::roll::{Policy, RollError, Roller, Step, keeps_from};
use tickstack_core::wire::Request;
use tickstack_spec::Role;
use tickstack_store::archive::{Day, Layout, Stage};
use tokio::runtime::Handle;
use tracing::info;

use super::status::Status;
use super::{Shared, hooks, is_retired, policy, start_background};
use crate::day_progress::history;
use crate::lock;
use crate::metrics::{flag, gauge};
use crate::shard_calls::ShardCalls;

/// How often it looks for work, and tries a failed step again, unless a date closes.
const PAUSE: Duration = Duration::from_secs(1);
/// A merge that failed may have written a whole date before it did.
const PAUSE_AFTER_FAILED_MERGE: Duration = Duration::from_secs(10);

/// Unpark the thread when a date closes.
pub fn start(shared: Arc<Shared>) -> Result<Thread> {
    let (runtime, calls) = (Handle::current(), ShardCalls::new(&shared.node));
    let (for_dates, for_failure) = (shared.clone(), shared.clone());
    gauge(&shared.node, "end_of_day_pending_dates", "Closed dates that the hdb does not yet serve", move || {
        Some(for_dates.pending_dates.load(Ordering::Relaxed) as f64)
    })?;
    gauge(&shared.node, "end_of_day_failed", "1 while a step of end of day keeps failing", move || {
        flag(lock(&for_failure.troubles).roll.is_some())
    })?;
    start_background("end of day", move || {
        let (_in_runtime, mut roller, mut status) = (runtime.enter(), Roller::default(), Status::default());
        loop {
            let pause = take_step(&shared, &mut roller, &mut status, &runtime, &calls);
            shared.node.set_activity(None);
            let failure = lock(&shared.troubles).roll.clone();
            pause.into_iter().for_each(|pause| crate::controls::rest_between_rolls(pause, failure.clone()));
        }
    })
}

/// Takes the first step that succeeds. If there is none, returns how long to pause.
fn take_step(
    shared: &Shared,
    roller: &mut Roller,
    status: &mut Status,
    runtime: &Handle,
    calls: &ShardCalls,
) -> Option<Duration> {
    let (node, settings) = (&shared.node, shared.node.settings());
    // The flushing side reports a catalogue that cannot be read.
    let Ok(Some(catalogue)) = shared.writer.catalogue() else { return Some(PAUSE) };
    shared.show_backup(catalogue.backed_up_at);
    let pending = catalogue.days.iter().filter(|day| (Stage::Closed..Stage::Confirmed).contains(&day.stage)).count();
    shared.pending_dates.store(pending, Ordering::Relaxed);
    node.change_standing(|standing| standing.merging = pending > 0 && lock(&shared.troubles).roll.is_none());
    let retention = settings.config.history_retention_days.filter(|_| is_retired(&settings));
    let policy = Policy {
        keeps_from: retention.and_then(|days| keeps_from(runtime.block_on(history(node, 0)).ok()?, days)),
        ..policy(&settings)
    };
    let (mut failure, mut pause) = (None, PAUSE);
    for step in roller.steps(&catalogue, &policy, Instant::now()) {
        node.set_activity(Some(step.to_string()));
        let ask_hdb =
            |date| runtime.block_on(calls.call(Role::Hdb, shared.shard, &Request::Check(date).frame())).map(drop);
        let merging = |layout: &Layout| node.set_activity(Some(format!("{step}, now of {}", layout.name)));
        if let Step::Merge(Day { date, .. }) | Step::Install(date) | Step::Confirm(date) = step {
            runtime.block_on(status.start(date));
        }
        if let Step::Confirm(_) = step {
            runtime.block_on(status.reload());
        }
        let taken = match &step {
            Step::Merge(day) => merge(shared, day, &settings.schema, &policy, merging)
                .inspect_err(|_| _ = shared.writer.drop_hook_output()),
            _ => step.take(&shared.writer, &policy, ask_hdb, merging),
        };
        match taken {
            Ok(()) => {
                // The step may only have found that the date must be merged again.
                let is_confirmed =
                    |date| shared.writer.snapshot().is_ok_and(|it| it.catalogue.closed_through() >= date);
                if let Step::Confirm(date) = step
                    && is_confirmed(date)
                {
                    info!("end of day {date}: done");
                    status.complete();
                }
                shared.report(|troubles| troubles.roll = failure);
                return None;
            }
            Err(error) => {
                failure.get_or_insert(format!("{step} failed, and will be tried again: {error}"));
                if let Step::Merge(_) | Step::Backfill(_) = step {
                    pause = PAUSE_AFTER_FAILED_MERGE;
                }
            }
        }
    }
    shared.report(|troubles| troubles.roll = failure);
    Some(pause)
}

/// The hooks and the merge count as one step, by one commit.
fn merge(
    shared: &Shared,
    day: &Day,
    schema: &Arc<Schema>,
    policy: &Policy,
    merging: impl FnMut(&Layout),
) -> Result<(), RollError> {
    let replaced = hooks::run(shared, day, schema)?;
    Ok(shared.writer.stage(day, &replaced, policy.layouts, policy.compression, merging)?)
}

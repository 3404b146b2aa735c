//! The wdb role.

mod backup;
mod changes;
mod gateway;
mod hook_rows;
mod hooks;
mod roll;
mod status;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::thread::Thread;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use tickstack_core::LoadError;
use tickstack_core::wdb::roll::Policy;
use tickstack_core::wdb::{Rules, Wdb, WdbError};
use tickstack_core::wire::{EarlyFlush, Event, Flow, LEADING_SHARD, LogDates, Request};
use tickstack_kdb::file::Compression;
use tickstack_kdb::timestamp_to_instant;
use tickstack_server::{Node, Progress, Settings};
use tickstack_spec::Role;
use tickstack_store::archive::{Folder, HISTORY, Writer};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tracing::warn;

use crate::follow::Stream;
use crate::shard_calls::ShardCalls;
use crate::{lock, volume};

/// The log keeps the rows meanwhile, and the rdb serves them.
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// How often the clock is looked at while rows wait.
const TICK: Duration = Duration::from_millis(100);
const NICENESS: i32 = 10;

struct Shared {
    node: Arc<Node>,
    shard: u32,
    /// Its kdb+ database.
    history: PathBuf,
    writer: Arc<Writer>,
    troubles: Mutex<Troubles>,
    /// Closed, and not yet served by the hdb.
    pending_dates: AtomicUsize,
    /// The last that an rdb asked for.
    early_flush: watch::Sender<Option<EarlyFlush>>,
}

#[derive(Default)]
struct Troubles {
    /// Stays until the process restarts, so that someone sees it.
    loss: Option<String>,
    /// Apart from `flush`, since on an idle shard no flush would come to end it.
    open: Option<String>,
    flush: Option<String>,
    roll: Option<String>,
    change: Option<String>,
    backup: Option<String>,
}

impl Shared {
    fn report(&self, change: impl FnOnce(&mut Troubles)) {
        let troubles = &mut *lock(&self.troubles);
        change(troubles);
        let Troubles { loss, open, flush, roll, change, backup } = troubles;
        let writing = open.as_ref().or(flush.as_ref());
        let writing = writing.map(|cause| format!("cannot write down, and will try again: {cause}"));
        let all = Vec::from_iter([&writing, roll, change, backup, loss].into_iter().flatten().cloned());
        self.node.set_trouble((!all.is_empty()).then(|| all.join("; ")));
    }

    /// Returns why it cannot write down, if it cannot.
    fn flush_early(&self, wanted: EarlyFlush) -> Option<String> {
        self.early_flush.send_replace(Some(wanted));
        let troubles = lock(&self.troubles);
        troubles.open.clone().or_else(|| troubles.flush.clone())
    }

    fn show_backup(&self, finished_at: Option<i64>) {
        let finished_at = finished_at.map(timestamp_to_instant);
        self.node.change_standing(|standing| standing.backed_up_at = standing.backed_up_at.max(finished_at));
    }
}

/// Whether the wdb gives users' code this name.
pub fn gives(name: &[u8]) -> bool {
    hook_rows::ENTRIES.iter().any(|entry| entry.name.as_bytes() == name)
}

pub async fn serve(node: &Arc<Node>, folder: &Path) -> Result<()> {
    crate::allocator::share_one_heap();
    let shard = node.settings().process.shard.context("a wdb needs a shard")?;
    let is_used = Writer::new(Arc::new(Folder(folder.into()))).has_history()?;
    let directory = tokio::select! {
        locked = volume::lock(node, folder, "history", is_used) => locked?,
        () = node.stopping() => return Ok(()),
    };
    let writer = Arc::new(Writer::new(Arc::new(Folder(directory.path().into()))).leading(shard == LEADING_SHARD));
    let history = directory.path().join(HISTORY);
    let (troubles, pending_dates, early_flush) = Default::default();
    let shared = Arc::new(Shared { node: node.clone(), shard, history, writer, troubles, pending_dates, early_flush });
    // Threads may still be writing when this returns, so only the end of the process lets go.
    std::mem::forget(directory);
    let roller = roll::start(shared.clone())?;
    if shard == LEADING_SHARD {
        backup::start(shared.clone())?;
    }
    tokio::select! {
        served = changes::serve(shared.clone()) => served,
        flushed = keep_flushing(&shared, &roller) => flushed,
    }
}

async fn keep_flushing(shared: &Shared, roller: &Thread) -> Result<()> {
    loop {
        let (writer, now) = (shared.writer.clone(), shared.node.clock().now());
        let opened = spawn_blocking(move || Wdb::open(writer, now)).await?;
        shared.report(|troubles| troubles.open = opened.as_ref().err().map(ToString::to_string));
        if let Ok(mut wdb) = opened {
            expect_history(shared, &mut wdb).await?;
            match follow(shared, wdb, roller).await? {
                error @ WdbError::LogChanged { .. } => {
                    shared.report(|troubles| troubles.loss = Some(error.to_string()));
                    continue;
                }
                error => shared.report(|troubles| troubles.flush = Some(error.to_string())),
            }
        }
        if let Some(trouble) = shared.node.report().trouble.filter(|_| !shared.node.is_ready()) {
            shared.node.set_waiting_for(Some(format!("a volume that it can write to: {trouble}")));
        }
        tokio::time::sleep(RETRY_AFTER_FAILURE).await;
    }
}

/// With the catalogue gone, only the tickerplant knows which dates there were. A stack whose settings are new has had
/// any loss accepted.
async fn expect_history(shared: &Shared, wdb: &mut Wdb) -> Result<()> {
    let (calls, request) = (ShardCalls::new(&shared.node), Request::DatesWithRows.frame());
    while wdb.offset().is_none() && shared.node.settings().config.established {
        match calls.call(Role::Tickerplant, shared.shard, &request).await {
            Ok(dates) => {
                wdb.expect(&LogDates::read(&dates)?.0, shared.node.settings().config.history_retention_days);
                break;
            }
            Err(reason) => shared.node.set_waiting_for(Some(format!("its tickerplant, to make a catalogue: {reason}"))),
        }
        tokio::time::sleep(TICK).await;
    }
    Ok(())
}

/// Goes on from the watermark until something fails.
async fn follow(shared: &Shared, mut wdb: Wdb, roller: &Thread) -> Result<WdbError> {
    let node = &shared.node;
    let mut stream = Stream::resume(node.clone(), shared.shard, wdb.resume_from(), Flow::Synced);
    let (mut settings, mut log_end) = (node.watch_settings(), None);
    let mut early_flush = shared.early_flush.subscribe();
    loop {
        if is_retired(&settings.borrow_and_update()) {
            node.set_waiting_for(None);
        }
        let body = tokio::select! {
            _ = settings.changed() => continue,
            step = stream.steps.recv() => match step.context("the stream ended")? {
                Ok(body) => Some(body),
                Err(trouble) => {
                    node.set_waiting_for(Some(trouble));
                    continue;
                }
            },
            _ = early_flush.changed() => {
                early_flush.borrow().iter().for_each(|&wanted| wdb.hurry(wanted));
                None
            }
            () = tokio::time::sleep(TICK), if wdb.rows() > 0 => None,
        };
        if let Some(Ok(Event::Start { end, .. })) = body.as_deref().map(Event::read) {
            log_end = Some(end);
        }
        let (has_event, date, flushes) = (body.is_some(), wdb.offset().map(|at| at.position.date), wdb.flushes());
        let for_step = node.clone();
        let outcome;
        (outcome, wdb) = spawn_blocking(move || (step(&mut wdb, &for_step, body), wdb)).await?;
        if let Err(error) = outcome {
            return Ok(error);
        }
        let position = wdb.offset().map(|at| (at.position.date, at.position.messages));
        node.set_progress(Progress { position, rows: Some(wdb.rows() as u64) });
        if has_event {
            node.change_standing(|standing| standing.catching_up = wdb.offset().map(|at| at.position) < log_end);
            // Queries do not wait for it to catch up, since the rdb has the rows too.
            node.set_waiting_for(None);
        }
        if wdb.flushes() > flushes {
            if let Some((date, messages)) = position {
                tracing::debug!("flushed, and has written down the rows before message {messages} of {date}");
            }
            shared.report(|troubles| troubles.flush = None);
        }
        if position.map(|(date, _)| date) != date {
            roller.unpark();
        }
    }
}

fn is_retired(settings: &Settings) -> bool {
    let shard = settings.process.shard;
    shard.is_some_and(|shard| settings.config.has_retired(shard))
        && settings.processes(Role::Tickerplant, shard).next().is_none()
}

fn step(wdb: &mut Wdb, node: &Node, body: Option<Bytes>) -> Result<(), WdbError> {
    let (settings, now) = (node.settings(), node.clock().now());
    let rules = Rules { schema: &settings.schema, limits: &settings.writedown };
    match body {
        Some(body) => wdb.apply(&Event::read(&body).map_err(LoadError::from)?, rules, now),
        None => Ok(wdb.tick(rules, now)?),
    }
}

/// Runs `work`, which must not end, at a low priority.
fn start_background(name: &'static str, work: impl FnOnce() + Send + 'static) -> Result<Thread> {
    let guarded = move || {
        // On Linux this lowers one thread's priority, for the processor and for the disk.
        #[cfg(target_os = "linux")]
        if let Err(error) = rustix::process::nice(NICENESS) {
            warn!("{name} will run at normal priority: {error}");
        }
        // Without the thread its work would never be done, and a restart is safe at any step.
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort());
    };
    Ok(std::thread::Builder::new()
        .name(name.into())
        .stack_size(tickstack_q::STACK_BYTES)
        .spawn(guarded)?
        .thread()
        .clone())
}

fn policy(settings: &Settings) -> Policy<'_> {
    Policy {
        keeps_from: None,
        layouts: settings.schema.layouts(),
        compression: compression(settings.config.compression),
        retention_days: settings.config.history_retention_days,
        grace: settings.query_limits.time,
    }
}

fn compression(setting: tickstack_spec::Compression) -> Compression {
    use tickstack_spec::Compression as Setting;
    match setting {
        Setting::None => Compression::None,
        Setting::Gzip => Compression::Gzip,
        Setting::Lz4 => Compression::Lz4,
        Setting::Snappy => Compression::Snappy,
        Setting::Zstd => Compression::Zstd,
    }
}

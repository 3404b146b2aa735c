//! The tickerplant role.

mod log_index;
mod opening;
mod pace;
mod peer;
mod retention;
mod settings;
mod subscriber;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use prometheus::{Histogram, HistogramOpts, exponential_buckets};
use tickstack_core::Position;
use tickstack_core::tickerplant::{Cursor, Tickerplant};
use tickstack_core::wire::{End, Watermark};
use tickstack_kdb::Date;
use tickstack_server::{Client, Node, Progress, accept};
use tickstack_store::StoreError;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use crate::lock;
use crate::subscribe::Desk;

/// How long rows that nobody waits for may stay unsynced. Longer means fewer syncs.
const LAZY_SYNC: Duration = Duration::from_millis(50);
/// A cursor within this many bytes of side file of the end reads what was just written, which cannot block.
const HOT_BYTES: u64 = 64 << 10;
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// The source of the fault that a stall shows as.
const LOG: &str = "log";

struct Shared {
    desk: Arc<Desk>,
    folder: PathBuf,
    core: Mutex<Tickerplant>,
    end: watch::Sender<End>,
    synced: watch::Sender<Position>,
    /// Changes whenever a stall may have ended the routers' links.
    stalls: watch::Sender<()>,
    /// A client waits for the next sync.
    urgent: Notify,
    /// A query has taken the end, and so needs the rdbs to reach it.
    end_is_wanted: watch::Sender<()>,
    /// The latest that was sent to the whole stack.
    watermark: watch::Sender<Option<Arc<Watermark>>>,
    tally: log_index::Tally,
    write_times: Histogram,
}

pub async fn serve(node: &Arc<Node>, folder: &Path) -> Result<()> {
    let shared = tokio::select! {
        opened = open(node, folder) => Arc::new(opened?),
        () = node.stopping() => return Ok(()),
    };
    shared.announce();
    node.set_waiting_for(None);

    let for_clients = shared.clone();
    let serve_client = move |client: Client| {
        let shared = for_clients.clone();
        async move {
            if client.user.internal {
                peer::serve(shared, client).await
            } else {
                subscriber::serve(shared, client).await
            }
        }
    };
    let mut is_paused = false;
    tokio::select! {
        // First, so that a removed shard is sealed before it takes a connection.
        biased;
        () = settings::follow(&shared) => {}
        accepted = accept(node, serve_client) => accepted?,
        watched = shared.desk.watch_lag() => watched?,
        synced = keep_syncing(&shared) => synced?,
        recovered = keep_recovering(&shared) => recovered?,
        deleted = retention::keep_deleting(&shared) => deleted?,
        () = roll_by_clock(&shared) => {}
        () = opening::pause_is_asked(&shared.folder) => is_paused = true,
    }
    lock(&shared.core).begin_sync().map(|job| job.run()).transpose()?;
    if is_paused { opening::start_again() } else { Ok(()) }
}

async fn open(node: &Arc<Node>, folder: &Path) -> Result<Shared> {
    let (core, folder) = opening::open(node, folder).await?;
    let end = core.end();
    info!("opened the log of {} at message {}", end.offset.position.date, end.offset.position.messages);
    node.change_standing(|standing| standing.open_date = end.offset.position.date.to_civil());
    let (end, synced) = (watch::Sender::new(end), watch::Sender::new(core.synced()));
    let (stalls, urgent, end_is_wanted, watermark, tally) = Default::default();
    node.set_fault(LOG, core.stall().map(|stall| stall.to_string()));
    let (core, write_times) =
        (Mutex::new(core), HistogramOpts::new("log_write_seconds", "Time to append a router's write"));
    let write_times = node.register(Histogram::with_opts(write_times.buckets(exponential_buckets(5e-6, 2.0, 18)?)))?;
    Ok(Shared {
        desk: Desk::new(node),
        folder,
        core,
        end,
        synced,
        stalls,
        urgent,
        end_is_wanted,
        watermark,
        tally,
        write_times,
    })
}

impl Shared {
    /// Tells followers and the sync loop of what has been written and synced.
    fn announce(&self) {
        // Held throughout, so that an older end never follows a newer.
        let core = lock(&self.core);
        let (end, synced) = (core.end(), core.synced());
        if core.stall().is_some() {
            self.stalls.send_replace(());
        }
        let position = end.offset.position;
        self.desk.node.set_progress(Progress { position: Some((position.date, position.messages)), rows: None });
        let open = self.end.borrow().offset.position.date;
        if position.date > open {
            info!("closed {open} and opened {}", position.date);
            self.desk.node.change_standing(|standing| standing.open_date = position.date.to_civil());
        }
        self.end.send_if_modified(|announced| std::mem::replace(announced, end) != end);
        self.synced.send_if_modified(|announced| std::mem::replace(announced, synced) != synced);
    }

    /// Closes the open date if `date` is later; after an error, as soon as the disk allows.
    fn advance_to(&self, date: Date) -> Result<(), StoreError> {
        if date <= self.end.borrow().offset.position.date {
            return Ok(());
        }
        let advanced = lock(&self.core).advance_to(date);
        self.announce();
        // It may have stalled and recovered.
        self.stalls.send_replace(());
        advanced
    }

    /// Waits for the cursor's next event, and appends its frame to `out`. `None` once the cursor is void.
    async fn next_event(&self, mut cursor: Cursor, synced_only: bool, out: &mut Vec<u8>) -> Result<Option<Cursor>> {
        let (at, run) = (cursor.position(), cursor.run());
        // A new run moves both ends, so it wakes either wait.
        let end = if synced_only {
            let mut synced = self.synced.subscribe();
            while *synced.borrow_and_update() <= at && self.end.borrow().offset.run == run {
                synced.changed().await?;
            }
            *synced.borrow()
        } else {
            self.end
                .subscribe()
                .wait_for(|end| end.offset.position > at || end.offset.run != run)
                .await?
                .offset
                .position
        };
        if self.end.borrow().offset.run != run {
            return Ok(None);
        }
        if end.date == at.date && end.side - at.side <= HOT_BYTES {
            cursor.put_event(out, end)?;
            return Ok(Some(cursor));
        }
        let mut moved = std::mem::take(out);
        (cursor, *out) = spawn_blocking(move || cursor.put_event(&mut moved, end).map(|()| (cursor, moved))).await??;
        Ok(Some(cursor))
    }
}

/// One sync at a time, covering all that was written before it began.
async fn keep_syncing(shared: &Shared) -> Result<()> {
    let options = HistogramOpts::new("log_sync_seconds", "Time to sync the log and its side file");
    let times =
        shared.desk.node.register(Histogram::with_opts(options.buckets(exponential_buckets(1e-4, 2.0, 16)?)))?;
    let mut end = shared.end.subscribe();
    loop {
        _ = tokio::time::timeout(LAZY_SYNC, shared.urgent.notified()).await;
        end.mark_unchanged();
        let job = lock(&shared.core).begin_sync();
        if let Some(job) = job {
            let _timer = times.start_timer();
            match spawn_blocking(move || job.run()).await? {
                Ok(through) => lock(&shared.core).finish_sync(through),
                Err(error) => _ = lock(&shared.core).fail(error),
            }
        }
        shared.announce();
        end.changed().await?;
    }
}

async fn keep_recovering(shared: &Arc<Shared>) -> Result<()> {
    let (node, mut stalls) = (&shared.desk.node, shared.stalls.subscribe());
    // What the last attempt met, if only a user can put it right.
    let mut with_remedy: Option<StoreError> = None;
    loop {
        stalls.mark_unchanged();
        let stall = lock(&shared.core).stall().map(|stall| with_remedy.take().unwrap_or(stall));
        node.set_fault(LOG, stall.as_ref().map(ToString::to_string));
        if stall.is_none() {
            stalls.changed().await?;
            continue;
        }
        tokio::time::sleep(RETRY_EVERY).await;
        let for_attempt = shared.clone();
        let attempt = spawn_blocking(move || lock(&for_attempt.core).recover()).await?;
        shared.announce();
        let missing = attempt.as_ref().err().filter(|error| error.is_a_missing_log());
        with_remedy =
            missing.map(|error| StoreError::Stalled(opening::with_remedy(error, node, &shared.folder, "--pause ")));
        if attempt.is_ok() {
            shared.stalls.send_replace(());
            info!("the log can be written again");
        }
    }
}

async fn roll_by_clock(shared: &Shared) {
    // The clock may be set, or the calendar edited, while this sleeps.
    const LONGEST_SLEEP: i64 = 1_000_000_000;
    let clock = shared.desk.node.clock();
    let (open, (today, _)) = (shared.end.borrow().offset.position.date, clock.trading_date(clock.now()));
    if open > today {
        warn!(
            "new rows are dated {open}, although the clock and calendar say {today}: a closed date is never opened again"
        );
    }
    loop {
        let clock = shared.desk.node.clock();
        let now = clock.now();
        let (date, ends_at) = clock.trading_date(now);
        _ = shared.advance_to(date);
        tokio::time::sleep(Duration::from_nanos(ends_at.saturating_sub(now).clamp(1, LONGEST_SLEEP) as u64)).await;
    }
}

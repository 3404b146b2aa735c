//! The router role.

mod barrier;
mod health;
mod keeper;
mod link;
mod rejections;
mod session;
mod symbols;

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use prometheus::{IntCounter, IntCounterVec, Opts};
use tickstack_core::Filter;
use tickstack_core::router::{Accepted, Now, Refusal, Router};
use tickstack_core::wire::Start;
use tickstack_server::{Node, Progress, Settings, accept};
use tickstack_spec::{MAX_SHARDS, Role};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::follow::Stream;
use crate::lock;
use crate::subscribe::{Desk, Source, watermarks};

/// How long a stopping router waits for its rows to be confirmed.
const DRAIN_TIME: Duration = Duration::from_secs(8);
/// How long a new feed waits for a shard that is connected but silent.
const INTRODUCTION_TIME: Duration = Duration::from_secs(1);

struct Shared {
    desk: Arc<Desk>,
    core: Mutex<Router>,
    /// For each shard: there may be frames to send.
    output: Vec<Notify>,
    /// For each shard, why its link is down.
    troubles: watch::Sender<Vec<Option<String>>>,
    /// Signalled after each word from a shard.
    receipts: watch::Sender<()>,
    accepted_rows: IntCounterVec,
    accepted_bytes: IntCounterVec,
    rejected_batches: IntCounterVec,
    repeated_rows: IntCounter,
    keeper: keeper::Keeper,
}

pub async fn serve(node: &Arc<Node>) -> Result<()> {
    crate::allocator::keep_freed_memory();
    let (desk, settings) = (Desk::new(node), node.settings());
    let (shards, map) = (settings.config.shards as usize, settings.config.shard_map.clone());
    let counter = |name, help, label| node.register(IntCounterVec::new(Opts::new(name, help), &[label]));
    let shared = Arc::new(Shared {
        core: Mutex::new(Router::new(desk.schema(), shards, map, getrandom::u64()?, settings.process.replica)),
        desk,
        output: (0..MAX_SHARDS).map(|_| Notify::new()).collect(),
        troubles: watch::Sender::default(),
        receipts: watch::Sender::default(),
        accepted_rows: counter("rows_total", "Rows accepted from feeds", "table")?,
        accepted_bytes: counter("bytes_total", "The bytes of those rows' columns", "table")?,
        repeated_rows: node.register(IntCounter::new("repeated_rows_total", "Rows of .ts.upd dropped as repeats"))?,
        rejected_batches: counter("rejected_batches_total", "Batches refused", "reason")?,
        keeper: keeper::Keeper::new(node)?,
    });
    node.change_standing(|standing| standing.map_epoch = Some(settings.config.shard_map.epoch));
    // A counter that first shows as 1 has no increase.
    Refusal::REASONS.iter().for_each(|reason| _ = shared.rejected_batches.with_label_values(&[reason]));
    health::describe(&shared)?;
    let desk = shared.desk.clone();
    tokio::spawn(async move { desk.watch_lag().await });
    tokio::spawn(follow_settings(shared.clone()));
    symbols::start_counting(shared.clone())?;
    tokio::spawn(health::keep_watch(shared.clone()));
    tokio::spawn(watermarks::keep_relaying(shared.desk.clone()));

    let for_clients = shared.clone();
    accept(node, move |client| session::serve(for_clients.clone(), client)).await?;
    shared.keeper.note_loss();
    let drained = shared.until(|core| if core.unconfirmed_bytes() == 0 { Poll::Ready(()) } else { Poll::Pending });
    if timeout(DRAIN_TIME, drained).await.is_err() {
        warn!("stopping with rows that no tickerplant has confirmed; no feed was told that they are stored");
    }
    Ok(())
}

/// Keeps a link to every shard, and the schema and placement current.
async fn follow_settings(shared: Arc<Shared>) {
    let mut settings = shared.desk.node.watch_settings();
    let mut links: Vec<JoinHandle<()>> = Vec::new();
    loop {
        let Settings { config, schema, .. } = &*settings.borrow_and_update().clone();
        shared.with_core(|core| core.set_schema(schema.clone()));
        shared.with_core(|core| core.set_limits(config.limits));
        // So that a table shows in the metrics before its first row.
        schema.tables().iter().for_each(|table| shared.count(&table.name, Accepted::default()));
        let shards = shared.with_core(|core| {
            core.reshard(config.shards as usize, &config.shard_map);
            core.shards()
        });
        links.drain(shards.min(links.len())..).for_each(|link| link.abort());
        links.extend((links.len()..shards).map(|shard| tokio::spawn(link::keep(shared.clone(), shard))));
        shared.troubles.send_modify(|troubles| troubles.resize(shards, Some("not yet dialled".into())));
        // What waited only for a shard that has retired can go on.
        shared.receipts.send_replace(());
        _ = settings.changed().await;
    }
}

impl Shared {
    fn now(&self) -> Now {
        let clock = self.desk.node.clock();
        let instant = clock.now();
        Now { clock: instant, stamp: clock.stamp(instant), date: clock.trading_date(instant).0 }
    }

    /// Changes the router's state, and wakes the links that this gave work to.
    fn with_core<T>(&self, change: impl FnOnce(&mut Router) -> T) -> T {
        let mut core = lock(&self.core);
        let (epoch, result) = (core.epoch(), change(&mut core));
        if core.epoch() != epoch {
            info!("switched to shard map {}", core.epoch());
            self.desk.node.change_standing(|standing| standing.map_epoch = Some(core.epoch()));
        }
        core.shards_with_output().for_each(|shard| self.output[shard].notify_one());
        self.note_repeats(core.take_repeated());
        let mut accepted = 0;
        for (table, counts) in core.take_accepted() {
            self.count(table, counts);
            accepted += counts.rows;
        }
        let node = &self.desk.node;
        node.set_progress(Progress { position: None, rows: Some(node.progress().rows.unwrap_or(0) + accepted) });
        result
    }

    fn count(&self, table: &[u8], Accepted { rows, bytes }: Accepted) {
        let labels = [String::from_utf8_lossy(table)];
        self.accepted_rows.with_label_values(&labels).inc_by(rows);
        self.accepted_bytes.with_label_values(&labels).inc_by(bytes);
    }

    /// A few are the point of `.ts.upd`, but a feed that starts counting again loses every row this way.
    fn note_repeats(&self, rows: u64) {
        let before = self.repeated_rows.get();
        self.repeated_rows.inc_by(rows);
        if (before + rows).checked_ilog2() > before.checked_ilog2() {
            warn!(
                "{} rows of .ts.upd so far were not stored, because their sequence numbers had been used",
                before + rows
            );
        }
    }

    /// Returns when feeds may be read.
    async fn room_for_rows(&self) {
        if lock(&self.core).has_room() {
            return;
        }
        self.until(|core| if core.has_room() { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    /// Polls now, and again after each receipt.
    async fn until<T>(&self, mut poll: impl FnMut(&mut Router) -> Poll<T>) -> T {
        let mut receipts = self.receipts.subscribe();
        loop {
            if let Poll::Ready(result) = self.with_core(&mut poll) {
                return result;
            }
            _ = receipts.changed().await;
        }
    }

    /// Puts a new feed's rows after all that is logged, in case it has come from a router whose clock is ahead.
    async fn introduce_feed(&self) {
        self.desk.node.ready().await;
        let (settings, troubles) = (self.desk.node.settings(), self.troubles.borrow().clone());
        let diverted = self.with_core(|core| Vec::from_iter(core.diverted_shards()));
        let linked =
            (0..).zip(troubles).filter(|(shard, trouble)| trouble.is_none() && !diverted.contains(&(*shard as usize)));
        let tickerplants = linked.flat_map(|(shard, _)| settings.processes(Role::Tickerplant, Some(shard)));
        let asked: Vec<_> =
            tickerplants.map(|process| timeout(INTRODUCTION_TIME, self.desk.calls.try_end(process))).collect();
        let ends = join_all(asked).await;
        self.with_core(|core| ends.into_iter().flatten().flatten().for_each(|end| core.observe(end)));
    }
}

impl Source for Shared {
    fn shards(&self) -> Range<u32> {
        0..self.desk.node.settings().config.shards
    }

    fn stream(&self, shard: u32, from: Start, filter: Filter) -> Stream {
        Stream::follow(self.desk.node.clone(), shard, from, filter)
    }
}

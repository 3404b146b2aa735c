//! The rdb role.

mod memory_cap;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tickstack_core::wire::{Event, Flow};
use tickstack_core::{Cut, LoadError, Offset, Rdb, RdbError, Scope, Wait};
use tickstack_kdb::{Date, Symbol, Table};
use tickstack_query::{Index, Part, Room, Shard};
use tickstack_server::{Backoff, Node, Progress};
use tickstack_spec::Role;
use tokio::sync::{Notify, watch};
use tracing::{debug, error, warn};

use self::memory_cap::MemoryCap;
use crate::discovery::keep_measuring;
use crate::evaluate::limits;
use crate::follow::Stream;
use crate::lock;
use crate::metrics::transit::Meter;
use crate::metrics::{gauge, seconds};
use crate::shard_calls::ShardCalls;
use crate::site::{Tables, has_listeners};
use crate::tier::{self, Tier};
use crate::tier_events::BEFORE_CLEAR;

const RETRY_AFTER_MISFIT: Duration = Duration::from_secs(5);
const REPLAY: &str = "the log to be replayed";

struct Shared {
    node: Arc<Node>,
    /// Held to add rows and to take a snapshot, never while a query runs. `None` until an idb has given a cut.
    held: Mutex<Option<Held>>,
    /// For the indexes' copies of columns: as much as one query may use.
    room: Room,
    advanced: watch::Sender<()>,
    /// It has dropped its rows for a cut beyond them, so the stream is of no more use.
    overtaken: Notify,
    /// What it held when the last date closed, for the handlers that come before it lets that date go.
    closed: Mutex<Option<(Date, Tables)>>,
    memory_cap: MemoryCap,
    transit: Meter,
}

struct Held {
    core: Rdb,
    /// For the core's generation in `indexed`.
    indexes: HashMap<(Symbol, Date), Arc<Index>>,
    indexed: u64,
}

pub async fn serve(node: &Arc<Node>) -> Result<()> {
    let shard = node.settings().process.shard.context("an rdb needs a shard")?;
    let ((held, advanced, overtaken, closed), room) = (Default::default(), Room::new(limits(node).memory_bytes));
    let (memory_cap, transit) = (MemoryCap::new(node)?, Meter::new(node)?);
    let shared = Arc::new(Shared { node: node.clone(), held, room, advanced, overtaken, closed, memory_cap, transit });
    let for_metric = shared.clone();
    gauge(node, "watermark_age_seconds", "The age of its oldest row, which is not yet written down", move || {
        let oldest = lock(&for_metric.held).as_ref()?.core.oldest_arrival();
        Some(oldest.map_or(0.0, |arrival| seconds(for_metric.node.clock().now().saturating_sub(arrival))))
    })?;
    node.set_waiting_for(Some("a watermark from the idb".into()));
    tokio::select! {
        served = tier::serve(node, shared.clone()) => served,
        () = keep_shedding(&shared, shard) => Ok(()),
        () = keep_following(&shared, shard) => Ok(()),
        () = shared.memory_cap.keep_asking(shard) => Ok(()),
        () = follow_settings(&shared) => Ok(()),
        () = keep_measuring(|| Some(lock(&shared.held).as_mut()?.core.take_traffic())) => Ok(()),
    }
}

/// A new cap must reach an rdb that has stopped reading.
async fn follow_settings(shared: &Shared) {
    let mut settings = shared.node.watch_settings();
    while settings.changed().await.is_ok() {
        shared.change(|_| ());
    }
}

/// The cut comes apart from the rows, so it reaches an rdb whose stream has stalled.
async fn keep_shedding(shared: &Shared, shard: u32) {
    let calls = ShardCalls::new(&shared.node);
    loop {
        let Ok(cut) = calls.cut(Role::Idb, shard, shared.cut().map_or(0, |cut| cut.serial)).await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        if shared.cut().is_none_or(|held| held.serial < cut.serial) {
            let at = cut.offset.position;
            debug!("the idb has the rows before message {} of {}, so this rdb sheds them", at.messages, at.date);
        }
        let new =
            || Held { core: Rdb::new(shared.node.settings().schema.clone(), cut), indexes: HashMap::new(), indexed: 0 };
        lock(&shared.held).get_or_insert_with(new);
        shared.change(|held| held.core.adopt(cut));
        shared.advanced.send_replace(());
    }
}

async fn keep_following(shared: &Shared, shard: u32) {
    let (mut advanced, mut backoff) = (shared.advanced.subscribe(), Backoff::default());
    loop {
        let Some(cut) = shared.cut() else {
            _ = advanced.changed().await;
            continue;
        };
        let (mut stream, overtaken) =
            (Stream::resume(shared.node.clone(), shard, Some(cut.offset), Flow::Paced), shared.overtaken.notified());
        let follow = async {
            while let Some(step) = stream.steps.recv().await {
                match step {
                    Ok(body) => shared.apply(&body)?,
                    Err(trouble) => shared.node.set_waiting_for(Some(trouble)),
                }
                shared.memory_cap.until_room().await;
            }
            Ok(())
        };
        match tokio::select! { followed = follow => followed, () = overtaken => Ok(()) } {
            Ok(()) => backoff = Backoff::default(),
            Err(RdbError::Astray) => {
                shared.node.set_waiting_for(Some("a watermark that the log goes on from".into()));
                backoff.wait().await;
            }
            Err(cause) => {
                error!("cannot load the log: {cause}");
                shared.node.set_waiting_for(Some(format!("a log that it can load: {cause}")));
                tokio::time::sleep(RETRY_AFTER_MISFIT).await;
            }
        }
    }
}

impl Shared {
    /// Every change to the core comes through here, so that the indexes and the status keep up with it.
    fn change<T>(&self, work: impl FnOnce(&mut Held) -> T) -> Option<T> {
        let mut guard = lock(&self.held);
        let held = guard.as_mut()?;
        let settings = self.node.settings();
        held.core.set_schema(&settings.schema);
        held.core.set_memory_cap(settings.config.rdb_memory_cap);
        let had_stream = held.core.offset().is_some();
        let done = work(held);
        held.drop_stale_indexes();
        if had_stream && held.core.offset().is_none() {
            self.overtaken.notify_waiters();
        }
        self.memory_cap.note(&held.core);
        let at = held.core.offset().unwrap_or(held.core.cut().offset).position;
        self.node
            .set_progress(Progress { position: Some((at.date, at.messages)), rows: Some(held.core.rows() as u64) });
        Some(done)
    }

    fn apply(&self, body: &[u8]) -> Result<(), RdbError> {
        let event = Event::read(body).map_err(LoadError::from);
        if matches!(event, Ok(Event::NextDate(_))) {
            let date = self.end().map(|end| end.position.date).filter(|_| has_listeners(BEFORE_CLEAR));
            *lock(&self.closed) = date.map(|date| (date, tier::pinned(self, None)));
        }
        let applied = self.change(|Held { core, .. }| {
            let event = event.inspect_err(|_| core.clear())?;
            if let (Event::Start { afresh: true, .. }, Some(_)) = (&event, core.offset()) {
                warn!(
                    "going back to the watermark, because the log no longer holds rows that this rdb had: after a power loss those were not acknowledged, but if the log was replaced they are lost"
                );
            }
            let is_live = core.has_caught_up();
            core.apply(&event)?;
            if let (true, Event::Entries { chunk, .. }) = (is_live, &event) {
                self.transit.note(&self.node, *chunk);
            }
            // Once ready it stays so while it skips to a newer cut. At its cap it can serve as well as it ever will.
            let serves = core.has_caught_up() || core.is_full();
            if serves || !self.node.is_ready() {
                self.node.set_waiting_for((!serves).then(|| REPLAY.into()));
            }
            Ok(())
        });
        self.advanced.send_replace(());
        applied.unwrap_or(Ok(()))
    }
}

impl Held {
    fn drop_stale_indexes(&mut self) {
        if std::mem::replace(&mut self.indexed, self.core.generation()) != self.indexed {
            self.indexes.clear();
        }
    }
}

impl Tier for Shared {
    fn cut(&self) -> Option<Cut> {
        lock(&self.held).as_ref().map(|held| held.core.cut())
    }

    fn end(&self) -> Option<Offset> {
        lock(&self.held).as_ref().filter(|held| held.core.has_caught_up())?.core.offset()
    }

    fn shard(&self, scope: &Scope) -> Result<Shard, Wait> {
        let snapshot = |held: &mut Held| {
            let (snapshot, mut tables) = (held.core.snapshot(scope)?, BTreeMap::<Symbol, Vec<Part>>::new());
            held.drop_stale_indexes();
            for tickstack_core::Part { table, date, rows, arrivals } in snapshot.parts {
                let index =
                    held.indexes.entry((table.clone(), date)).or_insert_with(|| Arc::new(Index::new(&self.room)));
                tables.entry(table).or_default().push(Part::in_memory(date, rows, arrivals, index.clone()));
            }
            Ok(Shard::Memory { dates: snapshot.dates, tables })
        };
        self.change(snapshot).unwrap_or(Err(Wait::Behind))
    }

    fn upserts(&self, table: &[u8], from: Offset, end: Offset) -> Result<Vec<Table>, Wait> {
        self.change(|held| held.core.upserts(table, from, end)).unwrap_or(Err(Wait::Behind))
    }

    fn take_closed_rows(&self, date: Date) -> Option<Tables> {
        lock(&self.closed).take_if(|(closed, _)| *closed <= date).filter(|(closed, _)| *closed == date).map(|it| it.1)
    }

    fn hindrance(&self) -> Option<String> {
        let need = || self.node.report().waiting_for.filter(|need| need != REPLAY);
        self.memory_cap.hindrance().or_else(|| need().map(|need| format!("waiting for {need}")))
    }

    fn advanced(&self) -> &watch::Sender<()> {
        &self.advanced
    }
}

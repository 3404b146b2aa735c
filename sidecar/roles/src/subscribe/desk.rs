//! What a role gives the code that serves its subscribers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tickstack_core::wire::{Start, Watermark};
use tickstack_core::{Filter, Offset, Place, Schema};
use tickstack_kdb::{Date, Symbol};
use tickstack_server::Node;
use tickstack_spec::Role;
use tokio::sync::broadcast;

use crate::changes::Changes;
use crate::follow::Stream;
use crate::lock;
use crate::metrics::{Places, watch_subscribers};
use crate::shard_calls::ShardCalls;

/// A subscriber that is further behind skips the oldest, which the later ones cover.
const MAX_WAITING_WATERMARKS: usize = 64;

/// Where subscribers' rows come from.
pub trait Source: Send + Sync {
    /// Those that a subscriber needs now.
    fn shards(&self) -> Range<u32>;

    fn stream(&self, shard: u32, from: Start, filter: Filter) -> Stream;

    /// How long rows wait for more of their table.
    fn batch_interval(&self) -> Option<Duration> {
        None
    }
}

/// What a role's clients share.
pub struct Desk {
    pub node: Arc<Node>,
    pub calls: ShardCalls,
    pub watermarks: broadcast::Sender<Arc<Watermark>>,
    /// By handle.
    pub(super) filters: Mutex<BTreeMap<i32, Filter>>,
    /// The date that each subscriber has reached.
    dates: Mutex<BTreeMap<i32, Date>>,
    places: Places,
    pinned_schema: Mutex<Option<Arc<Schema>>>,
}

impl Desk {
    pub fn new(node: &Arc<Node>) -> Arc<Desk> {
        Arc::new(Desk {
            node: node.clone(),
            calls: ShardCalls::new(node),
            watermarks: broadcast::Sender::new(MAX_WAITING_WATERMARKS),
            filters: Mutex::default(),
            dates: Mutex::default(),
            places: Places::default(),
            pinned_schema: Mutex::default(),
        })
    }

    /// What follows a position, so that a tickerplant's is taken for no other's.
    pub(super) fn position_mark(&self) -> Option<u8> {
        let process = &self.node.settings().process;
        process.shard.filter(|_| process.role == Role::Tickerplant).map(|shard| shard as u8)
    }

    pub fn schema(&self) -> Arc<Schema> {
        lock(&self.pinned_schema).clone().unwrap_or_else(|| self.node.settings().schema.clone())
    }

    /// Shows subscribers this one in place of the manifest's.
    pub fn pin_schema(&self, schema: Arc<Schema>) {
        *lock(&self.pinned_schema) = Some(schema);
    }

    /// `None` once the subscriber has gone.
    pub fn note_date(&self, handle: i32, date: Option<Date>) {
        let mut dates = lock(&self.dates);
        match date {
            Some(date) => dates.insert(handle, date),
            None => dates.remove(&handle),
        };
        self.node
            .change_standing(|standing| standing.subscribers_date = dates.values().min().and_then(|it| it.to_civil()));
    }

    /// Keeps the metric of each subscriber's lag. Never returns but with an error.
    pub async fn watch_lag(&self) -> anyhow::Result<()> {
        watch_subscribers(self.calls.clone(), self.places.clone()).await
    }

    /// How far a subscriber has been sent each shard's log.
    pub(super) fn note_places(&self, handle: i32, user: &Symbol, reached: impl Iterator<Item = (u32, Place)>) {
        let mut all = lock(&self.places);
        let (_, places) = all.entry(handle).or_insert_with(|| (user.clone(), Vec::new()));
        places.clear();
        places.extend(reached);
    }

    pub(super) fn forget(&self, handle: i32) {
        lock(&self.places).remove(&handle);
        if lock(&self.filters).remove(&handle).is_some() {
            self.note_date(handle, None);
        }
    }
}

/// The role as of one request.
#[derive(Clone)]
pub struct View {
    pub date: Date,
    /// Only a tickerplant or a companion has one.
    pub log: Option<LogView>,
    /// Only a router's client has them.
    pub changes: Option<Arc<Changes>>,
}

#[derive(Clone)]
pub struct LogView {
    /// Where a subscription that this request makes begins.
    pub at: Offset,
    pub path: Symbol,
    /// Whether the client can open that path.
    pub is_reachable: bool,
    pub index: Arc<dyn LogIndex>,
}

pub type RowCounts = BTreeMap<Symbol, i64>;

/// Questions that take a reading of the log, on a thread that may block.
pub trait LogIndex: Send + Sync {
    /// Each table's rows of that date before `end`.
    fn rows_before(&self, end: Offset) -> tickstack_q::Result<RowCounts>;

    /// The place after so many messages of that date, which must lie before `end`.
    fn offset_after(&self, messages: u64, end: Offset) -> tickstack_q::Result<Offset>;
}

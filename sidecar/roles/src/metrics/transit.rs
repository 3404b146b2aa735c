//! How long rows take to reach an rdb: `.ts.lag`, its histogram, and `batch_arrived`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use futures::future::try_join_all;
use prometheus::{Histogram, HistogramOpts, HistogramVec, exponential_buckets};
use tickstack_core::lag::{Summary, Transits};
use tickstack_core::wire::Request;
use tickstack_kdb::ipc::decode;
use tickstack_kdb::log::Update;
use tickstack_kdb::log::side::{Announcement, Record};
use tickstack_kdb::{Atom, Symbol, Value};
use tickstack_proto::{ProcessStatus, TableLag};
use tickstack_q::Error;
use tickstack_server::{Node, Settings, User};
use tickstack_spec::Role;
use tickstack_store::Chunk;

use crate::conversation::Caller;
use crate::diagnostics::table;
use crate::discovery::statuses;
use crate::lock;
use crate::shard_calls::ShardCalls;

const MAX_BATCHES: usize = 10_000;
const SECOND: i64 = 1_000_000_000;

/// A process runs one role, so it has one of these.
static MEASURED: Mutex<Measured> = Mutex::new(Measured { tables: BTreeMap::new(), batches: VecDeque::new() });

struct Measured {
    tables: BTreeMap<Symbol, (Transits, Histogram)>,
    batches: VecDeque<Batch>,
}

struct Batch {
    announced: Announcement,
    arrived: i64,
    table: Symbol,
    rows: usize,
}

/// An rdb's.
pub struct Meter(HistogramVec);

impl Meter {
    pub fn new(node: &Node) -> anyhow::Result<Meter> {
        let options =
            HistogramOpts::new("transit_seconds", "From a router's reading a message to the rdb's holding it");
        Ok(Meter(node.register(HistogramVec::new(options.buckets(exponential_buckets(2.5e-5, 2.0, 20)?), &["table"]))?))
    }

    /// The rdb has just taken these rows in.
    pub fn note(&self, node: &Node, chunk: Chunk) {
        let (clock, mut measured) = (node.clock(), lock(&MEASURED));
        let (now, Measured { tables, batches }) = (clock.now(), &mut *measured);
        for (record, message, _) in chunk.records().flatten() {
            let (Record::Message(_, label), Ok(Update { table, .. })) = (record, Update::parse(message)) else {
                continue;
            };
            if !tables.contains_key(table) {
                let histogram = self.0.with_label_values(&[String::from_utf8_lossy(table)]);
                tables.insert(Symbol::new(table), (Transits::default(), histogram));
            }
            // An arrival number is the router's clock, which may be ahead of this one.
            let ((transits, histogram), nanos) =
                (tables.get_mut(table).expect("inserted above"), now.saturating_sub(label.arrivals.first).max(0));
            transits.add(now / SECOND, nanos / 1000);
            histogram.observe(super::seconds(nanos));
            if let Some(announced) = label.announced {
                let (table, rows) = (Symbol::new(table), label.arrivals.count());
                batches.push_back(Batch { announced, arrived: clock.stamp(now), table, rows });
            }
        }
        batches.drain(..batches.len().saturating_sub(MAX_BATCHES));
    }
}

/// For this process's status.
pub fn latest(node: &Node) -> Vec<TableLag> {
    let second = node.clock().now() / SECOND;
    let message = |(table, (transits, _)): (&Symbol, &(Transits, Histogram))| {
        let Summary { messages, median, p99, max } = transits.summary(second)?;
        Some(TableLag { table: table.to_string(), messages, median, p99, max })
    };
    lock(&MEASURED).tables.iter().filter_map(message).collect()
}

/// Of the tables that `user` may use, from the first of each shard's rdbs that has measured any.
pub fn lag_by_shard<'a>(settings: &Settings, statuses: &'a [ProcessStatus], user: &User) -> Vec<(u32, &'a TableLag)> {
    let of_shard = |shard| {
        let replicas = settings.processes(Role::Rdb, Some(shard));
        let mut answering = replicas.filter_map(|rdb| statuses.iter().find(|status| status.name == rdb.name));
        answering.find(|status| !status.lag.is_empty()).into_iter().flat_map(|it| &it.lag).map(move |lag| (shard, lag))
    };
    (0..settings.config.shards).flat_map(of_shard).filter(|(_, lag)| user.may_use(lag.table.as_bytes())).collect()
}

pub async fn lag_table(caller: &Caller) -> Result<Value, Error> {
    let statuses = statuses(caller).await?;
    let row = |(shard, lag): (u32, &TableLag)| {
        let [messages, median, p99, max] = [lag.messages as i64, lag.median, lag.p99, lag.max].map(Value::long);
        [Value::symbol(&lag.table), Atom::Int(shard as i32).into(), messages, median, p99, max]
    };
    let lags = lag_by_shard(&caller.node.settings(), &statuses, &caller.user);
    Ok(table("table:s shard:i messages:j lag:j p99:j worst:j", lags.into_iter().map(row))?.into())
}

/// An rdb's answer to [`Request::Batches`]: for each, its table and four numbers.
pub fn own_batches() -> Value {
    let row = |Batch { announced, arrived, table, rows }: &Batch| {
        let numbers = [*arrived, announced.id, announced.sent, *rows as i64];
        Value::list([Value::symbol(table)].into_iter().chain(numbers.map(Value::long)))
    };
    Value::list(lock(&MEASURED).batches.iter().map(row))
}

/// Each with its shard, oldest first.
async fn batches(caller: &Caller) -> Result<Vec<(u32, Batch)>, Error> {
    let (calls, request) = (ShardCalls::new(&caller.node), Request::Batches.frame());
    let shards = 0..caller.node.settings().config.shards;
    let answers =
        try_join_all(shards.map(|shard| calls.call(Role::Rdb, shard, &request))).await.map_err(Error::signal)?;
    let read = |row: Value| {
        let number = |index| row.item(index)?.as_atom()?.as_integer();
        let (table, announced) = (row.item(0)?.as_symbol()?.clone(), Announcement { id: number(2)?, sent: number(3)? });
        Some(Batch { announced, arrived: number(1)?, table, rows: number(4)? as usize })
    };
    let mut batches = Vec::new();
    for (shard, answer) in (0..).zip(answers) {
        batches.extend(decode(&answer).map_err(Error::signal)?.items().filter_map(read).map(|batch| (shard, batch)));
    }
    batches.retain(|(_, batch)| caller.user.may_use(&batch.table));
    batches.sort_by_key(|(_, batch)| batch.arrived);
    Ok(batches)
}

pub async fn batch_arrived(caller: &Caller) -> Result<Value, Error> {
    let row = |(shard, Batch { announced: Announcement { id, sent }, arrived, table, rows })| {
        let lag = if sent == i64::MIN { sent } else { i64::saturating_sub(arrived, sent) / 1000 };
        let [arrived, sent] = [arrived, sent].map(|time| Value::from(Atom::Timestamp(time)));
        let [id, rows, lag] = [id, rows as i64, lag].map(Value::long);
        [arrived, id, Value::symbol(table), Atom::Int(u32::cast_signed(shard)).into(), rows, sent, lag]
    };
    Ok(table("time:p id:j table:s shard:i rows:j sent:p lag:j", batches(caller).await?.into_iter().map(row))?.into())
}

pub async fn batch_sent(caller: &Caller) -> Result<Value, Error> {
    let mut sent = Vec::from_iter(batches(caller).await?.iter().map(|(_, it)| (it.announced.sent, it.announced.id)));
    sent.sort_unstable();
    sent.dedup();
    Ok(table("time:p id:j", sent.into_iter().map(|(time, id)| [Atom::Timestamp(time).into(), Value::long(id)]))?.into())
}

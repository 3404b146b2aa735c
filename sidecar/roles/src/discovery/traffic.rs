//! What each rdb measures of its incoming rows, and `.ts.rates` and `.ts.busiest`, which gather that.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tickstack_core::traffic::{Counts, Rates, Window};
use tickstack_kdb::{Atom, Value};
use tickstack_proto::{ProcessStatus, SymbolTraffic, TableTraffic};
use tickstack_q::Error;
use tickstack_server::{Settings, User};
use tickstack_spec::Role;

use super::client::list;
use crate::conversation::Caller;
use crate::diagnostics::table;
use crate::lock;

const MEASURE_EVERY: Duration = Duration::from_secs(1);

static LATEST: Mutex<Vec<TableTraffic>> = Mutex::new(Vec::new());

/// `take` gives the rows that have come since it last did.
pub async fn keep_measuring(take: impl Fn() -> Option<Counts>) {
    let (mut window, mut measured_at) = (Window::default(), Instant::now());
    let message = |Rates { table, rate, symbols }| TableTraffic {
        table: table.to_string(),
        rate,
        symbols: symbols.into_iter().map(|(symbol, rate)| SymbolTraffic { symbol: symbol.to_vec(), rate }).collect(),
    };
    loop {
        tokio::time::sleep(MEASURE_EVERY).await;
        window.push(take().unwrap_or_default(), std::mem::replace(&mut measured_at, Instant::now()).elapsed());
        *lock(&LATEST) = window.rates().into_iter().map(message).collect();
    }
}

pub(super) fn latest() -> Vec<TableTraffic> {
    lock(&LATEST).clone()
}

/// Of the tables that `user` may use, from each shard's rdb that has read furthest.
pub fn traffic_by_shard<'a>(
    settings: &Settings,
    statuses: &'a [ProcessStatus],
    user: &User,
) -> Vec<(u32, &'a TableTraffic)> {
    let of_shard = |shard| {
        let replicas = settings.processes(Role::Rdb, Some(shard));
        let answering = replicas.filter_map(|rdb| statuses.iter().find(|status| status.name == rdb.name));
        let furthest = answering.max_by_key(|status| status.position.map(|at| (at.date, at.messages)));
        furthest.into_iter().flat_map(|status| &status.traffic).map(move |traffic| (shard, traffic))
    };
    (0..settings.config.shards).flat_map(of_shard).filter(|(_, it)| user.may_use(it.table.as_bytes())).collect()
}

pub async fn statuses(caller: &Caller) -> Result<Vec<ProcessStatus>, Error> {
    list(&caller.node).await.map_err(|error| Error::signal(format!("unavailable: discovery: {}", error.root_cause())))
}

pub async fn rates_table(caller: &Caller) -> Result<Value, Error> {
    let statuses = statuses(caller).await?;
    let traffic = traffic_by_shard(&caller.node.settings(), &statuses, &caller.user);
    let row = |(shard, traffic): (u32, &TableTraffic)| {
        [Value::symbol(&traffic.table), Atom::Int(shard as i32).into(), Atom::Float(traffic.rate).into()]
    };
    Ok(table("table:s shard:i rate:f", traffic.into_iter().map(row))?.into())
}

pub async fn busiest_table(caller: &Caller) -> Result<Value, Error> {
    let statuses = statuses(caller).await?;
    let traffic = traffic_by_shard(&caller.node.settings(), &statuses, &caller.user);
    let row = |(shard, name, SymbolTraffic { symbol, rate }): (u32, &str, &SymbolTraffic)| {
        [Value::symbol(name), Value::symbol(symbol), Atom::Int(shard as i32).into(), Atom::Float(*rate).into()]
    };
    Ok(table("table:s sym:s shard:i rate:f", busiest(&traffic).into_iter().map(row))?.into())
}

/// Each with its shard and table, busiest first.
pub fn busiest<'a>(traffic: &[(u32, &'a TableTraffic)]) -> Vec<(u32, &'a str, &'a SymbolTraffic)> {
    let mut symbols = Vec::new();
    for &(shard, traffic) in traffic {
        symbols.extend(traffic.symbols.iter().map(|symbol| (shard, &*traffic.table, symbol)));
    }
    symbols.sort_by(|a, b| b.2.rate.total_cmp(&a.2.rate));
    symbols
}

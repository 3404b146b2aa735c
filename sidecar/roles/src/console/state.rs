//! What the page polls. It runs no query, and however many pages ask, discovery and the routers are asked about once a second.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Value, json};
use tickstack_kdb::{Date, timestamp_to_instant};
use tickstack_proto::{ProcessStatus, SymbolTraffic, TableLag};
use tickstack_q::display::plain::text;
use tickstack_server::{Clock, Node, Rejection, Settings, User, Visitor};
use tickstack_spec::{Permission, Process};
use tokio::sync::Mutex;

use super::rejections::Rejections;
use crate::diagnostics;
use crate::diagnostics::slow::{self, Slow};
use crate::discovery::{busiest, health, list, stage, traffic_by_shard};
use crate::gateway::{Listed, Queue};
use crate::metrics::transit::lag_by_shard;
use crate::rejected::{Routers, every_router};
use crate::shard_calls::ShardCalls;

/// Just under the page's period, so that one page alone never sees the same survey twice.
const FRESH_FOR: Duration = Duration::from_millis(900);
const MAX_LISTED: usize = 25;

pub struct Lookout {
    node: Arc<Node>,
    queue: Arc<Queue>,
    routers: Routers,
    /// Held during a survey, so that those who ask meanwhile share it.
    latest: Mutex<Option<Arc<Survey>>>,
}

struct Survey {
    ended: Instant,
    settings: Arc<Settings>,
    statuses: Vec<ProcessStatus>,
    rejections: Rejections,
    /// What is the same for every user.
    stack: Value,
}

#[derive(Serialize)]
struct State<'a> {
    stack: &'a Value,
    #[serde(flatten)]
    own: Value,
}

impl Lookout {
    pub fn new(node: &Arc<Node>, queue: &Arc<Queue>) -> Lookout {
        let routers = every_router(&ShardCalls::new(node));
        Lookout { node: node.clone(), queue: queue.clone(), routers, latest: Mutex::default() }
    }

    pub async fn answer(&self, visitor: &Visitor, headers: &HeaderMap) -> Result<Response, Rejection> {
        let (user, _) = visitor.identify(headers)?;
        let survey = self.survey().await;
        Ok(Json(State { stack: &survey.stack, own: self.seen_by(&user, &survey) }).into_response())
    }

    async fn survey(&self) -> Arc<Survey> {
        let mut latest = self.latest.lock().await;
        if let Some(survey) = latest.as_ref().filter(|survey| survey.ended.elapsed() < FRESH_FOR) {
            return survey.clone();
        }
        let (settings, began) = (self.node.settings(), self.node.clock().now());
        let before = latest.as_ref().map(|survey| &survey.rejections);
        let (listed, rejections) = tokio::join!(list(&self.node), Rejections::gather(&self.routers, before));
        let stack = describe_stack(&settings, &self.node.clock(), &listed, began);
        let survey =
            Survey { ended: Instant::now(), settings, statuses: listed.unwrap_or_default(), rejections, stack };
        latest.insert(Arc::new(survey)).clone()
    }

    fn seen_by(&self, user: &User, Survey { settings, statuses, rejections, .. }: &Survey) -> Value {
        let traffic = traffic_by_shard(settings, statuses, user);
        let rates = traffic.iter().map(|(shard, it)| json!({"shard": shard, "table": it.table, "rate": it.rate}));
        let symbol = |(shard, table, SymbolTraffic { symbol, rate }): (u32, &str, &SymbolTraffic)| json!({"shard": shard, "table": table, "sym": text(symbol), "rate": rate});
        let tables = settings
            .schema
            .tables()
            .iter()
            .filter(|table| user.may_use(&table.name))
            .map(|table| json!({"name": text(&table.name), "isReference": table.is_reference()}));
        let transit = |(shard, TableLag { table, median, p99, .. }): (u32, &TableLag)| json!({"shard": shard, "table": table, "median": median, "p99": p99});
        let (oldest, queued) = self.queue.oldest(user, MAX_LISTED);
        json!({
            "now": millis(self.node.clock().now()),
            "user": text(&user.name),
            "isAdmin": user.may(Permission::Admin),
            "tables": Vec::from_iter(tables),
            "rates": Vec::from_iter(rates),
            "transit": Vec::from_iter(lag_by_shard(settings, statuses, user).into_iter().map(transit)),
            "busiest": Vec::from_iter(busiest(&traffic).into_iter().take(MAX_LISTED).map(symbol)),
            "rejected": rejections.seen_by(user, &self.node.clock()),
            "queued": queued,
            "queue": Vec::from_iter(oldest.iter().map(describe_queued)),
            "slow": Vec::from_iter(slow::visible_to(user).iter().take(MAX_LISTED).map(|it| describe_slow(it))),
        })
    }
}

/// As JavaScript counts time.
pub fn millis(nanos: i64) -> i64 {
    timestamp_to_instant(nanos).as_millisecond()
}

fn describe_stack(settings: &Settings, clock: &Clock, listed: &anyhow::Result<Vec<ProcessStatus>>, at: i64) -> Value {
    let (config, (date, ends)) = (&settings.config, clock.trading_date(at));
    let statuses: HashMap<&str, &ProcessStatus> = listed.iter().flatten().map(|it| (&*it.name, it)).collect();
    let process = |it: &Process| describe_process(it, statuses.get(&*it.name).copied(), listed.as_ref().err());
    let shards = config.processes.iter().filter_map(|process| process.shard).max().map_or(0, |last| last + 1);
    let shard = |shard| json!({"stage": stage(config, shard), "isRead": shard < config.shards, "removal": config.removed.get(&shard)});
    json!({
        "name": config.stack,
        "gateway": settings.process.name,
        "at": millis(at),
        "date": date,
        "dateEnds": millis(ends),
        "mapEpoch": config.shard_map.epoch,
        "backsUp": config.backup.is_some(),
        "shards": Vec::from_iter((0..shards).map(shard)),
        "processes": Vec::from_iter(config.processes.iter().map(process)),
    })
}

fn describe_process(process: &Process, status: Option<&ProcessStatus>, unlisted: Option<&anyhow::Error>) -> Value {
    let ((health, detail), silent) = (health(process, status, unlisted), ProcessStatus::default());
    let status = status.unwrap_or(&silent);
    json!({
        "name": process.name,
        "role": process.role.as_str(),
        "shard": process.shard,
        "address": format!("{}:{}", process.host, process.port),
        "health": health,
        "detail": detail,
        "activity": status.activity,
        "date": status.position.map(|at| Date(at.date)),
        "offset": status.position.map(|at| at.messages),
        "rows": status.rows,
        "memory": status.resident_bytes,
        "dates": status.dates.len(),
        "firstDate": status.dates.first().copied().map(Date),
        "backedUpAt": status.backed_up_at.map(millis),
        "divertedFrom": status.diverted_from,
        "mapEpoch": status.map_epoch,
    })
}

fn describe_queued(Listed { id, user, query, arrived_at, is_running }: &Listed) -> Value {
    let query = text(diagnostics::listed(query).as_text().unwrap_or_default());
    json!({"id": id, "user": text(user), "query": query, "arrived": millis(*arrived_at), "isRunning": is_running})
}

fn describe_slow(Slow { ended, took, user, query, error }: &Slow) -> Value {
    let (ended, took) = (millis(*ended), took.as_millis() as u64);
    json!({"ended": ended, "took": took, "user": text(user), "query": text(query), "error": text(error)})
}

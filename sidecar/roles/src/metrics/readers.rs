//! The lag of those who read the logs. Another process measures it, since one that is frozen says nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::join_all;
use tickstack_core::Place;
use tickstack_core::lag::Trail;
use tickstack_kdb::{Date, Symbol};
use tickstack_proto::ProcessStatus;
use tickstack_server::Node;
use tickstack_spec::{Process, Role};
use tokio::time::timeout;

use super::gauges;
use crate::lock;
use crate::shard_calls::ShardCalls;

const LOOK_EVERY: Duration = Duration::from_secs(5);
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// By a subscriber's handle: its user, and how far it has been sent each shard's log.
pub type Places = Arc<Mutex<BTreeMap<i32, (Symbol, Vec<(u32, Place)>)>>>;

/// For discovery. `statuses` polls the stack. Never returns but with an error.
pub async fn watch_followers<Asked: Future<Output = Vec<ProcessStatus>>>(
    node: &Node,
    statuses: impl Fn() -> Asked,
) -> Result<()> {
    let (began, lags) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let (help, shown) = ("For how long the log has held rows that an rdb or wdb lacks", lags.clone());
    gauges(node, "follower_lag_seconds", help, ["follower", "shard"], move || lock(&shown).clone())?;
    let (mut trails, mut places) = (BTreeMap::<u32, Trail>::new(), BTreeMap::<String, Place>::new());
    loop {
        let placed =
            |status: ProcessStatus| Some((status.name, status.position.map(|at| Place(Date(at.date), at.messages))?));
        places.extend(statuses().await.into_iter().filter_map(placed));
        let (now, settings) = (began.elapsed(), node.settings());
        let known = |process: &Process| process.shard.zip(places.get(&process.name).copied());
        for (shard, end) in settings.config.of_role(Role::Tickerplant).filter_map(known) {
            trails.entry(shard).or_default().note(now, end);
        }
        let lag = |process: &Process| {
            let (shard, place) = known(process).filter(|&(shard, _)| !settings.config.has_retired(shard))?;
            Some(([process.name.clone(), shard.to_string()], trails.get(&shard)?.lag(place, now).as_secs_f64()))
        };
        *lock(&lags) =
            [Role::Rdb, Role::Wdb].into_iter().flat_map(|role| settings.config.of_role(role)).filter_map(lag).collect();
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// For a role that has subscribers. Never returns but with an error.
pub async fn watch_subscribers(calls: ShardCalls, places: Places) -> Result<()> {
    let (began, trails) = (Instant::now(), Arc::new(Mutex::new(BTreeMap::<u32, Trail>::new())));
    let (shown_places, shown_trails) = (places.clone(), trails.clone());
    let help = "For how long the logs have held rows that a subscriber has not been sent";
    gauges(&calls.node, "subscriber_lag_seconds", help, ["user", "handle"], move || {
        let (trails, now) = (lock(&shown_trails), began.elapsed());
        let lag = |(shard, place): &(u32, Place)| Some(trails.get(shard)?.lag(*place, now));
        let series = |(handle, (user, places)): (&i32, &(Symbol, Vec<_>))| {
            (
                [user.to_string(), handle.to_string()],
                places.iter().filter_map(lag).max().unwrap_or_default().as_secs_f64(),
            )
        };
        lock(&shown_places).iter().map(series).collect()
    })?;
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let settings = calls.node.settings();
        let is_read = |process: &&Process| {
            lock(&places).values().flat_map(|(_, places)| places).any(|&(shard, _)| process.shard == Some(shard))
        };
        let read: Vec<&Process> = settings.config.of_role(Role::Tickerplant).filter(is_read).collect();
        let asked: Vec<_> = read.into_iter().map(|process| end_of(&calls, process)).collect();
        for (shard, end) in join_all(asked).await.into_iter().flatten() {
            lock(&trails).entry(shard).or_default().note(began.elapsed(), end);
        }
    }
}

async fn end_of(calls: &ShardCalls, tickerplant: &Process) -> Option<(u32, Place)> {
    let end = timeout(ANSWER_TIME, calls.try_end(tickerplant)).await.ok()?.ok()?;
    Some((tickerplant.shard?, Place::of(end.offset.position)))
}

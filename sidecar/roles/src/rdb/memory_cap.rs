//! An rdb near its `memoryCap`: asking the wdb for a flush, pausing the stream, and saying so.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use prometheus::{IntCounter, IntGauge};
use tickstack_core::Rdb;
use tickstack_core::wire::{Call, EarlyFlush};
use tickstack_server::Node;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::lock;
use crate::metrics::gauge;
use crate::shard_calls::ShardCalls;

/// A wdb forgets the request when it restarts, or a flush fails.
const ASK_EVERY: Duration = Duration::from_millis(250);
const ANSWER_TIME: Duration = Duration::from_secs(2);
/// A flush that takes longer than this is trouble, whatever the wdb says.
const FLUSH_TIME: Duration = Duration::from_secs(10);
const FAULT: &str = "memoryCap";
const PAUSED: &str = "at its memoryCap, so reads no more until its rows are written down";

#[derive(Clone, Copy, Default, PartialEq)]
struct Pressure {
    wanted: Option<EarlyFlush>,
    is_full: bool,
}

pub struct MemoryCap {
    node: Arc<Node>,
    pressure: watch::Sender<Pressure>,
    /// Why the flush that was asked for has not come.
    obstacle: Mutex<Option<String>>,
    bytes: IntGauge,
    pauses: IntCounter,
}

impl MemoryCap {
    pub fn new(node: &Arc<Node>) -> Result<MemoryCap> {
        let own = node.clone();
        gauge(node, "rdb_memory_cap_bytes", "Its memoryCap", move || {
            Some(own.settings().config.rdb_memory_cap? as f64)
        })?;
        Ok(MemoryCap {
            node: node.clone(),
            pressure: watch::Sender::default(),
            obstacle: Mutex::default(),
            bytes: node.register(IntGauge::new("rdb_bytes", "Memory that the rows take, which memoryCap bounds"))?,
            pauses: node.register(IntCounter::new("rdb_pauses_total", "Times that it stopped reading at memoryCap"))?,
        })
    }

    /// Call it after every change to the core.
    pub fn note(&self, core: &Rdb) {
        self.bytes.set(core.bytes() as i64);
        let (before, now) =
            (*self.pressure.borrow(), Pressure { wanted: core.flush_wanted(), is_full: core.is_full() });
        self.pressure.send_if_modified(|pressure| std::mem::replace(pressure, now) != now);
        if before.is_full != now.is_full {
            self.pauses.inc_by(now.is_full.into());
            self.node.set_activity(now.is_full.then(|| PAUSED.into()));
        }
    }

    /// Meanwhile the rows wait in the log.
    pub async fn until_room(&self) {
        _ = self.pressure.subscribe().wait_for(|pressure| !pressure.is_full).await;
    }

    /// `None` unless it has stopped reading.
    pub fn hindrance(&self) -> Option<String> {
        let is_full = self.pressure.borrow().is_full;
        is_full.then(|| lock(&self.obstacle).as_ref().map_or(PAUSED.into(), |obstacle| format!("{PAUSED}: {obstacle}")))
    }

    pub async fn keep_asking(&self, shard: u32) {
        let (calls, mut pressure) = (ShardCalls::new(&self.node), self.pressure.subscribe());
        while let Some(first) = pressure.wait_for(|it| it.wanted.is_some()).await.ok().and_then(|it| it.wanted) {
            let ask = async {
                let began = Instant::now();
                loop {
                    // The latest, since after a power loss the log may never reach the first one's end.
                    let wanted = self.pressure.borrow().wanted.unwrap_or(first);
                    let obstacle = ask_wdb(&calls, shard, wanted).await.err();
                    let late = || format!("no flush has come from the wdb, by way of the idb, in {FLUSH_TIME:?}");
                    self.report(obstacle.or_else(|| (began.elapsed() > FLUSH_TIME).then(late)));
                    tokio::time::sleep(ASK_EVERY).await;
                }
            };
            let is_over = |now: &Pressure| now.wanted.is_none_or(|wanted| wanted.cut != first.cut);
            tokio::select! { () = ask => {}, _ = async { pressure.wait_for(is_over).await.is_ok() } => {} }
            self.report(None);
        }
    }

    fn report(&self, obstacle: Option<String>) {
        let is_stuck = obstacle.is_some();
        *lock(&self.obstacle) = obstacle;
        self.node.set_fault(FAULT, self.hindrance().filter(|_| is_stuck));
    }
}

async fn ask_wdb(calls: &ShardCalls, shard: u32, wanted: EarlyFlush) -> Result<(), String> {
    let answer = timeout(ANSWER_TIME, calls.wdb::<Option<String>>(shard, &Call::Flush(wanted))).await;
    let trouble = answer.map_err(|_| format!("the wdb of shard {shard} does not answer"))??;
    trouble.map_or(Ok(()), |trouble| Err(format!("the wdb of shard {shard} cannot write: {trouble}")))
}

//! Asking a shard something, and waiting while it cannot be reached.

mod haste;
mod replicas;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use prometheus::{IntCounterVec, IntGaugeVec, Opts};
use serde::de::DeserializeOwned;
use tickstack_core::wire::{Call, End, Request, read_answer};
use tickstack_core::{Cut, Offset, Wait};
use tickstack_server::limits::PEER_WAIT;
use tickstack_server::{Backoff, Node, Peer, PeerError, Peers};
use tickstack_spec::{Process, Role};
use tokio::time::Instant;

pub use self::haste::{DOWN, Outages};
use self::replicas::Replicas;
use crate::lock;

const PROBE_EVERY: Duration = Duration::from_secs(1);
/// Long enough for a replica that is behind to say so.
const RECOVERY_PROBE_TIME: Duration = Duration::from_secs(2);

/// A reason may follow it.
pub const BEHIND: &str = "behind: it is still catching up";
pub const MOVED: &str = "moved: it has a newer cut";
pub const GONE: &str = "gone: its tickerplant lost rows that were not yet acknowledged; run the query again";

/// What an rdb, idb or hdb signals when it cannot answer.
pub fn refusal(wait: Wait) -> &'static str {
    match wait {
        Wait::Behind => BEHIND,
        Wait::Moved => MOVED,
        Wait::Gone => GONE,
    }
}

#[derive(Clone)]
pub struct ShardCalls {
    pub node: Arc<Node>,
    peers: Arc<Peers>,
    replicas: Arc<Mutex<Replicas>>,
    metrics: Option<Metrics>,
    /// Set by [`ShardCalls::in_haste`].
    outages: Option<Outages>,
}

/// By process.
#[derive(Clone)]
struct Metrics {
    running: IntGaugeVec,
    answered: IntCounterVec,
}

/// Why a call failed.
pub struct Failure {
    /// The replica that signalled it, if any did.
    pub by: Option<Box<Process>>,
    pub text: String,
}

/// Counts against a replica until it is dropped.
struct Busy<'a> {
    calls: &'a ShardCalls,
    name: &'a str,
}

impl<'a> Busy<'a> {
    fn new(calls: &'a ShardCalls, name: &'a str) -> Busy<'a> {
        lock(&calls.replicas).begin_call(name);
        calls.metrics.iter().for_each(|metrics| metrics.running.with_label_values(&[name]).inc());
        Busy { calls, name }
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        lock(&self.calls.replicas).end_call(self.name);
        self.calls.metrics.iter().for_each(|metrics| metrics.running.with_label_values(&[self.name]).dec());
    }
}

/// Whether it has answered, if only with the query's own error.
fn works(answer: &Result<Bytes, PeerError>) -> bool {
    answer.as_ref().err().is_none_or(|error| matches!(error, PeerError::Signal(text) if !text.starts_with(BEHIND)))
}

impl ShardCalls {
    pub fn new(node: &Arc<Node>) -> ShardCalls {
        let peers = Arc::new(Peers::new(node.clone()));
        ShardCalls { node: node.clone(), peers, replicas: Arc::default(), metrics: None, outages: None }
    }

    /// The same, with metrics. A process can have one of these.
    pub fn counted(node: &Arc<Node>) -> anyhow::Result<ShardCalls> {
        let running = Opts::new("backend_calls_running", "Calls that a shard's process has yet to answer");
        let answered = Opts::new("backend_calls_total", "Calls that a shard's process has answered");
        let running = node.register(IntGaugeVec::new(running, &["process"]))?;
        let answered = node.register(IntCounterVec::new(answered, &["process"]))?;
        Ok(ShardCalls { metrics: Some(Metrics { running, answered }), ..ShardCalls::new(node) })
    }

    /// One attempt.
    pub async fn try_end(&self, tickerplant: &Process) -> Result<End, PeerError> {
        Ok(End::read(&self.peers.call(tickerplant, &Request::End.frame()).await?)?)
    }

    /// An offset after every row that the shard has acknowledged.
    pub async fn end(&self, shard: u32) -> Result<Offset, String> {
        let answer = self.call(Role::Tickerplant, shard, &Request::End.frame()).await?;
        End::read(&answer).map(|end| end.offset).map_err(|error| error.to_string())
    }

    pub async fn ends(&self) -> Result<Vec<Offset>, String> {
        self.ends_of(self.node.use_shards().settings.config.shards).await
    }

    pub async fn ends_of(&self, shards: u32) -> Result<Vec<Offset>, String> {
        try_join_all((0..shards).map(|shard| self.end(shard))).await
    }

    /// Waits a little for one with a higher serial number than `after`.
    pub async fn cut(&self, role: Role, shard: u32, after: u64) -> Result<Cut, String> {
        Cut::from_body(&self.call(role, shard, &Request::Cut { after }.frame()).await?)
            .map_err(|error| error.to_string())
    }

    /// One attempt, for the cut of that very replica.
    pub async fn cut_of(&self, process: &Process) -> Option<Cut> {
        Cut::from_body(&self.attempt(process, &Request::Cut { after: 0 }.frame()).await.ok()?).ok()
    }

    /// For a call that is not a step of a change.
    pub async fn wdb<T: DeserializeOwned>(&self, shard: u32, call: &Call) -> Result<T, String> {
        read_answer(&self.call(Role::Wdb, shard, &call.frame(&[])).await?).map_err(|error| error.to_string())
    }

    /// How long to wait for a process. A query must learn which is down before its own time is up.
    pub fn patience(&self) -> Duration {
        let settings = self.node.settings();
        let is_query = settings.process.role == Role::Gateway;
        if is_query { PEER_WAIT.min(settings.query_limits.time * 3 / 4) } else { PEER_WAIT }
    }

    pub async fn call(&self, role: Role, shard: u32, frame: &[u8]) -> Result<Bytes, String> {
        self.call_any(role, shard, frame).await.map_err(|failure| failure.text)
    }

    /// Tries the shard's replicas of `role`, best first, until one answers or its patience ends.
    pub async fn call_any(&self, role: Role, shard: u32, frame: &[u8]) -> Result<Bytes, Failure> {
        if let Some(outages) = &self.outages {
            return self.call_in_haste(outages, (role, shard), frame).await;
        }
        let (began, wait, mut backoff) = (Instant::now(), self.patience(), Backoff::default());
        let mut failure = match self.try_each(role, shard, frame).await {
            Ok(answered) => return answered,
            Err(failure) => failure,
        };
        let is_query = self.node.settings().process.role == Role::Gateway && role != Role::Wdb;
        // A try can take seconds to fail, so one begun in time could still outlast the query, and hide the cause.
        let cutoff = if is_query { self.node.settings().query_limits.time / 8 * 7 } else { Duration::MAX };
        loop {
            backoff.wait().await;
            if began.elapsed() >= wait {
                break;
            }
            let left = cutoff.saturating_sub(began.elapsed());
            match tokio::time::timeout(left, self.try_each(role, shard, frame)).await {
                Ok(Ok(answered)) => return answered,
                Ok(Err(latest)) => failure = latest,
                Err(_) => break,
            }
        }
        let remedy = if is_query { "; .ts.partial[query] answers without it" } else { "" };
        Err(Failure { by: None, text: format!("unavailable: waited {wait:?} for {failure}{remedy}") })
    }

    /// The outer error says why the last replica did not answer.
    async fn try_each(&self, role: Role, shard: u32, frame: &[u8]) -> Result<Result<Bytes, Failure>, String> {
        let (settings, mut failure) = (self.node.settings(), None);
        let replicas: Vec<&Process> = settings.processes(role, Some(shard)).collect();
        let names: Vec<&str> = replicas.iter().map(|process| &*process.name).collect();
        // Each gateway is at home on a different replica.
        let order = lock(&self.replicas).order(&names, settings.process.replica as usize);
        order.iter().skip(1).for_each(|&place| self.probe_if_resting(replicas[place], frame));
        for process in order.into_iter().map(|place| replicas[place]) {
            match self.attempt(process, frame).await {
                Ok(body) => return Ok(Ok(body)),
                Err(PeerError::Signal(text)) if !text.starts_with(BEHIND) => {
                    return Ok(Err(Failure { by: Some(process.clone().into()), text }));
                }
                Err(error) => failure = Some(format!("{} of shard {shard}: {error}", process.name)),
            }
        }
        Err(failure.unwrap_or_else(|| format!("shard {shard} has no {role}")))
    }

    /// One call, which ends if the process dies or freezes.
    pub async fn attempt(&self, process: &Process, frame: &[u8]) -> Result<Bytes, PeerError> {
        let _busy = Busy::new(self, &process.name);
        let answer = tokio::select! {
            answer = self.peers.call(process, frame) => answer,
            error = self.until_dead(process) => Err(error),
        };
        lock(&self.replicas).note(&process.name, works(&answer), Instant::now().into_std());
        if let Some(metrics) = self.metrics.as_ref().filter(|_| works(&answer)) {
            metrics.answered.with_label_values(&[&process.name]).inc();
        }
        answer
    }

    /// Sends a copy of a call to a replica that has failed, so that no caller waits to learn whether it is back. A
    /// login would not do: an rdb takes one while it is still replaying the log.
    fn probe_if_resting(&self, process: &Process, frame: &[u8]) {
        if !lock(&self.replicas).begin_probe(&process.name, Instant::now().into_std()) {
            return;
        }
        let (calls, process, frame) = (self.clone(), process.clone(), frame.to_vec());
        tokio::spawn(async move {
            let works = match tokio::time::timeout(RECOVERY_PROBE_TIME, calls.peers.call(&process, &frame)).await {
                Ok(answer) => works(&answer),
                Err(_) => Peer::dial(&calls.node, &process).await.is_ok(),
            };
            lock(&calls.replicas).end_probe(&process.name, works, Instant::now().into_std());
        });
    }

    /// A long query and a frozen process are equally silent, but only the first still takes a login.
    pub async fn until_dead(&self, process: &Process) -> PeerError {
        if self.outages.is_some() {
            return self.until_silent(process).await;
        }
        loop {
            tokio::time::sleep(PROBE_EVERY).await;
            if let Err(error) = Peer::dial(&self.node, process).await {
                return error;
            }
        }
    }
}

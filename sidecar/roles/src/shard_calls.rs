//! Asking a shard something, and waiting while it cannot be reached.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use tickstack_core::Offset;
use tickstack_core::wire::{End, Request};
use tickstack_server::limits::PEER_WAIT;
use tickstack_server::{Backoff, Node, PeerError, Peers};
use tickstack_spec::{Process, Role};
use tokio::time::{Instant, timeout_at};

/// An rdb's answer when it has not yet read as far as a query needs.
pub const BEHIND: &str = "behind: it is still reading the log";
/// An rdb's answer when a power loss took the query's offset.
pub const GONE: &str = "gone: its tickerplant lost rows that were not yet acknowledged; run the query again";

pub struct ShardCalls {
    node: Arc<Node>,
    peers: Peers,
}

impl ShardCalls {
    pub fn new(node: &Arc<Node>) -> ShardCalls {
        ShardCalls { node: node.clone(), peers: Peers::new(node.clone()) }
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
        try_join_all((0..self.node.settings().config.shards).map(|shard| self.end(shard))).await
    }

    /// Tries the shard's replicas of `role` in turn, until one answers or [`PEER_WAIT`] has passed.
    pub async fn call(&self, role: Role, shard: u32, frame: &[u8]) -> Result<Bytes, String> {
        let deadline = Instant::now() + PEER_WAIT;
        let (mut backoff, mut failure) = (Backoff::default(), format!("shard {shard} has no {role}"));
        while Instant::now() < deadline {
            let settings = self.node.settings();
            let mut replicas: Vec<&Process> = settings.processes(role, Some(shard)).collect();
            // Each gateway prefers a different replica, which spreads the load.
            let preferred = (settings.process.replica as usize).checked_rem(replicas.len()).unwrap_or(0);
            replicas.rotate_left(preferred);
            for process in replicas {
                let call = self.peers.call(process, frame);
                // An rdb may be slow because the query is long, and the query has its own limit.
                let answer = match role {
                    Role::Rdb => call.await,
                    _ => timeout_at(deadline, call).await.unwrap_or(Err(PeerError::Silent)),
                };
                match answer {
                    Ok(body) => return Ok(body),
                    Err(PeerError::Signal(text)) if text != BEHIND => return Err(text),
                    Err(error) => failure = format!("{} of shard {shard}: {error}", process.name),
                }
            }
            backoff.wait().await;
        }
        Err(format!("unavailable: waited {PEER_WAIT:?} for {failure}"))
    }
}

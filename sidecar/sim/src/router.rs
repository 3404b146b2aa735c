//! A router's process, driven as the real role drives it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::task::Poll;

use tickstack_core::router::{Feed, Now, Publication, Router};

use crate::Paths;
use crate::checker::Checker;
use crate::held::Unconfirmed;

pub enum Call {
    /// A message, and the ids of its rows.
    Publish(Vec<u8>, Range<i64>),
    Sync,
}

/// A client's socket. It outlives the client's interest in it, as a real one does.
#[derive(Default)]
pub struct Connection {
    pub calls: VecDeque<Call>,
    /// For each sync call, whether it succeeded.
    pub replies: VecDeque<bool>,
    feed: Feed,
    refused: bool,
}

pub struct RouterProcess {
    pub core: Router,
    pub connections: BTreeMap<usize, Connection>,
    pub unconfirmed: Unconfirmed,
    /// As it was when last looked at.
    diverted: Vec<usize>,
}

impl RouterProcess {
    pub fn new(core: Router) -> RouterProcess {
        RouterProcess { core, connections: BTreeMap::new(), unconfirmed: Unconfirmed::default(), diverted: Vec::new() }
    }

    /// Tells the checker which rows may now be overtaken. Call it after anything that may change a diversion.
    pub fn note_diversion(&mut self, checker: &mut Checker, paths: &mut Paths) {
        if self.core.diverted_shards().eq(self.diverted.iter().copied()) {
            return;
        }
        let before = std::mem::replace(&mut self.diverted, self.core.diverted_shards().collect());
        paths.note_if(self.diverted.len() > before.len(), "a shard's rows are diverted");
        paths.note_if(self.diverted.len() < before.len(), "a diversion ends");
        paths.note_if(self.diverted.len() > 1, "two shards' rows are diverted");
        // A diversion also ends when the last healthy shard goes down.
        let is_lost =
            |shard: &usize| !before.contains(shard) && (self.diverted.is_empty() || self.diverted.contains(shard));
        for shard in (0..self.core.shards()).filter(is_lost) {
            checker.held.extend(self.unconfirmed.ids().map(|id| (shard, id)));
        }
    }

    /// Serves up to `count` of a connection's calls as one socket read. Returns how many were refused.
    pub fn read(&mut self, number: usize, count: usize, now: Now) -> u64 {
        let Some(connection) = self.connections.get_mut(&number) else { return 0 };
        let Connection { calls, feed, refused, replies } = connection;
        let mut refusals = 0;
        match calls.front() {
            Some(Call::Sync) => {
                self.core.hurry(feed);
                if let Poll::Ready(stored) = self.core.acknowledge(feed) {
                    refusals += u64::from(stored.is_err());
                    replies.push_back(stored.is_ok() && !std::mem::take(refused));
                    calls.pop_front();
                }
                return refusals;
            }
            Some(Call::Publish(body, _)) => {
                if let Some((producer, _)) = publication(body).produced {
                    _ = self.core.claim(feed, producer, now);
                }
            }
            None => {}
        }
        let mut gather = self.core.gather(feed, now);
        for _ in 0..count {
            let Some(Call::Publish(body, ids)) = calls.front() else { break };
            if gather.needs_claim(&publication(body)) || !gather.has_room_for(&publication(body)) {
                break;
            }
            if publication(body).produced.is_none() {
                self.unconfirmed.note_accepted(ids.clone());
            }
            refusals += u64::from(gather.publish(publication(body), |_| true).is_err());
            calls.pop_front();
        }
        *refused |= refusals > 0;
        refusals
    }

    pub fn close(&mut self, number: usize) {
        if let Some(mut connection) = self.connections.remove(&number) {
            self.core.close(&mut connection.feed);
        }
    }
}

impl Connection {
    pub fn new(calls: VecDeque<Call>) -> Connection {
        Connection { calls, ..Connection::default() }
    }
}

fn publication(body: &[u8]) -> Publication<'_> {
    Publication::recognise(body).and_then(Result::ok).expect("clients send sound calls")
}

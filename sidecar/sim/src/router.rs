//! A router's process, driven as the real role drives it.

use std::collections::{BTreeMap, VecDeque};
use std::task::Poll;

use tickstack_core::router::{Feed, Now, Publication, Router};

pub enum Call {
    Publish(Vec<u8>),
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
    /// How far this machine's clock is ahead.
    pub skew: i64,
}

impl RouterProcess {
    /// Serves up to `count` of a connection's calls as one socket read. Returns how many were refused.
    pub fn read(&mut self, number: usize, count: usize, now: Now) -> u64 {
        let Some(connection) = self.connections.get_mut(&number) else { return 0 };
        let Connection { calls, feed, refused, replies } = connection;
        let now = Now { clock: now.clock + self.skew, ..now };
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
            Some(Call::Publish(body)) => {
                if let Some((producer, _)) = publication(body).produced {
                    _ = self.core.claim(feed, producer, now);
                }
            }
            None => {}
        }
        let mut gather = self.core.gather(feed, now);
        for _ in 0..count {
            let Some(Call::Publish(body)) = calls.front() else { break };
            if gather.needs_claim(&publication(body)) {
                break;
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

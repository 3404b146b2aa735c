//! Following a tickerplant's logs over a socket, across its restarts.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tickstack_core::wire::{Event, Flow, Request, Start};
use tickstack_core::{Filter, Offset};
use tickstack_server::{Backoff, Node, Peer, PeerError};
use tickstack_spec::Role;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::diagnostics::Following;

/// A tickerplant that cannot read its log will not mend at once.
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(5);

/// The body of an [`Event`]; or why the stream has paused, after which it goes on where it was.
pub type Step = Result<Bytes, String>;

/// Reads one event ahead and no more, so a slow reader's backlog stays in the log. Dropping it stops it.
pub struct Stream {
    pub steps: mpsc::Receiver<Step>,
    task: JoinHandle<()>,
}

impl Stream {
    pub fn spawn<Work: Future<Output = ()> + Send + 'static>(work: impl FnOnce(mpsc::Sender<Step>) -> Work) -> Stream {
        let (sender, steps) = mpsc::channel(1);
        Stream { steps, task: tokio::spawn(work(sender)) }
    }

    pub fn follow(node: Arc<Node>, shard: u32, start: Start, filter: Filter) -> Stream {
        Stream::pushes(node, shard, start, filter, false)
    }

    /// As [`Stream::follow`], but a row comes only once no power loss can take it back.
    pub fn follow_synced(node: Arc<Node>, shard: u32, start: Start, filter: Filter) -> Stream {
        Stream::pushes(node, shard, start, filter, true)
    }

    fn pushes(node: Arc<Node>, shard: u32, start: Start, filter: Filter, synced_only: bool) -> Stream {
        let following = Following::begin(&node, shard, Some(&filter));
        let request = move |at: Option<Offset>| Request::Follow {
            from: at.map_or(start, Start::At),
            filter: filter.clone(),
            synced_only,
        };
        Stream::keep(node, shard, following, None, move |at| request(at).frame())
    }

    /// For a follower that keeps what it has read, and so is never sent back to the first log.
    pub fn resume(node: Arc<Node>, shard: u32, from: Option<Offset>, flow: Flow) -> Stream {
        let following = Following::begin(&node, shard, None);
        Stream::keep(node, shard, following, from, move |from| Request::Resume { from, flow }.frame())
    }

    /// `request` makes the frame that opens a stream at an offset.
    fn keep(
        node: Arc<Node>,
        shard: u32,
        following: Following,
        mut from: Option<Offset>,
        request: impl Fn(Option<Offset>) -> Vec<u8> + Send + 'static,
    ) -> Stream {
        Stream::spawn(async move |steps| {
            let mut backoff = Backoff::default();
            loop {
                let before = from;
                let Err(error) = relay(&node, shard, request(before), &mut from, &steps, &following).await;
                following.set_connected(false);
                _ = steps.send(Err(format!("the tickerplant of shard {shard}: {error}"))).await;
                if let PeerError::Signal(_) = error {
                    tokio::time::sleep(RETRY_AFTER_REFUSAL).await;
                } else if from != before {
                    backoff = Backoff::default();
                }
                backoff.wait().await;
            }
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(
    node: &Node,
    shard: u32,
    request: Vec<u8>,
    from: &mut Option<Offset>,
    steps: &mpsc::Sender<Step>,
    following: &Following,
) -> Result<std::convert::Infallible, PeerError> {
    let mut peer = dial_tickerplant(node, shard).await?;
    let mut body = peer.call(&request).await?;
    following.set_connected(true);
    loop {
        *from = Event::read(&body)?.advance(*from);
        _ = steps.send(Ok(body)).await;
        body = peer.inbox.receive().await?;
    }
}

/// For a retired shard, this waits until it comes back.
pub async fn dial_tickerplant(node: &Node, shard: u32) -> Result<Peer, PeerError> {
    let mut settings = node.watch_settings();
    loop {
        let listed = settings.borrow_and_update().processes(Role::Tickerplant, Some(shard)).next().cloned();
        match listed {
            Some(process) => return Peer::dial(node, &process).await,
            None => _ = settings.changed().await,
        }
    }
}

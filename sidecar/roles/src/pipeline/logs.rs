//! The sockets that feed an [`Intake`]: each shard's synced log, and barriers.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use anyhow::Result;
use tickstack_core::Offset;
use tickstack_core::wire::{Event, Flow};
use tickstack_server::Node;
use tickstack_spec::Role;
use tickstack_stream::{Barrier, Intake};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;

use super::barriers;
use crate::follow::{Step, Stream};

/// A shorter wait is an ordinary restart.
const REPORT_AFTER: Duration = Duration::from_secs(10);

pub struct Logs {
    node: Arc<Node>,
    streams: Vec<Stream>,
    barriers: mpsc::Receiver<Result<Barrier, String>>,
    barrier_wanted: Arc<Notify>,
    taking_barriers: JoinHandle<()>,
    last_barrier: Instant,
    /// By shard.
    broken_since: BTreeMap<usize, Instant>,
}

/// Whatever was ready at one moment.
#[derive(Default)]
pub struct News {
    steps: Vec<(usize, Step)>,
    barrier: Option<Result<Barrier, String>>,
}

impl Logs {
    pub fn new(node: &Arc<Node>) -> Logs {
        let ((sender, barriers), barrier_wanted) = (mpsc::channel(1), Arc::<Notify>::default());
        let taking_barriers = tokio::spawn(barriers::keep_taking(node.clone(), barrier_wanted.clone(), sender));
        let (streams, last_barrier, broken_since) = (Vec::new(), Instant::now(), BTreeMap::new());
        Logs { node: node.clone(), streams, barriers, barrier_wanted, taking_barriers, last_barrier, broken_since }
    }

    pub fn follow_shards(&mut self, intake: &mut Intake) {
        let settings = self.node.settings();
        let shards = settings.config.shards as usize;
        intake.set_stack(shards, settings.processes(Role::Router, None).count());
        self.streams.truncate(shards);
        for shard in self.broken_since.split_off(&shards).into_keys() {
            self.node.set_fault(&log_of(shard), None);
        }
        for shard in self.streams.len()..shards {
            let Some(from) = intake.resume_at(shard) else { break };
            self.streams.push(Stream::resume(self.node.clone(), shard as u32, Some(from), Flow::Synced));
        }
        if intake.waiting_rows() > 0 {
            self.barrier_wanted.notify_one();
        }
    }

    /// Dropping the future loses nothing.
    pub async fn next(&mut self, intake: &Intake) -> News {
        poll_fn(|context: &mut Context| {
            let mut news = News::default();
            for (shard, stream) in self.streams.iter_mut().enumerate().filter(|(shard, _)| intake.may_read(*shard)) {
                if let Poll::Ready(Some(step)) = stream.steps.poll_recv(context) {
                    news.steps.push((shard, step));
                }
            }
            if let Poll::Ready(barrier) = self.barriers.poll_recv(context) {
                news.barrier = barrier;
            }
            if news.steps.is_empty() && news.barrier.is_none() { Poll::Pending } else { Poll::Ready(news) }
        })
        .await
    }

    /// Returns whether any log was read further.
    pub fn apply(&mut self, news: News, intake: &mut Intake) -> Result<bool> {
        let mut has_moved = false;
        for (shard, step) in news.steps {
            let source = log_of(shard);
            let body = match step {
                Ok(body) => body,
                Err(cause) => {
                    let since = self.broken_since.entry(shard).or_insert_with(Instant::now);
                    self.node.set_fault(&source, (since.elapsed() > REPORT_AFTER).then_some(cause));
                    continue;
                }
            };
            let event = Event::read(&body)?;
            if let Event::Start { at, afresh, .. } = event {
                self.broken_since.remove(&shard);
                let from = intake.resume_at(shard).filter(|from| afresh && from.position.messages > 0);
                let gap = |from: Offset| {
                    let (date, messages) = (from.position.date, from.position.messages);
                    format!(
                        "the {source} no longer has what followed message {messages} of {date}, so results may lack \
                         rows; reading on from message {} of {}",
                        at.messages, at.date
                    )
                };
                self.node.set_fault(&source, from.map(gap));
            }
            intake.read(shard, &event, &self.node.settings().schema)?;
            has_moved = true;
        }
        match news.barrier {
            Some(Ok(barrier)) => {
                intake.note_barrier(&barrier);
                self.last_barrier = Instant::now();
                self.node.set_fault("logs", None);
            }
            Some(Err(cause)) if self.last_barrier.elapsed() > REPORT_AFTER => {
                self.node.set_fault("logs", Some(format!("the pipeline waits, because {cause}")));
            }
            _ => {}
        }
        Ok(has_moved)
    }
}

fn log_of(shard: usize) -> String {
    format!("log of shard {shard}")
}

impl Drop for Logs {
    fn drop(&mut self) {
        self.taking_barriers.abort();
        self.node.set_fault("logs", None);
    }
}

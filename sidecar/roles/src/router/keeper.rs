//! Keeping the batches that this router refuses, and replaying them.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;
use prometheus::{IntCounter, IntGauge};
use tickstack_core::rejected::{Batch, Doubt, Order, Outcome, Rejected, Report};
use tickstack_core::router::{Feed, Now, Refusal, Router};
use tickstack_kdb::ipc::MessageKind;
use tickstack_server::{Client, Node};
use tickstack_spec::Permission;

use super::Shared;
use crate::diagnostics::without_passwords;
use crate::lock;
use crate::rejected::Routers;

/// Live feeds get a turn after about this much of a replay.
const REPLAY_STEP_BYTES: usize = 1 << 20;

/// Where its locks and the core's are both held, the core's is taken first.
pub struct Keeper {
    rejected: Mutex<Rejected>,
    /// One for all replays, so that a repeated one also waits for the rows of the first.
    feed: Mutex<Feed>,
    kept: IntGauge,
    dropped: IntCounter,
}

impl Keeper {
    pub fn new(node: &Node) -> Result<Keeper> {
        Ok(Keeper {
            rejected: Mutex::new(Rejected::new(node.settings().process.replica)),
            feed: Mutex::default(),
            kept: node.register(IntGauge::new("rejected_batches_kept", "Batches in .ts.rejected"))?,
            dropped: node.register(IntCounter::new("rejected_batches_dropped_total", "Those it had no room for"))?,
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Rejected) -> T) -> T {
        let mut rejected = lock(&self.rejected);
        let result = change(&mut rejected);
        self.kept.set(rejected.batches().len() as i64);
        self.dropped.inc_by(rejected.dropped() - self.dropped.get());
        result
    }

    /// `message` is empty for one that is not a batch: q text may hold anything, passwords too.
    #[cold]
    pub fn keep(&self, client: &Client, (kind, message): (MessageKind, &[u8]), reason: &str, now: Now) {
        let (batch, user) = (Batch::of(message), &client.user);
        let is_allowed = user.may(Permission::Publish) && batch.tables.iter().all(|table| user.may_use(table));
        let doubts = [
            (!is_allowed, Doubt::Denied),
            (batch.produced.is_some(), Doubt::Produced),
            (kind == MessageKind::Sync, Doubt::Told),
        ];
        let batch = Batch {
            time: now.stamp,
            user: user.name.to_vec(),
            handle: client.handle,
            // The batch is listed beside it, so hiding a word of that would only point the password out.
            reason: without_passwords(reason, &[], &client.password),
            doubt: doubts.into_iter().find_map(|(applies, doubt)| applies.then_some(doubt)),
            ..batch
        };
        self.change(|rejected| rejected.keep(batch, now.clock));
    }

    /// A router has no volume, so its log is the last word on them.
    pub fn note_loss(&self) {
        if self.kept.get() > 0 {
            tracing::warn!("stopping with {} rejected batches, which are now lost", self.kept.get());
        }
    }
}

/// Others read it later, so it does not list the tables that the sender could see.
fn kept_reason(refusal: &Refusal) -> String {
    match refusal {
        Refusal::UnknownTable { table, .. } => format!("{table}: no such table"),
        other => other.to_string(),
    }
}

impl Shared {
    /// Counts and keeps a batch, and gives the error for its sender.
    #[cold]
    pub(super) fn refuse(&self, client: &Client, message: (MessageKind, &[u8]), refusal: Refusal, now: Now) -> String {
        self.rejected_batches.with_label_values(&[refusal.reason()]).inc();
        self.keeper.keep(client, message, &kept_reason(&refusal), now);
        refusal.to_string()
    }

    /// Of a message that brought no batch, such as q text that failed. Only an async sender needs it kept.
    #[cold]
    pub(super) fn note_failure(&self, client: &Client, (kind, asked): (MessageKind, &[u8]), reason: String) -> String {
        if kind != MessageKind::Async {
            return reason;
        }
        // It goes to the log too.
        let reason = without_passwords(&reason, asked, &client.password);
        self.keeper.keep(client, (kind, &[]), &reason, self.now());
        reason
    }

    pub(super) fn own_rejected(self: &Arc<Self>) -> Routers {
        let shared = self.clone();
        Arc::new(move |order| {
            let shared = shared.clone();
            Box::pin(
                async move { Ok(vec![(shared.desk.node.settings().process.name.clone(), shared.obey(order).await)]) },
            )
        })
    }

    pub(super) async fn obey(&self, order: Order) -> Report {
        let mut report = Report::default();
        match order {
            Order::List { with_messages } => {
                let message = |batch: &Batch| if with_messages { batch.message.clone() } else { Bytes::new() };
                let rejected = lock(&self.keeper.rejected);
                report.batches = rejected.batches().map(|it| Batch { message: message(it), ..it.clone() }).collect();
            }
            Order::Latest { most } => {
                let rejected = lock(&self.keeper.rejected);
                let latest = rejected.batches().rev().take(most);
                report.batches = latest.map(|it| Batch { message: Bytes::new(), ..it.clone() }).collect();
            }
            Order::Discard { mut ids } => {
                self.keeper.change(|rejected| ids.retain(|&id| rejected.take(id).is_some()));
                report.outcomes = ids.into_iter().map(|id| (id, Outcome::Discarded)).collect();
            }
            Order::Replay { ids, force } => report.outcomes = self.replay(ids, force).await,
        }
        let rejected = lock(&self.keeper.rejected);
        Report { kept: rejected.batches().len(), bytes: rejected.bytes(), dropped: rejected.dropped(), ..report }
    }

    /// Returns once the rows are stored. If it is dropped, those that it has published still go to their shards.
    async fn replay(&self, ids: Vec<i64>, force: bool) -> Vec<(i64, Outcome)> {
        let (mut ids, mut outcomes) = (ids.into_iter(), Vec::new());
        while !ids.as_slice().is_empty() {
            self.room_for_rows().await;
            self.with_core(|core| self.replay_some(core, &mut ids, force, &mut outcomes));
            tokio::task::yield_now().await;
        }
        self.with_core(|core| core.hurry(&lock(&self.keeper.feed)));
        // Only a producer can be refused an acknowledgement.
        self.until(|core| core.acknowledge(&lock(&self.keeper.feed)).map(drop)).await;
        outcomes
    }

    fn replay_some(
        &self,
        core: &mut Router,
        ids: &mut impl Iterator<Item = i64>,
        force: bool,
        outcomes: &mut Vec<(i64, Outcome)>,
    ) {
        let (now, schema, mut feed) = (self.now(), self.desk.schema(), lock(&self.keeper.feed));
        self.keeper.change(|rejected| {
            let until = rejected.bytes().saturating_sub(REPLAY_STEP_BYTES);
            for id in ids {
                let outcome = rejected.replay(id, (&schema, force), |batch, call| {
                    let mut gather = core.gather(&mut feed, Now { stamp: batch.time, ..now });
                    gather.publish(call, |_| true).map_err(|refusal| kept_reason(&refusal))
                });
                outcomes.extend(outcome.map(|outcome| (id, outcome)));
                if rejected.bytes() < until {
                    break;
                }
            }
        });
    }
}

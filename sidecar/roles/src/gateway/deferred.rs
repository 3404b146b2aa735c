//! One connection's async queries, from `.gw.asyncexec` to their replies.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::Result;
use tickstack_kdb::Value;
use tickstack_q::{Budget, Limits, Session};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::Instant;

use super::Gateway;
use super::events::Events;
use super::postback::Postback;
use super::queue::{Refusal, Ticket};
use super::routed::{Call, Failure, Runner};
use crate::conversation::Caller;
use crate::evaluate::{CancelOnDrop, EVALUATOR_FAILED, limits};

pub const MAX_OUTSTANDING: usize = 1024;
/// So many may be in line for a turn, running, or holding a result that has yet to be sent. The rest wait behind the
/// user's other connections.
const MAX_ACTIVE: usize = 8;

pub struct Job {
    pub call: Result<Call, Failure>,
    pub postback: Postback,
    /// As it was when the query was sent.
    pub session: Session,
    pub events: Option<Events>,
}

struct Reply {
    frame: Vec<u8>,
    _active: Option<OwnedSemaphorePermit>,
}

/// Dropping it cancels them all.
pub struct Deferred {
    shared: Arc<Shared>,
    /// Each with its place in `in_order`, if it has one.
    tasks: JoinSet<Result<(Option<u64>, Reply)>>,
    /// Only their order tells apart the replies that have no postback.
    in_order: BTreeMap<u64, Option<Reply>>,
    started: u64,
    outstanding: usize,
}

struct Shared {
    gateway: Arc<Gateway>,
    caller: Arc<Caller>,
    active: Arc<Semaphore>,
    compresses: bool,
}

impl Deferred {
    pub fn new(gateway: &Arc<Gateway>, caller: &Arc<Caller>, compresses: bool) -> Deferred {
        let active = Arc::new(Semaphore::new(MAX_ACTIVE));
        let shared = Arc::new(Shared { gateway: gateway.clone(), caller: caller.clone(), active, compresses });
        Deferred { shared, tasks: JoinSet::new(), in_order: BTreeMap::new(), started: 0, outstanding: 0 }
    }

    /// Refusals keep their place among the replies, so the client must not be read once there are many.
    pub fn has_room(&self) -> bool {
        self.outstanding < 2 * MAX_OUTSTANDING
    }

    pub fn start(&mut self, job: Job, arrived: Instant) {
        let (Job { call, postback, session, events }, shared) = (job, self.shared.clone());
        let (queue, caller) = (&shared.gateway.queue, &shared.caller);
        let taken = call.and_then(|call| {
            let ticket = match self.outstanding {
                MAX_OUTSTANDING.. => Err(Refusal::Full(format!("this connection has {MAX_OUTSTANDING} queries in it"))),
                _ => queue.take(&caller.user, caller.handle, call.asked(), arrived),
            };
            Ok((call, ticket.map_err(Failure::Refused)?))
        });
        (self.started, self.outstanding) = (self.started + 1, self.outstanding + 1);
        let place = postback.is_bare().then_some(self.started);
        self.in_order.extend(place.map(|place| (place, None)));
        self.tasks.spawn(async move {
            let reply = match taken {
                Ok((call, ticket)) => shared.run(call, postback, (session, events), ticket).await?,
                Err(failure) => Reply { frame: shared.frame(&postback, Err(failure)), _active: None },
            };
            Ok((place, reply))
        });
    }

    /// Waits for the next frame to send. Dropping the future loses none.
    pub async fn next(&mut self) -> Result<Vec<u8>> {
        let reply = loop {
            if let Some(first) = self.in_order.first_entry().filter(|first| first.get().is_some()) {
                break first.remove();
            }
            let Some(done) = self.tasks.join_next().await else { return std::future::pending().await };
            match done?? {
                (Some(place), reply) => _ = self.in_order.insert(place, Some(reply)),
                (None, reply) => break Some(reply),
            }
        };
        self.outstanding -= 1;
        Ok(reply.map(|reply| reply.frame).unwrap_or_default())
    }
}

impl Shared {
    fn frame(&self, postback: &Postback, outcome: Result<Value, Failure>) -> Vec<u8> {
        postback.frame(outcome, limits(&self.gateway.node).result_bytes, self.compresses)
    }

    async fn run(
        self: Arc<Self>,
        call: Call,
        postback: Postback,
        (session, events): (Session, Option<Events>),
        ticket: Ticket,
    ) -> Result<Reply> {
        let (_guard, limits) = (CancelOnDrop(ticket.cancel.clone()), limits(&self.gateway.node));
        let limit = call.timeout.min(limits.time);
        let admitted = async {
            let active = ticket.wait_for(limit, self.active.clone().acquire_owned()).await?;
            ticket.turn(limit).await.map(|_| active.ok())
        };
        let active = match admitted.await {
            Ok(active) => active,
            Err(refusal) => {
                return Ok(Reply { frame: self.frame(&postback, Err(Failure::Refused(refusal))), _active: None });
            }
        };
        let frame = spawn_blocking(move || {
            let began = Instant::now();
            let time = limit.saturating_sub(ticket.arrived.elapsed());
            let budget = Budget::start(&Limits { time, ..limits }, &ticket.cancel);
            let events = events.as_ref();
            let runner = Runner { gateway: &self.gateway, caller: &self.caller, session: &session, events, budget };
            let run = || match (runner.run(&call)?, events) {
                (result, Some(events)) => events.post_process(result, &ticket.cancel).map_err(Failure::Handler),
                (result, None) => Ok(result),
            };
            let outcome =
                catch_unwind(AssertUnwindSafe(run)).unwrap_or(Err(Failure::Argument(EVALUATOR_FAILED.into())));
            self.caller.visit.note_outcome(&call.query, began.elapsed(), outcome.as_ref().err());
            events.inspect(|events| events.report(outcome.as_ref().err().map(Failure::to_string)));
            let frame = self.frame(&postback, outcome);
            drop(ticket);
            frame
        });
        Ok(Reply { frame: frame.await?, _active: active })
    }
}

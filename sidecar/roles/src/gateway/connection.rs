//! One client of the gateway. Its requests run in order, each in its turn, while its async queries run beside them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tickstack_kdb::Value;
use tickstack_kdb::ipc::{MessageKind, encode};
use tickstack_q::{Cancel, Error};
use tickstack_query::Reach;
use tickstack_server::limits::MAX_UNSENT_BYTES;
use tickstack_server::{Client, Frame};
use tickstack_spec::{Permission, Role};
use tokio::time::Instant;

use super::Gateway;
use super::deferred::{Deferred, Job};
use super::events::Events;
use super::functions::{Functions, Turn};
use super::glance::{Glanced, glance};
use super::queue::{Asked, Refusal};
use super::routed::{Call, Failure};
use super::structured::Structured;
use crate::changes::Changes;
use crate::conversation::Conversation;
use crate::data_access::{OnOwnRows, is_insights};
use crate::evaluate::{Answer, limits, off_thread, reply, respond};
use crate::servers::{Face, Identity};

struct Connection {
    gateway: Arc<Gateway>,
    client: Client,
    reach: Reach,
    conversation: Conversation,
    changes: Arc<Changes>,
    deferred: Deferred,
}

pub async fn serve(gateway: Arc<Gateway>, client: Client, reach: Reach) -> Result<()> {
    let (conversation, changes) = (converse(&client, reach), Changes::new(&client.node, &client.user));
    let deferred = Deferred::new(&gateway, &conversation.caller, client.outbox.compresses());
    let mut connection = Connection { gateway, client, reach, conversation, changes, deferred };
    while let Some(frame) = connection.next_request().await? {
        connection.take(frame).await?;
        let attached = crate::lock(&connection.conversation.caller.attached).take();
        if let Some(process) = attached {
            return crate::controls::relay(&mut connection.client, process).await;
        }
    }
    Ok(connection.client.outbox.flush().await?)
}

/// To TorQ's processes, the port for today is an rdb and the port for history an hdb.
fn converse(client: &Client, reach: Reach) -> Conversation {
    let tier = match reach {
        Reach::Today => Role::Rdb,
        Reach::ClosedDates => Role::Hdb,
        _ => return Conversation::new(client, Vec::new()),
    };
    let (identity, own_rows) = (Identity::new(&client.node, Face::Whole(tier)), OnOwnRows::new(&client.node, tier));
    Conversation::standing_for(tier, client, vec![Box::new(identity), Box::new(own_rows)])
}

impl Connection {
    /// Sends and receives at once, since a client may write many async queries before it reads a reply.
    async fn next_request(&mut self) -> Result<Option<Frame>> {
        let Client { inbox, outbox, .. } = &mut self.client;
        loop {
            let unsent = outbox.unsent();
            let has_room = unsent < MAX_UNSENT_BYTES;
            let takes_more = has_room && self.deferred.has_room();
            tokio::select! {
                biased;
                sent = outbox.flush(), if unsent > 0 => sent?,
                frame = self.deferred.next(), if has_room => outbox.put(frame?),
                frames = self.conversation.pushes(), if has_room => outbox.put_plain(&frames),
                is_open = inbox.fill(), if takes_more => return Ok(if is_open? { inbox.next_frame() } else { None }),
            }
        }
    }

    async fn take(&mut self, Frame { kind, body }: Frame) -> Result<()> {
        if kind == MessageKind::Sync {
            self.client.outbox.flush().await?;
        }
        let arrived = Instant::now();
        let (answer, jobs) = match self.client.user.require(Permission::Query).and(body.map_err(|it| it.to_string())) {
            Ok(request) => self.answer(kind, request, arrived).await?,
            Err(reason) => (Err(reason), Vec::new()),
        };
        let outbox = &mut self.client.outbox;
        outbox.put_plain(&self.conversation.caller.mailbox.take());
        jobs.into_iter().for_each(|job| self.deferred.start(job, arrived));
        reply(outbox, kind, answer);
        Ok(())
    }

    async fn answer(&mut self, kind: MessageKind, request: Bytes, arrived: Instant) -> Result<(Answer, Vec<Job>)> {
        let (gateway, compresses) = (self.gateway.clone(), self.client.outbox.compresses());
        let (mut call, had_place) = (None, gateway.queue.has_place_for(&self.client.user));
        if !had_place {
            match glance(&gateway, &mut self.conversation, (kind, request.clone()), (self.reach, compresses)).await? {
                Glanced::Done(answer, jobs) => return Ok((answer, jobs)),
                Glanced::Waits(put_off) => call = put_off,
            }
        }
        let refuse = |refusal: Refusal| match &call {
            Some(call) if !is_insights(&call.query) => Err(Failure::Refused(refusal).to_string()),
            _ => Err(refusal.to_string()),
        };
        let asked = call.as_ref().map_or_else(|| Asked::Message(request.clone()), Call::asked);
        let ticket = match gateway.queue.take(&self.client.user, self.client.handle, asked, arrived) {
            Ok(ticket) => Arc::new(ticket),
            Err(refusal) => return Ok((refuse(refusal), Vec::new())),
        };
        let limit = limits(&gateway.node).time;
        let turn = tokio::select! {
            biased;
            turn = ticket.turn(call.as_ref().map_or(limit, |call| call.timeout.min(limit))) => turn,
            () = self.client.inbox.closed(), if kind == MessageKind::Sync => Err(Refusal::Cancelled(ticket.cancel.reason())),
        };
        let waited = match turn {
            Ok(false) if had_place => {
                return self.evaluate(kind, request, Turn { ticket, waited: Duration::ZERO }).await;
            }
            Ok(_) => arrived.elapsed(),
            Err(refusal) => return Ok((refuse(refusal), Vec::new())),
        };
        let work = self.evaluate(kind, request, Turn { ticket: ticket.clone(), waited });
        Ok(match ticket.within(limit, work).await? {
            (Err(_), jobs) if arrived.elapsed() >= limit => (refuse(Refusal::Expired(limit)), jobs),
            done => done,
        })
    }

    async fn evaluate(&mut self, kind: MessageKind, request: Bytes, turn: Turn) -> Result<(Answer, Vec<Job>)> {
        let (caller, cancel) = (self.conversation.caller.clone(), turn.ticket.cancel.clone());
        let functions = Arc::new(Functions::new(&self.gateway, &caller, kind, Some(turn)));
        let structured = Arc::new(Structured { functions: functions.clone(), reach: self.reach });
        let (gateway, host) =
            (self.gateway.clone(), self.gateway.host(&caller, self.reach, self.changes.clone(), &cancel));
        let host = host.with_library(functions.clone()).with_library(structured);
        let (mut session, compresses) =
            (std::mem::take(&mut self.conversation.session), self.client.outbox.compresses());
        let (answer, session, jobs) = off_thread(&mut self.client, kind, cancel, move |cancel| {
            let answer = respond(kind, compresses, || {
                let mut run = |request: &[u8]| caller.run(&mut session, (kind, request), &host, cancel);
                match Events::of(&gateway, &caller, &request) {
                    Some(events) => with_events(events, &functions, &request, cancel, run),
                    None => run(&request),
                }
            });
            (answer, session, functions.take_outcome().jobs)
        })
        .await?;
        self.conversation.session = session;
        Ok((answer, jobs))
    }
}

fn with_events(
    mut events: Events,
    functions: &Functions,
    request: &[u8],
    cancel: &Cancel,
    run: impl FnOnce(&[u8]) -> Result<Value, Error>,
) -> Result<Value, Error> {
    let changed = events.pre_process(cancel).map(|changed| changed.as_ref().map(encode));
    let events = functions.events.get_or_init(|| events);
    let outcome = changed.and_then(|changed| run(changed.as_deref().unwrap_or(request)));
    // Each of its async queries has a result and a status of its own.
    if outcome.is_ok() && functions.has_deferred() {
        return outcome;
    }
    let outcome = outcome.and_then(|result| events.post_process(result, cancel));
    events.report(outcome.as_ref().err().map(Error::to_string));
    outcome
}

//! One client of the router: a feed, a subscriber, or both.

use std::sync::Arc;
use std::task::Poll;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use tickstack_core::rejected::Order;
use tickstack_core::router::{Feed, Publication, Refusal, read_barrier_request};
use tickstack_kdb::ipc::{MessageKind, Reader, Shape, put_error, put_message};
use tickstack_kdb::{Date, Kind, Value};
use tickstack_server::limits::{MAX_UNSENT_BYTES, PEER_WAIT};
use tickstack_server::{Client, Frame, Inbox, User};
use tickstack_spec::Permission;

use super::rejections::Rejections;
use super::{Shared, barrier};
use crate::changes::Changes;
use crate::conversation::Conversation;
use crate::evaluate::{Answer, null, reply, whole};
use crate::rejected::Rejected;
use crate::subscribe::{Action, Subscription, View, watermarks};

/// Outcomes that may wait for one acknowledgement.
const MAX_OWED: usize = 4096;
const NOT_REACHED: &str = "skipped: an earlier call in the same message failed";

struct Connection {
    shared: Arc<Shared>,
    client: Client,
    feed: Feed,
    /// Whether the feed has been introduced to the shards.
    introduced: bool,
    rejections: Rejections,
    /// The outcomes of sync calls, in order, that wait for the rows before them to be stored.
    owed: Vec<Result<(), String>>,
    conversation: Conversation,
    changes: Arc<Changes>,
    subscription: Subscription,
}

pub async fn serve(shared: Arc<Shared>, client: Client) -> Result<()> {
    let rejected = Rejected { node: client.node.clone(), user: client.user.clone(), routers: shared.own_rejected() };
    let mut connection = Connection {
        feed: Feed::default(),
        introduced: false,
        rejections: Rejections::default(),
        owed: Vec::new(),
        conversation: Conversation::new(&client, vec![Box::new(rejected)]),
        changes: Changes::new(&client.node, &client.user),
        subscription: Subscription::new(shared.desk.clone(), shared.clone(), &client),
        shared,
        client,
    };
    while connection.subscription.push_until_request(&mut connection.client, &connection.conversation).await? {
        connection.serve_frames().await?;
    }
    Ok(connection.client.outbox.flush().await?)
}

impl Connection {
    /// Serves what one socket read brought. Sync calls among it share one wait for the disk.
    async fn serve_frames(&mut self) -> Result<()> {
        self.shared.room_for_rows().await;
        while let Some((kind, body)) = self.publish_frames() {
            self.answer_owed().await?;
            self.serve_slowly(kind, body).await?;
            if self.client.outbox.unsent() >= MAX_UNSENT_BYTES {
                break;
            }
        }
        self.answer_owed().await?;
        self.subscription.push_ready(&mut self.client.outbox)?;
        // Lets the links send these rows before more are read.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// The fast path. Stops at a frame that has something to wait for, and returns it.
    fn publish_frames(&mut self) -> Option<(MessageKind, Bytes)> {
        let Connection { shared, client, feed, introduced, rejections, owed, conversation, .. } = self;
        let (now, mut served) = (shared.now(), 0);
        let slow = shared.with_core(|core| {
            let mut gather = core.gather(feed, now);
            while owed.len() < MAX_OWED
                && let Some(Frame { kind, body }) = client.inbox.next_frame()
            {
                let is_sync = kind == MessageKind::Sync;
                let earlier = if is_sync { rejections.take() } else { Ok(()) };
                let outcome = match (earlier, body) {
                    (Err(earlier), _) => Err(earlier),
                    (_, Err(error)) => Err(shared.note_failure(client, (kind, &[]), error.to_string())),
                    (_, Ok(body)) => match Publication::recognise(&body) {
                        Some(Ok(call)) if *introduced && !gather.needs_claim(&call) && gather.has_room_for(&call) => {
                            let published = gather.publish(call, may_publish(&client.user));
                            published.map_err(|refusal| shared.refuse(client, (kind, &body), refusal, now))
                        }
                        None if asks_nothing(kind, &body) => Ok(()),
                        _ => return Some((kind, body)),
                    },
                };
                served += 1;
                match outcome {
                    _ if is_sync => owed.push(outcome),
                    Err(reason) => rejections.note(client, reason),
                    Ok(()) => {}
                }
            }
            None
        });
        conversation.caller.visit.count(served, now.clock);
        slow
    }

    async fn answer_owed(&mut self) -> Result<()> {
        if !self.owed.is_empty() {
            let stored = self.acknowledge().await?;
            for outcome in self.owed.drain(..) {
                match stored.clone().and(outcome) {
                    Ok(()) => put_message(self.client.outbox.buffer(), MessageKind::Response, &Value::NULL)?,
                    Err(reason) => put_error(self.client.outbox.buffer(), &reason),
                }
            }
        }
        Ok(())
    }

    /// Returns once every row accepted on this connection is stored, however long a shard is down.
    async fn acknowledge(&mut self) -> Result<Result<(), String>> {
        self.shared.with_core(|core| core.hurry(&self.feed));
        let stored = self.shared.until(|core| core.acknowledge(&self.feed));
        Ok(unless_abandoned(&mut self.client.inbox, stored).await?.map_err(|refusal| refusal.to_string()))
    }

    async fn serve_slowly(&mut self, kind: MessageKind, body: Bytes) -> Result<()> {
        let answer = match Publication::recognise(&body) {
            Some(call) => {
                self.conversation.caller.visit.count(1, self.shared.now().clock);
                self.publish((kind, &body), call).await?.and_then(|()| null(kind))
            }
            None if let Some(arrival) = read_barrier_request(&body).filter(|_| self.client.user.internal) => {
                Ok(whole(unless_abandoned(&mut self.client.inbox, barrier::answer(&self.shared, arrival)).await??))
            }
            None if let Some(order) = self.client.user.internal.then(|| Order::read(&body)).flatten() => {
                Ok(whole(unless_abandoned(&mut self.client.inbox, self.shared.obey(order)).await?.frame()))
            }
            None => self.run(kind, body).await?,
        };
        match answer {
            _ if kind == MessageKind::Sync => {
                let answer = self.acknowledge().await?.and(answer);
                reply(&mut self.client.outbox, kind, answer);
            }
            Err(reason) => self.rejections.note(&self.client, reason),
            Ok(_) => {}
        }
        Ok(())
    }

    /// The inner error is for the client; the outer one ends the connection.
    async fn publish(
        &mut self,
        message: (MessageKind, &[u8]),
        call: Result<Publication<'_>, Refusal>,
    ) -> Result<Result<(), String>> {
        let Connection { shared, client, feed, introduced, .. } = self;
        if let Err(reason) = client.user.require(Permission::Publish) {
            shared.keeper.keep(client, message, &reason, shared.now());
            return Ok(Err(reason));
        }
        if !std::mem::replace(introduced, true) {
            shared.introduce_feed().await;
        }
        if let Ok(call) = &call {
            shared.until(|core| if core.has_room_for(call) { Poll::Ready(()) } else { Poll::Pending }).await;
        }
        let mut claimed = Ok(());
        if let Ok(Publication { produced: Some((producer, _)), .. }) = call {
            let claim = shared.until(|core| core.claim(feed, producer, shared.now()));
            claimed = unless_abandoned(&mut client.inbox, claim).await?;
        }
        let publish =
            |call| shared.with_core(|core| core.gather(feed, shared.now()).publish(call, may_publish(&client.user)));
        Ok(claimed.and(call).and_then(publish).map_err(|refusal| shared.refuse(client, message, refusal, shared.now())))
    }

    /// Evaluates q, then subscribes, publishes and closes dates as it asked.
    async fn run(&mut self, kind: MessageKind, request: Bytes) -> Result<Answer> {
        let date = self.shared.with_core(|core| core.date(self.shared.now()));
        let view = View { date, log: None, changes: Some(self.changes.clone()) };
        let Connection { subscription, client, conversation, .. } = self;
        let (answer, actions) = subscription.evaluate(client, conversation, (kind, request.clone()), view).await?;
        let mut actions = actions.into_iter();
        while let Some(action) = actions.next() {
            let done = match action {
                Action::Publish(message) => match Publication::recognise(&message) {
                    Some(call) => self.publish((kind, &message), call).await?,
                    None => Ok(()),
                },
                Action::EndOfDay => self.close_date(None).await?,
                Action::Close(date) => self.close_date(Some(date)).await?,
                // The sender's own rows come before it too.
                Action::Watermark(time) => match self.acknowledge().await? {
                    Ok(()) => watermarks::broadcast(&self.shared.desk, self.subscription.date(), time).await,
                    refused => refused,
                },
            };
            if let Err(reason) = done {
                for action in actions {
                    if let Action::Publish(message) = action {
                        self.shared.keeper.keep(&self.client, (kind, &message), NOT_REACHED, self.shared.now());
                    }
                }
                return Ok(Err(reason));
            }
        }
        Ok(answer.map_err(|reason| self.shared.note_failure(&self.client, (kind, &request), reason)))
    }

    /// Returns once every shard has closed `date`, or else the open date. Closes nothing if a shard cannot be reached.
    async fn close_date(&mut self, date: Option<Date>) -> Result<Result<(), String>> {
        // The shards are asked because another router may just have closed a date.
        let open: Vec<Date> = match self.shared.desk.calls.ends().await {
            Ok(ends) => ends.iter().map(|end| end.position.date).collect(),
            Err(reason) => return Ok(Err(reason)),
        };
        // Shards that differ are part-way through a roll. That is the one to finish, or some would close two dates.
        let date = date.or(open.iter().copied().min()).context("the stack has no shards")?;
        if let Err(reason) = self.acknowledge().await? {
            return Ok(Err(reason));
        }
        let begun = self.shared.with_core(|core| {
            open.iter().for_each(|&open| core.advance_to(open));
            core.close_date(date, self.shared.desk.node.clock().date_after(date))
        });
        if let Err(refusal) = begun {
            return Ok(Err(refusal.to_string()));
        }
        let closed = self.shared.until(|core| if core.has_closed(date) { Poll::Ready(()) } else { Poll::Pending });
        unless_abandoned(&mut self.client.inbox, closed).await.map(Ok)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.with_core(|core| core.close(&mut self.feed));
    }
}

fn may_publish(user: &User) -> impl Fn(&[u8]) -> bool {
    |table| user.may(Permission::Publish) && user.may_use(table)
}

/// Without this, a feed that keeps timing out and reconnecting while a shard is down would use up every connection.
async fn unless_abandoned<T>(inbox: &mut Inbox, wait: impl Future<Output = T>) -> Result<T> {
    let abandoned = async {
        tokio::time::sleep(PEER_WAIT).await;
        inbox.closed().await;
    };
    tokio::select! {
        biased;
        done = wait => Ok(done),
        () = abandoned => bail!("the client left while a shard was down"),
    }
}

/// The `""` or `::` that feeds send to be acknowledged; and what some clients send when a push surprises them.
fn asks_nothing(kind: MessageKind, body: &[u8]) -> bool {
    kind == MessageKind::Response
        || matches!(
            (kind, Reader::new(body).shape()),
            (_, Ok(Shape::Vector(Kind::Char, _, 0) | Shape::Primitive(101, 0)))
                | (MessageKind::Async, Ok(Shape::Signal))
        )
}

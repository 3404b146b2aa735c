//! One client's subscription: the requests that change it, and the order of what it is sent.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::future::{FutureExt, OptionFuture};
use tickstack_core::wire::{Event, Start, Watermark};
use tickstack_core::{Merge, Offset};
use tickstack_kdb::ipc::{MessageKind, put_message};
use tickstack_kdb::{Date, Value};
use tickstack_server::limits::MAX_UNSENT_BYTES;
use tickstack_server::{Client, Outbox, User};

use super::courier::Courier;
use super::handshake::{Asked, Handshake};
use super::host::TickHost;
use super::merged::{Arrival, Merged};
use super::terms::Terms;
use super::watermarks::Waiting;
use super::{Action, Desk, Source, View};
use crate::conversation::Conversation;
use crate::evaluate::Answer;
use crate::lock;

pub struct Subscription {
    desk: Arc<Desk>,
    source: Arc<dyn Source>,
    handle: i32,
    user: User,
    terms: Arc<Terms>,
    /// `None` while the client is subscribed to no table.
    merged: Option<Merged>,
    watermarks: Option<Waiting>,
    courier: Courier,
    was_warned: bool,
}

enum Next {
    Arrival(Arrival),
    Watermark,
    /// The courier's time has come.
    Due,
}

impl Subscription {
    pub fn new(desk: Arc<Desk>, source: Arc<dyn Source>, client: &Client) -> Subscription {
        let (handle, user) = (client.handle, client.user.clone());
        let (terms, merged, watermarks, courier, was_warned) = Default::default();
        Subscription { desk, source, handle, user, terms, merged, watermarks, courier, was_warned }
    }

    /// The date being delivered.
    pub fn date(&self) -> Option<Date> {
        self.merge().map(Merge::date)
    }

    fn merge(&self) -> Option<&Merge> {
        self.merged.as_ref().map(|merged| &merged.merge)
    }

    /// Whether nothing can come for it, as for a feed.
    fn is_idle(&self) -> bool {
        self.merged.is_none() && self.watermarks.is_none()
    }

    /// Sends the client its rows until it has sent a request. False once it has gone.
    pub async fn push_until_request(&mut self, client: &mut Client, conversation: &Conversation) -> Result<bool> {
        loop {
            let unsent = client.outbox.unsent();
            tokio::select! {
                biased;
                flushed = client.outbox.flush(), if unsent > 0 => flushed?,
                open = client.inbox.fill(), if unsent < MAX_UNSENT_BYTES => return Ok(open?),
                frames = conversation.pushes(), if unsent == 0 => client.outbox.put_plain(&frames),
                next = self.next(), if unsent == 0 && !self.is_idle() => self.deliver(next, &mut client.outbox)?,
            }
        }
    }

    /// Queues what has already come, so that a client that never pauses its requests still gets its rows.
    pub fn push_ready(&mut self, outbox: &mut Outbox) -> Result<()> {
        while !self.is_idle()
            && outbox.unsent() < MAX_UNSENT_BYTES / 2
            && let Some(next) = self.next().now_or_never()
        {
            self.deliver(next, outbox)?;
        }
        Ok(())
    }

    /// Delivers at least the rows before `ends`, and returns the first shard's place.
    pub async fn catch_up(&mut self, ends: &[Offset], outbox: &mut Outbox) -> Result<Offset> {
        while self.merge().is_some_and(|merge| !merge.has_reached(ends)) {
            outbox.flush().await?;
            let next = self.next().await;
            self.deliver(next, outbox)?;
        }
        Ok(match self.merge().map(|merge| merge.start(0)) {
            Some(Start::At(offset)) => offset,
            _ => ends[0],
        })
    }

    /// Evaluates q, and subscribes as it asked. No row of that is queued yet, so the reply comes first.
    pub async fn evaluate(
        &mut self,
        client: &mut Client,
        conversation: &mut Conversation,
        (kind, request): (MessageKind, Bytes),
        mut view: View,
    ) -> Result<(Answer, Vec<Action>)> {
        let (variables, was_subscribed) = (conversation.session.clone(), self.merged.is_some());
        let host = self.host(conversation, &view, was_subscribed);
        let (mut answer, host) = conversation.evaluate(client, kind, request.clone(), |_| host).await?;
        let (mut asked, mut actions) = host.finish();
        if Arc::ptr_eq(&asked.terms, &self.terms) {
            return Ok((answer, actions));
        }
        let ends = match &view.log {
            Some(log) => vec![log.at],
            None => match self.desk.calls.ends().await {
                Ok(ends) => ends,
                Err(reason) => return Ok((Err(reason), Vec::new())),
            },
        };
        self.catch_up(&ends, &mut client.outbox).await?;
        let mut merge = self.merge().cloned().unwrap_or_else(|| Merge::new(&ends));

        // q reads `.u.i` and `.u.d` before the `.u.sub` to their left. If they would mislead a subscriber, as they do
        // not one who only looks, it is evaluated again. Nothing that it asked for has been done.
        let was_shown_log = !was_subscribed && view.log.as_ref().is_some_and(|log| !log.is_reachable);
        if asked.has_read_log && was_shown_log || asked.has_read_date && view.date != merge.date() {
            (conversation.session, view.date) = (variables, merge.date());
            let host = self.host(conversation, &view, true);
            let (again, host) = conversation.evaluate(client, kind, request, |_| host).await?;
            (answer, (asked, actions)) = (again, host.finish());
        }
        if let Some(replay) = asked.replay.take() {
            merge = match replay.locate(&self.desk, &*self.source, merge.date()).await {
                Ok(merge) => merge,
                Err(reason) => return Ok((Err(reason), Vec::new())),
            };
        } else if asked.has_read_log && !view.log.is_some_and(|log| log.is_reachable) {
            self.warn_of_no_replay(client);
        }
        self.amend(asked, merge, &mut client.outbox)?;
        Ok((answer, actions))
    }

    fn host(&self, conversation: &Conversation, view: &View, is_subscriber: bool) -> TickHost {
        let caller = &conversation.caller;
        TickHost::new(Handshake::new(&self.desk, caller, view.clone(), &self.terms, is_subscriber))
    }

    fn warn_of_no_replay(&mut self, client: &Client) {
        if !std::mem::replace(&mut self.was_warned, true) {
            tracing::warn!(
                "told the subscriber {} at {} to skip replay, as it cannot open a log by path; it lacks today's \
                 earlier rows, which a companion gives it by path (docs/companion.md), and .ts.sub over the socket",
                self.user.name.escape_ascii(),
                client.origin.address
            );
        }
    }

    /// The new terms hold from `merge` on.
    fn amend(&mut self, Asked { terms, .. }: Asked, merge: Merge, outbox: &mut Outbox) -> Result<()> {
        self.deliver(Next::Due, outbox)?;
        self.courier.track(terms.tracker.clone(), self.desk.position_mark());
        if terms.wants_watermarks {
            self.watermarks.get_or_insert_with(|| Waiting::new(&self.desk));
        }
        if terms.filter.0.is_empty() {
            self.merged = None;
            self.desk.forget(self.handle);
        } else {
            lock(&self.desk.filters).insert(self.handle, terms.filter.clone());
            self.desk.note_date(self.handle, Some(merge.date()));
            self.merged = Some(Merged::new(merge, &self.desk, &self.source, &terms));
        }
        self.terms = terms;
        self.note_places();
        Ok(())
    }

    /// Dropping the future loses nothing.
    async fn next(&mut self) -> Next {
        let Subscription { merged, watermarks, courier, .. } = self;
        tokio::select! {
            biased;
            () = courier.until_due() => Next::Due,
            Some(()) = OptionFuture::from(watermarks.as_mut().map(Waiting::arrival)) => Next::Watermark,
            Some(arrival) = OptionFuture::from(merged.as_mut().map(Merged::next)) => Next::Arrival(arrival),
        }
    }

    fn deliver(&mut self, next: Next, outbox: &mut Outbox) -> Result<()> {
        let (mut pushes, mut notices) = (&[][..], Vec::new());
        let ended = match (&next, &mut self.merged) {
            (Next::Arrival(Arrival::Shards(shards)), Some(merged)) => merged.set_shards(*shards),
            (Next::Arrival(Arrival::Step(shard, step)), Some(merged)) => {
                let step = step.as_ref().context("its filter failed, or a log cannot be read")?;
                let Ok(body) = step else { return Ok(()) };
                let event = Event::read(body)?;
                match event {
                    Event::Start { afresh: true, .. } => {
                        bail!("its place in a log is gone, through a power loss or retention")
                    }
                    Event::Pushes { frames, .. } => pushes = frames,
                    _ => {}
                }
                merged.merge.advance(*shard, &event)
            }
            _ => None,
        };
        if let Some((ended, begun)) = ended.zip(self.date()) {
            self.put_watermarks(&mut notices, Some(ended))?;
            for message in self.terms.dialect.end_of_day(ended, begun, &self.desk.node, &self.user) {
                put_message(&mut notices, MessageKind::Async, &message)?;
            }
            self.desk.note_date(self.handle, Some(begun));
        }
        self.put_watermarks(&mut notices, None)?;
        self.note_places();
        let can_wait = notices.is_empty() && !matches!(next, Next::Due);
        if can_wait && self.courier.hold(pushes, self.source.batch_interval()) {
            return Ok(());
        }
        self.courier.send(pushes, &notices, self.merged.as_ref().map(|merged| &merged.merge), outbox)
    }

    fn note_places(&self) {
        if let Some(merge) = self.merge() {
            self.desk.note_places(self.handle, &self.user.name, self.source.shards().zip(merge.places()));
        }
    }

    /// Appends those that the rows so far have passed; or all of a date that has `ended`.
    fn put_watermarks(&mut self, out: &mut Vec<u8>, ended: Option<Date>) -> Result<()> {
        let Some(waiting) = &mut self.watermarks else { return Ok(()) };
        let date = ended.or(self.merged.as_ref().map(|merged| merged.merge.date()));
        // A time of an earlier day would shed this day's rows.
        let is_stale = |watermark: &Watermark| Some(watermark.date) < date;
        let is_due = |watermark: &Watermark| match ended {
            Some(ended) => watermark.date <= ended,
            None => is_stale(watermark) || self.merged.as_ref().is_none_or(|merged| merged.has_passed(watermark)),
        };
        while let Some(watermark) = waiting.take_if(is_due) {
            if !is_stale(&watermark) {
                let shed = Value::list([Value::symbol(".rdb.shedTo"), watermark.time.clone()]);
                put_message(out, MessageKind::Async, &shed)?;
            }
        }
        Ok(())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.desk.forget(self.handle);
    }
}

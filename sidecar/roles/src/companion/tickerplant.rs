//! The loopback port, on which the companion is the program's tickerplant.

use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use tickstack_core::router::Publication;
use tickstack_core::wire::{Event, Start};
use tickstack_core::{Filter, Offset, Position, Pusher};
use tickstack_kdb::Symbol;
use tickstack_kdb::ipc::{HEADER_BYTES, MessageKind};
use tickstack_server::limits::MAX_UNSENT_BYTES;
use tickstack_server::{Client, Frame};
use tokio::sync::mpsc::Sender;
use tokio::task::spawn_blocking;

use super::feed::Feed;
use super::log::{Contents, LocalLog};
use super::{Companion, copy};
use crate::conversation::Conversation;
use crate::evaluate::{Answer, null, reply};
use crate::follow::{Step, Stream};
use crate::subscribe::{Action, LogView, Source, Subscription, View};

/// A reader this near the end reads what was just written, which cannot block.
const HOT_BYTES: u64 = 256 << 10;

struct Connection {
    companion: Arc<Companion>,
    client: Client,
    conversation: Conversation,
    subscription: Subscription,
    feed: Feed,
    has_asked: bool,
    has_subscribed: bool,
}

pub async fn serve(companion: Arc<Companion>, client: Client) -> Result<()> {
    let mut connection = Connection {
        conversation: Conversation::new(&client, Vec::new()),
        subscription: Subscription::new(companion.desk.clone(), Arc::new(Logged(companion.log.clone())), &client),
        feed: Feed::new(&companion),
        has_asked: false,
        has_subscribed: false,
        companion,
        client,
    };
    let served = connection.run().await;
    let Connection { companion, feed, has_subscribed, client, subscription, .. } = connection;
    drop((client, subscription));
    if has_subscribed {
        let has_left = served.as_ref().err().is_none_or(|error| error.is::<io::Error>());
        companion.program.note_unsubscribed(has_left);
    }
    feed.finish().await;
    served
}

impl Connection {
    async fn run(&mut self) -> Result<()> {
        while self.subscription.push_until_request(&mut self.client, &self.conversation).await? {
            while self.client.outbox.unsent() < MAX_UNSENT_BYTES
                && let Some(Frame { kind, body }) = self.client.inbox.next_frame()
            {
                match (kind, self.answer(kind, body.map_err(|error| error.to_string())).await?) {
                    (MessageKind::Async, Err(reason)) => self.feed.note_failure(reason),
                    (_, answer) => reply(&mut self.client.outbox, kind, answer),
                }
            }
            self.feed.flush().await;
            self.subscription.push_ready(&mut self.client.outbox)?;
        }
        Ok(self.client.outbox.flush().await?)
    }

    async fn answer(&mut self, kind: MessageKind, body: Result<Bytes, String>) -> Result<Answer> {
        let request = match body {
            _ if kind == MessageKind::Response => return Ok(Ok(Vec::new())),
            Ok(request) => request,
            Err(reason) => return Ok(Err(reason)),
        };
        if Publication::recognise(&request).is_some() {
            return Ok(self.feed.publish(kind, &request).await.and_then(|()| null(kind)));
        }
        // As on a router, any sync call acknowledges the rows before it.
        if kind == MessageKind::Sync
            && let Err(reason) = self.feed.acknowledge().await
        {
            return Ok(Err(reason));
        }
        self.evaluate(kind, request).await
    }

    async fn evaluate(&mut self, kind: MessageKind, request: Bytes) -> Result<Answer> {
        let Connection { companion, client, conversation, subscription, feed, has_asked, has_subscribed } = self;
        let log = &companion.log;
        if !std::mem::replace(has_asked, true) {
            copy::take_in_new_tables(companion).await;
        }
        tokio::select! {
            biased;
            () = log.until_built() => {}
            () = client.inbox.closed(), if kind == MessageKind::Sync => return Ok(Err("the client has gone".into())),
        }
        if let Err(error) = log.restore().await {
            return Ok(Err(format!("unavailable: the local log was deleted, and cannot be written again: {error}")));
        }
        // `.u.i` and a subscription made in the same request must name one place.
        let end = log.contents().end().context("the log is being built again")?;
        let at = subscription.catch_up(&[end], &mut client.outbox).await?;
        let path = Symbol::new([b":", log.path(at.position.date).as_os_str().as_bytes()].concat());
        let log = LogView { at, path, is_reachable: true, index: log.clone() };
        let view = View { date: at.position.date, log: Some(log), changes: None };
        let (answer, actions) = subscription.evaluate(client, conversation, (kind, request), view).await?;
        if subscription.date().is_some() && !std::mem::replace(has_subscribed, true) {
            companion.program.note_subscribed();
        }
        for action in actions {
            let Action::Publish(call) = action else { unreachable!("a companion's host takes no other") };
            if let Err(reason) = feed.publish(kind, &call).await {
                return Ok(Err(reason));
            }
        }
        Ok(answer)
    }
}

/// The local log, as the only shard.
struct Logged(Arc<LocalLog>);

impl Source for Logged {
    fn shards(&self) -> Range<u32> {
        0..1
    }

    fn stream(&self, _: u32, from: Start, filter: Filter) -> Stream {
        let log = self.0.clone();
        Stream::spawn(async move |steps| {
            let Start::At(at) = from else { unreachable!("a companion has no .ts.sub, and gains no shard") };
            if let Err(error) = read(&log, at, Arc::new(filter), steps).await {
                tracing::warn!("cannot read the log for a subscriber: {error:#}");
            }
        })
    }
}

async fn read(log: &LocalLog, mut at: Offset, filter: Arc<Filter>, steps: Sender<Step>) -> Result<()> {
    let mut watched = log.watch();
    while let Ok(slot) = steps.reserve().await {
        let has_news = |contents: &Contents| contents.end() != Some(at);
        let contents = watched.wait_for(has_news).await?.clone();
        let is_hot = contents.day_of(at).is_some_and(|day| day.end.side - at.position.side <= HOT_BYTES);
        let filter = filter.clone();
        let next = move || next_event(&contents, at, &filter);
        let (frame, position) = if is_hot { next()? } else { spawn_blocking(next).await?? };
        at.position = position;
        slot.send(Ok(Bytes::from(frame).slice(HEADER_BYTES..)));
    }
    Ok(())
}

/// The frame of the event at a place that is not the end, and the place after it.
fn next_event(contents: &Contents, at: Offset, filter: &Filter) -> Result<(Vec<u8>, Position)> {
    let day = contents.day_of(at).context("it has been built again, or the subscriber is two dates behind")?;
    let (mut frame, mut frames, mut pusher) = (Vec::new(), Vec::new(), Pusher::new(filter, &contents.schema));
    if let Some(date) = contents.date_after(at.position.date).filter(|_| at.position == day.end) {
        Event::NextDate(date).put_frame(&mut frame);
        return Ok((frame, Position::start_of(date)));
    }
    let next = day.read(at.position, |message| pusher.put(&mut frames, message))?;
    Event::Pushes { frames: &frames, next, then_after: &[] }.put_frame(&mut frame);
    Ok((frame, next))
}

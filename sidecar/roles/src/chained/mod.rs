//! The chained role: a tickerplant without a log. It reads each shard once, however many subscribers it has.

mod window;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tickstack_core::Filter;
use tickstack_core::wire::{Event, Flow, Start};
use tickstack_kdb::Date;
use tickstack_kdb::ipc::HEADER_BYTES;
use tickstack_server::{Backoff, Client, Node, accept};
use tickstack_spec::MAX_SHARDS;
use tokio::sync::mpsc::Sender;
use tokio::sync::watch;
use tracing::warn;

use self::window::{Reading, Window};
use crate::conversation::Conversation;
use crate::evaluate::reply;
use crate::follow::{Step, Stream};
use crate::subscribe::{Action, Desk, Source, Subscription, View, watermarks};

/// Of the latest rows, shared among the shards. A subscriber that is further behind reads the tickerplants' logs.
const KEPT_BYTES: usize = 64 << 20;

struct Shared {
    desk: Arc<Desk>,
    /// By shard.
    windows: Vec<watch::Sender<Window>>,
}

pub async fn serve(node: &Arc<Node>) -> Result<()> {
    let windows = (0..MAX_SHARDS).map(|_| watch::Sender::default()).collect();
    let shared = Arc::new(Shared { desk: Desk::new(node), windows });
    let desk = shared.desk.clone();
    tokio::spawn(async move { desk.watch_lag().await });
    tokio::spawn(follow_settings(shared.clone()));
    tokio::spawn(become_ready(shared.clone()));
    tokio::spawn(watermarks::keep_relaying(shared.desk.clone()));
    accept(node, move |client| serve_client(shared.clone(), client)).await
}

async fn serve_client(shared: Arc<Shared>, mut client: Client) -> Result<()> {
    let mut subscription = Subscription::new(shared.desk.clone(), shared.clone(), &client);
    let mut conversation = Conversation::new(&client, Vec::new());
    while subscription.push_until_request(&mut client, &conversation).await? {
        let Some(frame) = client.inbox.next_frame() else { continue };
        let view = View { date: shared.date(), log: None, changes: None };
        let (mut answer, actions) = match frame.body {
            Ok(request) => subscription.evaluate(&mut client, &mut conversation, (frame.kind, request), view).await?,
            Err(error) => (Err(error.to_string()), Vec::new()),
        };
        for action in actions {
            if let Action::Watermark(time) = action {
                answer = watermarks::broadcast(&shared.desk, subscription.date(), time).await.and(answer);
            }
        }
        reply(&mut client.outbox, frame.kind, answer);
        subscription.push_ready(&mut client.outbox)?;
    }
    Ok(client.outbox.flush().await?)
}

/// Keeps a window on every shard.
async fn follow_settings(shared: Arc<Shared>) {
    let (mut settings, mut followers) = (shared.desk.node.watch_settings(), Vec::new());
    loop {
        let shards = settings.borrow_and_update().config.shards as usize;
        followers.extend((followers.len()..shards).map(|shard| tokio::spawn(follow(shared.clone(), shard as u32))));
        for (follower, window) in followers.drain(shards..).zip(&shared.windows[shards..]) {
            follower.abort();
            window.send_replace(Window::default());
        }
        _ = settings.changed().await;
    }
}

async fn follow(shared: Arc<Shared>, shard: u32) {
    let (window, mut backoff) = (&shared.windows[shard as usize], Backoff::default());
    loop {
        if let Ok(end) = shared.desk.calls.end(shard).await {
            let mut stream = Stream::resume(shared.desk.node.clone(), shard, Some(end), Flow::AtOnce);
            let mut is_lost = false;
            while let Some(step) = stream.steps.recv().await {
                let was_lost = std::mem::replace(&mut is_lost, step.is_err());
                match step {
                    Ok(body) => window.send_modify(|window| window.add(&body, KEPT_BYTES / shared.shards().len())),
                    Err(reason) if !was_lost => warn!("subscribers wait for {reason}"),
                    Err(_) => {}
                }
            }
        }
        backoff.wait().await;
    }
}

/// Once ready it stays so: its subscribers outlast a tickerplant's restart.
async fn become_ready(shared: Arc<Shared>) {
    let mut settings = shared.desk.node.watch_settings();
    while let Some(shard) = shared.shards().find(|&shard| shared.windows[shard as usize].borrow().date().is_none()) {
        shared.desk.node.set_waiting_for(Some(format!("the tickerplant of shard {shard}")));
        let mut window = shared.windows[shard as usize].subscribe();
        tokio::select! {
            _ = window.changed() => {}
            _ = settings.changed() => {}
        }
    }
    shared.desk.node.set_waiting_for(None);
}

impl Shared {
    fn date(&self) -> Date {
        let clock = self.desk.node.clock();
        let open = self.windows.iter().filter_map(|window| window.borrow().date()).min();
        open.unwrap_or_else(|| clock.trading_date(clock.now()).0)
    }
}

impl Source for Shared {
    fn shards(&self) -> Range<u32> {
        0..self.desk.node.settings().config.shards
    }

    fn stream(&self, shard: u32, from: Start, filter: Filter) -> Stream {
        let (desk, window) = (self.desk.clone(), self.windows[shard as usize].subscribe());
        Stream::spawn(async move |steps| {
            if let Err(error) = read(&desk, shard, window, from, &filter, &steps).await {
                warn!("cannot read shard {shard} for a subscriber: {error:#}");
            }
        })
    }

    fn batch_interval(&self) -> Option<Duration> {
        self.desk.node.settings().config.batch_interval
    }
}

/// Reads from the tickerplant, which checks the place, until the window reaches back to it; then from the window, for
/// as long as it does.
async fn read(
    desk: &Desk,
    shard: u32,
    mut window: watch::Receiver<Window>,
    mut from: Start,
    filter: &Filter,
    steps: &Sender<Step>,
) -> Result<()> {
    loop {
        let (mut direct, mut reached) = (Stream::follow(desk.node.clone(), shard, from, filter.clone()), None);
        let mut at = loop {
            let Some(step) = direct.steps.recv().await else { return Ok(()) };
            if let Ok(body) = &step {
                reached = Event::read(body)?.advance(reached);
            }
            steps.send(step).await?;
            if let Some(at) = reached.filter(|&at| window.borrow().covers(at)) {
                break at;
            }
        };
        drop(direct);
        loop {
            let (slot, mut frame) = (steps.reserve().await?, Vec::new());
            let reading = window.borrow_and_update().put_event(&mut frame, at, filter, &desk.schema())?;
            match reading {
                Reading::Moved(next) => {
                    at = next;
                    slot.send(Ok(Bytes::from(frame).slice(HEADER_BYTES..)));
                }
                Reading::CaughtUp => window.changed().await?,
                Reading::Uncovered => break,
            }
        }
        from = Start::At(at);
    }
}

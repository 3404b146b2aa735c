//! A tickerplant's outside clients.

use std::net::IpAddr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use tickstack_core::wire::{Start, Watermark};
use tickstack_core::{Filter, Offset, Place};
use tickstack_kdb::Symbol;
use tickstack_kdb::ipc::HEADER_BYTES;
use tickstack_server::Client;
use tickstack_store::log_name;
use tokio::sync::mpsc::Sender;

use super::Shared;
use crate::conversation::Conversation;
use crate::evaluate::reply;
use crate::follow::{Step, Stream};
use crate::lock;
use crate::subscribe::{Action, LogView, Source, Subscription, View};

pub async fn serve(shared: Arc<Shared>, mut client: Client) -> Result<()> {
    let mut subscription = Subscription::new(shared.desk.clone(), Arc::new(OwnLog(shared.clone())), &client);
    let mut conversation = Conversation::new(&client, Vec::new());
    while subscription.push_until_request(&mut client, &conversation).await? {
        let Some(frame) = client.inbox.next_frame() else { continue };
        let answer = match frame.body {
            Err(error) => Err(error.to_string()),
            Ok(request) => {
                // `.u.i` and a subscription made in the same request must name one place, so that replaying the log
                // meets the live rows exactly.
                let end = shared.end.borrow().offset;
                let at = subscription.catch_up(&[end], &mut client.outbox).await?;
                let view = view(&shared, &client, at);
                let (mut answer, actions) =
                    subscription.evaluate(&mut client, &mut conversation, (frame.kind, request), view).await?;
                let mut date = end.position.date;
                for action in actions {
                    match action {
                        Action::EndOfDay => {
                            date = shared.desk.node.clock().date_after(date);
                            if let Err(error) = shared.advance_to(date) {
                                answer = Err(format!("the date will be closed as soon as it can be: {error}"));
                            }
                        }
                        // The sender has only this shard's rows, so no subscriber to the whole stack may be told.
                        Action::Watermark(time) => {
                            let after = vec![Place::of(at.position); own_shard(&shared) as usize + 1];
                            _ = shared.desk.watermarks.send(Arc::new(Watermark {
                                date: at.position.date,
                                after,
                                time,
                            }));
                        }
                        Action::Publish(_) | Action::Close(_) => unreachable!("only a router's host takes these"),
                    }
                }
                answer
            }
        };
        reply(&mut client.outbox, frame.kind, answer);
    }
    Ok(client.outbox.flush().await?)
}

fn view(shared: &Arc<Shared>, client: &Client, at: Offset) -> View {
    let path = shared.folder.join(log_name(at.position.date));
    let path = Symbol::new([b":", path.as_os_str().as_bytes()].concat());
    // A process that is listed by a name has a container to itself. What looks local there has been forwarded.
    let is_reachable = client.origin.is_local && shared.desk.node.settings().process.host.parse::<IpAddr>().is_ok();
    let log = LogView { at, path, is_reachable, index: shared.clone() };
    View { date: at.position.date, log: Some(log), changes: None }
}

fn own_shard(shared: &Shared) -> u32 {
    shared.desk.node.settings().process.shard.unwrap_or_default()
}

struct OwnLog(Arc<Shared>);

impl Source for OwnLog {
    fn shards(&self) -> Range<u32> {
        let own = own_shard(&self.0);
        own..own + 1
    }

    fn stream(&self, _: u32, from: Start, filter: Filter) -> Stream {
        let shared = self.0.clone();
        Stream::spawn(async move |steps| {
            if let Err(error) = read(&shared, from, filter, steps).await {
                tracing::warn!("cannot read the log for a subscriber: {error:#}");
            }
        })
    }
}

async fn read(shared: &Shared, mut from: Start, filter: Filter, steps: Sender<Step>) -> Result<()> {
    // Once for each run.
    loop {
        let (mut cursor, start) = lock(&shared.core).follow(from, filter.clone(), shared.desk.schema())?;
        let mut frame = Vec::new();
        start.put_frame(&mut frame);
        loop {
            let Ok(slot) = steps.reserve().await else { return Ok(()) };
            if frame.is_empty() {
                from = Start::At(Offset { run: cursor.run(), position: cursor.position() });
                let Some(moved) = shared.next_event(cursor, false, &mut frame).await? else { break };
                cursor = moved;
            }
            slot.send(Ok(Bytes::from(std::mem::take(&mut frame)).slice(HEADER_BYTES..)));
        }
    }
}

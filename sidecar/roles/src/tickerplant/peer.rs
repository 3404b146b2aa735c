//! A tickerplant's side of its connections from other roles.

use std::sync::Arc;

use anyhow::{Result, bail};
use tickstack_core::tickerplant::{Cursor, Link, TickerplantError};
use tickstack_core::wire::{Event, Flow, LogDates, Request, Start, Write};
use tickstack_core::{Filter, Offset};
use tickstack_kdb::ipc::put_error;
use tickstack_server::Client;
use tickstack_store::StoreError;

use super::Shared;
use super::opening::with_remedy;
use super::pace::Pace;
use crate::lock;

pub async fn serve(shared: Arc<Shared>, mut client: Client) -> Result<()> {
    let served = answer(&shared, &mut client).await;
    if let Err(error) = &served {
        // So that the peer can show the cause in its own status.
        let cause = match (error.downcast_ref(), error.downcast_ref::<StoreError>()) {
            (Some(TickerplantError::Store(error)), _) | (_, Some(error)) => {
                with_remedy(error, &shared.desk.node, &shared.folder, "--pause ")
            }
            _ => error.to_string(),
        };
        put_error(client.outbox.buffer(), &cause);
        _ = client.outbox.flush().await;
    }
    served
}

async fn answer(shared: &Shared, client: &mut Client) -> Result<()> {
    while client.inbox.fill().await? {
        let Some(frame) = client.inbox.next_frame() else { continue };
        match Request::read(&frame.body?)? {
            Request::End => {
                shared.end_is_wanted.send_replace(());
                shared.end.borrow().put_frame(client.outbox.buffer());
            }
            Request::Write => return take_writes(shared, client).await,
            Request::Follow { from, filter, synced_only } => {
                return follow(shared, client, from, filter, synced_only).await;
            }
            Request::Resume { from, flow } => return resume(shared, client, from, flow).await,
            Request::LogDates => LogDates(lock(&shared.core).dates()?).put_frame(client.outbox.buffer()),
            Request::DatesWithRows => {
                LogDates(lock(&shared.core).dates_with_rows().to_vec()).put_frame(client.outbox.buffer());
            }
            Request::Inherit(producers) => {
                let inherited = lock(&shared.core).inherit(producers);
                shared.announce();
                inherited?;
                shared.end.borrow().put_frame(client.outbox.buffer());
            }
            Request::Broadcast(watermark) => {
                let watermark = Arc::new(watermark);
                _ = shared.desk.watermarks.send(watermark.clone());
                shared.watermark.send_replace(Some(watermark));
                shared.end.borrow().put_frame(client.outbox.buffer());
            }
            Request::Watermarks => return stream_watermarks(shared, client).await,
            Request::History => bail!("a tickerplant holds no history"),
            _ => bail!("that request is not for a tickerplant"),
        }
        client.outbox.flush().await?;
    }
    Ok(())
}

async fn take_writes(shared: &Shared, client: &mut Client) -> Result<()> {
    let (mut link, mut synced, mut stalls) = (Link::default(), shared.synced.subscribe(), shared.stalls.subscribe());
    let is_admitted = lock(&shared.core).admit(&mut link).is_ok();
    shared.end.borrow().put_frame(client.outbox.buffer());
    if !is_admitted {
        return hold(shared, client).await;
    }
    loop {
        client.outbox.flush().await?;
        tokio::select! {
            // A roll syncs too, so the router hears of it at once.
            _ = synced.changed() => {}
            _ = stalls.changed() => {}
            open = client.inbox.fill() => {
                if !open? {
                    return Ok(());
                }
                let logged = log_frames(shared, client, &mut link);
                shared.announce();
                logged?;
                // Followers read these bytes best while they are still in the processor's cache.
                tokio::task::yield_now().await;
            }
        }
        let core = lock(&shared.core);
        core.admit(&mut link)?;
        core.put_receipts(&mut link, client.outbox.buffer());
    }
}

/// For a link that opens during a stall. Refusing it would keep a new router from ever being ready for the other
/// shards. Its rows are dropped, and the router sends them again once this ends; its dates count.
async fn hold(shared: &Shared, client: &mut Client) -> Result<()> {
    let (mut stalls, open) = (shared.stalls.subscribe(), shared.end.borrow().offset.position.date);
    let mut asked = open;
    client.outbox.flush().await?;
    let goes_on = || lock(&shared.core).stall().is_some() && shared.end.borrow().offset.position.date == open;
    while goes_on() {
        tokio::select! {
            _ = stalls.changed() => {}
            is_open = client.inbox.fill() => {
                if !is_open? {
                    break;
                }
            }
        }
        while let Some(frame) = client.inbox.next_frame() {
            let date = Write::read(&frame.body?)?.date;
            if date > asked {
                asked = date;
                _ = shared.advance_to(date);
            }
        }
    }
    Ok(())
}

fn log_frames(shared: &Shared, client: &mut Client, link: &mut Link) -> Result<()> {
    while let Some(frame) = client.inbox.next_frame() {
        let body = frame.body?;
        let write = Write::read(&body)?;
        if write.urgent {
            shared.urgent.notify_one();
        }
        let _timer = shared.write_times.start_timer();
        lock(&shared.core).receive(link, write)?;
    }
    Ok(())
}

async fn follow(shared: &Shared, client: &mut Client, from: Start, filter: Filter, synced_only: bool) -> Result<()> {
    let (cursor, start) = lock(&shared.core).follow(from, filter, shared.desk.schema())?;
    start.put_frame(client.outbox.buffer());
    stream(shared, client, cursor, if synced_only { Flow::Synced } else { Flow::AtOnce }).await
}

async fn resume(shared: &Shared, client: &mut Client, from: Option<Offset>, flow: Flow) -> Result<()> {
    // Apart, so that the roll is announced.
    from.iter().try_for_each(|from| shared.advance_to(from.position.date))?;
    let (cursor, mut start) = lock(&shared.core).resume(from)?;
    if flow == Flow::Synced
        && let Event::Start { end, .. } = &mut start
    {
        *end = *shared.synced.borrow();
    }
    start.put_frame(client.outbox.buffer());
    stream(shared, client, cursor, flow).await
}

async fn stream(shared: &Shared, client: &mut Client, mut cursor: Cursor, flow: Flow) -> Result<()> {
    let mut pace = (flow == Flow::Paced).then(|| Pace::new(shared));
    loop {
        let sent = client.outbox.unsent();
        if pace.is_some() {
            // Subscribers go first.
            tokio::task::yield_now().await;
        }
        client.outbox.flush().await?;
        if let Some(pace) = &mut pace {
            pace.rest_after(sent, shared, cursor.position()).await;
        }
        tokio::select! {
            biased;
            moved = shared.next_event(cursor, flow == Flow::Synced, client.outbox.buffer()) => match moved? {
                Some(moved) => cursor = moved,
                None => return Ok(()),
            },
            () = client.inbox.closed() => return Ok(()),
        }
    }
}

async fn stream_watermarks(shared: &Shared, client: &mut Client) -> Result<()> {
    let mut latest = shared.watermark.subscribe();
    shared.end.borrow().put_frame(client.outbox.buffer());
    loop {
        latest.borrow_and_update().iter().for_each(|watermark| watermark.put_frame(client.outbox.buffer()));
        client.outbox.flush().await?;
        tokio::select! {
            changed = latest.changed() => changed?,
            () = client.inbox.closed() => return Ok(()),
        }
    }
}

//! What the rdb, idb and hdb share: answering for their part of a shard's rows.

mod own_rows;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use tickstack_core::wire::{End, Request};
use tickstack_core::{Cut, Offset, Scope, Wait};
use tickstack_kdb::ipc::{MessageKind, Reader};
use tickstack_kdb::{Date, Table, Value};
use tickstack_q::{Budget, Cancel, Error};
use tickstack_query::{Reach, Shard};
use tickstack_server::{Client, Node, accept};
use tickstack_store::archive::Catalogue;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use self::own_rows::{OwnRows, held};
use crate::evaluate::{Answer, limits, null, off_thread, reply, respond, whole};
use crate::mounted::MountReader;
use crate::query::{self, QueryHost};
use crate::shard_calls::{BEHIND, refusal};
use crate::site::{self, Tables};
use crate::tier_events::{Neighbourly, keep_firing};

/// After this a request is sent back, so that its sender can try another replica.
const CATCH_UP_WAIT: Duration = Duration::from_millis(900);

pub trait Tier: Send + Sync + 'static {
    /// `None` until it has one.
    fn cut(&self) -> Option<Cut>;
    /// The end of the rows that it holds, once it is fit to answer for them.
    fn end(&self) -> Option<Offset>;
    /// Ends once it knows whatever the sender of a request for this scope could have known.
    fn refresh_for(&self, _scope: &Scope) -> impl Future<Output = ()> + Send {
        async {}
    }
    /// The same for a client, whose request has no scope to tell what it knows. Looks report what cannot be read.
    fn refresh(self: Arc<Self>) -> impl Future<Output = ()> + Send {
        async {}
    }
    /// Touches no file.
    fn shard(&self, scope: &Scope) -> Result<Shard, Wait>;
    /// The rows logged to a reference table between two offsets. Only an rdb has them.
    fn upserts(&self, _table: &[u8], _from: Offset, _end: Offset) -> Result<Vec<Table>, Wait> {
        Err(Wait::Gone)
    }
    /// Only shard 0's hdb reads mounted history.
    fn mounts(&self) -> Option<&MountReader> {
        None
    }
    /// The shard's folder, and what an idb or hdb last read of it.
    fn volume(&self) -> Option<(&Path, Arc<Catalogue>)> {
        None
    }
    /// What an rdb held when a date closed, if it kept that for its code.
    fn take_closed_rows(&self, _date: Date) -> Option<Tables> {
        None
    }
    /// Signalled whenever those may give something new.
    fn advanced(&self) -> &watch::Sender<()>;
    /// Someone is waiting for that.
    fn hurry(&self) {}
    /// What keeps it from catching up, if it knows.
    fn hindrance(&self) -> Option<String> {
        None
    }
    /// The answer to a request that only this tier takes. It may block.
    fn answer(&self, _request: Request) -> Answer {
        Err("this role does not take that request".into())
    }
}

pub async fn serve(node: &Arc<Node>, tier: Arc<impl Tier>) -> Result<()> {
    crate::allocator::keep_freed_memory();
    let (for_code, for_clients) = (tier.clone(), tier.clone());
    site::set_tables(move |caller, cancel| {
        // Half, so that the handler fails with the cause, and not for want of time.
        let rows = OwnRows::of(&caller.node, &for_code, site::limits().time / 2, cancel);
        Box::new(QueryHost::new(caller, Reach::AllDates, rows))
    });
    tokio::select! {
        served = accept(node, move |client| serve_client(for_clients.clone(), client)) => served,
        () = keep_firing(node, &*tier) => Ok(()),
    }
}

/// The rows as they are now, for a handler that runs later. Closed dates keep to `revision`.
pub fn pinned(tier: &impl Tier, revision: Option<u64>) -> Tables {
    let held = held(tier, revision);
    Arc::new(move |caller, cancel| {
        let held = held.clone();
        Box::new(QueryHost::new(caller, Reach::AllDates, OwnRows::new(&caller.node, move || held, cancel)))
    })
}

async fn serve_client(tier: Arc<impl Tier>, mut client: Client) -> Result<()> {
    if !client.user.internal {
        let node = client.node.clone();
        let own = Box::new(Neighbourly { node: node.clone(), tier: tier.clone(), user: client.user.clone() });
        let refresh = || timeout(CATCH_UP_WAIT, tier.clone().refresh());
        return query::serve(client, vec![own], refresh, |cancel| OwnRows::of(&node, &tier, CATCH_UP_WAIT, cancel))
            .await;
    }
    while client.inbox.fill().await? {
        let Some(frame) = client.inbox.next_frame() else { continue };
        let body = frame.body?;
        let answer = match Request::read(&body)? {
            Request::Query { scope, open, query } => match shard_for(&*tier, &scope).await {
                Err(wait) => Err(explain(&*tier, wait)),
                Ok(_) if query.is_empty() => null(MessageKind::Sync),
                Ok(shard) => answer_query(&mut client, shard, open, body.slice_ref(query)).await?,
            },
            Request::Cut { after } => {
                let newer = until_advanced(&*tier, CATCH_UP_WAIT, || tier.cut().filter(|cut| cut.serial > after)).await;
                newer.or_else(|| tier.cut()).map(|cut| whole(cut.frame())).ok_or_else(|| BEHIND.into())
            }
            Request::End => tier.end().ok_or_else(|| BEHIND.into()).map(|offset| {
                let mut frame = Vec::new();
                End { offset, highest_arrival: 0 }.put_frame(&mut frame);
                whole(frame)
            }),
            Request::Upserts { table, from, end } => match catch_up(&*tier, || tier.upserts(table, from, end)).await {
                Err(wait) => Err(explain(&*tier, wait)),
                Ok(dates) => respond(MessageKind::Sync, false, || Ok(Value::list(dates.into_iter().map(Value::from)))),
            },
            Request::Batches => respond(MessageKind::Sync, false, || Ok(crate::metrics::transit::own_batches())),
            Request::Mounted(request) => match tier.mounts() {
                Some(mounts) => mounts.answer(&mut client, request).await?,
                None => Err("this process reads no mounted history".into()),
            },
            Request::History | Request::Check(_) | Request::Revision | Request::Reference { .. } => {
                let (tier, body) = (tier.clone(), body.clone());
                crate::crew::run(move || Request::read(&body).map(|request| tier.answer(request))).await??
            }
            _ => bail!("that request is for a tickerplant"),
        };
        reply(&mut client.outbox, MessageKind::Sync, answer);
        client.outbox.flush().await?;
    }
    Ok(())
}

fn explain(tier: &impl Tier, wait: Wait) -> String {
    match tier.hindrance().filter(|_| wait == Wait::Behind) {
        Some(hindrance) => format!("{BEHIND}, and is {hindrance}"),
        None => refusal(wait).into(),
    }
}

async fn until_advanced<T>(tier: &impl Tier, patience: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let (mut advanced, deadline) = (tier.advanced().subscribe(), Instant::now() + patience);
    loop {
        if let Some(done) = attempt() {
            return Some(done);
        }
        timeout_at(deadline, advanced.changed()).await.ok()?.ok()?;
    }
}

async fn catch_up<T>(tier: &impl Tier, attempt: impl Fn() -> Result<T, Wait>) -> Result<T, Wait> {
    let unless_behind = || match attempt() {
        Err(Wait::Behind) => {
            tier.hurry();
            None
        }
        outcome => Some(outcome),
    };
    until_advanced(tier, CATCH_UP_WAIT, unless_behind).await.unwrap_or(Err(Wait::Behind))
}

async fn shard_for(tier: &impl Tier, scope: &Scope) -> Result<Shard, Wait> {
    timeout(CATCH_UP_WAIT, tier.refresh_for(scope)).await.map_err(|_| Wait::Behind)?;
    catch_up(tier, || tier.shard(scope)).await
}

/// `query` is the request, and any answers relayed with it.
async fn answer_query(client: &mut Client, shard: Shard, open: Date, query: Bytes) -> Result<Answer> {
    let limits = limits(&client.node);
    let answer = move |cancel: &Cancel| {
        let budget = Budget::start(&limits, cancel);
        respond(MessageKind::Sync, false, || {
            let mut reader = Reader::new(&query);
            let request = reader.value().map_err(Error::signal)?;
            let relayed = std::iter::from_fn(|| (!reader.rest().is_empty()).then(|| reader.value()));
            shard.answer(&request, &relayed.collect::<Result<Vec<_>, _>>().map_err(Error::signal)?, open, &budget)
        })
    };
    off_thread(client, MessageKind::Sync, Cancel::default(), answer).await
}

//! The rdb role.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tickstack_core::wire::{Event, Request};
use tickstack_core::{Offset, Rdb, Schema, Wait};
use tickstack_kdb::ipc::{MessageKind, Reader, decode};
use tickstack_kdb::{Date, Value};
use tickstack_q::{Budget, Cancel, Error};
use tickstack_query::{Index, Part, Room, Shard, Shards};
use tickstack_server::{Client, Node, Progress, accept};
use tokio::sync::watch;
use tracing::{error, warn};

use crate::evaluate::{limits, off_thread, reply, respond};
use crate::follow::Stream;
use crate::shard_calls::{BEHIND, GONE};
use crate::{lock, query};

/// After this a query is sent back, so that the gateway can try another replica.
const CATCH_UP_WAIT: Duration = Duration::from_secs(1);
const RETRY_AFTER_MISFIT: Duration = Duration::from_secs(5);

struct Shared {
    node: Arc<Node>,
    schema: Arc<Schema>,
    /// Held to add rows and to take a snapshot, never while a query runs.
    held: Mutex<Held>,
    /// For the indexes' copies of columns: as much as one query may use.
    room: Room,
    /// Signalled after each event.
    advanced: watch::Sender<()>,
}

struct Held {
    core: Rdb,
    /// By the table's number and the date. They go whenever the rows do.
    indexes: HashMap<(usize, Date), Arc<Index>>,
}

impl Held {
    fn new(schema: &Arc<Schema>) -> Held {
        Held { core: Rdb::new(schema.clone()), indexes: HashMap::new() }
    }
}

pub async fn serve(node: &Arc<Node>) -> Result<()> {
    query::keep_freed_memory();
    let shard = node.settings().process.shard.context("an rdb needs a shard")?;
    let schema = Arc::new(Schema::new(&node.settings().config.tables));
    let (held, room) = (Mutex::new(Held::new(&schema)), Room::new(limits(node).memory_bytes));
    let shared = Arc::new(Shared { node: node.clone(), schema, held, room, advanced: watch::Sender::default() });
    let for_clients = shared.clone();
    tokio::select! {
        accepted = accept(node, move |client| serve_client(for_clients.clone(), client)) => accepted,
        () = keep_following(&shared, shard) => Ok(()),
    }
}

async fn keep_following(shared: &Shared, shard: u32) {
    loop {
        let mut stream = Stream::follow(shared.node.clone(), shard, None, None);
        while let Some(step) = stream.steps.recv().await {
            match step.map(|body| shared.apply(&body)) {
                Ok(Ok(())) => {}
                Err(trouble) => shared.node.set_waiting_for(Some(trouble)),
                Ok(Err(cause)) => {
                    error!("cannot load the log: {cause}");
                    shared.node.set_waiting_for(Some(format!("a log that it can load: {cause}")));
                    break;
                }
            }
        }
        *lock(&shared.held) = Held::new(&shared.schema);
        tokio::time::sleep(RETRY_AFTER_MISFIT).await;
    }
}

impl Shared {
    fn apply(&self, body: &[u8]) -> Result<()> {
        let event = Event::read(body)?;
        let Held { core, indexes } = &mut *lock(&self.held);
        if let Event::Start { afresh: true, .. } = event {
            indexes.clear();
            warn!(
                "reading the log again, because it no longer holds rows that this rdb had: after a power loss those were not acknowledged, but if the log was replaced they are lost"
            );
        }
        core.apply(&event)?;
        let position = core.offset().map(|offset| (offset.position.date, offset.position.messages));
        self.node.set_progress(Progress { position, rows: Some(core.rows() as u64) });
        self.node.set_waiting_for((!core.has_caught_up()).then(|| "the log to be replayed".into()));
        self.advanced.send_replace(());
        Ok(())
    }

    fn snapshot(&self, end: Offset) -> Result<Shard, Wait> {
        let Held { core, indexes } = &mut *lock(&self.held);
        let mut tables = Vec::new();
        for (number, (table, parts)) in self.schema.tables().iter().zip(core.snapshot(end)?).enumerate() {
            let indexed = |tickstack_core::Part { date, rows, arrivals }| Part {
                date,
                rows,
                arrivals,
                index: indexes.entry((number, date)).or_insert_with(|| Arc::new(Index::new(&self.room))).clone(),
            };
            tables.push((table.name.clone(), parts.into_iter().map(indexed).collect()));
        }
        Ok(Shard { tables })
    }

    async fn wait_for_snapshot(&self, end: Offset) -> Result<Shard, &'static str> {
        let (mut advanced, deadline) = (self.advanced.subscribe(), tokio::time::Instant::now() + CATCH_UP_WAIT);
        loop {
            match self.snapshot(end) {
                Ok(shard) => return Ok(shard),
                Err(Wait::Gone) => return Err(GONE),
                Err(Wait::Behind) => {
                    _ = tokio::time::timeout_at(deadline, advanced.changed()).await.map_err(|_| BEHIND)?
                }
            }
        }
    }
}

async fn serve_client(shared: Arc<Shared>, mut client: Client) -> Result<()> {
    if !client.user.internal {
        let (node, schema) = (shared.node.clone(), shared.schema.clone());
        return query::serve(node, schema, client, |cancel| OwnShard::new(&shared, cancel)).await;
    }
    while client.inbox.fill().await? {
        let Some(frame) = client.inbox.next_frame() else { continue };
        let body = frame.body?;
        let Request::Query { end, query } = Request::read(&body)? else { bail!("an rdb answers only queries") };
        let query = body.slice_ref(query);
        let answer = match shared.wait_for_snapshot(end).await {
            Err(reason) => Err(reason.into()),
            Ok(_) if query.is_empty() => respond(MessageKind::Sync, false, || Ok(Value::NULL)),
            Ok(shard) => {
                let limits = limits(&shared.node);
                let answer = move |cancel: &Cancel| {
                    let budget = Budget::start(&limits, cancel);
                    respond(MessageKind::Sync, false, || {
                        let mut reader = Reader::new(&query);
                        let open = Date(reader.fixed().map_err(Error::signal)?);
                        shard.answer(&decode(reader.rest()).map_err(Error::signal)?, open, &budget)
                    })
                };
                off_thread(&mut client, MessageKind::Sync, Cancel::default(), answer).await?
            }
        };
        reply(&mut client.outbox, MessageKind::Sync, answer);
        client.outbox.flush().await?;
    }
    Ok(())
}

/// What this rdb holds when a request comes straight to it.
struct OwnShard {
    snapshot: Result<(Shard, Date), Error>,
    budget: Budget,
}

impl OwnShard {
    fn new(shared: &Shared, cancel: &Cancel) -> OwnShard {
        let end = Some(lock(&shared.held)).filter(|held| held.core.has_caught_up()).and_then(|held| held.core.offset());
        let snapshot = end.and_then(|end| Some((shared.snapshot(end).ok()?, end.position.date)));
        OwnShard {
            snapshot: snapshot.ok_or_else(|| Error::signal(BEHIND)),
            budget: Budget::start(&limits(&shared.node), cancel),
        }
    }
}

impl Shards for OwnShard {
    fn ask(&self, request: &Value) -> Result<Vec<Value>, Error> {
        let (shard, open) = self.snapshot.as_ref().map_err(Error::clone)?;
        Ok(vec![shard.answer(request, *open, &self.budget)?])
    }

    fn open_date(&self) -> Result<Date, Error> {
        Ok(self.snapshot.as_ref().map_err(Error::clone)?.1)
    }
}

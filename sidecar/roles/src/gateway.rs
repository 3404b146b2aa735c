//! The gateway role.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::future::try_join_all;
use tickstack_core::wire::Request;
use tickstack_core::{Offset, Schema};
use tickstack_kdb::ipc::{decode, encode};
use tickstack_kdb::{Date, Value};
use tickstack_q::budget::reserve;
use tickstack_q::{Budget, Cancel, Error};
use tickstack_query::Shards;
use tickstack_server::{Node, accept};
use tickstack_spec::Role;

use crate::evaluate::limits;
use crate::query;
use crate::shard_calls::{GONE, ShardCalls};

/// How often a query that waits for its shards looks at its budget.
const BUDGET_CHECK: Duration = Duration::from_millis(100);

pub async fn serve(node: &Arc<Node>) -> Result<()> {
    query::keep_freed_memory();
    let (schema, calls) = (Arc::new(Schema::new(&node.settings().config.tables)), Arc::new(ShardCalls::new(node)));
    tokio::spawn(become_ready(node.clone(), calls.clone()));
    let for_clients = node.clone();
    accept(node, move |client| {
        let calls = calls.clone();
        query::serve(for_clients.clone(), schema.clone(), client, move |cancel| {
            RemoteShards::new(calls.clone(), cancel)
        })
    })
    .await
}

/// Once ready it stays so: a query that needs a part that is down says which, and that is more use than no answer.
async fn become_ready(node: Arc<Node>, calls: Arc<ShardCalls>) {
    for shard in 0..node.settings().config.shards {
        node.set_waiting_for(Some(format!("the tickerplant and an rdb of shard {shard}")));
        let probe = async || {
            let end = calls.end(shard).await?;
            calls.call(Role::Rdb, shard, &Request::Query { end, query: &[] }.frame()).await
        };
        while let Err(reason) = probe().await {
            node.set_waiting_for(Some(format!("shard {shard} ({reason})")));
            tokio::time::sleep(BUDGET_CHECK).await;
        }
    }
    node.set_waiting_for(None);
}

/// The shards as one query sees them. It runs on the query's own thread.
struct RemoteShards {
    calls: Arc<ShardCalls>,
    budget: Budget,
    /// Fixed at first need, so that a query that reads no table needs no shard.
    ends: RefCell<Vec<Offset>>,
    /// Whether anything has been read as of `ends`.
    committed: Cell<bool>,
}

impl RemoteShards {
    fn new(calls: Arc<ShardCalls>, cancel: &Cancel) -> RemoteShards {
        let budget = Budget::start(&limits(&calls.node), cancel);
        RemoteShards { calls, budget, ends: RefCell::default(), committed: Cell::new(false) }
    }

    /// Runs `work` on the thread that serves sockets, so that this one is woken once and not for each reply.
    fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, String>> + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let task = tokio::spawn(async move { _ = sender.send(work.await) });
        loop {
            match receiver.recv_timeout(BUDGET_CHECK) {
                Ok(done) => return done.map_err(Error::signal),
                Err(RecvTimeoutError::Timeout) => self.budget.check().inspect_err(|_| task.abort())?,
                Err(RecvTimeoutError::Disconnected) => return Err(Error::new("stop", "the gateway is stopping")),
            }
        }
    }
}

fn latest_date(ends: &[Offset]) -> Date {
    ends.iter().map(|end| end.position.date).max().unwrap_or_default()
}

/// Asks every shard as of its end, finding the ends first if there are none yet. An rdb is sent the open date, and then
/// the request.
async fn ask_all(
    calls: Arc<ShardCalls>,
    mut ends: Vec<Offset>,
    request: Vec<u8>,
) -> Result<(Vec<Offset>, Vec<Bytes>), String> {
    if ends.is_empty() {
        ends = calls.ends().await?;
    }
    let (calls, query) = (&calls, &[&latest_date(&ends).0.to_le_bytes(), &request[..]].concat()[..]);
    let ask = |(shard, end)| async move { calls.call(Role::Rdb, shard, &Request::Query { end, query }.frame()).await };
    let answers = try_join_all((0..).zip(ends.clone()).map(ask)).await?;
    Ok((ends, answers))
}

impl Shards for RemoteShards {
    fn ask(&self, request: &Value) -> Result<Vec<Value>, Error> {
        loop {
            let ends = self.ends.borrow().clone();
            match self.wait(ask_all(self.calls.clone(), ends, encode(request))) {
                Err(error) if error.word() == GONE && !self.committed.get() => self.ends.borrow_mut().clear(),
                outcome => {
                    let (ends, answers) = outcome?;
                    self.ends.replace(ends);
                    self.committed.set(true);
                    reserve(answers.iter().map(Bytes::len).sum(), 1)?;
                    return answers.into_iter().map(|answer| decode(&answer).map_err(Error::signal)).collect();
                }
            }
        }
    }

    fn open_date(&self) -> Result<Date, Error> {
        if self.ends.borrow().is_empty() {
            let calls = self.calls.clone();
            self.ends.replace(self.wait(async move { calls.ends().await })?);
        }
        Ok(latest_date(&self.ends.borrow()))
    }
}

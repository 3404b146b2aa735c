//! The gateway role.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use tickstack_core::wire::Request;
use tickstack_core::{Offset, Schema};
use tickstack_kdb::ipc::{decode, encode};
use tickstack_kdb::{Date, Value};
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

    fn wait<T>(&self, work: impl Future<Output = Result<T, String>>) -> Result<T, Error> {
        tokio::runtime::Handle::current().block_on(async {
            let mut work = std::pin::pin!(work);
            loop {
                match tokio::time::timeout(BUDGET_CHECK, &mut work).await {
                    Ok(done) => return done.map_err(Error::signal),
                    Err(_) => self.budget.check()?,
                }
            }
        })
    }

    fn ends(&self) -> Result<Vec<Offset>, Error> {
        if self.ends.borrow().is_empty() {
            self.ends.replace(self.wait(self.calls.ends())?);
        }
        Ok(self.ends.borrow().clone())
    }
}

impl Shards for RemoteShards {
    fn ask(&self, request: &Value) -> Result<Vec<Value>, Error> {
        let query = &encode(request)[..];
        loop {
            let ask =
                async |(shard, end)| self.calls.call(Role::Rdb, shard, &Request::Query { end, query }.frame()).await;
            match self.wait(try_join_all((0..).zip(self.ends()?).map(ask))) {
                Err(error) if error.word() == GONE && !self.committed.get() => self.ends.borrow_mut().clear(),
                answers => {
                    self.committed.set(true);
                    return answers?.iter().map(|answer| decode(answer).map_err(Error::signal)).collect();
                }
            }
        }
    }

    fn open_date(&self) -> Result<Date, Error> {
        Ok(self.ends()?.iter().map(|end| end.position.date).max().unwrap_or_default())
    }
}

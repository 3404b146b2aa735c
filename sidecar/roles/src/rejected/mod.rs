//! `.ts.rejected` and the calls that go with it: on a router for its own batches, and on a gateway for every router's.

mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{BoxFuture, try_join_all};
use tickstack_core::rejected::{Batch, Order, Report};
use tickstack_kdb::Value;
use tickstack_q::kernel::num::integer;
use tickstack_q::{Entry, Error, Evaluator, Library, Result};
use tickstack_server::{Node, User};
use tickstack_spec::{Permission, Process, Role};

use crate::gateway::Errand;
use crate::shard_calls::ShardCalls;

pub const ENTRIES: &[Entry] = &[
    Entry::variable(".ts.rejected", "The batches that were refused, with their reasons"),
    Entry::variable(".ts.rejectedTotals", "How many of those each router keeps, and how many it had no room for"),
    Entry::function(".ts.replay", &["ids"], "Publishes rejected batches again, all or by id, but for those on hold"),
    Entry::function(".ts.forceReplay", &["ids"], "Publishes rejected batches again, even those on hold"),
    Entry::function(".ts.discard", &["ids"], "Forgets rejected batches, all or by id"),
];

/// Each after its router's name.
type Reports = Vec<(String, Report)>;

/// Gives an order to the routers whose batches a process shows.
pub type Routers = Arc<dyn Fn(Order) -> BoxFuture<'static, std::result::Result<Reports, String>> + Send + Sync>;

pub fn every_router(calls: &ShardCalls) -> Routers {
    async fn ask(calls: &ShardCalls, router: &Process, frame: &[u8]) -> std::result::Result<(String, Report), String> {
        let name = router.name.clone();
        let body = calls.attempt(router, frame).await;
        let body =
            body.map_err(|error| format!("unavailable: {name}: {error}; each router can also be asked itself"))?;
        Ok((name, Report::from_body(&body).map_err(|error| error.to_string())?))
    }
    let calls = calls.clone();
    Arc::new(move |order| {
        let (calls, settings, frame) = (calls.clone(), calls.node.settings(), order.frame());
        Box::pin(async move {
            let asked =
                Vec::from_iter(settings.processes(Role::Router, None).map(|router| ask(&calls, router, &frame)));
            try_join_all(asked).await
        })
    })
}

pub struct Rejected {
    pub node: Arc<Node>,
    pub user: User,
    pub routers: Routers,
}

impl Rejected {
    fn order(&self, order: Order, evaluator: &Evaluator) -> Result<Reports> {
        Errand::start((self.routers)(order)).wait(evaluator.budget())?.map_err(Error::signal)
    }

    /// Those that the user may see, oldest first, each with its router.
    fn list(&self, with_messages: bool, evaluator: &Evaluator) -> Result<Vec<(String, Batch)>> {
        let mut all = Vec::new();
        for (router, report) in self.order(Order::List { with_messages }, evaluator)? {
            all.extend(report.batches.into_iter().filter(|it| may_see(&self.user, it)).map(|it| (router.clone(), it)));
        }
        all.sort_by_key(|(_, batch)| batch.id);
        Ok(all)
    }

    /// An admin deals with any batch that it sees, and another user only with its own.
    fn deal_with(&self, ids: &Value, order: impl Fn(Vec<i64>) -> Order, evaluator: &Evaluator) -> Result<Value> {
        let (named, listed) = (named_ids(ids)?, self.list(false, evaluator)?);
        let is_named = |batch: &Batch| named.as_ref().is_none_or(|named| named.contains(&batch.id));
        let is_allowed = |batch: &Batch| self.user.may(Permission::Admin) || is_own(&self.user, batch);
        let chosen =
            Vec::from_iter(listed.iter().map(|it| &it.1).filter(|it| is_named(it) && is_allowed(it)).map(|it| it.id));
        let reports = self.order(order(chosen.clone()), evaluator)?;
        let outcomes = BTreeMap::from_iter(reports.into_iter().flat_map(|(_, report)| report.outcomes));
        tables::outcomes(named.map_or(chosen, Vec::from_iter), &outcomes)
    }
}

fn is_own(user: &User, batch: &Batch) -> bool {
    batch.user == *user.name
}

/// One that names no table may concern any.
pub fn may_see(user: &User, batch: &Batch) -> bool {
    let may_use = match &batch.tables[..] {
        [] => is_own(user, batch) || user.may_use(b""),
        tables => tables.iter().all(|table| user.may_use(table)),
    };
    may_use && (is_own(user, batch) || user.may(Permission::Query))
}

/// `None` for all.
fn named_ids(ids: &Value) -> Result<Option<BTreeSet<i64>>> {
    if *ids == Value::NULL {
        return Ok(None);
    }
    let named: Result<_> =
        if ids.is_list() { ids.items().map(|id| integer(&id)).collect() } else { integer(ids).map(|id| [id].into()) };
    named.map(Some).map_err(|_| Error::new("type", "give an id of .ts.rejected, a list of them, or nothing for all"))
}

impl Library for Rejected {
    fn entries(&self) -> &'static [Entry] {
        ENTRIES
    }

    fn call(&self, name: &str, args: &[Value], evaluator: &mut Evaluator) -> Result<Value> {
        let require = |permission| self.user.require(permission).map_err(Error::signal);
        match name {
            ".ts.rejected" => tables::batches(self.list(true, evaluator)?, &self.node.settings().schema),
            // An order that changes nothing brings only the totals.
            ".ts.rejectedTotals" => tables::totals(&self.order(Order::Discard { ids: Vec::new() }, evaluator)?),
            ".ts.discard" => {
                require(Permission::Publish)?;
                self.deal_with(&args[0], |ids| Order::Discard { ids }, evaluator)
            }
            _ => {
                require(Permission::Admin)?;
                self.deal_with(&args[0], |ids| Order::Replay { ids, force: name == ".ts.forceReplay" }, evaluator)
            }
        }
    }
}

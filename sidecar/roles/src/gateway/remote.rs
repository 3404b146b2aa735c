//! The shards as one query sees them. All of this runs on the query's own thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use std::time::Duration;

use bytes::Bytes;
use futures::future::{try_join, try_join_all};
use tickstack_core::reference::REFERENCE_SHARD;
use tickstack_core::wire::{LEADING_SHARD, Request};
use tickstack_core::{Cut, Offset, Scope, TableSchema};
use tickstack_kdb::ipc::{decode, encode};
use tickstack_kdb::{Date, Symbol, Table, Value};
use tickstack_q::budget::reserve;
use tickstack_q::{Budget, Error};
use tickstack_query::{Question, Shards};
use tickstack_server::ShardsInUse;
use tickstack_spec::Role;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Gateway;
use crate::mounted::{self, MOUNT_SHARD, MountWatcher};
use crate::query::Rows;
use crate::shard_calls::{GONE, MOVED};
use crate::tiers::{Asking, Moment, Tiers, Unmerged};
use crate::{crew, lock, site};

/// How often a query that waits for its shards looks whether it has been cancelled.
const CANCEL_CHECK: Duration = Duration::from_millis(100);

/// Work for whichever thread serves the sockets, so that the query's is not woken for each reply. Dropping it stops
/// the work.
pub struct Errand<T>(JoinHandle<T>);

impl<T: Send + 'static> Errand<T> {
    pub fn start(work: impl Future<Output = T> + Send + 'static) -> Errand<T> {
        Errand(tokio::spawn(work))
    }

    pub fn wait(mut self, budget: &Budget) -> Result<T, Error> {
        crew::block_on(async {
            loop {
                match timeout(CANCEL_CHECK.min(budget.time_left()), &mut self.0).await {
                    Ok(done) => return done.map_err(|_| Error::new("stop", "the gateway is stopping")),
                    Err(_) => budget.check()?,
                }
            }
        })
    }
}

impl<T> Drop for Errand<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The shards that a query reads.
struct Chosen {
    live: Vec<u32>,
    /// Each with its last date.
    retired: Vec<(u32, Date)>,
    /// Mounted history belongs to no one shard.
    is_all: bool,
}

impl Chosen {
    /// One for each live shard. With none, shard 0's, which tells the open date.
    async fn ends(&self, tiers: &Tiers) -> Result<Vec<Offset>, String> {
        let shards = if self.live.is_empty() { &[LEADING_SHARD] } else { &self.live[..] };
        try_join_all(shards.iter().map(|&shard| tiers.calls.end(shard))).await
    }
}

pub struct RemoteShards {
    gateway: Arc<Gateway>,
    budget: Budget,
    shards: ShardsInUse,
    chosen: Arc<Chosen>,
    /// Fixed at first need, so that a query that reads no table needs no shard.
    ends: RefCell<Vec<Offset>>,
    /// Fixed when it first reads a closed date.
    revision: Cell<Option<u64>>,
    unmerged: Option<Unmerged>,
    /// Whether anything has been read as of `ends`.
    committed: Cell<bool>,
    /// Fixed when it first reads the idb or the rdb alone.
    cuts: RefCell<Vec<Cut>>,
    is_cut_stale: Cell<bool>,
    references: RefCell<HashMap<Symbol, Table>>,
}

impl RemoteShards {
    /// `only` narrows it to those of the shards.
    pub fn new(gateway: &Arc<Gateway>, budget: Budget, only: Option<&[i64]>) -> RemoteShards {
        let shards = gateway.node.use_shards();
        let config = &shards.settings.config;
        let is_wanted = |shard: u32| only.is_none_or(|only| only.contains(&shard.into()));
        let chosen = Chosen {
            live: (0..config.shards).filter(|&shard| is_wanted(shard)).collect(),
            retired: config.retired().filter(|it| is_wanted(it.0)).map(|(shard, last)| (shard, last.into())).collect(),
            is_all: (0..config.shards).chain(config.retired().map(|it| it.0)).all(is_wanted),
        };
        let unmerged = site::has_code(config, Role::Wdb).then(Unmerged::default);
        let (ends, revision, committed, cuts, is_cut_stale, references) = Default::default();
        let (gateway, chosen) = (gateway.clone(), Arc::new(chosen));
        RemoteShards {
            gateway,
            budget,
            shards,
            chosen,
            ends,
            revision,
            unmerged,
            committed,
            cuts,
            is_cut_stale,
            references,
        }
    }

    /// The shards that hold a share of a tier's rows.
    pub fn shards_of(&self, role: Role) -> impl Iterator<Item = u32> {
        let retired = self.chosen.retired.iter().map(|it| it.0).filter(move |_| role == Role::Hdb);
        self.chosen.live.iter().copied().chain(retired)
    }

    /// Whether a flush has overtaken the cuts, which spoils all that was read of either side. It then takes new ones.
    /// This cannot go on for ever: a cut beyond the query's end leaves the rdb nothing, and so is never too old.
    pub fn renew_stale_cuts(&self) -> bool {
        let is_stale = self.is_cut_stale.take();
        if is_stale {
            self.cuts.take();
        }
        is_stale
    }

    fn call(&self, role: Role, shard: u32, frame: Vec<u8>) -> Result<Bytes, Error> {
        let tiers = self.gateway.tiers.clone();
        self.wait(async move { tiers.calls.call(role, shard, &frame).await })
    }

    fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, String>> + Send + 'static,
    ) -> Result<T, Error> {
        Errand::start(work).wait(&self.budget)?.map_err(Error::signal)
    }

    fn accept(&self, answers: Vec<Bytes>) -> Result<Vec<Value>, Error> {
        self.committed.set(true);
        reserve(answers.iter().map(Bytes::len).sum(), 1)?;
        answers.into_iter().map(|answer| decode(&answer).map_err(Error::signal)).collect()
    }

    /// Asks only the idb or only the rdb of each shard.
    fn ask_side(&self, role: Role, Question { request, dates, .. }: Question) -> Result<Vec<Value>, Error> {
        let open = self.open_date()?;
        if self.cuts.borrow().is_empty() {
            let (tiers, chosen) = (self.gateway.tiers.clone(), self.chosen.clone());
            let latest = async move { try_join_all(chosen.live.iter().map(|&shard| tiers.latest_cut(shard))).await };
            self.cuts.replace(self.wait(latest)?);
        }
        let scope = |(&end, &cut)| Scope::new(end, cut, dates.clone());
        let scopes: Vec<Scope> = self.ends.borrow().iter().zip(&*self.cuts.borrow()).map(scope).collect();
        let (tiers, chosen, request) = (self.gateway.tiers.clone(), self.chosen.clone(), encode(&request));
        let answers = self.wait(async move {
            let mut asks = Vec::new();
            for (&shard, scope) in chosen.live.iter().zip(scopes) {
                asks.push(tiers.ask_side((role, shard), scope, open, &request));
            }
            try_join_all(asks).await
        });
        // The query may trap the error, so it cannot carry the news.
        let answers = answers.inspect_err(|error| self.is_cut_stale.update(|it| it || error.word() == MOVED))?;
        self.accept(answers.into_iter().flatten().collect())
    }
}

fn latest_date(ends: &[Offset]) -> Date {
    ends.iter().map(|end| end.position.date).max().unwrap_or_default()
}

/// Asks every shard as of its end and the revision, finding those first if they are needed.
async fn ask_all(
    tiers: Arc<Tiers>,
    chosen: Arc<Chosen>,
    (mut ends, mut revision): (Vec<Offset>, Option<u64>),
    asking: Arc<Asking>,
) -> Result<(Vec<Offset>, Option<u64>, Vec<Bytes>), String> {
    let first = *asking.dates.start();
    let find_revision = async |known: Option<u64>, is_needed: bool| match known {
        None if is_needed => tiers.revision(first).await.map(Some),
        known => Ok(known),
    };
    if ends.is_empty() {
        let early = find_revision(revision, tiers.is_known_closed(first));
        (ends, revision) = try_join(chosen.ends(&tiers), early).await?;
    }
    let open = latest_date(&ends);
    let revision = find_revision(revision, first < open).await?;
    let moment = Moment { open, revision: revision.filter(|_| first < open) };
    let live = try_join_all(chosen.live.iter().zip(&ends).map(|(&shard, &end)| tiers.ask(shard, end, moment, &asking)));
    let retired = chosen.retired.iter().map(|&(shard, last)| tiers.ask_retired(shard, last, moment, &asking));
    let (live, retired) = try_join(live, try_join_all(retired)).await?;
    Ok((ends, revision, live.into_iter().chain(retired).flatten().collect()))
}

impl Shards for RemoteShards {
    fn ask(&self, Question { request, dates, relay }: Question) -> Result<Vec<Value>, Error> {
        let (request, relay) = (encode(&request), relay.as_ref().map(encode));
        let asking = Arc::new(Asking { request, dates, relay, unmerged: self.unmerged.clone() });
        loop {
            let fixed = (self.ends.borrow().clone(), self.revision.get());
            match self.wait(ask_all(self.gateway.tiers.clone(), self.chosen.clone(), fixed, asking.clone())) {
                Err(error) if error.word() == GONE && !self.committed.get() => self.ends.borrow_mut().clear(),
                outcome => {
                    let (ends, revision, answers) = outcome?;
                    self.revision.set(revision);
                    self.ends.replace(ends);
                    return self.accept(answers);
                }
            }
        }
    }

    fn open_date(&self) -> Result<Date, Error> {
        if self.ends.borrow().is_empty() {
            let (tiers, chosen) = (self.gateway.tiers.clone(), self.chosen.clone());
            self.ends.replace(self.wait(async move { chosen.ends(&tiers).await })?);
        }
        Ok(latest_date(&self.ends.borrow()))
    }

    fn ask_mounts(&self, request: &Value) -> Result<Option<Value>, Error> {
        let frame = mounted::frame(&self.shards.settings.config, request);
        let Some(frame) = frame.filter(|_| self.chosen.is_all) else { return Ok(None) };
        let answer = self.call(Role::Hdb, MOUNT_SHARD, frame)?;
        reserve(answer.len(), 1)?;
        decode(&answer).map(Some).map_err(Error::signal)
    }
}

impl Rows for RemoteShards {
    fn reference(&self, table: &TableSchema) -> Result<Table, Error> {
        if let Some(rows) = self.references.borrow().get(&table.name) {
            return Ok(rows.clone());
        }
        let ask = |role, request: Request| self.call(role, REFERENCE_SHARD, request.frame());
        let rows = self.gateway.references.read(table, &ask)?;
        self.references.borrow_mut().insert(table.name.clone(), rows.clone());
        Ok(rows)
    }

    fn mounts(&self) -> Option<&MountWatcher> {
        self.chosen.is_all.then_some(&self.gateway.mounts)
    }

    fn variable(&self, name: &[u8]) -> Option<Result<Value, Error>> {
        self.gateway.named.find(name).map(Ok)
    }

    fn revision(&self) -> Option<u64> {
        self.revision.get()
    }

    fn forget_revision(&self) {
        self.revision.set(None);
        self.unmerged.iter().for_each(|firsts| lock(firsts).clear());
    }
}

/// The same rows, as of the same moment, for one part of a routed query.
pub struct View<'a> {
    pub rows: &'a RemoteShards,
    /// The type of server that it stands for. `None` for the join.
    pub role: Option<Role>,
    /// Whether it holds only that role's side of the cut.
    pub is_split: bool,
}

impl Shards for View<'_> {
    fn ask(&self, question: Question) -> Result<Vec<Value>, Error> {
        match self.role.filter(|_| self.is_split) {
            Some(role) => self.rows.ask_side(role, question),
            None => self.rows.ask(question),
        }
    }

    fn open_date(&self) -> Result<Date, Error> {
        self.rows.open_date()
    }

    fn ask_mounts(&self, request: &Value) -> Result<Option<Value>, Error> {
        self.rows.ask_mounts(request)
    }
}

impl Rows for View<'_> {
    fn reference(&self, table: &TableSchema) -> Result<Table, Error> {
        self.rows.reference(table)
    }

    fn mounts(&self) -> Option<&MountWatcher> {
        self.rows.mounts()
    }

    fn variable(&self, name: &[u8]) -> Option<Result<Value, Error>> {
        self.rows.variable(name)
    }

    fn server_type(&self) -> Option<Role> {
        self.role
    }
}

//! Asking a shard's rdb, idb and hdb each for its share of the rows, as the gateway does.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::future::{OptionFuture, try_join_all};
use tickstack_core::gateway::{Cuts, ShardRead};
use tickstack_core::wire::{LEADING_SHARD, Request, read_answer};
use tickstack_core::{Cut, Offset, Scope};
use tickstack_kdb::Date;
use tickstack_server::{Backoff, Node};
use tickstack_spec::Role;

use crate::lock;
use crate::shard_calls::{Failure, MOVED, ShardCalls};

pub struct Tiers {
    pub calls: ShardCalls,
    cuts: Mutex<Cuts>,
}

/// A [`tickstack_query::Question`], serialised.
pub struct Asking {
    pub request: Vec<u8>,
    pub dates: RangeInclusive<Date>,
    pub relay: Option<Vec<u8>>,
    /// Shared by all of a query's questions. `None` in a stack that has no end-of-day hooks.
    pub unmerged: Option<Unmerged>,
}

/// By shard, the query's [`Scope::unmerged_from`].
pub type Unmerged = Arc<Mutex<HashMap<u32, Option<Date>>>>;

/// What is the same for every shard throughout a query.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    /// The stack's open date.
    pub open: Date,
    /// `None` if no closed date is read.
    pub revision: Option<u64>,
}

impl Tiers {
    pub fn new(node: &Arc<Node>) -> anyhow::Result<Tiers> {
        ShardCalls::counted(node).map(Tiers::over)
    }

    pub fn over(calls: ShardCalls) -> Tiers {
        Tiers { calls, cuts: Default::default() }
    }

    /// Whether `date` is closed, as far as has been heard.
    pub fn is_known_closed(&self, date: Date) -> bool {
        lock(&self.cuts).is_known_closed(date)
    }

    /// The latest, from a process that a query of the dates from `first` on needs anyway.
    pub async fn revision(&self, first: Date) -> Result<u64, String> {
        let role = if self.cut(LEADING_SHARD).await?.history >= Some(first) { Role::Hdb } else { Role::Idb };
        read_answer(&self.calls.call(role, LEADING_SHARD, &Request::Revision.frame()).await?)
            .map_err(|error| error.to_string())
    }

    /// The answers of the tiers that may hold any of the rows before `end`.
    pub async fn ask(&self, shard: u32, end: Offset, moment: Moment, asking: &Asking) -> Result<Vec<Bytes>, String> {
        let (cut, mut backoff) = (self.cut(shard).await?, Backoff::default());
        let unmerged_from = asking.unmerged.as_deref().and_then(|firsts| *lock(firsts).get(&shard)?);
        let scope = Scope { end, cut, dates: asking.dates.clone(), revision: moment.revision, unmerged_from };
        let mut read = ShardRead { scope, open: moment.open };
        loop {
            let ask = async {
                if let Some(scope) = read.probe() {
                    let probe = Request::Query { scope, open: read.open, query: &[] }.frame();
                    self.calls.call_any(Role::Idb, shard, &probe).await?;
                }
                self.ask_at(shard, read.scope.clone(), read.open, asking).await
            };
            match ask.await {
                Ok(answers) => {
                    asking.unmerged.iter().for_each(|firsts| _ = lock(firsts).insert(shard, read.unmerged_from()));
                    return Ok(answers);
                }
                Err(failure) if failure.text == MOVED => {
                    if !read.renew(self.follow(shard, &failure).await?) {
                        backoff.wait().await;
                    }
                }
                Err(failure) => return Err(failure.text),
            }
        }
    }

    /// The answer of the idb or the rdb alone, for its side of the scope's cut. After [`MOVED`] a newer cut is known.
    pub async fn ask_side(
        &self,
        (role, shard): (Role, u32),
        scope: Scope,
        open: Date,
        request: &[u8],
    ) -> Result<Option<Bytes>, String> {
        if scope.dates_of(role).is_empty() {
            return Ok(None);
        }
        match self.calls.call_any(role, shard, &Request::Query { scope, open, query: request }.frame()).await {
            Err(failure) if failure.text == MOVED => self.follow(shard, &failure).await.and(Err(failure.text)),
            answer => answer.map(Some).map_err(|failure| failure.text),
        }
    }

    /// The same for a shard whose rows end with `last`, and all lie in its hdb.
    pub async fn ask_retired(
        &self,
        shard: u32,
        last: Date,
        moment: Moment,
        asking: &Asking,
    ) -> Result<Vec<Bytes>, String> {
        let scope = Scope::of_retired(last, &asking.dates, moment.revision);
        self.ask_at(shard, scope, moment.open, asking).await.map_err(|failure| failure.text)
    }

    async fn cut(&self, shard: u32) -> Result<Cut, String> {
        let known = lock(&self.cuts).known(shard);
        match known {
            Some(cut) => Ok(cut),
            None => self.latest_cut(shard).await,
        }
    }

    pub async fn latest_cut(&self, shard: u32) -> Result<Cut, String> {
        Ok(self.hear(shard, self.calls.cut(Role::Idb, shard, 0).await?))
    }

    /// Takes the cut from the replica that has moved on, since the others may not have yet.
    async fn follow(&self, shard: u32, moved: &Failure) -> Result<Cut, String> {
        match OptionFuture::from(moved.by.as_deref().map(|process| self.calls.cut_of(process))).await.flatten() {
            Some(cut) => Ok(self.hear(shard, cut)),
            None => self.cut(shard).await,
        }
    }

    fn hear(&self, shard: u32, heard: Cut) -> Cut {
        lock(&self.cuts).hear(shard, heard)
    }

    async fn ask_at(&self, shard: u32, scope: Scope, open: Date, asking: &Asking) -> Result<Vec<Bytes>, Failure> {
        let ask = async |role, query: &[u8]| {
            let frame = Request::Query { scope: scope.clone(), open, query }.frame();
            self.calls.call_any(role, shard, &frame).await
        };
        let tiers: Vec<Role> = scope.tiers().collect();
        let (Some(relay), Some((&oldest, others))) = (&asking.relay, tiers.split_first()) else {
            return try_join_all(tiers.iter().map(|&role| ask(role, &asking.request))).await;
        };
        let mut query = asking.request.clone();
        try_join_all(others.iter().map(|&role| ask(role, relay)))
            .await?
            .iter()
            .for_each(|rows| query.extend_from_slice(rows));
        Ok(vec![ask(oldest, &query).await?])
    }
}

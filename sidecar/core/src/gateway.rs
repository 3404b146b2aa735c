//! How a gateway reads one shard: which cut it names, which tiers it asks, and what it does when one has moved on.

use std::collections::BTreeMap;

use tickstack_kdb::Date;
use tickstack_spec::Role;

use crate::wire::LEADING_SHARD;
use crate::{ALL_DATES, Cut, Scope};

/// By shard, the newest that has been heard of. A tier says so if it is too old.
#[derive(Default)]
pub struct Cuts(BTreeMap<u32, Cut>);

impl Cuts {
    pub fn known(&self, shard: u32) -> Option<Cut> {
        self.0.get(&shard).copied()
    }

    /// Returns the newest that is known.
    pub fn hear(&mut self, shard: u32, heard: Cut) -> Cut {
        let known = self.0.entry(shard).or_insert(heard);
        *known = std::cmp::max_by_key(*known, heard, |cut| cut.serial);
        *known
    }

    /// Whether `date` is closed, as far as has been heard.
    pub fn is_known_closed(&self, date: Date) -> bool {
        self.known(LEADING_SHARD).is_some_and(|cut| date < cut.offset.position.date)
    }
}

/// One question to one shard. Its answer is that of all the scope's tiers, under one cut.
pub struct ShardRead {
    pub scope: Scope,
    /// The stack's open date.
    pub open: Date,
}

impl ShardRead {
    /// What the idb must accept before the tiers are asked. An rdb that lags still has a closed date as it was before
    /// any change, and the idb knows whether it is the hdb's by now.
    pub fn probe(&self) -> Option<Scope> {
        let in_memory = self.scope.dates_of(Role::Rdb);
        (!in_memory.is_empty() && *in_memory.start() < self.open && self.scope.dates_of(Role::Idb).is_empty())
            .then(|| Scope { dates: ALL_DATES, ..self.scope.clone() })
    }

    /// After [`crate::Wait::Moved`], with the newest cut that is known. Returns whether to ask again at once.
    pub fn renew(&mut self, cut: Cut) -> bool {
        let is_new = std::mem::replace(&mut self.scope.cut, cut) != cut;
        if !is_new {
            // It may be the segments that have gone.
            self.scope.unmerged_from = None;
        }
        is_new
    }

    /// Once it is answered: the [`Scope::unmerged_from`] of the query's next question to this shard.
    pub fn unmerged_from(&self) -> Option<Date> {
        let segments = self.scope.dates_of(Role::Idb);
        (!segments.is_empty()).then(|| *segments.start()).into_iter().chain(self.scope.unmerged_from).min()
    }
}

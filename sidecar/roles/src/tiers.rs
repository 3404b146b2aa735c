//! Asking a shard's rdb, idb and hdb each for its share of the rows, as the gateway does.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::future::try_join_all;
use tickstack_core::wire::Request;
use tickstack_core::{Cut, Offset, Scope};
use tickstack_kdb::Date;
use tickstack_server::{Backoff, Node};
use tickstack_spec::Role;

use crate::lock;
use crate::shard_calls::{MOVED, ShardCalls};

pub struct Tiers {
    pub calls: ShardCalls,
    /// By shard, the newest that has been heard of. A tier says so if it is too old.
    cuts: Mutex<HashMap<u32, Cut>>,
}

/// A [`tickstack_query::Question`], serialised.
pub struct Asking {
    pub request: Vec<u8>,
    pub dates: RangeInclusive<Date>,
    pub relay: Option<Vec<u8>>,
}

impl Tiers {
    pub fn new(node: &Arc<Node>) -> Tiers {
        Tiers { calls: ShardCalls::new(node), cuts: Mutex::default() }
    }

    /// The answers of the tiers that may hold any of the rows before `end`. `open` is the stack's open date.
    pub async fn ask(&self, shard: u32, end: Offset, open: Date, asking: &Asking) -> Result<Vec<Bytes>, String> {
        let known = lock(&self.cuts).get(&shard).copied();
        let mut cut = match known {
            Some(cut) => cut,
            None => self.learn_cut(Role::Idb, shard).await?,
        };
        let mut backoff = Backoff::default();
        loop {
            match self.ask_at(shard, Scope { end, cut, dates: asking.dates.clone() }, open, asking).await {
                Ok(answers) => return Ok(answers),
                Err((role, refusal)) if refusal == MOVED => {
                    if std::mem::replace(&mut cut, self.learn_cut(role, shard).await?) == cut {
                        backoff.wait().await;
                    }
                }
                Err((_, refusal)) => return Err(refusal),
            }
        }
    }

    /// The same for a shard whose rows end with `last`, and all lie in its hdb.
    pub async fn ask_retired(&self, shard: u32, last: Date, open: Date, asking: &Asking) -> Result<Vec<Bytes>, String> {
        self.ask_at(shard, Scope::of_retired(last, &asking.dates), open, asking).await.map_err(|(_, refusal)| refusal)
    }

    async fn learn_cut(&self, role: Role, shard: u32) -> Result<Cut, String> {
        let heard = self.calls.cut(role, shard, 0).await?;
        let mut cuts = lock(&self.cuts);
        let known = cuts.entry(shard).or_insert(heard);
        *known = std::cmp::max_by_key(*known, heard, |cut| cut.serial);
        Ok(*known)
    }

    async fn ask_at(
        &self,
        shard: u32,
        scope: Scope,
        open: Date,
        asking: &Asking,
    ) -> Result<Vec<Bytes>, (Role, String)> {
        let ask = async |role, query: &[u8]| {
            let frame = Request::Query { scope: scope.clone(), open, query }.frame();
            self.calls.call(role, shard, &frame).await.map_err(|refusal| (role, refusal))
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

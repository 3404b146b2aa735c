//! What an rdb, idb or hdb shows to its own code, and to a client that comes straight to it.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use tickstack_core::{ALL_DATES, Scope, TableSchema, Wait};
use tickstack_kdb::{Date, Table, Value};
use tickstack_q::{Budget, Cancel, Error};
use tickstack_query::{Question, Shard, Shards};
use tickstack_server::Node;

use super::{Tier, explain, until_advanced};
use crate::crew;
use crate::evaluate::limits;
use crate::query::Rows;

pub struct OwnRows {
    snapshot: LazyCell<Held, Box<dyn FnOnce() -> Held + Send>>,
    budget: Budget,
}

/// With the open date.
type Held = Result<Arc<(Shard, Date)>, Error>;

pub fn held(tier: &impl Tier, revision: Option<u64>) -> Held {
    // Again if the cut moves in between.
    let attempt = |_| {
        let (cut, end) = (tier.cut()?, tier.end()?);
        let shard = match tier.shard(&Scope::new(end, cut, ALL_DATES)).ok()? {
            Shard::Disk { holdings, layouts, chunk_rows } => {
                Shard::Disk { holdings: holdings.as_of(revision), layouts, chunk_rows }
            }
            shard => shard,
        };
        Some((shard, end.position.date))
    };
    (0..3).find_map(attempt).map(Arc::new).ok_or_else(|| Error::signal(explain(tier, Wait::Behind)))
}

impl OwnRows {
    pub fn new(node: &Node, snapshot: impl FnOnce() -> Held + Send + 'static, cancel: &Cancel) -> OwnRows {
        OwnRows { snapshot: LazyCell::new(Box::new(snapshot)), budget: Budget::start(&limits(node), cancel) }
    }

    /// The rows as they are now. An rdb that a flush has overtaken has none for a moment, so a request that reads them waits.
    pub fn of(node: &Node, tier: &Arc<impl Tier>, patience: Duration, cancel: &Cancel) -> OwnRows {
        let (now, is_ready, tier) = (held(&**tier, None), node.is_ready(), tier.clone());
        let soon = move || crew::block_on(until_advanced(&*tier, patience, || held(&*tier, None).ok()));
        OwnRows::new(node, move || now.or_else(|behind| is_ready.then(soon).flatten().ok_or(behind)), cancel)
    }
}

impl Shards for OwnRows {
    fn ask(&self, question: Question) -> Result<Vec<Value>, Error> {
        let (shard, open) = (*self.snapshot).as_deref().map_err(Error::clone)?;
        Ok(vec![shard.answer(&question.request, &[], *open, &self.budget)?])
    }

    fn open_date(&self) -> Result<Date, Error> {
        Ok((*self.snapshot).as_ref().map_err(Error::clone)?.1)
    }
}

impl Rows for OwnRows {
    fn reference(&self, table: &TableSchema) -> Result<Table, Error> {
        Err(Error::new("access", format!("{} is a reference table; ask the gateway", table.name)))
    }
}

//! What clients were told, held against what the rdbs answer.

use std::collections::BTreeMap;
use std::ops::Range;

use tickstack_core::Snapshot;
use tickstack_kdb::Date;

use crate::Violation;
use crate::rows::{intact_ids, sym_of};

#[derive(Default)]
pub struct Checker {
    /// By id: the rows whose order is promised among themselves share a number.
    sequences: Vec<(usize, bool)>,
    /// In the order of their acknowledgements.
    pub acknowledged: Vec<i64>,
}

impl Checker {
    /// New rows. `sequence` stands for a connection, or for a producer, whose retries keep only each symbol's order.
    pub fn new_rows(&mut self, count: usize, sequence: usize, by_sym: bool) -> Range<i64> {
        let first = self.sequences.len();
        self.sequences.resize(first + count, (sequence, by_sym));
        first as i64..(first + count) as i64
    }

    /// Checks the answer to a query that began after `acknowledged` acknowledgements, and returns its ids in order.
    pub fn check(&self, shards: &[Snapshot], acknowledged: usize) -> Result<Vec<i64>, Violation> {
        let mut rows: BTreeMap<i64, (Date, i64)> = BTreeMap::new();
        for part in shards.iter().flat_map(|shard| &shard.parts) {
            for (id, &arrival) in intact_ids(&part.rows).ok_or(Violation::Altered)?.into_iter().zip(&*part.arrivals) {
                if rows.insert(id, (part.date, arrival)).is_some() {
                    return Err(Violation::Repeated(id));
                }
            }
        }
        if let Some(&id) = self.acknowledged[..acknowledged].iter().find(|id| !rows.contains_key(id)) {
            return Err(Violation::Lost(id));
        }
        let mut latest = BTreeMap::new();
        for (&id, &(date, arrival)) in &rows {
            let (sequence, by_sym) = self.sequences[id as usize];
            if latest.insert((sequence, by_sym.then(|| sym_of(id)), date), arrival).is_some_and(|it| it >= arrival) {
                return Err(Violation::OutOfOrder(id));
            }
        }
        Ok(rows.into_keys().collect())
    }
}

//! What clients were told and what the logs hold, against what is read back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use tickstack_core::Part;
use tickstack_kdb::{Date, Symbol};

use crate::Violation;
use crate::rows::{FLEETING, WIDE, intact_ids, longs, sym_of};

/// A shard's ids, by date and table.
pub type Logged = BTreeMap<(Date, Symbol), Vec<i64>>;
/// Each row's date and arrival number, by id.
pub type Places = BTreeMap<i64, (Date, i64)>;

/// What one shard's answer is held against.
#[derive(Clone)]
pub struct Expected {
    /// Exactly the rows before the query's end.
    pub logged: Logged,
    /// The date of that end. Before it, a table that does not persist may have gone.
    pub open: Date,
}

#[derive(Default)]
pub struct Checker {
    /// By id: the rows whose order is promised among themselves share a number.
    sequences: Vec<(usize, bool)>,
    /// In the order of their acknowledgements.
    pub acknowledged: Vec<i64>,
    /// Shards and ids. Such a row, if it is on that shard, may reach a subscriber after later ones.
    pub held: BTreeSet<(usize, i64)>,
    /// Whether feeds have begun to send the added column and table.
    pub is_wide: bool,
}

impl Checker {
    pub fn next_id(&self) -> i64 {
        self.sequences.len() as i64 + if self.is_wide { WIDE } else { 0 }
    }

    /// New rows. `sequence` stands for a connection, or for a producer, whose retries keep only each symbol's order.
    pub fn new_rows(&mut self, count: usize, sequence: usize, by_sym: bool) -> Range<i64> {
        let first = self.next_id();
        self.sequences.resize(self.sequences.len() + count, (sequence, by_sym));
        first..first + count as i64
    }

    /// Checks that the logs hold every acknowledged row, and no row twice.
    pub fn check_logs<'a>(&self, shards: impl Iterator<Item = &'a Expected>) -> Result<(), Violation> {
        let mut seen = BTreeSet::new();
        if let Some(&id) = shards.flat_map(|shard| shard.logged.values()).flatten().find(|id| !seen.insert(**id)) {
            return Err(Violation::Repeated(id));
        }
        self.acknowledged.iter().find(|id| !seen.contains(id)).map_or(Ok(()), |&id| Err(Violation::Lost(id)))
    }

    /// The connection that sent a row, unless a producer did.
    pub fn connection_of(&self, id: i64) -> Option<usize> {
        let (sequence, by_sym) = self.sequences[(id % WIDE) as usize];
        (!by_sym).then_some(sequence)
    }

    /// Checks that arrival numbers give the promised order.
    pub fn check_order(&self, places: &Places) -> Result<(), Violation> {
        let mut latest = BTreeMap::new();
        for (&id, &(date, arrival)) in places {
            let (sequence, by_sym) = self.sequences[(id % WIDE) as usize];
            if latest.insert((sequence, by_sym.then(|| sym_of(id)), date), arrival).is_some_and(|it| it >= arrival) {
                return Err(Violation::OutOfOrder(id));
            }
        }
        Ok(())
    }
}

impl Expected {
    /// Checks that `parts` hold exactly the rows of `dates`. Those through `expired` may have gone, each date whole.
    pub fn check(
        &self,
        parts: &[Part],
        dates: &RangeInclusive<Date>,
        expired: Option<Date>,
    ) -> Result<Places, Violation> {
        let (mut places, mut found) = (Places::new(), Logged::new());
        for part in parts {
            let ids = intact_ids(&part.rows).ok_or(Violation::Altered)?;
            for (&id, &arrival) in ids.iter().zip(&*part.arrivals) {
                if places.insert(id, (part.date, arrival)).is_some() {
                    return Err(Violation::Repeated(id));
                }
            }
            found.entry((part.date, part.table.clone())).or_default().extend(ids);
        }
        for (key @ (date, table), ids) in self.logged.iter().filter(|((date, _), _)| dates.contains(date)) {
            let has_expired = Some(*date) <= expired && parts.iter().all(|part| part.date != *date);
            let mut own = BTreeSet::from_iter(found.remove(key).unwrap_or_default());
            if own.is_empty() && *date < self.open && (has_expired || **table == *FLEETING.as_bytes()) {
                continue;
            } else if let Some(&id) = ids.iter().find(|id| !own.remove(id)) {
                return Err(Violation::Lost(id));
            }
            found.insert(key.clone(), own.into_iter().collect());
        }
        found.values().flatten().next().map_or(Ok(places), |&id| Err(Violation::Stray(id)))
    }
}

/// Checks a part from disk, whose rows must be in order of `sym` and then arrival.
pub fn check_sorted(part: &Part) -> Result<(), Violation> {
    let ids = longs(&part.rows.columns()[2]).ok_or(Violation::Altered)?;
    let key = |row: usize| (sym_of(ids[row]), part.arrivals[row]);
    (1..ids.len()).find(|&row| key(row - 1) > key(row)).map_or(Ok(()), |row| Err(Violation::OutOfOrder(ids[row])))
}

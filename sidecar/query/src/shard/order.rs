//! The order that a part's rows have in their table.

use tickstack_kdb::Date;
use tickstack_q::Result;
use tickstack_q::budget::reserve;

use super::by_symbol::Run;
use super::part::{Body, Part};
use super::selection::Selection;
use crate::piece::sym_of;
use crate::row_order::ranks;

/// Rises as rows come later.
pub(super) type Key = (u32, i64);

pub(super) enum Order {
    /// As they lie: in memory on the open date while there is one router, on disk where `sym` orders them, and in
    /// a mount.
    Lying,
    ByArrival,
    /// With the rank of each code.
    BySymbol(Vec<u32>),
}

impl Order {
    /// Right for any two rows of one symbol.
    pub fn within_symbol(part: &Part) -> Order {
        match &part.body {
            Body::Memory { arrivals, index } if !index.is_rising(arrivals) => Order::ByArrival,
            _ => Order::Lying,
        }
    }

    /// Right for any two rows.
    pub fn in_table(part: &Part, open: Date) -> Result<Order> {
        Ok(match (&part.body, part.is_by_sym(open)) {
            (Body::Memory { .. }, true) => Order::BySymbol(ranks(sym_of(&part.rows)?)),
            (Body::Disk(view), false) if view.runs().len() > 1 => Order::ByArrival,
            _ => Order::within_symbol(part),
        })
    }

    pub fn keys(&self, part: &Part, rows: &Selection) -> Result<Vec<Key>> {
        Ok(match self {
            Order::Lying => rows.numbers(part).iter().map(|&row| (0, row.into())).collect(),
            Order::ByArrival => rows.arrivals(part)?.iter().map(|&arrival| (0, arrival)).collect(),
            Order::BySymbol(ranks) => {
                let (codes, arrivals) = (sym_of(&part.rows)?.codes(), rows.arrivals(part)?);
                let key = |(&row, &arrival): (&u32, &i64)| (ranks[codes[row as usize] as usize], arrival);
                rows.numbers(part).iter().zip(arrivals.iter()).map(key).collect()
            }
        })
    }

    /// Puts rows that are in the order they lie in into this one, and keeps the first `limit`, or if negative the last.
    pub fn apply(&self, part: &Part, mut rows: Selection, limit: i64) -> Result<Selection> {
        let count = rows.len().min(limit.unsigned_abs() as usize);
        if let (Order::ByArrival, Selection::Runs(runs), Body::Disk(_)) = (self, &mut rows, &part.body) {
            // Each run is in order, so only one end of it can be kept.
            for Run { places, .. } in runs.iter_mut().filter(|run| run.places.len() > count) {
                *places = if limit < 0 { places.end - count..places.end } else { places.start..places.start + count };
            }
        }
        let kept = if limit < 0 { rows.len() - count..rows.len() } else { 0..count };
        if let Order::Lying = self {
            return Ok(if count == rows.len() { rows } else { rows.slice(part, kept) });
        }
        reserve(rows.len(), 64)?;
        // One number compares faster than a pair, and the row in its low bits breaks any tie.
        let pack = |((rank, arrival), &row): (Key, &u32)| {
            u128::from(rank) << 96 | u128::from(arrival.abs_diff(i64::MIN)) << 32 | u128::from(row)
        };
        let mut keyed: Vec<u128> =
            self.keys(part, &rows)?.into_iter().zip(rows.numbers(part).iter()).map(pack).collect();
        if count < keyed.len() && count > 0 {
            keyed.select_nth_unstable(if limit < 0 { kept.start } else { kept.end });
        }
        keyed[kept.clone()].sort_unstable();
        Ok(Selection::Listed(keyed[kept].iter().map(|&key| key as u32).collect()))
    }
}

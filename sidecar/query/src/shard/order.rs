//! The order that a part's rows have in their table.

use tickstack_q::Result;
use tickstack_q::budget::reserve;

use super::Part;
use super::selection::Selection;
use crate::gather::ranks;
use crate::piece::sym_of;

pub(super) enum Order<'a> {
    /// As they lie, which is so on the open date while there is one router.
    Logged,
    ByArrival(&'a [i64]),
    BySymbol {
        ranks: Vec<u32>,
        codes: &'a [u32],
        arrivals: &'a [i64],
    },
}

impl Order<'_> {
    /// Without `by_symbol` it is still right for any two rows of one symbol.
    pub fn of(part: &Part, by_symbol: bool) -> Result<Order<'_>> {
        let (syms, arrivals) = (sym_of(&part.rows)?, &part.arrivals[..]);
        Ok(match by_symbol {
            true => Order::BySymbol { ranks: ranks(syms), codes: syms.codes(), arrivals },
            false if part.index.is_rising(arrivals) => Order::Logged,
            false => Order::ByArrival(arrivals),
        })
    }

    #[inline]
    fn key(&self, row: usize) -> (u32, i64) {
        match self {
            Order::Logged => (0, row as i64),
            Order::ByArrival(arrivals) => (0, arrivals[row]),
            Order::BySymbol { ranks, codes, arrivals } => (ranks[codes[row] as usize], arrivals[row]),
        }
    }

    #[inline]
    pub fn is_later(&self, row: usize, other: usize) -> bool {
        self.key(row) > self.key(other)
    }

    /// Puts rows that are in the log's order into this one, and keeps the first `limit`, or if negative the last.
    pub fn apply(&self, part: &Part, rows: Selection, limit: i64) -> Result<Selection> {
        let count = rows.len().min(limit.unsigned_abs() as usize);
        let kept = if limit < 0 { rows.len() - count..rows.len() } else { 0..count };
        if let Order::Logged = self {
            return Ok(if count == rows.len() { rows } else { rows.slice(part, kept) });
        }
        reserve(rows.len(), 48)?;
        let mut keyed: Vec<_> = rows.numbers(part).iter().map(|&row| (self.key(row as usize), row)).collect();
        if count < keyed.len() && count > 0 {
            keyed.select_nth_unstable(if limit < 0 { kept.start } else { kept.end });
        }
        keyed[kept.clone()].sort();
        Ok(Selection::Listed(keyed[kept].iter().map(|&(_, row)| row).collect()))
    }
}

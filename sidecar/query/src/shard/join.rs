//! An as-of join of one date of two tables, made where their rows lie. The answer is right if no other shard has any of
//! the same symbols, which is for the gateway to check.

use tickstack_kdb::{Symbol, Table, Value};
use tickstack_q::budget::reserve;
use tickstack_q::kernel::num::{Items, booleans};
use tickstack_q::kernel::simd::vectorised;
use tickstack_q::kernel::{compare, list};
use tickstack_q::sql::Moments;
use tickstack_q::{Columns, Evaluator, Result};

use super::symbolwise::{SymbolRows, Symbolwise};
use crate::gather::{concatenate, in_order, nulls};
use crate::piece::{ARRIVAL, Piece, longs_of, malformed};
use crate::request::{Item, Join, Scan};

pub(super) fn answer(
    evaluator: &mut Evaluator,
    (scan, join): (&Scan, &Join),
    left: &Symbolwise,
    right: &Symbolwise,
) -> Result<Vec<Item>> {
    let partner = |number: u32| right.names.find(left.names.name(number));
    let joined = |number: u32| Joined::new(scan, join, left.rows(number), partner(number).map(|it| right.rows(it)));
    let rows = |number: u32| left.count(number) + partner(number).map_or(0, |other| right.count(other));
    let mut items = left.each_share(evaluator, rows, |evaluator, numbers| {
        if let Some(query) = &join.by_symbol {
            return left.evaluate(evaluator, (query, numbers), joined);
        }
        let added = join.added.names().iter().filter(|name| !scan.columns.contains(name));
        let names = Vec::from_iter(scan.columns.iter().chain(added).filter(|name| ***name != *b"date").cloned());
        let each = numbers.iter().map(|&number| joined(number)).collect::<Result<Vec<_>>>()?;
        let column = |name: &Symbol| {
            concatenate(&Vec::from_iter(&each.iter().map(|rows| rows.get(name)).collect::<Result<Vec<_>>>()?))
        };
        let rows = Table::new(&names[..], names.iter().map(column).collect::<Result<Vec<_>>>()?)?;
        let arrivals = longs_of(&column(&Symbol::new(ARRIVAL))?).cloned().ok_or_else(malformed)?;
        let (date, is_by_sym) = left.date.ok_or_else(malformed)?;
        let pieces = vec![in_order(Piece { date, rows, arrivals, is_by_sym })?];
        Ok(Item { tables: vec![left.table_of(numbers.iter().copied())?], pieces })
    })?;
    let unasked = (0..right.names.len() as u32).filter(|&number| left.names.find(right.names.name(number)).is_none());
    items.push(Item { tables: vec![right.table_of(unasked)?], pieces: Vec::new() });
    Ok(items)
}

/// One symbol's rows of the result.
struct Joined<'a> {
    scan: &'a Scan,
    join: &'a Join,
    left: SymbolRows<'a>,
    right: Option<SymbolRows<'a>>,
    /// For each row on the left, the one in force on the right, or -1.
    positions: Vec<i64>,
    are_rising: bool,
}

impl<'a> Joined<'a> {
    fn new(scan: &'a Scan, join: &'a Join, left: SymbolRows<'a>, right: Option<SymbolRows<'a>>) -> Result<Joined<'a>> {
        let (moments, halves) = (left.get(b"time")?, right.as_ref().map(|it| it.halves(b"time")).transpose()?);
        let times = halves.iter().flatten().map(|half| longs_of(half).map(|times| &times[..]));
        let (moments, times) = (Items::<i64>::of(&moments)?, times.collect::<Option<Vec<_>>>().ok_or_else(malformed)?);
        reserve(left.len() + right.as_ref().map_or(0, SymbolRows::len) / size_of::<i64>(), size_of::<i64>())?;
        let (positions, are_rising) = match merge(&times, moments.as_slice()) {
            Some(positions) => (positions, true),
            None => (search(&times, moments.as_slice())?, false),
        };
        Ok(Joined { scan, join, left, right, positions, are_rising })
    }

    fn get(&self, name: &[u8]) -> Result<Value> {
        let Some(like) = self.join.added.column(name) else { return self.left.get(name) };
        let picked = match self.right.as_ref().map(|right| right.halves(name)).transpose()?.as_deref() {
            None => nulls(like, self.left.len())?,
            Some([head, tail]) if self.are_rising => {
                let count = head.count() as i64;
                let (early, late) = self.positions.split_at(self.positions.partition_point(|&row| row < count));
                let late = Vec::from_iter(late.iter().map(|row| row - count));
                concatenate(&[&list::pick(head, early)?, &list::pick(tail, &late)?])?
            }
            Some(halves) => list::pick(&concatenate(&Vec::from_iter(halves))?, &self.positions)?,
        };
        if self.scan.columns.iter().any(|own| **own == *name) && self.positions.contains(&-1) {
            let hits = booleans(self.positions.iter().map(|&row| row >= 0));
            return compare::choose(&hits, &picked, &self.left.get(name)?);
        }
        Ok(picked)
    }
}

impl Columns for Joined<'_> {
    fn column(&self, name: &[u8]) -> Option<Result<Value>> {
        Some(self.get(name))
    }
}

/// For each moment, the last of `times`, end to end, that is not after it. `None` if either ever falls.
fn merge(times: &[&[i64]], moments: &[i64]) -> Option<Vec<i64>> {
    /// Each is checked and then searched while it is in the cache.
    const CHUNK: usize = 2048;
    /// A search of a fixed length takes no branch.
    const WINDOW: usize = 32;
    #[inline(always)]
    fn rises(times: &[i64]) -> bool {
        let mut falls = 0;
        for (time, next) in times.iter().zip(times.get(1..).unwrap_or_default()) {
            falls += usize::from(time > next);
        }
        falls == 0
    }
    vectorised(
        #[inline(always)]
        || {
            let (mut positions, mut before, mut latest) = (Vec::with_capacity(moments.len()), 0, i64::MIN);
            rises(moments).then_some(())?;
            for chunk in times.iter().flat_map(|half| half.chunks(CHUNK)) {
                (chunk[0] >= latest && rises(chunk)).then_some(())?;
                latest = chunk[chunk.len() - 1];
                let mut seen = 0;
                for &moment in moments[positions.len()..].iter().take_while(|&&moment| moment < latest) {
                    seen += match chunk[seen..].first_chunk::<WINDOW>().filter(|window| window[WINDOW - 1] > moment) {
                        Some(window) => window.partition_point(|&time| time <= moment),
                        None => chunk[seen..].partition_point(|&time| time <= moment),
                    };
                    positions.push(before + seen as i64 - 1);
                }
                before += chunk.len() as i64;
            }
            positions.resize(moments.len(), before - 1);
            Some(positions)
        },
    )
}

/// The same, in any order.
fn search(times: &[&[i64]], moments: &[i64]) -> Result<Vec<i64>> {
    let moments = Moments::new(&vec![0; moments.len()], moments, 1)?;
    let mut search = moments.search();
    for (row, &time) in times.iter().copied().flatten().enumerate() {
        search.offer(0, time, row, |row, other| row > other);
    }
    Ok(search.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_finds_what_a_search_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (span, counts) = (rng.i64(1..20_000), [rng.usize(..6000), rng.usize(..600)]);
            let [mut times, moments] = counts.map(|count| {
                let mut times = Vec::from_iter((0..count).map(|_| rng.i64(0..span)));
                times.sort_unstable();
                times
            });
            let (head, tail) = times.split_at(rng.usize(..=times.len()));
            assert_eq!(merge(&[head, tail], &moments), Some(search(&[&times], &moments).unwrap()));
            if times.len() > 2048 {
                times[2048] = -1;
                assert_eq!(merge(&[&times], &moments), None);
            }
        }
    }
}

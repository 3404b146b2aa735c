//! The order that one process would hold the rows of some pieces in: by date; then, within a date that the stack has
//! closed, by `sym`; then by arrival. The rows of a date that was imported or is mounted keep their source's order,
//! which their arrival numbers give.

use std::hint::select_unpredictable;
use std::ops::Range;

use tickstack_kdb::{Buffer, Date, Symbols};
use tickstack_q::budget::reserve;
use tickstack_q::kernel::sort;
use tickstack_q::{Error, Result};

use crate::gather::join_symbols;
use crate::piece::{Piece, malformed, runs_of, sym_of};

/// How to put rows in order. They are numbered through all the pieces, end to end.
#[derive(Debug, PartialEq)]
pub(crate) enum Reorder {
    None,
    Spans(Vec<Range<usize>>),
    Rows(Vec<u32>),
}

/// Sorts as rows lie in their table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    /// Counts the dates, and the symbols within one that they order.
    section: u32,
    arrival: i64,
    /// Among the rows of all the pieces, end to end.
    pub row: u32,
}

fn count_rows(pieces: &[Piece]) -> Result<usize> {
    let count = pieces.iter().map(Piece::len).sum();
    u32::try_from(count)
        .map(|_| count)
        .map_err(|_| Error::new("limit", "a query can gather at most 4,294,967,295 rows"))
}

/// The place of each row of `pieces`, which must be in order of date.
pub(crate) fn places(pieces: &[Piece]) -> Result<Vec<Place>> {
    let count = count_rows(pieces)?;
    reserve(count, 2 * size_of::<Place>())?;
    let (mut places, mut sections) = (Vec::with_capacity(count), 0);
    for day in pieces.chunk_by(|piece, next| piece.date == next.date) {
        let start = places.len();
        for piece in day {
            let rows = piece.arrivals.iter().zip(places.len() as u32..u32::MAX);
            places.extend(rows.map(|(&arrival, row)| Place { section: sections, arrival, row }));
        }
        sections += 1;
        if day.iter().any(|piece| piece.is_by_sym != day[0].is_by_sym) {
            return Err(malformed());
        } else if day[0].is_by_sym {
            let syms = join_symbols(&day.iter().map(|piece| sym_of(&piece.rows)).collect::<Result<Vec<_>>>()?);
            let ranks = ranks(&syms);
            let rows = places[start..].iter_mut().zip(syms.codes().iter());
            rows.for_each(|(place, &code)| place.section += ranks[code as usize]);
            sections += ranks.len() as u32;
        }
    }
    Ok(places)
}

/// For each code, where its name comes in order.
pub(crate) fn ranks(symbols: &Symbols) -> Vec<u32> {
    let mut codes = Vec::from_iter(0..symbols.domain().len() as u32);
    codes.sort_by(|&code, &other| symbols.domain().compare(code, other));
    let mut ranks = vec![0; codes.len()];
    (0..).zip(codes).for_each(|(rank, code)| ranks[code as usize] = rank);
    ranks
}

/// `pieces` must be in order of date.
pub(crate) fn order(pieces: &[Piece]) -> Result<Reorder> {
    let count = count_rows(pieces)?;
    if pieces.iter().all(|piece| !piece.is_by_sym && piece.arrivals.is_sorted()) {
        let follow_on = pieces
            .iter()
            .filter(|piece| piece.len() > 0)
            .is_sorted_by(|one, next| (one.date, one.arrivals.last()) <= (next.date, next.arrivals.first()));
        if follow_on {
            return Ok(Reorder::None);
        } else if pieces.iter().all(|piece| piece.date == pieces[0].date) {
            return reserve(count, 24).map(|()| Reorder::Rows(merge(pieces, 0).1));
        }
    } else if let [piece @ Piece { is_by_sym: false, .. }] = pieces {
        let mut order = sort::unsorted(count)?;
        return sort::sort_by_keys(&mut order, &piece.arrivals).map(|()| Reorder::Rows(order));
    } else if let Some(order) = by_runs(pieces)? {
        return Ok(order);
    }
    by_places(pieces)
}

/// An hdb gives each symbol's rows together and in order, so only those runs need sorting. `None` unless all are such.
fn by_runs(pieces: &[Piece]) -> Result<Option<Reorder>> {
    struct Run<'a> {
        section: (Date, &'a [u8]),
        arrivals: &'a [i64],
        first_row: usize,
    }
    let (mut runs, mut first_row) = (Vec::new(), 0);
    for piece in pieces {
        let Some(syms) = piece.is_by_sym.then(|| sym_of(&piece.rows)).transpose()? else { return Ok(None) };
        let Some(own) = runs_of(syms).filter(|_| syms.len() == piece.len()) else { return Ok(None) };
        reserve(runs.len() + own.len(), 2 * size_of::<Run>())?;
        let mut rest = &piece.arrivals[..];
        for (code, len) in own {
            let arrivals;
            (arrivals, rest) = rest.split_at(len);
            runs.push(Run { section: (piece.date, syms.domain().name(code)), arrivals, first_row });
            first_row += len;
        }
    }
    runs.sort_by_key(|run| (run.section, run.arrivals[0]));
    let are_apart =
        runs.is_sorted_by(|one, next| one.section != next.section || one.arrivals.last() < next.arrivals.first());
    if !are_apart || !runs.iter().all(|run| run.arrivals.is_sorted()) {
        return Ok(None);
    } else if runs.is_sorted_by_key(|run| run.first_row) {
        return Ok(Some(Reorder::None));
    }
    Ok(Some(Reorder::Spans(runs.iter().map(|run| run.first_row..run.first_row + run.arrivals.len()).collect())))
}

fn by_places(pieces: &[Piece]) -> Result<Reorder> {
    let places = places(pieces)?;
    if places.is_sorted() {
        return Ok(Reorder::None);
    }
    let mut order = sort::unsorted(places.len())?;
    let sort_by =
        |key: fn(&Place) -> i64, order: &mut [u32]| sort::sort_by_keys(order, &Vec::from_iter(places.iter().map(key)));
    // On a closed date, each symbol's rows mostly come from one piece, and so are in order already.
    sort_by(|place| place.section.into(), &mut order)?;
    if !order.is_sorted_by_key(|&row| places[row as usize]) {
        sort_by(|place| place.arrival, &mut order)?;
        sort_by(|place| place.section.into(), &mut order)?;
    }
    Ok(Reorder::Rows(order))
}

/// Merges pieces that are each in order of arrival, and gives the arrivals and their rows, counted from `first`.
fn merge(pieces: &[Piece], first: u32) -> (Buffer<i64>, Vec<u32>) {
    if let [piece] = pieces {
        return (piece.arrivals.clone(), (first..first + piece.len() as u32).collect());
    }
    let (left, right) = pieces.split_at(pieces.len() / 2);
    let (left, left_rows) = merge(left, first);
    let (right, right_rows) = merge(right, first + left.len() as u32);
    let (left, right) = (&left[..], &right[..]);
    let (mut arrivals, mut rows) = (vec![0; left.len() + right.len()], vec![0; left.len() + right.len()]);
    let (mut i, mut j) = (0, 0);
    while i < left.len() && j < right.len() {
        // Which shard comes next cannot be predicted, so there is no branch on it.
        let is_left = left[i] <= right[j];
        (arrivals[i + j], rows[i + j]) =
            select_unpredictable(is_left, (left[i], left_rows[i]), (right[j], right_rows[j]));
        (i, j) = (i + usize::from(is_left), j + usize::from(!is_left));
    }
    let (rest, rest_rows) =
        if i < left.len() { (&left[i..], &left_rows[i..]) } else { (&right[j..], &right_rows[j..]) };
    arrivals[i + j..].copy_from_slice(rest);
    rows[i + j..].copy_from_slice(rest_rows);
    (arrivals.into(), rows)
}

#[cfg(test)]
mod tests {
    use tickstack_kdb::{Table, Value};

    use super::*;

    fn rows(order: Reorder, count: usize) -> Vec<u32> {
        match order {
            Reorder::None => (0..count as u32).collect(),
            Reorder::Spans(spans) => spans.into_iter().flatten().map(|row| row as u32).collect(),
            Reorder::Rows(rows) => rows,
        }
    }

    #[test]
    fn sorting_runs_gives_what_sorting_rows_does_or_declines() {
        let (mut rng, mut outcomes) = (fastrand::Rng::with_seed(1), [0; 3]);
        for _ in 0..500 {
            let mut piece = |date| {
                let (mut syms, mut arrivals) = (Vec::new(), Vec::new());
                for _ in 0..rng.usize(..3) {
                    let (sym, first, len) = (["", "A", "AB", "B"][rng.usize(..4)], rng.i64(0..200), rng.i64(20..40));
                    syms.extend((0..len).map(|_| sym));
                    arrivals.extend(first..first + len);
                }
                let rows = Table::from_columns([("sym", Value::symbols(syms))]).unwrap();
                Piece { date: Date(date), rows, arrivals: arrivals.into(), is_by_sym: true }
            };
            let pieces = [1, 1, 2].map(&mut piece);
            let (count, found) = (count_rows(&pieces).unwrap(), by_runs(&pieces).unwrap());
            outcomes[found.as_ref().map_or(0, |order| 1 + usize::from(*order == Reorder::None))] += 1;
            if let Some(found) = found {
                assert_eq!(rows(found, count), rows(by_places(&pieces).unwrap(), count));
            }
        }
        assert!(outcomes.iter().all(|&count| count > 10), "{outcomes:?}");
    }
}

//! Puts pieces into the order that one process would hold their rows in: by date; then, within a date that
//! the stack has closed, by `sym`; then by arrival. The rows of a date that was imported or is mounted keep their
//! source's order, which their arrival numbers give.

use std::hint::select_unpredictable;
use std::sync::Arc;

use bytemuck::Pod;
use tickstack_kdb::{Buffer, Data, Kind, List, Symbol, Symbols, Table, Value, Vector, match_data};
use tickstack_q::budget::reserve;
use tickstack_q::kernel::{join, list, sort};
use tickstack_q::{Error, Result};

use crate::piece::{Piece, malformed, sym_of, symbols_of};

/// Sorts as rows lie in their table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    /// Counts the dates, and the symbols within one that they order.
    section: u32,
    arrival: i64,
    /// Among the rows of all the pieces, end to end.
    pub row: u32,
}

/// The place of each row of `pieces`, which must be in order of date.
pub(crate) fn places(pieces: &[Piece]) -> Result<Vec<Place>> {
    let count = pieces.iter().map(Piece::len).sum();
    u32::try_from(count).map_err(|_| Error::new("limit", "a query can gather at most 4,294,967,295 rows"))?;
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

/// The rows of `pieces`, which must be in order of date, as they lie in the table; `None` if they already do.
pub(crate) fn order(pieces: &[Piece]) -> Result<Option<Vec<u32>>> {
    let count: usize = pieces.iter().map(Piece::len).sum();
    if u32::try_from(count).is_ok() && pieces.iter().all(|piece| !piece.is_by_sym && piece.arrivals.is_sorted()) {
        let follow_on = pieces
            .iter()
            .filter(|piece| piece.len() > 0)
            .is_sorted_by(|one, next| (one.date, one.arrivals.last()) <= (next.date, next.arrivals.first()));
        if follow_on {
            return Ok(None);
        } else if pieces.iter().all(|piece| piece.date == pieces[0].date) {
            return reserve(count, 24).map(|()| Some(merge(pieces, 0).1));
        }
    }
    let places = places(pieces)?;
    if places.is_sorted() {
        return Ok(None);
    }
    let mut order = sort::unsorted(count)?;
    let sort_by =
        |key: fn(&Place) -> i64, order: &mut [u32]| sort::sort_by_keys(order, &Vec::from_iter(places.iter().map(key)));
    // On a closed date, each symbol's rows mostly come from one piece, and so are in order already.
    sort_by(|place| place.section.into(), &mut order)?;
    if !order.is_sorted_by_key(|&row| places[row as usize]) {
        sort_by(|place| place.arrival, &mut order)?;
        sort_by(|place| place.section.into(), &mut order)?;
    }
    Ok(Some(order))
}

/// The piece's rows in their table's order.
pub(crate) fn in_order(piece: Piece) -> Result<Piece> {
    let order = if piece.is_by_sym || piece.arrivals.is_sorted() {
        order(std::slice::from_ref(&piece))?
    } else {
        let mut order = sort::unsorted(piece.len())?;
        sort::sort_by_keys(&mut order, &piece.arrivals)?;
        Some(order)
    };
    let Some(order) = order else { return Ok(piece) };
    let arrivals = &piece.arrivals[..];
    let arrivals = order.iter().map(|&row| arrivals[row as usize]).collect();
    Ok(Piece { rows: take_rows(&piece.rows, &order)?, arrivals, ..piece })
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

/// The named columns of all the rows, in order.
pub(crate) fn gather(names: &[Symbol], mut pieces: Vec<Piece>) -> Result<Table> {
    pieces.sort_by_key(|piece| piece.date);
    let order = order(&pieces)?;
    let column = |name: &Symbol| match (column_of(name, &pieces)?, &order) {
        (column, Some(order)) if **name != *b"date" => take(&column, order),
        (column, _) => Ok(column),
    };
    Ok(Table::new(names, names.iter().map(column).collect::<Result<Vec<_>>>()?)?)
}

/// The named columns of the pieces, end to end.
pub(crate) fn stack(names: &[Symbol], pieces: &[Piece]) -> Result<Table> {
    Ok(Table::new(names, names.iter().map(|name| column_of(name, pieces)).collect::<Result<Vec<_>>>()?)?)
}

fn column_of(name: &[u8], pieces: &[Piece]) -> Result<Value> {
    if name == b"date" {
        let count = pieces.iter().map(Piece::len).sum();
        reserve(count, size_of::<i32>())?;
        let mut dates = Vec::with_capacity(count);
        pieces.iter().for_each(|piece| dates.resize(dates.len() + piece.len(), piece.date.0));
        return Ok(Value::vector(Kind::Date, dates));
    }
    let parts = pieces.iter().map(|piece| piece.rows.column(name).filter(|column| column.count() == piece.len()));
    concatenate(&parts.collect::<Option<Vec<_>>>().ok_or_else(malformed)?)
}

/// Tables with the same columns, end to end.
pub(crate) fn concatenate_tables(tables: &[&Table]) -> Result<Table> {
    let first = tables.first().filter(|first| tables.iter().all(|table| table.names() == first.names()));
    let names = first.ok_or_else(malformed)?.names();
    let column = |index| concatenate(&tables.iter().map(|table| &table.columns()[index]).collect::<Vec<_>>());
    Ok(Table::new(names.clone(), (0..names.len()).map(column).collect::<Result<Vec<_>>>()?)?)
}

/// Never appends to a part: that would claim the room after it, which an rdb is about to fill.
pub(crate) fn concatenate(parts: &[&Value]) -> Result<Value> {
    fn fixed<T: Pod>(_: &[T], parts: &[&Vector]) -> Vec<T> {
        let slices: Vec<&[T]> = parts.iter().filter_map(|part| part.data().bytes().map(bytemuck::cast_slice)).collect();
        slices.concat()
    }
    let [first, rest @ ..] = parts else { return Err(malformed()) };
    if rest.is_empty() {
        return Ok(Value::clone(first));
    }
    let vectors = parts.iter().map(|part| part.as_vector().filter(|_| part.type_code() == first.type_code()));
    let Some(vectors) = vectors.collect::<Option<Vec<_>>>() else {
        let mut joined = match first {
            Value::List(first) => first.take(0..first.len()).into(),
            _ => Value::clone(first),
        };
        return rest.iter().try_for_each(|part| join::join_onto(&mut joined, part)).map(|()| joined);
    };
    let kind = vectors[0].kind();
    reserve(parts.iter().map(|part| part.count()).sum(), kind.width().unwrap_or(size_of::<u32>()))?;
    let data: Data = match_data!(
        vectors[0].data(),
        buffer => fixed(buffer, &vectors).into(),
        _ => join_symbols(&parts.iter().filter_map(|part| symbols_of(part)).collect::<Vec<_>>()).into(),
    );
    Ok(Value::vector(kind, data))
}

fn join_symbols(parts: &[&Symbols]) -> Symbols {
    let (count, first) = (parts.iter().map(|part| part.len()).sum(), parts[0].domain());
    // Adding to a domain copies it, which is not worth it for a few rows.
    let is_kept = count >= first.len() || parts.iter().all(|part| Arc::ptr_eq(part.domain(), first));
    let (mut domain, mut codes) = (if is_kept { first.clone() } else { Arc::default() }, Vec::with_capacity(count));
    for part in parts {
        if is_kept && Arc::ptr_eq(part.domain(), first) {
            codes.extend_from_slice(part.codes());
        } else if part.len() < part.domain().len() {
            codes.extend(part.iter().map(|name| domain.intern(name)));
        } else {
            let translated = domain.take_in(part.domain());
            codes.extend(part.codes().iter().map(|&code| translated[code as usize]));
        }
    }
    Symbols::new(codes, domain)
}

/// The items of a column at `rows`, which must all be in range.
pub(crate) fn take(column: &Value, rows: &[u32]) -> Result<Value> {
    match column {
        Value::Vector(vector) => {
            reserve(rows.len(), vector.kind().width().unwrap_or(size_of::<u32>()))?;
            Ok(vector.take(rows.iter().map(|&row| row as usize)).into())
        }
        _ => list::pick(column, &list::indices(rows.len(), |index| rows[index].into())?),
    }
}

pub(crate) fn take_rows(table: &Table, rows: &[u32]) -> Result<Table> {
    let columns = table.columns().iter().map(|column| take(column, rows));
    Ok(Table::new(table.names().clone(), columns.collect::<Result<Vec<_>>>()?)?)
}

/// A column of `count` nulls that is like `column`.
pub(crate) fn nulls(column: &Value, count: usize) -> Result<Value> {
    match list::null_item(column) {
        Value::Vector(empty) => Ok(List::from_flat(empty, vec![0; count + 1].into()).into()),
        null => list::repeat(&null, count),
    }
}

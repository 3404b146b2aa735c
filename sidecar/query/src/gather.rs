//! Makes one table of pieces.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use tickstack_kdb::{Data, Kind, List, Symbol, Symbols, Table, Value, Vector, match_data};
use tickstack_q::Result;
use tickstack_q::budget::reserve;
use tickstack_q::kernel::{join, list};

use crate::piece::{Piece, longs_of, malformed, symbols_of};
use crate::row_order::{Reorder, order};

/// The piece's rows in their table's order.
pub(crate) fn in_order(piece: Piece) -> Result<Piece> {
    let order = order(std::slice::from_ref(&piece))?;
    let columns = piece.rows.columns().iter().map(|column| reordered(column, &order));
    let rows = Table::new(piece.rows.names().clone(), columns.collect::<Result<Vec<_>>>()?)?;
    let arrivals = reordered(&Value::vector(Kind::Long, piece.arrivals), &order)?;
    Ok(Piece { rows, arrivals: longs_of(&arrivals).ok_or_else(malformed)?.clone(), ..piece })
}

fn reordered(column: &Value, order: &Reorder) -> Result<Value> {
    fn pick<T: Pod>(items: &[T], spans: &[Range<usize>]) -> Vec<T> {
        Vec::from_iter(spans.iter().map(|span| &items[span.clone()])).concat()
    }
    match (order, column) {
        (Reorder::None, _) => Ok(column.clone()),
        (Reorder::Rows(rows), _) => take(column, rows),
        (Reorder::Spans(spans), Value::Vector(vector)) => {
            reserve(vector.len(), vector.kind().width().unwrap_or(size_of::<u32>()))?;
            let data: Data = match_data!(
                vector.data(),
                buffer => pick(buffer, spans).into(),
                symbols => Symbols::new(pick(symbols.codes(), spans), symbols.domain().clone()).into(),
            );
            Ok(Value::vector(vector.kind(), data))
        }
        (Reorder::Spans(spans), _) => {
            take(column, &Vec::from_iter(spans.iter().cloned().flatten().map(|row| row as u32)))
        }
    }
}

/// The named columns of all the rows, in order.
pub(crate) fn gather(names: &[Symbol], mut pieces: Vec<Piece>) -> Result<Table> {
    pieces.sort_by_key(|piece| piece.date);
    let order = order(&pieces)?;
    let column =
        |name: &Symbol| reordered(&column_of(name, &pieces)?, if **name == *b"date" { &Reorder::None } else { &order });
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

pub(crate) fn join_symbols(parts: &[&Symbols]) -> Symbols {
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

//! A shard's side of a query that treats each symbol apart. The answer is right if no other shard has any of the same
//! symbols, which is for the gateway to check.

use foldhash::HashSet;
use tickstack_kdb::{Date, Symbol, Symbols, Table, Value, Vector};
use tickstack_q::kernel::num::Items;
use tickstack_q::kernel::table;
use tickstack_q::{Evaluator, Query, Result};

use super::filter::Filter;
use super::rows;
use super::symbolwise::Symbolwise;
use crate::gather::gather;
use crate::piece::{ARRIVAL, Piece, longs_of, malformed, sym_of};
use crate::plan::is_by_sym_alone;
use crate::request::{Item, Scan};

/// `later` holds the rest of the shard's rows.
pub(super) fn answer(
    evaluator: &mut Evaluator,
    scan: &Scan,
    filters: &[Filter],
    later: Vec<Piece>,
    query: &Query,
) -> Result<Vec<Item>> {
    if !is_by_sym_alone(query)? {
        return Ok(Vec::from_iter(on_gathered(evaluator, scan, filters, later, query)?));
    }
    let all = Symbolwise::new(evaluator, scan, filters, later)?;
    let work = |evaluator: &mut Evaluator, numbers: &[u32]| {
        all.evaluate(evaluator, (query, numbers), |number| Ok(all.rows(number)))
    };
    all.each_share(evaluator, |number| all.count(number), work)
}

fn named(like: &Symbols, codes: Vec<u32>) -> Value {
    Vector::from(Symbols::new(codes, like.domain().clone())).into()
}

fn on_gathered(
    evaluator: &mut Evaluator,
    scan: &Scan,
    filters: &[Filter],
    mut pieces: Vec<Piece>,
    query: &Query,
) -> Result<Option<Item>> {
    let (mut names, groups) = (scan.columns.clone(), query.keys()?.is_some());
    pieces.extend(rows::all(evaluator, scan, filters)?);
    if pieces.is_empty() {
        return Ok(None);
    } else if !groups {
        pieces.iter_mut().try_for_each(Piece::number)?;
        names.extend(["date", ARRIVAL].map(Symbol::new).into_iter().filter(|name| !scan.columns.contains(name)));
    }
    let by_sym: HashSet<Date> = pieces.iter().filter(|piece| piece.is_by_sym).map(|piece| piece.date).collect();
    let rows = gather(&names, pieces)?;
    let symbols = Table::from_columns([("sym", in_use(sym_of(&rows)?))])?;
    let result = evaluator.select(&rows.into(), query)?;
    Ok(Some(match table::as_keyed(&result) {
        Some((keys, values)) => Item { tables: vec![symbols, keys.clone(), values.clone()], pieces: Vec::new() },
        None => Item { tables: vec![symbols], pieces: by_date(&table::unkey(&result)?, &by_sym)? },
    }))
}

fn in_use(symbols: &Symbols) -> Value {
    let mut flags = vec![0; symbols.domain().len()];
    symbols.codes().iter().for_each(|&code| flags[code as usize] = 1);
    named(symbols, memchr::memchr_iter(1, &flags).map(|code| code as u32).collect())
}

fn by_date(rows: &Table, by_sym: &HashSet<Date>) -> Result<Vec<Piece>> {
    let (dates, arrivals) =
        (Items::<i32>::of(table::column(rows, b"date")?)?, table::column(rows, ARRIVAL.as_bytes())?);
    let (arrivals, rest) =
        (longs_of(arrivals).ok_or_else(malformed)?, table::without(rows, &["date", ARRIVAL].map(Symbol::new))?);
    let mut end = 0;
    let piece = |day: &[i32]| {
        let range = end..end + day.len();
        end = range.end;
        let (date, rows) = (Date(day[0]), rest.slice(range.clone()));
        Piece { date, rows, arrivals: arrivals.slice(range), is_by_sym: by_sym.contains(&date) }
    };
    Ok(dates.as_slice().chunk_by(|date, next| date == next).map(piece).collect())
}

//! A shard's side of a query that treats each symbol apart. The answer is right if no other shard has any of the same
//! symbols, which is for the gateway to check.

use std::sync::atomic::Ordering;

use tickstack_kdb::{Date, Kind, Symbol, Symbols, Table, Value, Vector};
use tickstack_q::kernel::list::Collector;
use tickstack_q::kernel::num::Items;
use tickstack_q::kernel::table;
use tickstack_q::sql::Clause;
use tickstack_q::{Evaluator, Query, Result};

use super::block::{Block, prepare};
use super::by_symbol::Run;
use super::filter::Filter;
use super::order::Order;
use super::rows;
use super::selection::Selection;
use super::threads::{self, CORES};
use crate::gather::gather;
use crate::piece::{Piece, longs_of, malformed, sym_of};
use crate::request::{Item, Scan};

/// A thread is worth starting for this many chunks' worth of rows.
const CHUNKS_PER_THREAD: usize = 4;
/// Carries arrival numbers through a query. No column can have this name.
const ARRIVAL: &str = "#arrival";

/// Whether the query needs only each symbol's own rows in order, and not the order among symbols.
pub(super) fn is_by_sym_alone(query: &Query) -> Result<bool> {
    Ok(query.constraints.is_empty() && query.keys()?.is_some_and(|keys| keys.trees == [Value::symbol("sym")]))
}

pub(super) fn answer(evaluator: &mut Evaluator, scan: &Scan, filters: &[Filter], query: &Query) -> Result<Vec<Item>> {
    if let [filter] = filters
        && is_by_sym_alone(query)?
        && let (Some(runs), Order::Logged) = (filter.whole_runs(), Order::of(filter.part, false)?)
    {
        let rows: usize = runs.iter().map(|run| run.places.len()).sum();
        filter.rows_read.store(rows, Ordering::Relaxed);
        let (share_rows, mut seen) = (rows.div_ceil(*CORES).max(CHUNKS_PER_THREAD * filter.part.index.chunk_rows), 0);
        let shares = runs.chunk_by(|run, _| {
            seen += run.places.len();
            let has_room = seen < share_rows;
            seen *= usize::from(has_room);
            has_room
        });
        let work = |evaluator: &mut Evaluator, runs: &&[Run]| on_runs(evaluator, filter, runs, query);
        return threads::each(evaluator, *CORES, &shares.collect::<Vec<_>>(), work);
    }
    Ok(Vec::from_iter(on_gathered(evaluator, scan, filters, query)?))
}

/// Where the index gives each symbol's rows whole and in order, nothing need be gathered or grouped.
fn on_runs(evaluator: &mut Evaluator, filter: &Filter, runs: &[Run], query: &Query) -> Result<Item> {
    let (part, columns) = (filter.part, Clause::new(&query.columns)?);
    let expressions = columns.trees.iter().map(|tree| prepare(tree, part)).collect::<Result<Vec<_>>>()?;
    let mut results: Vec<Collector> = expressions.iter().map(|_| Collector::default()).collect();
    for run in runs {
        let rows = Selection::Runs(vec![run.clone()]);
        let block = Block::new(part, &rows);
        for (expression, results) in expressions.iter().zip(&mut results) {
            results.push(evaluator.evaluate(expression, &block)?)?;
        }
    }
    let symbols = named(sym_of(&part.rows)?, runs.iter().map(|run| run.code).collect());
    let keys = table::unkey(&Clause::new(&query.by)?.assemble(vec![symbols.clone()])?)?;
    let values = table::unkey(&columns.assemble(results.into_iter().map(Collector::finish).collect())?)?;
    Ok(Item { tables: vec![Table::from_columns([("sym", symbols)])?, keys, values], pieces: Vec::new() })
}

fn named(like: &Symbols, codes: Vec<u32>) -> Value {
    Vector::from(Symbols::new(codes, like.domain().clone())).into()
}

fn on_gathered(evaluator: &mut Evaluator, scan: &Scan, filters: &[Filter], query: &Query) -> Result<Option<Item>> {
    let (mut pieces, mut names, groups) =
        (rows::all(evaluator, scan, filters)?, scan.columns.clone(), query.keys()?.is_some());
    if pieces.is_empty() {
        return Ok(None);
    } else if !groups {
        for piece in &mut pieces {
            let arrivals = Value::vector(Kind::Long, piece.arrivals.clone());
            piece.rows = table::with_column(&piece.rows, &Symbol::new(ARRIVAL), arrivals)?;
        }
        names.extend(["date", ARRIVAL].map(Symbol::new).into_iter().filter(|name| !scan.columns.contains(name)));
    }
    let rows = gather(&names, pieces, scan.open)?;
    let symbols = Table::from_columns([("sym", in_use(sym_of(&rows)?))])?;
    let result = evaluator.select(&rows.into(), query)?;
    Ok(Some(match table::as_keyed(&result) {
        Some((keys, values)) => Item { tables: vec![symbols, keys.clone(), values.clone()], pieces: Vec::new() },
        None => Item { tables: vec![symbols], pieces: by_date(&table::unkey(&result)?)? },
    }))
}

fn in_use(symbols: &Symbols) -> Value {
    let mut flags = vec![0; symbols.domain().len()];
    symbols.codes().iter().for_each(|&code| flags[code as usize] = 1);
    named(symbols, memchr::memchr_iter(1, &flags).map(|code| code as u32).collect())
}

fn by_date(rows: &Table) -> Result<Vec<Piece>> {
    let (dates, arrivals) =
        (Items::<i32>::of(table::column(rows, b"date")?)?, table::column(rows, ARRIVAL.as_bytes())?);
    let (arrivals, rest) =
        (longs_of(arrivals).ok_or_else(malformed)?, table::without(rows, &["date", ARRIVAL].map(Symbol::new))?);
    let mut end = 0;
    let piece = |day: &[i32]| {
        let range = end..end + day.len();
        end = range.end;
        Piece { date: Date(day[0]), rows: rest.slice(range.clone()), arrivals: arrivals.slice(range) }
    };
    Ok(dates.as_slice().chunk_by(|date, next| date == next).map(piece).collect())
}

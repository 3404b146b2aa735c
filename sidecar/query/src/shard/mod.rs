//! A shard's side of a query. `filter` finds the rows, with the `index`, and gives them out a `block` at a time.

mod as_of;
mod block;
mod by_symbol;
mod filter;
mod groups;
mod index;
mod order;
mod per_symbol;
mod rows;
mod selection;
mod summary;
mod threads;
mod time;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tickstack_kdb::{Buffer, Date, Kind, Symbol, Table, Value};
use tickstack_q::budget::{reserve, size_in_bytes};
use tickstack_q::{Budget, Error, Evaluator, NoHost, Result, Session};

pub use self::by_symbol::Room;
use self::filter::{Access, Candidates, Filter};
pub use self::index::Index;
use self::selection::Selection;
use self::summary::Summary;
use self::threads::CORES;
use crate::piece::Piece;
use crate::request::{Answer, Effort, Item, Request, Scan, Work};

/// One date of one table on one shard, in the log's order. That is arrival order only while there is one router.
#[derive(Clone)]
pub struct Part {
    pub date: Date,
    pub rows: Table,
    pub arrivals: Buffer<i64>,
    pub index: Arc<Index>,
}

impl Part {
    fn len(&self) -> usize {
        self.arrivals.len()
    }

    /// The columns that a scan asks for, at some rows.
    fn piece(&self, scan: &Scan, rows: &Selection) -> Result<Piece> {
        let mut names: Vec<Symbol> = scan.columns.iter().filter(|name| ***name != *b"date").cloned().collect();
        names.extend(Some(Symbol::new("sym")).filter(|sym| self.date < scan.open && !names.contains(sym)));
        let column = |name: &Symbol| {
            let number = self.rows.names().iter().position(|known| known == name);
            rows.column(self, number.ok_or_else(|| Error::unknown(name))?)
        };
        let columns = names.iter().map(column).collect::<Result<Vec<_>>>()?;
        Ok(Piece { date: self.date, rows: Table::new(names, columns)?, arrivals: rows.arrivals(self) })
    }
}

/// A snapshot of what one shard holds: each table's parts, oldest first.
pub struct Shard {
    pub tables: Vec<(Symbol, Vec<Part>)>,
}

impl Shard {
    /// `open` is the stack's open date, which this shard may not have reached.
    pub fn answer(&self, request: &Value, open: Date, budget: &Budget) -> Result<Value> {
        Session::default().with_evaluator(&NoHost, budget.clone(), |evaluator| {
            match Request::from_value(request, open)? {
                Request::Dates => {
                    let parts = self.tables.iter().flat_map(|(_, parts)| parts);
                    Ok(Value::vector(Kind::Date, parts.map(|part| part.date.0).collect::<Vec<_>>()))
                }
                Request::Count(table) => {
                    Ok(Value::long(self.parts(&table)?.iter().map(|part| part.len() as i64).sum()))
                }
                Request::Scan(scan) => {
                    let answer = run(evaluator, &scan, self.parts(&scan.table)?)?.to_value();
                    // Whole columns are shared until now, but a message copies them.
                    reserve(size_in_bytes(&answer), 1).map(|()| answer)
                }
            }
        })
    }

    fn parts(&self, table: &Symbol) -> Result<&[Part]> {
        let found = self.tables.iter().find(|(name, _)| name == table);
        found.map(|(_, parts)| &parts[..]).ok_or_else(|| Error::unknown(table))
    }
}

fn run(evaluator: &mut Evaluator, scan: &Scan, parts: &[Part]) -> Result<Answer> {
    let access = match &scan.work {
        Work::Summary { keys, .. } if keys.contains(&Value::symbol("sym")) => Access::BySymbol,
        Work::Summary { .. } => Access::Any,
        Work::AsOf(_) => Access::BySymbol,
        Work::PerSymbol(query) if per_symbol::is_by_sym_alone(query)? => Access::BySymbol,
        _ => Access::Logged,
    };
    let reads_columns = match &scan.work {
        Work::Summary { keys, folds, first, last } => {
            let is_by_sym = keys.contains(&Value::symbol("sym"));
            keys.len() > usize::from(is_by_sym)
                || folds.iter().any(|(_, args)| !args.is_empty())
                || (*first || *last) && !is_by_sym
        }
        Work::Rows | Work::Limit(_) => false,
        _ => true,
    };
    let mut filters = Vec::new();
    for part in parts.iter().filter(|part| part.len() > 0) {
        u32::try_from(part.len())
            .map_err(|_| Error::new("limit", "a shard has too many rows of one date; add shards"))?;
        let symbols = if let Work::AsOf(moments) = &scan.work { Some(as_of::symbols(part, moments)?) } else { None };
        filters.extend(Filter::new(evaluator, part, &scan.constraints, symbols, access, reads_columns)?);
    }
    let of_pieces = |pieces| vec![Item { tables: Vec::new(), pieces }];
    let items = match &scan.work {
        Work::Rows => of_pieces(rows::all(evaluator, scan, &filters)?),
        Work::Limit(limit) => of_pieces(rows::limited(evaluator, scan, &filters, *limit)?),
        Work::Top { count, key, highest } => of_pieces(rows::top(evaluator, scan, &filters, *count, key, *highest)?),
        Work::PerSymbol(query) => per_symbol::answer(evaluator, scan, &filters, query)?,
        Work::Summary { keys, folds, first, last } => {
            let summary = Summary { keys, folds, first: *first, last: *last };
            let items = each_share(evaluator, &filters, reads_columns, |evaluator, filter, share| {
                summary.of(evaluator, scan, filter, share)
            })?;
            items.into_iter().flatten().flatten().collect()
        }
        Work::AsOf(moments) => {
            let matches = filters.iter().map(|filter| as_of::matches(evaluator, scan, filter, moments));
            matches.filter_map(Result::transpose).collect::<Result<_>>()?
        }
    };
    let rows_read = filters.iter().map(|filter| filter.rows_read.load(Ordering::Relaxed));
    let effort = Effort {
        parts: parts.len(),
        parts_read: rows_read.clone().filter(|&rows| rows > 0).count(),
        rows: parts.iter().map(Part::len).sum(),
        rows_read: rows_read.sum(),
    };
    Ok(Answer { effort, items })
}

/// For each filter, the result of `work` on each share of its rows, in order. Work that needs nothing but the index
/// is not worth a thread.
fn each_share<'a, R: Send>(
    evaluator: &mut Evaluator,
    filters: &'a [Filter],
    reads_columns: bool,
    work: impl Fn(&mut Evaluator, &'a Filter, &'a [Candidates]) -> Result<R> + Sync,
) -> Result<Vec<Vec<R>>> {
    let threads = if reads_columns || !filters.iter().all(Filter::is_settled) { *CORES } else { 1 };
    let shares = |(index, filter): (usize, &'a Filter)| filter.shares(threads).map(move |share| (index, share));
    let tasks: Vec<_> = filters.iter().enumerate().flat_map(shares).collect();
    let done = threads::each(evaluator, threads, &tasks, |evaluator, &(index, share)| {
        work(evaluator, &filters[index], share)
    })?;
    let mut results: Vec<Vec<R>> = filters.iter().map(|_| Vec::new()).collect();
    tasks.iter().zip(done).for_each(|(&(index, _), result)| results[index].push(result));
    Ok(results)
}

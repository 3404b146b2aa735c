//! One process's side of a query. `source` opens the parts that the `constraints` leave, `filter` finds their rows,
//! and gives them out a `block` at a time.

mod as_of;
mod block;
mod by_symbol;
mod constraints;
mod filter;
mod groups;
mod index;
mod join;
mod limit;
mod order;
mod part;
mod per_symbol;
mod rows;
mod selection;
mod source;
mod span;
mod summary;
mod symbolwise;
mod threads;
mod time;

use std::collections::BTreeMap;

use tickstack_kdb::{Date, Symbol, Value};
use tickstack_q::budget::{reserve, size_in_bytes};
use tickstack_q::{Budget, Error, Evaluator, NoHost, Result, Session};
use tickstack_store::archive::{Holdings, Layout};
use tickstack_store::mounted;

use self::filter::{Access, Candidates, Filter};
pub use self::index::{CHUNK_ROWS, Index};
pub use self::part::Part;
pub(crate) use self::part::unreadable;
use self::source::Source;
use self::summary::Summary;
use self::symbolwise::Symbolwise;
use self::threads::CORES;
use crate::piece::{Piece, date_list};
use crate::plan::is_by_sym_alone;
use crate::request::{Answer, Effort, Item, Join, Request, Scan, Work, pieces_of};

/// So many dates are open at a time: enough to share among threads, while years of history map few files at once.
const DATES_AT_ONCE: usize = 32;

/// A snapshot of what one process holds of a shard.
pub enum Shard {
    /// The parts of each table that has rows, oldest first.
    Memory { dates: Vec<Date>, tables: BTreeMap<Symbol, Vec<Part>> },
    /// `chunk_rows` is as for [`Index::with_chunks`].
    Disk { holdings: Holdings, layouts: std::sync::Arc<[Layout]>, chunk_rows: usize },
    /// Mounted history answers as one more shard would.
    Mounted { holdings: mounted::Holdings, chunk_rows: usize },
}

impl Shard {
    /// `relayed` is as [`crate::Question::relay`] says. `open` is the stack's open date, which this shard may not have
    /// reached.
    pub fn answer(&self, request: &Value, relayed: &[Value], open: Date, budget: &Budget) -> Result<Value> {
        Session::default().with_evaluator(&NoHost, budget.clone(), |evaluator| {
            match Request::from_value(request, open)? {
                Request::Dates => Ok(date_list(self.dates().iter().copied())),
                Request::Count(table) => {
                    let mut answer = Answer::default();
                    self.source(&table)?.count(&mut answer.effort).map(|()| answer.to_value())
                }
                Request::Scan(scan) => {
                    let mut answer = Answer::default();
                    relayed.iter().try_for_each(|other| answer.add(other))?;
                    let (later, effort) = (std::mem::take(&mut answer.items), &mut answer.effort);
                    answer.items = match &scan.work {
                        Work::Join(join) => self.join(evaluator, (&scan, join), later, effort)?,
                        _ => run(evaluator, &scan, self.source(&scan.table)?, pieces_of(later), effort)?,
                    };
                    // Whole columns are shared until now, but a message copies them.
                    let answer = answer.to_value();
                    reserve(size_in_bytes(&answer), 1).map(|()| answer)
                }
            }
        })
    }

    /// A relay is two items: the left side's rows, and the right's.
    fn join(
        &self,
        evaluator: &mut Evaluator,
        (left, join): (&Scan, &Join),
        later: Vec<Item>,
        effort: &mut Effort,
    ) -> Result<Vec<Item>> {
        let right = &join.right_side(left);
        let sources = (self.source(&left.table)?, self.source(&right.table)?);
        let dates = (sources.0.dates_for(evaluator, left, effort)?, sources.1.dates_for(evaluator, right, effort)?);
        let needs = if join.is_relay { needs(&Work::Rows) } else { (Access::BySymbol, false) };
        let mut relayed = [Vec::new(), Vec::new()];
        later.into_iter().enumerate().for_each(|(index, item)| relayed[index % 2].extend(item.pieces));
        let ([later_left, later_right], mut on_right) = (relayed, Effort::default());
        let items = with_filters(evaluator, left, (sources.0, &dates.0), needs, effort, |evaluator, lefts| {
            with_filters(evaluator, right, (sources.1, &dates.1), needs, &mut on_right, |evaluator, rights| {
                if join.is_relay {
                    let sides = [rows::all(evaluator, left, lefts)?, rows::all(evaluator, right, rights)?];
                    return Ok(sides.into_iter().flat_map(of_pieces).collect());
                }
                let lefts = Symbolwise::new(evaluator, left, lefts, later_left)?;
                let rights = Symbolwise::new(evaluator, right, rights, later_right)?;
                join::answer(evaluator, (left, join), &lefts, &rights)
            })
        })?;
        effort.add([on_right.parts, on_right.parts_read, on_right.rows, on_right.rows_read]);
        Ok(items)
    }

    fn dates(&self) -> &[Date] {
        match self {
            Shard::Memory { dates, .. } => dates,
            Shard::Disk { holdings, .. } => holdings.dates(),
            Shard::Mounted { holdings, .. } => holdings.dates(),
        }
    }

    fn source<'a>(&'a self, table: &'a Symbol) -> Result<Source<'a>> {
        Ok(match self {
            Shard::Memory { tables, .. } => Source::Memory(tables.get(table).map_or(&[], |parts| parts)),
            Shard::Disk { holdings, layouts, chunk_rows } => {
                let layout =
                    layouts.iter().find(|layout| layout.name == *table).ok_or_else(|| Error::unknown(table))?;
                Source::Disk { holdings, layout, chunk_rows: *chunk_rows }
            }
            Shard::Mounted { holdings, chunk_rows } => match holdings.has(table).map_err(unreadable)? {
                true => Source::Mounted { holdings, table, chunk_rows: *chunk_rows },
                false => return Err(Error::unknown(table)),
            },
        })
    }
}

fn of_pieces(pieces: Vec<Piece>) -> Vec<Item> {
    vec![Item { tables: Vec::new(), pieces }]
}

/// `later` holds the rows that the shard's other processes relayed.
fn run(
    evaluator: &mut Evaluator,
    scan: &Scan,
    source: Source,
    later: Vec<Piece>,
    effort: &mut Effort,
) -> Result<Vec<Item>> {
    if let Work::Limit(limit) | Work::Page { count: limit, .. } = scan.work {
        return limit::limited(evaluator, scan, source, limit, effort).map(of_pieces);
    }
    let (dates, mut items) = (source.dates_for(evaluator, scan, effort)?, Vec::new());
    if let Work::PerSymbol(query) = &scan.work {
        let access = if is_by_sym_alone(query)? { Access::BySymbol } else { Access::Lying };
        return with_filters(evaluator, scan, (source, &dates), (access, true), effort, |evaluator, filters| {
            per_symbol::answer(evaluator, scan, filters, later, query)
        });
    }
    let needs @ (_, reads_columns) = needs(&scan.work);
    for dates in dates.chunks(DATES_AT_ONCE) {
        items.extend(with_filters(
            evaluator,
            scan,
            (source, dates),
            needs,
            effort,
            |evaluator, filters| match &scan.work {
                Work::Top { count, key, highest } => {
                    rows::top(evaluator, scan, filters, *count, key, *highest).map(of_pieces)
                }
                Work::Summary { keys, folds, first, last } => {
                    let summary = Summary { keys, folds, first: *first, last: *last };
                    let items = each_share(evaluator, filters, reads_columns, |evaluator, filter, share| {
                        summary.of(evaluator, scan, filter, share)
                    })?;
                    Ok(items.into_iter().flatten().flatten().collect())
                }
                Work::AsOf(moments) => {
                    let matches = filters.iter().map(|filter| as_of::matches(evaluator, scan, filter, moments));
                    matches.filter_map(Result::transpose).collect()
                }
                _ => rows::all(evaluator, scan, filters).map(of_pieces),
            },
        )?);
    }
    Ok(items)
}

/// The order that work wants its rows in, and whether it needs more than an index.
fn needs(work: &Work) -> (Access, bool) {
    match work {
        Work::Summary { keys, folds, first, last } => {
            let is_by_sym = keys.contains(&Value::symbol("sym"));
            let reads_columns = keys.len() > usize::from(is_by_sym)
                || folds.iter().any(|(_, args)| !args.is_empty())
                || (*first || *last) && !is_by_sym;
            (if is_by_sym { Access::BySymbol } else { Access::Any }, reads_columns)
        }
        Work::AsOf(_) => (Access::BySymbol, true),
        work => (Access::Lying, !matches!(work, Work::Rows)),
    }
}

/// Does `work` with a filter for each of the dates that may have rows.
fn with_filters(
    evaluator: &mut Evaluator,
    scan: &Scan,
    (source, dates): (Source, &[Date]),
    (access, reads_columns): (Access, bool),
    effort: &mut Effort,
    work: impl FnOnce(&mut Evaluator, &[Filter]) -> Result<Vec<Item>>,
) -> Result<Vec<Item>> {
    let mut opened = Vec::new();
    for &date in dates {
        opened.extend(source.open(evaluator, scan, date, effort)?.map(|opened| opened.part()).transpose()?);
    }
    let (parts, constraints): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
    let filters = parts.iter().zip(constraints).map(|(part, it)| Filter::new(part, it, access, reads_columns));
    let filters: Vec<Filter> = filters.filter_map(Result::transpose).collect::<Result<_>>()?;
    let items = work(evaluator, &filters)?;
    effort.parts_read += filters.iter().filter(|filter| filter.rows_read() > 0).count();
    effort.rows_read += filters.iter().map(Filter::rows_read).sum::<usize>();
    Ok(items)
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

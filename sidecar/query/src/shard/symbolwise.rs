//! All of a shard's rows of a table, a symbol at a time and in order. Most stay where they lie.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tickstack_kdb::{Date, Domain, Kind, Symbol, Symbols, Table, Value, Vector};
use tickstack_q::budget::reserve;
use tickstack_q::kernel::list::{self, Collector};
use tickstack_q::kernel::{sort, table};
use tickstack_q::sql::Clause;
use tickstack_q::{Columns, Evaluator, Expression, Query, Result};

use super::block::Block;
use super::by_symbol::Run;
use super::filter::{Filter, arrived_after};
use super::order::Order;
use super::part::{Body, Part};
use super::rows;
use super::selection::Selection;
use super::threads::{self, CORES};
use crate::gather::{concatenate, gather, take_rows};
use crate::piece::{ARRIVAL, Piece, malformed, sym_of};
use crate::request::{Item, Scan};

/// A thread is worth starting for this many chunks' worth of rows.
const CHUNKS_PER_THREAD: usize = 4;

pub(super) struct Symbolwise<'a> {
    /// Holds each symbol's head: its earlier rows.
    part: Option<&'a Part>,
    /// The rest, one symbol after another.
    tail: Option<Table>,
    /// The symbols that have rows.
    pub names: Arc<Domain>,
    places: Vec<(Option<Run>, Range<usize>)>,
    /// The date of some of the rows, and whether `sym` orders it.
    pub date: Option<(Date, bool)>,
}

impl<'a> Symbolwise<'a> {
    /// `later` holds the rows that the shard's other processes relayed.
    pub fn new(
        evaluator: &mut Evaluator,
        scan: &Scan,
        filters: &[Filter<'a>],
        mut later: Vec<Piece>,
    ) -> Result<Symbolwise<'a>> {
        let (mut names, mut places, mut part) = (Arc::<Domain>::default(), Vec::new(), None);
        if let [filter] = filters
            && let (Some(mut runs), Order::Lying) = (filter.whole_runs(), Order::within_symbol(filter.part))
            && (later.is_empty() || matches!(filter.part.body, Body::Disk(_)))
        {
            filter.rows_read.store(runs.iter().map(|run| run.places.len()).sum(), Ordering::Relaxed);
            let overtaken = take_overtaken(filter.part, &mut runs, &later)?;
            if overtaken.len() > 0 {
                later.push(filter.part.piece(scan, &overtaken)?);
            }
            let known = sym_of(&filter.part.rows)?.domain();
            (names, part) = (Arc::new(Domain::with_capacity(runs.len())), Some(filter.part));
            runs.iter().for_each(|run| _ = names.intern(known.name(run.code)));
            places.extend(runs.into_iter().map(|run| (Some(run).filter(|run| !run.places.is_empty()), 0..0)));
        } else {
            later.extend(rows::all(evaluator, scan, filters)?);
        }
        let date = part.map(|part| (part.date, part.is_by_sym(scan.open)));
        let date = date.or(later.first().map(|piece| (piece.date, piece.is_by_sym)));
        let mut all = Symbolwise { part, tail: None, names, places, date };
        if !later.is_empty() {
            later.iter_mut().try_for_each(Piece::number)?;
            all.set_tail(&gather(&[&scan.columns[..], &[Symbol::new(ARRIVAL)]].concat(), later)?)?;
        }
        Ok(all)
    }

    fn set_tail(&mut self, rows: &Table) -> Result<()> {
        let (syms, mut order) = (sym_of(rows)?, sort::unsorted(rows.rows())?);
        let codes = Vec::from_iter(syms.codes().iter().map(|&code| i64::from(code)));
        sort::sort_by_keys(&mut order, &codes)?;
        let mut end = 0;
        for own in order.chunk_by(|&row, &next| codes[row as usize] == codes[next as usize]) {
            let number = self.names.intern(syms.get(own[0] as usize)) as usize;
            self.places.resize(self.names.len(), (None, 0..0));
            self.places[number].1 = end..end + own.len();
            end += own.len();
        }
        self.tail = Some(take_rows(rows, &order)?);
        Ok(())
    }

    pub fn rows(&self, number: u32) -> SymbolRows<'_> {
        let (run, in_tail) = self.places[number as usize].clone();
        SymbolRows { all: self, number, head: Selection::Runs(Vec::from_iter(run)), in_tail }
    }

    pub fn count(&self, number: u32) -> usize {
        let (run, in_tail) = &self.places[number as usize];
        run.as_ref().map_or(0, |run| run.places.len()) + in_tail.len()
    }

    /// As the column `sym`.
    pub fn table_of(&self, numbers: impl IntoIterator<Item = u32>) -> Result<Table> {
        let symbols = Symbols::new(Vec::from_iter(numbers), self.names.clone());
        Ok(Table::from_columns([("sym", Value::from(Vector::from(symbols)))])?)
    }

    /// Divides the symbols among the cores by the rows that `work` reads for each.
    pub fn each_share(
        &self,
        evaluator: &mut Evaluator,
        rows: impl Fn(u32) -> usize,
        work: impl Fn(&mut Evaluator, &[u32]) -> Result<Item> + Sync,
    ) -> Result<Vec<Item>> {
        let numbers = Vec::from_iter(0..self.names.len() as u32);
        let least = CHUNKS_PER_THREAD * self.part.map_or(super::CHUNK_ROWS, |part| part.chunk_rows);
        let total: usize = numbers.iter().map(|&number| rows(number)).sum();
        let (share_rows, mut seen) = (total.div_ceil(*CORES).max(least), 0);
        let shares = numbers.chunk_by(|&number, _| {
            seen += rows(number);
            let has_room = seen < share_rows;
            seen *= usize::from(has_room);
            has_room
        });
        threads::each(evaluator, *CORES, &shares.collect::<Vec<_>>(), |evaluator, numbers| work(evaluator, numbers))
    }

    /// Some symbols' part of the answer to a query that groups by `sym` alone, from each one's columns.
    pub fn evaluate<C: Columns>(
        &self,
        evaluator: &mut Evaluator,
        (query, numbers): (&Query, &[u32]),
        columns_of: impl Fn(u32) -> Result<C>,
    ) -> Result<Item> {
        let columns = Clause::new(&query.columns)?;
        let expressions = columns.trees.iter().map(Expression::from_tree).collect::<Result<Vec<_>>>()?;
        let mut results = Vec::from_iter(expressions.iter().map(|_| Collector::default()));
        for &number in numbers {
            let source = Remembered(columns_of(number)?, RefCell::default());
            for (expression, results) in expressions.iter().zip(&mut results) {
                results.push(evaluator.evaluate(expression, &source)?)?;
            }
        }
        let symbols = self.table_of(numbers.iter().copied())?;
        let keys = table::unkey(&Clause::new(&query.by)?.assemble(symbols.columns().to_vec())?)?;
        let values = table::unkey(&columns.assemble(results.into_iter().map(Collector::finish).collect())?)?;
        Ok(Item { tables: vec![symbols, keys, values], pieces: Vec::new() })
    }
}

/// Cuts from `runs` the rows that do not come before all of `later`. With several routers there may be a few.
fn take_overtaken(part: &Part, runs: &mut [Run], later: &[Piece]) -> Result<Selection> {
    let of_date = later.iter().filter(|piece| piece.date == part.date);
    let Some(first) = of_date.flat_map(|piece| piece.arrivals.iter().copied().min()).min() else {
        return Ok(Selection::default());
    };
    let lasts = Selection::Listed(runs.iter().map(|run| run.places.end as u32 - 1).collect()).arrivals(part)?;
    let mut overtaken = Vec::new();
    for (run, _) in runs.iter_mut().zip(lasts.iter()).filter(|&(_, &last)| last > first) {
        let places = arrived_after(part, run.places.clone(), Some(first))?;
        run.places.end = places.start;
        overtaken.push(Run { code: run.code, places });
    }
    Ok(Selection::Runs(overtaken))
}

/// One symbol's rows. Their arrival numbers are the column [`ARRIVAL`].
pub(super) struct SymbolRows<'a> {
    all: &'a Symbolwise<'a>,
    number: u32,
    head: Selection,
    in_tail: Range<usize>,
}

impl SymbolRows<'_> {
    pub fn len(&self) -> usize {
        self.all.count(self.number)
    }

    /// A column's head and its tail, of which one may be missing.
    pub fn halves(&self, name: &[u8]) -> Result<Vec<Value>> {
        let head = self.all.part.filter(|_| self.head.len() > 0).map(|part| match name == ARRIVAL.as_bytes() {
            true => self.head.arrivals(part).map(|arrivals| Value::vector(Kind::Long, arrivals)),
            false => Block::new(part, &self.head).get(name),
        });
        let tail = self.all.tail.as_ref().filter(|_| !self.in_tail.is_empty()).map(|tail| {
            tail.column(name).map(|column| list::slice(column, self.in_tail.clone())).ok_or_else(malformed)
        });
        head.into_iter().chain(tail).collect()
    }

    pub fn get(&self, name: &[u8]) -> Result<Value> {
        match name {
            // It is sent down only to be counted.
            b"i" => list::til(&Value::long(self.len() as i64)),
            b"sym" => reserve(self.len(), size_of::<u32>())
                .map(|()| Vector::from(Symbols::new(vec![self.number; self.len()], self.all.names.clone())).into()),
            _ => concatenate(&Vec::from_iter(&self.halves(name)?)),
        }
    }
}

impl Columns for SymbolRows<'_> {
    fn column(&self, name: &[u8]) -> Option<Result<Value>> {
        Some(self.get(name))
    }
}

/// Makes each column once.
struct Remembered<C>(C, RefCell<Vec<(Vec<u8>, Value)>>);

impl<C: Columns> Columns for Remembered<C> {
    fn column(&self, name: &[u8]) -> Option<Result<Value>> {
        if let Some((_, column)) = self.1.borrow().iter().find(|(known, _)| known == name) {
            return Some(Ok(column.clone()));
        }
        Some(self.0.column(name)?.inspect(|column| self.1.borrow_mut().push((name.into(), column.clone()))))
    }
}

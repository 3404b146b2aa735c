//! One date of one table in one process.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use tickstack_kdb::{Buffer, Date, Symbol, Table, Value};
use tickstack_q::budget::reserve;
use tickstack_q::{Error, Result};
use tickstack_store::archive::View;
use tickstack_store::mounted::Partition;

use super::Index;
use super::selection::Selection;
use crate::gather::take;
use crate::piece::Piece;
use crate::request::Scan;

/// Above one row in this many, reading every row in a range and picking from those beats reading each.
const DENSE: usize = 8;

#[derive(Clone)]
pub struct Part {
    pub(super) date: Date,
    /// Gives the columns' names and types, and the domain of `sym`. On disk it has no rows.
    pub(super) rows: Table,
    pub(super) body: Body,
    /// Sets the size of a block, and of a thread's share.
    pub(super) chunk_rows: usize,
    /// Whether arrival numbers alone order its rows even once its date is closed.
    pub(super) is_in_arrival_order: bool,
}

#[derive(Clone)]
pub(super) enum Body {
    /// In the log's order. That is arrival order only while there is one router.
    Memory { arrivals: Buffer<i64>, index: Arc<Index> },
    /// In order of `sym`, then arrival.
    Disk(Arc<View>),
    /// In the table's order, whatever that is. It may lack `time` and `sym`.
    Mounted(Arc<Partition>),
}

impl Part {
    pub fn in_memory(date: Date, rows: Table, arrivals: Buffer<i64>, index: Arc<Index>) -> Part {
        Part {
            date,
            rows,
            chunk_rows: index.chunk_rows,
            body: Body::Memory { arrivals, index },
            is_in_arrival_order: false,
        }
    }

    /// Whether its table orders its rows by `sym` before arrival.
    pub(super) fn is_by_sym(&self, open: Date) -> bool {
        self.date < open && !self.is_in_arrival_order
    }

    pub(super) fn len(&self) -> usize {
        match &self.body {
            Body::Memory { arrivals, .. } => arrivals.len(),
            Body::Disk(view) => view.rows(),
            Body::Mounted(partition) => partition.rows(),
        }
    }

    /// The columns that a scan asks for, at some rows.
    pub(super) fn piece(&self, scan: &Scan, rows: &Selection) -> Result<Piece> {
        let mut names: Vec<Symbol> = scan.columns.iter().filter(|name| ***name != *b"date").cloned().collect();
        let is_by_sym = self.is_by_sym(scan.open);
        names.extend(Some(Symbol::new("sym")).filter(|sym| is_by_sym && !names.contains(sym)));
        let column = |name: &Symbol| {
            let number = self.rows.names().iter().position(|known| known == name);
            rows.column(self, number.ok_or_else(|| Error::unknown(name))?)
        };
        let columns = names.iter().map(column).collect::<Result<Vec<_>>>()?;
        Ok(Piece { date: self.date, rows: Table::new(names, columns)?, arrivals: rows.arrivals(self)?, is_by_sym })
    }
}

pub(crate) fn unreadable(error: impl Display) -> Error {
    Error::new("unreadable", error)
}

/// The chosen items of the column of this number, in a part that lies in files.
pub(super) fn read(body: &Body, number: usize, rows: &Selection) -> Result<Value> {
    let spans = |spans: &mut dyn Iterator<Item = Range<usize>>| match body {
        Body::Disk(view) => view.read(number, spans).map_err(unreadable),
        Body::Mounted(partition) => partition.read(number, spans).map_err(unreadable),
        Body::Memory { .. } => unreachable!("it has no files"),
    };
    let each = |row: u32| row as usize..row as usize + 1;
    reserve(rows.len(), size_of::<i64>())?;
    let rows = match rows {
        Selection::Span(span) => return spans(&mut std::iter::once(span.clone())),
        Selection::Runs(runs) => return spans(&mut runs.iter().map(|run| run.places.clone())),
        Selection::Listed(rows) => rows,
    };
    if let Body::Disk(view) = body
        && let Some(whole) = view.whole(number)
    {
        return take(&whole, rows);
    }

    let (first, last) = rows.iter().fold((u32::MAX, 0), |(first, last), &row| (first.min(row), last.max(row)));
    if first <= last && (last - first) as usize / DENSE < rows.len() {
        let around = read(body, number, &Selection::Span(first as usize..last as usize + 1))?;
        return take(&around, &rows.iter().map(|row| row - first).collect::<Vec<_>>());
    } else if rows.is_sorted() {
        return spans(&mut rows.iter().copied().map(each));
    }
    // Files are read in order, or a compressed block would be expanded again for each of its rows.
    let mut sorted: Vec<(u32, u32)> = rows.iter().copied().zip(0..).collect();
    sorted.sort_unstable();
    let mut back = vec![0; rows.len()];
    (0..).zip(&sorted).for_each(|(place, &(_, wanted_at))| back[wanted_at as usize] = place);
    take(&spans(&mut sorted.iter().map(|&(row, _)| each(row)))?, &back)
}

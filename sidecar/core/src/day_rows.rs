//! One date's logged rows in memory, as the rdb and the wdb hold them.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use tickstack_kdb::ipc::{DecodeError, Reader};
use tickstack_kdb::log::Update;
use tickstack_kdb::log::side::Arrivals;
use tickstack_kdb::{Buffer, Date, Symbol, Table, Value};

use crate::{Position, Schema, TableSchema};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the log holds rows of {0} that do not fit the manifest's tables")]
    Schema(Symbol),
    #[error("the tickerplant sent {0}")]
    Decode(#[from] DecodeError),
}

pub(crate) struct DayRows {
    pub date: Date,
    /// Those that have had rows.
    pub tables: BTreeMap<Symbol, TableRows>,
}

#[derive(Default)]
pub(crate) struct TableRows {
    pub columns: Vec<Value>,
    pub arrivals: Buffer<i64>,
    /// After each of this table's messages: how many messages the log held, and how many rows this table.
    pub ends: Vec<(u64, usize)>,
    /// Rows that were shed, but whose memory the rest still share.
    dead_rows: usize,
}

impl DayRows {
    pub fn new(date: Date) -> DayRows {
        DayRows { date, tables: BTreeMap::new() }
    }

    pub fn rows(&self) -> usize {
        self.tables.values().map(|table| table.arrivals.len()).sum()
    }

    pub fn bytes(&self) -> usize {
        self.tables.values().map(TableRows::bytes).sum()
    }

    /// `messages` counts this one. After an error the table may hold part of it.
    pub fn insert<'a>(
        &mut self,
        schema: &'a Schema,
        message: &[u8],
        arrivals: Arrivals,
        messages: u64,
    ) -> Result<(&'a TableSchema, &TableRows), LoadError> {
        let mut update = Update::parse(message)?;
        let misfit = || LoadError::Schema(Symbol::new(update.table));
        let (_, table) =
            schema.find(update.table).filter(|(_, table)| update.width <= table.columns.len()).ok_or_else(misfit)?;
        if !self.tables.contains_key(update.table) {
            self.tables.insert(table.name.clone(), TableRows::default());
        }
        let held = self.tables.get_mut(update.table).expect("inserted above");
        held.widen(table);

        let rows = arrivals.count();
        for (index, (values, column)) in held.columns.iter_mut().zip(&table.columns).enumerate() {
            if index >= update.width {
                append_nulls(values, column, rows);
            } else if update.columns.append_to(values) != Ok(rows) {
                return Err(misfit());
            }
        }
        let mut numbers = arrivals.iter();
        held.arrivals.extend_with(rows, || numbers.next().unwrap_or(arrivals.last));
        held.ends.push((messages, held.arrivals.len()));
        Ok((table, held))
    }
}

pub(crate) fn append_nulls(values: &mut Value, column: &crate::Column, rows: usize) {
    let mut nulls = Vec::new();
    column.put_missing(&mut nulls, rows);
    Reader::new(&nulls).append_to(values).expect("a column takes its own nulls");
}

impl TableRows {
    /// The memory that its rows take, and the shed ones that share it.
    fn bytes(&self) -> usize {
        let rows = self.arrivals.len();
        if rows == 0 {
            return 0;
        }
        let live =
            self.columns.iter().map(|column| column.extent().bytes).sum::<usize>() + size_of_val(&*self.arrivals);
        live + live / rows * self.dead_rows + size_of_val(&*self.ends)
    }

    /// Adds the columns that the table has gained, as nulls.
    pub fn widen(&mut self, table: &TableSchema) {
        for column in table.columns.iter().skip(self.columns.len()) {
            let mut values = column.empty();
            append_nulls(&mut values, column, self.arrivals.len());
            self.columns.push(values);
        }
    }

    /// How many of its rows are in the date's first `messages`.
    fn rows_within(&self, messages: u64) -> usize {
        self.ends[..self.ends.partition_point(|&(after, _)| after <= messages)].last().map_or(0, |&(_, rows)| rows)
    }

    /// How many of its rows, which are of `date`, come before `position`.
    pub fn rows_before(&self, date: Date, position: Position) -> usize {
        match date.cmp(&position.date) {
            Ordering::Less => self.arrivals.len(),
            Ordering::Equal => self.rows_within(position.messages),
            Ordering::Greater => 0,
        }
    }

    /// Shares the rows.
    pub fn table(&mut self, table: &TableSchema) -> Table {
        self.widen(table);
        Table::new(table.names.clone(), &self.columns[..table.names.len()]).expect("every column takes every row")
    }

    /// Drops the rows of the date's first `messages`.
    pub fn shed(&mut self, table: &TableSchema, messages: u64) {
        let kept = self.rows_within(messages)..self.arrivals.len();
        if kept.start == 0 {
            return;
        }
        self.dead_rows += kept.start;
        let (rows, arrivals) = (self.table(table), self.arrivals.slice(kept.clone()));
        // Copying at each shed would take quadratic time while the wdb works through a backlog.
        let rows = if self.dead_rows >= kept.len() {
            (self.dead_rows, self.arrivals) = (0, arrivals.to_vec().into());
            rows.take(kept.clone())
        } else {
            self.arrivals = arrivals;
            rows.slice(kept.clone())
        };
        self.columns = rows.columns().to_vec();
        let ends = self.ends.iter().filter(|&&(after, _)| after > messages);
        self.ends = ends.map(|&(after, rows)| (after, rows - kept.start)).collect();
    }
}

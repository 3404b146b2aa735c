//! The rdb: a shard's rows in memory, rebuilt from its logs.

use std::sync::Arc;

use tickstack_kdb::ipc::{DecodeError, Reader};
use tickstack_kdb::log::Update;
use tickstack_kdb::log::side::{Arrivals, Record};
use tickstack_kdb::{Buffer, Date, Symbol, Table, Value};

use crate::wire::Event;
use crate::{Column, Offset, Position, Runs, Schema, TableSchema};

#[derive(Debug, thiserror::Error)]
pub enum RdbError {
    #[error("the log holds rows of {0} that do not fit the manifest's tables")]
    Schema(Symbol),
    #[error("the tickerplant sent {0}")]
    Decode(#[from] DecodeError),
}

/// Why an rdb cannot answer as of an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It has not read that far yet.
    Behind,
    /// A power loss took unacknowledged rows before that offset. Ask the tickerplant for another.
    Gone,
}

/// One date of one table, in the log's order. That is arrival order only while there is one router.
#[derive(Clone, Debug)]
pub struct Part {
    pub date: Date,
    pub rows: Table,
    pub arrivals: Buffer<i64>,
}

/// For each table in the manifest's order, its dates that have rows, oldest first. Later rows leave it alone.
pub type Snapshot = Vec<Vec<Part>>;

pub struct Rdb {
    schema: Arc<Schema>,
    /// For each table, its dates that have rows.
    tables: Vec<Vec<Stored>>,
    at: Option<Offset>,
    runs: Runs,
    /// The tickerplant's end when this stream started.
    target: Option<Position>,
}

struct Stored {
    date: Date,
    columns: Vec<Value>,
    arrivals: Buffer<i64>,
    /// After each of this table's messages: how many messages the log held, and how many rows this table.
    ends: Vec<(u64, usize)>,
}

impl Rdb {
    pub fn new(schema: Arc<Schema>) -> Rdb {
        let tables = schema.tables().iter().map(|_| Vec::new()).collect();
        Rdb { schema, tables, at: None, runs: Runs::default(), target: None }
    }

    /// Where to resume from.
    pub fn offset(&self) -> Option<Offset> {
        self.at
    }

    pub fn has_caught_up(&self) -> bool {
        self.at.zip(self.target).is_some_and(|(at, target)| at.position >= target)
    }

    pub fn rows(&self) -> usize {
        self.tables.iter().flatten().map(|stored| stored.arrivals.len()).sum()
    }

    /// After an error the rdb is empty, since it may have taken part of a message.
    pub fn apply(&mut self, event: &Event) -> Result<(), RdbError> {
        let applied = self.apply_in_part(event);
        match applied {
            Ok(()) => self.at = event.advance(self.at),
            Err(_) => *self = Rdb::new(self.schema.clone()),
        }
        applied
    }

    fn apply_in_part(&mut self, event: &Event) -> Result<(), RdbError> {
        match event {
            Event::Start { afresh, end, runs, .. } => {
                if *afresh {
                    self.tables.iter_mut().for_each(Vec::clear);
                }
                (self.runs, self.target) = (runs.clone(), Some(*end));
            }
            Event::Entries { chunk, .. } => {
                for entry in chunk.records() {
                    if let (Record::Message(_, label), message, after) = entry? {
                        self.insert(Update::parse(message)?, label.arrivals, after)?;
                    }
                }
            }
            Event::Pushes { .. } | Event::NextDate(_) => {}
        }
        Ok(())
    }

    fn insert(&mut self, mut update: Update, arrivals: Arrivals, after: Position) -> Result<(), RdbError> {
        let misfit = || RdbError::Schema(Symbol::new(update.table));
        let (number, table) = self
            .schema
            .find(update.table)
            .filter(|(_, table)| update.width <= table.columns.len())
            .ok_or_else(misfit)?;
        let dates = &mut self.tables[number];
        if dates.last().is_none_or(|stored| stored.date != after.date) {
            let columns = table.columns.iter().map(Column::empty).collect();
            dates.push(Stored { date: after.date, columns, arrivals: Buffer::default(), ends: Vec::new() });
        }
        let stored = dates.last_mut().expect("pushed above");

        let rows = arrivals.count();
        for (index, (values, column)) in stored.columns.iter_mut().zip(&table.columns).enumerate() {
            let appended = if index < update.width {
                update.columns.append_to(values)
            } else {
                let mut nulls = Vec::new();
                column.put_missing(&mut nulls, rows);
                Reader::new(&nulls).append_to(values)
            };
            if appended != Ok(rows) {
                return Err(misfit());
            }
        }
        let mut numbers = arrivals.iter();
        stored.arrivals.extend_with(rows, || numbers.next().unwrap_or(arrivals.last));
        stored.ends.push((after.messages, stored.arrivals.len()));
        Ok(())
    }

    /// Exactly the rows logged before `end`, without copying them.
    pub fn snapshot(&self, end: Offset) -> Result<Snapshot, Wait> {
        let at = self.at.filter(|at| at.run >= end.run).ok_or(Wait::Behind)?;
        let end = self.runs.carry_over(end).ok_or(Wait::Gone)?;
        if (at.position.date, at.position.messages) < (end.date, end.messages) {
            return Err(Wait::Behind);
        }
        let parts = |(dates, table): (&Vec<Stored>, _)| dates.iter().filter_map(|date| date.part(table, end)).collect();
        Ok(self.tables.iter().zip(self.schema.tables()).map(parts).collect())
    }
}

impl Stored {
    fn part(&self, table: &TableSchema, end: Position) -> Option<Part> {
        let messages = self.ends.partition_point(|&(messages, _)| (self.date, messages) <= (end.date, end.messages));
        let (_, rows) = *self.ends[..messages].last()?;
        let all = Table::new(table.names.clone(), &self.columns[..]).expect("every column takes every row");
        Some(Part { date: self.date, rows: all.slice(0..rows), arrivals: self.arrivals.slice(0..rows) })
    }
}

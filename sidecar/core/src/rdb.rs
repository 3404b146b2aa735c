//! The rdb: the rows of a shard that lie after its cut, in memory.

use std::sync::Arc;

use tickstack_kdb::log::side::Record;
use tickstack_kdb::{Buffer, Date, Symbol, Table};
use tickstack_spec::Role;

use crate::day_rows::{DayRows, LoadError};
use crate::traffic::{Counts, Tally};
use crate::wire::{EarlyFlush, Event};
use crate::{Cut, Offset, Place, Position, Runs, Schema, Scope, Wait};

#[derive(Debug, thiserror::Error)]
pub enum RdbError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("its stream does not carry on from the rows that it holds")]
    Astray,
}

/// One date of one table, in the log's order. That is arrival order only while there is one router.
#[derive(Clone, Debug)]
pub struct Part {
    pub table: Symbol,
    pub date: Date,
    pub rows: Table,
    pub arrivals: Buffer<i64>,
}

/// Later rows leave it alone.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub dates: Vec<Date>,
    /// Those that have rows, oldest first.
    pub parts: Vec<Part>,
}

pub struct Rdb {
    schema: Arc<Schema>,
    cut: Cut,
    /// From the cut's date to the stream's.
    days: Vec<DayRows>,
    /// `None` until a stream starts at the cut.
    at: Option<Offset>,
    runs: Runs,
    /// The tickerplant's end when this stream started.
    target: Option<Position>,
    generation: u64,
    memory_cap: Option<usize>,
    tally: Tally,
}

/// Positions that differ only by records other than messages have the same rows before them.
fn rows_before(position: Position) -> (Date, u64) {
    (position.date, position.messages)
}

impl Rdb {
    pub fn new(schema: Arc<Schema>, cut: Cut) -> Rdb {
        let (days, runs, tally) = Default::default();
        Rdb { schema, cut, days, at: None, runs, target: None, generation: 0, memory_cap: None, tally }
    }

    pub fn cut(&self) -> Cut {
        self.cut
    }

    /// How far it has read. While this is `None` it needs a new stream, from its cut.
    pub fn offset(&self) -> Option<Offset> {
        self.at
    }

    pub fn has_caught_up(&self) -> bool {
        self.at.zip(self.target).is_some_and(|(at, target)| at.position >= target)
    }

    pub fn rows(&self) -> usize {
        self.days.iter().map(DayRows::rows).sum()
    }

    /// The least arrival number that any of its tables starts with.
    pub fn oldest_arrival(&self) -> Option<i64> {
        self.days.iter().flat_map(|day| day.tables.values()).filter_map(|held| held.arrivals.first().copied()).min()
    }

    /// The memory that its rows take.
    pub fn bytes(&self) -> usize {
        self.days.iter().map(DayRows::bytes).sum()
    }

    pub fn set_memory_cap(&mut self, bytes: Option<usize>) {
        self.memory_cap = bytes;
    }

    fn holds_more_than(&self, bytes: Option<usize>) -> bool {
        bytes.is_some_and(|bytes| self.bytes() > bytes)
    }

    /// While this holds it must be given no event. An empty rdb takes one of any size, so it always gets on.
    pub fn is_full(&self) -> bool {
        self.holds_more_than(self.memory_cap)
    }

    /// What to ask of the wdb, again and again until a cut comes. It asks at half its cap, so that it need not stop.
    pub fn flush_wanted(&self) -> Option<EarlyFlush> {
        let at = self.at.filter(|_| self.holds_more_than(self.memory_cap.map(|cap| cap / 2)))?;
        Some(EarlyFlush { cut: Place::of(self.cut.offset.position), through: Place::of(at.position) })
    }

    /// The rows that have come since this was last called. A log that it replays is not traffic.
    pub fn take_traffic(&mut self) -> Counts {
        self.count_traffic();
        self.tally.take()
    }

    fn count_traffic(&mut self) {
        let at = self.at.filter(|_| self.has_caught_up()).map(|at| at.position);
        self.tally.count(&self.schema, &self.days, at);
    }

    /// Changes whenever its parts change in any way but gaining rows.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn set_schema(&mut self, schema: &Arc<Schema>) {
        if !Arc::ptr_eq(&self.schema, schema) {
            (self.schema, self.generation) = (schema.clone(), self.generation + 1);
        }
    }

    /// Drops its rows. It then needs a new stream.
    pub fn clear(&mut self) {
        (self.days, self.at, self.generation) = (Vec::new(), None, self.generation + 1);
    }

    /// Sheds the rows before `cut`, if it is newer than the one held.
    pub fn adopt(&mut self, cut: Cut) {
        if cut.serial <= self.cut.serial {
            return;
        }
        let (old, new) = (rows_before(std::mem::replace(&mut self.cut, cut).offset.position), cut.offset.position);
        // A cut that was read from a log since replaced says nothing of the rows that now have its positions.
        let stands = rows_before(self.runs.resume_point(cut.offset)) == rows_before(new);
        if !stands || self.at.is_none_or(|at| !(old..=rows_before(at.position)).contains(&rows_before(new))) {
            return self.clear();
        } else if old == rows_before(new) {
            return;
        }
        self.generation += 1;
        self.count_traffic();
        self.days.retain(|day| day.date >= new.date);
        for (name, held) in self.days.iter_mut().filter(|day| day.date == new.date).flat_map(|day| &mut day.tables) {
            held.shed(self.schema.find(name).expect("tables are never removed").1, new.messages);
        }
    }

    /// After an error the rdb is empty, and needs a new stream.
    pub fn apply(&mut self, event: &Event) -> Result<(), RdbError> {
        let applied = self.apply_in_part(event);
        match applied {
            Ok(()) => self.at = event.advance(self.at),
            Err(_) => self.clear(),
        }
        applied
    }

    fn apply_in_part(&mut self, event: &Event) -> Result<(), RdbError> {
        match (event, self.days.last_mut()) {
            (Event::Start { at, afresh, end, runs, .. }, day) => {
                if *afresh || rows_before(*at) != rows_before(self.at.unwrap_or(self.cut.offset).position) {
                    return Err(RdbError::Astray);
                } else if day.is_none() {
                    self.days.push(DayRows::new(at.date));
                }
                (self.runs, self.target) = (runs.clone(), Some(*end));
            }
            (_, None) => return Err(RdbError::Astray),
            (Event::Entries { chunk, .. }, Some(day)) => {
                for entry in chunk.records() {
                    if let (Record::Message(_, label), message, after) = entry.map_err(LoadError::from)? {
                        day.insert(&self.schema, message, label.arrivals, after.messages)?;
                    }
                }
            }
            (Event::NextDate(date), _) => self.days.push(DayRows::new(*date)),
            (Event::Pushes { .. }, _) => {}
        }
        Ok(())
    }

    /// Where `end` lies in the log as it now stands, if it has read that far.
    fn reached(&mut self, end: Offset) -> Result<Position, Wait> {
        let run = end.run.max(self.cut.offset.run);
        // It reads nothing, so would never hear of the new run. And no flush can shed rows that a power loss took.
        if self.at.is_some_and(|at| at.run < run) && self.is_full() {
            self.clear();
        }
        let at = self.at.filter(|at| at.run >= run).ok_or(Wait::Behind)?;
        let end = self.runs.carry_over(end).ok_or(Wait::Gone)?;
        if rows_before(at.position) < rows_before(end) { Err(Wait::Behind) } else { Ok(end) }
    }

    /// The rows logged to a reference table between two offsets, a table for each date.
    pub fn upserts(&mut self, name: &[u8], from: Offset, end: Offset) -> Result<Vec<Table>, Wait> {
        let (end, (_, table)) = (self.reached(end)?, self.schema.find(name).ok_or(Wait::Behind)?);
        let start = rows_before(from.position);
        if start < rows_before(self.cut.offset.position) || start != rows_before(self.runs.resume_point(from)) {
            return Err(Wait::Moved);
        }
        let between = |day: &mut DayRows| {
            let held = day.tables.get_mut(name)?;
            let rows = held.rows_before(day.date, from.position)..held.rows_before(day.date, end);
            (!rows.is_empty()).then(|| held.table(table).slice(rows))
        };
        Ok(self.days.iter_mut().filter_map(between).collect())
    }

    /// Exactly its share of the scope's rows, without copying them. The scope's cut is as good as one from the idb.
    pub fn snapshot(&mut self, scope: &Scope) -> Result<Snapshot, Wait> {
        self.adopt(scope.cut);
        let (own, asked) = (self.cut.offset, scope.cut.offset);
        // A query that ends before both cuts wants none of its rows.
        let wanted_from = rows_before(asked.position);
        if rows_before(own.position) != wanted_from
            && rows_before(own.position.min(asked.position)) < rows_before(scope.end.position)
        {
            return Err(Wait::Moved);
        }
        let (end, dates, mut parts) = (self.reached(scope.end)?, scope.dates_of(Role::Rdb), Vec::new());
        for day in self.days.iter_mut().filter(|day| dates.contains(&day.date)) {
            for (name, held) in &mut day.tables {
                let count = held.rows_before(day.date, end);
                let Some((_, table)) = self.schema.find(name).filter(|(_, it)| count > 0 && !it.is_reference()) else {
                    continue;
                };
                let (rows, arrivals) = (held.table(table).slice(0..count), held.arrivals.slice(0..count));
                parts.push(Part { table: name.clone(), date: day.date, rows, arrivals });
            }
        }
        Ok(Snapshot {
            dates: self.days.iter().map(|day| day.date).filter(|date| dates.contains(date)).collect(),
            parts,
        })
    }
}

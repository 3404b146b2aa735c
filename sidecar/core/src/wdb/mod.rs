//! The wdb: turns a shard's synced log into segments, and at end of day [`roll`]s those into a partition.

pub mod changes;
pub mod rework;
pub mod roll;
mod trigger;

use std::collections::BTreeSet;
use std::sync::Arc;

use tickstack_kdb::log::side::Record;
use tickstack_kdb::{Data, Date};
use tickstack_spec::WritedownLimits;
use tickstack_store::archive::{Catalogue, Day, Rows, Stage, Writer};
use tickstack_store::{Chunk, StoreError};
use trigger::Trigger;

use crate::day_rows::{DayRows, LoadError, TableRows};
use crate::wire::{EarlyFlush, Event};
use crate::{Offset, Place, Position, Schema, reference};

/// An arrival number, which each row has beside its own columns.
const HIDDEN_ROW_BYTES: usize = 8;

/// After any of these, open the wdb again: it goes back to its watermark.
#[derive(Debug, thiserror::Error)]
pub enum WdbError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The watermark has been moved to where the logs now go on.
    #[error(
        "the logs no longer hold message {} of {}, where the rows on disk end. Going on from message {} of {}; rows \
         that only the missing logs held are lost",
        .from.messages, .from.date, .to.messages, .to.date
    )]
    LogChanged { from: Position, to: Position },
}

/// What the manifest says now.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub schema: &'a Schema,
    pub limits: &'a WritedownLimits,
}

pub struct Wdb {
    writer: Arc<Writer>,
    /// `None` until the first stream starts on a volume that has no catalogue.
    at: Option<Offset>,
    /// On such a volume, the partitions that a user has restored.
    found: BTreeSet<Date>,
    /// And those that it should have.
    expected: Vec<Date>,
    /// The rows between the watermark and `at`.
    waiting: DayRows,
    flushed_messages: u64,
    trigger: Trigger,
    flushes: u64,
    /// A flush is wanted once it has read this far: by an rdb, or after a repair.
    wanted_through: Option<Place>,
    /// The log's end when its stream started. Whatever a repair lost lies before it.
    started_at_end: Place,
}

impl Wdb {
    pub fn open(writer: Arc<Writer>, now: i64) -> Result<Wdb, StoreError> {
        let (waiting, trigger) = (DayRows::new(Date::default()), Trigger::default());
        let mut wdb = Wdb {
            writer,
            at: None,
            found: BTreeSet::new(),
            expected: Vec::new(),
            waiting,
            flushed_messages: 0,
            trigger,
            flushes: 0,
            wanted_through: None,
            started_at_end: Place::BEGINNING,
        };
        let has_segments = wdb.writer.has_segments()?;
        wdb.begin(now, |catalogue| if has_segments { catalogue } else { catalogue.map(without_segments) })?;
        if wdb.at.is_none() {
            wdb.found = wdb.writer.partitions_on_disk()?;
        }
        Ok(wdb)
    }

    fn begin(&mut self, now: i64, make: impl FnOnce(Option<Catalogue>) -> Option<Catalogue>) -> Result<(), StoreError> {
        if let Some(mut catalogue) = self.writer.begin(now.max(0) as u64, make)? {
            let (position, segments) = (catalogue.watermark, catalogue.open_day().segments.len());
            (self.at, self.flushed_messages) = (Some(Offset { run: catalogue.run, position }), position.messages);
            (self.waiting, self.trigger) = (DayRows::new(position.date), Trigger::new(segments));
        }
        Ok(())
    }

    /// For a volume with no catalogue: the tickerplant's closed dates that had rows. One that is neither there nor
    /// written again from its log then counts as missing, and fails the queries that need it.
    pub fn expect(&mut self, dates: &[Date], retention_days: Option<u32>) {
        let is_kept =
            |date: &Date| retention_days.zip(dates.last()).is_none_or(|(days, last)| last.0.abs_diff(date.0) < days);
        self.expected = dates.iter().copied().filter(is_kept).collect();
    }

    /// Where its stream should start; `None` for the first log.
    pub fn resume_from(&self) -> Option<Offset> {
        let after = |last: &Date| Offset { run: u64::MAX, position: Position::start_of(Date(last.0 + 1)) };
        self.at.or(self.found.last().map(after))
    }

    pub fn offset(&self) -> Option<Offset> {
        self.at
    }

    /// How many it has committed since it opened.
    pub fn flushes(&self) -> u64 {
        self.flushes
    }

    /// How many wait for the next flush.
    pub fn rows(&self) -> usize {
        self.waiting.rows()
    }

    /// Takes an event of a stream of synced entries, and returns once any flush that it causes is committed.
    pub fn apply(&mut self, event: &Event, rules: Rules, now: i64) -> Result<(), WdbError> {
        if let Event::Start { end, .. } = event {
            self.started_at_end = Place::of(*end);
        }
        match (event, self.at) {
            (Event::Start { at, runs, .. }, None) => {
                let mut found = std::mem::take(&mut self.found);
                found.extend(self.expected.iter().filter(|&&date| date < at.date));
                self.begin(now, |_| Some(Catalogue::new(runs.current(), *at, found)))?;
            }
            (Event::Start { at, afresh: true, runs, .. }, Some(own)) => {
                self.flush(own, rules.schema)?;
                let to = (*at).max(Position::start_of(own.position.date));
                self.writer.commit(|catalogue| rebase(catalogue, runs.current(), to))?;
                return Err(WdbError::LogChanged { from: own.position, to });
            }
            // It may hold the only copy of rows that the log has lost, which an rdb that restarts would not find.
            (Event::Start { at, repaired: true, .. }, _) if self.rows() > 0 => self.want_flush(Place::of(*at)),
            (Event::Entries { chunk, .. }, _) => self.load(*chunk, rules, now)?,
            (Event::NextDate(date), Some(own)) => {
                self.flush(Offset { position: Position::start_of(*date), ..own }, rules.schema)?;
                self.trigger = Trigger::default();
            }
            _ => {}
        }
        self.at = event.advance(self.at);
        Ok(self.tick(rules, now)?)
    }

    /// Brings the next flush forward, for an rdb that is short of memory. [`Wdb::tick`] makes it.
    pub fn hurry(&mut self, EarlyFlush { cut, through }: EarlyFlush) {
        if cut == Place(self.waiting.date, self.flushed_messages) {
            self.want_flush(through);
        }
    }

    fn want_flush(&mut self, through: Place) {
        self.wanted_through = Some(self.wanted_through.map_or(through, |earlier| earlier.min(through)));
    }

    /// Flushes if it is time to.
    pub fn tick(&mut self, rules: Rules, now: i64) -> Result<(), StoreError> {
        let is_wanted = |at: &Offset| self.wanted_through.is_some_and(|through| through <= Place::of(at.position));
        match self.at.filter(|at| is_wanted(at) || self.trigger.is_due(now, rules.limits)) {
            Some(at) => self.flush(at, rules.schema),
            None => Ok(()),
        }
    }

    fn load(&mut self, chunk: Chunk, rules: Rules, now: i64) -> Result<(), LoadError> {
        for entry in chunk.records() {
            let (record, message, after) = entry?;
            // One rdb may still hold its rows, and another not. A watermark beyond it leaves them one answer.
            if matches!(record, Record::Lost(_)) {
                self.want_flush(self.started_at_end.max(Place::of(after)));
            }
            let Record::Message(_, label) = record else { continue };
            let (table, held) = self.waiting.insert(rules.schema, message, label.arrivals, after.messages)?;
            let bytes = message.len() + HIDDEN_ROW_BYTES * label.arrivals.count();
            let time = if table.is_reference() { i64::MIN } else { last_time(held) };
            self.trigger.note(&table.name, time, bytes, now, rules.limits);
        }
        Ok(())
    }

    /// `end` is where it has read to, or the start of the next date.
    fn flush(&mut self, end: Offset, schema: &Schema) -> Result<(), StoreError> {
        let waiting = std::mem::replace(&mut self.waiting, DayRows::new(end.position.date));
        let first = std::mem::replace(&mut self.flushed_messages, end.position.messages);
        let mut tables = Vec::new();
        for (name, mut held) in waiting.tables.into_iter().filter(|(_, held)| !held.arrivals.is_empty()) {
            let (_, own) = schema.find(&name).expect("tables are never removed");
            if own.is_reference() {
                reference::write_down(&self.writer, own, &held.table(own))?;
                continue;
            }
            let mut messages = Vec::with_capacity(held.arrivals.len());
            held.ends.iter().for_each(|&(after, rows)| messages.resize(rows, (after - 1 - first) as i32));
            tables.push(Rows { name, table: held.table(own), arrivals: held.arrivals, messages });
        }
        self.trigger.flushed();
        self.wanted_through = None;
        self.writer.flush(tables, self.at.unwrap_or(end).position.messages, end.run, end.position)?;
        self.flushes += 1;
        Ok(())
    }
}

fn last_time(held: &TableRows) -> i64 {
    match held.columns[crate::schema::TIME].as_vector().map(|times| times.data()) {
        Some(Data::I64(times)) => times.last().copied().unwrap_or(i64::MIN),
        _ => i64::MIN,
    }
}

/// Takes the watermark back to the start of the first date that needs its segments.
fn without_segments(mut catalogue: Catalogue) -> Catalogue {
    let first = catalogue.days.partition_point(|day| day.stage > Stage::Closed);
    let date = catalogue.days[first].date;
    catalogue.days.truncate(first);
    catalogue.days.push(Day::open(date));
    catalogue.watermark = Position::start_of(date);
    catalogue
}

/// The logs go on from `to`, and may use its date's later positions again. Segments keep their rows, which now count
/// as coming before it.
fn rebase(catalogue: &mut Catalogue, run: u64, to: Position) {
    if to.date == catalogue.watermark.date {
        catalogue.open_day().segments.iter_mut().for_each(|segment| segment.to = segment.to.min(to.messages));
    }
    catalogue.advance(run, to);
}

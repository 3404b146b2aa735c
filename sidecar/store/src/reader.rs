//! Reading a shard's logs from any place, while they are written.

use std::sync::Arc;

use tickstack_kdb::Date;

use crate::day::{Buffers, Day};
use crate::logs::Logs;
use crate::{Chunk, Position, StoreError};

/// Holds one chunk however far behind it is, and never delays the writer. It finishes a date that is deleted under it,
/// and fails at one that was deleted before it got there.
pub struct JournalReader {
    logs: Arc<Logs>,
    at: Position,
    day: Option<Day>,
    buffers: Buffers,
}

pub enum Read<'a> {
    /// Records, and the place after them.
    Chunk(Chunk<'a>, Position),
    /// The date being read is over, and this one follows.
    NextDate(Date),
    CaughtUp,
}

impl JournalReader {
    pub(crate) fn new(logs: Arc<Logs>, at: Position) -> JournalReader {
        JournalReader { logs, at, day: None, buffers: Buffers::default() }
    }

    pub fn position(&self) -> Position {
        self.at
    }

    /// Goes back to a place within the chunk that it last gave.
    pub fn rewind(&mut self, to: Position) {
        self.at = to;
    }

    /// The next step towards `end`, a place that the journal has written.
    pub fn read(&mut self, end: Position) -> Result<Read<'_>, StoreError> {
        if self.at >= end {
            return Ok(Read::CaughtUp);
        }
        let day = match self.day.take().filter(|day| day.date == self.at.date) {
            Some(day) => day,
            None => self.logs.day(self.at.date)?,
        };
        let day = self.day.insert(day);
        let side_end = if day.date == end.date { end.side } else { day.side.size()? };
        if self.at.side < side_end {
            let (chunk, next) = day.read(self.at, side_end, &mut self.buffers)?;
            self.at = next;
            return Ok(Read::Chunk(chunk, next));
        }

        if side_end < day.sync_mark()? {
            return Err(day.side.damaged(side_end, "the file ends early"));
        }
        let next = self.logs.date_after(day.date)?.unwrap_or(end.date);
        self.at = Position::start_of(next);
        Ok(Read::NextDate(next))
    }
}

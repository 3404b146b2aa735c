//! Reading a shard's logs from any place, while they are written.

use std::sync::Arc;

use tickstack_kdb::Date;

use crate::day::{Buffers, Day, dates, side_name};
use crate::{Chunk, Disk, Position, StoreError};

/// Holds one chunk however far behind it is, and shares nothing with the writer.
pub struct JournalReader {
    disk: Arc<dyn Disk>,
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
    pub(crate) fn new(disk: Arc<dyn Disk>, at: Position) -> JournalReader {
        JournalReader { disk, at, day: None, buffers: Buffers::default() }
    }

    pub fn position(&self) -> Position {
        self.at
    }

    /// The next step towards `end`, a place that the journal has written.
    pub fn read(&mut self, end: Position) -> Result<Read<'_>, StoreError> {
        if self.at >= end {
            return Ok(Read::CaughtUp);
        }
        let day = match self.day.take().filter(|day| day.date == self.at.date) {
            Some(day) => day,
            None => Day::open(&*self.disk, self.at.date)?.0,
        };
        let day = self.day.insert(day);
        let side_end = if day.date == end.date { end.side } else { day.side.size()? };
        if self.at.side < side_end {
            let (chunk, next) = day.read(self.at, side_end, &mut self.buffers)?;
            self.at = next;
            return Ok(Read::Chunk(chunk, next));
        }

        let mark = Day::open(&*self.disk, day.date)?.1;
        if side_end < mark {
            return Err(day.side.damaged(side_end, "the file ends early"));
        }
        let next = dates(&*self.disk, side_name)?.into_iter().find(|&date| date > day.date).unwrap_or(end.date);
        self.at = Position::start_of(next);
        Ok(Read::NextDate(next))
    }
}

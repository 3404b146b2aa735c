//! A follower's place in the logs.

use std::sync::Arc;

use tickstack_store::{JournalReader, Read};

use super::TickerplantError;
use crate::wire::Event;
use crate::{Filter, Position, Schema};

/// Reads from the files, never from the tickerplant, so a slow follower costs no memory and delays nobody.
pub struct Cursor {
    reader: JournalReader,
    run: u64,
    filter: Option<(Filter, Arc<Schema>)>,
}

impl Cursor {
    pub(super) fn new(reader: JournalReader, run: u64, filter: Option<(Filter, Arc<Schema>)>) -> Cursor {
        Cursor { reader, run, filter }
    }

    /// Once the tickerplant is in another run, the cursor is void and its follower must ask again.
    pub fn run(&self) -> u64 {
        self.run
    }

    pub fn position(&self) -> Position {
        self.reader.position()
    }

    /// Appends the frame of the next event before `end`, if there is one.
    pub fn put_event(&mut self, out: &mut Vec<u8>, end: Position) -> Result<(), TickerplantError> {
        match (self.reader.read(end)?, &self.filter) {
            (Read::CaughtUp, _) => {}
            (Read::NextDate(date), _) => Event::NextDate(date).put_frame(out),
            (Read::Chunk(chunk, next), None) => Event::Entries { chunk, next }.put_frame(out),
            (Read::Chunk(chunk, next), Some((filter, schema))) => {
                let (next, then_after) = Filter::stop(chunk).unwrap_or((next, &[]));
                out.reserve(chunk.log.len());
                Event::put_pushes(out, next, then_after, |out| filter.put_pushes(out, schema, chunk))?;
                self.reader.rewind(next);
            }
        }
        Ok(())
    }
}

//! A place in a shard's logs, and the records that follow it.

use tickstack_kdb::Date;
use tickstack_kdb::ipc::{DecodeError, Reader};
use tickstack_kdb::log::side::{self, Record};

/// A boundary between two records. Later places compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Position {
    pub date: Date,
    /// How many of that date's messages come before it.
    pub messages: u64,
    /// Its byte in the side file.
    pub side: u64,
}

impl Position {
    pub fn start_of(date: Date) -> Position {
        Position { date, messages: 0, side: side::HEADER_BYTES as u64 }
    }

    /// The place after `record`, which starts here and takes `len` bytes.
    pub fn after(self, record: &Record, len: usize) -> Position {
        let messages = self.messages.saturating_add(record.extent().is_some().into());
        Position { date: self.date, messages, side: self.side.saturating_add(len as u64) }
    }
}

/// Whole records of the side file whose checksums have been checked, and the messages that they describe.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    pub start: Position,
    pub side: &'a [u8],
    pub log: &'a [u8],
}

impl<'a> Chunk<'a> {
    /// Each record, its message (empty for other kinds of record), and the place after it.
    pub fn records(self) -> impl Iterator<Item = Result<(Record<'a>, &'a [u8], Position), DecodeError>> {
        let (mut side, mut log, mut at) = (Reader::new(self.side), Reader::new(self.log), self.start);
        std::iter::from_fn(move || {
            let before = side.rest().len();
            (before > 0).then(|| {
                let record = Record::read_trusted(&mut side).inspect_err(|_| side = Reader::new(&[]))?;
                at = at.after(&record, before - side.rest().len());
                let len = record.extent().map_or(0, |extent| extent.len as usize);
                Ok((record, log.take(len)?, at))
            })
        })
    }
}

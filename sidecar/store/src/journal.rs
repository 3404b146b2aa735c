//! Writing a shard's logs, and recovering them after a crash.
//!
//! A date exists once its side file has its name. Every date but the last is whole and on disk.

use std::sync::Arc;

use tickstack_kdb::Date;
use tickstack_kdb::ipc::DecodeError;
use tickstack_kdb::log;
use tickstack_kdb::log::side::{self, Extent, Label, Record};

use crate::day::{Buffers, Day, Named, dates, log_name, side_name, sync_folder};
use crate::error::failed;
use crate::logs::Logs;
use crate::{Deletion, Disk, JournalReader, Position, StoreError};

/// After any error the files' state is unknown: drop the journal, and open it again.
pub struct Journal {
    logs: Arc<Logs>,
    day: Day,
    written: Position,
    synced: Position,
    log_size: u64,
    /// Added, and not yet written.
    pending: Pending,
}

struct Pending {
    end: Position,
    log: Vec<u8>,
    side: Vec<u8>,
}

/// What opening a journal found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recovered {
    /// Torn bytes cut off the log's end. They had not been synced.
    pub cut_bytes: u64,
}

impl Journal {
    /// Opens the last date, or starts `today` on an empty disk. `replay` is given that date's records in order, each
    /// with its message and the place before it. On return they are all on disk.
    pub fn open(
        disk: Arc<dyn Disk>,
        today: Date,
        mut replay: impl FnMut(Record, &[u8], Position) -> Result<(), DecodeError>,
    ) -> Result<(Journal, Recovered), StoreError> {
        let logs = Logs::open(disk.clone())?;
        let known = logs.dates()?;
        for date in dates(&*disk, log_name)?.into_iter().filter(|date| !known.contains(date)) {
            if Named::open(&*disk, &log_name(date))?.size()? > log::HEADER.len() as u64 {
                return Err(StoreError::NoSideFile { file: log_name(date) });
            }
        }
        if known.is_empty() {
            create_day(&*disk, today, &[])?;
        }
        let (day, mark) = Day::open(&*disk, known.last().copied().unwrap_or(today))?;

        let (side_size, mut buffers) = (day.side.size()?, Buffers::default());
        let (mut end, mut log_size) = (Position::start_of(day.date), log::HEADER.len() as u64);
        while end.side < side_size {
            let (chunk, next) = match day.read(end, side_size, &mut buffers) {
                Err(StoreError::Damaged { .. }) if end.side >= mark => break,
                read => read?,
            };
            for entry in chunk.records() {
                let replayed = entry.and_then(|(record, message, after)| replay(record, message, end).map(|()| after));
                end = replayed.map_err(|cause| day.side.damaged(end.side, cause))?;
            }
            if next.side > mark {
                // After a failed sync the kernel may show bytes that it will never write. Writing them again makes
                // the sync below mean what it says.
                day.log.write(log_size, chunk.log)?;
                day.side.write(chunk.start.side, chunk.side)?;
            }
            log_size += chunk.log.len() as u64;
        }
        if end.side < mark {
            return Err(day.side.damaged(end.side, "the file ends early"));
        }

        let recovered = Recovered { cut_bytes: day.log.size()?.saturating_sub(log_size) };
        day.log.truncate(log_size)?;
        day.side.truncate(end.side)?;
        sync_folder(&*disk)?;
        SyncJob { day: day.clone(), through: end }.run()?;
        Ok((Journal::at(logs, day, end, log_size), recovered))
    }

    fn at(logs: Arc<Logs>, day: Day, end: Position, log_size: u64) -> Journal {
        let pending = Pending { end, log: Vec::new(), side: Vec::new() };
        Journal { logs, day, written: end, synced: end, log_size, pending }
    }

    /// The end of what readers can see, and a crash of the process would keep.
    pub fn written(&self) -> Position {
        self.written
    }

    /// The end of what a power loss would keep.
    pub fn synced(&self) -> Position {
        self.synced
    }

    pub fn reader(&self, from: Position) -> JournalReader {
        JournalReader::new(self.logs.clone(), from)
    }

    /// The dates that have logs, oldest first. The last is the open one.
    pub fn dates(&self) -> Result<Vec<Date>, StoreError> {
        self.logs.dates()
    }

    /// Gives up the logs up to that of `date` at once. Their files stay until the deletion is run.
    pub fn begin_deletion(&self, date: Date) -> Deletion {
        assert!(date < self.day.date, "the open date is never deleted");
        self.logs.give_up_through(date)
    }

    /// The start of the oldest log.
    pub fn beginning(&self) -> Result<Position, StoreError> {
        Ok(Position::start_of(self.dates()?.first().copied().unwrap_or(self.day.date)))
    }

    /// `position`; or, if its date has no log, the start of the next that has.
    pub fn first_kept_from(&self, position: Position) -> Result<Position, StoreError> {
        let date = self.dates()?.into_iter().find(|&date| date >= position.date);
        Ok(position.max(Position::start_of(date.unwrap_or(self.day.date))))
    }

    /// Queues a message for the next [`Journal::write_unsynced`].
    pub fn add_message(&mut self, label: Label, message: &[u8]) {
        let position = self.log_size + self.pending.log.len() as u64;
        self.pending.log.extend_from_slice(message);
        let extent = Extent { position, len: message.len() as u32, checksum: side::checksum(message) };
        self.add(Record::Message(extent, label));
    }

    /// Queues a record that has no message.
    pub fn add(&mut self, record: Record) {
        let before = self.pending.side.len();
        record.put(&mut self.pending.side);
        self.pending.end = self.pending.end.after(&record, self.pending.side.len() - before);
    }

    pub fn write_unsynced(&mut self) -> Result<(), StoreError> {
        const KEPT_CAPACITY: usize = 4 << 20;
        self.day.log.write(self.log_size, &self.pending.log)?;
        self.day.side.write(self.written.side, &self.pending.side)?;
        self.log_size += self.pending.log.len() as u64;
        self.written = self.pending.end;
        for buffer in [&mut self.pending.log, &mut self.pending.side] {
            buffer.clear();
            buffer.shrink_to(KEPT_CAPACITY);
        }
        Ok(())
    }

    /// A sync of all that is written now, to run on another thread while writing goes on. `None` if there is no need.
    pub fn begin_sync(&self) -> Option<SyncJob> {
        (self.synced < self.written).then(|| SyncJob { day: self.day.clone(), through: self.written })
    }

    /// Takes what [`SyncJob::run`] returned.
    pub fn finish_sync(&mut self, through: Position) {
        self.synced = self.synced.max(through);
    }

    /// Returns once everything added is on disk.
    pub fn sync(&mut self) -> Result<(), StoreError> {
        self.write_unsynced()?;
        if let Some(job) = self.begin_sync() {
            self.finish_sync(job.run()?);
        }
        Ok(())
    }

    /// Closes the open date and starts a later one with `checkpoint`.
    pub fn roll(&mut self, date: Date, checkpoint: &[u8]) -> Result<(), StoreError> {
        assert!(date > self.day.date, "dates only advance");
        self.sync()?;
        let mut records = Vec::new();
        Record::Checkpoint(checkpoint).put(&mut records);
        create_day(&*self.logs.disk, date, &records)?;
        let end = Position::start_of(date).after(&Record::Checkpoint(checkpoint), records.len());
        *self = Journal::at(self.logs.clone(), self.logs.day(date)?, end, log::HEADER.len() as u64);
        Ok(())
    }
}

pub struct SyncJob {
    day: Day,
    through: Position,
}

impl SyncJob {
    /// Returns the place through which both files are on disk.
    pub fn run(self) -> Result<Position, StoreError> {
        self.day.log.sync()?;
        self.day.side.sync()?;
        // Written only afterwards, so the mark may lag the truth but never leads it.
        self.day.side.write(side::SYNC_MARK_AT, &side::sync_mark(self.through.side))?;
        Ok(self.through)
    }
}

/// A crash leaves either no such date, or one that is whole.
fn create_day(disk: &dyn Disk, date: Date, records: &[u8]) -> Result<(), StoreError> {
    const STAGING: &str = ".next.side";
    Named::create(disk, &log_name(date), &log::HEADER)?;
    Named::create(disk, STAGING, &[&side::header((side::HEADER_BYTES + records.len()) as u64), records].concat())?;
    sync_folder(disk)?;
    disk.rename(STAGING, &side_name(date)).map_err(failed("rename", STAGING))?;
    sync_folder(disk)
}

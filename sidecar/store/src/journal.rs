//! Writing a shard's logs, and recovering them after a crash.
//!
//! A date exists once its side file has its name. Every date but the last is whole and on disk.

use std::io;
use std::sync::{Arc, Mutex};

use tickstack_kdb::Date;
use tickstack_kdb::ipc::DecodeError;
use tickstack_kdb::log;
use tickstack_kdb::log::side::{self, Extent, Label, Record};

use crate::day::{Buffers, Day, Named, dates, log_name, side_name, sync_folder};
use crate::error::failed;
use crate::logs::Logs;
use crate::{Deletion, Disk, JournalReader, Position, StoreError, open_date};

/// After any error the files' state is unknown: write no more until it has been [reread](Journal::reread) and
/// [mended](Journal::mend). Its readers may go on.
pub struct Journal {
    logs: Arc<Logs>,
    day: Day,
    written: Position,
    synced: Position,
    log_size: u64,
    /// Added, and not yet written.
    pending: Pending,
    /// Held for each sync; and whether one has failed. Linux tells only one caller of a lost write, so a sync beside
    /// or after that one would succeed with the bytes still missing.
    has_failed: Arc<Mutex<bool>>,
    /// Where the part that [`Journal::mend`] must write again begins.
    unsure_from: Option<Bookmark>,
}

/// A place in both files of a date.
#[derive(Clone, Copy, Debug)]
pub struct Bookmark {
    pub position: Position,
    pub log_size: u64,
}

impl Bookmark {
    fn start_of(date: Date) -> Bookmark {
        Bookmark { position: Position::start_of(date), log_size: log::HEADER.len() as u64 }
    }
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
        let synced = Journal::read_to_mark(disk, today, &mut replay)?;
        let mut journal = synced.reread(synced.bookmark(), replay)?;
        let recovered = journal.mend()?;
        journal.mark_open_date().map(|()| (journal, recovered))
    }

    /// The first step of [`Journal::open`], which reads as far as the sync mark. More may have been confirmed.
    pub fn read_to_mark(
        disk: Arc<dyn Disk>,
        today: Date,
        replay: impl FnMut(Record, &[u8], Position) -> Result<(), DecodeError>,
    ) -> Result<Journal, StoreError> {
        let logs = Logs::open(disk.clone())?;
        let known = logs.dates()?;
        for date in dates(&*disk, log_name)?.into_iter().filter(|date| !known.contains(date)) {
            if Named::open(&*disk, &log_name(date))?.size()? > log::HEADER.len() as u64 {
                return Err(StoreError::NoSideFile { file: log_name(date) });
            }
        }
        if let Some(date) = open_date::marked(&*disk)?.filter(|&date| known.last().is_none_or(|&last| last < date)) {
            return Err(StoreError::NoOpenDate { file: log_name(date) });
        }
        if known.is_empty() {
            create_day(&*disk, today, &[])?;
        }
        let (day, mark) = Day::open(&*disk, known.last().copied().unwrap_or(today))?;
        let (start, limit) = (Bookmark::start_of(day.date), mark.min(day.side.size()?));
        let mut journal = Journal::at(logs, day, start);
        journal.read_on(limit, mark, replay)?;
        journal.synced = journal.written;
        Ok(journal)
    }

    /// What the files now hold, with `replay` given the sound records after `from`, a synced place; or all of a later
    /// date's, if a roll that failed had made it. It changes nothing, and this journal's syncs fail from now on.
    pub fn reread(
        &self,
        from: Bookmark,
        replay: impl FnMut(Record, &[u8], Position) -> Result<(), DecodeError>,
    ) -> Result<Journal, StoreError> {
        *self.has_failed.lock().expect("never poisoned") = true;
        // Nobody may hear of a date that a power loss could take back.
        sync_folder(&*self.logs.disk)?;
        let date = self.dates()?.last().copied().filter(|&date| date >= self.day.date);
        let date = date.ok_or_else(|| without_side_file(&*self.logs.disk, self.day.date))?;
        let (day, mark) = Day::open(&*self.logs.disk, date)?;
        let from = if from.position.date == date { from } else { Bookmark::start_of(date) };
        let mark = if self.synced.date == date { mark.max(self.synced.side) } else { mark };
        let limit = day.side.size()?;
        let mut journal = Journal { synced: self.synced, ..Journal::at(self.logs.clone(), day, from) };
        journal.read_on(limit, mark, replay)?;
        Ok(journal)
    }

    /// Takes in the records before byte `limit`. Damage from `mark` on is a torn write, and ends them.
    fn read_on(
        &mut self,
        limit: u64,
        mark: u64,
        mut replay: impl FnMut(Record, &[u8], Position) -> Result<(), DecodeError>,
    ) -> Result<(), StoreError> {
        let mut buffers = Buffers::default();
        while self.written.side < limit {
            let (chunk, next) = match self.day.read(self.written, limit, &mut buffers) {
                Err(StoreError::Damaged { .. }) if self.written.side >= mark => break,
                read => read?,
            };
            if next.side > mark && self.unsure_from.is_none() {
                self.unsure_from = Some(self.bookmark());
            }
            for entry in chunk.records() {
                let at = self.written;
                let replayed = entry.and_then(|(record, message, after)| replay(record, message, at).map(|()| after));
                self.written = replayed.map_err(|cause| self.day.side.damaged(at.side, cause))?;
            }
            self.log_size += chunk.log.len() as u64;
        }
        if self.written.side < mark {
            return Err(self.day.side.damaged(self.written.side, "the file ends early"));
        }
        self.pending.end = self.written;
        Ok(())
    }

    /// Cuts off what [`Journal::reread`] found torn, and returns once the rest is on disk.
    pub fn mend(&mut self) -> Result<Recovered, StoreError> {
        let (day, mut buffers) = (&self.day, Buffers::default());
        // First, since it may make room.
        let recovered = Recovered { cut_bytes: day.log.size()?.saturating_sub(self.log_size) };
        day.log.truncate(self.log_size)?;
        day.side.truncate(self.written.side)?;
        // After a failed sync the kernel may show bytes that it will never write. Writing them again makes the sync
        // below mean what it says.
        let mut at = self.unsure_from.unwrap_or(self.bookmark());
        while at.position < self.written {
            let (chunk, next) = day.read(at.position, self.written.side, &mut buffers)?;
            day.log.write(at.log_size, chunk.log)?;
            day.side.write(at.position.side, chunk.side)?;
            at = Bookmark { position: next, log_size: at.log_size + chunk.log.len() as u64 };
        }
        (self.synced, self.unsure_from) = (self.sync_job().run()?, None);
        Ok(recovered)
    }

    /// From then on, the folder cannot be opened without this date. It must have been [reread](Journal::reread).
    pub fn mark_open_date(&self) -> Result<(), StoreError> {
        open_date::mark(&*self.logs.disk, self.day.date)
    }

    fn at(logs: Arc<Logs>, day: Day, Bookmark { position: end, log_size }: Bookmark) -> Journal {
        let (pending, has_failed) = (Pending { end, log: Vec::new(), side: Vec::new() }, Arc::default());
        Journal { logs, day, written: end, synced: end, log_size, pending, has_failed, unsure_from: None }
    }

    /// The end of what is written.
    pub fn bookmark(&self) -> Bookmark {
        Bookmark { position: self.written, log_size: self.log_size }
    }

    /// How much has been added and not written.
    pub fn pending_bytes(&self) -> u64 {
        (self.pending.log.len() + self.pending.side.len()) as u64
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

    /// If its date has been repaired, where a place that may have been taken before that now lies.
    pub fn after_repair(&self, old: Position) -> Result<Option<Position>, StoreError> {
        if !self.dates()?.contains(&old.date) {
            return Ok(None);
        }
        let day = self.logs.day(old.date)?;
        let side_end = if old.date == self.written.date { self.written.side } else { day.side.size()? };
        day.is_repaired()?.then(|| day.locate(old, side_end)).transpose()
    }

    /// Queues a message for the next [`Journal::write_unsynced`].
    pub fn add_message(&mut self, label: Label, message: &[u8]) {
        let position = self.log_size + self.pending.log.len() as u64;
        self.pending.log.extend_from_slice(message);
        self.add(Record::Message(Extent::of(position, message), label));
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
        (self.synced < self.written).then(|| self.sync_job())
    }

    fn sync_job(&self) -> SyncJob {
        SyncJob { day: self.day.clone(), through: self.written, has_failed: self.has_failed.clone() }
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
        // With nothing to sync, nothing has looked.
        self.day.require_names()?;
        let mut records = Vec::new();
        Record::Checkpoint(checkpoint).put(&mut records);
        create_day(&*self.logs.disk, date, &records)?;
        open_date::mark(&*self.logs.disk, date)?;
        let end = Position::start_of(date).after(&Record::Checkpoint(checkpoint), records.len());
        let end = Bookmark { position: end, ..Bookmark::start_of(date) };
        *self = Journal::at(self.logs.clone(), self.logs.day(date)?, end);
        Ok(())
    }
}

pub struct SyncJob {
    day: Day,
    through: Position,
    has_failed: Arc<Mutex<bool>>,
}

impl SyncJob {
    /// Returns the place through which both files are on disk.
    pub fn run(self) -> Result<Position, StoreError> {
        let mut has_failed = self.has_failed.lock().expect("never poisoned");
        if std::mem::replace(&mut *has_failed, true) {
            return Err(failed("sync", &self.day.log.name)(io::Error::other("an earlier write or sync failed")));
        }
        self.day.log.sync()?;
        self.day.side.sync()?;
        self.day.require_names()?;
        // Written only afterwards, so the mark may lag the truth but never leads it.
        self.day.side.write(side::SYNC_MARK_AT, &side::sync_mark(self.through.side))?;
        *has_failed = false;
        Ok(self.through)
    }
}

/// What to say of the open date when its side file has gone.
fn without_side_file(disk: &dyn Disk, date: Date) -> StoreError {
    let file = log_name(date);
    if disk.open(&file).is_ok() { StoreError::NoSideFile { file } } else { StoreError::NoOpenDate { file } }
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

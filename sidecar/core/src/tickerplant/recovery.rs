//! Starting, and going on after a write or sync has failed. They are one procedure.
//!
//! A tickerplant that cannot write is **stalled**: it takes and confirms nothing, and still serves its end and its
//! followers. It does not trust a second sync to make good the first, but reads the files as it would after a crash.

use std::sync::Arc;

use tickstack_kdb::Date;
use tickstack_kdb::log::side::Record;
use tickstack_spec::Durability;
use tickstack_store::{Bookmark, Disk, Journal, Recovered, Reserve, StoreError};

use super::{Ledger, Link, Tickerplant};
use crate::Offset;

/// A recovery reads about this much log at most, beyond what was unsynced. The ledger is copied as often.
const REREAD_BYTES: u64 = 256 << 20;

pub(super) struct Recovery {
    /// Why it is stalled.
    cause: Option<String>,
    /// Rises as each stall begins and ends.
    era: u64,
    files: Files,
    /// Followers may have seen positions that the log no longer has, so none may be used before a run begins.
    pub needs_run: bool,
    clock: u64,
    /// The latest date that it has been asked to open.
    pub due: Date,
    reserve: Reserve,
    /// The size of the write that failed.
    wanted_bytes: u64,
    /// The ledger at a synced place; and at a later one, which takes over once it is synced.
    remembered: (Bookmark, Ledger),
    upcoming: Option<(Bookmark, Ledger)>,
    cut_bytes: u64,
}

#[derive(PartialEq)]
enum Files {
    /// They may hold confirmed rows beyond the journal's end.
    Unread,
    /// They may hold more or less than the journal and ledger say, but every confirmed row is before the end.
    Unknown,
    Sound,
}

impl Tickerplant {
    /// Recovers the logs and begins a run. `clock` seeds its number, so that not even a new disk repeats one.
    /// If they can be read and not written, it starts stalled.
    pub fn open(
        disk: Arc<dyn Disk>,
        durability: Durability,
        today: Date,
        clock: u64,
    ) -> Result<(Tickerplant, Recovered), StoreError> {
        let mut ledger = Ledger::default();
        let journal =
            Journal::read_to_mark(disk.clone(), today, |record, message, at| ledger.replay(record, message, at))?;
        let recovery = Recovery {
            cause: Some("it is starting".into()),
            era: 0,
            files: Files::Unread,
            needs_run: true,
            clock,
            due: today,
            reserve: Reserve(disk),
            wanted_bytes: 0,
            remembered: (journal.bookmark(), ledger.clone()),
            upcoming: None,
            cut_bytes: 0,
        };
        let mut tickerplant = Tickerplant { journal, ledger, durability, is_sealed: false, recovery };
        match tickerplant.recover() {
            Err(error) if tickerplant.recovery.files == Files::Unread => Err(error),
            recovered => Ok((tickerplant, recovered.unwrap_or_default())),
        }
    }

    /// Why it takes no rows, until [`Tickerplant::recover`] succeeds.
    pub fn stall(&self) -> Option<StoreError> {
        self.recovery.cause.clone().map(StoreError::Stalled)
    }

    pub(super) fn require_writable(&self) -> Result<(), StoreError> {
        self.stall().map_or(Ok(()), Err)
    }

    /// A link that has met a stall is refused for good: taking its later items would pass off the lost ones as logged.
    pub fn admit(&self, link: &mut Link) -> Result<(), StoreError> {
        let is_current = *link.era.get_or_insert(self.recovery.era) == self.recovery.era;
        self.require_writable()?;
        if is_current { Ok(()) } else { Err(StoreError::Stalled("a write or sync failed a moment ago".into())) }
    }

    /// Stalls, because a write or sync has failed. Returns what to tell the caller.
    pub fn fail(&mut self, error: StoreError) -> StoreError {
        let recovery = &mut self.recovery;
        (recovery.cause, recovery.files) = (Some(error.to_string()), Files::Unknown);
        (recovery.era, recovery.wanted_bytes) = (recovery.era + 1, self.journal.pending_bytes());
        StoreError::Stalled(error.to_string())
    }

    /// Tries to end a stall, if there is one. Even when it fails it may roll, or begin a run, which voids all cursors.
    pub fn recover(&mut self) -> Result<Recovered, StoreError> {
        if self.recovery.cause.is_none() {
            return Ok(Recovered::default());
        }
        // The reserve goes only when it is needed, since others who share the disk would soon take the room.
        let settled = match self.settle() {
            Err(error) if error.is_for_lack_of_room() => self.recovery.reserve.release().and_then(|()| self.settle()),
            settled => settled,
        };
        let recovery = &mut self.recovery;
        let outcome = settled.and_then(|()| recovery.reserve.fill(recovery.wanted_bytes));
        recovery.cause = outcome.as_ref().err().map(ToString::to_string);
        outcome?;
        recovery.era += 1;
        Ok(Recovered { cut_bytes: std::mem::take(&mut recovery.cut_bytes) })
    }

    /// All that is owed apart from rows, which takes little room.
    fn settle(&mut self) -> Result<(), StoreError> {
        if self.recovery.files != Files::Sound {
            self.reread()?;
        }
        self.recovery.files = Files::Unknown;
        if self.recovery.needs_run {
            let run = self.recovery.clock.max(self.ledger.runs.current() + 1);
            let start = Offset { run, position: self.journal.written() };
            self.journal.add(Record::Run(run));
            self.journal.sync()?;
            self.ledger.runs.begin(start);
            self.recovery.needs_run = false;
        }
        if self.journal.written().date < self.recovery.due {
            self.roll()?;
        }
        self.journal.mark_open_date()?;
        self.recovery.files = Files::Sound;
        Ok(())
    }

    fn reread(&mut self) -> Result<(), StoreError> {
        let ((from, mut ledger), synced) = (self.recovery.remembered.clone(), self.journal.synced());
        let mut has_unsynced_run = false;
        let mut journal = self.journal.reread(from, |record, message, at| {
            has_unsynced_run |= matches!(record, Record::Run(_)) && at >= synced;
            ledger.replay(record, message, at)
        })?;
        self.recovery.needs_run |= journal.written() < self.journal.written();
        let mended = journal.mend();
        // Offsets must not name a run that a power loss could take back.
        if mended.is_ok() || !has_unsynced_run {
            (self.journal, self.ledger) = (journal, ledger);
            (self.recovery.files, self.recovery.upcoming) = (Files::Unknown, None);
        }
        self.recovery.cut_bytes += mended?.cut_bytes;
        self.remember_synced();
        Ok(())
    }

    /// All that is written must be synced.
    pub(super) fn remember_synced(&mut self) {
        (self.recovery.remembered, self.recovery.upcoming) = ((self.journal.bookmark(), self.ledger.clone()), None);
    }

    pub(super) fn remember_now_and_then(&mut self) {
        let (recovery, end, synced) = (&mut self.recovery, self.journal.bookmark(), self.journal.synced());
        // After a failed write the ledger is ahead of the journal.
        if recovery.cause.is_some() {
            return;
        }
        if let Some(next) = recovery.upcoming.take_if(|(at, _)| at.position <= synced) {
            recovery.remembered = next;
        }
        if recovery.upcoming.is_none() && end.log_size >= recovery.remembered.0.log_size + REREAD_BYTES {
            recovery.upcoming = Some((end, self.ledger.clone()));
        }
    }
}

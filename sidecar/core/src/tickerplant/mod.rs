//! The tickerplant: logs each router's items once, and confirms them only when they are safe.

mod cursor;
mod ledger;
mod recovery;
pub mod repair;
mod retention;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

pub use cursor::Cursor;
use ledger::Ledger;
use recovery::Recovery;
pub use retention::last_expired;
use tickstack_kdb::Date;
use tickstack_kdb::ipc::{DecodeError, Reader};
use tickstack_kdb::log::side::{Label, Record};
use tickstack_spec::Durability;
use tickstack_store::{Deletion, Journal, StoreError, SyncJob};

use crate::wire::{End, Event, Item, Receipt, Start, Write};
use crate::{Filter, Offset, Place, Position, Schema};

#[derive(Debug, thiserror::Error)]
pub enum TickerplantError {
    /// From writing, this ends every link: see [`Tickerplant::stall`].
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Fatal only to the connection.
    #[error("{0}")]
    Decode(#[from] DecodeError),
    /// The same.
    #[error("this shard has been removed, and takes no more rows")]
    Sealed,
}

pub struct Tickerplant {
    journal: Journal,
    ledger: Ledger,
    pub durability: Durability,
    is_sealed: bool,
    recovery: Recovery,
}

/// What a removed shard leaves to the others.
pub struct Legacy {
    /// No later date has rows.
    pub through: Date,
    /// For [`Tickerplant::inherit`].
    pub producers: Vec<u8>,
}

/// One router's connection: the receipts it is owed, each with the place that must be safe first.
#[derive(Default)]
pub struct Link {
    owed: VecDeque<(Position, Receipt)>,
    /// The last confirmation.
    told: Option<(u64, Place, Date)>,
    /// The tickerplant's when it was first used.
    era: Option<u64>,
}

impl Tickerplant {
    pub fn end(&self) -> End {
        let offset = Offset { run: self.ledger.runs.current(), position: self.journal.written() };
        End { offset, highest_arrival: self.ledger.highest_arrival }
    }

    /// The end of what a power loss would keep.
    pub fn synced(&self) -> Position {
        self.journal.synced()
    }

    /// Closes the open date if `date` is later. Safe to repeat. If the disk does not allow it now,
    /// [`Tickerplant::recover`] does it.
    pub fn advance_to(&mut self, date: Date) -> Result<(), StoreError> {
        if date <= self.journal.written().date {
            return Ok(());
        }
        self.recovery.due = self.recovery.due.max(date);
        if self.stall().is_none() {
            _ = self.roll().map_err(|error| self.fail(error));
        }
        self.recover().map(drop).or_else(|error| if self.journal.written().date < date { Err(error) } else { Ok(()) })
    }

    fn roll(&mut self) -> Result<(), StoreError> {
        let (end, mut ledger) = (self.journal.written(), self.ledger.clone());
        ledger.dates_with_rows.extend((end.messages > 0).then_some(end.date));
        self.journal.roll(self.recovery.due, &ledger.checkpoint())?;
        self.ledger = ledger;
        self.remember_synced();
        Ok(())
    }

    /// The closed dates that had rows, oldest first, whether or not their logs are still kept.
    pub fn dates_with_rows(&self) -> &[Date] {
        &self.ledger.dates_with_rows
    }

    /// Refuses new rows from now on, so that not even a router with stale settings can strand one here.
    pub fn seal(&mut self) -> Result<Legacy, StoreError> {
        self.is_sealed = true;
        // A power loss must not take rows whose sequence numbers another shard remembers.
        self.require_writable()?;
        self.journal.sync().map_err(|error| self.fail(error))?;
        let (end, mut producers) = (self.journal.written(), Vec::new());
        // Only the day before will do, since a change may have brought rows to a date that has no log.
        let earlier = self.dates()?.into_iter().rfind(|&date| date.0 + 1 == end.date.0);
        self.ledger.put_producers(&mut producers);
        Ok(Legacy { through: earlier.filter(|_| end.messages == 0).unwrap_or(end.date), producers })
    }

    pub fn unseal(&mut self) {
        self.is_sealed = false;
    }

    /// Remembers a removed shard's `.ts.upd` numbers as its own, and returns once they are on disk.
    pub fn inherit(&mut self, producers: &[u8]) -> Result<(), TickerplantError> {
        self.require_writable()?;
        self.ledger.inherit(&mut Reader::new(producers))?;
        self.journal.add(Record::Inheritance(producers));
        Ok(self.journal.sync().map_err(|error| self.fail(error))?)
    }

    /// Logs what is new in `write`, without syncing it.
    pub fn receive(&mut self, link: &mut Link, mut write: Write) -> Result<(), TickerplantError> {
        self.admit(link)?;
        self.advance_to(write.date)?;
        self.admit(link)?;
        let mut receipts = Vec::new();
        let added = self.add(&mut write, &mut receipts);
        // Even after a bad item: the ledger has counted those before it.
        self.journal.write_unsynced().map_err(|error| self.fail(error))?;
        let at = self.journal.written();
        receipts.extend(added?.map(|sequence| Receipt::Confirmed { sequence, stored: Place::of(at), date: at.date }));
        link.owed.extend(receipts.into_iter().map(|receipt| (at, receipt)));
        Ok(())
    }

    /// Returns the last item's sequence.
    fn add(&mut self, write: &mut Write, receipts: &mut Vec<Receipt>) -> Result<Option<u64>, TickerplantError> {
        let mut last = None;
        while let Some(item) = write.next_item()? {
            let (Item::Rows(Label { origin, .. }, _) | Item::Claim(origin, _) | Item::Switch(origin, _)) = item;
            last = Some(origin.sequence);
            match item {
                // The fence comes first: a resend of dropped rows looks like any other repeat, and must not be
                // confirmed in silence.
                Item::Rows(label, message) => match label.produced {
                    Some((claim, _)) if self.ledger.is_fenced(claim) => {
                        receipts.push(Receipt::Fenced { token: claim.token });
                    }
                    _ if self.ledger.has_seen(origin) => {}
                    _ if self.is_sealed => return Err(TickerplantError::Sealed),
                    _ => {
                        self.ledger.note_rows(label, message)?;
                        self.journal.add_message(label, message);
                    }
                },
                Item::Switch(..) if self.ledger.has_seen(origin) => {}
                Item::Switch(_, places) => {
                    self.ledger.note_origin(origin);
                    self.journal.add(Record::Switch(origin, places));
                }
                Item::Claim(_, claim) => {
                    if !self.ledger.has_seen(origin) {
                        self.ledger.note_claim(origin, claim);
                        self.journal.add(Record::Claim(origin, claim));
                    }
                    let producer = self.ledger.producer(claim.producer);
                    receipts.push(Receipt::Claimed {
                        sequence: origin.sequence,
                        token: claim.token,
                        holder: producer.map_or(claim.token, |producer| producer.holder),
                        highest_arrival: self.ledger.highest_arrival,
                        marks: producer.map(|producer| producer.marks.clone()).unwrap_or_default(),
                    });
                }
            }
        }
        Ok(last)
    }

    /// Appends the frames of the receipts that are now true. A new date is news in itself: routers take it to the
    /// other shards.
    pub fn put_receipts(&self, link: &mut Link, out: &mut Vec<u8>) {
        if self.admit(link).is_err() {
            return;
        }
        let safe = match self.durability {
            Durability::Disk => self.journal.synced(),
            Durability::Process => self.journal.written(),
        };
        let (mut confirmed, date) = (None, self.journal.written().date);
        while let Some((_, receipt)) = link.owed.pop_front_if(|(needs, _)| *needs <= safe) {
            match receipt {
                Receipt::Confirmed { sequence, stored, .. } => confirmed = Some((sequence, stored)),
                other => other.put_frame(out),
            }
        }
        let (sequence, stored) = confirmed.or(link.told.map(|told| (told.0, told.1))).unwrap_or((0, Place::BEGINNING));
        if link.told.replace((sequence, stored, date)) != link.told {
            Receipt::Confirmed { sequence, stored, date }.put_frame(out);
        }
    }

    /// One sync serves every link. `None` if all is on disk. A job's error goes to [`Tickerplant::fail`].
    pub fn begin_sync(&self) -> Option<SyncJob> {
        self.journal.begin_sync().filter(|_| self.stall().is_none())
    }

    pub fn finish_sync(&mut self, through: Position) {
        self.journal.finish_sync(through);
        self.remember_now_and_then();
    }

    /// The dates that have logs, oldest first. The last is the open one.
    pub fn dates(&self) -> Result<Vec<Date>, StoreError> {
        self.journal.dates()
    }

    /// Gives up the logs up to that of `date`, which [`last_expired`] chose.
    pub fn begin_deletion(&self, date: Date) -> Deletion {
        self.journal.begin_deletion(date)
    }

    /// A cursor that yields a subscriber's frames, and the event that opens its stream.
    pub fn follow(
        &self,
        from: Start,
        filter: Filter,
        schema: Arc<Schema>,
    ) -> Result<(Cursor, Event<'static>), StoreError> {
        let (beginning, end) = (self.journal.beginning()?, self.journal.written());
        let (at, afresh) = match from {
            Start::At(offset) => match self.after_repair(offset)? {
                Some(at) => (at, Place::of(at) != Place::of(offset.position)),
                None => (self.ledger.runs.carry_over(offset).filter(|at| (beginning..=end).contains(at)))
                    .map_or((beginning, true), |at| (at, false)),
            },
            Start::Since(date) => (self.journal.first_kept_from(Position::start_of(date))?.min(end), false),
        };
        let start = Event::Start { at, afresh, repaired: false, end, runs: self.ledger.runs.clone() };
        Ok((Cursor::new(self.journal.reader(at), self.ledger.runs.current(), Some((filter, schema))), start))
    }

    /// If a repair may have come since `offset` was taken, how much of the log before it still stands.
    fn after_repair(&self, offset: Offset) -> Result<Option<Position>, StoreError> {
        // A repair is made between runs.
        if offset.run == self.ledger.runs.current() && !self.recovery.needs_run {
            return Ok(None);
        }
        let Some(position) = self.journal.after_repair(offset.position)? else { return Ok(None) };
        // A later date's checkpoint has each run's start as it was before the repair.
        let cut = self.journal.first_kept_from(self.ledger.runs.resume_point(Offset { position, ..offset }))?;
        Ok(Some(if cut == position { cut } else { self.journal.after_repair(cut)?.unwrap_or(cut) }))
    }

    /// As [`Tickerplant::follow`], for a follower that keeps what it has read: it goes on from as much of the log
    /// before `from` as still stands. A date that the follower has left is closed first.
    pub fn resume(&mut self, from: Option<Offset>) -> Result<(Cursor, Event<'static>), StoreError> {
        from.map_or(Ok(()), |from| self.advance_to(from.position.date))?;
        let (end, runs) = (self.journal.written(), self.ledger.runs.clone());
        let (at, is_mended) = match from {
            Some(from) => match self.after_repair(from)? {
                Some(at) => (at, true),
                None => (self.journal.first_kept_from(runs.resume_point(from).min(end))?, false),
            },
            None => (self.journal.beginning()?, false),
        };
        // A cut that took only other kinds of record lost no rows.
        let afresh = from.is_some_and(|from| Place::of(from.position) != Place::of(at));
        let cursor = Cursor::new(self.journal.reader(at), runs.current(), None);
        Ok((cursor, Event::Start { at, afresh, repaired: is_mended && !afresh, end, runs }))
    }
}

//! The tickerplant: logs each router's items once, and confirms them only when they are safe.

mod cursor;
mod ledger;
mod retention;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

pub use cursor::Cursor;
use ledger::Ledger;
pub use retention::last_expired;
use tickstack_kdb::Date;
use tickstack_kdb::ipc::DecodeError;
use tickstack_kdb::log::side::{Label, Record};
use tickstack_spec::Durability;
use tickstack_store::{Deletion, Disk, Journal, Recovered, StoreError, SyncJob};

use crate::wire::{End, Event, Item, Receipt, Write};
use crate::{Filter, Offset, Position, Schema};

#[derive(Debug, thiserror::Error)]
pub enum TickerplantError {
    /// From writing, this is fatal: the tickerplant must be opened again.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Fatal only to the connection.
    #[error("{0}")]
    Decode(#[from] DecodeError),
}

pub struct Tickerplant {
    journal: Journal,
    ledger: Ledger,
    durability: Durability,
}

/// One router's connection: the receipts it is owed, each with the place that must be safe first.
#[derive(Default)]
pub struct Link {
    owed: VecDeque<(Position, Receipt)>,
    /// The sequence and date of the last confirmation.
    told: Option<(u64, Date)>,
}

impl Tickerplant {
    /// Recovers the logs and begins a run. `clock` seeds its number, so that not even a new disk repeats one.
    pub fn open(
        disk: Arc<dyn Disk>,
        durability: Durability,
        today: Date,
        clock: u64,
    ) -> Result<(Tickerplant, Recovered), StoreError> {
        let mut ledger = Ledger::default();
        let (mut journal, recovered) =
            Journal::open(disk, today, |record, message, at| ledger.replay(record, message, at))?;
        let run = clock.max(ledger.runs.current() + 1);
        ledger.runs.begin(Offset { run, position: journal.written() });
        journal.add(Record::Run(run));
        journal.sync()?;

        let mut tickerplant = Tickerplant { journal, ledger, durability };
        tickerplant.advance_to(today)?;
        Ok((tickerplant, recovered))
    }

    pub fn end(&self) -> End {
        let offset = Offset { run: self.ledger.runs.current(), position: self.journal.written() };
        End { offset, highest_arrival: self.ledger.highest_arrival }
    }

    /// The end of what a power loss would keep.
    pub fn synced(&self) -> Position {
        self.journal.synced()
    }

    /// Closes the open date if `date` is later. Safe to repeat.
    pub fn advance_to(&mut self, date: Date) -> Result<(), StoreError> {
        if date > self.journal.written().date { self.journal.roll(date, &self.ledger.checkpoint()) } else { Ok(()) }
    }

    /// Logs what is new in `write`, without syncing it.
    pub fn receive(&mut self, link: &mut Link, mut write: Write) -> Result<(), TickerplantError> {
        self.advance_to(write.date)?;
        let mut receipts = Vec::new();
        let added = self.add(&mut write, &mut receipts);
        // Even after a bad item: the ledger has counted those before it.
        self.journal.write_unsynced()?;
        let at = self.journal.written();
        receipts.extend(added?.map(|sequence| Receipt::Confirmed { sequence, date: at.date }));
        link.owed.extend(receipts.into_iter().map(|receipt| (at, receipt)));
        Ok(())
    }

    /// Returns the last item's sequence.
    fn add(&mut self, write: &mut Write, receipts: &mut Vec<Receipt>) -> Result<Option<u64>, DecodeError> {
        let mut last = None;
        while let Some(item) = write.next_item()? {
            let (Item::Rows(Label { origin, .. }, _) | Item::Claim(origin, _)) = item;
            last = Some(origin.sequence);
            match item {
                // The fence comes first: a resend of dropped rows looks like any other repeat, and must not be
                // confirmed in silence.
                Item::Rows(label, message) => match label.produced {
                    Some((claim, _)) if self.ledger.is_fenced(claim) => {
                        receipts.push(Receipt::Fenced { token: claim.token });
                    }
                    _ if self.ledger.has_seen(origin) => {}
                    _ => {
                        self.ledger.note_rows(label, message)?;
                        self.journal.add_message(label, message);
                    }
                },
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
        let safe = match self.durability {
            Durability::Disk => self.journal.synced(),
            Durability::Process => self.journal.written(),
        };
        let (mut confirmed, date) = (None, self.journal.written().date);
        while let Some((_, receipt)) = link.owed.pop_front_if(|(needs, _)| *needs <= safe) {
            match receipt {
                Receipt::Confirmed { sequence, .. } => confirmed = Some(sequence),
                other => other.put_frame(out),
            }
        }
        let sequence = confirmed.or(link.told.map(|(sequence, _)| sequence)).unwrap_or(0);
        if link.told.replace((sequence, date)) != link.told {
            Receipt::Confirmed { sequence, date }.put_frame(out);
        }
    }

    /// One sync serves every link. `None` if all is on disk.
    pub fn begin_sync(&self) -> Option<SyncJob> {
        self.journal.begin_sync()
    }

    pub fn finish_sync(&mut self, through: Position) {
        self.journal.finish_sync(through);
    }

    /// The dates that have logs, oldest first. The last is the open one.
    pub fn dates(&self) -> Result<Vec<Date>, StoreError> {
        self.journal.dates()
    }

    /// Gives up the logs up to that of `date`, which [`last_expired`] chose.
    pub fn begin_deletion(&self, date: Date) -> Deletion {
        self.journal.begin_deletion(date)
    }

    /// A cursor for a follower, and the event that opens its stream. With a filter it yields subscribers' frames.
    pub fn follow(
        &self,
        from: Option<Offset>,
        filter: Option<(Filter, Arc<Schema>)>,
    ) -> Result<(Cursor, Event<'static>), StoreError> {
        let (beginning, end) = (self.journal.beginning()?, self.journal.written());
        let resumed =
            from.and_then(|from| self.ledger.runs.carry_over(from)).filter(|at| (beginning..=end).contains(at));
        let at = resumed.unwrap_or(beginning);
        let start =
            Event::Start { at, afresh: from.is_some() && resumed.is_none(), end, runs: self.ledger.runs.clone() };
        Ok((Cursor::new(self.journal.reader(at), filter), start))
    }

    /// As [`Tickerplant::follow`], for a follower that keeps what it has read: it goes on from as much of the log
    /// before `from` as still stands. A date that the follower has left is closed first.
    pub fn resume(&mut self, from: Option<Offset>) -> Result<(Cursor, Event<'static>), StoreError> {
        from.map_or(Ok(()), |from| self.advance_to(from.position.date))?;
        let (end, runs) = (self.journal.written(), self.ledger.runs.clone());
        let at = match from {
            Some(from) => self.journal.first_kept_from(runs.resume_point(from).min(end))?,
            None => self.journal.beginning()?,
        };
        // A cut that took only other kinds of record lost no rows.
        let afresh = from.is_some_and(|from| (from.position.date, from.position.messages) != (at.date, at.messages));
        Ok((Cursor::new(self.journal.reader(at), None), Event::Start { at, afresh, end, runs }))
    }
}

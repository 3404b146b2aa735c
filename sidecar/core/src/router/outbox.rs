//! What a router holds for one shard until its tickerplant confirms it.

use std::collections::VecDeque;

use bytes::Bytes;
use tickstack_kdb::Date;
use tickstack_kdb::ipc::put_list_header;
use tickstack_kdb::log::put_update_header;
use tickstack_kdb::log::side::{Announcement, Arrivals, Claim, Label, Origin};

use super::divert::Health;
use crate::wire::Write;
use crate::{Place, TableSchema};

/// Buffers that one huge batch grew are not kept.
const KEPT_COLUMN_BYTES: usize = 1 << 20;

pub(super) struct Outbox {
    /// The last item's.
    origin: Origin,
    confirmed: u64,
    /// Every confirmed item lies before this place in the shard's logs.
    pub stored: Place,
    /// Rows that will make the next item.
    pub run: Run,
    /// Items that will make the next frame; empty, or led by room for its prefix.
    items: Vec<u8>,
    /// Each with its last item's sequence.
    unconfirmed: VecDeque<(u64, Bytes)>,
    unconfirmed_bytes: usize,
    /// How many of `unconfirmed` have gone out on this connection.
    sent: usize,
    /// A client waits for this sequence; and the last for which this connection has been told so.
    awaited: u64,
    hurried: u64,
    /// The shard's open date, as it last said.
    pub open: Date,
    /// The latest date that this connection has been asked to open.
    asked: Date,
    pub health: Health,
}

/// Consecutive rows of one table. They become one log message however many the feed sent them in.
#[derive(Default)]
pub(super) struct Run {
    pub table: usize,
    pub rows: usize,
    pub announced: Option<Announcement>,
    pub columns: Vec<Vec<u8>>,
    first_arrival: i64,
    last_arrival: i64,
    gaps: Vec<u8>,
}

impl Run {
    #[inline]
    pub fn add_arrivals(&mut self, mut arrivals: impl ExactSizeIterator<Item = i64>) {
        let count = arrivals.len();
        if self.rows == 0
            && let Some(first) = arrivals.next()
        {
            (self.first_arrival, self.last_arrival) = (first, first);
        }
        self.last_arrival = Arrivals::put_gaps(&mut self.gaps, self.last_arrival, arrivals);
        self.rows += count;
    }
}

impl Outbox {
    pub fn new(sender: u64) -> Outbox {
        Outbox {
            origin: Origin { sender, sequence: 0 },
            confirmed: 0,
            stored: Place::BEGINNING,
            run: Run::default(),
            items: Vec::new(),
            unconfirmed: VecDeque::new(),
            unconfirmed_bytes: 0,
            sent: 0,
            awaited: 0,
            hurried: 0,
            open: Date(i32::MIN),
            asked: Date(i32::MIN),
            health: Health::default(),
        }
    }

    fn begin_item(&mut self) -> Origin {
        self.items.resize(self.items.len().max(Write::PREFIX_BYTES), 0);
        self.origin.sequence += 1;
        self.origin
    }

    /// Makes an item of the run, which must have rows.
    pub fn end_run(&mut self, table: &TableSchema, produced: Option<(Claim, i64)>) {
        let origin = self.begin_item();
        let run = &mut self.run;
        let columns = &mut run.columns[..table.columns.len()];
        self.items.reserve(256 + run.gaps.len() + columns.iter().map(|items| items.len() + 6).sum::<usize>());
        let arrivals = Arrivals { first: run.first_arrival, last: run.last_arrival, gaps: &run.gaps };
        Write::put_rows(
            &mut self.items,
            Label { origin, produced, is_reference: table.is_reference(), announced: run.announced.take(), arrivals },
            |out| {
                put_update_header(out, &table.name);
                put_list_header(out, None, columns.len());
                for (column, items) in table.columns.iter().zip(columns) {
                    column.put_header(out, run.rows);
                    out.extend_from_slice(items);
                    items.clear();
                    items.shrink_to(KEPT_COLUMN_BYTES);
                }
            },
        );
        run.gaps.clear();
        run.rows = 0;
    }

    /// Returns its sequence.
    pub fn add_claim(&mut self, claim: Claim) -> u64 {
        let origin = self.begin_item();
        Write::put_claim(&mut self.items, origin, claim);
        self.hurry();
        origin.sequence
    }

    pub fn add_switch(&mut self, places: &[Place]) {
        let origin = self.begin_item();
        Write::put_switch(&mut self.items, origin, places);
    }

    /// Gives up what is held, for a shard that has retired.
    pub fn abandon(&mut self) {
        self.confirm(self.origin.sequence, self.stored);
    }

    /// The size of the items not yet in a frame.
    pub fn open_bytes(&self) -> usize {
        self.items.len()
    }

    /// Makes a frame of the items, and returns the sequence that confirms them; `None` if there are none.
    pub fn seal(&mut self, date: Date) -> Option<u64> {
        if self.items.is_empty() {
            return None;
        }
        let mut frame = std::mem::take(&mut self.items);
        Write::seal(&mut frame, date, false);
        self.unconfirmed_bytes += frame.len();
        self.unconfirmed.push_back((self.origin.sequence, frame.into()));
        Some(self.origin.sequence)
    }

    pub fn unconfirmed_bytes(&self) -> usize {
        self.unconfirmed_bytes
    }

    pub fn last_unconfirmed(&self) -> Option<u64> {
        self.unconfirmed.back().map(|&(sequence, _)| sequence)
    }

    pub fn is_confirmed(&self, sequence: u64) -> bool {
        sequence <= self.confirmed
    }

    /// Asks for all that is held to be synced at once.
    pub fn hurry(&mut self) {
        self.awaited = self.origin.sequence;
    }

    /// A new connection gets everything unconfirmed again.
    pub fn rewind(&mut self, open: Date) {
        (self.sent, self.hurried, self.open, self.asked) = (0, 0, open, open);
    }

    /// `date` is the router's, which a shard must learn even if no rows go there.
    pub fn has_output(&self, date: Date) -> bool {
        self.sent < self.unconfirmed.len() || self.needs_hurrying() || date > self.asked.max(self.open)
    }

    fn needs_hurrying(&self) -> bool {
        self.awaited > self.hurried.max(self.confirmed)
    }

    pub fn next_frame(&mut self, date: Date) -> Option<Bytes> {
        if let Some((_, frame)) = self.unconfirmed.get(self.sent) {
            self.sent += 1;
            return Some(frame.clone());
        }
        self.has_output(date).then(|| {
            (self.hurried, self.asked) = (self.origin.sequence, date);
            let mut frame = vec![0; Write::PREFIX_BYTES];
            Write::seal(&mut frame, date, true);
            frame.into()
        })
    }

    pub fn confirm(&mut self, sequence: u64, stored: Place) {
        while let Some((_, frame)) = self.unconfirmed.pop_front_if(|(last, _)| *last <= sequence) {
            self.unconfirmed_bytes -= frame.len();
            self.sent = self.sent.saturating_sub(1);
        }
        if sequence > self.confirmed {
            (self.confirmed, self.stored) = (sequence, stored);
            self.health.note_confirmation(self.unconfirmed_bytes);
        }
    }
}

//! The router: checks batches, numbers their rows, splits them by `sym`, and holds them until they are confirmed.

mod announce;
mod barrier;
mod bundle;
mod call;
pub(crate) mod conform;
mod divert;
mod gather;
mod outbox;
mod placer;
mod producer;
mod refusal;
mod reshard;
mod symbols;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;

pub use barrier::{barrier_request, read_barrier_request};
use bytes::Bytes;
pub use call::Publication;
pub use conform::{MAX_BATCH_BYTES, check_batch};
use divert::Diversion;
use foldhash::HashMap;
pub use gather::Gather;
use outbox::Outbox;
use producer::{Fence, Production};
pub use refusal::Refusal;
pub use symbols::{MAX_SYMBOL_BYTES, SymbolCount};
use tickstack_kdb::log::side::Announcement;
use tickstack_kdb::{Date, Symbol};
use tickstack_spec::ShardMap;

use crate::Schema;
use crate::wire::{End, Receipt};

/// The low bits of an arrival number hold the router's ordinal, so no two routers give the same one.
const ARRIVAL_STEP: i64 = 32;
/// A shard that has this much unconfirmed is given no more: its rows are diverted, or feeds are not read.
pub const MAX_UNCONFIRMED_BYTES: usize = 64 << 20;
const MAX_PRODUCERS_PER_FEED: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// UTC, in nanoseconds since 2000.
    pub clock: i64,
    /// The same instant as rows are stamped with it, which may be local.
    pub stamp: i64,
    /// The trading date by the clock.
    pub date: Date,
}

pub struct Router {
    schema: Arc<Schema>,
    /// The map in force, and the same made ready for rows.
    map: ShardMap,
    placer: placer::Placer,
    /// A map that waits for all that was sent by the one in force to be confirmed.
    next_map: Option<ShardMap>,
    diversion: Diversion,
    sender: u64,
    ordinal: i64,
    /// No arrival number or token at or below this may be given.
    last_arrival: i64,
    date: Date,
    outboxes: Vec<Outbox>,
    /// Those of retired shards, the lowest last. One that comes back must not see a sequence number twice.
    dormant: Vec<Outbox>,
    /// By token.
    productions: BTreeMap<i64, Production>,
    /// By table, since [`Router::take_accepted`].
    accepted: Vec<Accepted>,
    /// Rows of `.ts.upd` that were dropped as repeats, since [`Router::take_repeated`].
    repeated: u64,
    scratch: gather::Scratch,
    symbols: symbols::Symbols,
}

#[derive(Clone, Copy, Default)]
pub struct Accepted {
    pub rows: u64,
    /// Of the columns.
    pub bytes: u64,
}

/// One client's connection. Give it to [`Router::close`] at the end.
#[derive(Default)]
pub struct Feed {
    /// For each shard, the sequence that confirms all that this feed has sent.
    sent: Vec<u64>,
    tokens: HashMap<Symbol, i64>,
    claiming: Option<i64>,
    /// Of its next batch.
    announced: Option<Announcement>,
}

impl Feed {
    fn note_sent(&mut self, shard: usize, sequence: Option<u64>) {
        if let Some(sequence) = sequence {
            self.sent.resize(self.sent.len().max(shard + 1), 0);
            self.sent[shard] = sequence;
        }
    }
}

impl Router {
    /// `sender` must be new for each start, and `ordinal` differ between routers that run together.
    pub fn new(schema: Arc<Schema>, shards: usize, map: ShardMap, sender: u64, ordinal: u32) -> Router {
        assert!(i64::from(ordinal) < ARRIVAL_STEP, "the manifest limits the number of routers");
        Router {
            accepted: vec![Accepted::default(); schema.tables().len()],
            schema,
            placer: placer::Placer::new(map.placement()),
            map,
            next_map: None,
            diversion: Diversion::default(),
            dormant: Vec::new(),
            sender,
            ordinal: ordinal.into(),
            last_arrival: 0,
            date: Date(i32::MIN),
            outboxes: (0..shards).map(|_| Outbox::new(sender)).collect(),
            productions: BTreeMap::new(),
            repeated: 0,
            scratch: gather::Scratch::default(),
            symbols: symbols::Symbols::default(),
        }
    }

    /// Checks later batches against `schema`. Call [`Router::take_accepted`] first, which counts by the old one.
    pub fn set_schema(&mut self, schema: Arc<Schema>) {
        self.accepted = vec![Accepted::default(); schema.tables().len()];
        self.schema = schema;
    }

    /// The latest date that the clock or any shard has shown.
    pub fn date(&mut self, now: Now) -> Date {
        self.advance_to(now.date);
        self.date
    }

    /// Moves every shard on to `date` if it is later, after the rows that are already held for it.
    pub fn advance_to(&mut self, date: Date) {
        self.date = self.date.max(date);
    }

    /// Closes `date` if it is the open one, and opens `next`. Safe to repeat.
    pub fn close_date(&mut self, date: Date, next: Date) -> Result<(), Refusal> {
        match date.cmp(&self.date) {
            Ordering::Less => {}
            Ordering::Equal => self.advance_to(next),
            Ordering::Greater => return Err(Refusal::NotYetOpen { date, open: self.date }),
        }
        Ok(())
    }

    /// Whether every shard has said that it has a later date open.
    pub fn has_closed(&self, date: Date) -> bool {
        self.outboxes.iter().all(|outbox| outbox.open > date)
    }

    /// Keeps later rows after all that this shard has logged, whatever the clock says.
    pub fn observe(&mut self, end: End) {
        self.last_arrival = self.last_arrival.max(end.highest_arrival);
        self.advance_to(end.offset.position.date);
    }

    /// Begins taking the messages of one socket read.
    pub fn gather<'a>(&'a mut self, feed: &'a mut Feed, now: Now) -> Gather<'a> {
        self.date(now);
        Gather { router: self, feed, now, last_table: None }
    }

    /// Fences the producer's older connections on every shard, and learns what they logged. Call it again after each
    /// receipt until it is ready.
    pub fn claim(&mut self, feed: &mut Feed, producer: &[u8], now: Now) -> Poll<Result<(), Refusal>> {
        if let Some(token) = feed.claiming {
            let production = &self.productions[&token];
            if !production.unanswered.is_empty() || !self.has_stored(feed) {
                return Poll::Pending;
            }
            feed.claiming = None;
            if production.holder == token {
                feed.tokens.insert(production.name.clone(), token);
                // Its last connection may have been to a router with another map, so its symbols may be moving.
                if !production.marks.is_empty() {
                    self.log_places();
                }
                return Poll::Ready(Ok(()));
            }
            // A router whose clock is ahead gave a higher token.
            self.last_arrival = self.last_arrival.max(production.holder);
            self.productions.remove(&token);
        } else if let Some(token) = feed.tokens.get(producer) {
            return if self.productions[token].unanswered.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending };
        } else if feed.tokens.len() == MAX_PRODUCERS_PER_FEED {
            return Poll::Ready(Err(Refusal::TooManyProducers(MAX_PRODUCERS_PER_FEED)));
        }

        self.date(now);
        let token = self.take_arrivals(now.clock, 1);
        let production = self.productions.entry(token).or_insert(Production::new(Symbol::new(producer), token));
        production.send_claim(token, &mut self.outboxes);
        feed.claiming = Some(token);
        self.seal(feed);
        Poll::Pending
    }

    /// Asks the shards to sync what `feed` has sent, because it waits for an acknowledgement.
    pub fn hurry(&mut self, feed: &Feed) {
        let waiting = self.outboxes.iter_mut().zip(&feed.sent).filter(|(outbox, sent)| !outbox.is_confirmed(**sent));
        waiting.for_each(|(outbox, _)| outbox.hurry());
    }

    /// Ready with `Ok` once every row that `feed` has sent is stored.
    pub fn acknowledge(&mut self, feed: &Feed) -> Poll<Result<(), Refusal>> {
        if !self.has_stored(feed) {
            return Poll::Pending;
        }
        let mut outcome = Ok(());
        for token in feed.tokens.values() {
            if let Some(production) = self.productions.get_mut(token).filter(|held| held.fence == Fence::Hit) {
                production.fence = Fence::Reported;
                outcome = Err(Refusal::Fenced(production.name.clone()));
            }
        }
        Poll::Ready(outcome)
    }

    /// Rows that the feed sent still go to their shards.
    pub fn close(&mut self, feed: &mut Feed) {
        let feed = std::mem::take(feed);
        feed.tokens.into_values().chain(feed.claiming).for_each(|token| _ = self.productions.remove(&token));
    }

    /// The most that any one shard has unconfirmed.
    pub fn unconfirmed_bytes(&self) -> usize {
        self.outboxes.iter().map(Outbox::unconfirmed_bytes).max().unwrap_or(0)
    }

    /// The tables that have had rows accepted since the last call, and how many.
    pub fn take_accepted(&mut self) -> impl Iterator<Item = (&Symbol, Accepted)> {
        let tables = self.schema.tables().iter().zip(&mut self.accepted);
        tables
            .filter(|(_, accepted)| accepted.rows > 0)
            .map(|(table, accepted)| (&table.name, std::mem::take(accepted)))
    }

    pub fn take_repeated(&mut self) -> u64 {
        std::mem::take(&mut self.repeated)
    }

    /// A connection to the shard has opened, with `end` as its first word.
    pub fn handle_connected(&mut self, shard: usize, end: End) {
        self.observe(end);
        self.outboxes[shard].rewind(end.offset.position.date);
        self.outboxes[shard].health.note_link(true);
    }

    pub fn handle_receipt(&mut self, shard: usize, receipt: Receipt) {
        match receipt {
            Receipt::Confirmed { sequence, stored, date } => {
                self.advance_to(date);
                self.outboxes[shard].open = date;
                self.outboxes[shard].confirm(sequence, stored);
                self.switch_if_due();
            }
            Receipt::Claimed { sequence, token, holder, highest_arrival, marks } => {
                // The producer's older connection may have been on a router whose clock is ahead.
                self.last_arrival = self.last_arrival.max(highest_arrival);
                if let Some(production) = self.productions.get_mut(&token) {
                    production.note_answer(shard, sequence, holder, marks);
                }
            }
            Receipt::Fenced { token } => {
                if let Some(production) = self.productions.get_mut(&token).filter(|held| held.fence == Fence::Open) {
                    production.fence = Fence::Hit;
                }
            }
        }
    }

    pub fn shards_with_output(&self) -> impl Iterator<Item = usize> {
        (0..self.outboxes.len()).filter(|&shard| self.outboxes[shard].has_output(self.date))
    }

    /// The next frame to write to the shard.
    pub fn poll_frame(&mut self, shard: usize) -> Option<Bytes> {
        self.outboxes[shard].next_frame(self.date)
    }

    fn has_stored(&self, feed: &Feed) -> bool {
        self.outboxes.iter().zip(&feed.sent).all(|(outbox, &sent)| outbox.is_confirmed(sent))
    }

    fn seal(&mut self, feed: &mut Feed) {
        for (shard, outbox) in self.outboxes.iter_mut().enumerate() {
            feed.note_sent(shard, outbox.seal(self.date));
            // Sync early enough that the feed is not stopped for want of room.
            if outbox.unconfirmed_bytes() > MAX_UNCONFIRMED_BYTES / 4 {
                outbox.hurry();
            }
        }
    }

    /// The first of `count` arrival numbers, which are `ARRIVAL_STEP` apart.
    #[inline]
    fn take_arrivals(&mut self, clock: i64, count: usize) -> i64 {
        let first = (clock.max(self.last_arrival + ARRIVAL_STEP) & !(ARRIVAL_STEP - 1)) | self.ordinal;
        self.last_arrival = first + (count as i64 - 1).max(0) * ARRIVAL_STEP;
        first
    }
}

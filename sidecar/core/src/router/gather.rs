//! Splitting the batches of one socket read among the shards.

use tickstack_kdb::log::side::{Announcement, Claim};
use tickstack_kdb::{Name, Symbol};

use super::announce::{BATCH_SENT, read_announcement};
use super::bundle::Bundle;
use super::conform::{Batch, Timing, conform, join};
use super::{ARRIVAL_STEP, Diversion, Feed, MAX_BATCH_BYTES, Now, Publication, Refusal, Router};
use crate::cells::Cells;
use crate::reference::REFERENCE_SHARD;
use crate::schema::SYM;
use crate::wire::{Marks, REFERENCE_MARK};

/// A frame is cut here, so that the tickerplant can start on it.
const FRAME_BYTES: usize = 1 << 20;
/// A run is cut here, so that subscribers get messages of a moderate size.
const RUN_ROWS: usize = 8192;

/// Dropping it makes one write for each shard that was given rows.
pub struct Gather<'a> {
    pub(super) router: &'a mut Router,
    pub(super) feed: &'a mut Feed,
    pub(super) now: Now,
    /// That of the last plain batch, and so of any that are bundled.
    pub(super) last_table: Option<usize>,
}

#[derive(Default)]
pub(super) struct Scratch {
    /// For each shard, the rows of the batch in hand that go to it.
    rows: Vec<Vec<u32>>,
    bounds: Vec<u32>,
    bundle: Bundle,
}

impl Gather<'_> {
    /// Whether [`Router::claim`] has to finish before this call can be published.
    pub fn needs_claim(&self, call: &Publication) -> bool {
        let is_answered = |token| self.router.productions[token].unanswered.is_empty();
        call.produced.is_some_and(|(producer, _)| !self.feed.tokens.get(producer).is_some_and(is_answered))
    }

    /// As [`Router::has_room_for`].
    pub fn has_room_for(&self, call: &Publication) -> bool {
        self.router.has_room_for(call)
    }

    /// Takes all of the call's rows or none. `allowed` says whether the feed may publish to a table, by its name.
    pub fn publish(&mut self, call: Publication, allowed: impl Fn(&[u8]) -> bool) -> Result<(), Refusal> {
        let mut batches = Vec::with_capacity(1);
        let (schema, mut bytes, mut announcement) = (&self.router.schema, 0, None);
        let checked = call.for_each_table(|name, data| {
            let found = schema.find(name);
            if found.is_none() && name == BATCH_SENT {
                announcement = Some(read_announcement(data)?);
                return Ok(());
            }
            let (number, table) = found.ok_or_else(|| Refusal::UnknownTable {
                table: Symbol::new(&name[..name.len().min(256)]),
                known: join(schema.tables().iter().map(|known| &known.name).filter(|name| allowed(name))),
            })?;
            if !allowed(name) {
                return Err(Refusal::Access(table.name.clone()));
            }
            let timing = if table.is_reference() { Timing::Absent } else { Timing::Stamp(self.now.stamp) };
            let batch = conform(table, data, timing)?;
            bytes += batch.bytes();
            if bytes > MAX_BATCH_BYTES {
                return Err(Refusal::TooLarge { table: table.name.clone(), rows: batch.rows, limit: MAX_BATCH_BYTES });
            }
            batches.push((number, batch));
            Ok(())
        });
        let checked = checked.and_then(|()| self.router.symbols.admit(schema, self.router.date, &batches));

        let announced = announcement.or(self.feed.announced.take());
        if announcement.is_some() && batches.is_empty() && checked.is_ok() {
            self.feed.announced = announced;
        }
        let Some((producer, sequence)) = call.produced else {
            checked?;
            if announced.is_some() {
                self.add_alone(&batches, None, announced);
            } else {
                batches.iter().for_each(|(table, batch)| self.add_plain(*table, batch));
            }
            return Ok(());
        };
        let claim = Claim { producer, token: self.feed.tokens[producer] };
        let production = self.router.productions.get_mut(&claim.token).expect("a feed's tokens are live");
        checked.inspect_err(|_| production.note_refused(sequence))?;
        if production.admit(claim.token, sequence)? {
            self.add_alone(&batches, Some((claim, sequence)), announced);
        } else {
            self.router.repeated += batches.iter().map(|(_, batch)| batch.rows as u64).sum::<u64>();
        }
        Ok(())
    }

    /// A logged message has one sequence number and one announcement, so these rows share theirs with no others.
    fn add_alone(
        &mut self,
        batches: &[(usize, Batch)],
        produced: Option<(Claim, i64)>,
        announced: Option<Announcement>,
    ) {
        self.end_runs(None);
        let numbered = produced.map(|(claim, sequence)| (claim.token, sequence));
        batches.iter().for_each(|(table, batch)| self.split(*table, batch, numbered, announced));
        self.end_runs(produced);
    }

    /// The first of a table is split at once, so a feed that takes turns among tables pays for no copy.
    fn add_plain(&mut self, table: usize, batch: &Batch) {
        if self.last_table == Some(table) && self.router.outboxes.len() > 1 && Bundle::suits(batch) {
            self.router.scratch.bundle.add(batch);
            if self.router.scratch.bundle.is_full() {
                self.split_bundle();
            }
        } else {
            self.split_bundle();
            self.split(table, batch, None, None);
            self.last_table = Some(table);
        }
    }

    fn split_bundle(&mut self) {
        let Some(table) = self.last_table.filter(|_| !self.router.scratch.bundle.is_empty()) else { return };
        let mut bundle = std::mem::take(&mut self.router.scratch.bundle);
        self.split(table, &bundle.as_batch(), None, None);
        bundle.clear();
        self.router.scratch.bundle = bundle;
    }

    fn split(&mut self, number: usize, batch: &Batch, produced: Option<(i64, i64)>, announced: Option<Announcement>) {
        let first_arrival = self.router.take_arrivals(self.now.clock, batch.rows);
        // A producer's marks and fence are on a symbol's own shard, so its rows wait for that one.
        let diversion = if produced.is_some() { Diversion::default() } else { self.router.diversion };
        let Router { schema, placer, outboxes, productions, scratch, accepted, repeated, date, .. } = &mut *self.router;
        let table = &schema.tables()[number];
        let marks: Option<(&Marks, i64)> = produced.map(|(token, sequence)| (&productions[&token].marks, sequence));
        let is_logged = |sym| marks.is_some_and(|(marks, sequence)| marks.get(sym).is_some_and(|&at| sequence <= at));

        scratch.rows.resize_with(outboxes.len(), Vec::new);
        let mut shards = 0u64;
        if outboxes.len() == 1 && marks.is_none() && batch.rows > 0 {
            scratch.rows[0].extend(0..batch.rows as u32);
            shards = 1;
        } else if !table.is_reference() {
            for (row, sym) in (0..).zip(Name::all(&batch.columns[SYM])).filter(|&(_, sym)| !is_logged(sym.text)) {
                let shard = diversion.shard_for(placer.shard_of(sym), sym.text);
                scratch.rows[shard as usize].push(row);
                shards |= 1 << shard;
            }
        } else if batch.rows > 0 && !is_logged(REFERENCE_MARK) {
            scratch.rows[REFERENCE_SHARD as usize].extend(0..batch.rows as u32);
            shards = 1 << REFERENCE_SHARD;
        }

        *repeated += (batch.rows - bits(shards).map(|shard| scratch.rows[shard].len()).sum::<usize>()) as u64;

        for shard in bits(shards) {
            let outbox = &mut outboxes[shard];
            if outbox.run.rows > 0 && (outbox.run.table != number || outbox.run.rows >= RUN_ROWS) {
                outbox.end_run(&schema.tables()[outbox.run.table], None);
            }
            if outbox.open_bytes() >= FRAME_BYTES {
                self.feed.note_sent(shard, outbox.seal(*date));
            }
            let run = &mut outbox.run;
            (run.table, run.announced) = (number, announced);
            run.columns.resize_with(run.columns.len().max(table.columns.len()), Vec::new);
            run.add_arrivals(scratch.rows[shard].iter().map(|&row| first_arrival + i64::from(row) * ARRIVAL_STEP));
            accepted[number].rows += scratch.rows[shard].len() as u64;
        }
        if shards != 0 {
            accepted[number].bytes += batch.bytes() as u64;
        }

        match bits(shards).next() {
            Some(shard) if scratch.rows[shard].len() == batch.rows => {
                let columns = outboxes[shard].run.columns.iter_mut().zip(&batch.columns);
                columns.for_each(|(out, items)| out.extend_from_slice(items));
            }
            _ => {
                for (index, (column, items)) in table.columns.iter().zip(&batch.columns).enumerate() {
                    let cells = Cells::new(column, items, &mut scratch.bounds);
                    for shard in bits(shards) {
                        cells.put_rows(&mut outboxes[shard].run.columns[index], &scratch.rows[shard]);
                    }
                }
            }
        }
        bits(shards).for_each(|shard| scratch.rows[shard].clear());
    }

    fn end_runs(&mut self, produced: Option<(Claim, i64)>) {
        self.split_bundle();
        for outbox in self.router.outboxes.iter_mut().filter(|outbox| outbox.run.rows > 0) {
            outbox.end_run(&self.router.schema.tables()[outbox.run.table], produced);
        }
    }
}

impl Drop for Gather<'_> {
    fn drop(&mut self) {
        self.end_runs(None);
        self.router.seal(self.feed);
    }
}

/// The positions of the set bits.
fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        bit
    })
}

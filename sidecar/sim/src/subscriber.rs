//! A subscriber to every shard, from the start of a run to its end. It reads only what is synced, so that no power
//! loss disconnects it.

use std::collections::{BTreeMap, BTreeSet};

use tickstack_core::tickerplant::Cursor;
use tickstack_core::wire::Event;
use tickstack_core::{Filter, Merge, Offset, Syms, Wanted};
use tickstack_kdb::Date;
use tickstack_kdb::ipc::{HEADER_BYTES, decode};

use crate::checker::Checker;
use crate::rows::{longs, schema, sym_of};
use crate::shard::Shard;
use crate::tickerplant::take_frame;
use crate::{Paths, Violation};

pub struct Subscriber {
    merge: Merge,
    filter: Filter,
    /// By shard.
    cursors: BTreeMap<usize, Cursor>,
    /// By id, the date that was being delivered.
    delivered: BTreeMap<i64, Date>,
    /// By connection and symbol, the highest id.
    latest: BTreeMap<(usize, &'static str), i64>,
}

impl Subscriber {
    pub fn new(ends: &[Offset]) -> Subscriber {
        let wanted = |table: &tickstack_core::TableSchema| (table.name.clone(), Wanted { syms: Syms::All, width: 4 });
        let filter = Filter(schema(false).tables().iter().map(wanted).collect());
        let (cursors, delivered, latest) = Default::default();
        Subscriber { merge: Merge::new(ends), filter, cursors, delivered, latest }
    }

    pub fn date(&self) -> Date {
        self.merge.date()
    }

    /// A shard that has just joined may be behind the date being delivered.
    pub fn earliest_date(&self) -> Date {
        self.merge.places().map(|place| place.0).fold(self.date(), Date::min)
    }

    /// Takes an event from one of the first `live` shards. Returns whether there was one.
    pub fn read(
        &mut self,
        shards: &mut [Shard],
        live: usize,
        pick: usize,
        checker: &Checker,
    ) -> Result<bool, Violation> {
        self.merge.set_shards(live);
        self.cursors.retain(|&shard, _| shard < live);
        let (index, mut frame) = (pick % live, Vec::new());
        let Shard { tickerplant, paths, .. } = &mut shards[index];
        let Some((end, synced)) = tickerplant.end().zip(tickerplant.synced()) else { return Ok(false) };
        match self.cursors.get_mut(&index).filter(|cursor| cursor.run() == end.offset.run) {
            Some(cursor) if !self.merge.may_read(index) => {
                paths.note_if(cursor.position().date <= self.merge.date(), "a subscriber waits at a switch");
            }
            _ if !self.merge.may_read(index) => {}
            Some(cursor) => cursor.put_event(&mut frame, synced)?,
            None if synced < end.offset.position => {}
            None => {
                let (cursor, start) =
                    tickerplant.follow(self.merge.start(index), self.filter.clone())?.expect("it is up");
                start.put_frame(&mut frame);
                self.cursors.insert(index, cursor);
            }
        }
        let Some(body) = frame.get(HEADER_BYTES..) else { return Ok(false) };
        let event = Event::read(body)?;
        match event {
            Event::Start { afresh: true, runs, .. } => {
                let place = self.merge.start(index);
                return Err(Violation::Failed(format!(
                    "the subscriber lost {place:?} on shard {index}, after {runs:?}"
                )));
            }
            Event::Pushes { frames, .. } => {
                let mut frames = frames.to_vec();
                while let Some(push) = take_frame(&mut frames) {
                    let rows = decode(&push)?.item(2).expect("an update");
                    let ids = rows.as_table().and_then(|rows| longs(&rows.columns()[2])).ok_or(Violation::Altered)?;
                    ids.iter().try_for_each(|&id| self.deliver(id, index, checker, paths))?;
                }
            }
            _ => {}
        }
        self.merge.advance(index, &event);
        Ok(true)
    }

    /// Checks that a row is new, and comes after the earlier ones of its connection and symbol.
    fn deliver(&mut self, id: i64, shard: usize, checker: &Checker, paths: &mut Paths) -> Result<(), Violation> {
        if self.delivered.insert(id, self.merge.date()).is_some() {
            return Err(Violation::Repeated(id));
        }
        let Some(connection) = checker.connection_of(id) else { return Ok(()) };
        let latest = self.latest.entry((connection, sym_of(id))).or_insert(id);
        *latest = id.max(*latest);
        paths.note_if(id < *latest, "a held row follows diverted ones");
        if id < *latest && !checker.held.contains(&(shard, id)) { Err(Violation::OutOfOrder(id)) } else { Ok(()) }
    }

    /// Reads the rest, and checks that it got each logged row, and before the end of its date.
    pub fn finish(&mut self, shards: &mut [Shard], checker: &Checker) -> Result<(), Violation> {
        let (count, mut idle) = (shards.len(), 0);
        for pick in 0.. {
            idle = if self.read(shards, count, pick, checker)? { 0 } else { idle + 1 };
            if idle == count {
                break;
            }
        }
        let mut logged = BTreeSet::new();
        for shard in shards {
            let all = shard.tickerplant.read_logs()?.logged.into_iter();
            let wanted = all.filter(|((_, table), _)| self.filter.0.contains_key(table));
            logged.extend(wanted.flat_map(|((date, _), ids)| ids.into_iter().map(move |id| (id, date))));
        }
        if let Some((&id, _)) = self.delivered.iter().find(|&(&id, &date)| !logged.remove(&(id, date))) {
            return Err(Violation::Stray(id));
        }
        logged.first().map_or(Ok(()), |&(id, _)| Err(Violation::Lost(id)))
    }
}

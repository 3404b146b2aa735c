//! A subscriber to every shard, from the start of a run to its end. It reads only what is synced, so that no power
//! loss disconnects it.

use std::collections::{BTreeMap, BTreeSet};

use tickstack_core::tickerplant::Cursor;
use tickstack_core::wire::Event;
use tickstack_core::{Filter, Merge, Offset, Syms, Wanted};
use tickstack_kdb::Date;
use tickstack_kdb::ipc::{HEADER_BYTES, decode};

use crate::Violation;
use crate::checker::Checker;
use crate::rows::{longs, schema};
use crate::shard::Shard;
use crate::tickerplant::take_frame;

pub struct Subscriber {
    merge: Merge,
    filter: Filter,
    /// By shard, with the run of the tickerplant that each came from.
    cursors: BTreeMap<usize, (Cursor, u64)>,
    /// Ids, each with the date that was being delivered.
    delivered: Vec<(i64, Date)>,
}

impl Subscriber {
    pub fn new(ends: &[Offset]) -> Subscriber {
        let wanted = |table: &tickstack_core::TableSchema| (table.name.clone(), Wanted { syms: Syms::All, width: 4 });
        let filter = Filter(schema(false).tables().iter().map(wanted).collect());
        Subscriber { merge: Merge::new(ends), filter, cursors: BTreeMap::new(), delivered: Vec::new() }
    }

    pub fn date(&self) -> Date {
        self.merge.date()
    }

    /// Takes an event from one of the first `live` shards. Returns whether there was one.
    pub fn read(&mut self, shards: &mut [Shard], live: usize, pick: usize) -> Result<bool, Violation> {
        self.merge.set_shards(live);
        self.cursors.retain(|&shard, _| shard < live);
        let (index, mut frame) = (pick % live, Vec::new());
        let Shard { tickerplant, paths, .. } = &mut shards[index];
        let Some((end, synced)) = tickerplant.end().zip(tickerplant.synced()) else { return Ok(false) };
        match self.cursors.get_mut(&index).filter(|(_, run)| *run == end.offset.run) {
            Some((cursor, _)) if !self.merge.may_read(index) => {
                paths.note_if(cursor.position().date <= self.merge.date(), "a subscriber waits at a switch");
            }
            _ if !self.merge.may_read(index) => {}
            Some((cursor, _)) => cursor.put_event(&mut frame, synced)?,
            None if synced < end.offset.position => {}
            None => {
                let (cursor, start) =
                    tickerplant.follow(self.merge.start(index), self.filter.clone())?.expect("it is up");
                start.put_frame(&mut frame);
                self.cursors.insert(index, (cursor, end.offset.run));
            }
        }
        let Some(body) = frame.get(HEADER_BYTES..) else { return Ok(false) };
        let event = Event::read(body)?;
        match event {
            Event::Start { afresh: true, .. } => return Err(Violation::Failed("the subscriber lost its place".into())),
            Event::Pushes { frames, .. } => {
                let mut frames = frames.to_vec();
                while let Some(push) = take_frame(&mut frames) {
                    let rows = decode(&push)?.item(2).expect("an update");
                    let ids = rows.as_table().and_then(|rows| longs(&rows.columns()[2])).ok_or(Violation::Altered)?;
                    self.delivered.extend(ids.iter().map(|&id| (id, self.merge.date())));
                }
            }
            _ => {}
        }
        self.merge.advance(index, &event);
        Ok(true)
    }

    /// Reads the rest, and checks that it got each logged row once, in order, and before the end of its date.
    pub fn finish(&mut self, shards: &mut [Shard], checker: &Checker) -> Result<(), Violation> {
        let (count, mut idle) = (shards.len(), 0);
        for pick in 0.. {
            idle = if self.read(shards, count, pick)? { 0 } else { idle + 1 };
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
        if let Some(&(id, _)) = self.delivered.iter().find(|row| !logged.remove(row)) {
            return Err(Violation::Stray(id));
        } else if let Some(&(id, _)) = logged.first() {
            return Err(Violation::Lost(id));
        }
        checker.check_delivery(&Vec::from_iter(self.delivered.iter().map(|&(id, _)| id)))
    }
}

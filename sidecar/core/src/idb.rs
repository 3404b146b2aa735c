//! The idb: answers for segments, and confirms each watermark so that the rdb may shed its rows.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tickstack_kdb::Date;
use tickstack_kdb::file::Contents;
use tickstack_spec::Role;
use tickstack_store::StoreError;
use tickstack_store::archive::{Day, Holdings, Reader, Room, Snapshot, Stage, Stamp, Volume};

use crate::freshness::Freshness;
use crate::{Cut, Schema, Scope, Wait};

type StampedFile = (Stamp, Contents);

pub struct Idb {
    reader: Reader,
    freshness: Freshness,
    confirmed: Mutex<Option<Snapshot>>,
    /// Dates that a query has failed on, and that have not opened since.
    suspects: Mutex<BTreeSet<Date>>,
}

impl Idb {
    pub fn new(volume: Arc<dyn Volume>, room: Room) -> Idb {
        let (freshness, confirmed, suspects) = Default::default();
        Idb { reader: Reader::with_room(volume, room), freshness, confirmed, suspects }
    }

    /// The last revision that it can answer for.
    pub fn revision_known(&self) -> u64 {
        self.freshness.known()
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    fn confirmed(&self) -> Option<Snapshot> {
        self.confirmed.lock().expect("never poisoned").clone()
    }

    /// `None` until the wdb has begun.
    pub fn cut(&self) -> Option<Cut> {
        self.confirmed().map(|snapshot| Cut::of(&snapshot.catalogue))
    }

    /// How many rows it serves.
    pub fn rows(&self) -> usize {
        let confirmed = self.confirmed();
        let days = confirmed.iter().flat_map(|it| &it.catalogue.days).filter(|day| day.stage < Stage::Confirmed);
        days.flat_map(|day| &day.segments).flat_map(|segment| segment.tables.values()).map(|table| table.rows).sum()
    }

    /// Confirms what the wdb has committed since the last call, once its files open. If they do not, the rdb keeps
    /// their rows. What was there at the start is taken as it is, since nobody else holds it.
    pub fn refresh(&self, schema: &Schema) -> Result<(), StoreError> {
        let (in_use, before) = (self.freshness.look(), self.confirmed());
        let Some(latest) = self.reader.refresh()? else { return Ok(()) };
        let checked = before.as_ref().map_or(Ok(()), |before| check_new_segments(before, &latest, schema));
        // All that a change tells an idb is which dates are no longer its own.
        let has_same_dates = before.is_some_and(|before| before.catalogue.confirmed == latest.catalogue.confirmed);
        if checked.is_ok() {
            *self.confirmed.lock().expect("never poisoned") = Some(latest);
        }
        if checked.is_ok() || has_same_dates {
            in_use();
        }
        checked
    }

    /// A cut, and a reference table's file as it is at that cut or later. `None` until the wdb has begun.
    pub fn reference(&self, table: &str) -> Option<Result<(Cut, Option<StampedFile>), StoreError>> {
        self.confirmed().map(|snapshot| Ok((Cut::of(&snapshot.catalogue), snapshot.reference(table)?)))
    }

    /// Checks the dates that queries have failed on, and gives the first fault.
    pub fn scrub(&self, schema: &Schema) -> Result<(), StoreError> {
        let (mut suspects, Some(snapshot)) = (self.suspects.lock().expect("never poisoned"), self.confirmed()) else {
            return Ok(());
        };
        suspects.extend(self.reader.take_suspects());
        while let Some(&date) = suspects.first() {
            if let Some(day) = snapshot.catalogue.day(date).filter(|day| day.stage < Stage::Confirmed) {
                schema.layouts().iter().try_for_each(|layout| snapshot.check_segments(day, 0, layout))?;
            }
            suspects.remove(&date);
        }
        Ok(())
    }

    /// Whether the scope has a closed date that the hdb may have taken since the last [`Idb::refresh`]. Its user may
    /// have been told so, and hooks make a partition differ from its segments, so another refresh must come first.
    pub fn may_be_superseded(&self, scope: &Scope) -> bool {
        let dates = scope.dates_of(Role::Idb);
        let is_on_its_way =
            |day: &Day| day.stage < Stage::Confirmed && day.date < scope.end.position.date && dates.contains(&day.date);
        self.confirmed.lock().expect("never poisoned").iter().flat_map(|it| &it.catalogue.days).any(is_on_its_way)
    }

    /// Exactly its share of the scope's rows.
    pub fn holdings(&self, scope: &Scope) -> Result<Holdings, Wait> {
        self.freshness.require(scope)?;
        let snapshot = self.confirmed().filter(|it| it.catalogue.serial >= scope.cut.serial).ok_or(Wait::Behind)?;
        let (own, dates) = (Cut::of(&snapshot.catalogue), scope.dates_of(Role::Idb));
        let end = scope.end.position;
        // A confirmed date's segments are kept only for queries that end in it, and may go under any other.
        let is_stale = Scope { cut: own, ..scope.clone() }.dates_of(Role::Idb).start() > dates.start();
        let is_released = |date: &Date| dates.contains(date) && snapshot.catalogue.day(*date).is_none();
        let has_released =
            |first| snapshot.catalogue.partitions.range(first..).any(|it| *it < end.date && is_released(it));
        // The date may have no partition, as after retention. An rdb that lags would still give its part of it.
        let shared = scope.cut.offset.position.date;
        let has_lost_its_share = shared < end.date && own.history >= Some(shared) && is_released(&shared);
        let has_lost_rows = has_lost_its_share || scope.unmerged_from.is_some_and(has_released);
        if is_stale || has_lost_rows || own.offset.position < scope.cut.offset.position {
            return Err(Wait::Moved);
        } else if dates.contains(&end.date)
            && own.history >= Some(end.date)
            && snapshot.catalogue.day(end.date).is_none()
        {
            return Err(Wait::Gone);
        }
        Ok(Holdings::segments(snapshot, dates, end.min(scope.cut.offset.position)))
    }
}

fn check_new_segments(before: &Snapshot, latest: &Snapshot, schema: &Schema) -> Result<(), StoreError> {
    let is_new = before.catalogue.serial != latest.catalogue.serial;
    for day in latest.catalogue.days.iter().filter(|day| is_new && day.stage < Stage::Confirmed) {
        // Segments that were rebuilt are new, however many there were before.
        let earlier = before.catalogue.day(day.date).into_iter().flat_map(|earlier| &earlier.segments);
        let known = earlier.zip(&day.segments).take_while(|(old, new)| old.tables == new.tables).count();
        let mut layouts = schema.layouts().iter().filter(|_| known < day.segments.len());
        layouts.try_for_each(|layout| latest.check_segments(day, known, layout))?;
    }
    Ok(())
}

//! The steps that change an archive. Each is safe to repeat, and counts only once the catalogue says so.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use tickstack_kdb::Date;
use tickstack_kdb::file::Compression;

use super::columns::{Draft, rename, replace_file, sync_folder};
use super::paths::{self, CATALOGUE, HISTORY, SEGMENTS, STAGED_TABLE, STAGING, SYM_FILE};
use super::symbols::SymFile;
use super::table_files::exists;
use super::{
    Catalogue, Day, Layout, Reader, Replaced, Rows, Segment, Snapshot, Stage, Volume, backfill, generations, merge,
    segment,
};
use crate::error::{failed, unfit};
use crate::{Position, StoreError};

/// One thread may flush while another rolls and a third makes a change.
pub struct Writer {
    pub(super) volume: Arc<dyn Volume>,
    /// Every commit starts from what the disk holds, since one that failed may have taken effect.
    reader: Reader,
    /// Held for a commit. Whether the catalogue that can be read is known to be on disk.
    committing: Mutex<bool>,
    /// `None` until it is opened, and after a failure.
    sym_file: Mutex<Option<SymFile>>,
    /// Held to alter a confirmed partition.
    pub(super) altering: Mutex<()>,
    /// Whether its shard is the one that gives changes their revisions.
    leads: bool,
}

impl Writer {
    pub fn new(volume: Arc<dyn Volume>) -> Writer {
        let (committing, sym_file, altering) = Default::default();
        Writer { reader: Reader::new(volume.clone()), volume, committing, sym_file, altering, leads: true }
    }

    pub fn leading(self, leads: bool) -> Writer {
        Writer { leads, ..self }
    }

    /// One that no power loss can take back, so a step may delete or move files on its word. `None` on a volume that
    /// [`Writer::begin`] has yet to be called on.
    pub fn catalogue(&self) -> Result<Option<Arc<Catalogue>>, StoreError> {
        let mut is_synced = self.committing.lock().expect("never poisoned");
        if !*is_synced {
            sync_folder(&*self.volume, "")?;
            *is_synced = true;
        }
        Ok(self.reader.refresh()?.map(|snapshot| snapshot.catalogue))
    }

    fn store(&self, catalogue: &Catalogue, is_synced: &mut bool) -> Result<(), StoreError> {
        let stored = replace_file(&*self.volume, CATALOGUE, &catalogue.to_bytes());
        *is_synced = stored.is_ok();
        stored
    }

    pub fn snapshot(&self) -> Result<Snapshot, StoreError> {
        self.reader.refresh()?.ok_or_else(|| unfit(CATALOGUE, "it is missing"))
    }

    /// The dates that the database has folders for.
    pub fn partitions_on_disk(&self) -> Result<BTreeSet<Date>, StoreError> {
        if self.has_history()? { self.dates_in(HISTORY) } else { Ok(BTreeSet::new()) }
    }

    fn dates_in(&self, folder: &str) -> Result<BTreeSet<Date>, StoreError> {
        let names = self.volume.list(folder).map_err(failed("list", folder))?;
        Ok(names.iter().filter_map(|name| name.parse().ok().filter(|date: &Date| date.to_string() == *name)).collect())
    }

    /// Whether the folder of segments is there. Deleting it is how a user has them rebuilt from the logs.
    pub fn has_segments(&self) -> Result<bool, StoreError> {
        exists(&*self.volume, SEGMENTS)
    }

    /// Whether the volume holds a database.
    pub fn has_history(&self) -> Result<bool, StoreError> {
        exists(&*self.volume, HISTORY)
    }

    /// Readies the volume for flushes, and commits and returns what `make` makes of the catalogue that it has.
    pub fn begin(
        &self,
        clock: u64,
        make: impl FnOnce(Option<Catalogue>) -> Option<Catalogue>,
    ) -> Result<Option<Catalogue>, StoreError> {
        let mut kept_sym_file = self.sym_file.lock().expect("never poisoned");
        let mut is_synced = self.committing.lock().expect("never poisoned");
        let (volume, before) = (&*self.volume, self.reader.refresh()?.map(|snapshot| snapshot.catalogue));
        let Some(mut catalogue) = make(before.as_deref().cloned()) else { return Ok(None) };
        for folder in [HISTORY, STAGING] {
            volume.make_folder(folder).map_err(failed("make", folder))?;
        }
        sync_folder(volume, "")?;
        if before.is_none() && catalogue.partitions.is_empty() && !exists(volume, SYM_FILE)? {
            SymFile::create(volume)?;
        }
        // An earlier attempt may have made the sym file, and got no further.
        sync_folder(volume, HISTORY)?;
        if before.is_none() {
            SymFile::require_names(volume, merge::names_needed(volume, &catalogue.partitions)?)?;
        }
        *kept_sym_file = None;
        let mut sym_file = SymFile::open(volume, before.as_ref().map(|before| before.sym_bytes))?;
        catalogue.sym_bytes = sym_file.sync(volume)?;
        catalogue.begin_epoch(before.as_deref(), clock);
        if before.is_none() {
            catalogue.revision = match self.leads {
                // Later than any change that a lost catalogue knew of.
                true => catalogue.epoch,
                // A clock's reading would hide the changes that the leader goes on to number.
                false => generations::with_old_rows(volume)?.last().map_or(0, |change| change.revision),
            };
        }

        self.store(&catalogue, &mut is_synced)?;
        catalogue.serial = catalogue.epoch;
        self.store(&catalogue, &mut is_synced)?;
        *kept_sym_file = Some(sym_file);
        // Only now, or a crash would hide that it had been deleted.
        volume.make_folder(SEGMENTS).map_err(failed("make", SEGMENTS))?;
        sync_folder(volume, "").map(|()| Some(catalogue))
    }

    /// Returns once the changed catalogue is on disk.
    pub fn commit(&self, change: impl FnOnce(&mut Catalogue)) -> Result<(), StoreError> {
        let mut is_synced = self.committing.lock().expect("never poisoned");
        let mut catalogue = Catalogue::clone(&self.snapshot()?.catalogue);
        change(&mut catalogue);
        catalogue.serial += 1;
        self.store(&catalogue, &mut is_synced)
    }

    /// Writes the rows logged since the watermark as a segment, and moves the watermark to `end`. They are those of
    /// the open date's first `messages`; `end` may be the start of a later date.
    pub fn flush(&self, tables: Vec<Rows>, messages: u64, run: u64, end: Position) -> Result<(), StoreError> {
        if tables.is_empty() {
            return self.commit(|catalogue| catalogue.advance(run, end));
        }
        let (volume, before) = (&*self.volume, self.snapshot()?.catalogue);
        let (date, mut draft) = (before.watermark.date, Draft::new(volume, Compression::None));
        let number = before.day(date).map_or(0, |day| day.segments.len());
        if number == 0 {
            draft.folder(&paths::segments(date))?;
        }
        let folder = paths::segment(date, number);
        draft.folder(&folder)?;
        let mut segment = Segment { from: before.watermark.messages, to: messages, tables: BTreeMap::new() };
        let sym_bytes = self.enumerating(|sym_file| {
            for rows in tables {
                segment.tables.insert(rows.name.to_string(), segment::write(&mut draft, &folder, rows, sym_file)?);
            }
            Ok(())
        })?;
        draft.sync()?;
        self.commit(|catalogue| {
            catalogue.sym_bytes = catalogue.sym_bytes.max(sym_bytes);
            catalogue.open_day().segments.push(segment);
            catalogue.advance(run, end);
        })
    }

    /// Returns the sym file's length once the names that `write` gave it are on disk.
    pub(super) fn enumerating(
        &self,
        write: impl FnOnce(&mut SymFile) -> Result<(), StoreError>,
    ) -> Result<u64, StoreError> {
        let mut kept = self.sym_file.lock().expect("never poisoned");
        let open = || SymFile::open(&*self.volume, Some(self.snapshot()?.catalogue.sym_bytes));
        let mut sym_file = kept.take().map_or_else(open, Ok)?;
        write(&mut sym_file)?;
        sym_file.sync(&*self.volume).inspect(|_| *kept = Some(sym_file))
    }

    /// Replaces a reference table's file. It may run ahead of the watermark, since upserts are safe to repeat.
    pub fn save_reference(&self, table: &str, contents: &[u8]) -> Result<(), StoreError> {
        replace_file(&*self.volume, &paths::reference(table), contents)?;
        match self.snapshot()?.catalogue.references.contains(table) {
            true => Ok(()),
            false => self.commit(|catalogue| _ = catalogue.references.insert(table.into())),
        }
    }

    pub fn note_backup(&self, finished_at: i64) -> Result<(), StoreError> {
        self.commit(|catalogue| catalogue.backed_up_at = Some(finished_at))
    }

    /// Merges a closed date's segments, or what has `replaced` them, into the staging folder. `starting` is told of each table.
    pub fn stage(
        &self,
        day: &Day,
        replaced: &Replaced,
        layouts: &[Layout],
        compression: Compression,
        mut starting: impl FnMut(&Layout),
    ) -> Result<(), StoreError> {
        let is_known = |name: &&String| layouts.iter().any(|layout| *layout.name == *name.as_bytes());
        if let Some(name) = day.segments.iter().flat_map(|segment| segment.tables.keys()).find(|name| !is_known(name)) {
            return Err(unfit(&paths::segments(day.date), format!("the manifest lacks their table {name}")));
        }
        let (snapshot, folder) = (self.snapshot()?, paths::staged(day.date));
        let mut draft = Draft::new(&*self.volume, compression);
        draft.folder(&folder)?;
        for layout in layouts.iter().filter(|layout| layout.persist) {
            starting(layout);
            let sources = snapshot.segment_sources(day, layout, &[])?;
            if let Some(wider) = sources.iter().find(|source| source.files.names.len() > layout.empty.names().len()) {
                return Err(unfit(&wider.files.folder, "it has columns that the manifest lacks"));
            }
            let own = || Arc::new(snapshot.partition_of(layout, sources));
            let rows = replaced.get(&layout.name).cloned().unwrap_or_else(own);
            merge::write(&mut draft, &format!("{folder}/{}", layout.name), &rows)?;
        }
        self.drop_hook_output()?;
        draft.sync()?;
        let replaced = replaced.iter().map(|(name, rows)| (name.to_string(), rows.rows())).collect();
        let merged = layouts.iter().filter(|layout| layout.persist).map(|layout| layout.name.to_string()).collect();
        self.change_closed(day.date, |day| (day.stage, day.merged, day.replaced) = (Stage::Staged, merged, replaced))
    }

    pub fn set_unfinished_runs(&self, date: Date, runs: u32) -> Result<(), StoreError> {
        self.change_closed(date, |day| day.unfinished_runs = runs)
    }

    /// Moves a staged partition into the database.
    pub fn install(&self, date: Date) -> Result<(), StoreError> {
        let (volume, staged, partition) = (&*self.volume, paths::staged(date), paths::partition(date));
        match (exists(volume, &staged)?, self.has_partition(date)?) {
            (true, true) => return Err(unfit(&partition, "it exists, and the stack did not write it. Move it away")),
            (true, false) => rename(volume, &staged, &partition)?,
            // The move was made, but perhaps not synced.
            (false, true) => [HISTORY, STAGING].into_iter().try_for_each(|folder| sync_folder(volume, folder))?,
            (false, false) => return self.set_stage(date, Stage::Closed),
        }
        self.set_stage(date, Stage::Merged)
    }

    pub fn has_partition(&self, date: Date) -> Result<bool, StoreError> {
        exists(&*self.volume, &paths::partition(date))
    }

    pub fn set_stage(&self, date: Date, stage: Stage) -> Result<(), StoreError> {
        self.change_closed(date, |day| day.stage = stage)
    }

    /// A date opens again if its segments are deleted, even in the middle of a step.
    fn change_closed(&self, date: Date, change: impl FnOnce(&mut Day)) -> Result<(), StoreError> {
        self.commit(|catalogue| _ = catalogue.day_mut(date).filter(|day| day.stage != Stage::Open).map(change))
    }

    /// Deletes a confirmed date's segments, and the partition that expires with them.
    pub fn release(&self, day: &Day) -> Result<(), StoreError> {
        let (volume, expired) = (&*self.volume, format!("{STAGING}/expired"));
        let remove = |folder: &str| volume.remove_folder(folder).map_err(failed("remove", folder));
        let _altering = self.altering.lock().expect("never poisoned");
        // A change may have brought the date back since.
        let catalogue = self.snapshot()?.catalogue;
        if let Some(date) = day.expires.filter(|date| !catalogue.partitions.contains(date)) {
            if self.has_partition(date)? {
                remove(&expired)?;
                rename(volume, &paths::partition(date), &expired)?;
            } else {
                // The move was made, but perhaps not synced.
                sync_folder(volume, HISTORY)?;
            }
            remove(&expired)?;
            sync_folder(volume, STAGING)?;
        }
        // A catalogue that was made afresh knows nothing of the segments of earlier dates.
        let is_done_with = |&date: &Date| date == day.date || date < day.date && catalogue.day(date).is_none();
        self.dates_in(SEGMENTS)?
            .into_iter()
            .filter(is_done_with)
            .try_for_each(|date| remove(&paths::segments(date)))?;
        sync_folder(volume, SEGMENTS)?;
        self.commit(|catalogue| catalogue.days.retain(|other| other.date != day.date))
    }

    /// Gives every confirmed partition all of a table's columns. One that cannot be read holds up no other.
    pub fn backfill(&self, layout: &Layout, compression: Compression) -> Result<(), StoreError> {
        let _altering = self.altering.lock().expect("never poisoned");
        let Snapshot { catalogue, names, .. } = self.snapshot()?;
        let fill = |&date| backfill::fill(&self.volume, date, layout, &names.domain, compression);
        let outcomes: Vec<_> = catalogue.partitions.iter().map(fill).collect();
        // The partition that an earlier attempt was making it for may have expired since.
        self.volume.remove_folder(STAGED_TABLE).map_err(failed("remove", STAGED_TABLE))?;
        sync_folder(&*self.volume, STAGING)?;
        outcomes.into_iter().collect::<Result<(), _>>()?;
        self.commit(|catalogue| _ = catalogue.widths.insert(layout.name.to_string(), layout.empty.names().len()))
    }
}

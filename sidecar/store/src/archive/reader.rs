//! Reading an archive while its writer goes on.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use tickstack_kdb::file::Contents;
use tickstack_kdb::{Date, Symbol};

use super::partition::Source;
use super::symbols::Names;
use super::table_files::{TableFiles, exists};
use super::{Catalogue, Day, Layout, Partition, Room, Stage, Stamp, Volume, generations, paths};
use crate::error::{failed, unfit};
use crate::{StoreError, TimeSpans};

/// Linux allows a process 65,530 mappings by default, and a column may take three.
const MAX_KEPT_COLUMNS: usize = 16_000;
/// Each has its own list of symbols.
const MAX_KEPT_PARTITIONS: usize = 512;

pub struct Reader {
    volume: Arc<dyn Volume>,
    /// The opening of the catalogue last read, and what it said.
    latest: Mutex<(Vec<u8>, Option<Snapshot>)>,
    kept: Arc<Mutex<Kept>>,
}

/// The archive as one catalogue describes it.
#[derive(Clone)]
pub struct Snapshot {
    pub catalogue: Arc<Catalogue>,
    pub(super) names: Names,
    /// Partitions read as they were at this revision.
    pub(super) revision: u64,
    volume: Arc<dyn Volume>,
    kept: Arc<Mutex<Kept>>,
}

/// Partitions that stay mapped between queries, each with the time of its last use.
#[derive(Default)]
struct Kept {
    partitions: HashMap<(Date, Symbol), (Arc<Partition>, u64)>,
    uses: u64,
    room: Room,
    /// Dates that would not open.
    suspects: BTreeSet<Date>,
    time_spans: Arc<TimeSpans>,
}

impl Reader {
    pub fn new(volume: Arc<dyn Volume>) -> Reader {
        Reader::with_room(volume, Room::default())
    }

    /// For copies of segments' columns, which speed up queries that come again.
    pub fn with_room(volume: Arc<dyn Volume>, room: Room) -> Reader {
        Reader { volume, latest: Mutex::default(), kept: Arc::new(Mutex::new(Kept { room, ..Kept::default() })) }
    }

    /// Without looking at the disk. `None` until a catalogue has been read.
    pub fn latest(&self) -> Option<Snapshot> {
        self.latest.lock().expect("never poisoned").1.clone()
    }

    /// The dates that queries have failed to read since the last call.
    pub fn take_suspects(&self) -> BTreeSet<Date> {
        let Kept { partitions, suspects, .. } = &mut *self.kept.lock().expect("never poisoned");
        let failed =
            partitions.iter().filter(|(_, (partition, _))| partition.has_failed.swap(false, Ordering::Relaxed));
        failed.map(|((date, _), _)| *date).chain(std::mem::take(suspects)).collect()
    }

    /// Cheap if nothing has been committed since the last call.
    pub fn refresh(&self) -> Result<Option<Snapshot>, StoreError> {
        let (seen, latest) = &mut *self.latest.lock().expect("never poisoned");
        let mut opening = seen.clone();
        if let Some(catalogue) = Catalogue::read_if_changed(&*self.volume, &mut opening)? {
            // A writer that began again may have rebuilt the volume, with other names.
            let is_same = |old: &&Snapshot| old.catalogue.epoch == catalogue.epoch;
            let mut names = latest.as_ref().filter(is_same).map(|old| old.names.clone()).unwrap_or_else(|| {
                self.kept.lock().expect("never poisoned").partitions.clear();
                Names::default()
            });
            names.read_through(&*self.volume, catalogue.sym_bytes)?;
            // A mapping would keep a deleted file's space in use.
            let is_held = |date, partition: &Partition| match partition.summaries().next() {
                Some(None) => catalogue.partitions.contains(&date) || catalogue.day(date).is_some(),
                _ => catalogue.day(date).is_some(),
            };
            let changes = |catalogue: &Catalogue| (catalogue.revision, catalogue.pending.is_some());
            let is_changed = latest.as_ref().is_some_and(|old| changes(&old.catalogue) != changes(&catalogue));
            let is_replaced = |source: &Source| {
                source.files.folder.starts_with(paths::CHANGES)
                    || source.segment.is_none() && !source.files.is_current()
            };
            self.kept
                .lock()
                .expect("never poisoned")
                .partitions
                .retain(|key, (kept, _)| is_held(key.0, kept) && !(is_changed && kept.sources.iter().any(is_replaced)));
            let (catalogue, volume, kept) = (Arc::new(catalogue), self.volume.clone(), self.kept.clone());
            (*seen, *latest) = (opening, Some(Snapshot { catalogue, names, revision: u64::MAX, volume, kept }));
        }
        Ok(latest.clone())
    }
}

impl Snapshot {
    /// It must have been taken after that revision was made. `None` reads whatever is in place.
    pub fn as_of(self, revision: Option<u64>) -> Snapshot {
        Snapshot { revision: revision.unwrap_or(u64::MAX), ..self }
    }

    /// Those that have a partition, oldest first.
    pub fn dates(&self) -> impl Iterator<Item = Date> {
        let (held, pending) = (&self.catalogue.partitions, self.catalogue.pending.as_ref());
        let added = pending.filter(|it| it.revision == self.revision && !held.contains(&it.date)).map(|it| it.date);
        let next = added.unwrap_or(Date(i32::MAX));
        held.range(..next).copied().chain(added).chain(held.range(next..).copied())
    }

    /// A table's rows in a date's segments.
    pub fn segments(&self, day: &Day, layout: &Layout) -> Result<Arc<Partition>, StoreError> {
        let kept = self.kept(day.date, layout).filter(|kept| kept.summaries().all(|summary| summary.is_some()));
        let serial = self.catalogue.serial;
        if let Some(kept) = kept.as_ref().filter(|kept| kept.fits_serial.load(Ordering::Relaxed) == serial) {
            return Ok(kept.clone());
        }
        let sources = self.segment_sources(day, layout, kept.as_ref().map_or(&[], |kept| &kept.sources))?;
        let is_same = |(old, new): (&Source, &Source)| Arc::ptr_eq(&old.files, &new.files);
        match kept.filter(|kept| kept.sources.len() == sources.len() && kept.sources.iter().zip(&sources).all(is_same))
        {
            Some(kept) => {
                kept.fits_serial.store(serial, Ordering::Relaxed);
                Ok(kept)
            }
            None => Ok(self.keep(day.date, layout, self.partition_of(layout, sources))),
        }
    }

    /// Opens only the segments that `known` lacks.
    pub(super) fn segment_sources(
        &self,
        day: &Day,
        layout: &Layout,
        known: &[Source],
    ) -> Result<Vec<Source>, StoreError> {
        let (name, mut sources) = (layout.name.to_string(), Vec::<Source>::new());
        for (number, segment) in day.segments.iter().enumerate() {
            let Some(&summary) = segment.tables.get(&name) else { continue };
            let segment = Some((segment.from..segment.to, summary));
            let files = match known.get(sources.len()).filter(|known| known.segment == segment) {
                Some(known) => known.files.clone(),
                None => Arc::new(self.open(format!("{}/{name}", paths::segment(day.date, number)))?),
            };
            if files.rows() != summary.rows {
                return Err(unfit(&files.folder, format!("it has {} rows, not {}", files.rows(), summary.rows)));
            }
            sources.push(Source { files, segment });
        }
        Ok(sources)
    }

    /// A table's rows in a date's partition. As in kdb+, a table that the partition lacks has none.
    pub fn merged(&self, date: Date, layout: &Layout) -> Result<Arc<Partition>, StoreError> {
        let open = |folder: Option<&str>| match self.kept_merged(date, layout, folder) {
            Some(kept) => Ok(kept),
            None => Ok(self.keep(date, layout, self.open_merged(date, layout, folder)?)),
        };
        generations::read(&*self.volume, date, &layout.name.to_string(), self.revision, open)
    }

    /// Keeps nothing open.
    pub fn count_merged(&self, date: Date, layout: &Layout) -> Result<usize, StoreError> {
        let count = |folder: Option<&str>| Ok(self.open_merged(date, layout, folder)?.rows());
        generations::read(&*self.volume, date, &layout.name.to_string(), self.revision, count)
    }

    /// Users can reach a partition's files, so they are looked at again each time.
    fn kept_merged(&self, date: Date, layout: &Layout, folder: Option<&str>) -> Option<Arc<Partition>> {
        let is_same = |files: &TableFiles| Some(&*files.folder) == folder && files.is_current();
        self.kept(date, layout)
            .filter(|kept| matches!(&kept.sources[..], [Source { files, segment: None }] if is_same(files)))
    }

    pub(super) fn open_merged(
        &self,
        date: Date,
        layout: &Layout,
        folder: Option<&str>,
    ) -> Result<Partition, StoreError> {
        let mut sources = Vec::new();
        match folder {
            Some(folder) if exists(&*self.volume, folder)? => {
                let files = TableFiles::pin(&self.volume, folder.into(), &self.names.domain)?;
                sources.push(Source { files: Arc::new(files), segment: None });
            }
            _ => self.require_folder(date)?,
        }
        Ok(self.partition_of(layout, sources))
    }

    /// A date that only a pending change has brought has none yet.
    pub(super) fn require_folder(&self, date: Date) -> Result<(), StoreError> {
        let (catalogue, partition) = (&self.catalogue, paths::partition(date));
        let is_due = catalogue.partitions.contains(&date) || catalogue.day(date).is_some();
        if is_due && !exists(&*self.volume, &partition)? {
            return Err(unfit(&partition, "it is missing. Restore it, or make an empty folder there to do without it"));
        }
        Ok(())
    }

    /// Opens every file of a table's partition, and recalls any damage that a query found in it.
    pub fn check_merged(&self, date: Date, layout: &Layout) -> Result<(), StoreError> {
        let open = |folder: Option<&str>| match self
            .kept_merged(date, layout, folder)
            .and_then(|kept| kept.damage.get().cloned())
        {
            Some(failure) => Err(StoreError::Recalled(failure)),
            None => self.open_merged(date, layout, folder),
        };
        let name = layout.name.to_string();
        let partition = generations::read(&*self.volume, date, &name, self.revision, open)?;
        // A missing table reads as empty, so opening its files is not enough to let the segments go.
        let unconfirmed =
            self.catalogue.day(date).filter(|day| day.stage == Stage::Merged && day.merged.contains(&name));
        if let Some(rows) = unconfirmed.map(|day| day.rows(&name)).filter(|&rows| rows != partition.rows()) {
            let (folder, found) = (paths::partition(date), partition.rows());
            let cause =
                format!("it has {found} rows, and its segments have {rows}. Delete {folder} to have it merged again");
            return Err(unfit(&format!("{folder}/{name}"), cause));
        }
        partition.check_from(0)
    }

    /// Opens every file of a table's segments from the one of this number on.
    pub fn check_segments(&self, day: &Day, first: usize, layout: &Layout) -> Result<(), StoreError> {
        let name = layout.name.to_string();
        let earlier = day.segments.iter().take(first).filter(|segment| segment.tables.contains_key(&name)).count();
        self.segments(day, layout)?.check_from(earlier)
    }

    /// A reference table's file, with its stamp; or `None` if no row of it has been written down.
    pub fn reference(&self, table: &str) -> Result<Option<(Stamp, Contents)>, StoreError> {
        let path = paths::reference(table);
        match self.volume.stamp(&path).map_err(failed("find", &path))? {
            Some(stamp) => Ok(Some((stamp, self.volume.contents(&path).map_err(failed("read", &path))?))),
            None if self.catalogue.references.contains(table) => {
                Err(unfit(&path, "it is missing. Restore it, or make an empty file there to do without its rows"))
            }
            None => Ok(None),
        }
    }

    pub(super) fn time_spans(&self) -> Arc<TimeSpans> {
        self.kept.lock().expect("never poisoned").time_spans.clone()
    }

    pub(super) fn suspect(&self, date: Date) {
        self.kept.lock().expect("never poisoned").suspects.insert(date);
    }

    pub(super) fn partition_of(&self, layout: &Layout, sources: Vec<Source>) -> Partition {
        let room = self.kept.lock().expect("never poisoned").room.clone();
        Partition::new(&layout.empty, sources, self.names.domain.clone(), &room)
    }

    pub(super) fn open(&self, folder: String) -> Result<TableFiles, StoreError> {
        TableFiles::open(&self.volume, folder, &self.names.domain)
    }

    fn kept(&self, date: Date, layout: &Layout) -> Option<Arc<Partition>> {
        let Kept { partitions, uses, .. } = &mut *self.kept.lock().expect("never poisoned");
        let (partition, used) = partitions.get_mut(&(date, layout.name.clone()))?;
        *uses += 1;
        *used = *uses;
        Some(partition.clone()).filter(|partition| partition.empty().names() == layout.empty.names())
    }

    fn keep(&self, date: Date, layout: &Layout, partition: Partition) -> Arc<Partition> {
        let (partition, key) = (Arc::new(partition), (date, layout.name.clone()));
        let Kept { partitions, uses, .. } = &mut *self.kept.lock().expect("never poisoned");
        let columns = |partition: &Partition| partition.sources.len() * (partition.empty().names().len() + 1);
        partitions.remove(&key);
        let mut total = columns(&partition) + partitions.values().map(|(kept, _)| columns(kept)).sum::<usize>();
        while (total > MAX_KEPT_COLUMNS || partitions.len() >= MAX_KEPT_PARTITIONS)
            && let Some(oldest) = partitions.iter().min_by_key(|(_, (_, used))| *used).map(|(key, _)| key.clone())
        {
            total -= partitions.remove(&oldest).map_or(0, |(gone, _)| columns(&gone));
        }
        partitions.insert(key, (partition.clone(), *uses));
        partition
    }
}

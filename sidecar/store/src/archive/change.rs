//! The steps that replace one closed date of one table on one shard. They must not overlap another change's.

use serde::{Deserialize, Serialize};
use tickstack_kdb::file::Compression;
use tickstack_kdb::{Buffer, Table};

use super::columns::{Draft, rename, sync_folder};
use super::paths::{self, CHANGES, HISTORY, ORDER, STAGED_CHANGE};
use super::table_files::exists;
use super::{Change, Layout, Partition, Pieces, Snapshot, Writer, backfill, generations, merge};
use crate::StoreError;
use crate::error::{failed, unfit};

/// What a change puts in place.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Content {
    /// The rows that were added. See [`Partition::is_in_arrival_order`].
    Added { is_in_arrival_order: bool },
    /// What the change of this revision replaced.
    Before(u64),
}

/// A change that is taking rows. Nothing of it outlasts the process.
pub struct Rewrite {
    change: Change,
    pieces: Pieces,
}

impl Writer {
    /// The date must be closed, and no change pending.
    pub fn begin_change(&self, change: Change, layout: Layout) -> Result<Rewrite, StoreError> {
        let (snapshot, date) = (self.snapshot()?, change.date);
        let catalogue = &snapshot.catalogue;
        let is_ours =
            catalogue.partitions.contains(&date) || catalogue.days.iter().any(|day| day.expires == Some(date));
        if !is_ours && self.has_partition(date)? {
            return Err(unfit(&paths::partition(date), "it exists, and the stack did not write it. Move it away"));
        }
        // Or its other tables would seem to be empty.
        snapshot.require_folder(date)?;
        Ok(Rewrite { change, pieces: Pieces::begin(self, STAGED_CHANGE.into(), layout)? })
    }

    /// At least one row, all later by their `arrivals` than those added before.
    pub fn add_to_change(&self, rewrite: &mut Rewrite, table: Table, arrivals: Buffer<i64>) -> Result<(), StoreError> {
        rewrite.pieces.add(self, table, arrivals)
    }

    /// Returns how many rows it has, once it can be put in place after any crash.
    pub fn prepare_change(
        &self,
        rewrite: Rewrite,
        content: Content,
        compression: Compression,
    ) -> Result<usize, StoreError> {
        let (volume, Rewrite { change, pieces }) = (&*self.volume, rewrite);
        self.commit(|catalogue| {
            catalogue.sym_bytes = catalogue.sym_bytes.max(pieces.sym_bytes);
            // The date must be the hdb's before any query can be told of the change.
            catalogue.confirmed = catalogue.confirmed.max(Some(change.date));
            catalogue.pending = Some(change.clone());
        })?;
        let snapshot = self.snapshot()?;
        let (rows, order) = match content {
            Content::Added { is_in_arrival_order } => (pieces.open(&snapshot)?, Some(is_in_arrival_order)),
            Content::Before(revision) => {
                let rows = self.replaced_by(&snapshot, &Change { revision, ..change.clone() }, &pieces.layout)?;
                let order = rows.is_replacement().then(|| rows.is_in_arrival_order());
                (rows, order)
            }
        };
        let (mut draft, merged) = (Draft::new(volume, compression), format!("{STAGED_CHANGE}/merged"));
        merge::write(&mut draft, &merged, &rows)?;
        order.map(|order| draft.number(&format!("{merged}/{ORDER}"), order.into())).transpose()?;
        draft.sync()?;
        self.make_folder(CHANGES)?;
        self.make_folder(&change.folder())?;
        rename(volume, &merged, &change.new_folder())?;
        self.remove_folder(STAGED_CHANGE).map(|()| rows.rows())
    }

    fn replaced_by(&self, snapshot: &Snapshot, change: &Change, layout: &Layout) -> Result<Partition, StoreError> {
        let old = change.old_folder();
        // A shard that has joined since took no part in it.
        if !exists(&*self.volume, &old)? && self.has_partition(change.date)? {
            return Err(unfit(&old, "it is missing, so the change cannot be undone"));
        }
        snapshot.open_merged(change.date, layout, generations::unless_empty(&*self.volume, &old)?)
    }

    /// Puts the pending change in place if it is the one of revision `made`, or else drops it. Safe to repeat.
    pub fn settle_change(&self, made: u64, layouts: &[Layout], compression: Compression) -> Result<(), StoreError> {
        self.remove_folder(STAGED_CHANGE)?;
        let Some(change) = self.catalogue()?.and_then(|catalogue| catalogue.pending.clone()) else { return Ok(()) };
        if change.revision != made && !exists(&*self.volume, &change.old_folder())? {
            self.remove_generation(&change, &change.new_folder())?;
            return self.commit(|catalogue| catalogue.pending = None);
        }
        let _altering = self.altering.lock().expect("never poisoned");
        self.exchange(&change)?;
        // A damaged table must not hold up the repair of another. End of day tries those again, and reports them.
        let names = self.snapshot()?.names.domain;
        let fails =
            |it: &&Layout| it.persist && backfill::fill(&self.volume, change.date, it, &names, compression).is_err();
        let unfilled: Vec<String> = layouts.iter().filter(fails).map(|layout| layout.name.to_string()).collect();
        self.commit(|catalogue| {
            catalogue.widths.retain(|table, _| !unfilled.contains(table));
            catalogue.partitions.insert(change.date);
            (catalogue.revision, catalogue.pending) = (change.revision, None);
        })
    }

    fn exchange(&self, change: &Change) -> Result<(), StoreError> {
        let (volume, new, old) = (&*self.volume, change.new_folder(), change.old_folder());
        let (partition, place) = (paths::partition(change.date), paths::table(change.date, &change.table));
        // Also for moves that an earlier attempt made.
        let sync = || [HISTORY, &partition, &change.folder()].into_iter().try_for_each(|it| sync_folder(volume, it));
        match (exists(volume, &new)?, exists(volume, &old)?) {
            (false, false) => return Err(unfit(&new, "it is missing, and other shards have made that change")),
            (false, true) => return sync(),
            // A backfill may have put an empty table in the gap.
            (true, true) => self.remove_folder(&place)?,
            (true, false) if exists(volume, &place)? => {
                volume.rename(&place, &old).map_err(failed("rename", &place))?
            }
            (true, false) => self.make_folder(&old)?,
        }
        self.make_folder(&partition)?;
        sync()?;
        rename(volume, &new, &place)
    }

    /// The changes whose old rows only running queries still need: all but the last, which can be undone.
    pub fn superseded_changes(&self) -> Result<Vec<Change>, StoreError> {
        let mut changes = generations::with_old_rows(&*self.volume)?;
        changes.pop();
        Ok(changes)
    }

    pub fn forget_change(&self, change: &Change) -> Result<(), StoreError> {
        self.remove_generation(change, &change.old_folder())
    }

    fn remove_generation(&self, change: &Change, generation: &str) -> Result<(), StoreError> {
        let (volume, folder) = (&*self.volume, change.folder());
        if exists(volume, &folder)? {
            self.remove_folder(generation)?;
            sync_folder(volume, &folder)?;
            if generations::list(volume, &folder)?.is_empty() {
                self.remove_folder(&folder)?;
            }
        }
        Ok(())
    }

    /// Keeps what it holds if it exists. Returns once it is on disk.
    fn make_folder(&self, path: &str) -> Result<(), StoreError> {
        self.volume.make_folder(path).map_err(failed("make", path))?;
        sync_folder(&*self.volume, paths::parent(path))
    }

    fn remove_folder(&self, path: &str) -> Result<(), StoreError> {
        self.volume.remove_folder(path).map_err(failed("remove", path))
    }
}

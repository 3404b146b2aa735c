//! Giving an old partition the tables and columns that were added later. Our readers do without them, but kdb+ wants
//! every partition to look like the last.

use std::sync::Arc;

use tickstack_kdb::file::{Compression, names_file};
use tickstack_kdb::{Attribute, Date, Domain, Symbol};

use super::columns::{BATCH_ROWS, Draft, nulls, rename, replace_file, sync_folder};
use super::paths::{self, COLUMN_LIST, STAGED_TABLE};
use super::table_files::{TableFiles, exists};
use super::{Layout, Partition, Room, Volume, merge, shape_of};
use crate::StoreError;

/// Safe to repeat. A reader sees the table or its columns only once they are whole.
pub(super) fn fill(
    volume: &Arc<dyn Volume>,
    date: Date,
    layout: &Layout,
    names: &Arc<Domain>,
    compression: Compression,
) -> Result<(), StoreError> {
    let (folder, mut draft) =
        (format!("{}/{}", paths::partition(date), layout.name), Draft::new(&**volume, compression));
    if !exists(&**volume, &folder)? {
        merge::write(
            &mut draft,
            STAGED_TABLE,
            &Partition::new(&layout.empty, Vec::new(), names.clone(), &Room::default()),
        )?;
        draft.sync()?;
        return rename(&**volume, STAGED_TABLE, &folder);
    }
    let files = TableFiles::open(volume, folder, names)?;
    let columns = layout.empty.names().iter().zip(layout.empty.columns());
    let mut listed = files.names.clone();
    for (name, column) in columns.filter(|(name, _)| !files.names.contains(name)) {
        let (shape, rows) = (shape_of(column), files.rows());
        listed.push(name.clone());
        let written = draft.column(&files.path(&name.to_string()), (shape, Attribute::None), rows, |append| {
            let mut batches = (0..rows).step_by(BATCH_ROWS);
            batches.try_for_each(|start| append(&nulls(shape, BATCH_ROWS.min(rows - start), names)))
        });
        // Emptying the new columns gives back the room that they took.
        let empty = |name: &Symbol| _ = volume.create(&files.path(&name.to_string()));
        written.inspect_err(|_| listed[files.names.len()..].iter().for_each(empty))?;
    }
    if listed.len() == files.names.len() {
        // An earlier attempt may have put the table or its list of columns in place, and not synced that.
        return [paths::parent(&files.folder), &files.folder].into_iter().try_for_each(|it| sync_folder(&**volume, it));
    }
    draft.sync()?;
    replace_file(&**volume, &files.path(COLUMN_LIST), &names_file(&listed))
}

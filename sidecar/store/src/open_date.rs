//! An empty file whose name says which date is open. Without it, losing both of that date's files would leave no trace.

use tickstack_kdb::Date;

use crate::day::{date_of, log_name, sync_folder};
use crate::error::failed;
use crate::{Disk, StoreError};

/// Hidden, so that `rm tick*` leaves it.
fn marker_name(date: Date) -> String {
    format!(".{}", visible_part(date))
}

fn visible_part(date: Date) -> String {
    log_name(date) + ".open"
}

pub(crate) fn date_marked_by(name: &str) -> Option<Date> {
    date_of(name.strip_prefix('.')?, visible_part)
}

/// `None` in a new folder, and in one from before there were markers.
pub(crate) fn marked(disk: &dyn Disk) -> Result<Option<Date>, StoreError> {
    let names = disk.list().map_err(failed("list", "the log folder"))?;
    Ok(names.iter().filter_map(|name| date_marked_by(name)).max())
}

/// The date's files must be on disk already, so that after a crash the marker may lag them but never leads.
pub(crate) fn mark(disk: &dyn Disk, date: Date) -> Result<(), StoreError> {
    let name = marker_name(date);
    match marked(disk)? {
        Some(before) if before >= date => return Ok(()),
        Some(before) => disk.rename(&marker_name(before), &name).map_err(failed("rename", &marker_name(before)))?,
        None => _ = disk.create(&name).map_err(failed("create", &name))?,
    }
    sync_folder(disk)
}

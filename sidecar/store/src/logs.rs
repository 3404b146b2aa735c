//! Which dates a shard has logs of, and deleting the oldest.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use tickstack_kdb::Date;

use crate::day::{Day, dates, log_name, side_name, sync_folder};
use crate::error::failed;
use crate::{Disk, StoreError};

/// What a journal shares with its readers.
pub(crate) struct Logs {
    pub disk: Arc<dyn Disk>,
    /// The last date given up. Names alone could not tell a reader a deleted date from one that never had a log.
    deleted_through: AtomicI32,
}

impl Logs {
    /// Finishes a deletion or a repair that a crash cut short.
    pub fn open(disk: Arc<dyn Disk>) -> Result<Arc<Logs>, StoreError> {
        remove_marked(&*disk)?;
        crate::repair::finish_repairs(&*disk)?;
        Ok(Arc::new(Logs { disk, deleted_through: AtomicI32::new(i32::MIN) }))
    }

    fn deleted_through(&self) -> Date {
        Date(self.deleted_through.load(Ordering::SeqCst))
    }

    /// Oldest first.
    pub fn dates(&self) -> Result<Vec<Date>, StoreError> {
        let mut dates = dates(&*self.disk, side_name)?;
        dates.retain(|&date| date > self.deleted_through());
        Ok(dates)
    }

    pub fn day(&self, date: Date) -> Result<Day, StoreError> {
        let opened = Day::open(&*self.disk, date);
        if date <= self.deleted_through() { Err(deleted(date)) } else { Ok(opened?.0) }
    }

    /// The date whose log followed that of `date`. It is an error if that one has been deleted.
    pub fn date_after(&self, date: Date) -> Result<Option<Date>, StoreError> {
        let next = self.dates()?.into_iter().find(|&next| next > date);
        // Looked at after the listing, so that a deletion during it is noticed.
        let gone = self.deleted_through();
        if gone > date { Err(deleted(gone)) } else { Ok(next) }
    }

    pub fn give_up_through(self: &Arc<Logs>, date: Date) -> Deletion {
        self.deleted_through.fetch_max(date.0, Ordering::SeqCst);
        Deletion(self.clone())
    }
}

fn deleted(date: Date) -> StoreError {
    failed("read", &log_name(date))(io::Error::new(ErrorKind::NotFound, "its retention passed, and it was deleted"))
}

/// Removes the files of dates that a journal has given up, on another thread while writing goes on.
#[derive(Clone)]
pub struct Deletion(Arc<Logs>);

impl Deletion {
    /// Safe to repeat. After a crash each date is whole or gone, and those that are gone are the oldest.
    pub fn run(&self) -> Result<(), StoreError> {
        let disk = &*self.0.disk;
        for date in dates(disk, side_name)?.into_iter().filter(|&date| date <= self.0.deleted_through()) {
            disk.rename(&side_name(date), &marker_name(date)).map_err(failed("rename", &side_name(date)))?;
            sync_folder(disk)?;
        }
        remove_marked(disk)
    }
}

/// A side file under this name says that its log is being deleted, and has not lost its side file by accident.
pub(crate) fn marker_name(date: Date) -> String {
    log_name(date) + ".deleted"
}

fn remove_marked(disk: &dyn Disk) -> Result<(), StoreError> {
    for date in dates(disk, marker_name)? {
        // The marker must be on disk before the log goes, and stay until it has gone.
        for name in [log_name(date), marker_name(date)] {
            sync_folder(disk)?;
            disk.remove(&name).map_err(failed("delete", &name))?;
        }
    }
    Ok(())
}

//! Putting a date's mended files in place. One rename makes the repair count, and the rest is safe to repeat.

use tickstack_kdb::Date;
use tickstack_kdb::log::side;

use crate::day::{dates, log_name, side_name, sync_folder};
use crate::error::failed;
use crate::{Disk, StoreError};

/// The new log, side file and report.
pub fn drafts(date: Date) -> [String; 3] {
    [".new", ".side.new", ".report.new"].map(|suffix| log_name(date) + suffix)
}

/// A report under this name says that the drafts are whole.
fn marker_name(date: Date) -> String {
    log_name(date) + ".mended"
}

fn rename(disk: &dyn Disk, from: &str, to: &str) -> Result<(), StoreError> {
    sync_folder(disk)?;
    disk.rename(from, to).map_err(failed("rename", from))
}

/// Returns the names of the originals and the report.
pub fn commit(disk: &dyn Disk, date: Date) -> Result<Vec<String>, StoreError> {
    rename(disk, &drafts(date)[2], &marker_name(date))?;
    swap(disk, date)
}

pub fn finish_repairs(disk: &dyn Disk) -> Result<(), StoreError> {
    dates(disk, marker_name)?.into_iter().try_for_each(|date| swap(disk, date).map(drop))
}

fn swap(disk: &dyn Disk, date: Date) -> Result<Vec<String>, StoreError> {
    let names = disk.list().map_err(failed("list", "the log folder"))?;
    let mut stems = (1..).map(|number| format!("{}.damaged-{number}", log_name(date)));
    let stem = stems.find(|stem| !names.contains(&format!("{stem}.txt"))).expect("there are few files");
    let ([new_log, new_side, _], mut kept) = (drafts(date), Vec::new());
    for (draft, name, aside) in
        [(new_log, log_name(date), stem.clone()), (new_side, side_name(date), stem.clone() + side::SUFFIX)]
    {
        if names.contains(&draft) {
            if names.contains(&name) {
                rename(disk, &name, &aside)?;
                kept.push(aside);
            }
            rename(disk, &draft, &name)?;
        }
    }
    let report = stem + ".txt";
    rename(disk, &marker_name(date), &report)?;
    kept.push(report);
    sync_folder(disk).map(|()| kept)
}

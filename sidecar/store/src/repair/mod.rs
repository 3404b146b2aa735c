//! Mending a date whose log or side file is damaged, short or missing.
//!
//! Every message keeps its number, because others hold offsets into the log. So one that is lost leaves a message with
//! no rows in its place, and one that has only lost its record is given another.

mod findings;
mod orphans;
mod swap;
mod walk;

use std::collections::BTreeSet;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

pub use findings::{Finding, Loss};
pub(crate) use swap::finish_repairs;
use tickstack_kdb::file::Contents;
use tickstack_kdb::log::side::{self, Extent, HeaderError, Record};
use tickstack_kdb::{Date, log};

use crate::day::{date_of, log_name, side_name};
use crate::error::failed;
use crate::open_date::date_marked_by;
use crate::{Directory, StoreError};

/// The dates that a folder has either file of, oldest first; and the open date, even if it has lost both.
pub fn dates_in(folder: &Path) -> Result<Vec<Date>, StoreError> {
    let list = || fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>();
    let (mut dates, mut open) = (BTreeSet::<Date>::new(), None::<Date>);
    for entry in list().map_err(failed("list", &folder.to_string_lossy()))? {
        let name = entry.file_name().to_string_lossy().into_owned();
        // A roll that failed leaves an empty log, and a deletion that was cut short a marked one.
        let counts = |&date: &Date| {
            entry.metadata().is_ok_and(|it| it.len() > log::HEADER.len() as u64)
                && !folder.join(crate::logs::marker_name(date)).exists()
        };
        dates.extend(date_of(&name, side_name).or(date_of(&name, log_name).filter(counts)));
        open = open.max(date_marked_by(&name));
    }
    let is_gone = open > dates.last().copied();
    dates.extend(open.filter(|_| is_gone));
    Ok(Vec::from_iter(dates))
}

/// Finishes any repair that was cut short once it counted.
pub fn finish(directory: &Directory) -> Result<(), StoreError> {
    finish_repairs(directory)
}

/// One date's two files as they are. A missing one is empty.
pub struct DateFiles {
    pub date: Date,
    log: Contents,
    side: Contents,
    /// From this byte of the side file on, damage is a torn write, which loses nothing.
    torn_from: Option<u64>,
    /// No row arrived after the log was last written.
    written_at: i64,
    /// What the side file opens with, for if that is lost.
    pub checkpoint: Option<Vec<u8>>,
}

impl DateFiles {
    pub fn read(folder: &Path, date: Date, is_open: bool) -> Result<DateFiles, StoreError> {
        let map = |name: String| match fs::File::open(folder.join(&name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok((Vec::new().into(), SystemTime::now())),
            file => (file.and_then(|file| Ok((Contents::map(&file)?, file.metadata()?.modified()?))))
                .map_err(failed("read", &name)),
        };
        // In this order, so that beside a running tickerplant the log has all that the side file speaks of.
        let ((side, _), (log, modified)) = (map(side_name(date))?, map(log_name(date))?);
        let mark = match side.first_chunk().map(side::parse_header) {
            // A greater number is no release's.
            Some(Err(cause @ HeaderError::Newer(1..=255))) => {
                return Err(StoreError::Header { file: side_name(date), cause });
            }
            parsed => parsed.and_then(Result::ok).filter(|&mark| mark > 0),
        };
        let written_at = modified.try_into().map_or(0, tickstack_kdb::timestamp_from_instant);
        Ok(DateFiles { date, log, side, torn_from: mark.filter(|_| is_open), written_at, checkpoint: None })
    }

    /// Whether nothing is left of either.
    pub fn are_gone(&self) -> bool {
        self.log.is_empty() && self.side.is_empty()
    }

    /// Empty if they are sound.
    pub fn survey(&self) -> Vec<Finding> {
        self.replay(|_, _| {})
    }

    /// Gives each record that a repair would leave, with its message.
    pub fn replay(&self, mut take: impl FnMut(Record, &[u8])) -> Vec<Finding> {
        let taken = walk::walk(self, &mut |record, message| {
            take(record, message);
            Ok(())
        });
        taken.expect("only writing fails")
    }

    /// Puts mended files in place of the damaged, which are kept, as is `report`. Returns the names of what is kept.
    /// A crash leaves either the old files, or a repair that the next opening finishes.
    pub fn mend(&self, directory: &Directory, findings: &[Finding], report: &str) -> Result<Vec<String>, StoreError> {
        let drafts = swap::drafts(self.date).map(|name| directory.path().join(name));
        let remove_drafts = || drafts.iter().for_each(|path| _ = fs::remove_file(path));
        remove_drafts();
        let written = self.write(&drafts, findings.iter().any(Finding::is_in_log), report);
        written.inspect_err(|_| remove_drafts()).map_err(failed("write a mended copy of", &log_name(self.date)))?;
        swap::commit(directory, self.date)
    }

    fn write(&self, [log, side, notes]: &[std::path::PathBuf; 3], with_log: bool, report: &str) -> io::Result<()> {
        let create = |path| fs::File::create(path).map(|file| BufWriter::with_capacity(1 << 20, file));
        let (mut log, mut side) = (with_log.then(|| create(log)).transpose()?, create(side)?);
        let (mut position, mut bytes) = (log::HEADER.len() as u64, Vec::new());
        log.iter_mut().try_for_each(|log| log.write_all(&log::HEADER))?;
        side.write_all(&[0; side::HEADER_BYTES])?;
        walk::walk(self, &mut |mut record, message| {
            if let Record::Message(extent, _) | Record::Lost(extent) = &mut record {
                *extent = Extent { position, ..*extent };
                position += message.len() as u64;
            }
            bytes.clear();
            record.put(&mut bytes);
            log.iter_mut().try_for_each(|log| log.write_all(message))?;
            side.write_all(&bytes)
        })?;
        let side = side.into_inner()?;
        crate::File::write_at(&side, 0, &side::repaired_header(side.metadata()?.len()))?;
        side.sync_all()?;
        match log {
            Some(log) => log.into_inner()?.sync_all()?,
            // The new side file vouches for all of it.
            None => fs::File::open(notes.with_file_name(log_name(self.date)))?.sync_all()?,
        }
        fs::write(notes, report).and_then(|()| fs::File::open(notes)?.sync_all())
    }
}

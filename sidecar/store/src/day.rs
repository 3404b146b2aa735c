//! One date's pair of files.

use std::sync::Arc;

use tickstack_kdb::Date;
use tickstack_kdb::ipc::Reader;
use tickstack_kdb::log::side::{self, Extent, Record};

use crate::error::failed;
use crate::{Chunk, Disk, File, Position, StoreError};

/// A read ends at whichever of these it reaches first, but always holds one whole record.
const SIDE_READ_BYTES: u64 = 32 << 10;
const LOG_READ_BYTES: u64 = 512 << 10;

/// Ends in the date, because stock subscribers cut that off the path.
pub fn log_name(date: Date) -> String {
    format!("tick{date}")
}

pub(crate) fn side_name(date: Date) -> String {
    log_name(date) + side::SUFFIX
}

/// The dates, in order, whose file of one kind is on the disk.
pub(crate) fn dates(disk: &dyn Disk, name_of: fn(Date) -> String) -> Result<Vec<Date>, StoreError> {
    let date_of = |name: &String| name.get(4..14)?.parse().ok().filter(|&date| name_of(date) == *name);
    let mut dates: Vec<Date> =
        disk.list().map_err(failed("list", "the log folder"))?.iter().filter_map(date_of).collect();
    dates.sort();
    Ok(dates)
}

pub(crate) fn sync_folder(disk: &dyn Disk) -> Result<(), StoreError> {
    disk.sync().map_err(failed("sync", "the log folder"))
}

/// A file whose errors name it.
#[derive(Clone)]
pub(crate) struct Named {
    pub name: Arc<str>,
    file: Arc<dyn File>,
}

impl Named {
    pub fn open(disk: &dyn Disk, name: &str) -> Result<Named, StoreError> {
        Ok(Named { name: name.into(), file: disk.open(name).map_err(failed("open", name))? })
    }

    /// Returns once `contents` are on disk.
    pub fn create(disk: &dyn Disk, name: &str, contents: &[u8]) -> Result<(), StoreError> {
        let file = Named { name: name.into(), file: disk.create(name).map_err(failed("create", name))? };
        file.write(0, contents)?;
        file.sync()
    }

    pub fn size(&self) -> Result<u64, StoreError> {
        self.file.size().map_err(failed("measure", &self.name))
    }

    /// Reads into the start of `buffer`, which only ever grows so that it is not cleared for each read.
    pub fn read<'a>(&self, position: u64, len: u64, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], StoreError> {
        let len = len as usize;
        buffer.resize(buffer.len().max(len), 0);
        self.file.read_at(position, &mut buffer[..len]).map_err(failed("read", &self.name))?;
        Ok(&buffer[..len])
    }

    pub fn write(&self, position: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.file.write_at(position, bytes).map_err(failed("write", &self.name))
    }

    pub fn truncate(&self, size: u64) -> Result<(), StoreError> {
        self.file.truncate(size).map_err(failed("truncate", &self.name))
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.file.sync().map_err(failed("sync", &self.name))
    }

    pub fn damaged(&self, position: u64, cause: impl ToString) -> StoreError {
        StoreError::Damaged { file: self.name.to_string(), position, cause: cause.to_string() }
    }
}

#[derive(Clone)]
pub(crate) struct Day {
    pub date: Date,
    pub log: Named,
    pub side: Named,
}

#[derive(Default)]
pub(crate) struct Buffers {
    side: Vec<u8>,
    log: Vec<u8>,
}

impl Day {
    /// Also returns the sync mark.
    pub fn open(disk: &dyn Disk, date: Date) -> Result<(Day, u64), StoreError> {
        let day = Day { date, log: Named::open(disk, &log_name(date))?, side: Named::open(disk, &side_name(date))? };
        day.sync_mark().map(|mark| (day, mark))
    }

    pub fn sync_mark(&self) -> Result<u64, StoreError> {
        let mut header = [0; side::HEADER_BYTES];
        self.side.file.read_at(0, &mut header).map_err(failed("read the header of", &self.side.name))?;
        side::parse_header(&header).map_err(|cause| StoreError::Header { file: side_name(self.date), cause })
    }

    /// Sound records from `start`, up to byte `side_end` at most, and the place after them. Damage is an error only
    /// if it is in the first record, so that everything before it can be read.
    pub fn read<'a>(
        &self,
        start: Position,
        side_end: u64,
        buffers: &'a mut Buffers,
    ) -> Result<(Chunk<'a>, Position), StoreError> {
        if buffers.log.len() as u64 > 8 * LOG_READ_BYTES {
            *buffers = Buffers::default();
        }
        let available = side_end - start.side;
        let mut len = available.min(SIDE_READ_BYTES);
        let first = Record::len_at(self.side.read(start.side, len, &mut buffers.side)?).unwrap_or(0) as u64;
        if (len + 1..=available).contains(&first) {
            len = first;
            self.side.read(start.side, len, &mut buffers.side)?;
        }
        let side = &buffers.side[..len as usize];

        let (mut records, mut end) = (Reader::new(side), start);
        let mut messages: Vec<(Extent, Position)> = Vec::new();
        let mut log_len = 0;
        while !records.rest().is_empty() && log_len < LOG_READ_BYTES {
            let before = records.rest().len();
            let record = match Record::read(&mut records) {
                Ok(record) => record,
                Err(cause) if end == start => return Err(self.side.damaged(start.side, cause)),
                Err(_) => break,
            };
            if let Record::Message(extent, _) = record {
                messages.push((extent, end));
                log_len += u64::from(extent.len);
            }
            end = end.after(&record, before - records.rest().len());
        }

        let log_start = messages.first().map_or(0, |(extent, _)| extent.position);
        let present = if log_len == 0 { 0 } else { log_len.min(self.log.size()?.saturating_sub(log_start)) };
        let log = self.log.read(log_start, present, &mut buffers.log)?;
        let mut sound = 0;
        for (extent, before) in messages {
            let cause = match log.get(sound..sound + extent.len as usize) {
                Some(message) if side::checksum(message) == extent.checksum => {
                    sound += message.len();
                    continue;
                }
                Some(_) => "a message's checksum is wrong",
                None => "the file ends early",
            };
            if before == start {
                return Err(self.log.damaged(extent.position, cause));
            }
            end = before;
            break;
        }
        Ok((Chunk { start, side: &side[..(end.side - start.side) as usize], log: &log[..sound] }, end))
    }
}

//! One date's pair of files.

use std::io::{self, ErrorKind};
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

/// The date whose file of one kind has this name.
pub(crate) fn date_of(name: &str, name_of: fn(Date) -> String) -> Option<Date> {
    name.get(4..14)?.parse().ok().filter(|&date| name_of(date) == name)
}

/// The dates, in order, whose file of one kind is on the disk.
pub(crate) fn dates(disk: &dyn Disk, name_of: fn(Date) -> String) -> Result<Vec<Date>, StoreError> {
    let names = disk.list().map_err(failed("list", "the log folder"))?;
    let mut dates: Vec<Date> = names.iter().filter_map(|name| date_of(name, name_of)).collect();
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
        let side = Named::open(disk, &side_name(date))?;
        let log = Named::open(disk, &log_name(date)).map_err(|error| match error {
            StoreError::Io { file, cause, .. } if cause.kind() == ErrorKind::NotFound => StoreError::NoLog { file },
            error => error,
        })?;
        let day = Day { date, log, side };
        day.sync_mark().map(|mark| (day, mark))
    }

    /// Fails if either file has been deleted since it was opened.
    pub fn require_names(&self) -> Result<(), StoreError> {
        for Named { name, file } in [&self.log, &self.side] {
            if file.has_lost_its_name().map_err(failed("measure", name))? {
                return Err(failed("sync", name)(io::Error::other("it has been deleted")));
            }
        }
        Ok(())
    }

    fn header(&self) -> Result<[u8; side::HEADER_BYTES], StoreError> {
        let mut header = [0; side::HEADER_BYTES];
        match self.side.file.read_at(0, &mut header) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(self.side.damaged(0, "the file ends early")),
            read => read.map(|()| header).map_err(failed("read the header of", &self.side.name)),
        }
    }

    pub fn sync_mark(&self) -> Result<u64, StoreError> {
        side::parse_header(&self.header()?).map_err(|cause| StoreError::Header { file: side_name(self.date), cause })
    }

    pub fn is_repaired(&self) -> Result<bool, StoreError> {
        Ok(side::is_repaired(&self.header()?))
    }

    /// Where a place that may have been taken before a repair now lies, within `side_end`. Its count of messages is
    /// right unless the repair could not count some, and then an anchor gives it by its byte. Neither errs early.
    pub fn locate(&self, old: Position, side_end: u64) -> Result<Position, StoreError> {
        let (mut at, mut buffer) = (Position::start_of(self.date), Vec::new());
        let (mut found, mut anchor) = ((old.messages == 0).then_some(at), None);
        while at != old && at.messages <= old.messages && at.side < side_end {
            let (start, available) = (at, side_end - at.side);
            let first = Record::len_at(self.side.read(at.side, available.min(8), &mut buffer)?).unwrap_or(0) as u64;
            let bytes = self.side.read(at.side, available.min(first.max(LOG_READ_BYTES)), &mut buffer)?;
            let mut records = Reader::new(bytes);
            while at != old
                && let (before, Ok(record)) = (records.rest().len(), Record::read(&mut records))
            {
                at = at.after(&record, before - records.rest().len());
                if let Record::Anchor(was) = record {
                    anchor = Some((was, at.side));
                }
                if at.messages >= old.messages || anchor.is_some_and(|(was, is)| was + (at.side - is) >= old.side) {
                    found.get_or_insert(at);
                }
            }
            if at == start {
                return Err(self.side.damaged(at.side, "a record cannot be read"));
            }
        }
        Ok(found.filter(|_| at != old).unwrap_or(at))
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
            if let Some(extent) = record.extent() {
                messages.push((extent, end));
                log_len += u64::from(extent.len);
            }
            end = end.after(&record, before - records.rest().len());
        }

        let log_start = messages.first().map_or(0, |(extent, _)| extent.position);
        // A short read is tried at once, which spares each subscriber a system call for each message.
        let is_read = log_len <= LOG_READ_BYTES && self.log.read(log_start, log_len, &mut buffers.log).is_ok();
        let log = match is_read {
            true => &buffers.log[..log_len as usize],
            false => {
                self.log.read(log_start, log_len.min(self.log.size()?.saturating_sub(log_start)), &mut buffers.log)?
            }
        };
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

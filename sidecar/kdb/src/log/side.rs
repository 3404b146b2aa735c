//! The side file: what we need to know of each message and kdb+'s log has no room for. `docs/formats.md` has the bytes.

use std::io::Read;

use crate::ipc::{DecodeError, Reader, put_name};

/// Added to a log's name to give its side file's.
pub const SUFFIX: &str = ".side";
/// That of a file that a repair has written. Only it has lost messages and anchors.
pub const VERSION: u32 = 2;
const UNREPAIRED_VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"tickside";
/// Where the header says how much of the file is known to be on disk.
pub const SYNC_MARK_AT: u64 = 12;
pub const HEADER_BYTES: usize = 24;
/// A record's length and checksum.
pub const RECORD_PREFIX_BYTES: usize = 8;

pub fn header(synced: u64) -> Vec<u8> {
    [&MAGIC[..], &UNREPAIRED_VERSION.to_le_bytes(), &sync_mark(synced)].concat()
}

pub fn repaired_header(synced: u64) -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes(), &sync_mark(synced)].concat()
}

/// Whether its records may lie at other bytes than they were first written at.
pub fn is_repaired(header: &[u8; HEADER_BYTES]) -> bool {
    header[MAGIC.len()..].starts_with(&VERSION.to_le_bytes())
}

/// Says that the first `synced` bytes of the side file, and the messages they describe, are on disk.
pub fn sync_mark(synced: u64) -> Vec<u8> {
    let synced = synced.to_le_bytes();
    [&synced[..], &checksum(&synced).to_le_bytes()].concat()
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    #[error("it is not a TickStack side file")]
    Foreign,
    #[error("it has format version {0}, and this release reads version {VERSION}; run a newer release")]
    Newer(u32),
}

/// The sync mark. One that a power loss tore vouches for nothing.
pub fn parse_header(bytes: &[u8; HEADER_BYTES]) -> Result<u64, HeaderError> {
    let (version, mark) = bytes.strip_prefix(MAGIC).ok_or(HeaderError::Foreign)?.split_at(4);
    match bytemuck::pod_read_unaligned(version) {
        UNREPAIRED_VERSION | VERSION => {
            Ok(Some(bytemuck::pod_read_unaligned(&mark[..8])).filter(|&at| sync_mark(at) == mark).unwrap_or(0))
        }
        0 | 256.. => Err(HeaderError::Foreign),
        other => Err(HeaderError::Newer(other)),
    }
}

/// The checksum of each message of the log, for as far as its side file is sound.
pub fn checksums<R: Read>(mut file: R) -> impl Iterator<Item = u32> {
    let (mut header, mut record) = ([0; HEADER_BYTES], Vec::new());
    let is_ours = file.read_exact(&mut header).is_ok() && parse_header(&header).is_ok();
    let next = move || {
        loop {
            record.resize(RECORD_PREFIX_BYTES, 0);
            file.read_exact(&mut record).ok().filter(|()| is_ours)?;
            let body = Record::len_at(&record)? - RECORD_PREFIX_BYTES;
            file.by_ref().take(body as u64).read_to_end(&mut record).ok()?;
            if let Some(extent) = Record::read(&mut Reader::new(&record)).ok()?.extent() {
                return Some(extent.checksum);
            }
        }
    };
    std::iter::from_fn(next).fuse()
}

pub fn checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

/// A router's numbering of what it sends to one shard, by which a resend is recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// New each time a router starts.
    pub sender: u64,
    pub sequence: u64,
}

/// One connection's right to publish under a producer's name. A higher token fences every lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim<'a> {
    pub producer: &'a [u8],
    pub token: i64,
}

/// The rising arrival numbers of a message's rows: the first, then each gap as a LEB128 number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrivals<'a> {
    pub first: i64,
    pub last: i64,
    pub gaps: &'a [u8],
}

impl<'a> Arrivals<'a> {
    #[inline]
    pub fn put_gap(gaps: &mut Vec<u8>, mut gap: u64) {
        while gap >= 0x80 {
            gaps.push(gap as u8 | 0x80);
            gap >>= 7;
        }
        gaps.push(gap as u8);
    }

    /// Appends the gaps from `last` through `more`, and returns the last of them all.
    #[inline]
    pub fn put_gaps(gaps: &mut Vec<u8>, mut last: i64, more: impl ExactSizeIterator<Item = i64>) -> i64 {
        let (mut end, room) = (gaps.len(), 2 * more.len());
        gaps.resize(end + room, 0);
        for arrival in more {
            let gap = (arrival - std::mem::replace(&mut last, arrival)) as u64;
            if gap < 1 << 14 {
                // Whether it takes one byte or two cannot be predicted, so there is no branch on that.
                let is_long = u8::from(gap >= 0x80);
                gaps[end..end + 2].copy_from_slice(&[gap as u8 | is_long << 7, (gap >> 7) as u8]);
                end += 1 + usize::from(is_long);
            } else {
                let mut long = Vec::new();
                Arrivals::put_gap(&mut long, gap);
                gaps.resize(gaps.len() + long.len(), 0);
                gaps[end..end + long.len()].copy_from_slice(&long);
                end += long.len();
            }
        }
        gaps.truncate(end);
        last
    }

    pub fn count(&self) -> usize {
        1 + self.gaps.iter().filter(|&&byte| byte < 0x80).count()
    }

    pub fn iter(&self) -> impl Iterator<Item = i64> + use<'a> {
        let mut bytes = self.gaps.iter();
        std::iter::successors(Some(self.first), move |previous| {
            let (mut gap, mut shift) = (0i64, 0);
            loop {
                let byte = bytes.next()?;
                gap |= i64::from(byte & 0x7f).wrapping_shl(shift);
                if *byte < 0x80 {
                    return Some(previous.wrapping_add(gap));
                }
                shift += 7;
            }
        })
    }
}

/// What a feed said of a batch just before it sent it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Announcement {
    pub id: i64,
    /// A timestamp, by the feed's clock.
    pub sent: i64,
}

/// What a router says of a batch of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label<'a> {
    pub origin: Origin,
    /// For `.ts.upd`: under which claim, and the producer's own sequence number.
    pub produced: Option<(Claim<'a>, i64)>,
    /// The rows of a reference table have no `sym` to be sharded by.
    pub is_reference: bool,
    pub announced: Option<Announcement>,
    pub arrivals: Arrivals<'a>,
}

/// Where a message lies in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub position: u64,
    pub len: u32,
    pub checksum: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Message(Extent, Label<'a>),
    Claim(Origin, Claim<'a>),
    /// The tickerplant started, under this run number.
    Run(u64),
    /// Opens each file with what the tickerplant must remember of earlier dates.
    Checkpoint(&'a [u8]),
    /// A router changed its shard map. What it sent later comes after these places in the other shards' logs.
    Switch(Origin, &'a [u8]),
    /// The producers of a shard that was removed.
    Inheritance(&'a [u8]),
    /// A message with no rows, which a repair put in place of a damaged one so that the later keep their numbers.
    Lost(Extent),
    /// The next record lay at this byte before a repair that could not count the messages that it lost.
    Anchor(u64),
}

impl Extent {
    pub fn of(position: u64, message: &[u8]) -> Extent {
        Extent { position, len: message.len() as u32, checksum: checksum(message) }
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.position.to_le_bytes());
        out.extend_from_slice(bytemuck::bytes_of(&[self.len, self.checksum]));
    }

    #[inline]
    fn read(reader: &mut Reader) -> Result<Extent, DecodeError> {
        Ok(Extent { position: reader.fixed()?, len: reader.fixed()?, checksum: reader.fixed()? })
    }
}

impl Origin {
    pub fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(bytemuck::bytes_of(&[self.sender, self.sequence]));
    }

    pub fn read(reader: &mut Reader) -> Result<Origin, DecodeError> {
        Ok(Origin { sender: reader.fixed()?, sequence: reader.fixed()? })
    }
}

impl<'a> Claim<'a> {
    pub fn put(&self, out: &mut Vec<u8>) {
        put_name(out, self.producer);
        out.extend_from_slice(&self.token.to_le_bytes());
    }

    pub fn read(reader: &mut Reader<'a>) -> Result<Claim<'a>, DecodeError> {
        Ok(Claim { producer: reader.name()?, token: reader.fixed()? })
    }
}

impl<'a> Label<'a> {
    pub fn put(&self, out: &mut Vec<u8>) {
        self.origin.put(out);
        out.push(
            u8::from(self.produced.is_some())
                | u8::from(self.is_reference) << 1
                | u8::from(self.announced.is_some()) << 2,
        );
        if let Some((claim, sequence)) = self.produced {
            claim.put(out);
            out.extend_from_slice(&sequence.to_le_bytes());
        }
        if let Some(Announcement { id, sent }) = self.announced {
            out.extend_from_slice(bytemuck::bytes_of(&[id, sent]));
        }
        out.extend_from_slice(bytemuck::bytes_of(&[self.arrivals.first, self.arrivals.last]));
        out.extend_from_slice(&(self.arrivals.gaps.len() as u32).to_le_bytes());
        out.extend_from_slice(self.arrivals.gaps);
    }

    #[inline]
    pub fn read(reader: &mut Reader<'a>) -> Result<Label<'a>, DecodeError> {
        let (origin, flags) = (Origin::read(reader)?, reader.fixed::<u8>()?);
        let produced = if flags & 1 == 0 { None } else { Some((Claim::read(reader)?, reader.fixed()?)) };
        let announced =
            if flags & 4 == 0 { None } else { Some(Announcement { id: reader.fixed()?, sent: reader.fixed()? }) };
        let (first, last, gaps) = (reader.fixed()?, reader.fixed()?, reader.fixed::<u32>()?);
        let arrivals = Arrivals { first, last, gaps: reader.take(gaps as usize)? };
        Ok(Label { origin, produced, is_reference: flags & 2 != 0, announced, arrivals })
    }
}

impl<'a> Record<'a> {
    /// `None` for the kinds that have no message in the log.
    #[inline]
    pub fn extent(&self) -> Option<Extent> {
        if let Record::Message(extent, _) | Record::Lost(extent) = self { Some(*extent) } else { None }
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&[0; RECORD_PREFIX_BYTES]);
        match self {
            Record::Message(extent, label) => {
                out.push(1);
                extent.put(out);
                label.put(out);
            }
            Record::Claim(origin, claim) => {
                out.push(2);
                origin.put(out);
                claim.put(out);
            }
            Record::Run(run) => {
                out.push(3);
                out.extend_from_slice(&run.to_le_bytes());
            }
            Record::Checkpoint(state) => {
                out.push(4);
                out.extend_from_slice(state);
            }
            Record::Switch(origin, places) => {
                out.push(5);
                origin.put(out);
                out.extend_from_slice(places);
            }
            Record::Inheritance(producers) => {
                out.push(6);
                out.extend_from_slice(producers);
            }
            Record::Lost(extent) => {
                out.push(7);
                extent.put(out);
            }
            Record::Anchor(byte) => {
                out.push(8);
                out.extend_from_slice(&byte.to_le_bytes());
            }
        }
        let (prefix, body) = out[start..].split_at_mut(RECORD_PREFIX_BYTES);
        prefix.copy_from_slice(bytemuck::bytes_of(&[body.len() as u32, checksum(body)]));
    }

    /// The length of the record that `bytes` starts with, if they hold its prefix.
    pub fn len_at(bytes: &[u8]) -> Option<usize> {
        bytes.first_chunk().map(|len| RECORD_PREFIX_BYTES + u32::from_le_bytes(*len) as usize)
    }

    /// Reads a record and checks its checksum.
    pub fn read(reader: &mut Reader<'a>) -> Result<Record<'a>, DecodeError> {
        let expected = reader.clone().fixed::<[u32; 2]>()?[1];
        Record::read_if(reader, |body| checksum(body) == expected)
    }

    /// Reads a record that has been checked before.
    #[inline]
    pub fn read_trusted(reader: &mut Reader<'a>) -> Result<Record<'a>, DecodeError> {
        Record::read_if(reader, |_| true)
    }

    #[inline]
    fn read_if(reader: &mut Reader<'a>, sound: impl FnOnce(&[u8]) -> bool) -> Result<Record<'a>, DecodeError> {
        let [len, _] = reader.fixed::<[u32; 2]>()?;
        let body = reader.take(len as usize)?;
        if !sound(body) {
            return Err(DecodeError::Malformed("record: its checksum is wrong"));
        }
        let mut body = Reader::new(body);
        Ok(match body.fixed::<u8>()? {
            1 => Record::Message(Extent::read(&mut body)?, Label::read(&mut body)?),
            2 => Record::Claim(Origin::read(&mut body)?, Claim::read(&mut body)?),
            3 => Record::Run(body.fixed()?),
            4 => Record::Checkpoint(body.rest()),
            5 => Record::Switch(Origin::read(&mut body)?, body.rest()),
            6 => Record::Inheritance(body.rest()),
            7 => Record::Lost(Extent::read(&mut body)?),
            8 => Record::Anchor(body.fixed()?),
            _ => return Err(DecodeError::Malformed("record: its kind is unknown")),
        })
    }
}

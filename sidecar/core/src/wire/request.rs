//! What one role asks of another, and the short answers.

use tickstack_kdb::Date;
use tickstack_kdb::ipc::{DecodeError, MessageKind, Reader};

use super::{UNKNOWN, Watermark, open_packet, put_packet};
use crate::{Filter, Offset, Scope};

/// Leads every request, so that roles of releases that cannot understand each other say so.
const VERSION: u8 = 1;

/// The sync message that another role opens with.
#[derive(Debug, PartialEq)]
pub enum Request<'a> {
    /// To a tickerplant: answer with an [`End`].
    End,
    /// To a tickerplant: answer with an [`End`], then take [`super::Write`]s and give [`super::Receipt`]s.
    Write,
    /// To a tickerplant: stream [`super::Event`]s with a subscriber's frames.
    Follow { from: Start, filter: Filter, synced_only: bool },
    /// To a tickerplant: stream [`super::Event`]s from as much of the log before `from` as still stands.
    Resume { from: Option<Offset>, flow: Flow },
    /// To a tickerplant: answer with its [`LogDates`].
    LogDates,
    /// To a tickerplant: answer in the same form with the closed dates that had rows.
    DatesWithRows,
    /// To a tickerplant: pass this on, and answer with an [`End`].
    Broadcast(Watermark),
    /// To a tickerplant: answer with an [`End`], then stream the latest [`Watermark`] and each that follows.
    Watermarks,
    /// To an hdb: answer with its [`History`].
    History,
    /// To an rdb, idb or hdb: answer a serialised part of a query from its share of the scope's rows. An empty one asks
    /// only whether it could. `open` is the stack's open date.
    Query { scope: Scope, open: Date, query: &'a [u8] },
    /// To the same: answer with its [`crate::Cut`], after waiting a little for one with a higher serial number than `after`.
    Cut { after: u64 },
    /// To an hdb: open every file of a partition, and signal if that fails.
    Check(Date),
    /// To shard 0's tickerplant: take over a removed shard's producers, and answer with an [`End`] once they are on disk.
    Inherit(&'a [u8]),
    /// To a wdb: a [`super::Call`].
    Change(&'a [u8]),
    /// To shard 0's idb or hdb: answer, as a wdb would, with the revision that its volume has this instant.
    Revision,
    /// To shard 0's idb: answer with a [`ReferenceFile`]. The caller has the one of stamp `known`.
    Reference { table: &'a [u8], known: u64 },
    /// To shard 0's rdb: answer with a list of tables, the rows logged to a reference table between two offsets.
    Upserts { table: &'a [u8], from: Offset, end: Offset },
    /// To an rdb: answer with the announced batches that have reached it.
    Batches,
    /// To shard 0's hdb: answer a serialised request for mounted history.
    Mounted(&'a [u8]),
}

/// Where a subscriber's stream opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    At(Offset),
    /// At the first log of this date or later: for a replay, or on a shard that joined after the subscription.
    Since(Date),
}

impl Start {
    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        out.push(matches!(self, Start::At(_)).into());
        match self {
            Start::At(offset) => offset.put(out),
            Start::Since(date) => out.extend_from_slice(&date.0.to_le_bytes()),
        }
    }

    pub(crate) fn read(reader: &mut Reader) -> Result<Start, DecodeError> {
        Ok(match reader.fixed::<u8>()? {
            1 => Start::At(Offset::read(reader)?),
            _ => Start::Since(Date(reader.fixed()?)),
        })
    }
}

impl<'a> Request<'a> {
    pub fn frame(&self) -> Vec<u8> {
        let mut frame = Vec::new();
        put_packet(&mut frame, MessageKind::Sync, |out| match self {
            Request::End => out.extend_from_slice(&[VERSION, 1]),
            Request::Write => out.extend_from_slice(&[VERSION, 2]),
            Request::Follow { from, filter, synced_only } => {
                out.extend_from_slice(&[VERSION, if *synced_only { 22 } else { 3 }]);
                from.put(out);
                filter.put(out);
            }
            Request::Resume { from, flow } => {
                out.extend_from_slice(&[VERSION, 5, from.is_some().into(), *flow as u8]);
                from.iter().for_each(|from| from.put(out));
            }
            Request::LogDates => out.extend_from_slice(&[VERSION, 7]),
            Request::DatesWithRows => out.extend_from_slice(&[VERSION, 11]),
            Request::Broadcast(watermark) => {
                out.extend_from_slice(&[VERSION, 20]);
                watermark.put(out);
            }
            Request::Watermarks => out.extend_from_slice(&[VERSION, 21]),
            Request::History => out.extend_from_slice(&[VERSION, 6]),
            Request::Query { scope, open, query } => {
                out.extend_from_slice(&[VERSION, 4]);
                scope.put(out);
                out.extend_from_slice(&open.0.to_le_bytes());
                out.extend_from_slice(query);
            }
            Request::Cut { after } => out.extend([VERSION, 8].into_iter().chain(after.to_le_bytes())),
            Request::Check(date) => out.extend([VERSION, 9].into_iter().chain(date.0.to_le_bytes())),
            Request::Inherit(producers) => out.extend([VERSION, 10].iter().chain(*producers)),
            Request::Change(call) => out.extend([VERSION, 12].iter().chain(*call)),
            Request::Mounted(request) => out.extend([VERSION, 16].iter().chain(*request)),
            Request::Batches => out.extend_from_slice(&[VERSION, 30]),
            Request::Revision => out.extend_from_slice(&[VERSION, 13]),
            Request::Reference { table, known } => {
                out.extend([VERSION, 14].iter().chain(&known.to_le_bytes()).chain(*table))
            }
            Request::Upserts { table, from, end } => {
                out.extend_from_slice(&[VERSION, 15]);
                [from, end].iter().for_each(|offset| offset.put(out));
                out.extend_from_slice(table);
            }
        });
        frame
    }

    pub fn read(body: &'a [u8]) -> Result<Request<'a>, DecodeError> {
        let mut reader = open_packet(body)?;
        Ok(match reader.fixed::<[u8; 2]>()? {
            [VERSION, 1] => Request::End,
            [VERSION, 2] => Request::Write,
            [VERSION, code @ (3 | 22)] => Request::Follow {
                from: Start::read(&mut reader)?,
                filter: Filter::read(&mut reader)?,
                synced_only: code == 22,
            },
            [VERSION, 20] => Request::Broadcast(Watermark::read(&mut reader)?),
            [VERSION, 21] => Request::Watermarks,
            [VERSION, 5] => {
                let [from, flow]: [u8; 2] = reader.fixed()?;
                let from = (from == 1).then(|| Offset::read(&mut reader)).transpose()?;
                Request::Resume {
                    from,
                    flow: *[Flow::AtOnce, Flow::Synced, Flow::Paced].get(usize::from(flow)).ok_or(UNKNOWN)?,
                }
            }
            [VERSION, 6] => Request::History,
            [VERSION, 30] => Request::Batches,
            [VERSION, 7] => Request::LogDates,
            [VERSION, 4] => {
                Request::Query { scope: Scope::read(&mut reader)?, open: Date(reader.fixed()?), query: reader.rest() }
            }
            [VERSION, 8] => Request::Cut { after: reader.fixed()? },
            [VERSION, 9] => Request::Check(Date(reader.fixed()?)),
            [VERSION, 11] => Request::DatesWithRows,
            [VERSION, 10] => Request::Inherit(reader.rest()),
            [VERSION, 12] => Request::Change(reader.rest()),
            [VERSION, 13] => Request::Revision,
            [VERSION, 14] => Request::Reference { known: reader.fixed()?, table: reader.rest() },
            [VERSION, 15] => Request::Upserts {
                from: Offset::read(&mut reader)?,
                end: Offset::read(&mut reader)?,
                table: reader.rest(),
            },
            [VERSION, 16] => Request::Mounted(reader.rest()),
            _ => return Err(DecodeError::Malformed("request, perhaps from a newer release")),
        })
    }
}

/// How far a tickerplant has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub offset: Offset,
    pub highest_arrival: i64,
}

impl End {
    pub fn put_frame(&self, out: &mut Vec<u8>) {
        put_packet(out, MessageKind::Response, |out| {
            self.offset.put(out);
            out.extend_from_slice(&self.highest_arrival.to_le_bytes());
        });
    }

    pub fn read(body: &[u8]) -> Result<End, DecodeError> {
        let mut reader = open_packet(body)?;
        Ok(End { offset: Offset::read(&mut reader)?, highest_arrival: reader.fixed()? })
    }
}

/// What is written down of a reference table.
pub struct ReferenceFile<'a> {
    /// It holds at least the upserts before this.
    pub from: Offset,
    pub stamp: u64,
    /// Empty if there is no file, or the caller has it.
    pub contents: &'a [u8],
}

impl<'a> ReferenceFile<'a> {
    pub fn frame(&self) -> Vec<u8> {
        let mut frame = Vec::new();
        put_packet(&mut frame, MessageKind::Response, |out| {
            self.from.put(out);
            out.extend_from_slice(&self.stamp.to_le_bytes());
            out.extend_from_slice(self.contents);
        });
        frame
    }

    pub fn read(body: &'a [u8]) -> Result<ReferenceFile<'a>, DecodeError> {
        let mut reader = open_packet(body)?;
        Ok(ReferenceFile { from: Offset::read(&mut reader)?, stamp: reader.fixed()?, contents: reader.rest() })
    }
}

/// The dates that a tickerplant has logs of, oldest first. The last is the open one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogDates(pub Vec<Date>);

impl LogDates {
    pub fn put_frame(&self, out: &mut Vec<u8>) {
        put_packet(out, MessageKind::Response, |out| out.extend(self.0.iter().flat_map(|date| date.0.to_le_bytes())));
    }

    pub fn read(body: &[u8]) -> Result<LogDates, DecodeError> {
        let (dates, []) = open_packet(body)?.rest().as_chunks() else { return Err(UNKNOWN) };
        Ok(LogDates(dates.iter().map(|&date| Date(i32::from_le_bytes(date))).collect()))
    }
}

/// How far a shard's closed dates have reached its hdb.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// The last closed date that the hdb serves.
    pub served_through: Option<Date>,
    /// The last date up to which every partition was readable.
    pub readable_through: Option<Date>,
    /// The oldest that retention has left.
    pub first: Option<Date>,
}

impl History {
    pub fn put_frame(&self, out: &mut Vec<u8>) {
        put_packet(out, MessageKind::Response, |out| {
            for date in [self.served_through, self.readable_through, self.first] {
                out.push(date.is_some().into());
                date.iter().for_each(|date| out.extend_from_slice(&date.0.to_le_bytes()));
            }
        });
    }

    pub fn read(body: &[u8]) -> Result<History, DecodeError> {
        let mut reader = open_packet(body)?;
        let mut date = || (reader.fixed::<u8>()? == 1).then(|| reader.fixed().map(Date)).transpose();
        Ok(History { served_through: date()?, readable_through: date()?, first: date()? })
    }
}

/// When a follower is sent a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    AtOnce,
    /// Once no power loss can take it back.
    Synced,
    /// With others that come within a moment, or as soon as a query needs it.
    Paced,
}

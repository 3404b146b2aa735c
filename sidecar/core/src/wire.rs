//! What roles say to each other. Each message is a kdb+ IPC frame holding a byte vector, so that rows pass from
//! socket to log to socket without being decoded.

use foldhash::HashMap;
use tickstack_kdb::ipc::{DecodeError, HEADER_BYTES, MessageKind, Reader, Shape, put_frame, put_list_header, put_name};
use tickstack_kdb::log::side::{Claim, Label, Origin};
use tickstack_kdb::{Date, Kind, Symbol};
use tickstack_store::{Chunk, Position};

use crate::offset::{put_position, read_position};
use crate::{Filter, Offset, Place, Runs, Scope};

/// Leads every request, so that roles of releases that cannot understand each other say so.
const VERSION: u8 = 1;
const VECTOR_HEADER_BYTES: usize = 6;
const UNKNOWN: DecodeError = DecodeError::Malformed("message between roles");

/// A producer's highest sequence number for each symbol.
pub type Marks = HashMap<Symbol, i64>;

/// A symbol that has moved has a mark on more than one shard.
pub(crate) fn raise_marks(marks: &mut Marks, others: Marks) {
    for (sym, sequence) in others {
        let mark = marks.entry(sym).or_insert(sequence);
        *mark = sequence.max(*mark);
    }
}

pub(crate) fn put_marks(out: &mut Vec<u8>, marks: &Marks) {
    out.extend_from_slice(&(marks.len() as u32).to_le_bytes());
    for (sym, sequence) in marks {
        put_name(out, sym);
        out.extend_from_slice(&sequence.to_le_bytes());
    }
}

pub(crate) fn read_marks(reader: &mut Reader) -> Result<Marks, DecodeError> {
    (0..reader.fixed::<u32>()?).map(|_| Ok((Symbol::new(reader.name()?), reader.fixed()?))).collect()
}

/// Appends what `contents` writes, after its length.
#[inline]
pub(crate) fn put_sized(out: &mut Vec<u8>, contents: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    contents(out);
    let len = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&len.to_le_bytes());
}

#[inline]
fn read_sized<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8], DecodeError> {
    let len: u32 = reader.fixed()?;
    reader.take(len as usize)
}

pub(crate) fn put_packet(out: &mut Vec<u8>, kind: MessageKind, contents: impl FnOnce(&mut Vec<u8>)) {
    let body = |out: &mut Vec<u8>| {
        out.extend_from_slice(&[Kind::Byte as u8, 0]);
        put_sized(out, contents);
    };
    put_frame(out, kind, body).expect("the limit on a batch keeps packets within a frame");
}

pub(crate) fn open_packet(body: &[u8]) -> Result<Reader<'_>, DecodeError> {
    let mut reader = Reader::new(body);
    match reader.shape()? {
        Shape::Vector(Kind::Byte, _, len) if len == reader.rest().len() => Ok(reader),
        _ => Err(UNKNOWN),
    }
}

/// The sync message that another role opens with.
#[derive(Debug, PartialEq)]
pub enum Request<'a> {
    /// To a tickerplant: answer with an [`End`].
    End,
    /// To a tickerplant: answer with an [`End`], then take [`Write`]s and give [`Receipt`]s.
    Write,
    /// To a tickerplant: stream [`Event`]s with a subscriber's frames.
    Follow { from: Start, filter: Filter },
    /// To a tickerplant: stream [`Event`]s from as much of the log before `from` as still stands.
    Resume { from: Option<Offset>, synced_only: bool },
    /// To a tickerplant: answer with its [`LogDates`].
    LogDates,
    /// To a tickerplant: answer in the same form with the closed dates that had rows.
    DatesWithRows,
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
}

/// Where a subscriber's stream opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    At(Offset),
    /// On a shard that joined after the subscription. Any earlier logs are from before it was last removed.
    Since(Date),
}

impl<'a> Request<'a> {
    pub fn frame(&self) -> Vec<u8> {
        let mut frame = Vec::new();
        put_packet(&mut frame, MessageKind::Sync, |out| match self {
            Request::End => out.extend_from_slice(&[VERSION, 1]),
            Request::Write => out.extend_from_slice(&[VERSION, 2]),
            Request::Follow { from, filter } => {
                out.extend_from_slice(&[VERSION, 3, matches!(from, Start::At(_)).into()]);
                match from {
                    Start::At(offset) => offset.put(out),
                    Start::Since(date) => out.extend_from_slice(&date.0.to_le_bytes()),
                }
                filter.put(out);
            }
            Request::Resume { from, synced_only } => {
                out.extend_from_slice(&[VERSION, 5, from.is_some().into(), (*synced_only).into()]);
                from.iter().for_each(|from| from.put(out));
            }
            Request::LogDates => out.extend_from_slice(&[VERSION, 7]),
            Request::DatesWithRows => out.extend_from_slice(&[VERSION, 11]),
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
        });
        frame
    }

    pub fn read(body: &'a [u8]) -> Result<Request<'a>, DecodeError> {
        let mut reader = open_packet(body)?;
        Ok(match reader.fixed::<[u8; 2]>()? {
            [VERSION, 1] => Request::End,
            [VERSION, 2] => Request::Write,
            [VERSION, 3] => {
                let from = match reader.fixed::<u8>()? {
                    1 => Start::At(Offset::read(&mut reader)?),
                    _ => Start::Since(Date(reader.fixed()?)),
                };
                Request::Follow { from, filter: Filter::read(&mut reader)? }
            }
            [VERSION, 5] => {
                let [from, synced_only]: [u8; 2] = reader.fixed()?;
                let from = (from == 1).then(|| Offset::read(&mut reader)).transpose()?;
                Request::Resume { from, synced_only: synced_only == 1 }
            }
            [VERSION, 6] => Request::History,
            [VERSION, 7] => Request::LogDates,
            [VERSION, 4] => {
                Request::Query { scope: Scope::read(&mut reader)?, open: Date(reader.fixed()?), query: reader.rest() }
            }
            [VERSION, 8] => Request::Cut { after: reader.fixed()? },
            [VERSION, 9] => Request::Check(Date(reader.fixed()?)),
            [VERSION, 11] => Request::DatesWithRows,
            [VERSION, 10] => Request::Inherit(reader.rest()),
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

/// All that one socket read brought a router for one shard.
pub struct Write<'a> {
    /// The sender's open date.
    pub date: Date,
    /// A client is waiting, so sync now.
    pub urgent: bool,
    items: Reader<'a>,
}

pub enum Item<'a> {
    /// A log message.
    Rows(Label<'a>, &'a [u8]),
    Claim(Origin, Claim<'a>),
    /// For each shard, a [`Place`] after all that the router sent it by its earlier shard map.
    Switch(Origin, &'a [u8]),
}

impl<'a> Write<'a> {
    /// Left free at the start of a buffer of items, so that [`Write::seal`] need not copy them.
    pub(crate) const PREFIX_BYTES: usize = HEADER_BYTES + VECTOR_HEADER_BYTES + 5;

    pub(crate) fn put_rows(out: &mut Vec<u8>, label: Label, message: impl FnOnce(&mut Vec<u8>)) {
        out.push(1);
        label.put(out);
        put_sized(out, message);
    }

    pub(crate) fn put_claim(out: &mut Vec<u8>, origin: Origin, claim: Claim) {
        out.push(2);
        origin.put(out);
        claim.put(out);
    }

    pub(crate) fn put_switch(out: &mut Vec<u8>, origin: Origin, places: &[Place]) {
        out.push(3);
        origin.put(out);
        put_sized(out, |out| places.iter().for_each(|place| place.put(out)));
    }

    /// Fills in the prefix, making `frame` ready to send.
    pub(crate) fn seal(frame: &mut [u8], date: Date, urgent: bool) {
        let mut prefix = Vec::with_capacity(Write::PREFIX_BYTES);
        prefix.extend_from_slice(&[1, MessageKind::Async as u8, 0, 0]);
        prefix.extend_from_slice(&(frame.len() as u32).to_le_bytes());
        put_list_header(&mut prefix, Some(Kind::Byte), frame.len() - HEADER_BYTES - VECTOR_HEADER_BYTES);
        prefix.extend_from_slice(&date.0.to_le_bytes());
        prefix.push(urgent.into());
        frame[..Write::PREFIX_BYTES].copy_from_slice(&prefix);
    }

    pub fn read(body: &'a [u8]) -> Result<Write<'a>, DecodeError> {
        let mut items = open_packet(body)?;
        Ok(Write { date: Date(items.fixed()?), urgent: items.fixed::<u8>()? == 1, items })
    }

    #[inline]
    pub fn next_item(&mut self) -> Result<Option<Item<'a>>, DecodeError> {
        let reader = &mut self.items;
        match reader.fixed::<u8>().ok() {
            None => Ok(None),
            Some(1) => Ok(Some(Item::Rows(Label::read(reader)?, read_sized(reader)?))),
            Some(2) => Ok(Some(Item::Claim(Origin::read(reader)?, Claim::read(reader)?))),
            Some(3) => Ok(Some(Item::Switch(Origin::read(reader)?, read_sized(reader)?))),
            Some(_) => Err(UNKNOWN),
        }
    }
}

/// A tickerplant's word to a router. What it says of an item comes before the confirmation that covers the item.
#[derive(Clone, Debug, PartialEq)]
pub enum Receipt {
    /// Every item sent on this connection, up to `sequence`, is dealt with for good, and lies before `stored`; and
    /// `date` is open.
    Confirmed { sequence: u64, stored: Place, date: Date },
    /// The producer is now held by `holder`: by `token` itself, unless a higher one came first.
    Claimed { sequence: u64, token: i64, holder: i64, highest_arrival: i64, marks: Marks },
    /// Rows under `token` were dropped, because a higher one holds their producer.
    Fenced { token: i64 },
}

impl Receipt {
    pub fn put_frame(&self, out: &mut Vec<u8>) {
        put_packet(out, MessageKind::Async, |out| match self {
            Receipt::Confirmed { sequence, stored, date } => {
                out.push(1);
                out.extend_from_slice(&sequence.to_le_bytes());
                stored.put(out);
                out.extend_from_slice(&date.0.to_le_bytes());
            }
            Receipt::Claimed { sequence, token, holder, highest_arrival, marks } => {
                out.push(2);
                out.extend_from_slice(&sequence.to_le_bytes());
                out.extend_from_slice(&token.to_le_bytes());
                out.extend_from_slice(&holder.to_le_bytes());
                out.extend_from_slice(&highest_arrival.to_le_bytes());
                put_marks(out, marks);
            }
            Receipt::Fenced { token } => {
                out.push(3);
                out.extend_from_slice(&token.to_le_bytes());
            }
        });
    }

    pub fn read(body: &[u8]) -> Result<Receipt, DecodeError> {
        let reader = &mut open_packet(body)?;
        Ok(match reader.fixed::<u8>()? {
            1 => Receipt::Confirmed {
                sequence: reader.fixed()?,
                stored: Place::read(reader)?,
                date: Date(reader.fixed()?),
            },
            2 => Receipt::Claimed {
                sequence: reader.fixed()?,
                token: reader.fixed()?,
                holder: reader.fixed()?,
                highest_arrival: reader.fixed()?,
                marks: read_marks(reader)?,
            },
            3 => Receipt::Fenced { token: reader.fixed()? },
            _ => return Err(UNKNOWN),
        })
    }
}

/// A step of a tickerplant's stream to a follower.
#[derive(Debug)]
pub enum Event<'a> {
    /// Opens the stream. `afresh` says that the offset asked for is gone. `at` is then the first log's start; or,
    /// after [`Request::Resume`], the nearest place that still stands.
    Start {
        at: Position,
        afresh: bool,
        end: Position,
        runs: Runs,
    },
    Entries {
        chunk: Chunk<'a>,
        next: Position,
    },
    /// Frames for a subscriber, which may be none. What follows them comes after `then_after`, a [`Place`] for each shard.
    Pushes {
        frames: &'a [u8],
        next: Position,
        then_after: &'a [u8],
    },
    /// The date is over, and this one follows.
    NextDate(Date),
}

impl<'a> Event<'a> {
    /// The follower's offset after this event, given the one before.
    pub fn advance(&self, before: Option<Offset>) -> Option<Offset> {
        let position = match self {
            Event::Start { at, runs, .. } => return Some(Offset { run: runs.current(), position: *at }),
            Event::Entries { next, .. } | Event::Pushes { next, .. } => *next,
            Event::NextDate(date) => Position::start_of(*date),
        };
        before.map(|before| Offset { position, ..before })
    }

    pub fn put_frame(&self, out: &mut Vec<u8>) {
        put_packet(out, MessageKind::Async, |out| match self {
            Event::Start { at, afresh, end, runs } => {
                out.extend_from_slice(&[1, (*afresh).into()]);
                put_position(out, *at);
                put_position(out, *end);
                runs.put(out);
            }
            Event::Entries { chunk, next } => {
                out.push(2);
                put_position(out, *next);
                put_position(out, chunk.start);
                put_sized(out, |out| out.extend_from_slice(chunk.side));
                out.extend_from_slice(chunk.log);
            }
            Event::Pushes { frames, next, then_after } => {
                out.push(3);
                put_position(out, *next);
                put_sized(out, |out| out.extend_from_slice(then_after));
                out.extend_from_slice(frames);
            }
            Event::NextDate(date) => {
                out.push(4);
                out.extend_from_slice(&date.0.to_le_bytes());
            }
        });
    }

    pub fn read(body: &'a [u8]) -> Result<Event<'a>, DecodeError> {
        let reader = &mut open_packet(body)?;
        Ok(match reader.fixed::<u8>()? {
            1 => Event::Start {
                afresh: reader.fixed::<u8>()? == 1,
                at: read_position(reader)?,
                end: read_position(reader)?,
                runs: Runs::read(reader)?,
            },
            2 => Event::Entries {
                next: read_position(reader)?,
                chunk: Chunk { start: read_position(reader)?, side: read_sized(reader)?, log: reader.rest() },
            },
            3 => Event::Pushes { next: read_position(reader)?, then_after: read_sized(reader)?, frames: reader.rest() },
            4 => Event::NextDate(Date(reader.fixed()?)),
            _ => return Err(UNKNOWN),
        })
    }
}

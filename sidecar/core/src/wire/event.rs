//! What a tickerplant streams to those who follow its logs.

use tickstack_kdb::Date;
use tickstack_kdb::ipc::{DecodeError, MessageKind};
use tickstack_store::{Chunk, Position};

use super::{UNKNOWN, open_packet, put_packet, put_sized, read_sized};
use crate::offset::{put_position, read_position};
use crate::{Offset, Runs};

const AFRESH: u8 = 1;
const REPAIRED: u8 = 2;

/// A step of a tickerplant's stream to a follower.
#[derive(Debug)]
pub enum Event<'a> {
    /// Opens the stream. `afresh` says that the offset asked for is gone. `at` is then the first log's start; or,
    /// after [`super::Request::Resume`], the nearest place that still stands.
    Start {
        at: Position,
        afresh: bool,
        /// The offset stands, but a repair may have taken rows from the log before it. Only after `Resume`.
        repaired: bool,
        end: Position,
        runs: Runs,
    },
    Entries {
        chunk: Chunk<'a>,
        next: Position,
    },
    /// Frames for a subscriber, which may be none. What follows them comes after `then_after`, a [`crate::Place`] for each shard.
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
            Event::Start { at, afresh, repaired, end, runs } => {
                out.extend_from_slice(&[
                    1,
                    if *afresh {
                        AFRESH
                    } else if *repaired {
                        REPAIRED
                    } else {
                        0
                    },
                ]);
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
                open_pushes(out, *next, then_after);
                out.extend_from_slice(frames);
            }
            Event::NextDate(date) => {
                out.push(4);
                out.extend_from_slice(&date.0.to_le_bytes());
            }
        });
    }

    /// The frame of [`Event::Pushes`], whose `frames` are written in place. After an error `out` is as it was.
    pub fn put_pushes(
        out: &mut Vec<u8>,
        next: Position,
        then_after: &[u8],
        frames: impl FnOnce(&mut Vec<u8>) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        let (start, mut outcome) = (out.len(), Ok(()));
        put_packet(out, MessageKind::Async, |out| {
            open_pushes(out, next, then_after);
            outcome = frames(out);
        });
        outcome.inspect_err(|_| out.truncate(start))
    }

    pub fn read(body: &'a [u8]) -> Result<Event<'a>, DecodeError> {
        let reader = &mut open_packet(body)?;
        Ok(match reader.fixed::<u8>()? {
            1 => {
                let standing = reader.fixed::<u8>()?;
                Event::Start {
                    afresh: standing == AFRESH,
                    repaired: standing == REPAIRED,
                    at: read_position(reader)?,
                    end: read_position(reader)?,
                    runs: Runs::read(reader)?,
                }
            }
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

fn open_pushes(out: &mut Vec<u8>, next: Position, then_after: &[u8]) {
    out.push(3);
    put_position(out, next);
    put_sized(out, |out| out.extend_from_slice(then_after));
}

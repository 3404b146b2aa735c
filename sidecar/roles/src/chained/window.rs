//! The latest stretch of one shard's logs, in memory.

use std::collections::VecDeque;

use tickstack_core::wire::Event;
use tickstack_core::{Filter, Offset, Position, Schema};
use tickstack_kdb::Date;
use tickstack_kdb::ipc::DecodeError;
use tickstack_store::Chunk;

/// What a subscriber that is behind reads at once, so that it holds up no other.
const STEP_BYTES: usize = 512 << 10;

/// Holds one run of the tickerplant, with no gap.
#[derive(Default)]
pub struct Window {
    /// `None` until it has been heard from.
    span: Option<(Position, Offset)>,
    /// The body of each [`Event`], and the place after it.
    events: VecDeque<(Box<[u8]>, Position)>,
    bytes: usize,
}

pub enum Reading {
    Moved(Offset),
    CaughtUp,
    /// The place is older than the window, or of another run.
    Uncovered,
}

impl Window {
    pub fn date(&self) -> Option<Date> {
        self.span.map(|(_, end)| end.position.date)
    }

    /// Whether it has, or will have, all that follows `at`.
    pub fn covers(&self, at: Offset) -> bool {
        self.span.is_some_and(|(start, end)| at.run == end.run && at.position >= start)
    }

    /// Takes the stream's next event, and lets go of the oldest beyond `limit` bytes.
    pub fn add(&mut self, body: &[u8], limit: usize) {
        let before = self.span.map(|(_, end)| end);
        let event = Event::read(body).expect("the stream has read it");
        let Some(end) = event.advance(before).filter(|&end| Some(end) != before) else { return };
        let (Some((mut start, _)), false) = (self.span, matches!(event, Event::Start { .. })) else {
            return *self = Window { span: Some((end.position, end)), ..Window::default() };
        };
        self.events.push_back((body.into(), end.position));
        self.bytes += body.len();
        // The newest stays, or one large message would send every subscriber to the log.
        while self.bytes > limit
            && self.events.len() > 1
            && let Some((oldest, after)) = self.events.pop_front()
        {
            (self.bytes, start) = (self.bytes - oldest.len(), after);
        }
        self.span = Some((start, end));
    }

    /// Appends the frame of a subscriber's next event, as the tickerplant would make it.
    pub fn put_event(
        &self,
        out: &mut Vec<u8>,
        at: Offset,
        filter: &Filter,
        schema: &Schema,
    ) -> Result<Reading, DecodeError> {
        if !self.covers(at) {
            return Ok(Reading::Uncovered);
        }
        let (mut frames, mut next, mut then_after, mut read) = (Vec::new(), at.position, &[][..], 0);
        for (body, after) in self.events.range(self.events.partition_point(|(_, after)| *after <= at.position)..) {
            let Event::Entries { chunk, .. } = Event::read(body)? else {
                if next > at.position {
                    break;
                }
                Event::NextDate(after.date).put_frame(out);
                return Ok(Reading::Moved(Offset { position: *after, ..at }));
            };
            let rest = rest_of(chunk, next)?;
            filter.put_pushes(&mut frames, schema, rest)?;
            let switch = Filter::stop(rest);
            ((next, then_after), read) = (switch.unwrap_or((*after, &[])), read + body.len());
            if switch.is_some() || read >= STEP_BYTES {
                break;
            }
        }
        if next == at.position {
            return Ok(Reading::CaughtUp);
        }
        Event::Pushes { frames: &frames, next, then_after }.put_frame(out);
        Ok(Reading::Moved(Offset { position: next, ..at }))
    }
}

/// The records of `chunk` from `start` on.
fn rest_of(chunk: Chunk, start: Position) -> Result<Chunk, DecodeError> {
    let (mut records, mut at, mut skipped) = (chunk.records(), chunk.start, 0);
    while at < start
        && let Some(entry) = records.next()
    {
        let (_, message, after) = entry?;
        (at, skipped) = (after, skipped + message.len());
    }
    Ok(Chunk { start: at, side: &chunk.side[(at.side - chunk.start.side) as usize..], log: &chunk.log[skipped..] })
}

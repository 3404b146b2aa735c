//! A follower's connection to its tickerplant, which goes on where it was after either is cut off.

use std::collections::VecDeque;
use std::io::ErrorKind;

use tickstack_core::tickerplant::{Cursor, TickerplantError};
use tickstack_core::wire::Event;
use tickstack_core::{Offset, Position};
use tickstack_kdb::ipc::HEADER_BYTES;
use tickstack_store::StoreError;

use crate::Violation;
use crate::tickerplant::TickerplantProcess;

const MAX_IN_FLIGHT: usize = 2;

pub struct Stream {
    /// After the last event sent.
    from: Option<Offset>,
    cursor: Option<Cursor>,
    /// The bodies of events. They can arrive after their tickerplant has died.
    pub in_flight: VecDeque<Vec<u8>>,
}

impl Stream {
    pub fn new(from: Option<Offset>) -> Stream {
        Stream { from, cursor: None, in_flight: VecDeque::new() }
    }

    pub fn disconnect(&mut self) {
        self.cursor = None;
    }

    /// Connects if need be, or sends the next event. `limit` says how far a cursor at some place may read.
    pub fn send(
        &mut self,
        tickerplant: &mut TickerplantProcess,
        limit: impl FnOnce(&TickerplantProcess, Position) -> Position,
    ) -> Result<(), Violation> {
        let Some(end) = tickerplant.end().filter(|_| self.in_flight.len() < MAX_IN_FLIGHT) else { return Ok(()) };
        let mut frame = Vec::new();
        match self.cursor.as_mut().filter(|cursor| cursor.run() == end.offset.run) {
            Some(cursor) => match cursor.put_event(&mut frame, limit(tickerplant, cursor.position())) {
                // Retention does not wait for an rdb.
                Err(TickerplantError::Store(StoreError::Io { cause, .. })) if cause.kind() == ErrorKind::NotFound => {
                    self.disconnect()
                }
                read => read?,
            },
            None => {
                let Some((cursor, start)) = tickerplant.resume(self.from)? else { return Ok(()) };
                start.put_frame(&mut frame);
                self.cursor = Some(cursor);
            }
        }
        if let Some(body) = frame.get(HEADER_BYTES..) {
            self.from = Event::read(body)?.advance(self.from);
            self.in_flight.push_back(body.into());
        }
        Ok(())
    }
}

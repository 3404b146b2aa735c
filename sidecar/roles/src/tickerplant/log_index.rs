//! Counts that few subscribers ask for. They are read from the log when they do, so that writing it pays nothing.

use std::ops::ControlFlow;
use std::sync::Mutex;

use tickstack_core::wire::Event;
use tickstack_core::{Offset, Position};
use tickstack_kdb::Symbol;
use tickstack_kdb::ipc::HEADER_BYTES;
use tickstack_kdb::log::Update;
use tickstack_kdb::log::side::Record;
use tickstack_q::{Error, Result};

use super::Shared;
use crate::lock;
use crate::subscribe::{LogIndex, RowCounts};

/// How far the rows of a date have been counted. No part of the log is read for it twice.
#[derive(Default)]
pub struct Tally(Mutex<Option<(Position, RowCounts)>>);

impl LogIndex for Shared {
    fn rows_before(&self, end: Offset) -> Result<RowCounts> {
        let mut tally = lock(&self.tally.0);
        tally.take_if(|(at, _)| at.date != end.position.date);
        let (at, counts) = tally.get_or_insert_with(|| (Position::start_of(end.position.date), RowCounts::new()));
        self.read_messages(*at, end, |table, rows, after| {
            add(counts, table, rows);
            *at = after;
            ControlFlow::Continue(())
        })?;
        // A later request may have got here first.
        let mut counts = counts.clone();
        self.read_messages(end.position, Offset { position: *at, ..end }, |table, rows, _| {
            add(&mut counts, table, -rows);
            ControlFlow::Continue(())
        })?;
        Ok(counts)
    }

    fn offset_after(&self, messages: u64, end: Offset) -> Result<Offset> {
        let mut position = Position::start_of(end.position.date);
        self.read_messages(position, end, |_, _, after| {
            position = after;
            if after.messages < messages { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(Offset { position, ..end })
    }
}

impl Shared {
    /// Gives `visit` each message's table, its count of rows, and the place after it.
    fn read_messages(
        &self,
        from: Position,
        end: Offset,
        mut visit: impl FnMut(&[u8], i64, Position) -> ControlFlow<()>,
    ) -> Result<()> {
        if from >= end.position {
            return Ok(());
        }
        let (mut cursor, _) = lock(&self.core).resume(Some(Offset { position: from, ..end })).map_err(Error::signal)?;
        let mut frame = Vec::new();
        while cursor.position() < end.position {
            tickstack_q::budget::spend(frame.len())?;
            frame.clear();
            cursor.put_event(&mut frame, end.position).map_err(Error::signal)?;
            let event = Event::read(&frame[HEADER_BYTES..]).map_err(Error::signal)?;
            let Event::Entries { chunk, .. } = event else { continue };
            for entry in chunk.records() {
                let (record, message, after) = entry.map_err(Error::signal)?;
                let (table, rows) = match record {
                    Record::Message(_, label) => {
                        (Update::parse(message).map_err(Error::signal)?.table, label.arrivals.count() as i64)
                    }
                    Record::Lost(_) => (&[][..], 0),
                    _ => continue,
                };
                if visit(table, rows, after).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

fn add(counts: &mut RowCounts, table: &[u8], rows: i64) {
    match counts.get_mut(table) {
        Some(count) => *count += rows,
        None if rows == 0 => {}
        None => _ = counts.insert(Symbol::new(table), rows),
    }
}

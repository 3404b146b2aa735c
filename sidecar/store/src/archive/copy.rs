//! A column of many segments, copied into one piece once queries have shown that it is worth it.
//!
//! Most symbols have a few rows in each segment, and each such stretch costs a trip to memory. Copying is put off until
//! reading stretches has cost as much as the copy will, so a query that is run once never pays for one. A flush makes a
//! new partition, which starts without copies.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use memmap2::{Mmap, MmapMut};
use tickstack_kdb::file::Shape;
use tickstack_kdb::{Buffer, Data, Kind, Value, Vector, match_data};

use super::Room;
use super::columns::BATCH_ROWS;
use super::sequence::Sequence;
use super::stretch::Column;
use crate::StoreError;

/// Copying this many rows costs about as much as finding a stretch.
const ROWS_PER_STRETCH: usize = 32;

pub(super) struct Copied {
    column: Column,
    /// What reading without a copy has cost so far, in stretches.
    spent: AtomicUsize,
    /// A mapping of its own goes back to the system at once, and counts against no query's memory.
    copy: OnceLock<(Kind, Arc<Mmap>)>,
    room: Room,
}

impl Copied {
    pub fn new(column: Column, room: &Room) -> Copied {
        Copied { column, spent: AtomicUsize::new(0), copy: OnceLock::new(), room: room.clone() }
    }

    pub fn shape(&self) -> Shape {
        self.column.shape
    }

    /// As [`Column::read`], for rows of `sequence`.
    pub fn read(&self, sequence: &Sequence, spans: &[Range<usize>]) -> Result<Value, StoreError> {
        if let Some((kind, copy)) = self.copy.get() {
            let empty = Vector::empty(*kind);
            let data: Data = match_data!(empty.data(), like => pick(like, copy, spans).into(), _ => unreachable!());
            return Ok(Value::vector(*kind, data));
        }
        let stretches = sequence.locate(spans);
        let cost = sequence.stretches.len() + sequence.rows() / ROWS_PER_STRETCH;
        // From a copy, one span would be lent as it lies.
        let avoidable_rows = if let ([span], [_, _, ..]) = (spans, &stretches[..]) { span.len() } else { 0 };
        let spent = stretches.len() + avoidable_rows / ROWS_PER_STRETCH;
        let before = self.spent.fetch_add(spent, Ordering::Relaxed);
        // Only the reader that crosses the line copies. Others go on reading stretches meanwhile.
        if self.column.files.len() > 1 && before <= cost && before + spent > cost {
            self.make(sequence)?;
        }
        self.column.read(&stretches)
    }

    /// Whether all of its rows can be read with no copying.
    pub fn is_in_one_piece(&self) -> bool {
        let is_plain = matches!(self.shape(), Shape::Plain(kind) if kind != Kind::Boolean);
        is_plain
            && (self.copy.get().is_some() || matches!(&self.column.files[..], [Some(file)] if !file.is_compressed()))
    }

    fn make(&self, sequence: &Sequence) -> Result<(), StoreError> {
        let kind = match self.column.shape {
            Shape::Plain(kind) => kind,
            Shape::Enumerated => Kind::Long,
            Shape::Nested(_) => return Ok(()),
        };
        let width = kind.width().expect("symbols are positions");
        let bytes = sequence.rows() * width;
        if !self.room.take(bytes) {
            // Other copies may have gone by the time that it is due again.
            self.spent.store(0, Ordering::Relaxed);
            return Ok(());
        }
        let fill = || {
            let Ok(mut copy) = MmapMut::map_anon(bytes) else { return Ok(None) };
            // Huge pages make it quicker both to fill and to scan.
            #[cfg(target_os = "linux")]
            let _ = copy.advise(memmap2::Advice::HugePage);
            for (start, room) in (0..).step_by(BATCH_ROWS).zip(copy.chunks_mut(BATCH_ROWS * width)) {
                let rows = self.column.read(&sequence.locate(&[Range { start, end: start + room.len() / width }]))?;
                room.copy_from_slice(rows.as_vector().and_then(|rows| rows.data().bytes()).unwrap_or_default());
            }
            Ok(copy.make_read_only().ok())
        };
        let filled = fill().map(|copy| copy.is_some_and(|copy| self.copy.set((kind, Arc::new(copy))).is_ok()));
        if !matches!(filled, Ok(true)) {
            self.room.give_back(bytes);
        }
        filled.map(drop)
    }
}

impl Drop for Copied {
    fn drop(&mut self) {
        self.copy.get().into_iter().for_each(|(_, copy)| self.room.give_back(copy.len()));
    }
}

fn pick<T: Pod>(_like: &[T], copy: &Arc<Mmap>, spans: &[Range<usize>]) -> Buffer<T> {
    let all = Buffer::<T>::mapped(copy.clone(), 0..copy.len()).expect("a mapping starts on a page");
    if let [span] = spans {
        return all.slice(span.clone());
    }
    let mut items = Vec::with_capacity(spans.iter().map(Range::len).sum());
    spans.iter().for_each(|span| items.extend_from_slice(&all[span.clone()]));
    items.into()
}

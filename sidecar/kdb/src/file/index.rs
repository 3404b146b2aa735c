//! The index that follows the items of an enumerated column with `u#`, `p#` or `g#`.
//!
//! Its first part is the distinct items, or keys, with room to grow and then a hash table of them. Under `u#` the
//! items are themselves the keys, and that is all. `p#` adds each run's first row. `g#` adds where each group starts
//! in a last part, which holds the row numbers by key.

use std::io;
use std::slice;

use foldhash::HashMap;

use super::header::{self, ENUMERATED, Header, VECTOR_HEADER_BYTES};
use super::input::Cursor;
use super::output::Output;
use super::{Fault, Sink, damaged, invalid};
use crate::{Attribute, Buffer, Kind};

/// Unused bytes before the index, and before its hash table. The old layout has neither.
const GAP: [u8; 8] = [0; 8];
const FREE_SLOT: i64 = -1;

/// Reads a `p#` index: the keys, and the first rows followed by the number of rows.
pub(super) fn runs(file: &mut Cursor, column: &Header, is_old: bool) -> Result<(Buffer<i64>, Buffer<i64>), Fault> {
    let (gap, key_bytes, least_room) = if is_old { (0, 4, 2) } else { (GAP.len(), 8, 1) };
    let keys_at = column.end().next_multiple_of(8) + gap + VECTOR_HEADER_BYTES;
    let count = file.number::<u64>(keys_at - 8)? as usize;
    if count > column.rows {
        return Err(damaged("its p# index has more runs than it has rows"));
    }
    let keys = file.positions(keys_at, slice::from_ref(&(0..count)), is_old)?;

    let room = count.next_power_of_two().max(least_room);
    let starts_at = keys_at + room * key_bytes + gap + 2 * room * size_of::<i64>() + VECTOR_HEADER_BYTES;
    let stated_starts = file.number::<u64>(starts_at - 8)? as usize;
    let starts = file.items::<i64>(starts_at, count + 1)?;
    let covers = (stated_starts, starts[0], starts[count]) == (count + 1, 0, column.rows as i64);
    if covers && starts.is_sorted_by(|earlier, later| earlier < later) {
        Ok((keys, starts))
    } else {
        Err(damaged("its p# index does not match its rows"))
    }
}

/// Builds an index as the rows go by.
pub(super) struct IndexWriter {
    attribute: Attribute,
    rows: usize,
    /// In order of first appearance.
    keys: Vec<i64>,
    places: HashMap<i64, usize>,
    /// Only for `p#`.
    first_rows: Vec<i64>,
    /// Only for `g#`: each key's rows.
    groups: Vec<Vec<i64>>,
}

impl IndexWriter {
    /// `None` if the attribute has no index.
    pub fn new(attribute: Attribute) -> Option<IndexWriter> {
        matches!(attribute, Attribute::Unique | Attribute::Parted | Attribute::Grouped).then(|| IndexWriter {
            attribute,
            rows: 0,
            keys: Vec::new(),
            places: HashMap::default(),
            first_rows: Vec::new(),
            groups: Vec::new(),
        })
    }

    pub fn append(&mut self, positions: &[i64]) -> io::Result<()> {
        for run in positions.chunk_by(i64::eq) {
            let (key, rows) = (run[0], self.rows as i64..(self.rows + run.len()) as i64);
            let place = *self.places.entry(key).or_insert(self.keys.len());
            let is_new = place == self.keys.len();
            self.keys.extend(is_new.then_some(key));
            match self.attribute {
                Attribute::Grouped if is_new => self.groups.push(rows.collect()),
                Attribute::Grouped => self.groups[place].extend(rows),
                Attribute::Parted if place == self.keys.len() - 1 => {
                    self.first_rows.extend(is_new.then_some(rows.start))
                }
                Attribute::Unique if is_new && run.len() == 1 => {}
                _ => {
                    let (name, row) = (self.attribute.name(), self.rows + usize::from(is_new));
                    return Err(invalid(format!("{name}# does not hold: symbol {key} comes again at row {row}")));
                }
            }
            self.rows += run.len();
        }
        Ok(())
    }

    /// Writes the index right after the column's items.
    pub fn finish<S: Sink>(mut self, file: &mut Output<S>) -> io::Result<()> {
        let after_keys = after_keys(&self.keys);
        if self.attribute == Attribute::Unique {
            return file.write(bytemuck::cast_slice(&after_keys));
        }
        let is_grouped = self.attribute == Attribute::Grouped;
        let size = size_class(self.keys.len() + after_keys.len());
        file.write(&GAP)?;
        file.write(&header::vector([size, 0], ENUMERATED, Attribute::Unique, is_grouped.into(), self.keys.len()))?;
        file.write(bytemuck::cast_slice(&self.keys))?;
        file.write(bytemuck::cast_slice(&after_keys))?;
        if !is_grouped {
            self.first_rows.push(self.rows as i64);
            return write_longs(file, &[self.first_rows]);
        }
        let mut starts = vec![0];
        self.groups.iter().for_each(|group| starts.push(starts[starts.len() - 1] + group.len() as i64));
        write_longs(file, &[starts])?;
        write_longs(file, &self.groups)
    }
}

/// Room for keys up to a power of two, a gap, and a hash table of twice that many slots.
fn after_keys(keys: &[i64]) -> Vec<i64> {
    let room = keys.len().next_power_of_two();
    let mut slots = vec![FREE_SLOT; 2 * room];
    for (place, key) in keys.iter().enumerate() {
        let mut slot = (key.wrapping_mul(2_654_435_761) >> 11) as usize % slots.len();
        while slots[slot] != FREE_SLOT {
            slot = (slot + 1) % slots.len();
        }
        slots[slot] = place as i64;
    }
    [vec![0; room - keys.len() + GAP.len() / size_of::<i64>()], slots].concat()
}

/// One vector of all the `pieces`.
fn write_longs<S: Sink>(file: &mut Output<S>, pieces: &[Vec<i64>]) -> io::Result<()> {
    let count = pieces.iter().map(Vec::len).sum();
    file.write(&header::vector([size_class(count), 0], Kind::Long as u8, Attribute::None, 0, count))?;
    pieces.iter().try_for_each(|piece| file.write(bytemuck::cast_slice(piece)))
}

/// kdb+ would keep a vector of this many longs in 2^(class + 4) bytes.
fn size_class(longs: usize) -> u8 {
    ((VECTOR_HEADER_BYTES + longs * size_of::<i64>()).next_power_of_two().ilog2() - 4) as u8
}

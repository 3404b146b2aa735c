//! Writes the `#` and `##` files of a nested column.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::header::{self, ENUMERATED, PAGE, VECTOR_HEADER_BYTES};
use super::heap::{LONG_FORM, OFFSET_BITS, SHORT_BIAS};
use super::output::Output;
use super::{Compression, Sink, invalid, names_file};
use crate::{Atom, Attribute, Data, Domain, Kind, List, Value, Vector};

/// A vector of fewer bytes takes the short form. kdb+ is known to use it for 80, and not for 160.
const SHORT_BYTES: usize = 128;
/// Set in the entry of an atom, a short vector or symbols: whatever kdb+ cannot use where it lies.
const NEEDS_DECODING: u64 = 1 << OFFSET_BITS;

pub(super) struct HeapWriter<S> {
    kind: Kind,
    heap: Output<S>,
    /// Only a column of symbols has one.
    sym_file: Option<S>,
    names: Arc<Domain>,
}

impl<S: Sink> HeapWriter<S> {
    pub fn create(
        kind: Kind,
        compression: Compression,
        mut create: impl FnMut(&str) -> io::Result<S>,
    ) -> io::Result<Self> {
        let mut heap = Output::new(create("#")?, compression)?;
        heap.write(&header::heap())?;
        let sym_file = (kind == Kind::Symbol).then(|| create("##")).transpose()?;
        Ok(HeapWriter { kind, heap, sym_file, names: Arc::default() })
    }

    /// Writes each row to the heap, and its entry to `column`.
    pub fn append(&mut self, rows: &List, column: &mut Output<S>) -> io::Result<()> {
        if let Some((items, bounds)) = rows.as_flat().filter(|(items, _)| items.kind() == self.kind) {
            return bounds
                .windows(2)
                .try_for_each(|row| column.write(&self.vector(items, row[0]..row[1])?.to_le_bytes()));
        }
        rows.iter().try_for_each(|row| {
            let entry = match &row {
                Value::Vector(vector) if vector.kind() == self.kind => self.vector(vector, 0..vector.len())?,
                Value::Atom(atom) if atom.kind() == self.kind => self.atom(atom)?,
                Value::List(list) if list.is_empty() => self.vector(&Vector::empty(self.kind), 0..0)?,
                _ => {
                    return Err(invalid(format!("a row of type {} among {} lists", row.type_code(), self.kind.name())));
                }
            };
            column.write(&entry.to_le_bytes())
        })
    }

    pub fn finish(self) -> io::Result<impl Iterator<Item = S>> {
        if let Some(sym_file) = &self.sym_file {
            sym_file.write_at(0, &names_file(self.names.names()))?;
        }
        Ok([self.heap.finish()?].into_iter().chain(self.sym_file))
    }

    fn offset(&self) -> u64 {
        self.heap.position() - PAGE as u64
    }

    fn atom(&mut self, atom: &Atom) -> io::Result<u64> {
        let entry = self.offset() | NEEDS_DECODING;
        self.heap.write(&[SHORT_BIAS - self.kind as u8])?;
        match atom {
            Atom::Symbol(name) => self.heap.write(&self.names.intern(name).to_le_bytes())?,
            _ => self.heap.write(atom.bytes())?,
        }
        Ok(entry)
    }

    #[inline]
    fn vector(&mut self, items: &Vector, row: Range<usize>) -> io::Result<u64> {
        let width = self.kind.width().unwrap_or(size_of::<u32>());
        let is_short = row.len() * width < SHORT_BYTES;
        let entry = if is_short { self.open_short(row.len())? } else { self.open_long(row.len())? };
        match items.data() {
            Data::Symbols(symbols) => row.into_iter().try_for_each(|item| {
                let position = u64::from(self.names.intern(symbols.get(item))).to_le_bytes();
                self.heap.write(if is_short { &position[..width] } else { &position })
            })?,
            fixed => self.heap.write(&fixed.bytes().unwrap_or_default()[row.start * width..row.end * width])?,
        }
        Ok(entry)
    }

    fn open_short(&mut self, count: usize) -> io::Result<u64> {
        let entry = self.offset() | NEEDS_DECODING;
        self.heap.write(&[SHORT_BIAS + self.kind as u8, count as u8]).map(|()| entry)
    }

    fn open_long(&mut self, count: usize) -> io::Result<u64> {
        let offset = self.offset().next_multiple_of(VECTOR_HEADER_BYTES as u64);
        self.heap.write(&[0; VECTOR_HEADER_BYTES][..(offset - self.offset()) as usize])?;
        let (code, flags) = if self.kind == Kind::Symbol { (ENUMERATED, NEEDS_DECODING) } else { (self.kind as u8, 0) };
        self.heap.write(&header::vector([LONG_FORM, 0], code, Attribute::None, 1, count)).map(|()| offset | flags)
    }
}

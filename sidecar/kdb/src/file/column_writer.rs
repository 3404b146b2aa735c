//! Writes one column of a splayed table in the current layout, as its rows arrive.

use std::io;

use super::heap_writer::HeapWriter;
use super::index::IndexWriter;
use super::output::Output;
use super::{Compression, Shape, Sink, header, invalid};
use crate::{Attribute, Data, Kind, Value};

/// Holds a block for each file, an index's keys, and a nested column's own symbols. Only `u#` and `g#`, whose indexes
/// are as long as the column, hold anything for each row.
pub struct ColumnWriter<S: Sink> {
    shape: Shape,
    file: Output<S>,
    index: Option<IndexWriter>,
    heap: Option<HeapWriter<S>>,
    rows: usize,
    /// `None` once an append has failed, since part of it may have been written.
    written: Option<usize>,
}

impl<S: Sink> ColumnWriter<S> {
    /// `create` is asked for "", then "#" for a nested column, then "##" if that holds symbols. An enumerated column
    /// names the domain `sym`.
    ///
    /// `s#` is taken on trust. The other attributes are only for an enumerated column, and are checked.
    pub fn create(
        shape: Shape,
        rows: usize,
        attribute: Attribute,
        compression: Compression,
        mut create: impl FnMut(&str) -> io::Result<S>,
    ) -> io::Result<Self> {
        let index = IndexWriter::new(attribute);
        let header = match shape {
            Shape::Enumerated => header::enumerated(attribute, rows),
            _ if index.is_some() => return Err(invalid(format!("{}# needs an enumerated column", attribute.name()))),
            Shape::Plain(Kind::Symbol) => return Err(invalid("a column of symbols must be enumerated")),
            Shape::Plain(kind) => header::plain(kind, attribute, rows),
            Shape::Nested(_) => header::nested(attribute, rows),
        };
        let mut file = Output::new(create("")?, compression)?;
        file.write(&header)?;
        let heap =
            if let Shape::Nested(kind) = shape { Some(HeapWriter::create(kind, compression, create)?) } else { None };
        Ok(ColumnWriter { shape, file, index, heap, rows, written: Some(0) })
    }

    /// Takes rows in the form that [`super::ColumnFile::read`] gives. A nested row is a vector or an atom of the
    /// column's kind, or an empty list, which is stored as an empty vector. After an error, nothing more is taken.
    pub fn append(&mut self, rows: &Value) -> io::Result<()> {
        let written = self.written.take().ok_or_else(failed_earlier)? + rows.count();
        if written > self.rows {
            return Err(self.miscounted(written));
        }
        match (self.shape, rows, &mut self.heap) {
            (Shape::Plain(kind), Value::Vector(vector), _) if vector.kind() == kind => {
                self.file.write(vector.data().bytes().unwrap_or_default())?;
            }
            (Shape::Enumerated, Value::Vector(vector), _)
                if let (Kind::Long, Data::I64(positions)) = (vector.kind(), vector.data()) =>
            {
                self.index.iter_mut().try_for_each(|index| index.append(positions))?;
                self.file.write(bytemuck::cast_slice(positions))?;
            }
            (_, Value::List(list), Some(heap)) => heap.append(list, &mut self.file)?,
            _ => {
                return Err(invalid(format!(
                    "rows of type {} for a column that is {:?}",
                    rows.type_code(),
                    self.shape
                )));
            }
        }
        self.written = Some(written);
        Ok(())
    }

    /// Fails unless exactly the promised rows came. Returns the sinks, not yet synced, in the order of their creation.
    pub fn finish(mut self) -> io::Result<Vec<S>> {
        let written = self.written.ok_or_else(failed_earlier)?;
        if written != self.rows {
            return Err(self.miscounted(written));
        }
        if let Some(index) = self.index {
            index.finish(&mut self.file)?;
        }
        let mut sinks = vec![self.file.finish()?];
        if let Some(heap) = self.heap {
            sinks.extend(heap.finish()?);
        }
        Ok(sinks)
    }

    fn miscounted(&self, written: usize) -> io::Error {
        invalid(format!("{written} rows came for a column of {}", self.rows))
    }
}

fn failed_earlier() -> io::Error {
    invalid("an earlier write to the column failed")
}

//! Reading a column from stretches of its files.

use std::ops::Range;
use std::sync::Arc;

use tickstack_kdb::file::{ColumnFile, Shape};
use tickstack_kdb::{Data, Domain, Kind, List, Value, Vector, match_data};

use super::columns::nulls;
use crate::StoreError;

/// Neighbouring rows of one source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stretch {
    pub source: u32,
    pub start: u32,
    pub len: u32,
}

impl Stretch {
    pub fn rows(self) -> Range<usize> {
        self.start as usize..(self.start + self.len) as usize
    }

    /// Some of its rows, counted from its first.
    pub fn part(self, rows: Range<u32>) -> Stretch {
        Stretch { start: self.start + rows.start, len: rows.end - rows.start, ..self }
    }

    /// Joins it to the last of `stretches` if it carries on from there.
    pub fn push_onto(self, stretches: &mut Vec<Stretch>) {
        match stretches.last_mut() {
            Some(last) if (last.source, last.start + last.len) == (self.source, self.start) => last.len += self.len,
            _ => stretches.push(self),
        }
    }
}

/// One column's file in each source that has it.
pub(super) struct Column {
    pub shape: Shape,
    pub files: Vec<Option<Arc<ColumnFile>>>,
    pub names: Arc<Domain>,
}

impl Column {
    /// The rows of `stretches`, end to end. Symbols come as positions in the sym file.
    pub fn read(&self, stretches: &[Stretch]) -> Result<Value, StoreError> {
        let mut by_source = stretches.chunk_by(|one, next| one.source == next.source);
        let kind = match self.shape {
            _ if by_source.clone().nth(1).is_none() => return self.read_one_source(stretches),
            Shape::Plain(kind) => kind,
            Shape::Enumerated => Kind::Long,
            Shape::Nested(kind) => {
                let mut rows = List::flat(kind);
                by_source.try_for_each(|stretches| {
                    let Value::List(more) = self.read_one_source(stretches)? else { unreachable!("it is nested") };
                    rows.append(&more);
                    Ok::<_, StoreError>(())
                })?;
                return Ok(rows.into());
            }
        };
        let empty = Vector::empty(kind);
        let data: Data = match_data!(empty.data(), like => self.copy(like, stretches)?.into(), _ => unreachable!());
        Ok(Value::vector(kind, data))
    }

    fn read_one_source(&self, stretches: &[Stretch]) -> Result<Value, StoreError> {
        match stretches.first().and_then(|first| self.files[first.source as usize].as_ref()) {
            Some(file) => Ok(file.read(&stretches.iter().map(|stretch| stretch.rows()).collect::<Vec<_>>())?),
            None => Ok(nulls(self.shape, count(stretches), &self.names)),
        }
    }

    /// Stretches of many segments are often short, so each is one copy straight from its mapping.
    fn copy<T: bytemuck::Pod>(&self, _like: &[T], stretches: &[Stretch]) -> Result<Vec<T>, StoreError> {
        let mut items = Vec::with_capacity(count(stretches));
        for &stretch in stretches {
            match self.files[stretch.source as usize].as_ref().and_then(|file| file.items::<T>()) {
                // With no call between them, many rows' trips to memory overlap.
                Some(all) if stretch.len == 1 => items.push(all[stretch.start as usize]),
                Some(all) => items.extend_from_slice(&all[stretch.rows()]),
                None => {
                    let read = self.read_one_source(&[stretch])?;
                    let bytes = read.as_vector().and_then(|vector| vector.data().bytes()).unwrap_or_default();
                    items.extend_from_slice(bytemuck::cast_slice(bytes));
                }
            }
        }
        if self.shape == Shape::Plain(Kind::Boolean) {
            bytemuck::cast_slice_mut::<T, u8>(&mut items).iter_mut().for_each(|flag| *flag = (*flag).min(1));
        }
        Ok(items)
    }
}

pub(super) fn count(stretches: &[Stretch]) -> usize {
    stretches.iter().map(|stretch| stretch.len as usize).sum()
}

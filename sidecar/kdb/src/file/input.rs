//! Reads any part of a file's plain bytes, expanding only the blocks that hold it.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::slice;

use bytemuck::Pod;

use super::container::Container;
use super::{Contents, Fault, damaged};
use crate::{Buffer, Data, Kind, Vector, match_data};

/// A read takes room for up to this many times a file's stored size at once, and for any more as it is filled.
const BELIEVED_RATIO: usize = 64;
const STEP_BYTES: usize = 1 << 20;

pub(super) struct Input {
    stored: Contents,
    container: Option<Container>,
}

impl Input {
    pub fn new(stored: Contents) -> Result<Input, Fault> {
        Ok(Input { container: Container::parse(&stored)?, stored })
    }

    pub fn open(path: &Path) -> Result<Input, Fault> {
        Input::new(Contents::map(&File::open(path)?)?)
    }

    /// In plain bytes, as is every position here.
    #[inline]
    pub fn len(&self) -> usize {
        self.container.as_ref().map_or(self.stored.len(), |container| container.plain_bytes)
    }

    /// `None` if it is compressed.
    #[inline]
    pub fn plain(&self) -> Option<&[u8]> {
        self.container.is_none().then(|| &self.stored[..])
    }

    pub fn whole(&self) -> Result<Cow<'_, [u8]>, Fault> {
        if let Some(plain) = self.plain() {
            return Ok(plain.into());
        }
        let mut plain = Vec::new();
        self.cursor().append(0, 0..self.len(), &mut plain)?;
        Ok(plain.into())
    }

    /// The bytes of some `items` of an array at byte `start`, checked to be in the file.
    #[inline]
    pub fn span(&self, start: usize, items: Range<usize>, width: usize) -> Result<Range<usize>, Fault> {
        let end = items.end.checked_mul(width).and_then(|len| len.checked_add(start)).filter(|&end| end <= self.len());
        let end = end.ok_or_else(|| damaged("it is shorter than its contents say"))?;
        Ok(start + items.start * width..end)
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { input: self, block: Vec::new(), block_start: 0 }
    }
}

/// Keeps the block that it last expanded, so that reads in order expand each block once.
pub(super) struct Cursor<'a> {
    pub input: &'a Input,
    block: Vec<u8>,
    block_start: usize,
}

impl Cursor<'_> {
    pub fn number<T: Pod>(&mut self, at: usize) -> Result<T, Fault> {
        let mut number = T::zeroed();
        self.copy(self.input.span(at, 0..1, size_of::<T>())?.start, bytemuck::bytes_of_mut(&mut number))?;
        Ok(number)
    }

    /// Adds to `out` some `items` of the array at byte `start`.
    #[inline]
    pub fn append<T: Pod>(&mut self, start: usize, items: Range<usize>, out: &mut Vec<T>) -> Result<(), Fault> {
        let mut span = self.input.span(start, items, size_of::<T>())?;
        if self.input.container.is_none()
            && let Ok(aligned) = bytemuck::try_cast_slice(&self.input.stored[span.clone()])
        {
            out.extend_from_slice(aligned);
            return Ok(());
        }
        // In steps, so that memory follows what the blocks expand to, and not what the file claims.
        while !span.is_empty() {
            let (filled, count) = (out.len(), span.len().min(STEP_BYTES) / size_of::<T>());
            reserve(out, count)?;
            out.resize(filled + count, T::zeroed());
            self.copy(span.start, bytemuck::cast_slice_mut(&mut out[filled..]))?;
            span.start += count * size_of::<T>();
        }
        Ok(())
    }

    /// The first `count` items of the array at byte `start`.
    pub fn items<T: Pod>(&mut self, start: usize, count: usize) -> Result<Buffer<T>, Fault> {
        self.gather(start, slice::from_ref(&(0..count)))
    }

    /// Ranges of the array at byte `start`, end to end: in place where they can be, and otherwise copied.
    pub fn gather<T: Pod>(&mut self, start: usize, ranges: &[Range<usize>]) -> Result<Buffer<T>, Fault> {
        if let ([range], None) = (ranges, &self.input.container)
            && let Some(items) = self.input.stored.in_place(self.input.span(start, range.clone(), size_of::<T>())?)
        {
            return Ok(items);
        }
        // Checked first, so that no memory is sized by a count that the file cannot hold.
        self.input.span(start, 0..ranges.iter().map(|range| range.end).max().unwrap_or(0), size_of::<T>())?;
        let mut items = Vec::new();
        let believed = self.input.stored.len().saturating_mul(BELIEVED_RATIO) / size_of::<T>();
        reserve(&mut items, ranges.iter().map(Range::len).fold(0, usize::saturating_add).min(believed))?;
        ranges.iter().try_for_each(|range| self.append(start, range.clone(), &mut items))?;
        Ok(items.into())
    }

    /// As [`Cursor::gather`], for items of any fixed-width kind.
    pub fn vector(&mut self, kind: Kind, start: usize, ranges: &[Range<usize>]) -> Result<Vector, Fault> {
        let mut data = Vector::empty(kind).into_data();
        match_data!(&mut data, items => *items = self.gather(start, ranges)?, _ => return Err(Fault::Foreign));
        Ok(stored_vector(kind, data))
    }

    /// As [`Cursor::gather`], for positions in a sym file. They come as longs even if they are stored as ints.
    pub fn positions(&mut self, start: usize, ranges: &[Range<usize>], are_ints: bool) -> Result<Buffer<i64>, Fault> {
        if !are_ints {
            return self.gather(start, ranges);
        }
        let widen = |&position: &i32| if position == i32::MIN { i64::MIN } else { position.into() };
        Ok(self.gather(start, ranges)?.iter().map(widen).collect())
    }

    /// Fills `out` from byte `at`. The caller has checked the span.
    #[inline]
    fn copy(&mut self, mut at: usize, mut out: &mut [u8]) -> Result<(), Fault> {
        let Input { stored, container } = self.input;
        let Some(container) = container else {
            out.copy_from_slice(&stored[at..at + out.len()]);
            return Ok(());
        };
        while !out.is_empty() {
            if !(self.block_start..self.block_start + self.block.len()).contains(&at) {
                let number = at / container.block_bytes;
                self.block_start = number * container.block_bytes;
                container.expand(stored, number, &mut self.block).inspect_err(|_| self.block.clear())?;
            }
            let held = &self.block[at - self.block_start..];
            let (now, later) = out.split_at_mut(held.len().min(out.len()));
            now.copy_from_slice(&held[..now.len()]);
            (at, out) = (at + now.len(), later);
        }
        Ok(())
    }
}

/// A compressed file can hold more than fits in memory.
fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<(), Fault> {
    Ok(items.try_reserve(more).map_err(io::Error::from)?)
}

/// A vector of items that came from a file. Kernels rely on a boolean being 0 or 1.
pub(super) fn stored_vector(kind: Kind, data: Data) -> Vector {
    match data {
        Data::U8(bytes) if kind == Kind::Boolean && bytes.iter().fold(0, |seen, byte| seen | byte) > 1 => {
            Vector::new(kind, Vec::from_iter(bytes.iter().map(|&byte| byte.min(1))))
        }
        data => Vector::new(kind, data),
    }
}

//! A file's plain bytes: mapped if it is stored plain, and otherwise expanded in memory.

use std::fs::File;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use bytemuck::Pod;
use memmap2::Mmap;

use super::{Fault, container, damaged};
use crate::{Buffer, Data, Kind, Vector};

pub(super) enum Contents {
    Mapped(Arc<Mmap>),
    Expanded(Vec<u8>),
}

impl Contents {
    pub fn read(path: &Path) -> Result<Contents, Fault> {
        // SAFETY: sound while nobody shortens or overwrites the file. kdb+ asks the same of a database that it has
        // open, and its own writers append, or replace whole files.
        #[allow(unsafe_code)]
        let mapping = unsafe { Mmap::map(&File::open(path)?) }?;
        Ok(match container::expand(&mapping)? {
            Some(plain) => Contents::Expanded(plain),
            None => Contents::Mapped(Arc::new(mapping)),
        })
    }

    /// The place of `count` items from byte `start`, checked to be in the file.
    pub fn span(&self, start: usize, count: usize, width: usize) -> Result<Range<usize>, Fault> {
        let end = count.checked_mul(width).and_then(|len| len.checked_add(start)).filter(|&end| end <= self.len());
        Ok(start..end.ok_or_else(|| damaged("it is shorter than its contents say"))?)
    }

    pub fn number<T: Pod>(&self, at: usize) -> Result<T, Fault> {
        Ok(bytemuck::pod_read_unaligned(&self[self.span(at, 1, size_of::<T>())?]))
    }

    /// In place where they can be, and otherwise copied.
    pub fn items<T: Pod>(&self, start: usize, count: usize) -> Result<Buffer<T>, Fault> {
        let span = self.span(start, count, size_of::<T>())?;
        let mapped =
            if let Contents::Mapped(mapping) = self { Buffer::mapped(mapping.clone(), span.clone()) } else { None };
        Ok(mapped.unwrap_or_else(|| bytemuck::pod_collect_to_vec(&self[span]).into()))
    }

    pub fn vector(&self, kind: Kind, start: usize, count: usize) -> Result<Vector, Fault> {
        let data: Data = match Vector::empty(kind).data() {
            // Kernels rely on a boolean being 0 or 1.
            Data::U8(_) if kind == Kind::Boolean => {
                self.items::<u8>(start, count)?.iter().map(|&byte| byte.min(1)).collect::<Vec<_>>().into()
            }
            Data::U8(_) => self.items::<u8>(start, count)?.into(),
            Data::I16(_) => self.items::<i16>(start, count)?.into(),
            Data::I32(_) => self.items::<i32>(start, count)?.into(),
            Data::I64(_) => self.items::<i64>(start, count)?.into(),
            Data::F32(_) => self.items::<f32>(start, count)?.into(),
            Data::F64(_) => self.items::<f64>(start, count)?.into(),
            Data::Guid(_) => self.items::<[u8; 16]>(start, count)?.into(),
            Data::Symbols(_) => return Err(Fault::Foreign),
        };
        Ok(Vector::new(kind, data))
    }
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Contents::Mapped(mapping) => mapping,
            Contents::Expanded(plain) => plain,
        }
    }
}

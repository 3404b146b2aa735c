//! A file's bytes as they are stored.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytemuck::Pod;
use memmap2::Mmap;

use crate::Buffer;

/// A file's bytes as stored, so perhaps compressed. Clones share them.
#[derive(Clone)]
pub struct Contents(Memory);

#[derive(Clone)]
enum Memory {
    Mapped(Arc<Mmap>),
    Owned(Arc<Vec<u8>>),
}

impl Contents {
    /// The file may be appended to, renamed or removed while this or any value read from it lives, but not shortened
    /// or overwritten.
    pub fn map(file: &File) -> io::Result<Contents> {
        // SAFETY: sound while nobody shortens or overwrites the file. kdb+ asks the same of a database that it has
        // open, and its own writers append, or replace whole files.
        #[allow(unsafe_code)]
        let mapping = unsafe { Mmap::map(file) }?;
        Ok(Contents(Memory::Mapped(Arc::new(mapping))))
    }

    /// The items in `bytes` without a copy, if they are mapped and aligned.
    pub(super) fn in_place<T: Pod>(&self, bytes: Range<usize>) -> Option<Buffer<T>> {
        let Memory::Mapped(mapping) = &self.0 else { return None };
        Buffer::mapped(mapping.clone(), bytes)
    }
}

impl From<Vec<u8>> for Contents {
    fn from(bytes: Vec<u8>) -> Self {
        Contents(Memory::Owned(Arc::new(bytes)))
    }
}

impl Deref for Contents {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Memory::Mapped(mapping) => mapping,
            Memory::Owned(bytes) => bytes,
        }
    }
}

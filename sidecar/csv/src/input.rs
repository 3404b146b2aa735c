//! A file, a pipe or bytes in memory, and what they hold.

use std::cell::Cell;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use tickstack_kdb::log::HEADER;

pub struct Input {
    pub path: PathBuf,
    /// Whether it opens as logs and one-file objects do. Anything else is taken for CSV.
    pub is_kdb: bool,
    bytes: Bytes,
    on_read: fn(u64),
}

enum Bytes {
    /// Every reading stops at this length, as a live file goes on growing.
    File(u64),
    /// What came through a pipe.
    Copy(File),
    Pipe(Cell<Option<Box<dyn Read>>>),
    Memory(Arc<[u8]>),
}

impl Input {
    /// A pipe is copied so that it can be read twice, unless it holds a log and `streams_logs`.
    pub fn open(path: &Path, streams_logs: bool) -> Result<Input> {
        let open = || -> io::Result<Input> {
            let (mut file, mut opening) = (File::open(path)?, Vec::new());
            let metadata = file.metadata()?;
            Read::by_ref(&mut file).take(2).read_to_end(&mut opening)?;
            let is_kdb = opening == HEADER[..2];
            let mut whole = io::Cursor::new(opening).chain(file);
            let bytes = if metadata.is_file() {
                Bytes::File(metadata.len())
            } else if is_kdb && streams_logs {
                Bytes::Pipe(Cell::new(Some(Box::new(whole))))
            } else {
                let mut copy = tempfile::tempfile()?;
                io::copy(&mut whole, &mut copy)?;
                Bytes::Copy(copy)
            };
            Ok(Input { path: path.into(), is_kdb, bytes, on_read: drop })
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Errors call it `name`.
    pub fn from_bytes(name: &str, bytes: Vec<u8>) -> Input {
        Input {
            path: name.into(),
            is_kdb: bytes.starts_with(&HEADER[..2]),
            bytes: Bytes::Memory(bytes.into()),
            on_read: drop,
        }
    }

    /// `on_read` is told the size of each read, for showing progress.
    pub fn watched_by(self, on_read: fn(u64)) -> Input {
        Input { on_read, ..self }
    }

    /// `None` for a log in a pipe.
    pub fn length(&self) -> Option<u64> {
        match &self.bytes {
            Bytes::File(length) => Some(*length),
            Bytes::Copy(copy) => Some(copy.metadata().ok()?.len()),
            Bytes::Pipe(_) => None,
            Bytes::Memory(bytes) => Some(bytes.len() as u64),
        }
    }

    pub fn can_be_read_twice(&self) -> bool {
        !matches!(self.bytes, Bytes::Pipe(_))
    }

    /// From the start. One reading must end before the next begins.
    pub fn read(&self) -> Result<Box<dyn Read>> {
        let read = || -> io::Result<Box<dyn Read>> {
            Ok(match &self.bytes {
                Bytes::File(length) => Box::new(File::open(&self.path)?.take(*length)),
                Bytes::Copy(copy) => Box::new(copy.try_clone().and_then(|mut copy| copy.rewind().map(|()| copy))?),
                Bytes::Pipe(pipe) => pipe.take().expect("a pipe is read once"),
                Bytes::Memory(bytes) => Box::new(io::Cursor::new(bytes.clone())),
            })
        };
        Ok(Box::new(Watched(read().with_context(|| format!("cannot read {self}"))?, self.on_read)))
    }
}

struct Watched(Box<dyn Read>, fn(u64));

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1(count as u64))
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

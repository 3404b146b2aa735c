//! All that the archive asks of a disk, so that a simulation can stand in for one.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, openat};
use tickstack_kdb::file::Contents;

use crate::File;

/// A tree of folders. Paths are relative to its root, which is `""`. A change to a folder's names survives a power
/// loss only after [`Volume::sync`] of that folder.
pub trait Volume: Send + Sync {
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// `None` if nothing has that path.
    fn stamp(&self, path: &str) -> io::Result<Option<Stamp>>;
    fn contents(&self, path: &str) -> io::Result<Contents>;
    fn starts_with(&self, path: &str, opening: &[u8]) -> bool {
        self.contents(path).is_ok_and(|contents| contents.starts_with(opening))
    }
    fn open(&self, path: &str) -> io::Result<Arc<dyn File>>;
    /// Makes an empty file, in place of any that has the path.
    fn create(&self, path: &str) -> io::Result<Arc<dyn File>>;
    /// Its parent must exist. It may exist too.
    fn make_folder(&self, path: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a folder and all that it holds, if it exists.
    fn remove_folder(&self, path: &str) -> io::Result<()>;
    fn sync(&self, folder: &str) -> io::Result<()>;
    fn pin(&self, folder: &str) -> io::Result<Box<dyn Pinned>>;
}

/// One folder, wherever it is moved to and whatever takes its place.
pub trait Pinned: Send + Sync {
    fn stamp(&self, name: &str) -> io::Result<Option<Stamp>>;
    fn contents(&self, name: &str) -> io::Result<Contents>;
}

/// Changes when a file is replaced or written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub identity: u64,
    pub size: u64,
    pub changed_at: (i64, i64),
}

/// A real folder. Whoever writes to it must hold its [`crate::Directory`] lock.
pub struct Folder(pub PathBuf);

fn unless<T>(kind: ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == kind { Ok(None) } else { Err(error) })
}

fn stamp(found: io::Result<fs::Metadata>) -> io::Result<Option<Stamp>> {
    let stamp =
        |it: fs::Metadata| Stamp { identity: it.ino(), size: it.len(), changed_at: (it.ctime(), it.ctime_nsec()) };
    Ok(unless(ErrorKind::NotFound, found)?.map(stamp))
}

impl Volume for Folder {
    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        fs::read_dir(self.0.join(folder))?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn stamp(&self, path: &str) -> io::Result<Option<Stamp>> {
        stamp(fs::metadata(self.0.join(path)))
    }

    fn contents(&self, path: &str) -> io::Result<Contents> {
        Contents::map(&fs::File::open(self.0.join(path))?)
    }

    /// A mapping costs several times as much as a short read.
    fn starts_with(&self, path: &str, opening: &[u8]) -> bool {
        let mut found = vec![0; opening.len()];
        fs::File::open(self.0.join(path)).and_then(|file| file.read_at(0, &mut found)).is_ok() && found == opening
    }

    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OpenOptions::new().read(true).write(true).open(self.0.join(path))?))
    }

    fn create(&self, path: &str) -> io::Result<Arc<dyn File>> {
        // A reader may have the old file mapped, so it is unlinked and not emptied.
        unless(ErrorKind::NotFound, fs::remove_file(self.0.join(path)))?;
        Ok(Arc::new(fs::File::create_new(self.0.join(path))?))
    }

    fn make_folder(&self, path: &str) -> io::Result<()> {
        unless(ErrorKind::AlreadyExists, fs::create_dir(self.0.join(path))).map(drop)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    fn remove_folder(&self, path: &str) -> io::Result<()> {
        unless(ErrorKind::NotFound, fs::remove_dir_all(self.0.join(path))).map(drop)
    }

    fn sync(&self, folder: &str) -> io::Result<()> {
        fs::File::open(self.0.join(folder))?.sync_all()
    }

    fn pin(&self, folder: &str) -> io::Result<Box<dyn Pinned>> {
        Ok(Box::new(OpenFolder(fs::File::open(self.0.join(folder))?)))
    }
}

struct OpenFolder(fs::File);

impl OpenFolder {
    fn file(&self, name: &str) -> io::Result<fs::File> {
        Ok(openat(&self.0, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?.into())
    }
}

impl Pinned for OpenFolder {
    fn stamp(&self, name: &str) -> io::Result<Option<Stamp>> {
        stamp(self.file(name).and_then(|file| file.metadata()))
    }

    fn contents(&self, name: &str) -> io::Result<Contents> {
        Contents::map(&self.file(name)?)
    }
}

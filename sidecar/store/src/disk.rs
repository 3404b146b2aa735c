//! All that the store asks of a disk, so that a simulation can stand in for one.

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tickstack_kdb::log::side;

/// One folder. New names and renames survive a power loss only after [`Disk::sync`].
pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Makes an empty file, in place of any that has the name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// A missing name is no error.
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;

    /// At most this much can be written. A quota, or a volume that is thinly provisioned, may allow less.
    fn free_bytes(&self) -> io::Result<u64> {
        Ok(u64::MAX)
    }

    /// The size of its [`crate::Reserve`].
    fn reserve_bytes(&self) -> u64 {
        0
    }
}

/// Of the changes since the last [`File::sync`], a power loss may keep any part, in any order.
pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills all of `buffer`.
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;

    /// Such a file still takes writes and syncs, and is gone once it is closed.
    fn has_lost_its_name(&self) -> io::Result<bool> {
        Ok(false)
    }
}

const LOCK: &str = ".lock";
/// Enough to open a date whose checkpoint has 200,000 `.ts.upd` marks.
const RESERVE_BYTES: u64 = 4 << 20;

/// A real folder, with one writer.
pub struct Directory {
    path: PathBuf,
    _lock: fs::File,
}

impl Directory {
    /// Makes the folder if need be. `None` while another process holds it.
    pub fn lock(path: &Path) -> io::Result<Option<Directory>> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
        fs::create_dir_all(&path)?;
        for parent in path.ancestors().skip(1).take(missing) {
            sync_folder(parent)?;
        }
        // The lock is on a file of its own because it must never be replaced.
        let lock = OpenOptions::new().create(true).append(true).open(path.join(LOCK))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Directory { path, _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Whether a tickerplant has had this folder, or logs have been put in it. A new volume need not be empty.
    pub fn has_been_used(path: &Path) -> bool {
        let is_ours = |name: &str| name == LOCK || name.ends_with(side::SUFFIX);
        fs::read_dir(path).into_iter().flatten().flatten().any(|entry| is_ours(&entry.file_name().to_string_lossy()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn sync_folder(path: &Path) -> io::Result<()> {
    fs::File::open(path)?.sync_all()
}

impl Disk for Directory {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OpenOptions::new().read(true).write(true).open(self.path.join(name))?))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OpenOptions::new().read(true).write(true).create(true).truncate(true).open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.path.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    fn sync(&self) -> io::Result<()> {
        sync_folder(&self.path)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::statvfs(&self.path)?;
        // Some network and user-space file systems count nothing.
        Ok(if space.f_blocks == 0 { u64::MAX } else { space.f_bavail.saturating_mul(space.f_frsize) })
    }

    fn reserve_bytes(&self) -> u64 {
        RESERVE_BYTES
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, position)
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, position)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn has_lost_its_name(&self) -> io::Result<bool> {
        Ok(self.metadata()?.nlink() == 0)
    }
}

//! The sym file, which segments and partitions share. It is only ever appended to.

use std::io::ErrorKind;
use std::sync::Arc;

use tickstack_kdb::file::{Contents, names, names_file};
use tickstack_kdb::{Domain, Symbols};

use super::Volume;
use super::columns::replace_file;
use super::paths::SYM_FILE;
use crate::StoreError;
use crate::error::{failed, unfit};

const HEADER_BYTES: u64 = 8;
const COUNT_AT: u64 = 4;

/// The leading names of the file. A name's code is its position.
#[derive(Clone)]
pub(super) struct Names {
    pub domain: Arc<Domain>,
    /// How much of the file they take.
    pub bytes: u64,
}

impl Default for Names {
    fn default() -> Names {
        Names { domain: Arc::default(), bytes: HEADER_BYTES }
    }
}

fn read(volume: &dyn Volume) -> Result<Contents, StoreError> {
    volume.contents(SYM_FILE).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => unfit(SYM_FILE, "it is missing, and stored rows need it. Restore it from a copy"),
        _ => failed("read", SYM_FILE)(cause),
    })
}

impl Names {
    /// Reads on until it has the first `bytes` of the file.
    pub fn read_through(&mut self, volume: &dyn Volume, bytes: u64) -> Result<(), StoreError> {
        if self.bytes < bytes {
            // The writer may cut off what follows, and touching that would then kill the process.
            let contents = read(volume)?;
            self.extend(&contents[..contents.len().min(bytes as usize)])?;
        }
        match self.bytes < bytes {
            true => Err(unfit(SYM_FILE, "it is cut short, or holds a name twice. Restore it from a copy")),
            false => Ok(()),
        }
    }

    /// Stops early at a name that is torn, or already known.
    fn extend(&mut self, contents: &[u8]) -> Result<(), StoreError> {
        let all = names(contents).ok_or_else(|| unfit(SYM_FILE, "it is not a plain sym file"))?;
        for name in all.skip(self.domain.len()) {
            if self.domain.find(name).is_some() {
                break;
            }
            self.domain.intern(name);
            self.bytes += name.len() as u64 + 1;
        }
        Ok(())
    }
}

/// The writer's side. After an error it must be opened again.
pub(super) struct SymFile {
    /// Those on disk, and after them any that wait for [`SymFile::sync`].
    names: Names,
    synced_count: usize,
}

impl SymFile {
    pub fn create(volume: &dyn Volume) -> Result<(), StoreError> {
        replace_file(volume, SYM_FILE, &names_file([""]))
    }

    /// Appending to one that is too old would give stored rows the wrong symbols.
    pub fn require_names(volume: &dyn Volume, count: usize) -> Result<(), StoreError> {
        match names(&read(volume)?).is_some_and(|names| names.count() < count) {
            true => Err(unfit(SYM_FILE, "it is older than the partitions. Restore a later copy")),
            false => Ok(()),
        }
    }

    /// `committed` is `None` on a volume that has no catalogue.
    pub fn open(volume: &dyn Volume, committed: Option<u64>) -> Result<SymFile, StoreError> {
        let contents = read(volume)?;
        let mut names = Names::default();
        names.read_through(volume, committed.unwrap_or(contents.len() as u64))?;
        // What follows is from a flush that did not finish, or from a user's own q. Keeping it is right for both.
        names.extend(&contents)?;
        let file = volume.open(SYM_FILE).map_err(failed("open", SYM_FILE))?;
        // Written again because after a failed sync the kernel may show bytes that it will never store.
        let start = committed.unwrap_or(HEADER_BYTES);
        let kept = contents[start as usize..names.bytes as usize].to_vec();
        let repair = || {
            file.write_at(start, &kept)?;
            file.write_at(COUNT_AT, &(names.domain.len() as u32).to_le_bytes())?;
            file.truncate(names.bytes)?;
            file.sync()
        };
        repair().map_err(failed("repair", SYM_FILE))?;

        let mut opened = SymFile { synced_count: names.domain.len(), names };
        // A column that was added later reads as this.
        opened.names.domain.intern(b"");
        opened.sync(volume).map(|_| opened)
    }

    /// For each code of `symbols` that is in use, its position in the file once that is synced.
    pub fn enumerate(&mut self, symbols: &Symbols) -> Vec<i64> {
        let mut positions = vec![-1; symbols.domain().len()];
        for &code in symbols.codes().iter() {
            if positions[code as usize] < 0 {
                positions[code as usize] = self.names.domain.intern(symbols.domain().name(code)).into();
            }
        }
        positions
    }

    /// Returns the file's length once every name is on disk.
    pub fn sync(&mut self, volume: &dyn Volume) -> Result<u64, StoreError> {
        let count = self.names.domain.len();
        if self.synced_count < count {
            let added = names_file(self.names.domain.names().skip(self.synced_count));
            let added = &added[HEADER_BYTES as usize..];
            let file = volume.open(SYM_FILE).map_err(failed("open", SYM_FILE))?;
            if file.size().map_err(failed("measure", SYM_FILE))? != self.names.bytes {
                return Err(unfit(SYM_FILE, "something else has changed it"));
            }
            let append = || {
                file.write_at(self.names.bytes, added)?;
                file.write_at(COUNT_AT, &(count as u32).to_le_bytes())?;
                file.sync()
            };
            append().map_err(failed("append to", SYM_FILE))?;
            (self.names.bytes, self.synced_count) = (self.names.bytes + added.len() as u64, count);
        }
        Ok(self.names.bytes)
    }
}

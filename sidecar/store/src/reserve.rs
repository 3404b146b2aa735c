//! Room that is set aside in a log folder, so that a tickerplant can start and roll when the disk is full.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use crate::error::failed;
use crate::{Disk, File, StoreError};

const NAME: &str = ".reserve";
const WRITE_BYTES: u64 = 64 << 10;

pub struct Reserve(pub Arc<dyn Disk>);

impl Reserve {
    /// Makes it whole, if that leaves as much again free, and at least `wanted` bytes. Success also shows that the disk
    /// takes a write and a sync.
    pub fn fill(&self, wanted: u64) -> Result<(), StoreError> {
        let (disk, size) = (&*self.0, self.0.reserve_bytes());
        let file = match disk.open(NAME) {
            Err(error) if error.kind() == ErrorKind::NotFound => disk.create(NAME),
            opened => opened,
        };
        let file = file.map_err(failed("create", NAME))?;
        let (held, spare) = (file.size().map_err(failed("measure", NAME))?.min(size), wanted.max(size));
        // Asked first, because a write that fails would take the last of the room from others for a moment.
        if disk.free_bytes().map_err(failed("measure", "the disk"))? < size - held + spare {
            return Err(StoreError::NoRoom { wanted: size - held + spare });
        }
        let written = write_noise(&*file, held, size + spare.min(WRITE_BYTES));
        let trimmed = file.truncate(if written.is_ok() { size } else { held });
        written.and(trimmed).map_err(failed("write", NAME))
    }

    pub fn release(&self) -> Result<(), StoreError> {
        // Some file systems reuse blocks only once their release is on disk.
        self.0.remove(NAME).and_then(|()| self.0.sync()).map_err(failed("delete", NAME))
    }
}

/// Zeros would take no room on a file system that compresses.
fn write_noise(file: &dyn File, from: u64, to: u64) -> io::Result<()> {
    for start in (from..to).step_by(WRITE_BYTES as usize) {
        let len = (to - start).min(WRITE_BYTES) as usize;
        let next = |state: &u64| Some(state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1));
        let words: Vec<u64> = std::iter::successors(Some(start), next).take(len.div_ceil(8)).collect();
        file.write_at(start, &bytemuck::cast_slice::<u64, u8>(&words)[..len])?;
    }
    file.sync()
}

//! How a repair asks a running tickerplant to let go of its folder: by holding a lock, which a crash cannot leave behind.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

const NAME: &str = ".pause";

/// The tickerplant stays away for as long as this lives.
pub struct Pause {
    _lock: File,
}

impl Pause {
    /// Waits for any other repair to end.
    pub fn ask(folder: &Path) -> io::Result<Pause> {
        let lock = File::options().create(true).append(true).open(folder.join(NAME))?;
        lock.lock().map(|()| Pause { _lock: lock })
    }

    pub fn is_asked(folder: &Path) -> bool {
        File::open(folder.join(NAME)).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

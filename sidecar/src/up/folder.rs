//! The data folder of a local stack.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Serialize, de::DeserializeOwned};
use tickstack_spec::{FormatVersion, SecretData};

pub const CONFIG: &str = "config.json";
pub const SECRETS: &str = "secrets.json";
pub const PROCESSES: &str = "processes.json";
/// In the format of Prometheus's `file_sd_configs`.
pub const TARGETS: &str = "targets.json";
/// Deleted when one of those cannot be written, so that a stack on a full disk can start and answer queries.
const RESERVE: &str = ".reserve";
const RESERVE_BYTES: u64 = 1 << 20;

/// Locked against a second `up` for as long as it lives.
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self> {
        let unusable = || format!("cannot use {} as the data folder", path.display());
        fs::create_dir_all(path).with_context(unusable)?;
        let lock = File::options().append(true).create(true).open(path.join("up.lock")).with_context(unusable)?;
        match lock.try_lock().map(|()| set_room_aside(&path.join(RESERVE))) {
            Ok(()) => Ok(Self { path: path.canonicalize().with_context(unusable)?, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                bail!("another `tickstack up` is using {}: stop it, or choose another --data", path.display())
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn shard(&self, shard: u32) -> PathBuf {
        self.path.join(format!("shard-{shard}"))
    }

    pub fn licence(&self, program: &str) -> PathBuf {
        self.path.join(format!("licence-{program}"))
    }

    /// Leaves the folder, which only this user can open, with exactly these files.
    pub fn write_licence(&self, program: &str, files: &SecretData) -> io::Result<()> {
        let folder = self.licence(program);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if !entry.file_name().to_str().is_some_and(|name| files.contains_key(name)) {
                fs::remove_file(entry.path())?;
            }
        }
        let mut changed = files.iter().filter(|(name, bytes)| fs::read(folder.join(name)).ok().as_ref() != Some(bytes));
        changed.try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes))
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.path.join(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        FormatVersion::check(&bytes).with_context(|| format!("cannot read {}", path.display()))?;
        // The parser's own message may quote a password.
        serde_json::from_slice(&bytes).map(Some).or_else(|error| {
            let line = error.line();
            bail!("{} is damaged at line {line}: restore it, or remove it to have it written afresh", path.display())
        })
    }

    /// A reader sees the old contents or the new, even after a power loss.
    pub fn replace(&self, name: &str, contents: &impl Serialize) -> Result<()> {
        let (path, draft) = (self.path.join(name), self.path.join(format!(".{name}.new")));
        let write = || -> io::Result<()> {
            let mode = if name == SECRETS { 0o600 } else { 0o666 };
            let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(&draft)?;
            file.write_all((serde_json::to_string_pretty(contents)? + "\n").as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            File::open(&self.path)?.sync_all()
        };
        let written = match write() {
            Err(error) if is_for_lack_of_room(&error) && fs::remove_file(self.path.join(RESERVE)).is_ok() => write(),
            written => written,
        };
        written.inspect_err(|_| _ = fs::remove_file(&draft)).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// As much as there is.
fn set_room_aside(path: &Path) {
    if let Ok(mut file) = File::options().append(true).create(true).open(path) {
        let held = file.metadata().map_or(0, |it| it.len());
        _ = file.write_all(&vec![0; RESERVE_BYTES.saturating_sub(held) as usize]);
    }
}

pub fn is_for_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

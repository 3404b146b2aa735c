//! A disk that loses what was not synced.
//!
//! A power loss keeps any of the unsynced sectors, truncations and names. A failed sync may drop what it was given
//! while reads go on showing it, as Linux does. Any operation can be the one at which the process dies.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use tickstack_store::{Disk, File};

/// Far smaller than a real one, so that short records tear too.
const SECTOR: usize = 32;

#[derive(Clone, Default)]
pub struct PretendDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: Vec<Contents>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    /// Changes succeed this many more times, and then fail.
    changes_left: Option<u32>,
    ignores_syncs: bool,
}

#[derive(Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Change::Truncate(size) => bytes.resize(*size, 0),
            Change::Write(at, written) => {
                bytes.resize(bytes.len().max(at + written.len()), 0);
                bytes[*at..at + written.len()].copy_from_slice(written);
            }
        }
    }
}

impl PretendDisk {
    pub fn new(ignores_syncs: bool) -> PretendDisk {
        PretendDisk(Arc::new(Mutex::new(State { ignores_syncs, ..State::default() })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("never poisoned")
    }

    /// `None` mends the disk.
    pub fn fail_after(&self, changes: Option<u32>) {
        self.state().changes_left = changes;
    }

    pub fn lose_power(&self, rng: &mut Rng) {
        let state = &mut *self.state();
        for file in &mut state.files {
            let kept_share = [0.0, 0.5, 0.95, 1.0][rng.usize(..4)];
            file.unsynced
                .drain(..)
                .filter(|_| rng.f64() < kept_share)
                .for_each(|change| change.apply(&mut file.durable));
            file.visible.clone_from(&file.durable);
        }
        for (name, &file) in state.names.iter().filter(|_| rng.bool()) {
            state.durable_names.retain(|_, known| *known != file);
            state.durable_names.insert(name.clone(), file);
        }
        state.names.clone_from(&state.durable_names);
    }

    pub fn contents(&self, name: &str) -> Vec<u8> {
        let state = self.state();
        state.files[state.names[name]].visible.clone()
    }
}

impl State {
    fn spend(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("an injected fault"))?;
        }
        Ok(())
    }

    fn change(&mut self, file: usize, change: Change) -> io::Result<()> {
        self.spend()?;
        change.apply(&mut self.files[file].visible);
        self.files[file].unsynced.push(change);
        Ok(())
    }
}

impl Disk for PretendDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let file = *self.state().names.get(name).ok_or(ErrorKind::NotFound)?;
        Ok(Arc::new(PretendFile { disk: self.clone(), file }))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut state = self.state();
        state.spend()?;
        let file = state.files.len();
        state.files.push(Contents::default());
        state.names.insert(name.into(), file);
        Ok(Arc::new(PretendFile { disk: self.clone(), file }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        state.spend()?;
        let file = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        state.spend()?;
        state.names.remove(name);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.state();
        state.spend()?;
        state.durable_names.clone_from(&state.names);
        Ok(())
    }
}

struct PretendFile {
    disk: PretendDisk,
    file: usize,
}

impl File for PretendFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state().files[self.file].visible.len() as u64)
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (state, start) = (self.disk.state(), position as usize);
        buffer.copy_from_slice(
            state.files[self.file].visible.get(start..start + buffer.len()).ok_or(ErrorKind::UnexpectedEof)?,
        );
        Ok(())
    }

    fn write_at(&self, position: u64, mut bytes: &[u8]) -> io::Result<()> {
        let (mut state, mut at) = (self.disk.state(), position as usize);
        while let Some(sector) = bytes.split_off(..bytes.len().min(SECTOR - at % SECTOR)).filter(|it| !it.is_empty()) {
            state.change(self.file, Change::Write(at, sector.to_vec()))?;
            at += sector.len();
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.state().change(self.file, Change::Truncate(size as usize))
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.state();
        if state.ignores_syncs {
            return Ok(());
        }
        let (outcome, file) = (state.spend(), &mut state.files[self.file]);
        file.unsynced.drain(..).filter(|_| outcome.is_ok()).for_each(|change| change.apply(&mut file.durable));
        outcome
    }
}

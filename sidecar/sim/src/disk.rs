//! A [`Tree`] as the store sees it: one folder of logs, or a shard's volume.
//!
//! Any operation can fail, and may then have taken effect in whole or in part. A failed sync may drop what it was
//! given while reads go on showing it, as Linux does. A full disk takes as much of a write as fits, and then
//! refuses all that needs room.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};

use tickstack_kdb::file::Contents;
use tickstack_store::archive::{Pinned, Stamp, Volume};
use tickstack_store::{Disk, File};

use crate::tree::{Change, Damage, Node, Tree};

/// What a blind idb is told.
pub const UNREADABLE: &str = "an unreadable segment";

#[derive(Clone)]
pub struct PretendDisk {
    state: Arc<Mutex<State>>,
    user: User,
}

#[derive(Clone, Copy, PartialEq)]
enum User {
    Writer,
    /// No fault is aimed at it.
    Spared,
    /// None but blindness is.
    Idb,
}

#[derive(Clone)]
struct State {
    tree: Tree,
    fault: Option<Fault>,
    /// The operation at which the fault struck.
    struck: Option<&'static str>,
    ignores_syncs: bool,
    /// How many more bytes fit. `None` for any number.
    room: Option<usize>,
    /// Others who share the disk take whatever room is freed.
    is_shared: bool,
    /// How an operation has failed for want of room.
    refusal: Option<&'static str>,
    /// The first file that the idb cannot read, if it is a segment's.
    blind_from: Option<usize>,
    written: crc32fast::Hasher,
}

#[derive(Clone, Copy)]
pub struct Fault {
    /// The one kind of operation that it counts and strikes; or `None` for all.
    pub kind: Option<&'static str>,
    /// So many operations succeed first.
    pub after: u32,
    /// Whether the process dies there, so that no later operation has any effect.
    pub is_fatal: bool,
}

/// How an operation goes.
#[derive(PartialEq)]
enum Fate {
    Succeeds,
    FailsMidway,
    FailsAtOnce,
}

impl Fate {
    fn outcome(&self) -> io::Result<()> {
        if *self == Fate::Succeeds { Ok(()) } else { Err(io::Error::other("an injected fault")) }
    }
}

impl PretendDisk {
    pub fn new(seed: u64, ignores_syncs: bool) -> PretendDisk {
        let (fault, struck, room, is_shared, refusal, blind_from, written) = Default::default();
        let tree = Tree::new(seed);
        PretendDisk::holding(State {
            tree,
            fault,
            struck,
            ignores_syncs,
            room,
            is_shared,
            refusal,
            blind_from,
            written,
        })
    }

    fn holding(state: State) -> PretendDisk {
        PretendDisk { state: Arc::new(Mutex::new(state)), user: User::Writer }
    }

    /// Another disk in the same state, whose chances fall by `seed`.
    pub fn copy(&self, seed: u64) -> PretendDisk {
        let mut state = self.state().clone();
        state.tree.rng.seed(seed);
        PretendDisk::holding(state)
    }

    /// The same disk, for a process that faults are not aimed at.
    pub fn spared(&self) -> PretendDisk {
        PretendDisk { user: User::Spared, ..self.clone() }
    }

    pub(crate) fn for_idb(&self) -> PretendDisk {
        PretendDisk { user: User::Idb, ..self.clone() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("never poisoned")
    }

    /// `None` mends the disk.
    pub fn set_fault(&self, fault: Option<Fault>) {
        self.state().fault = fault;
    }

    /// If the fault has struck, mends the disk and names the operation.
    pub fn take_strike(&self) -> Option<&'static str> {
        let state = &mut *self.state();
        state.struck.take().inspect(|_| state.fault = None)
    }

    /// Leaves room for so many more bytes, or for any number. What is deleted makes room, unless by chance others take it.
    pub(crate) fn set_room(&self, room: Option<usize>) {
        let state = &mut *self.state();
        (state.room, state.is_shared) = (room, state.tree.rng.bool());
    }

    /// Says how an operation has failed for want of room, if one has since the last call.
    pub(crate) fn take_refusal(&self) -> Option<&'static str> {
        self.state().refusal.take()
    }

    /// Keeps the idb from reading the segments that are written from now on, or lets it again.
    pub(crate) fn set_blind(&self, is_blind: bool) {
        let state = &mut *self.state();
        state.blind_from = is_blind.then(|| state.blind_from.unwrap_or(state.tree.files.len()));
    }

    /// Of every write so far.
    pub(crate) fn checksum(&self) -> u32 {
        self.state().written.clone().finalize()
    }

    /// By chance, what a failed sync gave up on can no longer be read either.
    pub(crate) fn evict(&self) {
        let tree = &mut self.state().tree;
        if tree.rng.bool() {
            tree.drop_phantoms();
        }
    }

    pub fn lose_power(&self) -> Damage {
        self.state().tree.lose_power(&[0.0, 0.5, 0.95, 1.0])
    }

    /// The power loss that shows any sync to be missing.
    pub fn lose_all_unsynced(&self) {
        self.state().tree.lose_power(&[0.0]);
    }

    fn begin(&self, operation: &'static str) -> (MutexGuard<'_, State>, Fate) {
        let mut guard = self.state();
        let State { tree, fault, struck, .. } = &mut *guard;
        let fate = match fault.as_mut().filter(|_| self.user == User::Writer) {
            Some(Fault { is_fatal: true, .. }) if struck.is_some() => Fate::FailsAtOnce,
            Some(Fault { kind: Some(kind), .. }) if *kind != operation => Fate::Succeeds,
            Some(Fault { after: 0, .. }) if struck.is_none() => {
                *struck = Some(operation);
                if tree.rng.bool() { Fate::FailsMidway } else { Fate::FailsAtOnce }
            }
            Some(Fault { after, .. }) if struck.is_none() => {
                *after -= 1;
                Fate::Succeeds
            }
            _ => Fate::Succeeds,
        };
        (guard, fate)
    }

    /// An operation that happens whole or not at all.
    fn atomic<T>(&self, operation: &'static str, work: impl FnOnce(&mut Tree) -> io::Result<T>) -> io::Result<T> {
        let (mut state, fate) = self.begin(operation);
        let done = (fate != Fate::FailsAtOnce).then(|| work(&mut state.tree));
        fate.outcome().and_then(|()| done.expect("it succeeded"))
    }

    /// The same for one that adds a name, which a full disk may or may not have room for.
    fn naming<T>(&self, operation: &'static str, work: impl FnOnce(&mut Tree) -> io::Result<T>) -> io::Result<T> {
        let mut state = self.state();
        if state.room == Some(0) && state.tree.rng.bool() {
            return Err(state.refuse("a refused name"));
        }
        drop(state);
        self.atomic(operation, work)
    }

    fn read(&self, is_segment: bool, find: impl FnOnce(&Tree) -> io::Result<usize>) -> io::Result<Contents> {
        let blind_from = self.state().blind_from.filter(|_| is_segment && self.user == User::Idb);
        self.atomic("read", |tree| match find(tree)? {
            file if blind_from.is_some_and(|first| file >= first) => Err(io::Error::other(UNREADABLE)),
            file => Ok(tree.files[file].visible.clone().into()),
        })
    }

    fn file(&self, file: usize) -> Arc<dyn File> {
        Arc::new(PretendFile { disk: self.clone(), file })
    }
}

impl Volume for PretendDisk {
    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.atomic("list", |tree| tree.list(folder))
    }

    fn stamp(&self, path: &str) -> io::Result<Option<Stamp>> {
        self.atomic("stamp", |tree| stamp(tree, tree.find(path)))
    }

    fn contents(&self, path: &str) -> io::Result<Contents> {
        self.read(path.starts_with("segments/"), |tree| tree.file(path))
    }

    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        self.atomic("open", |tree| tree.file(path)).map(|file| self.file(file))
    }

    fn create(&self, path: &str) -> io::Result<Arc<dyn File>> {
        self.naming("create", |tree| tree.create(path)).map(|file| self.file(file))
    }

    fn make_folder(&self, path: &str) -> io::Result<()> {
        self.naming("make folder", |tree| tree.make_folder(path))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.atomic("rename", |tree| tree.rename(from, to))
    }

    fn remove_folder(&self, path: &str) -> io::Result<()> {
        let (mut state, fate) = self.begin("remove");
        let paths = state.tree.walk(path);
        for path in state.part_of(paths, &fate) {
            if let Ok(file) = state.tree.file(&path) {
                state.free(file, 0);
            }
            state.tree.unlink(&path)?;
        }
        fate.outcome()
    }

    fn sync(&self, folder: &str) -> io::Result<()> {
        self.atomic("sync folder", |tree| tree.sync_folder(folder))
    }

    fn pin(&self, folder: &str) -> io::Result<Box<dyn Pinned>> {
        let is_segment = folder.starts_with("segments/");
        let folder = self.atomic("open", |tree| tree.folder(folder))?;
        Ok(Box::new(PretendFolder { disk: self.clone(), folder, is_segment }))
    }
}

fn stamp(tree: &Tree, found: io::Result<Node>) -> io::Result<Option<Stamp>> {
    match found {
        Ok(Node::File(number)) => {
            let file = &tree.files[number];
            let (size, changed_at) = (file.visible.len() as u64, (file.changed_at as i64, 0));
            Ok(Some(Stamp { identity: number as u64, size, changed_at }))
        }
        Ok(Node::Folder(number)) => Ok(Some(Stamp { identity: !number as u64, size: 0, changed_at: (0, 0) })),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

struct PretendFolder {
    disk: PretendDisk,
    folder: usize,
    is_segment: bool,
}

impl Pinned for PretendFolder {
    fn stamp(&self, name: &str) -> io::Result<Option<Stamp>> {
        self.disk.atomic("stamp", |tree| stamp(tree, tree.find_in(self.folder, name)))
    }

    fn contents(&self, name: &str) -> io::Result<Contents> {
        self.disk.read(self.is_segment, |tree| match tree.find_in(self.folder, name)? {
            Node::File(file) => Ok(file),
            Node::Folder(_) => Err(ErrorKind::IsADirectory.into()),
        })
    }
}

impl State {
    fn refuse(&mut self, refusal: &'static str) -> io::Error {
        self.refusal = Some(refusal);
        ErrorKind::StorageFull.into()
    }

    /// Takes back the room of what a file has beyond `size`.
    fn free(&mut self, file: usize, size: usize) {
        if let Some(room) = &mut self.room
            && !self.is_shared
        {
            *room += self.tree.files[file].visible.len().saturating_sub(size);
        }
    }

    /// Takes room for a write, and returns how many of its bytes fit.
    fn fit(&mut self, file: usize, position: usize, len: usize) -> usize {
        let (size, Some(room)) = (self.tree.files[file].visible.len(), &mut self.room) else { return len };
        let fitting = len.min((size + *room).saturating_sub(position));
        *room = room.saturating_sub((position + fitting).saturating_sub(size));
        fitting
    }

    /// The steps of an operation that get done.
    fn part_of<T>(&mut self, mut steps: Vec<T>, fate: &Fate) -> Vec<T> {
        match fate {
            Fate::Succeeds => {}
            Fate::FailsMidway => steps.truncate(self.tree.rng.usize(..=steps.len())),
            Fate::FailsAtOnce => steps.clear(),
        }
        steps
    }
}

/// Followers read through the tickerplant's own handle, so only changes fail.
impl Disk for PretendDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        self.state().tree.list("")
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.state().tree.file(name).map(|file| self.file(file))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Volume::create(self, name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Volume::rename(self, from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.remove_folder(name)
    }

    fn sync(&self) -> io::Result<()> {
        Volume::sync(self, "")
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.state().room.map_or(u64::MAX, |room| room as u64))
    }

    fn reserve_bytes(&self) -> u64 {
        512
    }
}

struct PretendFile {
    disk: PretendDisk,
    file: usize,
}

impl File for PretendFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state().tree.files[self.file].visible.len() as u64)
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (state, start) = (self.disk.state(), position as usize);
        let visible = &state.tree.files[self.file].visible;
        buffer.copy_from_slice(visible.get(start..start + buffer.len()).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (mut state, fate) = self.disk.begin("write");
        let fitting = &bytes[..state.fit(self.file, position as usize, bytes.len())];
        state.written.update(fitting);
        if !fitting.is_empty() {
            let change = Change::Write(position as usize, fitting.to_vec());
            let steps = if fate == Fate::Succeeds { vec![change] } else { change.sectors() };
            state.part_of(steps, &fate).into_iter().for_each(|step| state.tree.change(self.file, step));
        }
        fate.outcome()?;
        match fitting.len() {
            len if len == bytes.len() => Ok(()),
            0 => Err(state.refuse("a refused write")),
            _ => Err(state.refuse("a short write")),
        }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let (mut state, fate) = self.disk.begin("truncate");
        if fate != Fate::FailsAtOnce {
            state.free(self.file, size as usize);
            state.tree.change(self.file, Change::Truncate(size as usize));
        }
        fate.outcome()
    }

    fn sync(&self) -> io::Result<()> {
        let (mut state, fate) = self.disk.begin("sync file");
        match fate {
            Fate::Succeeds if !state.ignores_syncs => state.tree.files[self.file].sync(),
            Fate::FailsMidway => state.tree.files[self.file].forget_unsynced(),
            _ => {}
        }
        fate.outcome()
    }
}

//! Files and folders that lose what was not synced.
//!
//! A power loss keeps any of the unsynced sectors, truncations and changes of name, and a rename whole or not at all.
//! It may also keep a file's new size without the bytes.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use fastrand::Rng;

use crate::Paths;

/// Far smaller than a real one, so that short records tear too.
const SECTOR: usize = 32;

#[derive(Clone, Copy)]
pub enum Node {
    File(usize),
    Folder(usize),
}

#[derive(Clone)]
pub struct Tree {
    pub rng: Rng,
    pub files: Vec<File>,
    /// The first is the root.
    folders: Vec<Folder>,
    changes: u64,
}

#[derive(Clone, Default)]
pub struct File {
    pub visible: Vec<u8>,
    pub changed_at: u64,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    /// A failed sync has left bytes that can be read, and will never be stored.
    has_phantoms: bool,
}

/// What a power loss did.
#[derive(Clone, Copy, Default)]
pub struct Damage {
    pub loses_bytes: bool,
    /// Of one write, some sectors were kept and some were not.
    pub tears_a_write: bool,
    /// A sector was kept although an earlier one was not.
    pub reorders_sectors: bool,
}

#[derive(Clone)]
pub enum Change {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

#[derive(Clone, Default)]
struct Folder {
    visible: BTreeMap<String, Node>,
    /// With the number of the change that set each, so that an earlier change cannot undo a later.
    durable: BTreeMap<String, (u64, Option<Node>)>,
    unsynced: Vec<(u64, Arc<[Link]>)>,
}

/// A folder, a name in it, and what the name is to stand for.
type Link = (usize, String, Option<Node>);

impl Damage {
    /// `files` names what the disk holds.
    pub fn note(self, paths: &mut Paths, files: &str) {
        paths.note_if(self.loses_bytes, &format!("unsynced bytes of {files} are lost"));
        paths.note_if(self.tears_a_write, &format!("a write to {files} is torn"));
        paths.note_if(self.reorders_sectors, &format!("sectors of {files} persist out of order"));
    }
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

    pub fn sectors(self) -> Vec<Change> {
        let Change::Write(mut at, written) = self else { return vec![self] };
        let (mut rest, mut sectors) = (&written[..], Vec::new());
        while let Some(sector) = rest.split_off(..rest.len().min(SECTOR - at % SECTOR)).filter(|it| !it.is_empty()) {
            sectors.push(Change::Write(at, sector.to_vec()));
            at += sector.len();
        }
        sectors
    }
}

impl File {
    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(&mut self.durable));
    }

    pub fn forget_unsynced(&mut self) {
        self.has_phantoms |= !self.unsynced.is_empty();
        self.unsynced.clear();
    }

    fn drop_phantoms(&mut self) {
        if std::mem::take(&mut self.has_phantoms) {
            self.visible.clone_from(&self.durable);
            self.unsynced.iter().for_each(|change| change.apply(&mut self.visible));
        }
    }

    fn lose_power(&mut self, share: f64, rng: &mut Rng, damage: &mut Damage) {
        let mut has_lost = false;
        for change in self.unsynced.drain(..) {
            let (is_write, sectors) = (matches!(change, Change::Write(..)), change.sectors());
            let mut kept = 0;
            for sector in &sectors {
                if rng.f64() < share {
                    sector.apply(&mut self.durable);
                    kept += 1;
                    damage.reorders_sectors |= is_write && has_lost;
                } else {
                    has_lost |= is_write;
                }
            }
            damage.tears_a_write |= (1..sectors.len()).contains(&kept);
        }
        if share > 0.0 && self.visible.len() > self.durable.len() && rng.u8(..4) == 0 {
            self.durable.resize(self.visible.len(), 0);
        }
        damage.loses_bytes |= has_lost;
        self.has_phantoms = false;
        self.visible.clone_from(&self.durable);
    }
}

impl Tree {
    pub fn new(seed: u64) -> Tree {
        Tree { rng: Rng::with_seed(seed), files: Vec::new(), folders: vec![Folder::default()], changes: 0 }
    }

    pub fn find(&self, path: &str) -> io::Result<Node> {
        let (folder, name) = self.place(path)?;
        if path.is_empty() { Ok(Node::Folder(0)) } else { self.find_in(folder, name) }
    }

    pub fn find_in(&self, folder: usize, name: &str) -> io::Result<Node> {
        Ok(*self.folders[folder].visible.get(name).ok_or(ErrorKind::NotFound)?)
    }

    pub fn file(&self, path: &str) -> io::Result<usize> {
        if let Node::File(file) = self.find(path)? { Ok(file) } else { Err(ErrorKind::IsADirectory.into()) }
    }

    pub fn folder(&self, path: &str) -> io::Result<usize> {
        if let Node::Folder(folder) = self.find(path)? { Ok(folder) } else { Err(ErrorKind::NotADirectory.into()) }
    }

    /// The folder that holds `path`, and its name there.
    fn place<'a>(&self, path: &'a str) -> io::Result<(usize, &'a str)> {
        path.rsplit_once('/').map_or(Ok((0, path)), |(parent, name)| Ok((self.folder(parent)?, name)))
    }

    pub fn list(&self, path: &str) -> io::Result<Vec<String>> {
        Ok(self.folders[self.folder(path)?].visible.keys().cloned().collect())
    }

    pub fn change(&mut self, file: usize, change: Change) {
        self.changes += 1;
        let file = &mut self.files[file];
        change.apply(&mut file.visible);
        file.unsynced.push(change);
        file.changed_at = self.changes;
    }

    /// Changes names as one step.
    fn link(&mut self, paths: &[(&str, Option<Node>)]) -> io::Result<()> {
        let link = |&(path, node)| self.place(path).map(|(folder, name)| (folder, name.to_owned(), node));
        let links: Arc<[Link]> = paths.iter().map(link).collect::<Result<_, _>>()?;
        self.changes += 1;
        for (folder, name, node) in links.iter() {
            let folder = &mut self.folders[*folder];
            match node {
                Some(node) => folder.visible.insert(name.clone(), *node),
                None => folder.visible.remove(name),
            };
            folder.unsynced.push((self.changes, links.clone()));
        }
        Ok(())
    }

    pub fn create(&mut self, path: &str) -> io::Result<usize> {
        self.files.push(File::default());
        self.link(&[(path, Some(Node::File(self.files.len() - 1)))]).map(|()| self.files.len() - 1)
    }

    pub fn make_folder(&mut self, path: &str) -> io::Result<()> {
        if self.find(path).is_ok() {
            return Ok(());
        }
        self.folders.push(Folder::default());
        self.link(&[(path, Some(Node::Folder(self.folders.len() - 1)))])
    }

    pub fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        if self.list(to).is_ok_and(|names| !names.is_empty()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.link(&[(from, None), (to, Some(self.find(from)?))])
    }

    /// `path` and all below it, each folder after what it holds.
    pub fn walk(&self, path: &str) -> Vec<String> {
        let below = self.list(path).into_iter().flatten().flat_map(|name| self.walk(&format!("{path}/{name}")));
        below.chain(self.find(path).is_ok().then(|| path.into())).collect()
    }

    pub fn unlink(&mut self, path: &str) -> io::Result<()> {
        self.link(&[(path, None)])
    }

    pub fn sync_folder(&mut self, path: &str) -> io::Result<()> {
        self.folder(path).map(|folder| self.store_names(folder, 1.0))
    }

    fn store_names(&mut self, folder: usize, share: f64) {
        for (number, links) in std::mem::take(&mut self.folders[folder].unsynced) {
            let is_kept = self.rng.f64() < share;
            for (folder, name, node) in links.iter().filter(|_| is_kept) {
                let known = self.folders[*folder].durable.entry(name.clone()).or_default();
                if known.0 < number {
                    *known = (number, *node);
                }
            }
        }
    }

    /// The kernel evicts the pages that a failed sync gave up on.
    pub fn drop_phantoms(&mut self) {
        self.files.iter_mut().for_each(File::drop_phantoms);
    }

    /// Each file and folder keeps one of these `shares` of its unsynced changes.
    pub fn lose_power(&mut self, shares: &[f64]) -> Damage {
        let mut damage = Damage::default();
        for file in self.files.iter_mut().filter(|file| file.has_phantoms || !file.unsynced.is_empty()) {
            file.lose_power(shares[self.rng.usize(..shares.len())], &mut self.rng, &mut damage);
        }
        for folder in 0..self.folders.len() {
            let share = shares[self.rng.usize(..shares.len())];
            self.store_names(folder, share);
        }
        for Folder { visible, durable, .. } in &mut self.folders {
            *visible = durable.iter().filter_map(|(name, (_, node))| Some((name.clone(), (*node)?))).collect();
        }
        damage
    }
}

//! Writing the files of splayed tables.

use std::io;
use std::sync::Arc;

use tickstack_kdb::file::{ColumnWriter, Compression, Shape, Sink, names_file};
use tickstack_kdb::{Atom, Attribute, Domain, Kind, List, Symbol, Value, Vector};

use super::Volume;
use super::paths::{COLUMN_LIST, parent};
use crate::error::failed;
use crate::{File, StoreError};

/// Rows go to a file this many at a time, which bounds the memory that writing takes.
pub(super) const BATCH_ROWS: usize = 1 << 16;
/// With more than this many written, the files are synced so that they can be closed.
const MAX_OPEN_FILES: usize = 64;

struct Output(Arc<dyn File>);

impl Sink for Output {
    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_at(position, bytes)
    }
}

/// New files and folders. Syncing them together lets the file system commit its journal once.
///
/// One that is neither synced nor kept takes its folders with it, so that a step that fills the disk does not leave it full.
pub(super) struct Draft<'a> {
    volume: &'a dyn Volume,
    compression: Compression,
    files: Vec<(String, Arc<dyn File>)>,
    folders: Vec<String>,
    made: Vec<String>,
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        // The next attempt removes them in any case.
        self.made.iter().for_each(|folder| _ = self.volume.remove_folder(folder));
    }
}

/// Takes a column's next rows.
pub(super) type Append<'a> = &'a mut dyn FnMut(&Value) -> Result<(), StoreError>;

impl<'a> Draft<'a> {
    pub fn new(volume: &'a dyn Volume, compression: Compression) -> Draft<'a> {
        Draft { volume, compression, files: Vec::new(), folders: Vec::new(), made: Vec::new() }
    }

    /// Makes an empty folder, in place of whatever an earlier attempt left there.
    pub fn folder(&mut self, path: &str) -> Result<(), StoreError> {
        self.volume.remove_folder(path).map_err(failed("remove", path))?;
        self.volume.make_folder(path).map_err(failed("make", path))?;
        self.made.push(path.into());
        self.note(path);
        Ok(())
    }

    pub fn column_list(&mut self, folder: &str, names: &[Symbol]) -> Result<(), StoreError> {
        self.file(&format!("{folder}/{COLUMN_LIST}"), &names_file(names))
    }

    fn file(&mut self, path: &str, contents: &[u8]) -> Result<(), StoreError> {
        let file = self.volume.create(path).map_err(failed("create", path))?;
        file.write_at(0, contents).map_err(failed("write", path))?;
        self.note(path);
        self.files.push((path.into(), file));
        Ok(())
    }

    /// `fill` must append exactly `rows` rows.
    pub fn column(
        &mut self,
        path: &str,
        (shape, attribute): (Shape, Attribute),
        rows: usize,
        fill: impl FnOnce(Append) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let create = |suffix: &str| self.volume.create(&format!("{path}{suffix}")).map(Output);
        let mut writer =
            ColumnWriter::create(shape, rows, attribute, self.compression, create).map_err(failed("create", path))?;
        fill(&mut |batch| writer.append(batch).map_err(failed("write", path)))?;
        let outputs = writer.finish().map_err(failed("write", path))?;
        self.note(path);
        self.files.extend(outputs.into_iter().map(|output| (path.into(), output.0)));
        if self.files.len() > MAX_OPEN_FILES { self.sync_files() } else { Ok(()) }
    }

    /// A column of one long.
    pub fn number(&mut self, path: &str, number: i64) -> Result<(), StoreError> {
        let column = Value::vector(Kind::Long, vec![number]);
        self.column(path, (Shape::Plain(Kind::Long), Attribute::None), 1, |append| append(&column))
    }

    fn note(&mut self, path: &str) {
        if !self.folders.iter().rev().any(|known| known == parent(path)) {
            self.folders.push(parent(path).into());
        }
    }

    fn sync_files(&mut self) -> Result<(), StoreError> {
        self.files.drain(..).try_for_each(|(path, file)| file.sync().map_err(failed("sync", &path)))
    }

    /// For files that need not outlast the process.
    pub fn keep_unsynced(mut self) {
        self.made.clear();
    }

    /// Returns once everything is on disk.
    pub fn sync(mut self) -> Result<(), StoreError> {
        self.sync_files()?;
        self.folders.iter().try_for_each(|folder| sync_folder(self.volume, folder))?;
        self.made.clear();
        Ok(())
    }
}

pub(super) fn sync_folder(volume: &dyn Volume, folder: &str) -> Result<(), StoreError> {
    volume.sync(folder).map_err(failed("sync", if folder.is_empty() { "the shard's folder" } else { folder }))
}

/// Returns once the move is on disk.
pub(super) fn rename(volume: &dyn Volume, from: &str, to: &str) -> Result<(), StoreError> {
    volume.rename(from, to).map_err(failed("rename", from))?;
    sync_folder(volume, parent(to))?;
    if parent(from) == parent(to) { Ok(()) } else { sync_folder(volume, parent(from)) }
}

/// A crash leaves either the old file or the new.
pub(super) fn replace_file(volume: &dyn Volume, path: &str, contents: &[u8]) -> Result<(), StoreError> {
    // Hidden, so that kdb+ passes over one that a crash left.
    let name = &path[path.rfind('/').map_or(0, |slash| slash + 1)..];
    let next = format!("{}.{name}.next", &path[..path.len() - name.len()]);
    let mut draft = Draft::new(volume, Compression::None);
    // Emptying it gives back the room that it took.
    draft.file(&next, contents).and_then(|()| draft.sync_files()).inspect_err(|_| _ = volume.create(&next))?;
    rename(volume, &next, path)
}

/// Null rows, in the form that a column's file takes and gives. `names` are the sym file's.
pub(super) fn nulls(shape: Shape, rows: usize, names: &Domain) -> Value {
    match shape {
        Shape::Plain(kind) => Vector::repeat(&Atom::null(kind), rows).into(),
        Shape::Enumerated => Value::vector(Kind::Long, vec![names.find(b"").map_or(i64::MIN, i64::from); rows]),
        Shape::Nested(kind) => List::from_flat(Vector::empty(kind), vec![0; rows + 1].into()).into(),
    }
}

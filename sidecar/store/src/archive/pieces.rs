//! New rows for one date of a table. They are written as segments are, so that they are read and merged as those are.

use std::sync::Arc;

use tickstack_kdb::file::Compression;
use tickstack_kdb::{Buffer, Table};

use super::columns::Draft;
use super::partition::Source;
use super::paths::STAGED_HOOKS;
use super::{Layout, Partition, Rows, Snapshot, Summary, Writer, segment};
use crate::StoreError;
use crate::error::failed;

/// Nothing of it outlasts the process.
pub struct Pieces {
    folder: String,
    pub(super) layout: Layout,
    summaries: Vec<Summary>,
    /// How much of the sym file they refer to. It must be committed before they are opened.
    pub(super) sym_bytes: u64,
}

impl Pieces {
    pub(super) fn begin(writer: &Writer, folder: String, layout: Layout) -> Result<Pieces, StoreError> {
        writer.empty_folder(&folder)?;
        Ok(Pieces { folder, layout, summaries: Vec::new(), sym_bytes: 0 })
    }

    /// At least one row.
    pub fn add(&mut self, writer: &Writer, table: Table, arrivals: Buffer<i64>) -> Result<(), StoreError> {
        let mut draft = Draft::new(&*writer.volume, Compression::None);
        let folder = format!("{}/{}", self.folder, self.summaries.len());
        draft.folder(&folder)?;
        let rows = Rows { name: self.layout.name.clone(), table, arrivals, messages: Vec::new() };
        self.sym_bytes = writer.enumerating(|sym_file| {
            segment::write(&mut draft, &folder, rows, sym_file).map(|summary| self.summaries.push(summary))
        })?;
        draft.keep_unsynced();
        Ok(())
    }

    pub(super) fn open(&self, snapshot: &Snapshot) -> Result<Partition, StoreError> {
        let source = |(number, summary): (usize, &Summary)| {
            let files = snapshot.open(format!("{}/{number}/{}", self.folder, self.layout.name))?;
            Ok(Source { files: Arc::new(files), segment: Some((0..0, *summary)) })
        };
        let sources = self.summaries.iter().enumerate().map(source).collect::<Result<_, StoreError>>()?;
        Ok(snapshot.partition_of(&self.layout, sources))
    }
}

impl Writer {
    /// Makes room for what a date's hooks will write, in place of whatever an earlier attempt left.
    pub fn clear_hook_output(&self) -> Result<(), StoreError> {
        self.empty_folder(STAGED_HOOKS)
    }

    /// Gives that room back, after an attempt that failed.
    pub fn drop_hook_output(&self) -> Result<(), StoreError> {
        self.volume.remove_folder(STAGED_HOOKS).map_err(failed("remove", STAGED_HOOKS))
    }

    fn empty_folder(&self, folder: &str) -> Result<(), StoreError> {
        let mut draft = Draft::new(&*self.volume, Compression::None);
        draft.folder(folder).map(|()| draft.keep_unsynced())
    }

    /// Each output since the room was made needs a `number` of its own.
    pub fn begin_hook_output(&self, number: usize, layout: Layout) -> Result<Pieces, StoreError> {
        Pieces::begin(self, format!("{STAGED_HOOKS}/{number}"), layout)
    }

    pub fn open_hook_output(&self, pieces: &Pieces) -> Result<Arc<Partition>, StoreError> {
        self.commit(|catalogue| catalogue.sym_bytes = catalogue.sym_bytes.max(pieces.sym_bytes))?;
        pieces.open(&self.snapshot()?).map(Arc::new)
    }
}

//! One table's folder, in a segment or a partition.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use tickstack_kdb::file::{ColumnFile, Contents, Shape, names};
use tickstack_kdb::{Buffer, Data, Domain, Kind, Symbol, Value};

use super::paths::{ARRIVAL, COLUMN_LIST, MESSAGE, ORDER};
use super::{Pinned, Stamp, Volume};
use crate::StoreError;
use crate::error::{failed, unfit};

const CHUNK_ROWS: usize = 4096;

pub(super) struct TableFiles {
    volume: Arc<dyn Volume>,
    pub folder: String,
    /// Columns are opened as queries need them, and by then a change may have put another folder at that path.
    pinned: Option<Box<dyn Pinned>>,
    pub names: Vec<Symbol>,
    /// For each symbol, in order of name, its position in the sym file.
    pub keys: Buffer<i64>,
    /// Each symbol's first row, and then the number of rows.
    pub starts: Buffer<i64>,
    pub is_compressed: bool,
    /// If a change wrote it, whether arrival numbers alone order its rows.
    pub replacement: Option<bool>,
    kept: Mutex<HashMap<String, Arc<ColumnFile>>>,
    /// For each [`CHUNK_ROWS`] that a query has searched, whether `time` falls there only where the symbol changes.
    rising: OnceLock<Vec<OnceLock<bool>>>,
    /// Of each file as it was when it was read.
    stamps: Mutex<HashMap<String, Option<Stamp>>>,
}

impl TableFiles {
    /// `symbols` are the sym file's names.
    pub fn open(volume: &Arc<dyn Volume>, folder: String, symbols: &Domain) -> Result<TableFiles, StoreError> {
        TableFiles::read(volume, folder, None, symbols)
    }

    /// The same, for a folder that a change may move.
    pub fn pin(volume: &Arc<dyn Volume>, folder: String, symbols: &Domain) -> Result<TableFiles, StoreError> {
        let pinned = volume.pin(&folder).map_err(failed("open", &folder))?;
        TableFiles::read(volume, folder, Some(pinned), symbols)
    }

    fn read(
        volume: &Arc<dyn Volume>,
        folder: String,
        pinned: Option<Box<dyn Pinned>>,
        symbols: &Domain,
    ) -> Result<TableFiles, StoreError> {
        let (keys, starts, is_compressed, replacement, kept, rising, stamps) = Default::default();
        let mut files = TableFiles {
            volume: volume.clone(),
            folder,
            pinned,
            names: Vec::new(),
            keys,
            starts,
            is_compressed,
            replacement,
            kept,
            rising,
            stamps,
        };
        let list = files.path(COLUMN_LIST);
        let contents = files.contents(COLUMN_LIST).map_err(failed("read", &list))?;
        files.names =
            names(&contents).ok_or_else(|| unfit(&list, "it is no list of columns"))?.map(Symbol::new).collect();

        let (path, sym) = (files.path("sym"), files.open_file("sym")?);
        (files.keys, files.starts) = sym.runs()?.ok_or_else(|| unfit(&path, "it has no p# index"))?;
        files.is_compressed = sym.items::<u8>().is_none();
        if files.keys.iter().any(|&key| !(0..symbols.len() as i64).contains(&key)) {
            return Err(unfit(&path, "it refers to symbols that the sym file lacks"));
        } else if !files.keys.is_sorted_by(|&key, &next| symbols.name(key as u32) < symbols.name(next as u32)) {
            return Err(unfit(&path, "it is not sorted"));
        } else if u32::try_from(sym.len()).is_err() {
            return Err(unfit(&path, "it has more than 4,294,967,295 rows"));
        } else if files.names.get(super::SYM).is_none_or(|name| **name != *b"sym") {
            return Err(unfit(&list, "it does not start with time and sym"));
        }
        if files.stamp(ORDER).map_err(failed("find", &files.path(ORDER)))?.is_some() {
            let order = files.open_file(ORDER)?;
            files.replacement = Some(order.read(&[Range { start: 0, end: 1 }])?.item(0) == Some(Value::long(1)));
        }
        Ok(files)
    }

    pub fn rows(&self) -> usize {
        self.starts[self.keys.len()] as usize
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    fn stamp(&self, name: &str) -> std::io::Result<Option<Stamp>> {
        self.pinned.as_ref().map_or_else(|| self.volume.stamp(&self.path(name)), |pinned| pinned.stamp(name))
    }

    fn contents(&self, name: &str) -> std::io::Result<Contents> {
        let (path, stamp) = (self.path(name), self.stamp(name)?);
        self.stamps.lock().expect("never poisoned").entry(path.clone()).or_insert(stamp);
        self.pinned.as_ref().map_or_else(|| self.volume.contents(&path), |pinned| pinned.contents(name))
    }

    fn open_file(&self, name: &str) -> Result<ColumnFile, StoreError> {
        Ok(ColumnFile::open(Path::new(&self.path(name)), |suffix| self.contents(&format!("{name}{suffix}")))?)
    }

    /// `None` for a column that was added after these rows were written. With `keep` it stays mapped for next time.
    pub fn column(&self, name: &str, shape: Shape, keep: bool) -> Result<Option<Arc<ColumnFile>>, StoreError> {
        if let Some(kept) = self.kept.lock().expect("never poisoned").get(name) {
            return Ok(Some(kept.clone()));
        } else if !name.starts_with('.') && !self.names.iter().any(|listed| **listed == *name.as_bytes()) {
            return Ok(None);
        }
        let file = Arc::new(self.open_file(name)?);
        if file.shape() != shape && !matches!((file.shape(), shape), (Shape::Nested(_), Shape::Nested(_))) {
            return Err(unfit(&self.path(name), "its type is not the manifest's"));
        } else if file.len() != self.rows() {
            return Err(unfit(&self.path(name), format!("it has {} rows, and sym has {}", file.len(), self.rows())));
        } else if keep {
            self.kept.lock().expect("never poisoned").insert(name.into(), file.clone());
        }
        Ok(Some(file))
    }

    /// Whether `times`, which is its column, is known never to fall in some `rows` of one symbol.
    pub fn are_rising(&self, times: &[i64], rows: Range<usize>) -> bool {
        const FEW: usize = 32;
        if rows.len() <= FEW {
            return times[rows].is_sorted();
        }
        let known = self.rising.get_or_init(|| vec![OnceLock::new(); times.len().div_ceil(CHUNK_ROWS)]);
        let rises = |chunk: usize| {
            let (start, end) = (chunk * CHUNK_ROWS, times.len().min((chunk + 1) * CHUNK_ROWS + 1));
            let symbols = self.starts[self.starts.partition_point(|&first| first as usize <= start) - 1..].windows(2);
            let mut symbols = symbols
                .map(|pair| start.max(pair[0] as usize)..end.min(pair[1] as usize))
                .take_while(|rows| rows.start < end);
            symbols.all(|rows| times[rows].is_sorted())
        };
        (rows.start / CHUNK_ROWS..=(rows.end - 1) / CHUNK_ROWS).all(|chunk| *known[chunk].get_or_init(|| rises(chunk)))
    }

    /// That of a column's file when it was first mapped.
    pub fn stamp_of_mapped(&self, name: &str) -> Option<Stamp> {
        *self.stamps.lock().expect("never poisoned").get(&self.path(name))?
    }

    /// Only for a segment, whose files are never compressed and so are read in place.
    pub fn arrivals(&self) -> Result<Buffer<i64>, StoreError> {
        let Data::I64(items) = self.whole(ARRIVAL, Kind::Long)? else { unreachable!("they are longs") };
        Ok(items)
    }

    /// The same.
    pub fn messages(&self) -> Result<Buffer<i32>, StoreError> {
        let Data::I32(items) = self.whole(MESSAGE, Kind::Int)? else { unreachable!("they are ints") };
        Ok(items)
    }

    fn whole(&self, name: &str, kind: Kind) -> Result<Data, StoreError> {
        let file = self.column(name, Shape::Plain(kind), true)?.expect("hidden columns are never absent");
        let Value::Vector(items) = file.read(&[Range { start: 0, end: file.len() }])? else {
            unreachable!("it is plain")
        };
        Ok(items.into_data())
    }

    /// Whether the files that it has read are as they were. Touching a mapped file that has shrunk kills the process.
    pub fn is_current(&self) -> bool {
        let stamps = self.stamps.lock().expect("never poisoned");
        stamps.iter().all(|(path, &stamp)| self.volume.stamp(path).is_ok_and(|now| now == stamp))
    }
}

/// Whether there is anything at `path`.
pub(super) fn exists(volume: &dyn Volume, path: &str) -> Result<bool, StoreError> {
    match volume.stamp(path) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => {
            Err(unfit(super::paths::parent(path), "it is a file"))
        }
        stamp => Ok(stamp.map_err(failed("find", path))?.is_some()),
    }
}

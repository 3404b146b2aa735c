//! A table saved as a folder, with a file for each column.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{ColumnFile, Enumerations, FileError, damaged, read_names, within};
use crate::{Symbol, Table, Value};

/// Names from inside a file must not lead out of its folder.
pub(super) fn is_file_name(name: &str) -> bool {
    Path::new(name).file_name() == Some(OsStr::new(name))
}

pub struct Splayed {
    folder: PathBuf,
    names: Vec<Symbol>,
}

impl Splayed {
    pub fn is_at(folder: &Path) -> bool {
        folder.join(".d").is_file()
    }

    /// Reads only the columns' names.
    pub fn open(folder: &Path) -> Result<Splayed, FileError> {
        let path = folder.join(".d");
        let names = read_names(&path)?;
        match names.iter().find(|name| !is_file_name(&name.to_string())) {
            Some(name) => Err(FileError { path, fault: damaged(format!("{name:?} cannot name a column")) }),
            None => Ok(Splayed { folder: folder.into(), names }),
        }
    }

    pub fn names(&self) -> &[Symbol] {
        &self.names
    }

    /// Those of its columns that are `wanted`, or the first if none is, so that the rows can be counted.
    pub fn read(&self, wanted: &[Symbol], enumerations: &Enumerations) -> Result<Table, FileError> {
        let mut names: Vec<Symbol> = self.names.iter().filter(|name| wanted.contains(name)).cloned().collect();
        if names.is_empty() {
            names.extend(self.names.first().cloned());
        }
        let read = |name: &Symbol| ColumnFile::map(&self.folder.join(name.to_string()))?.load(enumerations);
        let columns: Vec<Value> = names.iter().map(read).collect::<Result<_, _>>()?;
        within(&self.folder, || {
            Table::new(&names[..], &columns[..]).map_err(|_| {
                let lengths = names.iter().zip(&columns).map(|(name, column)| format!("{name} {}", column.count()));
                damaged(format!("its columns differ in length: {}", Vec::from_iter(lengths).join(", ")))
            })
        })
    }
}

//! What a database's folder holds: partitions, perhaps in segments; splayed tables; and one-file objects.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Enumerations, FileError, Splayed, within};
use crate::{Atom, Date, Symbol};

#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    /// A date, a month, a year (an int) or a long.
    pub value: Atom,
    pub folder: PathBuf,
}

/// Opening it lists folders, and reads no table.
pub struct Database {
    /// `date`, `month`, `year` or `int`.
    pub partition_column: &'static str,
    /// In order. A value that is in several segments comes once for each.
    pub partitions: Vec<Partition>,
    /// The latest folder of each partitioned table, which gives its columns.
    pub partitioned: BTreeMap<Symbol, PathBuf>,
    pub splayed: BTreeMap<Symbol, PathBuf>,
    /// Files in the root that may be one-file objects.
    pub files: BTreeMap<Symbol, PathBuf>,
    pub enumerations: Enumerations,
}

impl Database {
    /// `root` may also be one splayed table.
    pub fn open(root: &Path) -> Result<Database, FileError> {
        let root = &within(root, || Ok(root.canonicalize()?))?;
        let in_root = if Splayed::is_at(root) { named(vec![root.clone()]) } else { list(root)? };
        let par = root.join("par.txt");
        let mut folders = Vec::new();
        if par.is_file() {
            let segments = within(&par, || Ok(std::fs::read_to_string(&par)?))?;
            for segment in
                segments.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty())
            {
                folders.extend(within(&par, || Ok(list(&root.join(segment))?))?);
            }
        } else {
            folders.clone_from(&in_root);
        }

        folders.retain(|(name, folder)| name.starts_with(|first: char| first.is_ascii_digit()) && folder.is_dir());
        // As in kdb+, the length of the first name says what they are.
        let partition_column = match folders.first().map(|(name, _)| (name.len(), name.contains('.'))) {
            Some((10, true)) | None => "date",
            Some((7, true)) => "month",
            _ if folders.iter().all(|(name, _)| name.len() == 4) => "year",
            _ => "int",
        };
        let mut numbered: Vec<_> =
            folders.into_iter().filter_map(|(name, folder)| Some((parse(partition_column, &name)?, folder))).collect();
        numbered.sort_by_key(|((order, _), _)| *order);
        let partitions: Vec<_> = numbered.into_iter().map(|((_, value), folder)| Partition { value, folder }).collect();

        let mut partitioned = BTreeMap::new();
        for partition in &partitions {
            partitioned.extend(select(&list(&partition.folder)?, Splayed::is_at));
        }
        let (splayed, files) = (select(&in_root, Splayed::is_at), select(&in_root, Path::is_file));
        Ok(Database {
            partition_column,
            partitions,
            partitioned,
            splayed,
            files,
            enumerations: Enumerations::new(root),
        })
    }
}

/// A partition's place in the order, and its value.
fn parse(column: &str, name: &str) -> Option<(i64, Atom)> {
    match column {
        "date" => name.parse().ok().map(|Date(days)| (days.into(), Atom::Date(days))),
        "month" => {
            let first = format!("{name}.01").parse::<Date>().ok()?.to_civil()?;
            let months = (i32::from(first.year()) - 2000) * 12 + i32::from(first.month()) - 1;
            Some((months.into(), Atom::Month(months)))
        }
        "year" => name.parse().ok().map(|year: i32| (year.into(), Atom::Int(year))),
        _ => name.parse().ok().map(|number| (number, Atom::Long(number))),
    }
}

fn list(folder: &Path) -> Result<Vec<(String, PathBuf)>, FileError> {
    within(folder, || {
        Ok(named(std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?))
    })
}

fn named(mut paths: Vec<PathBuf>) -> Vec<(String, PathBuf)> {
    paths.sort();
    paths.into_iter().filter_map(|path| Some((path.file_name()?.to_str()?.into(), path))).collect()
}

/// The entries of one kind whose names q could use.
fn select(entries: &[(String, PathBuf)], is_kind: fn(&Path) -> bool) -> BTreeMap<Symbol, PathBuf> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|part| part.is_ascii_alphanumeric() || part == '_')
    };
    let wanted = entries.iter().filter(|(name, path)| is_name(name) && is_kind(path));
    wanted.map(|(name, path)| (Symbol::new(name), path.clone())).collect()
}

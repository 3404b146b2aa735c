//! One date of one table, in order of `sym` and then arrival, whether it lies in one folder or in many segments.
//!
//! Nothing is copied to put segments in that order: a symbol's rows are a list of stretches of their files. Queries
//! and the merge read the same stretches.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use tickstack_kdb::file::Shape;
use tickstack_kdb::{Domain, Kind, Symbols, Table, Vector};

use super::paths::ARRIVAL;
use super::stretch::Column;
use super::table_files::TableFiles;
use super::{SYM, Summary, shape_of};
use crate::StoreError;

pub struct Partition {
    /// The domain of its `sym` is the symbols that have rows, in order of name.
    empty: Table,
    /// For each of those, its position in the sym file.
    pub(super) positions: Vec<i64>,
    pub(super) names: Arc<Domain>,
    pub(super) sources: Vec<Source>,
    /// Whether a query has failed to read its rows.
    pub(super) has_failed: AtomicBool,
    /// Why, if trying again would not help.
    pub(super) damage: OnceLock<String>,
}

#[derive(Clone)]
pub(super) struct Source {
    pub files: Arc<TableFiles>,
    /// For a segment, the log's messages that it holds and what their rows come to.
    pub segment: Option<(Range<u64>, Summary)>,
}

impl Partition {
    /// `names` are the sym file's.
    pub(super) fn new(empty: &Table, sources: Vec<Source>, names: Arc<Domain>) -> Partition {
        let mut positions = sources.first().map_or_else(Vec::new, |first| first.files.keys.to_vec());
        if sources.len() > 1 {
            let mut is_used = vec![false; names.len()];
            sources.iter().flat_map(|source| source.files.keys.iter()).for_each(|&key| is_used[key as usize] = true);
            positions = (0..).zip(is_used).filter_map(|(position, is_used)| is_used.then_some(position)).collect();
            positions.sort_unstable_by_key(|&position| names.name(position as u32));
        }
        let syms: Symbols = positions.iter().map(|&position| names.name(position as u32)).collect();
        let mut columns = empty.columns().to_vec();
        columns[SYM] = Vector::from(syms.slice(0..0)).into();
        let empty = Table::new(empty.names().clone(), columns).expect("empty columns have one length");
        Partition { empty, positions, names, sources, has_failed: AtomicBool::new(false), damage: OnceLock::new() }
    }

    /// No rows. The domain of its `sym` is the symbols that have some, in order of name.
    pub fn empty(&self) -> &Table {
        &self.empty
    }

    pub fn symbols(&self) -> usize {
        self.positions.len()
    }

    pub fn rows(&self) -> usize {
        self.sources.iter().map(|source| source.files.rows()).sum()
    }

    pub fn is_compressed(&self) -> bool {
        self.sources.iter().any(|source| source.files.is_compressed)
    }

    /// For each segment, what its rows come to; or one `None`, for a merged partition.
    pub fn summaries(&self) -> impl ExactSizeIterator<Item = Option<Summary>> {
        self.sources.iter().map(|source| source.segment.as_ref().map(|(_, summary)| *summary))
    }

    /// The column of this number, or after the last the arrival numbers, in the sources that are `chosen`.
    pub(super) fn column(&self, number: usize, chosen: &[bool], keep: bool) -> Result<Column, StoreError> {
        let (name, shape) = match self.empty.names().get(number) {
            Some(name) => (name.to_string(), shape_of(&self.empty.columns()[number])),
            None => (ARRIVAL.into(), Shape::Plain(Kind::Long)),
        };
        let file = |(source, &is_chosen): (&Source, _)| match is_chosen {
            true => source.files.column(&name, shape, keep),
            false => Ok(None),
        };
        let files = self.sources.iter().zip(chosen).map(file).collect::<Result<_, _>>()?;
        Ok(Column { shape, files, names: self.names.clone() })
    }

    /// Opens every file of the sources from `first` on, and checks that they agree with each other and the manifest.
    pub(super) fn check_from(&self, first: usize) -> Result<(), StoreError> {
        let chosen: Vec<bool> = (0..self.sources.len()).map(|source| source >= first).collect();
        (0..=self.empty.names().len()).try_for_each(|number| self.column(number, &chosen, false).map(drop))
    }
}

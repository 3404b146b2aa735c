//! One date of one table, in order of `sym` and then arrival, whether it lies in one folder or in many segments.
//!
//! Segments need no sorting to be in that order: a symbol's rows are a list of stretches of their files. Queries
//! and the merge read the same stretches.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use tickstack_kdb::file::Shape;
use tickstack_kdb::{Data, Domain, Kind, Symbols, Table, Vector};

use super::copy::Copied;
use super::paths::ARRIVAL;
use super::sequence::Sequence;
use super::stretch::Column;
use super::table_files::TableFiles;
use super::{Room, SYM, Summary, shape_of};
use crate::StoreError;

pub struct Partition {
    /// The domain of its `sym` is the symbols that have rows, in order of name.
    empty: Table,
    /// For each of those, its position in the sym file.
    pub(super) positions: Vec<i64>,
    pub(super) names: Arc<Domain>,
    pub(super) sources: Vec<Source>,
    rows: usize,
    sequence: OnceLock<Sequence>,
    /// Those that queries have read.
    columns: Vec<OnceLock<Copied>>,
    room: Room,
    /// That of a catalogue which is known to list just these segments.
    pub(super) fits_serial: AtomicU64,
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
    pub(super) fn new(empty: &Table, sources: Vec<Source>, names: Arc<Domain>, room: &Room) -> Partition {
        let mut positions = sources.first().map_or_else(Vec::new, |first| first.files.keys.to_vec());
        if sources.len() > 1 {
            let mut is_used = vec![false; names.len()];
            sources.iter().flat_map(|source| source.files.keys.iter()).for_each(|&key| is_used[key as usize] = true);
            positions = (0..).zip(is_used).filter_map(|(position, is_used)| is_used.then_some(position)).collect();
            positions.sort_unstable_by(|&position, &other| names.compare(position as u32, other as u32));
        }
        let syms: Symbols = positions.iter().map(|&position| names.name(position as u32)).collect();
        let mut columns = empty.columns().to_vec();
        columns[SYM] = Vector::from(syms.slice(0..0)).into();
        let empty = Table::new(empty.names().clone(), columns).expect("empty columns have one length");
        let (columns, room) = ((0..=empty.names().len()).map(|_| OnceLock::new()).collect(), room.clone());
        let (sequence, has_failed, damage) = Default::default();
        Partition {
            empty,
            positions,
            names,
            rows: sources.iter().map(|source| source.files.rows()).sum(),
            sources,
            sequence,
            columns,
            room,
            fits_serial: u64::MAX.into(),
            has_failed,
            damage,
        }
    }

    /// No rows. The domain of its `sym` is the symbols that have some, in order of name.
    pub fn empty(&self) -> &Table {
        &self.empty
    }

    pub fn symbols(&self) -> usize {
        self.positions.len()
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn is_compressed(&self) -> bool {
        self.sources.iter().any(|source| source.files.is_compressed)
    }

    /// Whether a change wrote it, so that it stands for its date even with no rows.
    pub fn is_replacement(&self) -> bool {
        self.sources.iter().any(|source| source.files.replacement.is_some())
    }

    /// Whether its table orders these rows by arrival alone, as it does an open date's. They keep a source's order
    /// of symbols that way, while they lie in order of name like any others. Every shard says the same of one date.
    pub fn is_in_arrival_order(&self) -> bool {
        self.sources.iter().any(|source| source.files.replacement == Some(true))
    }

    /// For each segment, what its rows come to; or one `None`, for a merged partition.
    pub fn summaries(&self) -> impl ExactSizeIterator<Item = Option<Summary>> {
        self.sources.iter().map(|source| source.segment.as_ref().map(|(_, summary)| *summary))
    }

    pub(super) fn domain(&self) -> &Arc<Domain> {
        let Some(Data::Symbols(own)) = self.empty.columns()[SYM].as_vector().map(Vector::data) else {
            unreachable!("the second column is sym")
        };
        own.domain()
    }

    pub(super) fn sequence(&self) -> Result<&Sequence, StoreError> {
        get_or_try(&self.sequence, || Sequence::of(self))
    }

    pub(super) fn kept_column(&self, number: usize) -> Result<&Copied, StoreError> {
        get_or_try(&self.columns[number], || Ok(Copied::new(self.column(number, 0, true)?, &self.room)))
    }

    /// The column of this number, or after the last the arrival numbers, in the sources from `first` on.
    pub(super) fn column(&self, number: usize, first: usize, keep: bool) -> Result<Column, StoreError> {
        let (name, shape) = match self.empty.names().get(number) {
            Some(name) => (name.to_string(), shape_of(&self.empty.columns()[number])),
            None => (ARRIVAL.into(), Shape::Plain(Kind::Long)),
        };
        let files = self.sources[first..].iter().map(|source| source.files.column(&name, shape, keep));
        Ok(Column { shape, files: files.collect::<Result<_, _>>()?, names: self.names.clone() })
    }

    /// Opens every file of the sources from `first` on, and checks that they agree with each other and the manifest.
    pub(super) fn check_from(&self, first: usize) -> Result<(), StoreError> {
        (0..=self.empty.names().len()).try_for_each(|number| self.column(number, first, false).map(drop))
    }
}

/// A failure is not kept, since the file may be mended.
fn get_or_try<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T, StoreError>) -> Result<&T, StoreError> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

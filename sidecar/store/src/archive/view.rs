//! The rows of a partition that one query may want.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tickstack_kdb::file::{ColumnFile, Fault, Shape};
use tickstack_kdb::{Buffer, Data, Symbols, Value, Vector};

use super::partition::Source;
use super::sequence::seek;
use super::{Partition, SYM, TIME, shape_of};
use crate::StoreError;
use crate::error::unfit;

/// Its rows keep the numbers that they have among all the partition's.
pub struct View {
    partition: Arc<Partition>,
    runs: Vec<(u32, Range<usize>)>,
    has_stray_times: bool,
}

/// Which of a source's rows are wanted.
#[derive(Clone, Copy)]
pub enum Choice<'a> {
    None,
    All,
    /// Given the earliest and latest of some times, this says which between them are, if those are one range.
    ByTime(&'a dyn Fn((i64, i64)) -> Option<(i64, i64)>),
}

/// Which of a source's rows count.
struct Share<'a> {
    choice: Choice<'a>,
    /// For a choice by time.
    times: Option<Arc<ColumnFile>>,
    /// Each row's message and the first that does not count, unless all do.
    messages: Option<(Buffer<i32>, i32)>,
}

impl<'a> Share<'a> {
    fn of(partition: &Partition, source: &Source, choice: Choice<'a>, messages: u64) -> Result<Share<'a>, StoreError> {
        let mut share = Share { choice, times: None, messages: None };
        match (&source.segment, choice) {
            (_, Choice::None) => {}
            (Some((held, _)), _) if held.end > messages && held.start >= messages => share.choice = Choice::None,
            (Some((held, _)), _) if held.end > messages => {
                share.messages = Some((source.files.messages()?, (messages - held.start) as i32));
            }
            _ => {}
        }
        if let Choice::ByTime(_) = share.choice {
            share.times = source.files.column("time", shape_of(&partition.empty().columns()[TIME]), true)?;
        }
        Ok(share)
    }

    /// Those of one symbol's `rows` that are chosen; `None` if a search cannot tell.
    fn chosen(&self, source: &Source, rows: Range<usize>) -> Option<Range<usize>> {
        let wanted = match self.choice {
            Choice::None => return Some(rows.start..rows.start),
            Choice::All => return Some(rows),
            Choice::ByTime(wanted) => wanted,
        };
        let times = self.times.as_ref()?.items::<i64>().filter(|times| source.files.are_rising(times, rows.clone()))?;
        let times = &times[rows.clone()];
        let (from, until) = wanted((*times.first()?, *times.last()?))?;
        let start = times.partition_point(|&time| time < from);
        Some(rows.start + start..rows.start + seek(times, start, |&time| time <= until))
    }
}

impl View {
    /// The `chosen` rows of each source that are in the date's first `messages`, and whose symbol's flag is 1.
    pub(super) fn new(
        partition: Arc<Partition>,
        symbols: Option<&[u8]>,
        chosen: &[Choice],
        messages: u64,
    ) -> Result<View, StoreError> {
        let shares = partition.sources.iter().zip(chosen);
        let shares = shares.map(|(source, &choice)| Share::of(&partition, source, choice, messages));
        let shares = shares.collect::<Result<Vec<_>, _>>()?;
        let is_whole = shares.iter().all(|share| matches!(share.choice, Choice::All) && share.messages.is_none());
        let is_used = |share: &Share| !matches!(share.choice, Choice::None);
        let used =
            shares.iter().position(is_used).unwrap_or(0)..shares.iter().rposition(is_used).map_or(0, |at| at + 1);
        let (sequence, mut runs, mut has_stray_times) =
            (partition.sequence()?, Vec::<(u32, Range<usize>)>::new(), false);
        let mut add = |code: usize, rows: Range<usize>| match runs.last_mut() {
            _ if rows.is_empty() => {}
            Some((last, run)) if (*last as usize, run.end) == (code, rows.start) => run.end = rows.end,
            _ => runs.push((code as u32, rows)),
        };
        let every = symbols.is_none().then(|| 0..partition.symbols()).into_iter().flatten();
        for code in every.chain(memchr::memchr_iter(1, symbols.unwrap_or_default())) {
            if is_whole {
                add(code, sequence.rows_of(code));
                continue;
            }
            for (first, stretch) in sequence.stretches_of(code, used.clone()) {
                let (number, all) = (stretch.source as usize, stretch.rows());
                let rows = shares[number].chosen(&partition.sources[number], all.clone());
                has_stray_times |= rows.is_none();
                let rows = rows.unwrap_or(all.clone());
                let first = first + rows.start - all.start;
                match &shares[number].messages {
                    None => add(code, first..first + rows.len()),
                    Some((own, bound)) => {
                        let counted = (first..).zip(&own[rows]).filter(|(_, message)| *message < bound);
                        counted.for_each(|(row, _)| add(code, row..row + 1));
                    }
                }
            }
        }
        Ok(View { partition, runs, has_stray_times })
    }

    /// Whether it may have rows that a choice by time did not want.
    pub fn has_stray_times(&self) -> bool {
        self.has_stray_times
    }

    /// Every row of the partition in the column of this number, if that takes no copying.
    pub fn whole(&self, number: usize) -> Option<Value> {
        (number != SYM).then(|| self.partition.kept_column(number))?.ok().filter(|column| column.is_in_one_piece())?;
        self.read(number, std::iter::once(0..self.partition.sequence().ok()?.rows())).ok()
    }

    pub fn rows(&self) -> usize {
        self.runs.iter().map(|(_, rows)| rows.len()).sum()
    }

    /// Its rows in order, each run with its symbol's code. A symbol has several if rows between them are left out.
    pub fn runs(&self) -> &[(u32, Range<usize>)] {
        &self.runs
    }

    /// The rows of `spans`, which must rise, in the column of this number; after the last come the arrival numbers.
    pub fn read(&self, number: usize, spans: impl Iterator<Item = Range<usize>>) -> Result<Value, StoreError> {
        self.read_joined(number, &joined_spans(spans)).inspect_err(|error| {
            self.partition.has_failed.store(true, Ordering::Relaxed);
            if !matches!(error, StoreError::File(error) if matches!(error.fault, Fault::Io(_))) {
                self.partition.damage.get_or_init(|| error.to_string());
            }
        })
    }

    fn read_joined(&self, number: usize, spans: &[Range<usize>]) -> Result<Value, StoreError> {
        let sequence = self.partition.sequence()?;
        if number == SYM {
            // The `p#` index says what they are, so the column is never read.
            return Ok(Vector::from(Symbols::new(sequence.codes(spans), self.partition.domain().clone())).into());
        }
        let column = self.partition.kept_column(number)?;
        let items = column.read(sequence, spans)?;
        match items.as_vector().map(Vector::data) {
            Some(Data::I64(positions)) if column.shape() == Shape::Enumerated => self.named(number, positions),
            _ => Ok(items),
        }
    }

    fn named(&self, number: usize, positions: &[i64]) -> Result<Value, StoreError> {
        let names = &self.partition.names;
        if !positions.iter().fold(true, |all, &position| all & ((position as usize) < names.len())) {
            let path = self.partition.sources[0].files.path(&self.partition.empty().names()[number].to_string());
            return Err(unfit(&path, "it refers to symbols that the sym file lacks"));
        }
        let codes: Vec<u32> = positions.iter().map(|&position| position as u32).collect();
        Ok(Vector::from(Symbols::new(codes, names.clone())).into())
    }
}

/// Makes one of spans that meet, so that they are read at once.
pub(crate) fn joined_spans(spans: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut joined: Vec<Range<usize>> = Vec::new();
    for span in spans {
        match joined.last_mut() {
            Some(last) if last.end == span.start => last.end = span.end,
            _ => joined.push(span),
        }
    }
    joined
}

//! The rows of a partition that one query may want, numbered from 0 as if they lay in one file.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use tickstack_kdb::file::{Fault, Shape};
use tickstack_kdb::{Data, Symbols, Value, Vector};

use super::stretch::{Column, Stretch, count};
use super::{Partition, SYM, paths};
use crate::StoreError;
use crate::error::unfit;

pub struct View {
    partition: Arc<Partition>,
    chosen: Vec<bool>,
    stretches: Vec<Stretch>,
    /// Where each stretch ends among the view's rows.
    ends: Vec<u32>,
    /// Each symbol that has rows, and those rows.
    runs: Vec<(u32, Range<usize>)>,
    columns: Vec<OnceLock<Column>>,
}

impl View {
    /// The rows of the date's first `messages`, in the sources that are `chosen`, whose symbol's flag is 1.
    pub fn new(
        partition: Arc<Partition>,
        symbols: Option<&[u8]>,
        chosen: Vec<bool>,
        messages: u64,
    ) -> Result<View, StoreError> {
        if u32::try_from(partition.rows()).is_err() {
            return Err(unfit(paths::SEGMENTS, "one date of a table has more than 4,294,967,295 rows; add shards"));
        }
        let (mut walk, mut stretches, mut runs) = (partition.walk(&chosen, messages)?, Vec::new(), Vec::new());
        let mut end = 0;
        for code in (0..partition.symbols()).filter(|&code| symbols.is_none_or(|flags| flags[code] == 1)) {
            let (own, start) = (walk.symbol(code), end);
            own.iter().for_each(|stretch| stretch.push_onto(&mut stretches));
            end += count(own);
            runs.extend((end > start).then_some((code as u32, start..end)));
        }
        let ends = stretches.iter().scan(0, |end, stretch| Some(*end + stretch.len).inspect(|&next| *end = next));
        let columns = (0..=partition.empty().names().len()).map(|_| OnceLock::new()).collect();
        Ok(View { ends: ends.collect(), partition, chosen, stretches, runs, columns })
    }

    pub fn rows(&self) -> usize {
        self.ends.last().map_or(0, |&end| end as usize)
    }

    /// The code of each symbol that has rows, in order, and those rows.
    pub fn runs(&self) -> &[(u32, Range<usize>)] {
        &self.runs
    }

    /// The rows of `spans`, which must rise, in the column of this number; after the last come the arrival numbers.
    pub fn read(&self, number: usize, spans: impl Iterator<Item = Range<usize>>) -> Result<Value, StoreError> {
        if number == SYM {
            return Ok(self.syms(spans));
        }
        self.read_files(number, spans).inspect_err(|error| {
            self.partition.has_failed.store(true, Ordering::Relaxed);
            if !matches!(error, StoreError::File(error) if matches!(error.fault, Fault::Io(_))) {
                self.partition.damage.get_or_init(|| error.to_string());
            }
        })
    }

    fn read_files(&self, number: usize, spans: impl Iterator<Item = Range<usize>>) -> Result<Value, StoreError> {
        let column = match self.columns[number].get() {
            Some(column) => column,
            None => {
                self.partition.column(number, &self.chosen, true).map(|it| self.columns[number].get_or_init(|| it))?
            }
        };
        let (mut stretches, mut at) = (Vec::new(), 0);
        for span in spans {
            let (mut row, end) = (span.start as u32, span.end as u32);
            while row < end {
                at = seek(&self.ends, at, |&end| end <= row);
                let (first, until) = (self.ends[at] - self.stretches[at].len, end.min(self.ends[at]));
                self.stretches[at].part(row - first..until - first).push_onto(&mut stretches);
                row = until;
            }
        }
        let items = column.read(&stretches)?;
        match items.as_vector().map(Vector::data) {
            Some(Data::I64(positions)) if column.shape == Shape::Enumerated => self.named(number, positions),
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

    /// The `p#` index says what they are, so the column is never read.
    fn syms(&self, spans: impl Iterator<Item = Range<usize>>) -> Value {
        let (mut codes, mut at) = (Vec::new(), 0);
        for mut span in spans {
            while !span.is_empty() {
                at = seek(&self.runs, at, |(_, rows)| rows.end <= span.start);
                let (code, rows) = &self.runs[at];
                codes.resize(codes.len() + span.end.min(rows.end) - span.start, *code);
                span.start = rows.end;
            }
        }
        let Some(Data::Symbols(own)) = self.partition.empty().columns()[SYM].as_vector().map(Vector::data) else {
            unreachable!("the second column is sym")
        };
        Vector::from(Symbols::new(codes, own.domain().clone())).into()
    }
}

/// The first of `items`, from `from` on, that is not passed. It is usually that one or the next.
#[inline]
fn seek<T>(items: &[T], from: usize, is_passed: impl Fn(&T) -> bool) -> usize {
    match items[from..].iter().take(2).position(|item| !is_passed(item)) {
        Some(steps) => from + steps,
        None => from + items[from..].partition_point(is_passed),
    }
}

//! A partition's rows numbered from 0, as if they lay in one file.

use std::ops::Range;

use super::Partition;
use super::paths::SEGMENTS;
use super::stretch::Stretch;
use crate::StoreError;
use crate::error::unfit;

/// Takes 16 bytes for each symbol of each source, so the merge does without it.
pub(super) struct Sequence {
    pub stretches: Vec<Stretch>,
    /// The number of each stretch's first row, and then the number of rows.
    starts: Vec<u32>,
    /// For each symbol its first stretch, and then the number of stretches.
    firsts: Vec<u32>,
    /// For each symbol its first row, and then the number of rows.
    symbol_starts: Vec<u32>,
    sources: usize,
    /// Whether each symbol has its stretches in order of source, one in each at most, as unless segments overlap.
    is_by_source: bool,
    /// Whether its rows are those of the first source, as they lie.
    is_one_file: bool,
}

impl Sequence {
    pub fn of(partition: &Partition) -> Result<Sequence, StoreError> {
        if u32::try_from(partition.rows()).is_err() {
            return Err(unfit(SEGMENTS, "one date of a table has more than 4,294,967,295 rows; add shards"));
        }
        let (mut walk, mut stretches, mut firsts) = (partition.walk()?, Vec::new(), vec![0]);
        let mut is_by_source = true;
        while let Some(own) = walk.next_symbol() {
            is_by_source &= own.is_sorted_by(|one, next| one.source < next.source);
            stretches.extend_from_slice(own);
            firsts.push(stretches.len() as u32);
        }
        let mut starts = vec![0];
        starts.extend(stretches.iter().scan(0, |end, stretch| Some(*end + stretch.len).inspect(|&next| *end = next)));
        let symbol_starts = firsts.iter().map(|&first| starts[first as usize]).collect();
        let is_one_file = stretches.iter().zip(&starts).all(|(it, &start)| (it.source, it.start) == (0, start));
        let sources = partition.sources.len();
        Ok(Sequence { stretches, starts, firsts, symbol_starts, sources, is_by_source, is_one_file })
    }

    pub fn rows(&self) -> usize {
        self.starts[self.stretches.len()] as usize
    }

    pub fn rows_of(&self, code: usize) -> Range<usize> {
        self.symbol_starts[code] as usize..self.symbol_starts[code + 1] as usize
    }

    /// Those in `sources` and perhaps others, each with the number of its first row.
    pub fn stretches_of(&self, code: usize, sources: Range<usize>) -> impl Iterator<Item = (usize, Stretch)> {
        let mut own = self.firsts[code] as usize..self.firsts[code + 1] as usize;
        if self.is_by_source {
            // With one in each source at most, much of the search is settled before it touches memory.
            let before = |source: usize| {
                let (least, most) = ((source + own.len()).saturating_sub(self.sources), source.min(own.len()));
                let unknown = &self.stretches[own.start + least..own.start + most];
                own.start + least + unknown.partition_point(|it| (it.source as usize) < source)
            };
            own = before(sources.start)..before(sources.end);
        }

        self.starts[own.clone()].iter().map(|&start| start as usize).zip(self.stretches[own].iter().copied())
    }

    /// Where the rows of `spans`, which must rise, lie.
    pub fn locate(&self, spans: &[Range<usize>]) -> Vec<Stretch> {
        if self.is_one_file {
            let stretch = |span: &Range<usize>| Stretch { source: 0, start: span.start as u32, len: span.len() as u32 };
            return spans.iter().filter(|span| !span.is_empty()).map(stretch).collect();
        }
        let (ends, mut found, mut code, mut at) = (&self.starts[1..], Vec::with_capacity(spans.len()), 0, 0);
        for span in spans {
            let (mut row, end) = (span.start as u32, span.end as u32);
            if row < end {
                // The list of symbols is short enough to stay in the cache, and many queries want each one's last row.
                code = seek(&self.symbol_starts[1..], code, |&next| next <= row);
                let last = self.firsts[code + 1] as usize - 1;
                at = if self.starts[last] <= row { last } else { at.max(self.firsts[code] as usize) };
            }
            while row < end {
                at = seek(ends, at, |&end| end <= row);
                let (first, until) = (self.starts[at], end.min(ends[at]));
                self.stretches[at].part(row - first..until - first).push_onto(&mut found);
                row = until;
            }
        }
        found
    }

    /// The code of the symbol in each row of `spans`, which must rise.
    pub fn codes(&self, spans: &[Range<usize>]) -> Vec<u32> {
        let (mut codes, mut code) = (Vec::with_capacity(spans.iter().map(Range::len).sum()), 0);
        for mut span in spans.iter().cloned() {
            while !span.is_empty() {
                code = seek(&self.symbol_starts[1..], code, |&next| next as usize <= span.start);
                let end = self.rows_of(code).end;
                codes.resize(codes.len() + span.end.min(end) - span.start, code as u32);
                span.start = end;
            }
        }
        codes
    }
}

/// The first of `items`, from `from` on, that is not passed. It is usually near.
#[inline]
pub(super) fn seek<T>(items: &[T], mut from: usize, is_passed: impl Fn(&T) -> bool) -> usize {
    let mut step = 1;
    while items.get(from + step - 1).is_some_and(&is_passed) {
        (from, step) = (from + step, step * 2);
    }
    from + items[from..items.len().min(from + step - 1)].partition_point(is_passed)
}

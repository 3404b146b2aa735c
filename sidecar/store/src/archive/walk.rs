//! Finding each symbol's rows among a partition's sources.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tickstack_kdb::Buffer;

use super::Partition;
use super::stretch::Stretch;
use crate::StoreError;

/// Goes through the symbols in order, and needs memory only for a place in each source.
pub(super) struct Walk<'a> {
    partition: &'a Partition,
    code: usize,
    /// For each source, a place among its keys.
    places: Vec<usize>,
    /// By source; empty if each source's rows all arrived before the next one's.
    arrivals: Vec<Buffer<i64>>,
    found: Vec<Stretch>,
}

impl Partition {
    pub(super) fn walk(&self) -> Result<Walk<'_>, StoreError> {
        let is_in_order = self.summaries().flatten().is_sorted_by(|one, next| one.arrivals.1 < next.arrivals.0);
        let overlapping = self.sources.iter().filter(|_| !is_in_order);
        let arrivals = overlapping.map(|source| source.files.arrivals()).collect::<Result<_, _>>()?;
        Ok(Walk { partition: self, code: 0, places: vec![0; self.sources.len()], arrivals, found: Vec::new() })
    }
}

impl Walk<'_> {
    /// Its rows, in order of arrival.
    pub fn next_symbol(&mut self) -> Option<&[Stretch]> {
        let position = self.partition.positions.get(self.code)?;
        self.code += 1;
        self.found.clear();
        for (source, (held, place)) in (0..).zip(self.partition.sources.iter().zip(&mut self.places)) {
            if held.files.keys.get(*place) == Some(position) {
                let (start, end) = (held.files.starts[*place] as u32, held.files.starts[*place + 1] as u32);
                self.found.push(Stretch { source, start, len: end - start });
                *place += 1;
            }
        }
        if !self.arrivals.is_empty() {
            self.interleave();
        }
        Some(&self.found)
    }

    /// With several routers, a segment's last rows may have arrived after the next one's first.
    fn interleave(&mut self) {
        let arrivals = |stretch: Stretch| &self.arrivals[stretch.source as usize][stretch.rows()];
        if self.found.is_sorted_by(|&one, &next| arrivals(one).last() <= arrivals(next).first()) {
            return;
        }
        let mut waiting: BinaryHeap<_> = self.found.drain(..).map(|it| Reverse((arrivals(it)[0], it))).collect();
        while let Some(Reverse((_, first))) = waiting.pop() {
            let rival = waiting.peek().map_or(i64::MAX, |Reverse((arrival, _))| *arrival);
            let len = arrivals(first).partition_point(|&arrival| arrival <= rival).max(1) as u32;
            self.found.push(first.part(0..len));
            let rest = first.part(len..first.len);
            waiting.extend(arrivals(rest).first().map(|&arrival| Reverse((arrival, rest))));
        }
    }
}

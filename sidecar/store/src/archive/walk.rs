//! Finding each symbol's rows among a partition's sources.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use tickstack_kdb::file::Shape;
use tickstack_kdb::{Buffer, Data, Kind, Value};

use super::Partition;
use super::paths::{ARRIVAL, MESSAGE};
use super::stretch::Stretch;
use super::table_files::TableFiles;
use crate::StoreError;
use crate::error::unfit;

impl Partition {
    /// Of the sources that are `chosen`, only the rows of the date's first `messages` count.
    pub(super) fn walk(&self, chosen: &[bool], messages: u64) -> Result<Walk<'_>, StoreError> {
        let mut cursors = Vec::new();
        for (number, source) in (0..).zip(&self.sources).filter(|(number, _)| chosen[*number as usize]) {
            let bound = match &source.segment {
                Some((held, _)) if held.end > messages && held.start >= messages => continue,
                Some((held, _)) if held.end > messages => {
                    let Data::I32(own) = whole(&source.files, MESSAGE, Kind::Int)? else {
                        unreachable!("they are ints")
                    };
                    Some((own, (messages - held.start) as i32))
                }
                _ => None,
            };
            cursors.push(Cursor { source: number, files: &source.files, next: 0, bound });
        }
        let summaries: Vec<_> = self.summaries().flatten().collect();
        let mut arrivals = Vec::new();
        if cursors.len() > 1 && !summaries.is_sorted_by(|one, next| one.arrivals.1 < next.arrivals.0) {
            arrivals.resize(self.sources.len(), Buffer::default());
            for cursor in &cursors {
                let Data::I64(own) = whole(cursor.files, ARRIVAL, Kind::Long)? else { unreachable!("they are longs") };
                arrivals[cursor.source as usize] = own;
            }
        }
        Ok(Walk { partition: self, cursors, arrivals, found: Vec::new() })
    }
}

/// A hidden column of a segment, which is never compressed and so is read in place.
fn whole(files: &TableFiles, name: &str, kind: Kind) -> Result<Data, StoreError> {
    let file = files.column(name, Shape::Plain(kind), true)?.expect("hidden columns are never absent");
    match file.read(&[Range { start: 0, end: file.len() }])? {
        Value::Vector(vector) => Ok(vector.into_data()),
        _ => Err(unfit(&files.path(name), "its type is wrong")),
    }
}

/// Goes through symbols in order, and needs memory only for a place in each source.
pub(super) struct Walk<'a> {
    partition: &'a Partition,
    cursors: Vec<Cursor<'a>>,
    /// By source; empty if each source's rows all arrived before the next one's.
    arrivals: Vec<Buffer<i64>>,
    found: Vec<Stretch>,
}

struct Cursor<'a> {
    source: u32,
    files: &'a TableFiles,
    /// Among the source's keys.
    next: usize,
    /// If only some rows count, each row's message and the first that does not.
    bound: Option<(Buffer<i32>, i32)>,
}

impl Walk<'_> {
    /// The rows of one symbol, in order of arrival. Each call must have a higher code than the last.
    pub fn symbol(&mut self, code: usize) -> &[Stretch] {
        let (position, names) = (self.partition.positions[code], &self.partition.names);
        let is_earlier = |&key: &i64| key != position && names.name(key as u32) < names.name(position as u32);
        self.found.clear();
        for Cursor { source, files, next, bound } in &mut self.cursors {
            if files.keys.get(*next).is_some_and(is_earlier) {
                *next += files.keys[*next..].partition_point(is_earlier);
            }
            if files.keys.get(*next) != Some(&position) {
                continue;
            }
            let (start, end) = (files.starts[*next] as u32, files.starts[*next + 1] as u32);
            *next += 1;
            match bound {
                None => self.found.push(Stretch { source: *source, start, len: end - start }),
                Some((messages, bound)) => (start..end)
                    .filter(|&row| messages[row as usize] < *bound)
                    .for_each(|start| Stretch { source: *source, start, len: 1 }.push_onto(&mut self.found)),
            }
        }
        if !self.arrivals.is_empty() {
            self.interleave();
        }
        &self.found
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

//! Finds the rows of a part that meet a scan's constraints, while reading as few as it can.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tickstack_kdb::{Symbols, Table, Value};
use tickstack_q::budget::spend;
use tickstack_q::kernel::num::Items;
use tickstack_q::sql::names_in;
use tickstack_q::{Columns, Evaluator, Expression, Result};

use super::Part;
use super::block::{Block, Rows, prepare};
use super::index::{Chunk, MAX_CHUNK_ROWS, Postings, Zone};
use super::time::Period;
use crate::piece::{longs_of, sym_of, vocabulary};

const BLOCKS_PER_CHUNK: usize = 8;
/// A thread is worth starting for this many chunks' worth of rows.
const CHUNKS_PER_THREAD: usize = 1;

pub(super) struct Filter<'a> {
    pub part: &'a Part,
    syms: &'a Symbols,
    chunks: Vec<Arc<Chunk>>,
    /// What `time` alone leaves.
    pub stretches: Vec<Stretch>,
    wanted: Option<Wanted>,
    on_time: Vec<Expression>,
    others: Vec<Expression>,
    pub rows_read: AtomicUsize,
}

/// Rows within one chunk.
pub(super) struct Stretch {
    rows: Range<usize>,
    /// Whether their times are known to meet the constraints.
    is_timely: bool,
}

/// The symbols that the constraints on `sym` alone leave.
struct Wanted {
    flags: Vec<u8>,
    codes: Vec<u32>,
}

struct OnlySym(Value);

impl Columns for OnlySym {
    fn column(&self, name: &[u8]) -> Option<Result<Value>> {
        (name == b"sym").then(|| Ok(self.0.clone()))
    }
}

pub(super) fn mentions_only(tree: &Value, column: &str) -> bool {
    let mut only = true;
    names_in(tree, &mut |name| only &= name == column.as_bytes());
    only
}

pub(super) fn times_of(rows: &Table) -> Option<&[i64]> {
    rows.column("time").and_then(longs_of).map(|times| &times[..])
}

impl<'a> Filter<'a> {
    /// `None` if no row of the part can meet the constraints. `also` narrows the symbols further, with a flag a code.
    pub fn new(
        evaluator: &mut Evaluator,
        part: &'a Part,
        constraints: &[Value],
        also: Option<Vec<u8>>,
    ) -> Result<Option<Filter<'a>>> {
        let syms = sym_of(&part.rows)?;
        let (mut flags, mut periods, mut on_time, mut others) = (also, Vec::new(), Vec::new(), Vec::new());
        for constraint in constraints {
            if mentions_only(constraint, "date") {
                let holds =
                    evaluator.evaluate(&Expression::from_tree(constraint)?, &Block::new(part, Rows::Run(0..1)))?;
                if Items::<u8>::of(&holds)?.as_slice() == [0] {
                    return Ok(None);
                }
            } else if mentions_only(constraint, "sym") {
                let holds = evaluator.evaluate(&Expression::from_tree(constraint)?, &OnlySym(vocabulary(syms)))?;
                let flags = flags.get_or_insert_with(|| vec![1; syms.domain().len()]);
                flags.iter_mut().zip(Items::<u8>::of(&holds)?.as_slice()).for_each(|(flag, holds)| *flag &= holds);
            } else if let Some(period) = part.rows.column("time").and_then(|times| Period::of(constraint, times)) {
                periods.push(period);
                on_time.push(prepare(constraint, part)?);
            } else {
                others.push(prepare(constraint, part)?);
            }
        }
        let wanted = flags.filter(|flags| flags.contains(&0)).map(|flags| {
            let codes = memchr::memchr_iter(1, &flags).map(|code| code as u32).collect();
            Wanted { flags, codes }
        });
        if wanted.as_ref().is_some_and(|wanted| wanted.codes.is_empty()) {
            return Ok(None);
        }
        let (chunks, stretches, rows_read) = (part.index.chunks(part.len()), Vec::new(), AtomicUsize::new(0));
        let mut filter = Filter { part, syms, chunks, stretches, wanted, on_time, others, rows_read };
        let chunks = 0..part.len().div_ceil(part.index.chunk_rows);
        filter.stretches = chunks.filter_map(|chunk| filter.stretch(chunk, &periods)).collect();
        Ok(Some(filter).filter(|filter| !filter.stretches.is_empty()))
    }

    fn rows_of(&self, chunk: usize) -> Range<usize> {
        let size = self.part.index.chunk_rows;
        chunk * size..self.part.len().min((chunk + 1) * size)
    }

    fn stretch(&self, chunk: usize, periods: &[Period]) -> Option<Stretch> {
        let mut stretch = Stretch { rows: self.rows_of(chunk), is_timely: true };
        let Some(times) = times_of(&self.part.rows).filter(|_| !periods.is_empty()) else { return Some(stretch) };
        let zone = || Zone::of(&times[stretch.rows.clone()]);
        let zone = match self.chunks.get(chunk) {
            Some(chunk) => *chunk.zone.get_or_init(zone),
            None if self.wanted.is_none() => zone(),
            None => return Some(Stretch { is_timely: false, ..stretch }),
        };
        for period in periods {
            match period.in_zone(&zone) {
                Some((from, until)) if until < zone.earliest || from > zone.latest || from > until => return None,
                Some((from, until)) if from <= zone.earliest && until >= zone.latest => {}
                Some((from, until)) if zone.is_sorted => {
                    let (start, times) = (stretch.rows.start, &times[stretch.rows]);
                    stretch.rows = start + times.partition_point(|&at| at < from)
                        ..start + times.partition_point(|&at| at <= until);
                }
                _ => stretch.is_timely = false,
            }
        }
        Some(stretch).filter(|stretch| !stretch.rows.is_empty())
    }

    /// The postings of the chunk that a stretch is in, if that is full, and the chunk's first row.
    fn postings(&self, stretch: &Stretch) -> Option<(&Postings, usize)> {
        let chunk = stretch.rows.start / self.part.index.chunk_rows;
        let rows = self.rows_of(chunk);
        Some((self.chunks.get(chunk)?.postings.get_or_init(|| Postings::of(self.syms, rows.clone())), rows.start))
    }

    /// The stretches in order, divided among as many as `threads` if there is enough work.
    pub fn shares(&self, threads: usize) -> impl Iterator<Item = &[Stretch]> {
        let sample = &self.stretches[(self.stretches.len() - 1) / 2];
        let rows = match self.wanted.as_ref().and_then(|wanted| Some((wanted, self.postings(sample)?.0))) {
            // A row that is picked out costs a line of cache in each column.
            Some((wanted, postings)) => {
                8 * wanted.codes.iter().map(|&code| postings.offsets(code).len()).sum::<usize>()
            }
            None => sample.rows.len(),
        };
        let worthwhile = rows * self.stretches.len() / (CHUNKS_PER_THREAD * self.part.index.chunk_rows);
        self.stretches.chunks(self.stretches.len().div_ceil(worthwhile.clamp(1, threads)))
    }

    /// Gives `visit` the rows that meet the constraints, in the log's order. No block is empty.
    pub fn scan(
        &self,
        evaluator: &mut Evaluator,
        stretches: &[Stretch],
        mut visit: impl FnMut(&mut Evaluator, &Block) -> Result<()>,
    ) -> Result<()> {
        let block_rows = self.part.index.chunk_rows / BLOCKS_PER_CHUNK;
        let mut test = |rows: Rows, is_timely: bool| -> Result<()> {
            self.rows_read.fetch_add(rows.len(), Ordering::Relaxed);
            for start in (0..rows.len()).step_by(block_rows) {
                let mut block = Block::new(self.part, rows.slice(start..rows.len().min(start + block_rows)));
                spend(block.rows.len())?;
                for constraint in self.on_time.iter().filter(|_| !is_timely).chain(&self.others) {
                    if block.rows.len() > 0 {
                        let flags = evaluator.evaluate(constraint, &block)?;
                        block = narrowed(block, self.part, Items::<u8>::of(&flags)?.as_slice());
                    }
                }
                if block.rows.len() > 0 {
                    visit(evaluator, &block)?;
                }
            }
            Ok(())
        };
        let Some(wanted) = &self.wanted else {
            return stretches.iter().try_for_each(|stretch| test(Rows::Run(stretch.rows.clone()), stretch.is_timely));
        };
        // A rare symbol has few rows in any one chunk, so they are saved up.
        let (mut rows, mut is_timely) = (Vec::new(), true);
        for stretch in stretches {
            self.find(wanted, stretch, &mut rows);
            is_timely &= stretch.is_timely;
            if rows.len() >= block_rows / 2 {
                test(Rows::Listed(std::mem::take(&mut rows)), std::mem::replace(&mut is_timely, true))?;
            }
        }
        test(Rows::Listed(rows), is_timely)
    }

    /// Adds the rows of a stretch that have a wanted symbol.
    fn find(&self, wanted: &Wanted, stretch: &Stretch, found: &mut Vec<u32>) {
        let (codes, rows) = (&self.syms.codes()[..], stretch.rows.clone());
        match (self.postings(stretch), &wanted.codes[..]) {
            (Some((postings, first)), &[code]) if postings.is_exact() => {
                let offsets = postings.offsets(code);
                let place = |row: usize| offsets.partition_point(|&offset| first + usize::from(offset) < row);
                let is_whole = rows.len() == self.part.index.chunk_rows;
                let offsets = if is_whole { offsets } else { &offsets[place(rows.start)..place(rows.end)] };
                found.extend(offsets.iter().map(|&offset| first as u32 + u32::from(offset)));
            }
            (Some((postings, first)), few)
                if few.iter().map(|&code| 1 + postings.offsets(code).len()).sum::<usize>() < rows.len() / 2 =>
            {
                // Marking the rows puts those of several symbols back in order.
                let mut marks = [0u64; MAX_CHUNK_ROWS / 64];
                for &offset in few.iter().flat_map(|&code| postings.offsets(code)) {
                    marks[usize::from(offset) / 64] |= 1 << (offset % 64);
                }
                let is_exact = postings.is_exact();
                for (word, mut bits) in marks.into_iter().enumerate() {
                    while bits != 0 {
                        let row = first + word * 64 + bits.trailing_zeros() as usize;
                        bits &= bits - 1;
                        if rows.contains(&row) && (is_exact || wanted.flags[codes[row] as usize] == 1) {
                            found.push(row as u32);
                        }
                    }
                }
            }
            _ => {
                let (mut count, flags) = (found.len(), &wanted.flags[..]);
                found.resize(count + rows.len(), 0);
                let slots = &mut found[..];
                for (row, &code) in (rows.start as u32..).zip(&codes[rows]) {
                    slots[count] = row;
                    count += usize::from(flags[code as usize]);
                }
                found.truncate(count);
            }
        }
    }
}

fn narrowed<'a>(block: Block<'a>, part: &'a Part, flags: &[u8]) -> Block<'a> {
    let count = flags.iter().map(|&flag| u32::from(flag)).sum::<u32>() as usize;
    let rows = match count {
        _ if count == flags.len() => return block,
        _ if count < flags.len() / 16 => {
            Rows::Listed(memchr::memchr_iter(1, flags).map(|index| block.rows.get(index)).collect())
        }
        _ => block.rows.kept(flags.iter().copied()),
    };
    Block::new(part, rows)
}

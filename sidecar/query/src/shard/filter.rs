//! Finds the rows of a part that meet a scan's constraints, while reading as few as it can.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tickstack_q::budget::{reserve, spend};
use tickstack_q::kernel::num::Items;
use tickstack_q::{Error, Evaluator, Expression, Result};

use super::block::Block;
use super::by_symbol::Run;
use super::constraints::Constraints;
use super::index::{Index, Zone};
use super::part::{Body, Part, unreadable};
use super::selection::Selection;
use super::time::Period;
use crate::piece::{longs_of, sym_of};

const BLOCKS_PER_CHUNK: usize = 8;
/// A thread is worth starting for this many blocks.
const BLOCKS_PER_THREAD: usize = 96;
/// Below one row in this many, sorting the rows of some symbols beats looking at every row's.
const SPARSE: usize = 16;

/// The order in which a scan wants rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// As they lie in the part.
    Lying,
    /// Each symbol's as they lie, but one symbol after another if that is quicker.
    Any,
    /// The same, where it helps to have them a symbol at a time.
    BySymbol,
}

pub(super) struct Filter<'a> {
    pub part: &'a Part,
    /// What the index leaves, about a block each.
    pub candidates: Vec<Candidates>,
    /// For each code, whether it is wanted, unless the candidates have only symbols that are.
    symbols: Option<Vec<u8>>,
    on_time: Arc<[Expression]>,
    others: Arc<[Expression]>,
    /// Only rows with a higher arrival number are wanted, unless the candidates have no others.
    after: Option<i64>,
    pub rows_read: AtomicUsize,
}

pub(super) struct Candidates {
    rows: Selection,
    times: Times,
}

/// What is known of the times of some rows.
#[derive(Clone, Copy)]
struct Times {
    meet_constraints: bool,
    are_sorted: bool,
}

impl<'a> Filter<'a> {
    /// `None` if no row of the part can meet the constraints. `reads_columns` is false for work that needs nothing but
    /// the index.
    pub fn new(
        part: &'a Part,
        constraints: Constraints,
        access: Access,
        reads_columns: bool,
    ) -> Result<Option<Filter<'a>>> {
        u32::try_from(part.len())
            .map_err(|_| Error::new("limit", "a shard has too many rows of one date; add shards"))?;
        let Constraints { symbols, periods, on_time, others, after } = constraints;
        let mut filter =
            Filter { part, candidates: Vec::new(), symbols, on_time, others, after, rows_read: AtomicUsize::new(0) };
        let (block_rows, times) =
            (part.chunk_rows / BLOCKS_PER_CHUNK, Times { meet_constraints: false, are_sorted: false });
        let is_free = !reads_columns && filter.on_time.is_empty() && filter.others.is_empty();
        let in_runs = |runs: Vec<Run>| {
            let blocks = in_blocks(runs, if is_free { usize::MAX } else { block_rows });
            blocks.into_iter().map(|rows| Candidates { rows, times }).collect()
        };
        match &part.body {
            Body::Memory { arrivals, index } => {
                let reads_columns = || reads_columns || !index.is_rising(arrivals);
                filter.choose(index, &spans(part, index, &periods), access, reads_columns)?;
            }
            Body::Disk(view) => {
                let after = filter.after.take();
                let run = |(code, rows): &(u32, Range<usize>)| {
                    Ok(Run { code: *code, places: arrived_after(part, rows.clone(), after)? })
                };
                filter.candidates = in_runs(view.runs().iter().map(run).collect::<Result<_>>()?);
            }
            Body::Mounted(partition) => {
                // Its arrival numbers are its rows' own.
                let first = filter.after.take().map_or(0, |after| after.saturating_add(1).max(0) as usize);
                filter.candidates = if let Some(runs) = &partition.index().map_err(unreadable)?.runs {
                    let flags = filter.symbols.take();
                    let wanted =
                        runs.iter().filter(|run| flags.as_ref().is_none_or(|flags| flags[run.0 as usize] == 1));
                    in_runs(
                        wanted
                            .map(|(code, rows)| Run { code: *code, places: rows.start.max(first)..rows.end })
                            .collect(),
                    )
                } else {
                    let block = |start: usize| Selection::Span(start..part.len().min(start + block_rows));
                    (first..part.len())
                        .step_by(block_rows)
                        .map(|start| Candidates { rows: block(start), times })
                        .collect()
                };
            }
        }
        Ok(Some(filter).filter(|filter| !filter.candidates.is_empty()))
    }

    pub fn rows_read(&self) -> usize {
        self.rows_read.load(Ordering::Relaxed)
    }

    /// Decides whether to go through the index by symbol, or along the spans that `time` leaves.
    fn choose(
        &mut self,
        index: &Index,
        spans: &[(Range<usize>, Times)],
        access: Access,
        reads_columns: impl Fn() -> bool,
    ) -> Result<()> {
        let (Some(first), Some(last)) = (spans.first(), spans.last()) else { return Ok(()) };
        let (part, hull, syms) = (self.part, first.0.start..last.0.end, sym_of(&self.part.rows)?);
        let (block_rows, count) =
            (part.chunk_rows / BLOCKS_PER_CHUNK, spans.iter().map(|span| span.0.len()).sum::<usize>());
        let is_whole = hull.len() == count;
        let in_order = |pair: &[(Range<usize>, Times)]| {
            part.rows.column("time").and_then(longs_of).is_some_and(|at| at[pair[0].0.end - 1] <= at[pair[1].0.start])
        };
        // Each symbol's run costs something to find, and much more if it must be searched for.
        let least_run = if count == part.len() { SPARSE } else { SPARSE * SPARSE };
        if self.symbols.is_some() || access == Access::BySymbol && count > least_run * syms.domain().len() {
            let times = Times {
                meet_constraints: is_whole && spans.iter().all(|span| span.1.meet_constraints),
                are_sorted: access != Access::Lying
                    && is_whole
                    && spans.iter().all(|span| span.1.are_sorted)
                    && spans.windows(2).all(in_order),
            };
            let runs = index.by_symbol.runs(syms, hull, self.symbols.as_deref());
            let found: usize = runs.iter().map(|run| run.places.len()).sum();
            let blocks = if access != Access::Lying || runs.len() <= 1 {
                // Blocks are only there to keep columns in the cache.
                let is_free = self.others.is_empty() && times.meet_constraints && !reads_columns();
                Some(in_blocks(runs, if is_free { usize::MAX } else { block_rows }))
            } else if found < count / SPARSE {
                reserve(found, 2 * size_of::<u32>())?;
                let mut rows = Selection::Runs(runs).numbers(part).into_owned();
                rows.sort_unstable();
                Some(rows.chunks(block_rows).map(|rows| Selection::Listed(rows.into())).collect())
            } else {
                None
            };
            if let Some(blocks) = blocks {
                self.candidates = blocks.into_iter().map(|rows| Candidates { rows, times }).collect();
                self.symbols = None;
                return Ok(());
            }
        }
        for (span, times) in spans {
            let block = |start: usize| Selection::Span(start..span.end.min(start + block_rows));
            self.candidates
                .extend(span.clone().step_by(block_rows).map(|start| Candidates { rows: block(start), times: *times }));
        }
        Ok(())
    }

    /// The candidates in order, divided among as many as `threads` if there is enough work.
    pub fn shares(&self, threads: usize) -> impl Iterator<Item = &[Candidates]> {
        let count = self.candidates.len();
        self.candidates.chunks(count.div_ceil((count / BLOCKS_PER_THREAD).clamp(1, threads)))
    }

    /// Whether every candidate is known to meet the constraints.
    pub fn is_settled(&self) -> bool {
        self.symbols.is_none()
            && self.after.is_none()
            && self.others.is_empty()
            && (self.on_time.is_empty() || self.candidates.iter().all(|each| each.times.meet_constraints))
    }

    /// All the rows, as one run for each symbol, if the index alone tells which they are.
    pub fn whole_runs(&self) -> Option<Vec<Run>> {
        let mut whole: Vec<Run> = Vec::new();
        for candidates in &self.candidates {
            let Selection::Runs(runs) = &candidates.rows else { return None };
            for run in runs {
                match whole.last_mut().filter(|last| last.code == run.code) {
                    Some(last) if last.places.end != run.places.start => return None,
                    Some(last) => last.places.end = run.places.end,
                    None => whole.push(run.clone()),
                }
            }
        }
        self.is_settled().then_some(whole)
    }

    /// Gives `visit` the rows of a share that meet the constraints. No block is empty.
    pub fn scan(
        &self,
        evaluator: &mut Evaluator,
        share: &[Candidates],
        mut visit: impl FnMut(&mut Evaluator, &Block) -> Result<()>,
    ) -> Result<()> {
        for Candidates { rows, times } in share {
            let mut block = Block::new(self.part, rows);
            block.is_sorted = times.are_sorted;
            self.rows_read.fetch_add(block.len(), Ordering::Relaxed);
            spend(block.len())?;
            if let Some(flags) = &self.symbols {
                let codes = block.codes()?;
                block.narrow(&codes.iter().map(|&code| flags[code as usize]).collect::<Vec<u8>>());
            }
            if let Some(after) = self.after {
                let arrivals = block.selection().arrivals(self.part)?;
                block.narrow(&arrivals.iter().map(|&arrival| u8::from(arrival > after)).collect::<Vec<u8>>());
            }
            for constraint in self.on_time.iter().filter(|_| !times.meet_constraints).chain(&*self.others) {
                if block.len() > 0 {
                    block.narrow(Items::<u8>::of(&evaluator.evaluate(constraint, &block)?)?.as_slice());
                }
            }
            if block.len() > 0 {
                visit(evaluator, &block)?;
            }
        }
        Ok(())
    }
}

/// Of some rows that are in order of arrival, those with a higher number than `after`.
pub(super) fn arrived_after(part: &Part, rows: Range<usize>, after: Option<i64>) -> Result<Range<usize>> {
    let Some(after) = after else { return Ok(rows) };
    let mut unknown = rows.clone();
    while !unknown.is_empty() {
        let middle = unknown.start.midpoint(unknown.end);
        let is_after = Selection::Span(middle..middle + 1).arrivals(part)?[0] > after;
        unknown = if is_after { unknown.start..middle } else { middle + 1..unknown.end };
    }
    Ok(unknown.start..rows.end)
}

/// What the zones leave of each chunk.
fn spans(part: &Part, index: &Index, periods: &[Period]) -> Vec<(Range<usize>, Times)> {
    let chunks = index.chunks(part.len());
    let Some(times) = part.rows.column("time").and_then(longs_of) else {
        return chunks.map(|rows| (rows, Times { meet_constraints: true, are_sorted: false })).collect();
    };
    let span = |(mut rows, zone): (Range<usize>, Zone)| {
        let mut meet_constraints = true;
        for period in periods {
            match (period.settles(&zone), period.in_zone(&zone)) {
                (Some(false), _) => return None,
                (Some(true), _) => {}
                (None, Some((from, until))) if zone.is_sorted => {
                    let (start, times) = (rows.start, &times[rows]);
                    rows = start + times.partition_point(|&at| at < from)
                        ..start + times.partition_point(|&at| at <= until);
                }
                _ => meet_constraints = false,
            }
        }
        (!rows.is_empty()).then_some((rows, Times { meet_constraints, are_sorted: zone.is_sorted }))
    };
    chunks.zip(index.zones(times)).filter_map(span).collect()
}

/// Cuts long runs and bundles short ones.
fn in_blocks(runs: Vec<Run>, block_rows: usize) -> Vec<Selection> {
    let (mut blocks, mut block, mut room) = (Vec::new(), Vec::new(), block_rows);
    for Run { code, mut places } in runs {
        while !places.is_empty() {
            let count = places.len().min(room);
            block.push(Run { code, places: places.start..places.start + count });
            (places.start, room) = (places.start + count, room - count);
            if room == 0 {
                blocks.push(Selection::Runs(std::mem::take(&mut block)));
                room = block_rows;
            }
        }
    }
    blocks.extend((!block.is_empty()).then_some(Selection::Runs(block)));
    blocks
}

//! What is known about a part's rows, beyond the rows themselves.
//!
//! Queries build it, a chunk at a time, from the snapshots they hold. Rows are only ever appended, so what is learnt
//! of a full chunk stays true, and ingest does no work for it and never waits.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tickstack_kdb::Symbols;

/// So that a row's offset in its chunk fits 16 bits.
pub(super) const MAX_CHUNK_ROWS: usize = 1 << 16;

/// Must be shared only by snapshots of one growing part.
pub struct Index {
    pub(super) chunk_rows: usize,
    chunks: Mutex<Vec<Arc<Chunk>>>,
    /// How many leading rows are known to be in order of arrival.
    rising_rows: AtomicUsize,
}

impl Default for Index {
    fn default() -> Index {
        Index::new(MAX_CHUNK_ROWS)
    }
}

impl Index {
    /// Chunks also set the size of a block and of a thread's share, so small ones exercise everything on few rows.
    pub fn new(chunk_rows: usize) -> Index {
        let chunk_rows = chunk_rows.clamp(8, MAX_CHUNK_ROWS);
        Index { chunk_rows, chunks: Mutex::default(), rising_rows: AtomicUsize::new(0) }
    }

    /// The full chunks among the first `rows` rows.
    pub(super) fn chunks(&self, rows: usize) -> Vec<Arc<Chunk>> {
        let (mut chunks, count) = (self.chunks.lock().expect("never poisoned"), rows / self.chunk_rows);
        if chunks.len() < count {
            chunks.resize_with(count, Arc::default);
        }
        chunks[..count].to_vec()
    }

    /// Looks only at rows that no query has looked at before.
    pub(super) fn is_rising(&self, arrivals: &[i64]) -> bool {
        let from = self.rising_rows.load(Ordering::Relaxed).clamp(1, arrivals.len().max(1));
        let rising = from + arrivals[from - 1..].windows(2).take_while(|pair| pair[0] < pair[1]).count();
        self.rising_rows.fetch_max(rising, Ordering::Relaxed);
        rising >= arrivals.len()
    }
}

#[derive(Default)]
pub(super) struct Chunk {
    pub zone: OnceLock<Zone>,
    pub postings: OnceLock<Postings>,
}

/// The times in a chunk. A null is the lowest.
#[derive(Clone, Copy)]
pub(super) struct Zone {
    pub earliest: i64,
    pub latest: i64,
    pub is_sorted: bool,
}

impl Zone {
    pub fn of(times: &[i64]) -> Zone {
        let is_sorted = times.is_sorted();
        let ends = if is_sorted { &[times[0], times[times.len() - 1]] } else { times };
        let (earliest, latest) = ends.iter().fold((i64::MAX, i64::MIN), |(low, high), &at| (low.min(at), high.max(at)));
        Zone { earliest, latest, is_sorted }
    }
}

/// A chunk's rows, sorted by symbol. Past a limit, symbols share buckets, so that its size does not grow with theirs.
pub(super) struct Postings {
    starts: Box<[u32]>,
    offsets: Box<[u16]>,
    /// How many symbols the part had when this was built.
    symbols: usize,
}

impl Postings {
    pub fn of(syms: &Symbols, rows: Range<usize>) -> Postings {
        let (codes, symbols) = (&syms.codes()[rows], syms.domain().len());
        let mask = symbols.min(codes.len() / 4).next_power_of_two() - 1;
        let mut starts = vec![0u32; mask + 2];
        codes.iter().for_each(|&code| starts[(code as usize & mask) + 1] += 1);
        (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        let (mut next, mut offsets) = (starts.clone(), vec![0; codes.len()]);
        for (offset, &code) in codes.iter().enumerate() {
            let next = &mut next[code as usize & mask];
            offsets[*next as usize] = offset as u16;
            *next += 1;
        }
        Postings { starts: starts.into(), offsets: offsets.into(), symbols }
    }

    /// The offsets, in order, of the rows of a symbol and, unless [`Postings::is_exact`], of some others.
    #[inline]
    pub fn offsets(&self, code: u32) -> &[u16] {
        let bucket = code as usize & (self.starts.len() - 2);
        let is_known = (code as usize) < self.symbols;
        if is_known { &self.offsets[self.starts[bucket] as usize..self.starts[bucket + 1] as usize] } else { &[] }
    }

    pub fn is_exact(&self) -> bool {
        self.symbols < self.starts.len()
    }
}

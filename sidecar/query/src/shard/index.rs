//! What is known about a part's rows, beyond the rows themselves.
//!
//! Queries build it, from the snapshots they hold and only as far as they need. Rows are only ever appended, so what
//! has been learnt stays true, and ingest does no work for it and never waits. No lock is held for longer than one
//! chunk of rows takes.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use tickstack_store::archive::Room;

use super::by_symbol::BySymbol;

pub const CHUNK_ROWS: usize = 1 << 16;

/// Must be shared only by snapshots of one growing part.
pub struct Index {
    pub(super) chunk_rows: usize,
    pub(super) by_symbol: BySymbol,
    zones: Mutex<Vec<Zone>>,
    /// How many leading rows are known to be in order of arrival.
    rising_rows: AtomicUsize,
}

impl Index {
    pub fn new(room: &Room) -> Index {
        Index::with_chunks(CHUNK_ROWS, room)
    }

    /// Chunks also set the size of a block and of a thread's share, so small ones exercise everything on few rows.
    pub fn with_chunks(chunk_rows: usize, room: &Room) -> Index {
        let chunk_rows = chunk_rows.max(8);
        let by_symbol = BySymbol::new(chunk_rows, room);
        Index { chunk_rows, by_symbol, zones: Mutex::default(), rising_rows: AtomicUsize::new(0) }
    }

    pub(super) fn chunks(&self, rows: usize) -> impl Iterator<Item = Range<usize>> {
        (0..rows).step_by(self.chunk_rows).map(move |start| start..rows.min(start + self.chunk_rows))
    }

    /// The zone of each chunk. The last may cover later rows too.
    pub(super) fn zones(&self, times: &[i64]) -> Vec<Zone> {
        loop {
            let mut zones = self.zones.lock().expect("never poisoned");
            let known = zones.last().map_or(0, |last| (zones.len() - 1) * self.chunk_rows + last.rows);
            if known >= times.len() {
                return zones[..times.len().div_ceil(self.chunk_rows)].to_vec();
            } else if known.is_multiple_of(self.chunk_rows) {
                zones.push(Zone { rows: 0, earliest: i64::MAX, latest: i64::MIN, is_sorted: true });
            }
            let chunk = known / self.chunk_rows;
            zones[chunk].extend(&times[known..times.len().min((chunk + 1) * self.chunk_rows)]);
        }
    }

    /// Looks only at rows that no query has looked at before.
    pub(super) fn is_rising(&self, arrivals: &[i64]) -> bool {
        let from = self.rising_rows.load(Ordering::Relaxed).clamp(1, arrivals.len().max(1));
        let rising = from + arrivals[from - 1..].windows(2).take_while(|pair| pair[0] < pair[1]).count();
        self.rising_rows.fetch_max(rising, Ordering::Relaxed);
        rising >= arrivals.len()
    }
}

/// The times in a chunk. A null is the lowest.
#[derive(Clone, Copy)]
pub(super) struct Zone {
    rows: usize,
    pub earliest: i64,
    pub latest: i64,
    pub is_sorted: bool,
}

impl Zone {
    pub fn spanning((earliest, latest): (i64, i64)) -> Zone {
        Zone { rows: 0, earliest, latest, is_sorted: false }
    }

    fn extend(&mut self, times: &[i64]) {
        self.rows += times.len();
        for &time in times {
            self.is_sorted &= time >= self.latest;
            (self.earliest, self.latest) = (self.earliest.min(time), self.latest.max(time));
        }
    }
}

//! Small batches of one table, joined so that they are split at once.
//!
//! Splitting takes a loop for each column of each shard, and a loop of a few rows costs as much as one of dozens.

use super::conform::Batch;

/// What is joined stays in the processor's cache.
const FULL_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Bundle {
    rows: usize,
    bytes: usize,
    columns: Vec<Vec<u8>>,
}

impl Bundle {
    /// Whether copying the batch costs less than splitting it alone.
    pub fn suits(batch: &Batch) -> bool {
        batch.bytes() < FULL_BYTES / 4
    }

    pub fn add(&mut self, batch: &Batch) {
        self.columns.resize_with(batch.columns.len(), Vec::new);
        self.columns.iter_mut().zip(&batch.columns).for_each(|(joined, items)| joined.extend_from_slice(items));
        self.rows += batch.rows;
        self.bytes += batch.bytes();
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    pub fn as_batch(&self) -> Batch<'_> {
        Batch { rows: self.rows, columns: self.columns.iter().map(|items| items[..].into()).collect() }
    }

    pub fn clear(&mut self) {
        self.columns.iter_mut().for_each(Vec::clear);
        (self.rows, self.bytes) = (0, 0);
    }
}

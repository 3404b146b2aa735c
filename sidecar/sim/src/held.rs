//! The one exception to a subscriber's order: rows that a router held for a shard when it gave up waiting for it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tickstack_core::wire::{Item, Write};
use tickstack_kdb::ipc::HEADER_BYTES;

use crate::Violation;
use crate::rows::logged_ids;

/// What one router has yet to have confirmed, as seen from its sockets.
#[derive(Default)]
pub struct Unconfirmed {
    ids: BTreeSet<i64>,
    /// By shard and sequence.
    sent: BTreeMap<(usize, u64), Vec<i64>>,
}

impl Unconfirmed {
    pub fn ids(&self) -> impl Iterator<Item = i64> {
        self.ids.iter().copied()
    }

    pub fn note_accepted(&mut self, ids: Range<i64>) {
        self.ids.extend(ids);
    }

    pub fn note_sent(&mut self, shard: usize, frame: &[u8]) -> Result<(), Violation> {
        let mut write = Write::read(&frame[HEADER_BYTES..])?;
        while let Some(item) = write.next_item()? {
            if let Item::Rows(label, message) = item
                && label.produced.is_none()
            {
                self.sent.insert((shard, label.origin.sequence), logged_ids(message)?.1);
            }
        }
        Ok(())
    }

    pub fn note_confirmed(&mut self, shard: usize, sequence: u64) {
        let confirmed = self.sent.extract_if((shard, 0)..=(shard, sequence), |_, _| true);
        confirmed.flat_map(|(_, ids)| ids).for_each(|id| _ = self.ids.remove(&id));
    }
}

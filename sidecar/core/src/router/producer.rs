//! One connection's hold on one `.ts.upd` producer.

use std::collections::{BTreeMap, BTreeSet};

use tickstack_kdb::Symbol;
use tickstack_kdb::log::side::Claim;

use super::{Outbox, Refusal};
use crate::wire::{Marks, raise_marks};

/// How many refused sequence numbers are remembered.
const MAX_REFUSED: usize = 1024;

pub(super) struct Production {
    pub name: Symbol,
    /// For each shard that has not answered the claim, the sequence that it was sent under.
    pub unanswered: BTreeMap<usize, u64>,
    /// The highest token that a shard says holds the name.
    pub holder: i64,
    /// What every shard had logged when the claim reached it. The fence keeps older connections from adding to it.
    pub marks: Marks,
    pub fence: Fence,
    highest: i64,
    refused: BTreeSet<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fence {
    Open,
    /// Rows were dropped, and the feed has not been told.
    Hit,
    Reported,
}

impl Production {
    pub fn new(name: Symbol, token: i64) -> Production {
        let (unanswered, marks, refused) = (BTreeMap::new(), Marks::default(), BTreeSet::new());
        Production { name, unanswered, holder: token, marks, fence: Fence::Open, highest: i64::MIN, refused }
    }

    /// Sends the claim to every shard.
    pub fn send_claim(&mut self, token: i64, outboxes: &mut [Outbox]) {
        let claim = Claim { producer: &self.name, token };
        self.unanswered = outboxes.iter_mut().map(|outbox| outbox.add_claim(claim)).enumerate().collect();
    }

    pub fn note_answer(&mut self, shard: usize, sequence: u64, holder: i64, marks: Marks) {
        if self.unanswered.get(&shard) != Some(&sequence) {
            return;
        }
        self.unanswered.remove(&shard);
        self.holder = self.holder.max(holder);
        raise_marks(&mut self.marks, marks);
    }

    /// Whether a sound batch is new to this connection, rather than a repeat.
    pub fn admit(&mut self, token: i64, sequence: i64) -> Result<bool, Refusal> {
        if self.fence != Fence::Open || self.holder > token {
            Err(Refusal::Fenced(self.name.clone()))
        } else if sequence > self.highest {
            self.highest = sequence;
            self.refused.remove(&sequence);
            Ok(true)
        } else if self.refused.contains(&sequence) {
            // Taking it for a repeat would acknowledge rows that were never stored.
            Err(Refusal::Overtaken(sequence))
        } else {
            Ok(false)
        }
    }

    pub fn note_refused(&mut self, sequence: i64) {
        if sequence > self.highest && self.refused.insert(sequence) && self.refused.len() > MAX_REFUSED {
            self.refused.pop_first();
        }
    }
}

//! Faults that last a while.

use std::collections::BTreeMap;

use tickstack_spec::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spell {
    /// By shard or replica. The process takes no step, and does not start if it is down. Its sockets stay open.
    Frozen(Role, usize),
    FrozenPlanner,
    /// From a router to a shard.
    SlowWrites(usize, usize),
    /// To a router from a shard.
    SlowReceipts(usize, usize),
    /// From a shard's tickerplant to its rdb or wdb.
    SlowStream(Role, usize),
    SlowSync(usize),
    FullLogs(usize),
    FullVolume(usize),
    /// A shard's idb cannot read the segments that are written meanwhile.
    BlindIdb(usize),
}

/// Each with the step at which it ends.
#[derive(Default)]
pub struct Spells(BTreeMap<Spell, u64>);

impl Spells {
    pub fn holds(&self, spell: Spell) -> bool {
        self.0.contains_key(&spell)
    }

    pub fn runs(&self, role: Role, number: usize) -> bool {
        !self.holds(Spell::Frozen(role, number))
    }

    pub fn begin(&mut self, spell: Spell, ends_at: u64) {
        self.0.insert(spell, ends_at);
    }

    pub fn take_ended(&mut self, step: u64) -> Option<Spell> {
        let (&spell, _) = self.0.iter().find(|(_, ends_at)| **ends_at <= step)?;
        self.0.remove(&spell).map(|_| spell)
    }
}

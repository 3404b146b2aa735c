//! Sending a shard's new rows to the others while it is down, because an exchange does not wait.

use std::time::Duration;

use tickstack_spec::stand_in;

use super::{MAX_UNCONFIRMED_BYTES, Outbox, Publication, Router};
use crate::reference::REFERENCE_SHARD;

/// A shard that has been silent for this long is not merely syncing.
const STALL: Duration = Duration::from_secs(1);
/// A stalled shard counts as down at this much, so that a fast feed is not stopped for want of room.
const NEARLY_FULL_BYTES: usize = MAX_UNCONFIRMED_BYTES / 4 * 3;
/// A shard is back once it confirms, and has no more than this left to take in.
const CAUGHT_UP_BYTES: usize = MAX_UNCONFIRMED_BYTES / 4;

#[derive(Default)]
pub(super) struct Health {
    is_linked: bool,
    /// For how long it has been without a link, or has had something to confirm and confirmed nothing.
    silence: Duration,
    is_down: bool,
}

impl Health {
    pub fn note_link(&mut self, is_linked: bool) {
        self.is_linked = is_linked;
    }

    /// Only a confirmation shows that a shard stores rows: one with a full disk still answers.
    pub fn note_confirmation(&mut self, unconfirmed_bytes: usize) {
        self.silence = Duration::ZERO;
        self.is_down &= unconfirmed_bytes > CAUGHT_UP_BYTES;
    }

    pub fn is_down(&self) -> bool {
        self.is_down
    }

    /// Whether what it holds can be expected to be confirmed in a moment.
    pub fn is_prompt(&self) -> bool {
        self.is_linked && self.silence < STALL
    }

    fn pass(&mut self, elapsed: Duration, unconfirmed_bytes: usize, patience: Duration) {
        let is_idle = self.is_linked && unconfirmed_bytes == 0;
        self.silence = if is_idle { Duration::ZERO } else { self.silence + elapsed };
        self.is_down |=
            self.silence >= if unconfirmed_bytes < NEARLY_FULL_BYTES { patience } else { STALL.min(patience) };
    }
}

/// Which shards' rows go elsewhere, and where, as sets of bits. Both are empty unless both have members.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Diversion {
    from: u64,
    to: u64,
}

impl Diversion {
    /// The shard for a row of `.u.upd` whose own is `home`.
    #[inline]
    pub fn shard_for(self, home: u32, sym: &[u8]) -> u32 {
        if self.avoids(home as usize) { stand_in(sym, self.to) } else { home }
    }

    #[inline]
    pub fn avoids(self, shard: usize) -> bool {
        self.from >> shard & 1 == 1
    }

    /// Takes in the losses of `wanted`, but not its returns. Those must wait until the healthy stand-ins have confirmed,
    /// or a symbol's new rows could overtake its diverted ones. If no stand-in is left, there is none to wait for.
    fn narrowed_to(self, wanted: Diversion) -> Diversion {
        let to = wanted.to & !self.from;
        if to == 0 { wanted } else { Diversion { from: wanted.from | self.from, to } }
    }
}

impl Router {
    /// Call this often, with the time for which the router has run since the last call: one that was itself frozen
    /// has learnt nothing of the shards. A shard is down after `patience`; with `None`, never.
    pub fn pass_time(&mut self, elapsed: Duration, patience: Option<Duration>) {
        let mut has_lost_one = false;
        for outbox in &mut self.outboxes[..self.map.shards as usize] {
            let (was_down, held) = (outbox.health.is_down, outbox.unconfirmed_bytes());
            outbox.health.pass(elapsed, held, patience.unwrap_or(Duration::MAX));
            outbox.health.is_down &= patience.is_some();
            has_lost_one |= outbox.health.is_down && !was_down;
        }
        // Without waiting for the others. The record also gives the lost shard something to confirm when it is back.
        if has_lost_one {
            self.diversion = self.diversion.narrowed_to(self.wanted_diversion());
            self.log_places();
        }
        self.switch_if_due();
    }

    pub fn handle_disconnected(&mut self, shard: usize) {
        self.outboxes[shard].health.note_link(false);
    }

    /// The shards whose symbols' new rows go to others.
    pub fn diverted_shards(&self) -> impl Iterator<Item = usize> {
        (0..self.outboxes.len()).filter(|&shard| self.diversion.avoids(shard))
    }

    /// Whether feeds may be read. They pause for one sync at a switch, if that is all that it takes.
    pub fn has_room(&self) -> bool {
        let mut in_use = self.outboxes.iter().enumerate().filter(|&(shard, _)| !self.diversion.avoids(shard));
        !in_use.any(|(_, outbox)| is_full(outbox)) && !self.is_about_to_switch()
    }

    /// False for a call that cannot be diverted, while a shard that it may need is down and has no room.
    #[inline]
    pub fn has_room_for(&self, call: &Publication) -> bool {
        self.diversion.from == 0 || self.diverted_shards().all(|shard| !self.must_wait_for(shard, call))
    }

    fn must_wait_for(&self, shard: usize, call: &Publication) -> bool {
        let is_reference = |name: &[u8]| self.schema.find(name).is_some_and(|(_, table)| table.is_reference());
        is_full(&self.outboxes[shard])
            && (call.produced.is_some() || shard == REFERENCE_SHARD as usize && call.names_any(is_reference))
    }

    /// The diversion that the shards' health calls for.
    pub(super) fn wanted_diversion(&self) -> Diversion {
        let mut wanted = Diversion::default();
        for (shard, outbox) in self.outboxes[..self.map.shards as usize].iter().enumerate() {
            *(if outbox.health.is_down { &mut wanted.from } else { &mut wanted.to }) |= 1 << shard;
        }
        if wanted.from == 0 || wanted.to == 0 { Diversion::default() } else { wanted }
    }
}

fn is_full(outbox: &Outbox) -> bool {
    outbox.unconfirmed_bytes() >= MAX_UNCONFIRMED_BYTES
}

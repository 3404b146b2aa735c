//! True time, and each machine's idea of it.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tickstack_core::router::Now;
use tickstack_kdb::Date;
use tickstack_spec::Role;

pub struct Clocks {
    pub truth: Now,
    /// By role, and shard or replica: how many nanoseconds and dates its clock is ahead.
    errors: BTreeMap<(Role, usize), (i64, i32)>,
}

impl Clocks {
    pub fn new(date: Date) -> Clocks {
        Clocks { truth: Now { clock: 1 << 40, stamp: 0, date }, errors: BTreeMap::new() }
    }

    pub fn of(&self, role: Role, number: usize) -> Now {
        let (nanos, days) = self.errors.get(&(role, number)).copied().unwrap_or_default();
        Now { clock: self.truth.clock + nanos, date: Date(self.truth.date.0 + days), ..self.truth }
    }

    pub fn latest_date(&self) -> Date {
        Date(self.truth.date.0 + self.errors.values().map(|(_, days)| *days).fold(0, i32::max))
    }

    /// Sets one clock forward or back, by anything from a step to far more than a run. Returns whether its date changes.
    pub fn jump(&mut self, role: Role, number: usize, direction: i32, rng: &mut Rng) -> bool {
        let (nanos, days) = self.errors.entry((role, number)).or_default();
        *nanos += i64::from(direction) << rng.u32(9..31);
        // Bounded, or one wild clock would leave every true end of day without effect.
        let moved = if rng.u8(..4) == 0 { (*days + direction * rng.i32(1..4)).clamp(-3, 2) } else { *days };
        std::mem::replace(days, moved) != moved
    }
}

/// The monotonic clock at a true time. Only differences can be seen, so runs do not depend on where it starts.
pub fn instant(nanos: i64) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + Duration::from_nanos(nanos as u64)
}

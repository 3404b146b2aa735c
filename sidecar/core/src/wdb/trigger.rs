//! Decides when to flush.

use std::collections::BTreeMap;

use tickstack_kdb::Symbol;
use tickstack_spec::WritedownLimits;

/// After this many in one date only `maxBytes` causes a flush, since each segment slows every query a little.
const MAX_TIMED_SEGMENTS: usize = 1000;
/// Keeps a segment's rows and messages within 31 bits, whatever `maxBytes` says.
const MAX_BYTES: usize = 8 << 30;

/// For one date. Times are in nanoseconds.
#[derive(Default)]
pub(super) struct Trigger {
    segments: usize,
    bytes: usize,
    /// By the clock, when the first row that waits came.
    since: Option<i64>,
    has_advanced: bool,
    /// By table, since one may hold timestamps and another timespans.
    marks: BTreeMap<Symbol, Marks>,
}

/// Event time at the last flush was `high`, unless that came from a wild row. Then it was `low`.
struct Marks {
    low: Option<i64>,
    high: i64,
    has_leapt: bool,
    latest: i64,
}

impl Trigger {
    pub fn new(segments: usize) -> Trigger {
        Trigger { segments, ..Trigger::default() }
    }

    /// Notes a message whose rows take `bytes`, and the time of its last.
    pub fn note(&mut self, table: &Symbol, time: i64, bytes: usize, now: i64, limits: &WritedownLimits) {
        self.bytes += bytes;
        self.since.get_or_insert(now);
        match self.marks.get_mut(table) {
            _ if time == i64::MIN => {}
            Some(marks) => self.has_advanced |= marks.advance(time, nanos(limits)),
            None => {
                _ = self.marks.insert(table.clone(), Marks { low: None, high: time, has_leapt: false, latest: time })
            }
        }
    }

    pub fn is_due(&self, now: i64, limits: &WritedownLimits) -> bool {
        // A clock that is set back must not hold rows up.
        let is_late = self.since.is_some_and(|since| now.abs_diff(since) >= nanos(limits) as u64);
        self.bytes >= limits.max_bytes.min(MAX_BYTES)
            || (self.has_advanced || is_late) && self.segments < MAX_TIMED_SEGMENTS
    }

    pub fn flushed(&mut self) {
        (self.segments, self.bytes, self.since, self.has_advanced) = (self.segments + 1, 0, None, false);
        // Or each table would cause a flush of its own in each interval.
        for marks in self.marks.values_mut().filter(|marks| marks.latest > marks.high) {
            (marks.low, marks.high) = (Some(marks.latest), marks.latest);
        }
    }
}

fn nanos(limits: &WritedownLimits) -> i64 {
    i64::try_from(limits.interval.as_nanos()).unwrap_or(i64::MAX)
}

impl Marks {
    /// Whether event time has advanced by `interval`.
    fn advance(&mut self, time: i64, interval: i64) -> bool {
        self.latest = time;
        if time >= self.high.saturating_add(interval) {
            let is_leap = time >= self.high.saturating_add(interval).saturating_add(interval);
            if !(is_leap && self.has_leapt) {
                self.low = Some(self.high);
            }
            (self.high, self.has_leapt) = (time, is_leap);
            return true;
        }
        let has_left_low = self.low.is_none_or(|low| time >= low.saturating_add(interval));
        if has_left_low && time < self.high.saturating_sub(interval) {
            // Without a low mark, the very first row was the wild one, and nothing has advanced.
            (self.high, self.has_leapt) = (time, false);
            return self.low.replace(time).is_some();
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const LIMITS: WritedownLimits = WritedownLimits { interval: Duration::from_nanos(100), max_bytes: 1 << 20 };
    const WILD: i64 = 1 << 60;

    /// The clock stands still, and every time comes for two tables.
    fn flushes(times: impl IntoIterator<Item = i64>) -> usize {
        let mut trigger = Trigger::default();
        for time in times {
            ["quote", "trade"].iter().for_each(|table| trigger.note(&Symbol::new(table), time, 1, 0, &LIMITS));
            if trigger.is_due(0, &LIMITS) {
                trigger.flushed();
            }
        }
        trigger.segments
    }

    #[test]
    fn event_time_causes_one_flush_an_interval() {
        assert_eq!(flushes(0..=1000), 10);
    }

    #[test]
    fn a_wild_time_causes_one_flush_at_most_and_stops_none() {
        for wild in [WILD, i64::MAX, -WILD, i64::MIN] {
            for place in [0, 1, 450] {
                let count = flushes((0..place).chain([wild]).chain(place..=1001));
                assert!((9..=11).contains(&count), "{count} flushes with {wild} at {place}");
            }
        }
    }

    #[test]
    fn a_steady_stream_of_late_or_wild_rows_causes_no_storm() {
        assert_eq!(flushes((0..=1000).flat_map(|time| [time, if time < 150 { time } else { time - 1200 }])), 10);
        // With two clocks from the start there is no telling which is right, so both count.
        assert!((10..=22).contains(&flushes((0..=1000).flat_map(|time| [time, time - 1200]))));
        assert!((10..=22).contains(&flushes((0..=1000).flat_map(|time| [time, WILD]))));
    }

    #[test]
    fn the_clock_and_size_cause_flushes_only_when_rows_wait() {
        let (mut trigger, trade) = (Trigger::default(), Symbol::new("trade"));
        assert!(!trigger.is_due(WILD, &LIMITS));
        trigger.note(&trade, 0, 1, 1000, &LIMITS);
        assert_eq!([1099, 1100, 900].map(|now| trigger.is_due(now, &LIMITS)), [false, true, true]);

        let mut crowded = Trigger::new(MAX_TIMED_SEGMENTS);
        crowded.note(&trade, 0, 1, 0, &LIMITS);
        assert!(!crowded.is_due(WILD, &LIMITS));
        crowded.note(&trade, 0, LIMITS.max_bytes, 0, &LIMITS);
        assert!(crowded.is_due(0, &LIMITS));
    }
}

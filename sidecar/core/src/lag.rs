//! How far behind a log's readers are, in time.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Place;

/// A reader that is further behind than so many looks is given the oldest.
const MAX_LOOKS: usize = 4096;
/// Of one second.
const MAX_SAMPLES: usize = 1024;
const WINDOW_SECONDS: usize = 10;

/// Where one log ended at each look, with the time of the first look that found it there.
#[derive(Default)]
pub struct Trail(VecDeque<(Duration, Place)>);

impl Trail {
    pub fn note(&mut self, now: Duration, end: Place) {
        // A power loss may have cut the log.
        self.0.truncate(self.0.partition_point(|&(_, place)| place <= end));
        if self.0.back().is_none_or(|&(_, last)| last < end) {
            self.0.push_back((now, end));
        }
        if self.0.len() > MAX_LOOKS {
            self.0.pop_front();
        }
    }

    /// For how long the log has been known to hold something that a reader at `place` lacks.
    pub fn lag(&self, place: Place, now: Duration) -> Duration {
        let unread = self.0.get(self.0.partition_point(|&(_, end)| end <= place));
        unread.map_or(Duration::ZERO, |&(since, _)| now.saturating_sub(since))
    }
}

/// The times that one table's messages took from a router, over the last few seconds.
#[derive(Default)]
pub struct Transits(VecDeque<Second>);

struct Second {
    second: i64,
    messages: u64,
    most: i64,
    /// Every `stride`th.
    samples: Vec<i64>,
    stride: u64,
}

/// In microseconds.
#[derive(Debug, PartialEq)]
pub struct Summary {
    pub messages: u64,
    pub median: i64,
    pub p99: i64,
    pub max: i64,
}

impl Transits {
    pub fn add(&mut self, second: i64, micros: i64) {
        if self.0.back().is_none_or(|last| last.second != second) {
            self.0.drain(..self.0.len().saturating_sub(WINDOW_SECONDS));
            self.0.push_back(Second { second, messages: 0, most: micros, samples: Vec::new(), stride: 1 });
        }
        let last = self.0.back_mut().expect("pushed above");
        if last.messages.is_multiple_of(last.stride) {
            if last.samples.len() == MAX_SAMPLES {
                (last.samples, last.stride) = (last.samples.iter().copied().step_by(2).collect(), last.stride * 2);
            }
            last.samples.push(micros);
        }
        (last.messages, last.most) = (last.messages + 1, last.most.max(micros));
    }

    /// `None` if there has been no message of late.
    pub fn summary(&self, second: i64) -> Option<Summary> {
        let recent = || self.0.iter().filter(|it| (0..=WINDOW_SECONDS as i64).contains(&(second - it.second)));
        let mut samples = Vec::from_iter(recent().flat_map(|it| it.samples.iter().map(|&micros| (micros, it.stride))));
        samples.sort_unstable();
        let total: u64 = samples.iter().map(|&(_, weight)| weight).sum();
        let percentile = |percent: u64| {
            let mut below = 0;
            let reaches = |&&(_, weight): &&(i64, u64)| {
                below += weight;
                below * 100 >= total * percent
            };
            samples.iter().find(reaches).map(|&(micros, _)| micros)
        };
        let (messages, max) = (recent().map(|it| it.messages).sum(), recent().map(|it| it.most).max()?);
        Some(Summary { messages, median: percentile(50)?, p99: percentile(99)?, max })
    }
}

#[cfg(test)]
mod tests {
    use tickstack_kdb::Date;

    use super::*;

    #[test]
    fn lag_runs_from_the_first_look_that_found_something_unread() {
        let (mut trail, at) = (Trail::default(), Duration::from_secs);
        for (second, day, messages) in [(0, 1, 5), (5, 1, 5), (10, 1, 9), (15, 2, 0)] {
            trail.note(at(second), Place(Date(day), messages));
        }
        let lags =
            [(1, 4), (1, 5), (1, 9), (2, 0)].map(|(day, messages)| trail.lag(Place(Date(day), messages), at(20)));
        assert_eq!(lags, [20, 10, 5, 0].map(at));

        trail.note(at(25), Place(Date(1), 7));
        assert_eq!([6, 7].map(|messages| trail.lag(Place(Date(1), messages), at(30))), [5, 0].map(at));
    }

    #[test]
    fn a_busy_second_counts_for_all_its_messages_and_old_seconds_for_none() {
        let mut transits = Transits::default();
        (0..100).for_each(|_| transits.add(0, 1_000_000));
        (0..100_000).for_each(|micros| transits.add(1, micros));
        let Summary { messages, median, p99, max } = transits.summary(1).unwrap();
        assert_eq!((messages, max), (100_100, 1_000_000));
        assert!((49_500..50_500).contains(&median) && (98_500..99_500).contains(&p99), "{median} {p99}");
        assert_eq!(transits.summary(11).unwrap().max, 99_999);
        assert_eq!(transits.summary(12), None);
    }
}

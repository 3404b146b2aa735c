//! The stack's clock and calendar.

use std::ops::Range;
use std::sync::Mutex;

use anyhow::Result;
use jiff::tz::TimeZone;
use tickstack_kdb::{Date, timestamp_from_instant, timestamp_to_instant};
use tickstack_spec::{Calendar, StackConfig, Timestamps};

/// Instants are UTC, in nanoseconds since 2000.
pub struct Clock {
    offset: i64,
    calendar: Calendar,
    timestamps: Timestamps,
    /// The last date worked out, and instants at which it is known to hold.
    known: Mutex<(Date, Range<i64>)>,
}

impl Clock {
    pub fn new(config: &StackConfig) -> Result<Clock> {
        let calendar = config.end_of_day.calendar()?;
        Ok(Clock {
            offset: config.clock_offset_nanos,
            calendar,
            timestamps: config.timestamps,
            known: Mutex::default(),
        })
    }

    pub fn now(&self) -> i64 {
        timestamp_from_instant(jiff::Timestamp::now()).saturating_add(self.offset)
    }

    pub fn zone(&self) -> &TimeZone {
        self.calendar.zone()
    }

    /// The trading date that follows `date`.
    pub fn date_after(&self, date: Date) -> Date {
        date.to_civil().map_or(date, |date| self.calendar.date_after(date).into())
    }

    /// The time that a row arriving at `instant` is stamped with.
    pub fn stamp(&self, instant: i64) -> i64 {
        match self.timestamps {
            Timestamps::Utc => instant,
            Timestamps::Local => {
                instant + i64::from(self.zone().to_offset(timestamp_to_instant(instant)).seconds()) * 1_000_000_000
            }
        }
    }

    /// The trading date at `instant`, and when it ends.
    pub fn trading_date(&self, instant: i64) -> (Date, i64) {
        let mut known = self.known.lock().expect("never poisoned");
        if !known.1.contains(&instant) {
            let date = self.calendar.trading_date(timestamp_to_instant(instant));
            *known = (date.into(), instant..timestamp_from_instant(self.calendar.end_of(date)));
        }
        (known.0, known.1.end)
    }
}

//! kdb+ counts time from 2000.01.01.

use std::fmt;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp, civil};

pub const NANOS_PER_DAY: i64 = 86_400_000_000_000;
const EPOCH: civil::Date = civil::date(2000, 1, 1);
const EPOCH_INSTANT: Timestamp = Timestamp::constant(946_684_800, 0);

/// Nanoseconds since 2000, saturating at kdb+'s infinities.
pub fn timestamp_from_instant(instant: Timestamp) -> i64 {
    instant.duration_since(EPOCH_INSTANT).as_nanos().clamp(-i128::from(i64::MAX), i128::from(i64::MAX)) as i64
}

pub fn timestamp_to_instant(nanos: i64) -> Timestamp {
    EPOCH_INSTANT + SignedDuration::from_nanos(nanos)
}

/// Days since 2000.01.01.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(pub i32);

impl Date {
    /// `None` for the null, the infinities and years beyond 9999.
    pub fn to_civil(self) -> Option<civil::Date> {
        EPOCH.checked_add(SignedDuration::from_hours(i64::from(self.0) * 24)).ok()
    }
}

impl From<civil::Date> for Date {
    fn from(date: civil::Date) -> Self {
        Date((date.duration_since(EPOCH).as_hours() / 24) as i32)
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_civil() {
            Some(date) => write!(f, "{}", date.strftime("%Y.%m.%d")),
            None => write!(f, "day {}", self.0),
        }
    }
}

impl FromStr for Date {
    type Err = jiff::Error;

    /// Takes `2024.01.02` or `2024-01-02`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        civil::Date::strptime("%Y-%m-%d", text.replace('.', "-")).map(Date::from)
    }
}

impl serde::Serialize for Date {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Date {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Date, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

//! When a trading date ends.

use std::collections::BTreeSet;

use jiff::{
    Timestamp,
    civil::{Date, Time, Weekday},
    tz::{TimeZone, TimeZoneDatabase},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Problems, suggestion};

pub const MAX_HOLIDAYS: usize = 4096;

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EndOfDay {
    /// `HH:MM` or `HH:MM:SS`. A trading date is the local date on which it ends; `00:00` ends the date before.
    #[schemars(pattern(r"^([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?$"))]
    pub time: String,
    /// An IANA name, such as `America/New_York`.
    pub timezone: String,
    /// The days of the week that are trading dates, such as `mon` or `Monday`. Every day if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 7))]
    pub days: Option<Vec<String>>,
    /// Dates that are not trading dates, as `2024-12-25` or `2024.12.25`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_HOLIDAYS), inner(pattern(r"^[0-9]{4}[-.][0-9]{2}[-.][0-9]{2}$")))]
    pub holidays: Vec<String>,
}

impl Default for EndOfDay {
    fn default() -> Self {
        Self { time: "00:00".into(), timezone: "UTC".into(), days: None, holidays: Vec::new() }
    }
}

impl EndOfDay {
    pub fn calendar(&self) -> Result<Calendar, Problems> {
        let mut problems = Problems::default();
        let time = parse_time(&self.time).unwrap_or_else(|| {
            let reason =
                format!("{:?} is not a time of day: write HH:MM or HH:MM:SS, from 00:00 to 23:59:59", self.time);
            problems.add("spec.endOfDay.time", reason);
            Time::midnight()
        });
        let zone = find_zone(&self.timezone).unwrap_or_else(|reason| {
            problems.add("spec.endOfDay.timezone", reason);
            TimeZone::UTC
        });
        let mut trades_on = [self.days.is_none(); 7];
        if self.days.as_ref().is_some_and(Vec::is_empty) {
            problems.add("spec.endOfDay.days", "list at least one day, or leave the field out for every day");
        }
        for (index, day) in self.days.iter().flatten().enumerate() {
            let name = day.to_lowercase();
            match WEEKDAYS.iter().position(|full| name == *full || name == full[..3]) {
                Some(offset) => trades_on[offset] = true,
                None => problems.add(
                    format!("spec.endOfDay.days[{index}]"),
                    format!("{day:?} is not a day of the week, such as mon or Monday"),
                ),
            }
        }
        let mut holidays = BTreeSet::new();
        for (index, holiday) in self.holidays.iter().enumerate() {
            match Date::strptime("%Y-%m-%d", holiday.replace('.', "-")) {
                Ok(date) if holiday.len() == "YYYY-MM-DD".len() => _ = holidays.insert(date),
                _ => problems.add(
                    format!("spec.endOfDay.holidays[{index}]"),
                    format!("{holiday:?} is not a date, such as 2024-12-25 or 2024.12.25"),
                ),
            }
        }
        problems.into_result().map(|()| Calendar { time, zone, trades_on, holidays })
    }
}

fn parse_time(text: &str) -> Option<Time> {
    let whole_minutes_and_seconds = text.split(':').skip(1).all(|part| part.len() == 2 && part < "60");
    let time = Time::strptime("%H:%M:%S", text).or_else(|_| Time::strptime("%H:%M", text));
    time.ok().filter(|_| whole_minutes_and_seconds)
}

/// The bundled database, because every process must agree on the instant and an image has no other.
fn find_zone(name: &str) -> Result<TimeZone, String> {
    let database = TimeZoneDatabase::bundled();
    database.get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known: Vec<_> = database.available().collect();
        format!("{name:?} is not an IANA time zone{}", suggestion(name, known.iter().map(|zone| zone.as_str())))
    })
}

/// A checked [`EndOfDay`]. Every instant belongs to exactly one trading date: the next to end.
#[derive(Clone, Debug, PartialEq)]
pub struct Calendar {
    time: Time,
    zone: TimeZone,
    /// From Monday.
    trades_on: [bool; 7],
    holidays: BTreeSet<Date>,
}

impl Calendar {
    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// The date that is open at `instant`. The instant at which one date ends belongs to the next.
    pub fn trading_date(&self, instant: Timestamp) -> Date {
        // A change of the clocks can push yesterday's end past midnight.
        let today = self.zone.to_datetime(instant).date();
        self.trading_dates_from(today.yesterday().unwrap_or(today))
            .find(|&date| instant < self.end_of(date))
            .unwrap_or(Date::MAX)
    }

    /// The first trading date after `date`.
    pub fn date_after(&self, date: Date) -> Date {
        self.trading_dates_from(date).find(|&next| next > date).unwrap_or(Date::MAX)
    }

    /// A time that the clocks skip is moved on by the length of the gap; one that they repeat counts the first time.
    pub fn end_of(&self, date: Date) -> Timestamp {
        let local_date = if self.time == Time::midnight() { date.tomorrow() } else { Ok(date) };
        local_date.and_then(|date| self.zone.to_timestamp(date.to_datetime(self.time))).unwrap_or(Timestamp::MAX)
    }

    fn trading_dates_from(&self, first: Date) -> impl Iterator<Item = Date> {
        std::iter::successors(Some(first), |date| date.tomorrow().ok())
            .filter(|date| self.trades_on[date.weekday().since(Weekday::Monday) as usize])
            .filter(|date| !self.holidays.contains(date))
    }
}

//! The calendar, and conversions between temporal types. Narrowing rounds down.

use tickstack_kdb::{Kind, NANOS_PER_DAY, Value};

use super::num::{self, Num, kind_of};
use crate::{Result, fail};

pub const MILLISECOND: i64 = 1_000_000;
pub const SECOND: i64 = 1_000 * MILLISECOND;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;

const DAYS_PER_ERA: i64 = 146_097;
/// From 2000.01.01 to 2000.03.01, where a 400-year era starts.
const DAYS_TO_MARCH: i64 = 60;

/// The year, month and day of a date. Unlike a calendar library's, it is defined for every date that q can hold.
pub fn civil(days: i64) -> (i64, i64, i64) {
    let (era, day) = ((days - DAYS_TO_MARCH).div_euclid(DAYS_PER_ERA), (days - DAYS_TO_MARCH).rem_euclid(DAYS_PER_ERA));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    (2000 + era * 400 + year + month / 10, (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

/// The date on which a month, counted from 2000.01, starts.
pub fn month_start(months: i64) -> i64 {
    let (years, month) = ((months - 2).div_euclid(12), (months - 2).rem_euclid(12));
    let (era, year) = (years.div_euclid(400), years.rem_euclid(400));
    era * DAYS_PER_ERA + 365 * year + year / 4 - year / 100 + (153 * month + 2) / 5 + DAYS_TO_MARCH
}

pub fn month_of(days: i64) -> i64 {
    let (year, month, _) = civil(days);
    (year - 2000) * 12 + month - 1
}

pub fn is_temporal(kind: Kind) -> bool {
    kind >= Kind::Timestamp
}

/// Whether the kind is a place on the calendar rather than a length of time.
pub fn is_point(kind: Kind) -> bool {
    matches!(kind, Kind::Timestamp | Kind::Month | Kind::Date | Kind::Datetime)
}

/// Nanoseconds in one unit of the kind; a month has no one length, and counts here as a day.
pub fn unit(kind: Kind) -> i64 {
    match kind {
        Kind::Month | Kind::Date | Kind::Datetime => NANOS_PER_DAY,
        Kind::Minute => MINUTE,
        Kind::Second => SECOND,
        Kind::Time => MILLISECOND,
        _ => 1,
    }
}

/// Of two lengths of time, the kind that can hold both.
pub fn finer(x: Kind, y: Kind) -> Kind {
    if unit(x) <= unit(y) { x } else { y }
}

/// Applies `change` to the items that are neither null nor infinite, giving a value of `kind`.
fn map_finite(x: &Value, kind: Kind, change: impl Fn(i64) -> i64) -> Result<Value> {
    let infinity = if kind_of(x)?.width() == Some(4) { i32::MAX.into() } else { i64::MAX };
    let changed = |item: i64| match item {
        i64::MIN => item,
        _ if item.abs() == infinity => item.signum() * i64::MAX,
        _ => change(item),
    };
    match kind.width() {
        Some(4) => num::map(x, kind, |item| i32::from_i64(changed(item))),
        _ => num::map(x, kind, changed),
    }
}

/// Casts an atom or vector of one temporal kind to another.
pub fn convert(x: &Value, to: Kind) -> Result<Value> {
    use Kind::*;
    let from = kind_of(x)?;
    let scale = |item: i64, by: i64| item.saturating_mul(by).max(-i64::MAX);
    match (from, to) {
        _ if from == to => Ok(x.clone()),
        (Month, Date) => map_finite(x, to, month_start),
        (Date, Month) => map_finite(x, to, month_of),
        (Month, _) | (_, Month) => convert(&convert(x, Date)?, to),
        (Datetime, Date) => num::map(x, to, |days: f64| i32::from_f64(days.floor())),
        (Datetime, _) => {
            let nanos = |days: f64| match i64::from_f64(days * (NANOS_PER_DAY / MILLISECOND) as f64) {
                i64::MIN => i64::MIN,
                milliseconds => scale(milliseconds, MILLISECOND),
            };
            convert(&num::map(x, Timestamp, nanos)?, to)
        }
        (_, Datetime) => num::map(x, to, |item: f64| item / (NANOS_PER_DAY / unit(from)) as f64),
        (Date, Timespan | Minute | Second | Time) => map_finite(x, to, |_| 0),
        // Spelt out so that each divides by a constant.
        (Timestamp, Date) => map_finite(x, to, |nanos| nanos.div_euclid(NANOS_PER_DAY)),
        (Timestamp, Timespan) => map_finite(x, to, |nanos| nanos.rem_euclid(NANOS_PER_DAY)),
        (Timestamp, Minute) => map_finite(x, to, |nanos| nanos.rem_euclid(NANOS_PER_DAY) / MINUTE),
        (Timestamp, Second) => map_finite(x, to, |nanos| nanos.rem_euclid(NANOS_PER_DAY) / SECOND),
        (Timestamp, Time) => map_finite(x, to, |nanos| nanos.rem_euclid(NANOS_PER_DAY) / MILLISECOND),
        (Timespan, Minute) => map_finite(x, to, |nanos| nanos.div_euclid(MINUTE)),
        _ if unit(from) >= unit(to) => {
            let ratio = unit(from) / unit(to);
            map_finite(x, to, |item| scale(item, ratio))
        }
        _ => {
            let ratio = unit(to) / unit(from);
            map_finite(x, to, |item| item.div_euclid(ratio))
        }
    }
}

/// `` `year$x `` and the like; `None` if `name` is no such part.
pub fn part(name: &[u8], x: &Value) -> Option<Result<Value>> {
    let (base, kind, extract): (Kind, Kind, fn(i64) -> i64) = match name {
        b"year" => (Kind::Date, Kind::Int, |days| civil(days).0),
        b"mm" => (Kind::Date, Kind::Int, |days| civil(days).1),
        b"dd" => (Kind::Date, Kind::Int, |days| civil(days).2),
        b"week" => (Kind::Date, Kind::Date, |days| days - (days - 2).rem_euclid(7)),
        b"hh" => (Kind::Second, Kind::Int, |seconds| seconds.div_euclid(3600)),
        b"uu" => (Kind::Second, Kind::Int, |seconds| seconds.div_euclid(60).rem_euclid(60)),
        b"ss" => (Kind::Second, Kind::Int, |seconds| seconds.rem_euclid(60)),
        _ => return None,
    };
    Some(super::atomic::unary(x, &|leaf| match kind_of(leaf)? {
        from if is_temporal(from) && (base == Kind::Second || is_point(from)) => {
            map_finite(&convert(leaf, base)?, kind, extract)
        }
        _ => fail("type"),
    }))
}

/// `ltime`, or with `to_utc`, `gtime`.
pub fn change_zone(x: &Value, zone: &jiff::tz::TimeZone, to_utc: bool) -> Result<Value> {
    let shifted = |nanos: i64| {
        let instant = tickstack_kdb::timestamp_to_instant(nanos);
        if to_utc {
            let local = jiff::tz::Offset::UTC.to_datetime(instant);
            zone.to_timestamp(local).map_or(i64::MIN, tickstack_kdb::timestamp_from_instant)
        } else {
            nanos.saturating_add(i64::from(zone.to_offset(instant).seconds()) * SECOND)
        }
    };
    super::atomic::unary(x, &|leaf| match kind_of(leaf)? {
        kind if is_point(kind) => {
            let stamps = map_finite(&convert(leaf, Kind::Timestamp)?, Kind::Timestamp, shifted)?;
            if kind == Kind::Datetime { convert(&stamps, kind) } else { Ok(stamps) }
        }
        _ => fail("type"),
    })
}

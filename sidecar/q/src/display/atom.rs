//! One atom as text.

use std::cell::Cell;
use std::fmt::{Display, LowerExp};

use tickstack_kdb::{Atom, NANOS_PER_DAY};

use crate::kernel::num::Num;
use crate::kernel::temporal::{MILLISECOND, SECOND, civil};

/// A precision that `\P` never sets.
pub(super) const EXACT: usize = 0;

thread_local! {
    static PRECISION: Cell<usize> = const { Cell::new(7) };
}

/// The significant digits of a float, as `\P` sets them for the request on this thread.
pub(crate) fn precision() -> usize {
    PRECISION.get()
}

pub(crate) fn set_precision(digits: usize) {
    PRECISION.set(digits);
}

/// As C's `%g`.
fn float<F: Display + LowerExp>(value: F) -> String {
    let digits = precision();
    if digits == EXACT {
        return shortest(value);
    }
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text.to_owned() }
    };
    let scientific = format!("{value:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    match exponent.parse::<i32>().unwrap_or(0) {
        exponent if (-4..digits as i32).contains(&exponent) => {
            trimmed(&format!("{value:.*}", (digits as i32 - 1 - exponent) as usize))
        }
        exponent => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}

/// In the form of `%.17g`.
fn shortest<F: Display + LowerExp>(value: F) -> String {
    let scientific = format!("{value:e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    match exponent.parse::<i32>().unwrap_or(0) {
        -4..17 => value.to_string(),
        exponent => format!("{mantissa}e{exponent:+03}"),
    }
}

fn date(days: i64) -> String {
    let (year, month, day) = civil(days);
    format!("{year:04}.{month:02}.{day:02}")
}

fn clock(seconds: i64) -> String {
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn time(milliseconds: i64) -> String {
    format!("{}.{:03}", clock(milliseconds / 1000), milliseconds % 1000)
}

fn time_of_day(nanos: i64) -> String {
    format!("{}.{:09}", clock(nanos / SECOND), nanos % SECOND)
}

fn signed(length: i64, write: impl Fn(i64) -> String) -> String {
    format!("{}{}", if length < 0 { "-" } else { "" }, write(length.abs()))
}

/// The spelling of a null or an infinity, without its type's letter.
pub(super) fn special(atom: &Atom) -> Option<&'static str> {
    fn of<T: Num>(item: T) -> Option<&'static str> {
        let names = if T::FLOAT { ["0N", "0w", "-0w"] } else { ["0N", "0W", "-0W"] };
        [item.is_null(), item == T::INFINITY, item == T::NEG_INFINITY]
            .iter()
            .position(|&is| is)
            .map(|index| names[index])
    }
    match *atom {
        Atom::Float(item) if item.is_nan() => Some("0n"),
        Atom::Short(item) => of(item),
        Atom::Int(item)
        | Atom::Month(item)
        | Atom::Date(item)
        | Atom::Minute(item)
        | Atom::Second(item)
        | Atom::Time(item) => of(item),
        Atom::Long(item) | Atom::Timestamp(item) | Atom::Timespan(item) => of(item),
        Atom::Real(item) => of(item),
        Atom::Float(item) | Atom::Datetime(item) => of(item),
        _ => None,
    }
}

pub(crate) fn atom_bytes(atom: &Atom) -> Vec<u8> {
    const MILLISECONDS_PER_DAY: i64 = NANOS_PER_DAY / MILLISECOND;
    let text = match *atom {
        _ if let Some(special) = special(atom) => if special.ends_with(['N', 'n']) { "" } else { special }.to_owned(),
        Atom::Char(_) | Atom::Symbol(_) => return atom.bytes().to_vec(),
        Atom::Boolean(flag) => u8::from(flag).to_string(),
        Atom::Guid(bytes) => {
            let hex = format!("{:032x}", u128::from_be_bytes(bytes));
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        }
        Atom::Byte(byte) => format!("{byte:02x}"),
        Atom::Short(number) => number.to_string(),
        Atom::Int(number) => number.to_string(),
        Atom::Long(number) => number.to_string(),
        Atom::Real(number) => float(number),
        Atom::Float(number) => float(number),
        Atom::Timestamp(nanos) => {
            format!("{}D{}", date(nanos.div_euclid(NANOS_PER_DAY)), time_of_day(nanos.rem_euclid(NANOS_PER_DAY)))
        }
        Atom::Month(months) => format!("{:04}.{:02}", 2000 + months.div_euclid(12), 1 + months.rem_euclid(12)),
        Atom::Date(days) => date(days.into()),
        Atom::Datetime(days) => {
            let milliseconds = i64::from_f64(days * MILLISECONDS_PER_DAY as f64);
            format!(
                "{}T{}",
                date(milliseconds.div_euclid(MILLISECONDS_PER_DAY)),
                time(milliseconds.rem_euclid(MILLISECONDS_PER_DAY))
            )
        }
        Atom::Timespan(nanos) => {
            signed(nanos, |nanos| format!("{}D{}", nanos / NANOS_PER_DAY, time_of_day(nanos % NANOS_PER_DAY)))
        }
        Atom::Minute(minutes) => signed(minutes.into(), |minutes| format!("{:02}:{:02}", minutes / 60, minutes % 60)),
        Atom::Second(seconds) => signed(seconds.into(), clock),
        Atom::Time(milliseconds) => signed(milliseconds.into(), time),
    };
    text.into_bytes()
}

//! Reading an atom from text, for `"J"$` and its kin, and for literals.

use std::net::{IpAddr, Ipv4Addr};

use tickstack_kdb::{Atom, Kind, NANOS_PER_DAY};

use super::num::Num;
use super::temporal::{HOUR, MILLISECOND, MINUTE, SECOND, month_start, unit};
use crate::with_storage;

/// Seconds from 1970 to 2000.
const UNIX_OFFSET: i64 = 946_684_800;

/// The null of the kind if `text` is not one of its values.
pub fn parse(kind: Kind, text: &[u8]) -> Atom {
    try_parse(kind, text).unwrap_or_else(|| Atom::null(kind))
}

pub fn try_parse(kind: Kind, text: &[u8]) -> Option<Atom> {
    let text = text.trim_ascii();
    let number = |value: i64| narrow(kind, value);
    match kind {
        Kind::Symbol => return Some(Atom::from_bytes(kind, text)),
        Kind::Char => return text.first().filter(|_| text.len() == 1).map(|&byte| Atom::Char(byte)),
        _ => {}
    }
    let text = str::from_utf8(text).ok().filter(|text| text.is_ascii())?;
    if let Some(special) = special(kind, text) {
        return Some(special);
    }
    match kind {
        Kind::Boolean => {
            Some(Atom::Boolean(["1", "t", "x", "y", "true", "yes"].iter().any(|word| text.eq_ignore_ascii_case(word))))
        }
        Kind::Guid => guid(text).map(Atom::Guid),
        Kind::Byte => u8::from_str_radix(text, 16).ok().map(Atom::Byte),
        Kind::Int if let Ok(address) = text.parse::<Ipv4Addr>() => Some(Atom::Int(address.to_bits() as i32)),
        Kind::Short | Kind::Int | Kind::Long => number(text.parse().ok()?),
        Kind::Real => text.parse().ok().map(Atom::Real),
        Kind::Float => text.parse().ok().map(Atom::Float),
        Kind::Month => number(month(text)?),
        Kind::Date => number(date(text).or_else(|| Some(instant(text).filter(|_| text.len() > 11)?.0))?),
        Kind::Timestamp => {
            let (days, nanos) = instant(text)?;
            number(i64::try_from(i128::from(days) * i128::from(NANOS_PER_DAY) + i128::from(nanos)).ok()?)
        }
        Kind::Datetime => {
            let (days, nanos) = instant(text)?;
            Some(Atom::Datetime(days as f64 + (nanos / MILLISECOND) as f64 / (NANOS_PER_DAY / MILLISECOND) as f64))
        }
        _ => number(length(text)? / unit(kind)),
    }
}

fn atom<T: Num>(kind: Kind, item: T) -> Atom {
    Atom::from_bytes(kind, bytemuck::bytes_of(&item))
}

fn narrow(kind: Kind, value: i64) -> Option<Atom> {
    with_storage!(
        kind,
        T => (T::from_i64(value).to_i64() == value).then(|| atom(kind, T::from_i64(value))),
        _ => None,
    )
}

/// A null or infinity, such as `0N` or `-0w`.
fn special(kind: Kind, text: &str) -> Option<Atom> {
    let text = text.strip_suffix(char::from(kind.letter())).filter(|rest| rest.len() > 1).unwrap_or(text);
    let sign = match text {
        "0N" | "0n" | "-0N" | "-0n" => return Some(Atom::null(kind)),
        "0W" | "0w" => 1,
        "-0W" | "-0w" => -1,
        _ => return None,
    };
    with_storage!(
        kind,
        T => Some(atom(kind, if sign > 0 { <T as Num>::INFINITY } else { <T as Num>::NEG_INFINITY })),
        _ => None,
    )
}

fn guid(text: &str) -> Option<[u8; 16]> {
    match text.parse() {
        Ok(IpAddr::V4(address)) => Some(address.to_ipv6_mapped().octets()),
        Ok(IpAddr::V6(address)) => Some(address.octets()),
        Err(_) if text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) => {
            u128::from_str_radix(&text.replace('-', ""), 16).ok().map(u128::to_be_bytes)
        }
        Err(_) => None,
    }
}

fn digits(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

fn year(text: &str) -> Option<i64> {
    match text.len() {
        2 => digits(text).map(|year| year + if year < 50 { 2000 } else { 1900 }),
        4 => digits(text),
        _ => None,
    }
}

/// Months since 2000.01, from a year and a month's number or name.
fn months(year_text: &str, month: &str) -> Option<i64> {
    const NAMES: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    let named =
        || (1..).zip(NAMES).find(|(_, name)| month.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(name)));
    let month = digits(month).or_else(|| Some(named()?.0)).filter(|month| (1..=12).contains(month))?;
    Some((year(year_text)? - 2000) * 12 + month - 1)
}

/// Runs of digits and runs of letters.
fn fields(text: &str) -> Vec<&str> {
    let runs = text.as_bytes().chunk_by(|a, b| {
        a.is_ascii_digit() && b.is_ascii_digit() || a.is_ascii_alphabetic() && b.is_ascii_alphabetic()
    });
    runs.filter(|run| run[0].is_ascii_alphanumeric()).filter_map(|run| str::from_utf8(run).ok()).take(4).collect()
}

fn month(text: &str) -> Option<i64> {
    match fields(text)[..] {
        [packed] if packed.len() > 2 => months(&packed[..packed.len() - 2], &packed[packed.len() - 2..]),
        [year, month] | [year, month, "m"] => months(year, month),
        _ => None,
    }
}

fn date(text: &str) -> Option<i64> {
    let (year, month, day) = match fields(text)[..] {
        [packed] if let end @ (6 | 8) = packed.len() => {
            (&packed[..end - 4], &packed[end - 4..end - 2], &packed[end - 2..])
        }
        [year, month, day] if year.len() == 4 && digits(year).is_some() => (year, month, day),
        [day, month, year] if digits(month).is_none() => (year, month, day),
        [month, day, year] => (year, month, day),
        _ => return None,
    };
    let months = months(year, month)?;
    let days = month_start(months).checked_add(digits(day)? - 1)?;
    (month_start(months)..month_start(months + 1)).contains(&days).then_some(days)
}

/// The day, and the nanoseconds into it.
fn instant(text: &str) -> Option<(i64, i64)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if let (9..=11, Some(seconds), Some(nanos)) = (whole.len(), digits(whole), nanoseconds(fraction)) {
        return Some((
            (seconds - UNIX_OFFSET).div_euclid(86_400),
            (seconds - UNIX_OFFSET).rem_euclid(86_400) * SECOND + nanos,
        ));
    }
    if let Some(days) = date(text) {
        return Some((days, 0));
    }
    let text = text.strip_suffix('Z').unwrap_or(text);
    let mut splits = text.match_indices(['D', 'T', ' ', '-']).take(5).map(|(at, _)| at);
    splits.find_map(|at| date(&text[..at]).zip(clock(&text[at + 1..])))
}

fn nanoseconds(fraction: &str) -> Option<i64> {
    let all_digits = fraction.bytes().all(|byte| byte.is_ascii_digit());
    digits(&format!("{fraction:0<9.9}")).filter(|_| all_digits)
}

/// `hh:mm:ss.fff`, or any start of it, with or without its separators.
fn clock(text: &str) -> Option<i64> {
    let (whole, mut fraction) = text.split_once('.').unwrap_or((text, ""));
    let parts: Vec<&str> = if whole.contains(':') {
        whole.split(':').take(4).collect()
    } else {
        if whole.len() > 6 {
            fraction = &whole[6 - usize::from(whole.len() == 8)..];
        }
        let whole = if whole.len() > 6 { &whole[..whole.len() - fraction.len()] } else { whole };
        whole.as_bytes().rchunks(2).rev().filter_map(|pair| str::from_utf8(pair).ok()).collect()
    };
    let mut nanos = nanoseconds(fraction).filter(|_| parts.len() <= 3)?;
    for (part, unit) in parts.into_iter().zip([HOUR, MINUTE, SECOND]) {
        nanos = nanos.checked_add(digits(part).filter(|&count| unit == HOUR || count < 60)?.checked_mul(unit)?)?;
    }
    Some(nanos)
}

/// A length of time in nanoseconds, perhaps negative or with days.
fn length(text: &str) -> Option<i64> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |rest| (-1, rest));
    let (days, time) = text.split_once('D').unwrap_or(("0", text));
    let nanos = digits(days)?.checked_mul(NANOS_PER_DAY)?.checked_add(clock(time)?)?;
    (!text.is_empty()).then_some(sign * nanos)
}

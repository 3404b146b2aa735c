//! Bounds the dates that a scan can want, so that a process which holds none of them is not asked.

use std::ops::RangeInclusive;

use tickstack_kdb::{Date, Kind, Value};
use tickstack_q::kernel::num::{Items, simple_kind};

use super::tree::{builtin_call, constant};

/// Every date that meets the constraints, and perhaps others.
pub(crate) fn dates_meeting(constraints: &[Value]) -> RangeInclusive<Date> {
    let narrower = |(first, last): (i32, i32), (from, until): (i32, i32)| (first.max(from), last.min(until));
    let (first, last) = constraints.iter().filter_map(bounds).fold((i32::MIN, i32::MAX), narrower);
    Date(first)..=Date(last)
}

fn bounds(constraint: &Value) -> Option<(i32, i32)> {
    let ((name, args), date) = (builtin_call(constraint)?, Value::symbol("date"));
    let (is_flipped, other) = match &args[..] {
        [left, right] if *left == date => (false, constant(right)?),
        [left, right] if *right == date => (true, constant(left)?),
        _ => return None,
    };
    simple_kind(&other).filter(|&kind| kind == Kind::Date)?;
    let dates = Items::<i32>::of(&other).ok()?;
    Some(match (name, is_flipped, dates.as_slice()) {
        ("within", false, &[from, until]) => (from, until),
        ("in", false, dates) => (*dates.iter().min()?, *dates.iter().max()?),
        ("=", _, &[at]) => (at, at),
        ("<=", false, &[at]) | (">=", true, &[at]) => (i32::MIN, at),
        (">=", false, &[at]) | ("<=", true, &[at]) => (at, i32::MAX),
        ("<", false, &[at]) | (">", true, &[at]) => (i32::MIN, at.saturating_sub(1)),
        (">", false, &[at]) | ("<", true, &[at]) => (at.saturating_add(1), i32::MAX),
        _ => return None,
    })
}

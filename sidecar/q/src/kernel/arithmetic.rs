//! Arithmetic on two arguments.

use tickstack_kdb::{Atom, Kind, Value};

use super::atomic::{self, Unmatched};
use super::num::{self, Num, is_float, kind_of, retype};
use super::temporal::{self, convert, finer, is_point, is_temporal};
use crate::{Result, fail, with_storage};

/// The kind that adding or multiplying gives, where at most one of the two is temporal.
fn promoted(x: Kind, y: Kind) -> Result<Kind> {
    use Kind::*;
    let (low, high) = (x.min(y), x.max(y));
    match (low, high) {
        (Guid | Symbol, _) | (_, Guid | Symbol) => fail("type"),
        (Float, Char) => Ok(Float),
        (_, Char) => fail("type"),
        (Float, Date | Datetime) => Ok(Datetime),
        (Float, _) => Ok(Float),
        _ if is_temporal(low) => fail("type"),
        _ => Ok(high.max(Int)),
    }
}

/// The kind of a sum or difference, and the two arguments in its units.
fn aligned(x: &Value, y: &Value) -> Result<(Kind, Value, Value)> {
    use Kind::*;
    let (left, right) = (kind_of(x)?, kind_of(y)?);
    let (kind, unit) = match (left, right) {
        _ if !is_temporal(left) || !is_temporal(right) => return Ok((promoted(left, right)?, x.clone(), y.clone())),
        (Month, Month) | (Date, Date) => (Int, left),
        (Datetime, Datetime) => (Float, Datetime),
        (Timestamp, Timestamp | Date) | (Date, Timestamp) => (Timespan, Timestamp),
        _ if is_point(left) && is_point(right) => return fail("type"),
        (Datetime, Minute | Second | Time) | (Minute | Second | Time, Datetime) => (Datetime, Datetime),
        _ if is_point(left) || is_point(right) => (Timestamp, Timestamp),
        _ => (finer(left, right), finer(left, right)),
    };
    Ok((kind, convert(x, unit)?, convert(y, unit)?))
}

pub fn add(x: &Value, y: &Value) -> Result<Value> {
    if let (&Value::Atom(Atom::Long(x)), &Value::Atom(Atom::Long(y))) = (x, y) {
        return Ok(Value::long(x.plus(y)));
    }
    atomic::binary(x, y, Unmatched::Kept, &|x, y| {
        let (kind, x, y) = aligned(x, y)?;
        with_storage!(kind, T => num::zip(&x, &y, kind, T::plus), _ => fail("type"))
    })
}

pub fn subtract(x: &Value, y: &Value) -> Result<Value> {
    if let (&Value::Atom(Atom::Long(x)), &Value::Atom(Atom::Long(y))) = (x, y) {
        return Ok(Value::long(x.minus(y)));
    }
    atomic::binary(x, y, Unmatched::Changed(&super::math::neg), &|x, y| {
        let (kind, x, y) = match (kind_of(x)?, kind_of(y)?) {
            (left, Kind::Char) if left < Kind::Char => aligned(x, &retype(y, Kind::Int)?)?,
            _ => aligned(x, y)?,
        };
        with_storage!(kind, T => num::zip(&x, &y, kind, T::minus), _ => fail("type"))
    })
}

pub fn multiply(x: &Value, y: &Value) -> Result<Value> {
    atomic::binary(x, y, Unmatched::Kept, &|x, y| {
        let (left, right) = (kind_of(x)?, kind_of(y)?);
        match promoted(left, right)? {
            kind if is_temporal(kind) && left.min(right) == Kind::Real => {
                retype(&num::zip(x, y, Kind::Float, f64::times)?, kind)
            }
            kind => with_storage!(kind, T => num::zip(x, y, kind, T::times), _ => fail("type")),
        }
    })
}

fn on_floats(x: &Value, y: &Value, pair: impl Fn(f64, f64) -> f64) -> Result<Value> {
    atomic::binary(x, y, Unmatched::Kept, &|x, y| num::zip(x, y, Kind::Float, &pair))
}

pub fn divide(x: &Value, y: &Value) -> Result<Value> {
    on_floats(x, y, |x, y| x / y)
}

pub fn xexp(x: &Value, y: &Value) -> Result<Value> {
    on_floats(x, y, |x, y| if x.is_nan() || y.is_nan() { f64::NAN } else { x.powf(y) })
}

pub fn xlog(x: &Value, y: &Value) -> Result<Value> {
    on_floats(x, y, |x, y| y.ln() / x.ln())
}

#[inline]
fn floor_div(x: i64, y: i64) -> i64 {
    match y {
        _ if x.is_null() || y.is_null() => i64::NULL,
        0 if x == 0 => i64::NULL,
        0 => x.signum() * i64::MAX,
        _ => x / y - i64::from(x % y != 0 && (x < 0) != (y < 0)),
    }
}

/// Works in floats if either argument is one, and otherwise in longs, then gives the result as `kind`.
fn whole(
    x: &Value,
    y: &Value,
    kind: Kind,
    floats: impl Fn(f64, f64) -> f64,
    longs: impl Fn(i64, i64) -> i64,
) -> Result<Value> {
    if is_float(kind_of(x)?) || is_float(kind_of(y)?) {
        retype(&num::zip(x, y, Kind::Float, floats)?, kind)
    } else if kind.width() == Some(8) {
        num::zip(x, y, kind, longs)
    } else {
        num::zip(x, y, kind, |x, y| i32::from_i64(longs(x, y)))
    }
}

pub fn div(x: &Value, y: &Value) -> Result<Value> {
    atomic::binary(x, y, Unmatched::Kept, &|x, y| {
        let kind = match kind_of(x)? {
            Kind::Symbol | Kind::Guid => return fail("type"),
            Kind::Real => Kind::Float,
            Kind::Char => Kind::Int,
            kind => kind.max(Kind::Int),
        };
        whole(x, y, kind, |x, y| (x / y).floor(), floor_div)
    })
}

pub fn modulo(x: &Value, y: &Value) -> Result<Value> {
    atomic::binary(x, y, Unmatched::Kept, &|x, y| {
        let kind = match (kind_of(x)?, kind_of(y)?) {
            (Kind::Real | Kind::Datetime, _) | (_, Kind::Float) => Kind::Float,
            (Kind::Timestamp, _) => Kind::Timespan,
            (Kind::Month | Kind::Date, _) => Kind::Int,
            (left, right) if left == right && is_temporal(left) => left,
            (left, right) => promoted(left, right)?,
        };
        let longs = |x: i64, y: i64| if y == 0 { i64::NULL } else { x.minus(y.times(floor_div(x, y))) };
        whole(x, y, kind, |x, y| x - y * (x / y).floor(), longs)
    })
}

pub fn xbar(x: &Value, y: &Value) -> Result<Value> {
    atomic::binary(x, y, Unmatched::Kept, &|x, y| {
        let (left, right) = (kind_of(x)?, kind_of(y)?);
        let (width, kind) = if is_temporal(left) && is_temporal(right) {
            if is_point(left) || right == Kind::Month {
                return fail("type");
            }
            let (from, to) = (temporal::unit(left), temporal::unit(right));
            let width = match right {
                Kind::Datetime => convert(x, right)?,
                _ => num::map(x, Kind::Long, |width: i64| floor_div(width.times(from), to))?,
            };
            (width, right)
        } else {
            let left = if left == Kind::Timespan { Kind::Long } else { left };
            (x.clone(), promoted(left, if right == Kind::Real { Kind::Float } else { right })?)
        };
        whole(&width, y, kind, |x, y| x * (y / x).floor(), |x, y| x.times(floor_div(y, x)))
    })
}

//! Comparing, and choosing between two values. Nulls equal one another and are below everything else.

use std::cmp::Ordering;
use std::sync::Arc;

use tickstack_kdb::{Atom, Data, Kind, Value};

use super::atomic::{self, Unmatched};
use super::list::{self, as_list, is_atom, item, items};
use super::num::{self, Items, Num, boolean, booleans, is_float, is_integer, kind_of, simple_kind};
use super::temporal::{convert, finer, is_point, is_temporal};
use super::{cast, join, math};
use crate::budget::{reserve, spend};
use crate::{Result, fail, with_storage};

/// Floats this close, relative to the larger, are equal: 2 to the power of -43.
const TOLERANCE: f64 = 1.0 / (1u64 << 43) as f64;

#[inline]
pub fn close<T: Num>(x: T, y: T) -> bool {
    if !T::FLOAT {
        return x == y;
    }
    let (x, y) = (x.to_f64(), y.to_f64());
    let gap = (x - y).abs();
    (x == y) | (x.is_nan() & y.is_nan()) | ((gap <= TOLERANCE * x.abs().max(y.abs())) & (gap < f64::INFINITY))
}

#[inline]
pub fn clearly_below<T: Num>(x: T, y: T) -> bool {
    x.below(y) & !(T::FLOAT && close(x, y))
}

/// The temporal kind in which two different ones are compared.
fn common_time(x: Kind, y: Kind) -> Result<Kind> {
    use Kind::*;
    match (x.min(y), x.max(y)) {
        (Timestamp, Month | Date | Datetime) => Ok(Timestamp),
        (Timestamp | Datetime, length) => Ok(length),
        (Month, Date) => Ok(Date),
        (Date, Datetime) => Ok(Datetime),
        (point, _) if is_point(point) => fail("type"),
        _ => Ok(finer(x, y)),
    }
}

/// The two arguments in the same units, and a kind whose storage holds both.
pub fn comparable(x: &Value, y: &Value) -> Result<(Kind, Value, Value)> {
    let (left, right) = (kind_of(x)?, kind_of(y)?);
    let fits = |atom: &Value, kind: Kind| {
        is_atom(atom) && num::integer(atom).is_ok_and(|n| kind.width() == Some(4) && n.unsigned_abs() < 1 << 24)
    };
    let kind = match (left, right) {
        _ if left == right => left,
        (Kind::Symbol | Kind::Guid, _) | (_, Kind::Symbol | Kind::Guid) => return fail("type"),
        _ if is_temporal(left) && is_temporal(right) => {
            let kind = common_time(left, right)?;
            return Ok((kind, convert(x, kind)?, convert(y, kind)?));
        }
        // A small constant goes to the vector's type, so that the vector need not be widened.
        _ if fits(y, left) => left,
        _ if fits(x, right) => right,
        _ if is_float(left) || is_float(right) => Kind::Float,
        _ => Kind::Long,
    };
    Ok((kind, x.clone(), y.clone()))
}

/// Tests for equality or, with `BELOW`, for `x<y`; `negated` inverts the answer.
fn test<const BELOW: bool>(x: &Value, y: &Value, negated: bool) -> Result<Value> {
    atomic::binary(x, y, Unmatched::Null, &|x, y| {
        let (kind, x, y) = comparable(x, y)?;
        with_storage!(
            kind,
            T => num::zip(&x, &y, Kind::Boolean, |x: T, y: T| {
                u8::from(if BELOW { clearly_below(x, y) } else { close(x, y) } ^ negated)
            }),
            _ => test_names(&x, &y, if BELOW { Ordering::Less } else { Ordering::Equal }, negated),
        )
    })
}

/// Compares symbols or GUIDs by their bytes.
fn test_names(x: &Value, y: &Value, wanted: Ordering, negated: bool) -> Result<Value> {
    let holds = |x: &[u8], y: &[u8]| (x.cmp(y) == wanted) ^ negated;
    let count = list::common_count([x, y])?;
    reserve(count.unwrap_or(0), 1)?;
    match (x, y) {
        (Value::Atom(x), Value::Atom(y)) => Ok(boolean(holds(x.bytes(), y.bytes()))),
        (Value::Atom(_), _) => test_names(y, x, wanted.reverse(), negated),
        (Value::Vector(vector), Value::Atom(name)) if let Data::Symbols(symbols) = vector.data() => {
            Ok(if wanted.is_eq() {
                let wanted = symbols.domain().find(name.bytes()).unwrap_or(u32::MAX);
                booleans(symbols.codes().iter().map(|&code| (code == wanted) ^ negated))
            } else {
                booleans(symbols.iter().map(|item| holds(item, name.bytes())))
            })
        }
        (Value::Vector(x), Value::Vector(y)) if let (Data::Symbols(x), Data::Symbols(y)) = (x.data(), y.data()) => {
            Ok(if wanted.is_eq() && Arc::ptr_eq(x.domain(), y.domain()) {
                booleans(x.codes().iter().zip(y.codes().iter()).map(|(x, y)| (x == y) ^ negated))
            } else {
                booleans(x.iter().zip(y.iter()).map(|(x, y)| holds(x, y)))
            })
        }
        _ => Ok(booleans((0..count.unwrap_or(0)).map(|index| match (item(x, index), item(y, index)) {
            (Value::Atom(x), Value::Atom(y)) => holds(x.bytes(), y.bytes()),
            _ => false,
        }))),
    }
}

pub fn equal(x: &Value, y: &Value) -> Result<Value> {
    test::<false>(x, y, false)
}

pub fn not_equal(x: &Value, y: &Value) -> Result<Value> {
    test::<false>(x, y, true)
}

pub fn less(x: &Value, y: &Value) -> Result<Value> {
    test::<true>(x, y, false)
}

pub fn at_least(x: &Value, y: &Value) -> Result<Value> {
    test::<true>(x, y, true)
}

pub fn greater(x: &Value, y: &Value) -> Result<Value> {
    less(y, x)
}

pub fn at_most(x: &Value, y: &Value) -> Result<Value> {
    at_least(y, x)
}

pub fn within(x: &Value, y: &Value) -> Result<Value> {
    match (y.item(0), y.item(1), y.count()) {
        (Some(low), Some(high), 2) => lesser(&at_least(x, &low)?, &at_most(x, &high)?),
        _ => fail(if y.is_list() { "length" } else { "type" }),
    }
}

/// `x~y`.
pub fn matches(x: &Value, y: &Value) -> Result<bool> {
    if (x.type_code(), x.count()) != (y.type_code(), y.count()) {
        return Ok(false);
    }
    spend(x.count())?;
    let all = |pairs: &mut dyn Iterator<Item = (Value, Value)>| {
        pairs.map(|(x, y)| matches(&x, &y)).find(|same| *same != Ok(true)).unwrap_or(Ok(true))
    };
    match (x, y) {
        (Value::List(_), _) => all(&mut items(x).zip(items(y))),
        (Value::Dict(x), Value::Dict(y)) => Ok(matches(x.keys(), y.keys())? && matches(x.values(), y.values())?),
        (Value::Table(x), Value::Table(y)) => {
            Ok(x.names() == y.names() && all(&mut x.columns().iter().cloned().zip(y.columns().iter().cloned()))?)
        }
        _ if simple_kind(x).is_some_and(is_float) => {
            let (x, y) = (Items::<f64>::of(x)?, Items::<f64>::of(y)?);
            Ok(x.as_slice().iter().zip(y.as_slice()).all(|(&x, &y)| close(x, y)))
        }
        _ => Ok(x == y),
    }
}

/// The two arguments as the one kind that `&`, `|` and `^` give.
fn unified(x: &Value, y: &Value) -> Result<(Kind, Value, Value)> {
    let (left, right) = (kind_of(x)?, kind_of(y)?);
    let kind = match (left, right) {
        _ if left == right => left,
        (Kind::Symbol | Kind::Guid, _) | (_, Kind::Symbol | Kind::Guid) => return fail("type"),
        _ if is_temporal(left) && is_temporal(right) => common_time(left, right)?,
        _ => left.max(right),
    };
    Ok((kind, cast::to_kind(kind, x)?, cast::to_kind(kind, y)?))
}

pub fn lesser(x: &Value, y: &Value) -> Result<Value> {
    atomic::binary(x, y, Unmatched::Kept, &|x, y| {
        let (kind, x, y) = unified(x, y)?;
        with_storage!(kind, T => num::zip(&x, &y, kind, |x: T, y| if y.below(x) { y } else { x }), _ => fail("type"))
    })
}

pub fn greater_of(x: &Value, y: &Value) -> Result<Value> {
    atomic::binary(x, y, Unmatched::Kept, &|x, y| {
        let (kind, x, y) = unified(x, y)?;
        with_storage!(kind, T => num::zip(&x, &y, kind, |x: T, y| if x.below(y) { y } else { x }), _ => fail("type"))
    })
}

/// `x^y`.
pub fn fill(x: &Value, y: &Value) -> Result<Value> {
    atomic::binary(x, y, Unmatched::Kept, &|x, y| match unified(x, y)? {
        (Kind::Char, x, y) => num::zip(&x, &y, Kind::Char, |x: u8, y| if y == b' ' { x } else { y }),
        (kind, x, y) => {
            with_storage!(kind, T => num::zip(&x, &y, kind, |x: T, y| y.or(x)), _ => choose(&math::null(&y)?, &x, &y))
        }
    })
}

/// `?[flags;x;y]`.
pub fn choose(flags: &Value, x: &Value, y: &Value) -> Result<Value> {
    if !is_integer(kind_of(flags)?) {
        return fail("type");
    }
    if let Value::Atom(flag) = flags {
        return Ok(if flag.bytes().iter().any(|&byte| byte != 0) { x } else { y }.clone());
    }
    list::common_count([flags, x, y])?;
    let flags = num::retype(flags, Kind::Boolean)?;
    let flags = Items::<u8>::of(&flags)?;
    let flags = flags.as_slice();
    if simple_kind(x).is_none() || simple_kind(y).is_none() {
        return choose_items(flags, x, y);
    }
    let (kind, x, y) = unified(x, y)?;
    with_storage!(kind, T => choose_numbers::<T>(flags, &x, &y, kind), _ => choose_items(flags, &x, &y))
}

/// How far to move through `value` for each flag: an atom serves them all.
fn step(value: &Value) -> usize {
    usize::from(!is_atom(value))
}

fn choose_numbers<T: Num>(flags: &[u8], x: &Value, y: &Value, kind: Kind) -> Result<Value> {
    let (items, steps, mut index) = ([Items::<T>::of(y)?, Items::of(x)?], [step(y), step(x)], 0);
    let sides = items.each_ref().map(Items::as_slice);
    let chosen = Items::Many(flags.into()).map(|flag| {
        index += 1;
        sides[usize::from(flag & 1)][(index - 1) * steps[usize::from(flag & 1)]]
    })?;
    Ok(chosen.into_value(kind))
}

fn choose_items(flags: &[u8], x: &Value, y: &Value) -> Result<Value> {
    let (x_step, y_step, x_count) = (step(x), step(y), x.count());
    let place = |index: usize| if flags[index] != 0 { index * x_step } else { x_count + index * y_step } as i64;
    list::pick(&join::join(&as_list(x), &as_list(y))?, &list::indices(flags.len(), place)?)
}

/// Whether a condition holds: any atom with an integer underneath that is not zero.
pub fn is_true(condition: &Value) -> Result<bool> {
    match condition {
        Value::Atom(Atom::Boolean(flag)) => Ok(*flag),
        Value::Atom(_) => Ok(Items::<f64>::of(condition)?.as_slice() != [0.0]),
        _ => fail("type"),
    }
}

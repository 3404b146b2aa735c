//! Take, Drop and Cut.

use tickstack_kdb::{Atom, Kind, Value};

use super::list::{self, as_list, is_atom, slice};
use super::num::{self, Num, integers, is_integer, simple_kind};
use super::{math, search, sort, table};
use crate::budget::reserve;
use crate::{Result, fail};

/// `count` items of `y` from `start`, going round it as often as need be.
fn cycle(y: &Value, start: usize, count: usize) -> Result<Value> {
    let length = y.count();
    match length {
        _ if is_atom(y) => list::repeat(y, count),
        0 => list::pick(y, &list::indices(count, |_| 0)?),
        _ if count <= length - start % length => Ok(slice(y, start % length..start % length + count)),
        _ => list::pick(y, &list::indices(count, |index| ((start + index) % length) as i64)?),
    }
}

fn take_count(count: i64, y: &Value) -> Result<Value> {
    let (wanted, length) = (count.unsigned_abs() as usize, y.count().max(1));
    match count {
        i64::MIN => fail("type"),
        i64::MAX => Ok(as_list(y)),
        _ => cycle(y, if count < 0 { length - wanted % length } else { 0 }, wanted),
    }
}

fn reshape(shape: &[i64], y: &Value) -> Result<Value> {
    fn build(shape: &[usize], y: &Value, start: usize) -> Result<Value> {
        match shape {
            [count] => cycle(y, start, *count),
            [count, inner @ ..] => {
                let stride: usize = inner.iter().product();
                list::try_collect((0..*count).map(|index| build(inner, y, start + index * stride)))
            }
            [] => list::first(y),
        }
    }
    let length = y.count();
    match *shape {
        [i64::NULL, width] if width > 0 => cut_every(width as usize, &as_list(y)),
        [rows, i64::NULL] if rows > 0 => {
            cut(&list::indices(rows as usize, |row| (row * length / rows as usize) as i64)?, &as_list(y))
        }
        _ if shape.len() > crate::budget::MAX_NESTING => fail("limit"),
        _ if shape
            .iter()
            .rev()
            .enumerate()
            .any(|(from_end, &count)| count < i64::from(from_end > 0 && shape.len() > 2)) =>
        {
            fail("domain")
        }
        _ => {
            let shape: Vec<usize> = shape.iter().map(|&count| count as usize).collect();
            reserve(shape.iter().fold(1, |total: usize, &count| total.saturating_mul(count.max(1))), 1)?;
            build(&shape, y, 0)
        }
    }
}

/// `x#y`.
pub fn take(x: &Value, y: &Value) -> Result<Value> {
    match (x, y) {
        (Value::Atom(Atom::Symbol(name)), _) => sort::set_attribute(name, y),
        (Value::Atom(_), _) => take_count(num::integer(x)?, y),
        (Value::Table(_), Value::Dict(dict)) => {
            let known = list::true_positions(num::Items::of(&search::is_in(x, dict.keys())?)?.as_slice())?;
            let keys = list::pick(x, &known)?;
            Ok(Value::dict(keys.clone(), search::at(y, &keys)?)?)
        }
        (_, Value::Dict(_)) if table::is_table(y) && simple_kind(x) == Some(Kind::Symbol) => {
            let Value::Dict(dict) = y else { return fail("type") };
            Ok(Value::dict(dict.keys().clone(), take(x, dict.values())?)?)
        }
        (_, Value::Dict(dict)) if x.is_list() => {
            Ok(Value::dict(x.clone(), list::pick(dict.values(), &search::positions(dict.keys(), x)?)?)?)
        }
        (_, Value::Table(rows)) if simple_kind(x) == Some(Kind::Symbol) => {
            table::project(rows, &table::names(x)?).map(Value::Table)
        }
        _ => reshape(integers(x)?.as_slice(), y),
    }
}

fn cut(starts: &[i64], y: &Value) -> Result<Value> {
    let length = y.count() as i64;
    if !starts.is_sorted() || starts.iter().any(|start| !(0..=length).contains(start)) {
        return fail("domain");
    }
    let ends = starts.iter().skip(1).chain([&length]);
    list::try_collect(starts.iter().zip(ends).map(|(&start, &end)| Ok(slice(y, start as usize..end as usize))))
}

fn cut_every(width: usize, y: &Value) -> Result<Value> {
    cut(&list::indices(y.count().div_ceil(width), |piece| (piece * width) as i64)?, y)
}

/// The keyword `cut`.
pub fn cut_keyword(x: &Value, y: &Value) -> Result<Value> {
    match x {
        Value::Atom(_) if is_atom(y) => fail("type"),
        Value::Atom(_) if num::integer(x)? <= 0 => fail("domain"),
        Value::Atom(_) => cut_every(num::natural(x)?, y),
        _ => drop(x, y),
    }
}

/// The items or entries of `x` whose flag is not set.
fn reject(x: &Value, flags: &Value) -> Result<Value> {
    list::pick(x, integers(&list::where_(&math::not(flags)?)?)?.as_slice())
}

fn without_keys(dict: &Value, unwanted: &Value) -> Result<Value> {
    let keys = table::key(dict)?;
    let found = num::longs(search::positions(unwanted, &keys)?);
    reject(dict, &super::compare::less(&found, &list::count(unwanted)?)?)
}

/// `x _ y`.
pub fn drop(x: &Value, y: &Value) -> Result<Value> {
    let counts = simple_kind(x).is_some_and(is_integer);
    match (x, y) {
        (Value::Atom(_), _) if counts && !is_atom(y) => {
            let (count, length) = (num::integer(x)?, y.count());
            let dropped = length.min(count.unsigned_abs() as usize);
            Ok(slice(y, if count < 0 { 0..length - dropped } else { dropped..length }))
        }
        (Value::Dict(dict), _) => match search::find(dict.keys(), y)? {
            Value::Atom(Atom::Long(position)) => without_item(x, position),
            _ => fail("type"),
        },
        (_, Value::Dict(dict)) if table::is_table(y) && x.type_code() == Kind::Symbol as i8 => {
            Ok(Value::dict(dict.keys().clone(), drop(x, dict.values())?)?)
        }
        (_, Value::Dict(_)) => without_keys(y, &as_list(x)),
        (Value::Vector(names), Value::Table(rows)) if names.kind() == Kind::Symbol => {
            table::without(rows, &table::names(x)?).map(Value::Table)
        }
        _ if is_atom(x) => fail("type"),
        _ if is_atom(y) => without_item(x, num::integer(y)?),
        _ => cut(integers(x)?.as_slice(), y),
    }
}

fn without_item(x: &Value, position: i64) -> Result<Value> {
    reject(x, &num::booleans((0..x.count() as i64).map(|index| index == position)))
}

pub fn sublist(x: &Value, y: &Value) -> Result<Value> {
    let length = y.count();
    let clamped = |count: i64| length.min(count.unsigned_abs() as usize);
    let range = match *integers(x)?.as_slice() {
        [count] if count < 0 => length - clamped(count)..length,
        [count] => 0..clamped(count),
        [start, count] if start >= 0 && count >= 0 => clamped(start)..clamped(start.saturating_add(count)),
        [_, _] => return fail("domain"),
        _ => return fail("length"),
    };
    Ok(if is_atom(y) { y.clone() } else { slice(y, range) })
}

pub fn rotate(x: &Value, y: &Value) -> Result<Value> {
    let by = num::integer(x)?;
    match y.count() {
        length if length == 0 || is_atom(y) => Ok(y.clone()),
        length => cycle(y, by.rem_euclid(length as i64) as usize, length),
    }
}

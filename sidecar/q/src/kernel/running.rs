//! Running and moving functions, which give an item for each item.

use std::collections::VecDeque;

use tickstack_kdb::{Kind, Value};

use super::aggregate::{highest, total_kind};
use super::atomic::{Binary, Unary, by_list};
use super::list::{self, is_atom, items};
use super::num::{self, Items, Num, booleans, kind_of, retype};
use super::temporal::is_point;
use super::{arithmetic, cast, compare, math};
use crate::budget::reserve;
use crate::{Result, fail, with_storage};

/// Applies `simple` to a vector, and accumulates `pair` over a general list.
fn running(x: &Value, pair: Binary, simple: Unary) -> Result<Value> {
    by_list(x, &|x| match x {
        Value::List(_) => {
            let mut so_far: Option<Value> = None;
            list::each(x, |item| {
                let next = so_far.as_ref().map_or_else(|| Ok(item.clone()), |so_far| pair(so_far, item))?;
                Ok(so_far.insert(next).clone())
            })
        }
        Value::Vector(_) => simple(x),
        _ => Ok(x.clone()),
    })
}

/// Accumulates `step` from `state`, which a null leaves as it is.
fn scan<T: Num>(x: &Value, kind: Kind, mut state: T, step: impl Fn(T, T) -> T) -> Result<Value> {
    num::map(x, kind, move |item: T| {
        if !item.is_null() {
            state = step(state, item);
        }
        state
    })
}

pub fn sums(x: &Value) -> Result<Value> {
    running(x, &arithmetic::add, &|x| {
        let kind = total_kind(x)?;
        with_storage!(kind, T => scan(x, kind, T::default(), T::plus_ignoring_null), _ => fail("type"))
    })
}

pub fn prds(x: &Value) -> Result<Value> {
    running(x, &arithmetic::multiply, &|x| {
        let kind = total_kind(x)?;
        with_storage!(kind, T => scan(x, kind, T::from_i64(1), T::times), _ => fail("type"))
    })
}

pub fn maxs(x: &Value) -> Result<Value> {
    running(x, &compare::greater_of, &|x| {
        let kind = kind_of(x)?;
        with_storage!(
            kind,
            T => scan(x, kind, <T as Num>::NEG_INFINITY, |a, b| if b > a { b } else { a }),
            _ => fail("type"),
        )
    })
}

pub fn mins(x: &Value) -> Result<Value> {
    running(x, &compare::lesser, &|x| {
        let kind = kind_of(x)?;
        with_storage!(kind, T => scan(x, kind, highest::<T>(kind), |a, b| if b < a { b } else { a }), _ => fail("type"))
    })
}

pub fn fills(x: &Value) -> Result<Value> {
    let by_position = |x: &Value| {
        let nulls = math::null(x)?;
        let (nulls, mut latest) = (Items::<u8>::of(&nulls)?, 0);
        let place = |index: usize| {
            latest = if nulls.as_slice()[index] == 0 { index as i64 } else { latest };
            latest
        };
        list::pick(x, &list::indices(x.count(), place)?)
    };
    running(x, &compare::fill, &|x| match kind_of(x)? {
        Kind::Char => by_position(x),
        kind => with_storage!(kind, T => scan(x, kind, T::NULL, |_, item| item), _ => by_position(x)),
    })
}

/// Applies `pair` to each item and the one before; `seed` stands before the first.
pub fn with_prior(x: &Value, seed: &Value, pair: Binary) -> Result<Value> {
    by_list(x, &|x| {
        let Value::Vector(vector) = x else {
            let mut before = seed.clone();
            let mut step = |item: &Value| pair(item, &std::mem::replace(&mut before, item.clone()));
            return if is_atom(x) { step(x) } else { list::each(x, step) };
        };
        if vector.is_empty() {
            return pair(x, x);
        }
        let rest = pair(&vector.slice(1..vector.len()).into(), &vector.slice(0..vector.len() - 1).into())?;
        super::join::join(&list::enlist(&pair(&list::item(x, 0), seed)?), &rest)
    })
}

pub fn deltas(x: &Value) -> Result<Value> {
    by_list(x, &|x| {
        let zero = num::boolean(false);
        let seed = match x {
            Value::Vector(vector) if is_point(vector.kind()) => retype(&zero, vector.kind())?,
            _ => zero,
        };
        with_prior(x, &seed, &arithmetic::subtract)
    })
}

pub fn ratios(x: &Value) -> Result<Value> {
    with_prior(x, &Value::long(1), &arithmetic::divide)
}

pub fn differ(x: &Value) -> Result<Value> {
    match x {
        Value::Dict(dict) => Ok(Value::dict(dict.keys().clone(), differ(dict.values())?)?),
        _ if is_atom(x) => Ok(num::boolean(true)),
        _ if x.count() == 0 => Ok(booleans([])),
        Value::Vector(vector) => {
            let changes =
                compare::not_equal(&vector.slice(1..vector.len()).into(), &vector.slice(0..vector.len() - 1).into())?;
            super::join::join(&num::boolean(true), &changes)
        }
        _ => {
            let changes =
                items(x).zip(items(x).skip(1)).map(|(before, item)| compare::matches(&before, &item).map(|same| !same));
            [Ok(true)].into_iter().chain(changes).collect::<Result<Vec<_>>>().map(booleans)
        }
    }
}

pub fn avgs(x: &Value) -> Result<Value> {
    arithmetic::divide(&sums(&cast::to_kind(Kind::Float, x)?)?, &sums(&math::not(&math::null(x)?)?)?)
}

/// Applies `simple` to a vector, or down each column of a nested list.
fn moving(x: &Value, y: &Value, simple: &dyn Fn(usize, &Value) -> Result<Value>) -> Result<Value> {
    let window = num::integer(x)?.max(0) as usize;
    by_list(y, &|y| match y {
        Value::List(rows) if rows.is_empty() => Ok(y.clone()),
        Value::List(_) if items(y).all(|item| is_atom(&item)) => simple(window, &cast::to_kind(Kind::Float, y)?),
        Value::List(_) => list::flip(&list::each(&list::flip(y)?, |column| moving(x, column, simple))?),
        _ => simple(window, y),
    })
}

/// Sums of the last `window` items. Each adds a suffix of one block to a prefix of the next, so that, unlike with a
/// running total, neither rounding nor an infinity outlives its window.
fn window_sums<T: Num>(window: usize, y: &Value, kind: Kind) -> Result<Value> {
    let items = Items::<T>::of(y)?;
    let (all, zero) = (items.as_slice(), T::default());
    if window == 0 || is_atom(y) {
        return num::map(y, kind, |item: T| if window == 0 { zero } else { zero.plus_ignoring_null(item.or(zero)) });
    }
    reserve(all.len() + window.min(all.len()), size_of::<T>())?;
    let (mut sums, mut suffixes) = (vec![zero; all.len()], vec![zero; window.min(all.len()) + 1]);
    for (block, sums) in all.chunks(window).zip(sums.chunks_mut(window)) {
        let (mut prefix, mut suffix) = (zero, zero);
        for ((sum, item), earlier) in sums.iter_mut().zip(block).zip(&suffixes[1..]) {
            prefix = prefix.plus_ignoring_null(item.or(zero));
            *sum = earlier.plus_ignoring_null(prefix);
        }
        for (slot, item) in suffixes[..block.len()].iter_mut().zip(block).rev() {
            suffix = suffix.plus_ignoring_null(item.or(zero));
            *slot = suffix;
        }
    }
    Ok(Value::vector(kind, T::data(sums)))
}

pub fn msum(x: &Value, y: &Value) -> Result<Value> {
    moving(x, y, &|window, y| {
        let kind = total_kind(y)?;
        with_storage!(kind, T => window_sums::<T>(window, y, kind), _ => fail("type"))
    })
}

pub fn mcount(x: &Value, y: &Value) -> Result<Value> {
    msum(x, &math::not(&math::null(y)?)?)
}

pub fn mavg(x: &Value, y: &Value) -> Result<Value> {
    arithmetic::divide(&msum(x, &cast::to_kind(Kind::Float, y)?)?, &mcount(x, y)?)
}

pub fn mdev(x: &Value, y: &Value) -> Result<Value> {
    let y = cast::to_kind(Kind::Float, y)?;
    let square = |value: &Value| arithmetic::multiply(value, value);
    let variance = arithmetic::subtract(&mavg(x, &square(&y)?)?, &square(&mavg(x, &y)?)?)?;
    math::on_floats(&variance, |variance| if variance < 0.0 { 0.0 } else { variance.sqrt() })
}

/// `mmax`, or without `greatest`, `mmin`.
pub fn moving_extreme(x: &Value, y: &Value, greatest: bool) -> Result<Value> {
    fn extremes<T: Num>(window: usize, y: &Value, kind: Kind, greatest: bool) -> Result<Value> {
        reserve(window.min(y.count()), size_of::<(usize, T)>())?;
        // Holds the items that could yet be the extreme, best first.
        let (mut candidates, mut index) = (VecDeque::<(usize, T)>::new(), 0);
        num::map(y, kind, |item: T| {
            let item = if greatest { item.or(T::NEG_INFINITY) } else { item };
            while candidates.pop_back_if(|&mut (_, held)| held.below(item) == greatest).is_some() {}
            candidates.push_back((index, item));
            candidates.pop_front_if(|&mut (since, _)| index - since >= window.max(1));
            index += 1;
            candidates[0].1
        })
    }
    moving(x, y, &|window, y| {
        let kind = kind_of(y)?;
        with_storage!(kind, T => extremes::<T>(window, y, kind, greatest), _ => fail("type"))
    })
}

/// `seed weights\ terms`: each result is the one before times its weight, plus its term.
pub fn recurrence(seed: &Value, weights: &Value, terms: &Value) -> Result<Value> {
    let Items::One(mut state) = Items::<f64>::of(seed)? else { return fail("type") };
    num::zip(weights, terms, Kind::Float, |weight: f64, term| {
        state = state * weight + term;
        state
    })
}

pub fn ema(x: &Value, y: &Value) -> Result<Value> {
    by_list(y, &|y| {
        let y = cast::to_kind(Kind::Float, y)?;
        recurrence(&list::first(&y)?, &arithmetic::subtract(&num::float(1.0), x)?, &arithmetic::multiply(x, &y)?)
    })
}

//! Functions that reduce a list. They skip the nulls of a vector, but not those inside nested lists.

use tickstack_kdb::{Kind, Value};

use super::atomic::{Binary, Unary};
use super::list::{self, is_atom, items};
use super::num::{self, Items, Num, atom, float, kind_of, simple_kind};
use super::simd::vectorised;
use super::{arithmetic, cast, compare, math, sort, table};
use crate::budget::{reserve, spend, tick};
use crate::{Result, fail, with_storage};

/// Applies `simple` to an atom or vector and `nested` to a general list; a table gives an answer for each column.
fn reduce(x: &Value, simple: Unary, nested: Unary) -> Result<Value> {
    spend(x.count())?;
    match x {
        Value::Dict(dict) => reduce(dict.values(), simple, nested),
        Value::Table(rows) => list::each(&table::to_dict(rows), |column| reduce(column, simple, nested)),
        Value::List(_) => nested(x),
        _ => simple(x),
    }
}

fn fold(list: &Value, pair: Binary) -> Result<Value> {
    let mut rest = items(list);
    let first = rest.next().unwrap_or_else(list::empty);
    rest.try_fold(first, |so_far, item| tick().and_then(|()| pair(&so_far, &item)))
}

/// The kind of a sum or product.
pub fn total_kind(x: &Value) -> Result<Kind> {
    match kind_of(x)? {
        Kind::Char | Kind::Symbol | Kind::Guid => fail("type"),
        kind => Ok(kind.max(Kind::Int)),
    }
}

/// Adds in several lanes, which the compiler can turn into vector instructions.
#[inline]
fn total<T: Num, S: Num>(items: &[T], term: impl Fn(T) -> S) -> S {
    let add = S::plus_ignoring_null;
    let (chunks, rest) = items.as_chunks::<8>();
    let mut lanes = [S::default(); 8];
    for chunk in chunks {
        lanes.iter_mut().zip(chunk).for_each(|(lane, &item)| *lane = add(*lane, term(item)));
    }
    rest.iter().map(|&item| term(item)).fold(lanes.into_iter().fold(S::default(), add), add)
}

pub fn sum(x: &Value) -> Result<Value> {
    let simple = |x: &Value| {
        let kind = total_kind(x)?;
        match kind_of(x)? {
            _ if is_atom(x) => Ok(x.clone()),
            Kind::Boolean | Kind::Byte => Ok(atom(kind, total(Items::<u8>::of(x)?.as_slice(), i32::from))),
            _ => with_storage!(
                kind,
                T => Ok(atom(kind, total(Items::<T>::of(x)?.as_slice(), |item| item.or(T::default())))),
                _ => fail("type"),
            ),
        }
    };
    reduce(x, &simple, &|list| fold(&without_null_atoms(list)?, &arithmetic::add))
}

/// In a mixed list of atoms, a null counts as zero.
fn without_null_atoms(list: &Value) -> Result<Value> {
    if items(list).all(|item| is_atom(&item)) { compare::fill(&num::boolean(false), list) } else { Ok(list.clone()) }
}

pub fn prd(x: &Value) -> Result<Value> {
    fn product<T: Num>(items: &[T]) -> T {
        items.iter().filter(|item| !item.is_null()).fold(T::from_i64(1), |product, &item| product.times(item))
    }
    let simple = |x: &Value| {
        let kind = total_kind(x)?;
        with_storage!(kind, T => Ok(atom(kind, product(Items::<T>::of(x)?.as_slice()))), _ => fail("type"))
    };
    reduce(x, &simple, &|list| fold(list, &arithmetic::multiply))
}

/// What `min` gives when there is nothing but nulls.
pub fn highest<T: Num>(kind: Kind) -> T {
    if kind == Kind::Boolean { T::from_i64(1) } else { T::INFINITY }
}

/// Folds in several lanes, as [`total`] does.
#[inline]
fn extreme<T: Num>(items: &[T], start: T, better: impl Fn(T, T) -> T) -> T {
    let (chunks, rest) = items.as_chunks::<8>();
    let lanes = vectorised(
        #[inline(always)]
        || {
            let mut lanes = [start; 8];
            for chunk in chunks {
                for (lane, &item) in lanes.iter_mut().zip(chunk) {
                    *lane = better(*lane, item);
                }
            }
            lanes
        },
    );
    lanes.iter().chain(rest).fold(start, |best, &item| better(best, item))
}

pub fn min(x: &Value) -> Result<Value> {
    fn least<T: Num>(kind: Kind, items: &[T]) -> T {
        extreme(
            items,
            highest(kind),
            |least, item| if item < least && (T::FLOAT || !item.is_null()) { item } else { least },
        )
    }
    let simple = |x: &Value| match kind_of(x)? {
        kind if is_atom(x) && kind != Kind::Symbol => Ok(x.clone()),
        kind => with_storage!(kind, T => Ok(atom(kind, least(kind, Items::<T>::of(x)?.as_slice()))), _ => fail("type")),
    };
    reduce(x, &simple, &|list| fold(list, &compare::lesser))
}

pub fn max(x: &Value) -> Result<Value> {
    fn greatest<T: Num>(items: &[T]) -> T {
        extreme(items, T::NEG_INFINITY, |greatest, item| if item > greatest { item } else { greatest })
    }
    let simple = |x: &Value| match kind_of(x)? {
        kind if is_atom(x) && kind != Kind::Symbol => Ok(x.clone()),
        kind => with_storage!(kind, T => Ok(atom(kind, greatest(Items::<T>::of(x)?.as_slice()))), _ => fail("type")),
    };
    reduce(x, &simple, &|list| fold(list, &compare::greater_of))
}

pub fn all(x: &Value) -> Result<Value> {
    min(&cast::to_kind(Kind::Boolean, x)?)
}

pub fn any(x: &Value) -> Result<Value> {
    max(&cast::to_kind(Kind::Boolean, x)?)
}

fn present(items: &[f64]) -> f64 {
    items.iter().filter(|item| !item.is_nan()).count() as f64
}

fn mean(items: &[f64]) -> f64 {
    total(items, |item| item.or(0.0)) / present(items)
}

pub fn avg(x: &Value) -> Result<Value> {
    let nested = |list: &Value| match list.count() {
        0 => Ok(float(f64::NAN)),
        _ => arithmetic::divide(&sum(list)?, &list::count(list)?),
    };
    reduce(x, &|x| Ok(float(mean(Items::of(x)?.as_slice()))), &nested)
}

/// Applies a statistic of floats to a vector, or across the rows of a general list.
fn statistic(x: &Value, measure: &dyn Fn(&[f64]) -> f64) -> Result<Value> {
    let nested = |list: &Value| match items(list).all(|item| is_atom(&item)) {
        true => statistic(&cast::to_kind(Kind::Float, list)?, measure),
        false => list::each(&list::flip(list)?, |column| statistic(column, measure)),
    };
    reduce(x, &|x| Ok(float(measure(Items::of(x)?.as_slice()))), &nested)
}

/// The variance, with `lost` fewer degrees of freedom than items.
pub fn variance(x: &Value, lost: f64) -> Result<Value> {
    statistic(x, &|items| {
        let (mean, count) = (mean(items), present(items));
        let squares = total(items, |item| if item.is_nan() { 0.0 } else { (item - mean) * (item - mean) });
        if count > lost { squares / (count - lost) } else { f64::NAN }
    })
}

pub fn deviation(x: &Value, lost: f64) -> Result<Value> {
    math::on_floats(&variance(x, lost)?, f64::sqrt)
}

/// Nulls count, as the lowest items.
pub fn med(x: &Value) -> Result<Value> {
    let middles = |count: usize| [(count as i64 - 1).div_euclid(2), count as i64 / 2];
    match x {
        Value::Dict(dict) => med(dict.values()),
        Value::Atom(_) | Value::Vector(_) => {
            reserve(x.count(), 2 * size_of::<f64>())?;
            // Integers compare faster than floats with nulls. An ordinal's bits are turned back the way they came.
            let mut items = match Items::<f64>::of(x)?.map(f64::ordinal)? {
                Items::One(item) => vec![item],
                Items::Many(items) => items.into_owned(),
            };
            let item = |ordinal: i64| f64::from_bits((ordinal ^ ((ordinal >> 63) & i64::MAX)) as u64);
            let count = items.len();
            if count == 0 {
                return Ok(float(f64::NAN));
            }
            let (below, &mut upper, _) = items.select_nth_unstable(count / 2);
            let lower = count.is_multiple_of(2).then(|| extreme(below, i64::MIN, i64::max));
            Ok(float(mean(&[lower.unwrap_or(upper), upper].map(item))))
        }
        _ => avg(&list::pick(&sort::sort(x, false)?, &middles(x.count()))?),
    }
}

/// The pairs in which neither is null.
fn complete_pairs(x: &Value, y: &Value) -> Result<(Vec<f64>, Vec<f64>)> {
    let (x, y) = (Items::<f64>::of(x)?, Items::<f64>::of(y)?);
    let only_with = |own: f64, other: f64| if other.is_nan() { other } else { own };
    let kept = |items: Items<f64>| items.as_slice().iter().copied().filter(|item| !item.is_nan()).collect();
    Ok((kept(x.zip(&y, only_with)?), kept(y.zip(&x, only_with)?)))
}

fn co_moment(x: &[f64], y: &[f64]) -> f64 {
    let (x_mean, y_mean) = (mean(x), mean(y));
    x.iter().zip(y).fold(0.0, |sum, (x, y)| sum + (x - x_mean) * (y - y_mean))
}

fn paired(x: &Value, y: &Value, measure: impl Fn(&[f64], &[f64]) -> f64) -> Result<Value> {
    let floats = |x: &Value| match x {
        Value::Dict(dict) => cast::to_kind(Kind::Float, dict.values()),
        _ => cast::to_kind(Kind::Float, x),
    };
    complete_pairs(&floats(x)?, &floats(y)?).map(|(x, y)| float(measure(&x, &y)))
}

pub fn covariance(x: &Value, y: &Value, lost: f64) -> Result<Value> {
    paired(x, y, |x, y| if x.len() as f64 > lost { co_moment(x, y) / (x.len() as f64 - lost) } else { f64::NAN })
}

pub fn cor(x: &Value, y: &Value) -> Result<Value> {
    paired(x, y, |x, y| co_moment(x, y) / (co_moment(x, x) * co_moment(y, y)).sqrt())
}

pub fn wsum(x: &Value, y: &Value) -> Result<Value> {
    let whole_numbers = |value: &Value| value.as_vector().is_some_and(|vector| num::is_integer(vector.kind()));
    let y = if whole_numbers(x) && whole_numbers(y) { &num::retype(y, Kind::Float)? } else { y };
    sum(&arithmetic::multiply(x, y)?)
}

pub fn wavg(x: &Value, y: &Value) -> Result<Value> {
    if simple_kind(x).is_none() || simple_kind(y).is_none() {
        let weights = arithmetic::multiply(x, &math::not(&math::null(y)?)?)?;
        return arithmetic::divide(&sum(&arithmetic::multiply(x, y)?)?, &sum(&weights)?);
    }
    let (weights, items) = (Items::<f64>::of(x)?, Items::<f64>::of(y)?);
    let count = list::common_count([x, y])?.unwrap_or(1);
    spend(count)?;
    let pairs = weights.as_slice().iter().cycle().zip(items.as_slice().iter().cycle()).take(count);
    let complete = pairs.filter(|(weight, item)| !weight.is_nan() && !item.is_nan());
    let (sum, weight) = complete.fold((0.0, 0.0), |(sum, total), (weight, item)| (sum + weight * item, total + weight));
    Ok(float(if weight == 0.0 { f64::NAN } else { sum / weight }))
}

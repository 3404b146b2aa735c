//! Sorting and attributes. Every sort is stable, in both directions.

use std::cmp::Ordering;
use std::sync::Arc;

use tickstack_kdb::{Atom, Attribute, Data, Value};

use super::group::Groups;
use super::list::{self, is_atom, items};
use super::num::{Items, Num, longs};
use super::table;
use crate::budget::{reserve, spend};
use crate::{Result, fail, with_storage};

/// One order over all values: by type, then item by item.
pub fn order(x: &Value, y: &Value) -> Ordering {
    let class = |value: &Value| (!is_atom(value), value.type_code().unsigned_abs());
    class(x).cmp(&class(y)).then_with(|| match (x, y) {
        (Value::Atom(x), Value::Atom(y)) => order_atoms(x, y),
        (Value::Function(_), _) => Ordering::Equal,
        _ if let (Some(x), Some(y)) = (x.as_text(), y.as_text()) => x.cmp(y),
        _ => {
            let differing = items(x).zip(items(y)).map(|(x, y)| order(&x, &y)).find(|order| order.is_ne());
            differing.unwrap_or_else(|| x.count().cmp(&y.count()))
        }
    })
}

fn order_atoms(x: &Atom, y: &Atom) -> Ordering {
    with_storage!(
        x.kind(),
        T => {
            let ordinal = |atom: &Atom| bytemuck::pod_read_unaligned::<T>(atom.bytes()).ordinal();
            ordinal(x).cmp(&ordinal(y))
        },
        _ => x.bytes().cmp(y.bytes()),
    )
}

/// Integers that sort as the items of a list do.
fn sort_keys(list: &Value) -> Result<Vec<i64>> {
    reserve(list.count(), size_of::<i64>())?;
    let by_rank = || {
        let groups = Groups::of(list)?;
        let mut ranked: Vec<usize> = (0..groups.len()).collect();
        match list::pick(list, &groups.firsts)? {
            Value::Vector(ref distinct) if let Data::Symbols(names) = distinct.data() => {
                ranked.sort_by_key(|&id| names.get(id))
            }
            distinct => {
                reserve(distinct.count(), size_of::<Value>())?;
                let distinct: Vec<Value> = items(&distinct).collect();
                ranked.sort_by(|&left, &right| order(&distinct[left], &distinct[right]));
            }
        }
        let mut ranks = vec![0; ranked.len()];
        (0..).zip(ranked).for_each(|(rank, id)| ranks[id] = rank);
        Ok(groups.ids.iter().map(|&id| ranks[id as usize]).collect())
    };
    match list {
        Value::Vector(vector) => with_storage!(
            vector.kind(),
            T => Ok(Items::<T>::of(list)?.as_slice().iter().map(|item| item.ordinal()).collect()),
            _ => by_rank(),
        ),
        _ => by_rank(),
    }
}

/// The indices that would sort a list or table.
pub fn grade(list: &Value, descending: bool) -> Result<Vec<i64>> {
    let columns = match list {
        Value::Table(table) => table.columns(),
        _ if list.is_list() => std::slice::from_ref(list),
        _ => return fail("rank"),
    };
    let mut indices = list::indices(list.count(), |index| index as i64)?;
    for column in columns.iter().rev() {
        let keys = sort_keys(column)?;
        reserve(keys.len(), 5 * size_of::<i64>())?;
        let flip = if descending { -1 } else { 0 };
        let mut pairs: Vec<(i64, i64)> = indices.iter().map(|&index| (keys[index as usize] ^ flip, index)).collect();
        sort_pairs(&mut pairs)?;
        indices.iter_mut().zip(pairs).for_each(|(index, pair)| *index = pair.1);
    }
    Ok(indices)
}

/// A radix sort by the first of each pair, over only the bits in which they differ.
fn sort_pairs(pairs: &mut Vec<(i64, i64)>) -> Result<()> {
    const BITS: u32 = 11;
    if pairs.len() < 1 << BITS || pairs.is_sorted_by_key(|pair| pair.0) {
        pairs.sort_by_key(|pair| pair.0);
        return Ok(());
    }
    let (lowest, highest) =
        pairs.iter().fold((i64::MAX, i64::MIN), |(low, high), pair| (low.min(pair.0), high.max(pair.0)));
    let mut spare = vec![(0, 0); pairs.len()];
    for shift in (0..u64::BITS - highest.abs_diff(lowest).leading_zeros()).step_by(BITS as usize) {
        spend(pairs.len())?;
        let digit = |key: i64| (key.abs_diff(lowest) >> shift) as usize % (1 << BITS);
        let mut starts = vec![0; 1 << BITS];
        pairs.iter().for_each(|pair| starts[digit(pair.0)] += 1);
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &pair in pairs.iter() {
            let start = &mut starts[digit(pair.0)];
            spare[*start] = pair;
            *start += 1;
        }
        std::mem::swap(pairs, &mut spare);
    }
    Ok(())
}

/// `iasc` and `idesc`.
pub fn grade_value(x: &Value, descending: bool) -> Result<Value> {
    match x {
        Value::Dict(dict) => list::pick(dict.keys(), &grade(dict.values(), descending)?),
        _ => grade(x, descending).map(longs),
    }
}

/// `asc` and `desc`.
pub fn sort(x: &Value, descending: bool) -> Result<Value> {
    if let Value::Dict(dict) = x {
        let order = grade(dict.values(), descending)?;
        let values = list::pick(dict.values(), &order)?;
        let values = if descending || values.is_list() { values } else { mark_ascending(values)? };
        return Ok(Value::dict(list::pick(dict.keys(), &order)?, values)?);
    }
    let sorted = list::pick(x, &grade(x, descending)?)?;
    if descending { Ok(sorted) } else { mark_ascending(sorted) }
}

fn mark_ascending(sorted: Value) -> Result<Value> {
    match &sorted {
        Value::Table(rows) if let [first, rest @ ..] = rows.columns() => {
            let attribute = if rest.is_empty() { Attribute::Sorted } else { Attribute::Parted };
            let rows = table::with_column(rows, &rows.names()[0], marked(first.clone(), attribute))?;
            Ok(rows.with_attribute(Attribute::Sorted).into())
        }
        _ => Ok(marked(sorted, Attribute::Sorted)),
    }
}

pub fn attribute(x: &Value) -> Attribute {
    match x {
        Value::Vector(vector) => vector.attribute(),
        Value::List(list) => list.attribute(),
        Value::Table(table) => table.attribute(),
        Value::Dict(dict) if dict.is_sorted() => Attribute::Sorted,
        _ => Attribute::None,
    }
}

/// Sets the attribute without checking that it holds.
pub fn marked(x: Value, attribute: Attribute) -> Value {
    match x {
        Value::Vector(vector) => vector.with_attribute(attribute).into(),
        Value::List(list) => list.with_attribute(attribute).into(),
        Value::Table(table) => table.with_attribute(attribute).into(),
        Value::Dict(dict) => {
            Value::Dict(Arc::new(Arc::unwrap_or_clone(dict).with_sorted(attribute == Attribute::Sorted)))
        }
        atom => atom,
    }
}

/// `` `s#x `` and the like.
pub fn set_attribute(name: &[u8], x: &Value) -> Result<Value> {
    let Some(attribute) = (0..5).filter_map(Attribute::from_code).find(|known| known.name().as_bytes() == name) else {
        return fail("type");
    };
    let holds = match (attribute, x) {
        (Attribute::None, _) => true,
        (Attribute::Sorted, Value::Dict(dict)) => {
            return Ok(marked(Value::dict(set_attribute(name, dict.keys())?, dict.values().clone())?, attribute));
        }
        (Attribute::Sorted, _) if !is_atom(x) => {
            return if grade(x, false)?.is_sorted() { mark_ascending(x.clone()) } else { fail("s-fail") };
        }
        _ if !x.is_list() => return fail("type"),
        (Attribute::Unique, _) => Groups::of(x)?.len() == x.count(),
        (Attribute::Parted, _) => Groups::of(x)?.ids.is_sorted(),
        _ => true,
    };
    if holds { Ok(marked(x.clone(), attribute)) } else { fail("u-fail") }
}

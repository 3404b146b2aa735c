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
                let (codes, domain) = (&names.codes()[..], names.domain());
                ranked.sort_by(|&id, &other| domain.compare(codes[id], codes[other]))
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
    let mut order = unsorted(list.count())?;
    for column in columns.iter().rev() {
        let mut keys = sort_keys(column)?;
        if descending {
            keys.iter_mut().for_each(|key| *key = !*key);
        }
        sort_by_keys(&mut order, &keys)?;
    }
    list::indices(order.len(), |index| order[index].into())
}

/// The order of `count` items as they lie, for [`sort_by_keys`].
pub fn unsorted(count: usize) -> Result<Vec<u32>> {
    reserve(count, size_of::<u32>())?;
    u32::try_from(count).map_or_else(|_| fail("limit"), |count| Ok(Vec::from_iter(0..count)))
}

/// Sorts `order`, which has each index of `keys` once. It is a radix sort, over only the bits in which keys differ.
pub fn sort_by_keys(order: &mut [u32], keys: &[i64]) -> Result<()> {
    const BITS: u32 = 11;
    reserve(order.len(), 2 * size_of::<u64>())?;
    if order.len() < 1 << (BITS - 2) || order.is_sorted_by_key(|&index| keys[index as usize]) {
        order.sort_by_key(|&index| keys[index as usize]);
        return Ok(());
    }
    let widen = |(low, high, bits): (i64, i64, i64), &key: &i64| (low.min(key), high.max(key), bits | key ^ keys[0]);
    let (lowest, highest, differing) = keys.iter().fold((i64::MAX, i64::MIN, 0), widen);
    let (end, index_bits) = (highest.abs_diff(lowest).ilog2() + 1, order.len().ilog2() + 1);
    let (mut words, mut spare) = (vec![0u64; order.len()], vec![0u64; order.len()]);
    // Each word holds an index, and above it as much of its key as fits.
    for from in (differing.trailing_zeros()..end).step_by((u64::BITS - index_bits) as usize) {
        for (word, &index) in words.iter_mut().zip(&*order) {
            *word = keys[index as usize].abs_diff(lowest) >> from << index_bits | u64::from(index);
        }
        for shift in (index_bits..u64::BITS.min(index_bits + end - from)).step_by(BITS as usize) {
            spend(words.len())?;
            let (digit, mut starts) = (|word: u64| (word >> shift) as usize % (1 << BITS), [0u32; 1 << BITS]);
            words.iter().for_each(|&word| starts[digit(word)] += 1);
            starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
            for &word in &words {
                let start = &mut starts[digit(word)];
                spare[*start as usize] = word;
                *start += 1;
            }
            std::mem::swap(&mut words, &mut spare);
        }
        order.iter_mut().zip(&words).for_each(|(index, word)| *index = (word & ((1 << index_bits) - 1)) as u32);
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

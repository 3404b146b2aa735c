//! Telling equal items apart from others. Comparisons here are exact.

use std::hash::{Hash, Hasher};

use foldhash::HashMap;
use tickstack_kdb::{Data, Function, Value};

use super::list::{self, is_atom, items};
use super::num::{Items, Num, is_float, longs, simple_kind};
use crate::budget::{reserve, tick};
use crate::{Result, fail, with_storage};

/// The distinct items of a list or table, numbered in order of first appearance.
pub struct Groups {
    /// The number of each item.
    pub ids: Vec<u32>,
    /// Where each number first appears.
    pub firsts: Vec<i64>,
}

/// Bytes that an entry of a hash table may take.
pub(super) const ENTRY_BYTES: usize = 32;

impl Groups {
    pub fn of(list: &Value) -> Result<Groups> {
        if u32::try_from(list.count()).is_err() {
            return fail("limit");
        }
        reserve(list.count(), size_of::<u32>())?;
        match list {
            Value::Vector(vector) => match vector.data() {
                Data::Symbols(symbols) => Groups::of_numbers(symbols.codes().iter().map(|&code| code.into())),
                Data::Guid(guids) => Groups::hashed(guids.iter()),
                _ => with_storage!(
                    vector.kind(),
                    T => Groups::of_numbers(Items::<T>::of(list)?.as_slice().iter().map(|item| item.ordinal())),
                    _ => fail("type"),
                ),
            },
            Value::List(_) => Groups::hashed(items(list).map(Exact)),
            Value::Table(table) => {
                let mut columns = table.columns().iter().map(Groups::of);
                let first = columns.next().unwrap_or_else(|| Groups::of_numbers([].into_iter()))?;
                columns.try_fold(first, |so_far, next| so_far.within(&next?))
            }
            _ => fail("type"),
        }
    }

    /// Splits each group by the groups of another list of the same length.
    pub fn within(&self, minor: &Groups) -> Result<Groups> {
        let width = minor.len() as u64;
        let pair = |(&major, &minor): (&u32, &u32)| (u64::from(major) * width + u64::from(minor)) as i64;
        Groups::of_numbers(self.ids.iter().zip(&minor.ids).map(pair))
    }

    pub fn of_numbers(keys: impl ExactSizeIterator<Item = i64> + Clone) -> Result<Groups> {
        let Some((lowest, span)) = dense_range(keys.clone(), keys.len()) else { return Groups::hashed(keys) };
        reserve(span, size_of::<u32>())?;
        let (mut slots, mut firsts) = (vec![u32::MAX; span], Vec::new());
        let number = |(position, key): (usize, i64)| {
            let slot = &mut slots[(key - lowest) as usize];
            if *slot == u32::MAX {
                *slot = firsts.len() as u32;
                firsts.push(position as i64);
            }
            *slot
        };
        Ok(Groups { ids: keys.enumerate().map(number).collect(), firsts })
    }

    fn hashed<K: Hash + Eq>(keys: impl ExactSizeIterator<Item = K>) -> Result<Groups> {
        let (mut ids, mut firsts) = (Vec::with_capacity(keys.len()), Vec::new());
        let mut seen = HashMap::default();
        for (position, key) in keys.enumerate() {
            if position % 1024 == 0 {
                reserve(firsts.len() + 1024, ENTRY_BYTES + size_of::<K>())?;
            }
            ids.push(*seen.entry(key).or_insert_with(|| {
                firsts.push(position as i64);
                firsts.len() as u32 - 1
            }));
        }
        Ok(Groups { ids, firsts })
    }

    pub fn len(&self) -> usize {
        self.firsts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.firsts.is_empty()
    }

    /// The positions in each group, in order.
    pub fn members(&self) -> Result<Vec<Vec<i64>>> {
        reserve(self.ids.len() + 4 * self.len(), size_of::<i64>())?;
        let mut sizes = vec![0; self.len()];
        self.ids.iter().for_each(|&id| sizes[id as usize] += 1);
        let mut members: Vec<Vec<i64>> = sizes.into_iter().map(Vec::with_capacity).collect();
        (0..).zip(&self.ids).for_each(|(position, &id)| members[id as usize].push(position));
        Ok(members)
    }
}

/// The lowest key and the width of their range, if a table that wide is cheap beside `work` lookups.
pub(super) fn dense_range(keys: impl Iterator<Item = i64>, work: usize) -> Option<(i64, usize)> {
    let (lowest, highest) = keys.fold((i64::MAX, i64::MIN), |(low, high), key| (low.min(key), high.max(key)));
    let span = usize::try_from(highest.checked_sub(lowest)?).ok()?;
    (span < 2 * work + 256).then(|| (lowest, span + 1))
}

/// A value as the key of a hash table.
#[derive(PartialEq)]
pub(super) struct Exact(pub Value);

impl Eq for Exact {}

impl Hash for Exact {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hash_value(&self.0, hasher);
    }
}

fn hash_value<H: Hasher>(value: &Value, hasher: &mut H) {
    hasher.write_i8(value.type_code());
    match value {
        // Floats that are equal may differ in their bits.
        _ if simple_kind(value).is_some_and(is_float) => {
            Items::<f64>::of(value).iter().flat_map(Items::as_slice).for_each(|item| item.ordinal().hash(hasher));
        }
        Value::Atom(atom) => atom.bytes().hash(hasher),
        Value::Vector(vector) => match vector.data() {
            Data::Symbols(symbols) => symbols.iter().for_each(|name| name.hash(hasher)),
            data => data.bytes().hash(hasher),
        },
        Value::List(list) => list.iter().for_each(|item| hash_value(&item, hasher)),
        Value::Dict(dict) => hash_value(dict.values(), hasher),
        Value::Table(table) => table.columns().iter().for_each(|column| hash_value(column, hasher)),
        Value::Function(Function::Lambda(lambda)) => lambda.source.hash(hasher),
        Value::Function(Function::Projection(parts)) => parts.iter().for_each(|part| hash_value(part, hasher)),
        Value::Function(_) => {}
    }
}

pub fn distinct(x: &Value) -> Result<Value> {
    match x {
        Value::Dict(dict) => distinct(dict.values()),
        _ => list::pick(x, &Groups::of(x)?.firsts),
    }
}

pub fn group(x: &Value) -> Result<Value> {
    let (list, keys) = match x {
        Value::Dict(dict) => (dict.values(), Some(dict.keys())),
        _ if is_atom(x) => return fail("type"),
        _ => (x, None),
    };
    let groups = Groups::of(list)?;
    let members = groups.members()?.into_iter().map(|positions| {
        tick()?;
        keys.map_or_else(|| Ok(longs(positions.clone())), |keys| list::pick(keys, &positions))
    });
    Ok(Value::dict(list::pick(list, &groups.firsts)?, list::try_collect(members)?)?)
}

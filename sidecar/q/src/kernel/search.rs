//! Find, `in`, `bin`, and indexing.

use std::hash::Hash;

use foldhash::HashMap;
use tickstack_kdb::{Data, Kind, Symbols, Table, Value};

use super::group::{ENTRY_BYTES, Exact, Groups, dense_range};
use super::list::{self, as_list, is_atom, is_generic_null, items};
use super::num::{self, Items, Num, integers, is_integer, kind_of, longs, simple_kind};
use super::{atomic, compare, sort, table};
use crate::budget::{reserve, spend, tick};
use crate::{Result, fail, with_storage};

/// How many levels of list there are, judged by first items.
pub fn rank(value: &Value) -> usize {
    match value {
        Value::Atom(_) | Value::Function(_) => 0,
        Value::Vector(_) | Value::Dict(_) => 1,
        Value::List(_) => 1 + value.item(0).map_or(0, |first| rank(&first)),
        Value::Table(_) => 2,
    }
}

/// Where each item of `needles` first appears in `haystack`; its count if nowhere. Both are lists or tables.
pub fn positions(haystack: &Value, needles: &Value) -> Result<Vec<i64>> {
    reserve(needles.count(), size_of::<i64>())?;
    match (haystack, needles) {
        (Value::Table(rows), Value::Table(wanted)) => row_positions(rows, wanted),
        (Value::Vector(among), Value::Vector(wanted)) => match (among.data(), wanted.data()) {
            (Data::Symbols(among), Data::Symbols(wanted)) => symbol_positions(among, wanted),
            (Data::Guid(among), Data::Guid(wanted)) => hashed(among.iter(), wanted.iter()),
            _ if among.kind() == wanted.kind() => {
                with_storage!(among.kind(), T => number_positions::<T>(haystack, needles), _ => fail("type"))
            }
            _ if is_integer(among.kind()) && is_integer(wanted.kind()) => number_positions::<i64>(haystack, needles),
            _ => fail("type"),
        },
        _ => hashed(items(haystack).map(Exact), items(needles).map(Exact)),
    }
}

fn number_positions<T: Num>(haystack: &Value, needles: &Value) -> Result<Vec<i64>> {
    let (among, wanted) = (Items::<T>::of(haystack)?, Items::<T>::of(needles)?);
    let ordinal = |item: &T| item.ordinal();
    key_positions(among.as_slice().iter().map(ordinal), wanted.as_slice().iter().map(ordinal))
}

/// Translates the shorter vector into the domain of the longer, and then compares codes.
fn symbol_positions(among: &Symbols, wanted: &Symbols) -> Result<Vec<i64>> {
    fn codes(symbols: &Symbols) -> impl ExactSizeIterator<Item = i64> + Clone {
        symbols.codes().iter().map(|&code| code.into())
    }
    let translate = |from: &Symbols, to: &Symbols| -> Vec<i64> {
        from.iter().map(|name| to.domain().find(name).map_or(-1, i64::from)).collect()
    };
    if std::sync::Arc::ptr_eq(among.domain(), wanted.domain()) {
        key_positions(codes(among), codes(wanted))
    } else if among.len() < wanted.len() {
        key_positions(translate(among, wanted).iter().copied(), codes(wanted))
    } else {
        key_positions(codes(among), translate(wanted, among).iter().copied())
    }
}

fn key_positions(
    among: impl ExactSizeIterator<Item = i64> + Clone,
    wanted: impl ExactSizeIterator<Item = i64>,
) -> Result<Vec<i64>> {
    let count = among.len();
    spend(count)?;
    if wanted.len() <= 4 {
        return Ok(wanted.map(|key| among.clone().position(|item| item == key).unwrap_or(count) as i64).collect());
    }
    let Some((lowest, span)) = dense_range(among.clone(), count + wanted.len()) else { return hashed(among, wanted) };
    reserve(span, size_of::<i64>())?;
    let mut slots = vec![count as i64; span];
    for (position, key) in (0..).zip(among) {
        let slot = &mut slots[(key - lowest) as usize];
        *slot = position.min(*slot);
    }
    Ok(wanted.map(|key| slots.get(key.wrapping_sub(lowest) as usize).copied().unwrap_or(count as i64)).collect())
}

fn hashed<K: Hash + Eq>(
    mut among: impl ExactSizeIterator<Item = K>,
    mut wanted: impl ExactSizeIterator<Item = K>,
) -> Result<Vec<i64>> {
    let count = among.len();
    spend(count)?;
    if wanted.len() == 1 {
        let key = wanted.next();
        return Ok(vec![among.position(|item| Some(&item) == key.as_ref()).unwrap_or(count) as i64]);
    }
    reserve(count, ENTRY_BYTES + size_of::<K>())?;
    let mut firsts = HashMap::default();
    for (position, key) in (0..).zip(among) {
        spend(8)?;
        firsts.entry(key).or_insert(position);
    }
    wanted.map(|key| spend(8).map(|()| firsts.get(&key).copied().unwrap_or(count as i64))).collect()
}

/// Narrows a column at a time. Each row stands for the first row that equals it so far.
fn row_positions(rows: &Table, wanted: &Table) -> Result<Vec<i64>> {
    let missing = rows.rows() as i64;
    let (mut known, mut found) = (Vec::new(), vec![0; wanted.rows()]);
    for (index, (name, column)) in rows.names().iter().zip(rows.columns()).enumerate() {
        let Some(fields) = table::find(wanted, name)? else { return fail("mismatch") };
        let (is_first, is_last) = (index == 0, index + 1 == rows.names().len());
        let next = if missing == 0 { vec![0; wanted.rows()] } else { positions(column, fields)? };
        let own = if is_first && is_last { Vec::new() } else { positions(column, column)? };
        if is_first {
            (known, found) = (own, next);
            continue;
        }
        let pair = |(&major, &minor): (&i64, &i64)| major * (missing + 1) + minor;
        let pairs = known.iter().zip(&own).map(pair);
        found = key_positions(pairs.clone(), found.iter().zip(&next).map(pair))?;
        if !is_last {
            known = key_positions(pairs.clone(), pairs)?;
        }
    }
    Ok(found)
}

type Search<'a> = &'a dyn Fn(&Value, &Value) -> Result<Vec<i64>>;

/// Decides whether `y` is one item or several, as Find and `bin` both do, and gives the answer that shape.
fn shaped(x: &Value, y: &Value, search: Search) -> Result<Value> {
    let one = |needles: &Value| Ok(Value::long(search(x, needles)?.first().copied().unwrap_or(i64::MIN)));
    match (x, y) {
        (Value::Dict(dict), _) => at(dict.keys(), &shaped(dict.values(), y, search)?),
        _ if is_atom(x) => fail("type"),
        (Value::Table(_), Value::Table(_)) => search(x, y).map(longs),
        (Value::Table(_), Value::Dict(_)) if table::is_table(y) => search(x, &table::unkey(y)?.into()).map(longs),
        (Value::Table(_), Value::Dict(_)) => one(&list::enlist(y)),
        (Value::Table(rows), _) => {
            let fields = rows.columns().first().map_or(1, rank);
            if rows.columns().len() == 1 && rank(y) < fields {
                one(&table::new(rows.names().clone(), vec![list::enlist(y)])?.into())
            } else if rank(y) > fields {
                list::each(y, |record| shaped(x, record, search))
            } else {
                one(&table::new(rows.names().clone(), items(y).map(|field| list::enlist(&field)).collect())?.into())
            }
        }
        (Value::Vector(_), Value::Atom(_)) => one(&list::enlist(y)),
        (Value::Vector(_), Value::Vector(_)) => search(x, y).map(longs),
        (Value::Vector(_), Value::Function(_)) => fail("type"),
        (Value::Vector(_), Value::List(list)) if list.is_empty() => Ok(longs(Vec::new())),
        (Value::Vector(_), _) => atomic::unary(y, &|leaf| shaped(x, leaf, search)),
        (_, Value::Dict(_)) if rank(x) == 1 => list::each(y, |item| shaped(x, item, search)),
        // Strings of which the first is one character are still several items, as no vector could equal them all.
        (_, Value::List(_))
            if rank(x) == 2
                && !items(y).all(|item| is_atom(&item))
                && rank(y) == 1
                && items(x).all(|item| item.as_vector().is_some()) =>
        {
            search(x, y).map(longs)
        }
        _ if rank(y) < rank(x) && !list::is_empty_list(y) => one(&Value::list([y.clone()])),
        _ if rank(y) > rank(x) && x.count() > 0 => list::each(y, |item| shaped(x, item, search)),
        _ => search(x, y).map(longs),
    }
}

/// `x?y`, for a list, table or dictionary `x`.
pub fn find(x: &Value, y: &Value) -> Result<Value> {
    shaped(x, y, &positions)
}

pub fn is_in(x: &Value, y: &Value) -> Result<Value> {
    match (x, y) {
        (_, Value::Dict(dict)) => is_in(x, dict.values()),
        (Value::Dict(dict), _) if y.as_table().is_none() => {
            Ok(Value::dict(dict.keys().clone(), is_in(dict.values(), y)?)?)
        }
        (Value::Vector(wanted), Value::Vector(among))
            if let (Data::Symbols(wanted), Data::Symbols(among)) = (wanted.data(), among.data())
                && wanted.domain().len() <= wanted.len() =>
        {
            reserve(wanted.len(), 2)?;
            spend(among.len())?;
            let mut flags = vec![0u8; wanted.domain().len()];
            among.iter().filter_map(|name| wanted.domain().find(name)).for_each(|code| flags[code as usize] = 1);
            let found: Vec<u8> = wanted.codes().iter().map(|&code| flags[code as usize]).collect();
            Ok(Value::vector(Kind::Boolean, found))
        }
        _ if y.count() == 1
            && simple_kind(y).is_some()
            && simple_kind(x).is_some_and(|kind| Some(kind) != simple_kind(y)) =>
        {
            compare::equal(x, &list::item(y, 0))
        }
        _ => compare::less(&find(&as_list(y), x)?, &Value::long(y.count() as i64)),
    }
}

/// `x bin y`, or with `right`, `x binr y`.
pub fn bin(x: &Value, y: &Value, right: bool) -> Result<Value> {
    shaped(x, y, &|among, wanted| match (among, wanted) {
        (Value::Table(rows), Value::Table(wanted)) => bin_rows(rows, wanted, right),
        _ => bin_positions(among, wanted, right),
    })
}

/// For each of the list `wanted`, the last item of `sorted` not above it; with `right`, the first not below it.
pub fn bin_positions(sorted: &Value, wanted: &Value, right: bool) -> Result<Vec<i64>> {
    fn numbers<T: Num>(sorted: &Value, wanted: &Value, right: bool) -> Result<Vec<i64>> {
        let (sorted, wanted) = (Items::<T>::of(sorted)?, Items::<T>::of(wanted)?);
        let sorted = sorted.as_slice();
        let place = |&key: &T| match right {
            true => sorted.partition_point(|item| item.below(key)) as i64,
            false => sorted.partition_point(|&item| !key.below(item)) as i64 - 1,
        };
        wanted.as_slice().iter().map(|key| spend(8).map(|()| place(key))).collect()
    }
    let general = || {
        let place = |key: Value| {
            let (mut low, mut high) = (0, sorted.count());
            while low < high {
                let middle = low.midpoint(high);
                let order = sort::order(&list::item(sorted, middle), &key);
                if order.is_lt() || order.is_eq() && !right { low = middle + 1 } else { high = middle }
            }
            tick().map(|()| low as i64 - i64::from(!right))
        };
        items(wanted).map(place).collect()
    };
    reserve(wanted.count(), size_of::<i64>())?;
    match (simple_kind(sorted), simple_kind(wanted)) {
        (Some(kind), Some(other)) if kind == other => {
            with_storage!(kind, T => numbers::<T>(sorted, wanted, right), _ => general())
        }
        (Some(kind), Some(other)) if is_integer(kind) && is_integer(other) => numbers::<i64>(sorted, wanted, right),
        (Some(_), Some(_)) => fail("type"),
        _ => general(),
    }
}

/// Matches all columns but the last, and searches that one among the rows that match.
fn bin_rows(rows: &Table, wanted: &Table, right: bool) -> Result<Vec<i64>> {
    let Some((last, leading)) = rows.names().split_last() else { return fail("length") };
    let (times, wanted_times) = (table::column(rows, last)?, table::column(wanted, last)?);
    if leading.is_empty() {
        return bin_positions(times, wanted_times, right);
    }
    let keys = table::project(rows, leading)?.into();
    let groups = Groups::of(&keys)?;
    let matched = positions(&list::pick(&keys, &groups.firsts)?, &wanted.clone().into())?;
    let mut askers = vec![Vec::new(); groups.len() + 1];
    (0..).zip(&matched).for_each(|(row, &group)| askers[group as usize].push(row));
    let mut found = vec![i64::MIN; wanted.rows()];
    for (members, askers) in groups.members()?.iter().zip(&askers) {
        let places = bin_positions(&list::pick(times, members)?, &list::pick(wanted_times, askers)?, right)?;
        for (&row, place) in askers.iter().zip(places) {
            found[row as usize] = members.get(place as usize).copied().unwrap_or(i64::MIN);
        }
    }
    Ok(found)
}

/// The list that indexing `x` draws from, and `index` as positions in it.
pub fn locate(x: &Value, index: &Value) -> Result<(Value, Value)> {
    match x {
        Value::Dict(dict) if dict.is_sorted() => Ok((dict.values().clone(), bin(dict.keys(), index, false)?)),
        Value::Dict(dict) => Ok((dict.values().clone(), find(dict.keys(), index)?)),
        Value::Table(rows) if simple_kind(index) == Some(Kind::Symbol) => {
            let position = |name: &Value| {
                spend(rows.names().len())?;
                Ok(Value::long(
                    rows.names().iter().position(|known| Some(known) == name.as_symbol()).map_or(-1, |at| at as i64),
                ))
            };
            let positions = if is_atom(index) { position(index) } else { list::each(index, position) }?;
            Ok((Value::list(rows.columns().iter().cloned()), positions))
        }
        _ if is_atom(x) => fail("type"),
        _ => Ok((x.clone(), index.clone())),
    }
}

/// `x@index`, for a list, table or dictionary `x`.
pub fn at(x: &Value, index: &Value) -> Result<Value> {
    match (x, index) {
        _ if is_generic_null(index) => Ok(x.clone()),
        (Value::Dict(_), _) => locate(x, index).and_then(|(list, positions)| at(&list, &positions)),
        (Value::Table(_), _) if simple_kind(index) == Some(Kind::Symbol) => {
            locate(x, index).and_then(|(list, positions)| at(&list, &positions))
        }
        _ if is_atom(x) => fail("type"),
        (_, Value::Atom(_)) => Ok(list::item_or_null(x, num::integer(index)?)),
        (_, Value::Vector(_)) if is_integer(kind_of(index)?) => list::pick(x, integers(index)?.as_slice()),
        (_, Value::List(list)) if list.is_empty() => Ok(list::slice(x, 0..0)),
        (_, Value::Dict(dict)) => Ok(Value::dict(dict.keys().clone(), at(x, dict.values())?)?),
        (_, Value::Table(rows)) => table::map_columns(rows, |column| at(x, column)),
        (_, Value::List(_)) => list::each(index, |index| at(x, index)),
        _ => fail("type"),
    }
}

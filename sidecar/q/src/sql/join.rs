//! The joins on equal keys.

use tickstack_kdb::{Table, Value};

use super::partition::Partition;
use crate::budget::reserve;
use crate::kernel::list::{self, is_empty_list};
use crate::kernel::num::boolean;
use crate::kernel::{amend, arithmetic, compare, join, search, table};
use crate::{Error, Result, fail};

/// Gives each row of `left` the row of `right` at its position. One out of range is a miss, which leaves shared
/// columns as they were; so does a null from the right, if `fills`.
pub(super) fn attach(left: &Table, right: &Table, positions: &[i64], fills: bool) -> Result<Table> {
    let hits: Vec<u8> = positions.iter().map(|&row| ((row as usize) < right.rows()).into()).collect();
    right.names().iter().zip(right.columns()).try_fold(left.clone(), |joined, (name, column)| {
        let column = match left.column(name) {
            Some(old @ Value::Vector(_)) if fills => compare::fill(old, &list::pick(column, positions)?)?,
            Some(old) if hits.contains(&0) => {
                let (mut merged, hits) = (old.clone(), list::true_positions(&hits)?);
                let sources = list::indices(hits.len(), |hit| positions[hits[hit] as usize])?;
                amend::put(&mut merged, &hits, &list::pick(column, &sources)?, false)?;
                merged
            }
            _ => list::pick(column, positions)?,
        };
        table::with_column(&joined, name, column)
    })
}

/// The values of the keyed table `right`, and where in them each row of `left` finds its key.
fn look_up<'a>(left: &Table, right: &'a Value) -> Result<(&'a Table, Vec<i64>)> {
    let (keys, values) = table::as_keyed(right).ok_or_else(|| Error::new("type", "the right table must be keyed"))?;
    let (wanted, keys) = (table::project(left, keys.names())?.into(), keys.clone().into());
    let positions = match right {
        Value::Dict(steps) if steps.is_sorted() => {
            crate::kernel::num::integers(&search::bin(&keys, &wanted, false)?)?.as_slice().to_vec()
        }
        _ => search::positions(&keys, &wanted)?,
    };
    Ok((values, positions))
}

/// Changes the columns of a table or keyed table, and keeps its key.
pub(super) fn unkeyed(x: &Value, change: impl FnOnce(&Table) -> Result<Table>) -> Result<Value> {
    table::enkey(table::key_count(x), &change(&table::unkey(x)?)?)
}

pub(super) fn left(x: &Value, y: &Value, fills: bool) -> Result<Value> {
    if is_empty_list(y) {
        return Ok(x.clone());
    }
    unkeyed(x, |left| look_up(left, y).and_then(|(right, positions)| attach(left, right, &positions, fills)))
}

pub(super) fn inner(x: &Value, y: &Value, fills: bool) -> Result<Value> {
    unkeyed(x, |left| {
        let (right, positions) = look_up(left, y)?;
        let hits = (0..).zip(positions).filter(|&(_, position)| (position as usize) < right.rows());
        let (rows, positions): (Vec<i64>, Vec<i64>) = hits.unzip();
        attach(&pick(left, &rows)?, right, &positions, fills)
    })
}

pub(super) fn plus(x: &Value, y: &Value) -> Result<Value> {
    unkeyed(x, |left| {
        let (right, positions) = look_up(left, y)?;
        right.names().iter().zip(right.columns()).try_fold(left.clone(), |joined, (name, column)| {
            let added = compare::fill(&boolean(false), &list::pick(column, &positions)?)?;
            let sum = left.column(name).map_or_else(|| Ok(added.clone()), |old| arithmetic::add(old, &added))?;
            table::with_column(&joined, name, sum)
        })
    })
}

pub(super) fn union(x: &Value, y: &Value, fills: bool) -> Result<Value> {
    match (table::as_keyed(x), table::as_keyed(y)) {
        _ if is_empty_list(x) => Ok(y.clone()),
        _ if is_empty_list(y) => Ok(x.clone()),
        (None, None) => stack(&table::unkey(x)?, &table::unkey(y)?).map(Value::Table),
        (Some((keys, _)), Some((more, _))) if keys.names().len() == more.names().len() => {
            let known = search::positions(&keys.clone().into(), &more.clone().into())?;
            let new: Vec<i64> =
                (0..).zip(known).filter(|&(_, at)| at as usize == keys.rows()).map(|new| new.0).collect();
            unkeyed(&left(x, y, fills)?, |updated| stack(updated, &pick(&table::unkey(y)?, &new)?))
        }
        _ => fail("type"),
    }
}

/// The rows of both, with nulls in the columns that either lacks.
fn stack(top: &Table, bottom: &Table) -> Result<Table> {
    let added = table::without(bottom, top.names())?;
    let column = |(name, like): (_, &Value)| {
        let part = |rows: &Table| match rows.column(name) {
            Some(column) => Ok(column.clone()),
            None => list::repeat(&list::null_item(like), rows.rows()),
        };
        join::join(&part(top)?, &part(bottom)?)
    };
    let names = [&top.names()[..], added.names()].concat();
    let columns = names.iter().zip(top.columns().iter().chain(added.columns())).map(column).collect::<Result<_>>()?;
    table::new(names, columns)
}

pub(super) fn equi(names: &Value, x: &Value, y: &Value) -> Result<Value> {
    let (names, left, right) = (table::names(names)?, table::unkey(x)?, table::unkey(y)?);
    let (partition, groups) = matching_groups(&table::project(&right, &names)?, &table::project(&left, &names)?)?;
    let matches = |&group: &i64| match (group as usize) < partition.groups.len() {
        true => &partition.order[partition.range(group as usize)],
        false => &[][..],
    };
    reserve(groups.iter().map(|group| matches(group).len()).sum(), 2 * size_of::<i64>())?;
    let pairs = (0..).zip(&groups).flat_map(|(row, group)| matches(group).iter().map(move |&other| (row, other)));
    let (rows, positions): (Vec<i64>, Vec<i64>) = pairs.unzip();
    attach(&pick(&left, &rows)?, &table::without(&right, &names)?, &positions, false).map(Value::Table)
}

/// The groups of `keys`, and the group that each row of `wanted` equals, or their count.
pub(super) fn matching_groups(keys: &Table, wanted: &Table) -> Result<(Partition, Vec<i64>)> {
    let keys = keys.clone().into();
    let partition = Partition::of(&keys)?;
    let groups = search::positions(&list::pick(&keys, &partition.groups.firsts)?, &wanted.clone().into())?;
    Ok((partition, groups))
}

fn pick(rows: &Table, indices: &[i64]) -> Result<Table> {
    table::unkey(&list::pick(&rows.clone().into(), indices)?)
}

//! Window joins.

use tickstack_kdb::{Symbol, Table, Value};

use super::as_of::ordinals;
use super::join::{matching_groups, unkeyed};
use super::rows::spread;
use crate::kernel::list::{self, items};
use crate::kernel::num::{kind_of, longs};
use crate::kernel::{cast, table};
use crate::{Evaluator, Result, fail};

/// The function of an aggregate such as ``(wavg;`size;`price)``, and its columns.
pub(super) fn aggregate(call: &Value) -> Result<(Value, Vec<Symbol>)> {
    match call.item(0) {
        Some(function) if call.count() > 1 => Ok((function, table::names(&list::slice(call, 1..call.count()))?)),
        _ => fail("type"),
    }
}

/// `wj[windows;names;left;(right;aggregates…)]`; or, unless the row that is `prevailing` at the start counts, `wj1`.
pub(super) fn wj(evaluator: &mut Evaluator, args: &[Value], prevailing: bool) -> Result<Value> {
    let (names, Some(right)) = (table::names(&args[1])?, args[3].item(0)) else { return fail("type") };
    let right = table::unkey(&evaluator.table_or_named(&right)?)?;
    let Some((time, keys)) = names.split_last() else { return fail("length") };
    let times = table::column(&right, time)?;
    if args[0].count() != 2 {
        return fail("length");
    }
    evaluator.change_table(&args[2], |evaluator, left| {
        unkeyed(left, |left| {
            let edge = |index| cast::to_kind(kind_of(times)?, &spread(list::item(&args[0], index), left.rows())?);
            let (starts, ends) = (edge(0)?, edge(1)?);
            let ([times, starts], [_, ends]) = (ordinals(times, &starts)?, ordinals(&ends, &ends)?);
            let (mut partition, groups) = matching_groups(&keys_of(&right, keys)?, &keys_of(left, keys)?)?;
            for group in 0..partition.groups.len() {
                let range = partition.range(group);
                partition.order[range].sort_by_key(|&row| times[row as usize]);
            }
            let times = list::indices(times.len(), |index| times[partition.order[index] as usize])?;
            let window = |row: usize| {
                let group = groups[row] as usize;
                let range = if group < partition.groups.len() { partition.range(group) } else { 0..0 };
                let times = &times[range.clone()];
                let start = match prevailing {
                    true => times.partition_point(|&time| time <= starts[row]).saturating_sub(1),
                    false => times.partition_point(|&time| time < starts[row]),
                };
                range.start + start..range.start + times.partition_point(|&time| time <= ends[row]).max(start)
            };
            let windows: Vec<_> = (0..left.rows()).map(window).collect();
            items(&args[3]).skip(1).try_fold(left.clone(), |joined, call| {
                let (function, names) = aggregate(&call)?;
                let sorted = table::unkey(&list::pick(&table::project(&right, &names)?.into(), &partition.order)?)?;
                let mut apply = |window| evaluator.apply(&function, sorted.slice(window).columns());
                let column = match windows.is_empty() {
                    true => list::slice(&list::enlist(&apply(0..0)?), 0..0),
                    false => list::try_collect(windows.iter().cloned().map(apply))?,
                };
                let name = &names[names.len() - 1];
                if left.column(name).is_some() {
                    return table::with_column(&joined, name, column);
                }
                // Two aggregates of one column share its name, and neither is lost.
                let names = [joined.names(), std::slice::from_ref(name)].concat();
                table::new(names, [joined.columns(), &[column]].concat())
            })
        })
    })
}

/// With no key columns, every row has the same key.
fn keys_of(rows: &Table, names: &[Symbol]) -> Result<Table> {
    match names {
        [] => Ok(Table::from_columns([("", longs(list::indices(rows.rows(), |_| 0)?))])?),
        _ => table::project(rows, names),
    }
}

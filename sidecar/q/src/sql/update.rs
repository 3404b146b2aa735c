//! `update` and `delete`, on tables and dictionaries.

use tickstack_kdb::{Dict, Kind, Symbol, Value};

use super::Query;
use super::clause::{Clause, is_aggregate};
use super::partition::Partition;
use super::rows::{Group, Rows};
use crate::budget::reserve;
use crate::kernel::list::{self, is_empty_list};
use crate::kernel::{amend, join, table};
use crate::{Columns, Evaluator, Expression, Result, fail};

/// `!` with more than two arguments.
pub(crate) fn update(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    let [target, clauses @ ..] = args else { return fail("rank") };
    if clauses.len() != 3 {
        return fail("rank");
    }
    let query = Query::new(clauses)?;
    let deletes = is_empty_list(&query.columns) || query.columns.type_code().abs() == Kind::Symbol as i8;
    evaluator.change_table(target, |evaluator, source| match source {
        Value::Dict(dict) if !table::is_table(source) => {
            if !query.constraints.is_empty() || query.keys()?.is_some() {
                fail("type")
            } else if deletes {
                delete_entries(source, dict, &table::names(&query.columns)?)
            } else {
                update_entries(evaluator, source, dict, &Clause::new(&query.columns)?)
            }
        }
        _ if deletes => delete(evaluator, source, &query),
        _ => update_columns(evaluator, source, &query),
    })
}

fn update_columns(evaluator: &mut Evaluator, source: &Value, query: &Query) -> Result<Value> {
    let (whole, columns) = (table::unkey(source)?, Clause::new(&query.columns)?);
    if columns.names.is_none() {
        return fail("type");
    }
    let rows = Rows::matching(evaluator, &whole, &query.constraints)?;
    let mut grouping = None;
    if let Some(by) = query.keys()? {
        let partition = Partition::of(&Partition::keys(evaluator, &rows, &by)?)?;
        grouping = Some((rows.at(&partition.order)?, partition));
    }
    let mut updated = whole.clone();
    for (name, tree) in columns.named() {
        let expression = Expression::from_tree(tree)?;
        let mut column = match &grouping {
            Some((sorted, partition)) => partition
                .each_row(is_aggregate(tree), |range| evaluator.evaluate(&expression, &Group(sorted, range)))?,
            None if is_aggregate(tree) => list::repeat(&evaluator.evaluate(&expression, &rows)?, rows.count())?,
            None => rows.spread(evaluator.evaluate(&expression, &rows)?)?,
        };
        if let Some(indices) = rows.indices() {
            let mut all = match whole.column(name) {
                Some(old) => old.clone(),
                None => list::repeat(&list::null_item(&column), whole.rows())?,
            };
            amend::put(&mut all, indices, &column, true)?;
            column = all;
        }
        updated = table::with_column(&updated, name, column)?;
    }
    table::enkey(table::key_count(source), &updated)
}

fn delete(evaluator: &mut Evaluator, source: &Value, query: &Query) -> Result<Value> {
    let (whole, names) = (table::unkey(source)?, table::names(&query.columns)?);
    if query.keys()?.is_some() || !names.is_empty() && !query.constraints.is_empty() {
        return fail("nyi");
    } else if !names.is_empty() {
        let keys = whole.names()[..table::key_count(source)].iter().filter(|key| !names.contains(key));
        return table::enkey(keys.count(), &table::without(&whole, &names)?);
    }
    let rows = Rows::matching(evaluator, &whole, &query.constraints)?;
    let Some(gone) = rows.indices() else { return Ok(list::slice(source, 0..0)) };
    reserve(whole.rows(), 1)?;
    let mut kept = vec![1; whole.rows()];
    gone.iter().for_each(|&row| kept[row as usize] = 0);
    list::pick(source, &list::true_positions(&kept)?)
}

/// A dictionary's entries stand as its columns.
impl Columns for Dict {
    fn column(&self, name: &[u8]) -> Option<Result<Value>> {
        let index = self.keys().items().position(|key| key.as_symbol().is_some_and(|key| **key == *name))?;
        Some(Ok(list::item(self.values(), index)))
    }
}

fn update_entries(evaluator: &mut Evaluator, source: &Value, dict: &Dict, entries: &Clause) -> Result<Value> {
    let Some(names) = &entries.names else { return fail("type") };
    let values = entries.trees.iter().map(|tree| evaluator.evaluate(&Expression::from_tree(tree)?, dict));
    join::join(source, &Value::dict(Value::symbols(names), list::try_collect(values)?)?)
}

/// With no names, all of them.
fn delete_entries(source: &Value, dict: &Dict, names: &[Symbol]) -> Result<Value> {
    let is_kept = |key: Value| !names.is_empty() && key.as_symbol().is_none_or(|key| !names.contains(key));
    let kept: Vec<u8> = list::items(dict.keys()).map(|key| is_kept(key).into()).collect();
    list::pick(source, &list::true_positions(&kept)?)
}

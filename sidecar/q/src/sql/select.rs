//! `select` and `exec` on a table in memory.

use tickstack_kdb::{Attribute, Table, Value};

use super::Query;
use super::clause::{Clause, is_aggregate};
use super::partition::Partition;
use super::rows::{Group, Rows};
use crate::kernel::list::{self, is_atom};
use crate::kernel::num::{integers, longs};
use crate::kernel::{group, sort, table, take};
use crate::{Evaluator, Expression, Result};

impl Evaluator<'_> {
    /// Runs a query on a table, or on the table that a symbol names, which may be a stored one.
    pub(super) fn select_from(&mut self, source: &Value, query: &Query) -> Result<Value> {
        match source.as_symbol() {
            Some(name) if self.is_stored(name) => self.host().select(name, query, self),
            _ => self.table_or_named(source).and_then(|source| self.select(&source, query)),
        }
    }

    /// Runs a query on a table, a keyed table or a dictionary of columns.
    pub fn select(&mut self, source: &Value, query: &Query) -> Result<Value> {
        if matches!(source, Value::Dict(_)) && !table::is_table(source) {
            return self.select(&list::flip(source)?, query);
        }
        let whole = table::unkey(source)?;
        let mut rows = Rows::matching(self, &whole, &query.constraints)?;
        let (columns, limits_rows) = (Clause::new(&query.columns)?, query.limits_rows()?);
        if limits_rows && let Some(chosen) = chosen(self, &rows, query)? {
            rows = rows.at(&chosen)?;
        }
        let mut result = match query.keys()? {
            Some(by) => self.grouped(&rows, &by, &columns)?,
            None if columns.trees.is_empty() && query.is_plain_exec() => list::last(&rows.of(&whole.clone().into())?)?,
            None if columns.trees.is_empty() => rows.of(source)?,
            None => {
                let values = columns.trees.iter().map(|tree| rows.evaluate(self, tree)).collect::<Result<_>>()?;
                query.ungrouped(values)?
            }
        };
        if query.is_distinct() {
            result = group::distinct(&table::unkey(&result).map_or(result, Value::Table))?;
        }
        if limits_rows { Ok(result) } else { limited(self, result, query) }
    }

    fn grouped(&mut self, rows: &Rows, by: &Clause, columns: &Clause) -> Result<Value> {
        let keys = Partition::keys(self, rows, by)?;
        let partition = Partition::of(&keys)?;
        let values = if columns.trees.is_empty() {
            let lasts: Vec<i64> = partition.ranges().map(|range| partition.order[range.end - 1]).collect();
            rows.at(&lasts)?.of(&table::without(rows.table, by.names.as_deref().unwrap_or_default())?.into())?
        } else {
            let sorted = rows.at(&partition.order)?;
            let column = |tree| {
                let expression = Expression::from_tree(tree)?;
                partition.each(|range| self.evaluate(&expression, &Group(&sorted, range)))
            };
            columns.assemble(columns.trees.iter().map(column).collect::<Result<_>>()?)?
        };
        in_key_order(&list::pick(&keys, &partition.groups.firsts)?, &values)
    }
}

impl Query {
    /// The result of a query with no groups, from the value of each expression in its select phrase.
    pub fn ungrouped(&self, mut values: Vec<Value>) -> Result<Value> {
        let columns = Clause::new(&self.columns)?;
        if let (true, Some(names)) = (self.is_plain_exec(), &columns.names) {
            return Ok(Value::dict(Value::symbols(names), list::collect(values))?);
        } else if columns.names.is_some() {
            let is_cell: Vec<bool> = columns.trees.iter().map(is_aggregate).collect();
            let lists = values.iter().zip(&is_cell).filter(|(_, is_cell)| !**is_cell).map(|(value, _)| value);
            let count = list::common_count(lists)?.unwrap_or(1);
            for (value, _) in values.iter_mut().zip(is_cell).filter(|(value, is_cell)| *is_cell && !is_atom(value)) {
                *value = list::repeat(value, count)?;
            }
        }
        columns.assemble(values)
    }
}

/// The positions that a query's order and limit choose, if it has either.
fn chosen(evaluator: &mut Evaluator, rows: &Rows, query: &Query) -> Result<Option<Vec<i64>>> {
    let mut positions = match (&query.order, &query.limit) {
        (None, None) => return Ok(None),
        (Some(order), _) => rows.evaluate(evaluator, order)?,
        (None, _) => longs(list::indices(rows.count(), |row| row as i64)?),
    };
    if let Some(limit) = &query.limit {
        positions = take::sublist(limit, &positions)?;
    }
    Ok(Some(integers(&positions)?.as_slice().to_vec()))
}

/// Applies a query's order and limit to its result.
pub fn limited(evaluator: &mut Evaluator, result: Value, query: &Query) -> Result<Value> {
    match (&query.order, &query.limit) {
        (None, None) => Ok(result),
        (None, Some(limit)) => take::sublist(limit, &result),
        _ => {
            let positions = chosen(evaluator, &Rows::new(&table::unkey(&result)?, None), query)?;
            list::pick(&result, &positions.unwrap_or_default())
        }
    }
}

/// The result of a query with groups, from their distinct keys and their values in any one order.
pub fn in_key_order(keys: &Value, values: &Value) -> Result<Value> {
    let order = sort::grade(keys, false)?;
    let keys = match list::pick(keys, &order)? {
        Value::Table(keys) if !keys.names().is_empty() => {
            let mut columns = keys.columns().to_vec();
            let attribute = if columns.len() == 1 { Attribute::Sorted } else { Attribute::Parted };
            columns[0] = sort::marked(columns[0].clone(), attribute);
            Table::new(keys.names().clone(), columns)?.into()
        }
        keys => keys,
    };
    Ok(Value::dict(sort::marked(keys, Attribute::Sorted), list::pick(values, &order)?)?)
}

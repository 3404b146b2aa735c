//! `select` and `exec` on a table in memory.

use tickstack_kdb::{Atom, Attribute, Symbol, Table, Value};

use super::Query;
use crate::kernel::group::{self, Groups};
use crate::kernel::list::{self, is_atom, is_empty_list, items};
use crate::kernel::num::{integers, longs};
use crate::kernel::{sort, table, take};
use crate::{Columns, Evaluator, Expression, Result, fail};

/// Some rows of a table; all of them if there are no indices.
struct Rows<'a> {
    table: &'a Table,
    indices: Option<&'a [i64]>,
}

impl Rows<'_> {
    fn count(&self) -> usize {
        self.indices.map_or(self.table.rows(), <[i64]>::len)
    }

    fn of(&self, whole: &Value) -> Result<Value> {
        self.indices.map_or_else(|| Ok(whole.clone()), |indices| list::pick(whole, indices))
    }

    /// Positions among these rows, as rows of the table.
    fn narrowed(&self, positions: &[i64]) -> Vec<i64> {
        let row =
            |&position: &i64| self.indices.map_or(position, |rows| rows.get(position as usize).copied().unwrap_or(-1));
        positions.iter().map(row).collect()
    }
}

impl Columns for Rows<'_> {
    fn column(&self, name: &[u8]) -> Option<Result<Value>> {
        match (self.table.column(name), self.indices) {
            (Some(column), _) => Some(self.of(column)),
            (None, Some(indices)) if name == b"i" => Some(Ok(longs(indices.to_vec()))),
            (None, None) if name == b"i" => Some(list::til(&Value::long(self.count() as i64))),
            _ => None,
        }
    }
}

/// A by or select clause: named expressions, or one with no name.
struct Clause {
    names: Option<Vec<Symbol>>,
    expressions: Vec<Expression>,
}

impl Clause {
    fn new(clause: &Value) -> Result<Clause> {
        Ok(match clause {
            Value::Dict(dict) => Clause {
                names: Some(table::names(dict.keys())?),
                expressions: items(dict.values()).map(|tree| Expression::from_tree(&tree)).collect::<Result<_>>()?,
            },
            _ => Clause { names: None, expressions: vec![Expression::from_tree(clause)?] },
        })
    }

    fn evaluate(&self, evaluator: &mut Evaluator, rows: &Rows) -> Result<Vec<Value>> {
        self.expressions.iter().map(|expression| evaluator.evaluate(expression, rows)).collect()
    }

    /// A table if the expressions have names, and otherwise the one column.
    fn assemble(&self, mut columns: Vec<Value>) -> Result<Value> {
        match &self.names {
            Some(names) => table::new(names.clone(), columns).map(Value::Table),
            None => Ok(columns.remove(0)),
        }
    }
}

impl Evaluator<'_> {
    /// Runs a query on a table or keyed table.
    pub fn select(&mut self, source: &Value, query: &Query) -> Result<Value> {
        let whole = table::unkey(source)?;
        let mut indices: Option<Vec<i64>> = None;
        for constraint in &query.constraints {
            let rows = Rows { table: &whole, indices: indices.as_deref() };
            let flags = spread(self.evaluate(&Expression::from_tree(constraint)?, &rows)?, rows.count())?;
            indices = Some(rows.narrowed(integers(&list::where_(&flags)?)?.as_slice()));
        }
        let rows = Rows { table: &whole, indices: indices.as_deref() };
        let all_columns = is_empty_list(&query.columns);
        let mut result = match &query.by {
            &Value::Atom(Atom::Boolean(distinct)) => {
                let result = if all_columns { rows.of(source)? } else { self.ungrouped(&rows, &query.columns)? };
                if distinct { group::distinct(&table::unkey(&result)?.into())? } else { result }
            }
            by if is_empty_list(by) && all_columns => list::last(&rows.of(&whole.clone().into())?)?,
            by if is_empty_list(by) => {
                let columns = Clause::new(&query.columns)?;
                let mut values = columns.evaluate(self, &rows)?;
                match columns.names {
                    Some(names) => Value::dict(Value::symbols(names), list::collect(values))?,
                    None => values.remove(0),
                }
            }
            by => self.grouped(&rows, &Clause::new(by)?, &query.columns)?,
        };
        if let Some(order) = &query.order {
            let order =
                self.evaluate(&Expression::from_tree(order)?, &Rows { table: &table::unkey(&result)?, indices: None })?;
            result = list::pick(&result, integers(&order)?.as_slice())?;
        }
        query.limit.as_ref().map_or(Ok(result.clone()), |limit| take::sublist(limit, &result))
    }

    fn ungrouped(&mut self, rows: &Rows, columns: &Value) -> Result<Value> {
        let clause = Clause::new(columns)?;
        let values = clause.evaluate(self, rows)?;
        clause.assemble(values)
    }

    fn grouped(&mut self, rows: &Rows, by: &Clause, columns: &Value) -> Result<Value> {
        let keys = by.evaluate(self, rows)?.into_iter().map(|key| spread(key, rows.count())).collect::<Result<_>>()?;
        let keys = by.assemble(keys)?;
        let groups = Groups::of(&keys)?;
        let distinct = list::pick(&keys, &groups.firsts)?;
        let order = sort::grade(&distinct, false)?;
        let members = groups.members()?;
        let members: Vec<Vec<i64>> = order.iter().map(|&group| rows.narrowed(&members[group as usize])).collect();

        let values = if is_empty_list(columns) {
            let lasts: Vec<i64> = members.iter().filter_map(|rows| rows.last().copied()).collect();
            list::pick(&table::without(rows.table, by.names.as_deref().unwrap_or_default())?.into(), &lasts)?
        } else {
            let clause = Clause::new(columns)?;
            let mut column = |expression| {
                let mut on = |indices| self.evaluate(expression, &Rows { table: rows.table, indices: Some(indices) });
                match members.is_empty() {
                    // With no groups, the type of a column comes from a trial on no rows.
                    true => Ok(list::slice(&list::enlist(&on(&[])?), 0..0)),
                    false => list::try_collect(members.iter().map(|indices| on(indices))),
                }
            };
            let columns = clause.expressions.iter().map(&mut column).collect::<Result<_>>()?;
            clause.assemble(columns)?
        };
        let keys = match list::pick(&distinct, &order)? {
            Value::Table(ref keys) if let [only] = keys.columns() => {
                table::with_column(keys, &keys.names()[0], sort::marked(only.clone(), Attribute::Sorted))?.into()
            }
            keys => keys,
        };
        Ok(Value::dict(keys, values)?)
    }
}

/// A value for each of `count` rows.
fn spread(value: Value, count: usize) -> Result<Value> {
    match value.count() {
        _ if is_atom(&value) => list::repeat(&value, count),
        length if length == count => Ok(value),
        _ => fail("length"),
    }
}

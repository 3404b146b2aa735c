//! The rows that a query's expressions see.

use std::cell::OnceCell;
use std::ops::Range;

use tickstack_kdb::{Table, Value};

use crate::kernel::list::{self, is_atom};
use crate::kernel::num::{integers, longs};
use crate::{Columns, Evaluator, Expression, Result, fail};

/// Some rows of a table, in some order. Each column is copied once, and only if it is used.
pub(super) struct Rows<'a> {
    pub table: &'a Table,
    /// `None` for all of them as they lie.
    indices: Option<Vec<i64>>,
    /// The table's columns, and then `i`.
    picked: Vec<OnceCell<Result<Value>>>,
}

impl<'a> Rows<'a> {
    pub fn new(table: &'a Table, indices: Option<Vec<i64>>) -> Rows<'a> {
        Rows { table, indices, picked: vec![OnceCell::new(); table.names().len() + 1] }
    }

    /// The rows that a where phrase keeps.
    pub fn matching(evaluator: &mut Evaluator, table: &'a Table, constraints: &[Value]) -> Result<Rows<'a>> {
        constraints.iter().try_fold(Rows::new(table, None), |rows, constraint| {
            let flags = rows.spread(rows.evaluate(evaluator, constraint)?)?;
            if !flags.is_list() {
                return fail("type");
            }
            rows.at(integers(&list::where_(&flags)?)?.as_slice())
        })
    }

    pub fn count(&self) -> usize {
        self.indices.as_ref().map_or(self.table.rows(), Vec::len)
    }

    pub fn indices(&self) -> Option<&[i64]> {
        self.indices.as_deref()
    }

    /// These rows of anything as long as the table.
    pub fn of(&self, whole: &Value) -> Result<Value> {
        self.indices.as_ref().map_or_else(|| Ok(whole.clone()), |indices| list::pick(whole, indices))
    }

    /// Those at some positions among these.
    pub fn at(&self, positions: &[i64]) -> Result<Rows<'a>> {
        let indices = list::indices(positions.len(), |index| match &self.indices {
            Some(rows) => rows.get(positions[index] as usize).copied().unwrap_or(-1),
            None => positions[index],
        })?;
        Ok(Rows::new(self.table, Some(indices)))
    }

    pub fn evaluate(&self, evaluator: &mut Evaluator, tree: &Value) -> Result<Value> {
        evaluator.evaluate(&Expression::from_tree(tree)?, self)
    }

    /// A value for each row.
    pub fn spread(&self, value: Value) -> Result<Value> {
        spread(value, self.count())
    }
}

pub(super) fn spread(value: Value, count: usize) -> Result<Value> {
    match value.count() {
        _ if is_atom(&value) => list::repeat(&value, count),
        length if length == count => Ok(value),
        _ => fail("length"),
    }
}

impl Columns for Rows<'_> {
    fn column(&self, name: &[u8]) -> Option<Result<Value>> {
        let names = self.table.names();
        let index = names.iter().position(|known| **known == *name).or((name == b"i").then_some(names.len()))?;
        let pick = || match self.table.columns().get(index) {
            Some(column) => self.of(column),
            None => list::indices(self.count(), |row| self.indices().map_or(row as i64, |rows| rows[row])).map(longs),
        };
        Some(self.picked[index].get_or_init(pick).clone())
    }
}

/// One group, among rows that have been put in order of group.
pub(super) struct Group<'a>(pub &'a Rows<'a>, pub Range<usize>);

impl Columns for Group<'_> {
    fn column(&self, name: &[u8]) -> Option<Result<Value>> {
        Some(self.0.column(name)?.map(|column| list::slice(&column, self.1.clone())))
    }
}

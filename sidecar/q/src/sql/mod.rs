//! q-sql, in its functional forms.

mod select;

use tickstack_kdb::Value;

use crate::kernel::list::items;
use crate::{Error, Evaluator, Keyword, Result, fail};

/// The keywords of q-sql and the joins.
pub(crate) const KEYWORDS: &[Keyword] = &[];

/// `?[table;constraints;by;columns;limit;order]`, without its table. Expressions are parse trees.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    /// Each sees only the rows that those before it kept.
    pub constraints: Vec<Value>,
    /// `0b`; `1b` for distinct; a dictionary from names to expressions; or for `exec`, `()` or one expression.
    pub by: Value,
    /// `()` for all; a dictionary from names to expressions; or for `exec`, one expression.
    pub columns: Value,
    /// A count, negative to count from the end; or an offset and a count.
    pub limit: Option<Value>,
    /// An expression that gives the rows' order, such as ``(idesc;`size)``.
    pub order: Option<Value>,
}

/// `?` with a table, or a table's name, as its first argument.
pub(crate) fn select(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    let [table, constraints, by, columns, rest @ ..] = args else { return fail("rank") };
    if rest.len() > 2 {
        return fail("rank");
    } else if !constraints.is_list() {
        return fail("type");
    }
    let (by, columns, limit, order) = (by.clone(), columns.clone(), rest.first().cloned(), rest.get(1).cloned());
    let query = Query { constraints: items(constraints).collect(), by, columns, limit, order };
    match table.as_symbol() {
        Some(name) if evaluator.is_stored(name) => evaluator.host().select(name, &query, evaluator),
        _ => evaluator.table_or_named(table).and_then(|table| evaluator.select(&table, &query)),
    }
}

/// `!` with more than two arguments.
pub(crate) fn update(_: &mut Evaluator, _: &[Value]) -> Result<Value> {
    Err(Error::new("nyi", "update and delete"))
}

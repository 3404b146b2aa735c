//! A stack's tables as a query sees them: whole, whatever shards they lie on.

use std::collections::BTreeSet;

use tickstack_kdb::{Atom, Date, Kind, Symbol, Table, Value, Vector};
use tickstack_q::{Evaluator, Query, Result};

use crate::gather::{gather, malformed};
use crate::request::Request;

/// Every answer during one query must come from the same rows.
pub trait Shards {
    /// Each shard's result of [`crate::Shard::answer`].
    fn ask(&self, request: &Value) -> Result<Vec<Value>>;
    fn open_date(&self) -> Result<Date>;
}

/// One stored table.
pub struct Stored<'a> {
    name: Symbol,
    schema: Table,
    shards: &'a dyn Shards,
}

impl<'a> Stored<'a> {
    /// `empty` has the manifest's columns.
    pub fn new(name: Symbol, empty: &Table, shards: &'a dyn Shards) -> Result<Stored<'a>> {
        let date = (Symbol::new("date"), Vector::empty(Kind::Date).into());
        let columns = empty.names().iter().cloned().zip(empty.slice(0..0).columns().to_vec());
        Ok(Stored { name, schema: Table::from_columns([date].into_iter().chain(columns))?, shards })
    }

    /// The dates that have rows in any table, and the open one.
    pub fn dates(shards: &dyn Shards) -> Result<Value> {
        let mut dates = BTreeSet::from([shards.open_date()?.0]);
        for date in shards.ask(&Request::Dates.to_value())?.iter().flat_map(Value::items) {
            let Value::Atom(Atom::Date(date)) = date else { return Err(malformed()) };
            dates.insert(date);
        }
        Ok(Value::vector(Kind::Date, Vec::from_iter(dates)))
    }

    pub fn schema(&self) -> Table {
        self.schema.clone()
    }

    pub fn count(&self) -> Result<usize> {
        let counts = self.shards.ask(&Request::Count(self.name.clone()).to_value())?;
        counts.iter().map(|count| Ok(count.as_atom().and_then(Atom::as_integer).ok_or_else(malformed)? as usize)).sum()
    }

    pub fn table(&self) -> Result<Table> {
        let answers = self.shards.ask(&Request::Rows(self.name.clone()).to_value())?;
        gather(&self.schema, &answers, self.shards.open_date()?)
    }

    pub fn select(&self, query: &Query, evaluator: &mut Evaluator) -> Result<Value> {
        evaluator.select(&self.table()?.into(), query)
    }
}

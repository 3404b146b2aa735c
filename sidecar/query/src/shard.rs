//! A shard's side of a query.

use tickstack_kdb::{Atom, Buffer, Date, Kind, Symbol, Table, Value};
use tickstack_q::{Budget, Error, Result};

use crate::request::Request;

/// One date of one table on one shard, in the log's order. That is arrival order only while there is one router.
#[derive(Clone)]
pub struct Part {
    pub date: Date,
    pub rows: Table,
    pub arrivals: Buffer<i64>,
}

/// A snapshot of what one shard holds: each table's parts, oldest first.
pub struct Shard {
    pub tables: Vec<(Symbol, Vec<Part>)>,
}

impl Shard {
    pub fn answer(&self, request: &Value, budget: &Budget) -> Result<Value> {
        budget.check()?;
        Ok(match Request::from_value(request)? {
            Request::Dates => {
                let parts = self.tables.iter().flat_map(|(_, parts)| parts);
                Value::vector(Kind::Date, parts.map(|part| part.date.0).collect::<Vec<_>>())
            }
            Request::Count(table) => Value::long(self.parts(&table)?.iter().map(|part| part.rows.rows() as i64).sum()),
            Request::Rows(table) => Value::list(self.parts(&table)?.iter().map(|part| {
                let arrivals = Value::vector(Kind::Long, part.arrivals.clone());
                Value::list([Atom::Date(part.date.0).into(), part.rows.clone().into(), arrivals])
            })),
        })
    }

    fn parts(&self, table: &Symbol) -> Result<&[Part]> {
        let found = self.tables.iter().find(|(name, _)| name == table);
        found.map(|(_, parts)| &parts[..]).ok_or_else(|| Error::unknown(table))
    }
}

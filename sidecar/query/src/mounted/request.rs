//! What a gateway asks of the process that reads the mounts.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use tickstack_kdb::{Date, Symbol, Value};
use tickstack_q::kernel::table::names;
use tickstack_q::{Error, Result};

use crate::Shards;
use crate::piece::{date_list, dates_in};
use crate::request::too_new;

pub(super) enum MountRequest {
    Catalogue,
    /// What a shard is asked, for the `dates` that the shards have not `held`.
    Dated {
        dates: RangeInclusive<Date>,
        held: BTreeSet<Date>,
        request: Value,
    },
    /// For each of the `dates`, how many rows each mount has, or null if it cannot say.
    Counts {
        table: Symbol,
        dates: BTreeSet<Date>,
        held: BTreeSet<Date>,
    },
    RootCount(Symbol),
    /// The `columns` of the rows that meet the constraints. `read` has those, and the ones that the constraints name.
    RootRows {
        table: Symbol,
        constraints: Vec<Value>,
        read: Vec<Symbol>,
        columns: Vec<Symbol>,
    },
}

impl MountRequest {
    /// For a request that has an answer only while there are mounts.
    pub fn ask(&self, shards: &dyn Shards) -> Result<Value> {
        shards
            .ask_mounts(&self.to_value())?
            .ok_or_else(|| Error::new("mismatch", "mounted history cannot be reached, or is mounted no more"))
    }

    pub fn to_value(&self) -> Value {
        let listed = |dates: &BTreeSet<Date>| date_list(dates.iter().copied());
        let (verb, fields) = match self {
            MountRequest::Catalogue => ("catalogue", Vec::new()),
            MountRequest::Dated { dates, held, request } => {
                ("dated", vec![date_list([*dates.start(), *dates.end()]), listed(held), request.clone()])
            }
            MountRequest::Counts { table, dates, held } => {
                ("counts", vec![Value::symbol(table), listed(dates), listed(held)])
            }
            MountRequest::RootCount(table) => ("rootcount", vec![Value::symbol(table)]),
            MountRequest::RootRows { table, constraints, read, columns } => {
                let constraints = Value::list(constraints.clone());
                ("rootrows", vec![Value::symbol(table), constraints, Value::symbols(read), Value::symbols(columns)])
            }
        };
        Value::list([Value::symbol(verb)].into_iter().chain(fields))
    }

    pub fn from_value(value: &Value) -> Result<MountRequest> {
        let name = |field: &Value| field.as_symbol().cloned().ok_or_else(too_new);
        let fields: Vec<Value> = value.items().collect();
        let (verb, fields) = fields.split_first().ok_or_else(too_new)?;
        Ok(match (&*name(verb)?, fields) {
            (b"catalogue", []) => MountRequest::Catalogue,
            (b"dated", [dates, held, request]) => {
                let [first, last] = dates_in::<Vec<_>>(dates)?[..] else { return Err(too_new()) };
                MountRequest::Dated { dates: first..=last, held: dates_in(held)?, request: request.clone() }
            }
            (b"counts", [table, dates, held]) => {
                MountRequest::Counts { table: name(table)?, dates: dates_in(dates)?, held: dates_in(held)? }
            }
            (b"rootcount", [table]) => MountRequest::RootCount(name(table)?),
            (b"rootrows", [table, constraints, read, columns]) => MountRequest::RootRows {
                table: name(table)?,
                constraints: constraints.items().collect(),
                read: names(read)?,
                columns: names(columns)?,
            },
            _ => return Err(too_new()),
        })
    }
}

//! Rejected batches as q tables.

use std::collections::BTreeMap;

use tickstack_core::Schema;
use tickstack_core::rejected::{Batch, Outcome, Report};
use tickstack_kdb::ipc::decode;
use tickstack_kdb::{Atom, Kind, Value};
use tickstack_q::Result;
use tickstack_q::budget::{reserve, size_in_bytes};

use crate::diagnostics::table;

/// One deeper than any table's batch is shown as bytes, so that it cannot make the whole list unreadable.
const MAX_DEPTH: usize = 16;
const NULL_LONG: i64 = i64::MIN;

pub fn batches(listed: Vec<(String, Batch)>, schema: &Schema) -> Result<Value> {
    let row = |(router, batch): (String, Batch)| {
        let (data, rows) = data_of(&batch);
        reserve(size_in_bytes(&data) + batch.reason.len(), 1)?;
        let (producer, sequence) = batch.produced.clone().unwrap_or((Vec::new(), NULL_LONG));
        Ok([
            Value::long(batch.id),
            Atom::Timestamp(batch.time).into(),
            Value::symbol(router),
            Value::symbol(&batch.user),
            Value::symbol(batch.tables.join(&b',')),
            Value::long(rows.map_or(NULL_LONG, |rows| rows as i64)),
            Value::symbol(producer),
            Value::long(sequence),
            Value::string(&batch.reason),
            Value::string(batch.hold(schema, false).unwrap_or_default()),
            data,
        ])
    };
    let columns = "id:j time:p router:s user:s table:s rows:j producer:s sequence:j reason:* hold:* batch:*";
    Ok(table(columns, listed.into_iter().map(row).collect::<Result<Vec<_>>>()?)?.into())
}

/// The call's data and its rows; or the whole call, if it has no such argument.
fn data_of(batch: &Batch) -> (Value, Option<usize>) {
    let Some(call) = decode(&batch.message).ok().filter(|call| call.extent().depth <= MAX_DEPTH) else {
        return (
            if batch.message.is_empty() { Value::NULL } else { Value::vector(Kind::Byte, batch.message.to_vec()) },
            None,
        );
    };
    match call.items().last().filter(|_| !batch.tables.is_empty()) {
        Some(data) if batch.tables.len() > 1 => (data.clone(), data.items().map(|each| rows_in(&each)).sum()),
        Some(data) => (data.clone(), rows_in(&data)),
        None => (call, None),
    }
}

/// As far as its shape tells, with no schema.
fn rows_in(data: &Value) -> Option<usize> {
    match data {
        _ if let Some(table) = data.as_table() => Some(table.rows()),
        Value::Dict(dict) => rows_in(dict.values()),
        _ if !data.is_list() => None,
        _ if data.items().any(|column| !column.is_list()) => Some(1),
        _ => Some(data.item(0).map_or(0, |column| column.count())),
    }
}

pub fn totals(reports: &[(String, Report)]) -> Result<Value> {
    let rows = reports.iter().map(|(router, report)| {
        let [kept, bytes, dropped] = [report.kept as i64, report.bytes as i64, report.dropped as i64].map(Value::long);
        [Value::symbol(router), kept, bytes, dropped]
    });
    Ok(table("router:s kept:j bytes:j dropped:j", rows)?.into())
}

pub fn outcomes(ids: Vec<i64>, outcomes: &BTreeMap<i64, Outcome>) -> Result<Value> {
    let rows = ids.into_iter().map(|id| {
        let (outcome, reason) = match outcomes.get(&id) {
            Some(Outcome::Stored) => ("stored", ""),
            Some(Outcome::Discarded) => ("discarded", ""),
            Some(Outcome::Refused(reason)) => ("refused", reason.as_str()),
            Some(Outcome::Held(reason)) => ("held", reason.as_str()),
            None => ("absent", "it is not kept, or not this user's to deal with"),
        };
        [Value::long(id), Value::symbol(outcome), Value::string(reason)]
    });
    Ok(table("id:j outcome:s reason:*", rows)?.into())
}

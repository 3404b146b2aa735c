//! The simulation's tables. A row's id decides all that is in it, so any row can be checked by itself.

use std::ops::Range;

use tickstack_kdb::ipc::encode;
use tickstack_kdb::{Data, Kind, Table, Value};
use tickstack_spec::{Column, ColumnType};

pub const TABLES: [&str; 2] = ["trade", "quote"];
const SYMS: [&str; 8] = ["AAPL", "BP", "HSBC", "JPM", "NVDA", "RIO", "TSLA", "XOM"];

pub fn tables() -> Vec<tickstack_spec::Table> {
    use ColumnType::{Long, String, Symbol, Timestamp};
    let column = |(name, r#type): (&str, _)| Column { name: name.into(), r#type, optional: false };
    let columns = [("time", Timestamp), ("sym", Symbol), ("id", Long), ("note", String)].map(column).to_vec();
    TABLES.map(|name| tickstack_spec::Table { name: name.into(), columns: columns.clone(), persist: true }).into()
}

pub fn sym_of(id: i64) -> &'static str {
    SYMS[fastrand::Rng::with_seed(id as u64).usize(..SYMS.len())]
}

fn columns(ids: &[i64]) -> [Value; 4] {
    [
        Value::vector(Kind::Timestamp, ids.iter().map(|id| id * 1000).collect::<Vec<_>>()),
        Value::symbols(ids.iter().map(|&id| sym_of(id))),
        Value::vector(Kind::Long, ids.to_vec()),
        Value::list(ids.iter().map(|id| Value::string("x".repeat(*id as usize % 5)))),
    ]
}

/// A feed's message. With a producer it is `.ts.upd`, numbered by its first id.
pub fn message(producer: Option<&str>, ids: Range<i64>) -> Vec<u8> {
    let head = match producer {
        Some(name) => vec![Value::symbol(".ts.upd"), Value::symbol(name), Value::long(ids.start)],
        None => vec![Value::symbol(".u.upd")],
    };
    let table = Value::symbol(TABLES[usize::from(ids.start % 3 == 0)]);
    encode(&Value::list(head.into_iter().chain([table, Value::list(columns(&Vec::from_iter(ids)))])))
}

/// The ids of rows whose other columns are what those ids were sent with.
pub fn intact_ids(rows: &Table) -> Option<Vec<i64>> {
    let Data::I64(ids) = rows.columns()[2].as_vector()?.data() else { return None };
    (rows.columns() == columns(ids)).then(|| ids.to_vec())
}

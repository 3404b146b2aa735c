//! The simulation's tables. A row's id decides all that is in it, so any row can be checked by itself.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use tickstack_core::Schema;
use tickstack_kdb::ipc::{DecodeError, decode, encode};
use tickstack_kdb::{Data, Kind, Symbol, Table, Value};
use tickstack_spec::{Column, ColumnType};

/// The last is added mid-run, together with a column of each of the others.
const TABLES: [&str; 4] = ["trade", "quote", FLEETING, "news"];
/// The table with `persist: false`.
pub const FLEETING: &str = "pulse";
/// Ids from here on are of rows that have the added column.
pub const WIDE: i64 = 1 << 20;
const SYMS: [&str; 8] = ["AAPL", "BP", "HSBC", "JPM", "NVDA", "RIO", "TSLA", "XOM"];

pub fn schema(is_wide: bool) -> &'static Arc<Schema> {
    static SCHEMAS: LazyLock<[Arc<Schema>; 2]> = LazyLock::new(|| {
        use ColumnType::{Long, String, Symbol, Timestamp};
        let column = |(name, r#type): (&str, _)| Column { name: name.into(), r#type, optional: name == "venue" };
        let columns = [("time", Timestamp), ("sym", Symbol), ("id", Long), ("note", String), ("venue", Symbol)];
        let columns = columns.map(column);
        [0, 1].map(|added| {
            let table = |&name: &&str| tickstack_spec::Table {
                keys: Vec::new(),
                name: name.into(),
                columns: columns[..4 + added].to_vec(),
                persist: name != FLEETING,
            };
            Arc::new(Schema::new(&Vec::from_iter(TABLES[..3 + added].iter().map(table))))
        })
    });
    &SCHEMAS[usize::from(is_wide)]
}

pub fn sym_of(id: i64) -> &'static str {
    SYMS[fastrand::Rng::with_seed(id as u64).usize(..SYMS.len())]
}

/// As many as a row with this id is sent with.
fn width(id: i64) -> usize {
    4 + usize::from(id >= WIDE)
}

fn columns(ids: &[i64]) -> [Value; 5] {
    // New names keep coming, so that the sym file keeps growing.
    let venue = |&id: &i64| if id < WIDE { String::new() } else { format!("venue{}", id / 4) };
    [
        Value::vector(Kind::Timestamp, ids.iter().map(|id| id * 1000).collect::<Vec<_>>()),
        Value::symbols(ids.iter().map(|&id| sym_of(id))),
        Value::vector(Kind::Long, ids.to_vec()),
        Value::list(ids.iter().map(|id| Value::string("x".repeat(*id as usize % 5)))),
        Value::symbols(ids.iter().map(venue)),
    ]
}

/// A feed's message. With a producer it is `.ts.upd`, numbered by its first id.
pub fn message(producer: Option<&str>, ids: Range<i64>) -> Vec<u8> {
    let head = match producer {
        Some(name) => vec![Value::symbol(".ts.upd"), Value::symbol(name), Value::long(ids.start)],
        None => vec![Value::symbol(".u.upd")],
    };
    let table = TABLES[[0, 0, 1, 0, 0, 2, if ids.start < WIDE { 1 } else { 3 }][ids.start as usize % 7]];
    let columns = columns(&Vec::from_iter(ids.clone())).into_iter().take(width(ids.start));
    encode(&Value::list(head.into_iter().chain([Value::symbol(table), Value::list(columns)])))
}

/// The table and ids of a log's message.
pub fn logged_ids(message: &[u8]) -> Result<(Symbol, Vec<i64>), DecodeError> {
    let message = decode(message)?;
    let (table, ids) = message.item(1).zip(message.item(2).and_then(|it| it.item(2))).expect("an update");
    Ok((table.as_symbol().expect("a table's name").clone(), longs(&ids).expect("a column of ids").to_vec()))
}

pub fn longs(column: &Value) -> Option<&[i64]> {
    if let Data::I64(items) = column.as_vector()?.data() { Some(items) } else { None }
}

/// The ids of rows whose other columns are what those ids were sent with.
pub fn intact_ids(rows: &Table) -> Option<Vec<i64>> {
    let (held, ids) = (rows.columns(), longs(&rows.columns()[2])?);
    (ids.iter().all(|&id| width(id) <= held.len()) && *held == columns(ids)[..held.len()]).then(|| ids.to_vec())
}

//! The rows that the feeds send. All of a row follows from its `id`, so any row can be checked alone.

use tickstack_kdb::{Data, Date, Kind, NANOS_PER_DAY, Value};

pub const TABLES: &str = "
  tables:
    - name: trade
      columns:
        - {name: time, type: timestamp}
        - {name: sym, type: symbol}
        - {name: id, type: long}
        - {name: price, type: float}
        - {name: note, type: string}
    - {name: ref, keys: [bucket], columns: [{name: bucket, type: long}, {name: batch, type: long}]}
";

/// 2024.01.02.
pub const FIRST_DATE: Date = Date(8767);
/// Batches are numbered across all feeds, and batch `b` has the ids from `b * BATCH_ROWS`.
pub const BATCH_ROWS: usize = 32;
/// A batch's upsert replaces that of any earlier one in the same run of so many.
pub const BUCKET_BATCHES: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub date: Date,
    pub time: i64,
    pub sym: String,
    pub id: usize,
    pub price: f64,
    pub note: Vec<u8>,
}

pub fn ids(batch: usize) -> std::ops::Range<usize> {
    batch * BATCH_ROWS..(batch + 1) * BATCH_ROWS
}

impl Row {
    /// One batch in seven is an hour late, and new symbols keep appearing.
    pub fn new(id: usize, date: Date) -> Row {
        let (batch, letter) = (id / BATCH_ROWS, char::from(b'A' + (id % 13) as u8 * 2));
        let millis = 36_000_000 + batch as i64 - if batch % 7 == 6 { 3_600_000 } else { 0 };
        Row {
            date,
            time: i64::from(FIRST_DATE.0) * NANOS_PER_DAY + millis * 1_000_000,
            sym: if id.is_multiple_of(8) { format!("{letter}{}", batch / 500) } else { letter.into() },
            id,
            price: (id * 37 % 101) as f64,
            note: vec![letter as u8; 2 + id % 3],
        }
    }

    /// From a table. Those that are pushed to a subscriber have no `date`, so it must be given.
    pub fn read_all(table: &Value, date: Option<Date>) -> Vec<Row> {
        let column = |name| table.as_table().unwrap().column(name).unwrap();
        let (times, ids, prices) = (integers(column("time")), integers(column("id")), floats(column("price")));
        let dates = date.map_or_else(|| integers(column("date")), |date| vec![date.0.into(); ids.len()]);
        let row = |(index, (sym, note)): (usize, (Value, Value))| Row {
            date: Date(dates[index] as i32),
            time: times[index],
            sym: sym.as_symbol().unwrap().to_string(),
            id: ids[index] as usize,
            price: prices[index],
            note: note.as_text().unwrap().to_vec(),
        };
        column("sym").items().zip(column("note").items()).enumerate().map(row).collect()
    }
}

pub fn trade_columns(batch: usize) -> Value {
    let rows: Vec<Row> = ids(batch).map(|id| Row::new(id, FIRST_DATE)).collect();
    Value::list([
        Value::vector(Kind::Timestamp, Vec::from_iter(rows.iter().map(|row| row.time))),
        Value::symbols(rows.iter().map(|row| &row.sym)),
        Value::vector(Kind::Long, Vec::from_iter(rows.iter().map(|row| row.id as i64))),
        Value::vector(Kind::Float, Vec::from_iter(rows.iter().map(|row| row.price))),
        Value::list(rows.iter().map(|row| Value::string(&row.note))),
    ])
}

pub fn ref_columns(batch: usize) -> Value {
    Value::list([batch / BUCKET_BATCHES, batch].map(|cell| Value::vector(Kind::Long, vec![cell as i64])))
}

pub fn integers(column: &Value) -> Vec<i64> {
    match column.as_vector().unwrap().data() {
        Data::I64(items) => items.to_vec(),
        Data::I32(items) => items.iter().map(|&item| item.into()).collect(),
        other => panic!("expected integers, got {other:?}"),
    }
}

pub fn floats(column: &Value) -> Vec<f64> {
    match column.as_vector().unwrap().data() {
        Data::F64(items) => items.to_vec(),
        other => panic!("expected floats, got {other:?}"),
    }
}

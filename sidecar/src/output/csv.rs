//! Values as CSV.

use std::io::{self, Write};

use tickstack_kdb::{Table, Value};

use super::plain::{Plain, text};
use super::{json, unkeyed};

/// A table has a header. A dictionary gives two cells to a line, and anything else one.
pub fn write(out: &mut dyn Write, value: &Value) -> io::Result<()> {
    match value {
        _ if let Some(table) = unkeyed(value) => write_table(out, &table, true),
        Value::Dict(dict) => {
            let pairs = json::items(dict.keys()).zip(json::items(dict.values()));
            write_records(out, pairs.map(|(key, value)| vec![cell(&key), cell(&value)]))
        }
        _ if value.is_list() && value.as_text().is_none() => {
            write_records(out, value.items().map(|item| vec![cell(&item)]))
        }
        _ => write_records(out, [vec![cell(value)]].into_iter()),
    }
}

pub fn write_table(out: &mut dyn Write, table: &Table, with_header: bool) -> io::Result<()> {
    let header = with_header.then(|| table.names().iter().map(|name| text(name)).collect());
    let row = |row| table.columns().iter().filter_map(|column| column.item(row)).map(|item| cell(&item)).collect();
    write_records(out, header.into_iter().chain((0..table.rows()).map(row)))
}

/// A null is empty, and a nested value is JSON.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Atom(atom) => match Plain::from(atom) {
            Plain::Null => String::new(),
            Plain::Bare(text) | Plain::Text(text) => text,
        },
        _ if let Some(bytes) = value.as_text() => text(bytes),
        _ if *value == Value::NULL => String::new(),
        _ => {
            let mut nested = Vec::new();
            json::write(&mut nested, value).expect("memory takes every write");
            text(&nested)
        }
    }
}

fn write_records(out: &mut dyn Write, mut records: impl Iterator<Item = Vec<String>>) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    // The library's own conversion would hide that the pipe is closed.
    records.try_for_each(|record| writer.write_record(record)).map_err(|error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    })?;
    writer.flush()
}

//! Values as CSV.

use std::io::{self, Write};

use tickstack_kdb::{Table, Value};

use super::json::{self, cell, unkeyed};
use super::plain::text;

/// Is given each cell that a spreadsheet would run, and may change it.
pub type OnFormula = fn(&mut String);

const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];

/// Whether a row that starts with this, out of quotes, would be taken for a spreadsheet's totals.
pub fn is_label_of_totals(cell: &[u8]) -> bool {
    TOTALS.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
}

/// A table has a header. A dictionary gives two cells to a line, and anything else one.
pub fn write(out: &mut dyn Write, value: &Value, on_formula: OnFormula) -> io::Result<()> {
    match value {
        _ if let Some(table) = unkeyed(value) => write_table(out, &table, true, on_formula),
        Value::Dict(dict) => {
            let pairs = json::items(dict.keys()).zip(json::items(dict.values()));
            write_records(out, on_formula, false, pairs.map(|(key, value)| vec![cell(&key), cell(&value)]))
        }
        _ if value.is_list() && value.as_text().is_none() => {
            write_records(out, on_formula, false, value.items().map(|item| vec![cell(&item)]))
        }
        _ => write_records(out, on_formula, false, [vec![cell(value)]].into_iter()),
    }
}

pub fn write_table(out: &mut dyn Write, table: &Table, with_header: bool, on_formula: OnFormula) -> io::Result<()> {
    let header = with_header.then(|| table.names().iter().map(|name| text(name)).collect());
    let row = |row| table.columns().iter().filter_map(|column| column.item(row)).map(|item| cell(&item)).collect();
    write_records(out, on_formula, false, header.into_iter())?;
    write_records(out, on_formula, true, (0..table.rows()).map(row))
}

/// The library cannot be told to quote a cell for the spaces at its ends, which readers would otherwise drop.
fn write_records(
    out: &mut dyn Write,
    on_formula: OnFormula,
    are_rows: bool,
    mut records: impl Iterator<Item = Vec<String>>,
) -> io::Result<()> {
    records.try_for_each(|mut cells| {
        cells.iter_mut().filter(|cell| is_formula(cell)).for_each(on_formula);
        let is_blank_line = cells == [""];
        let first = cells.iter().position(|cell| !cell.trim().is_empty());
        let label = first.filter(|&first| are_rows && is_label_of_totals(cells[first].as_bytes()));
        for (index, cell) in cells.iter_mut().enumerate() {
            let is_awkward = cell.trim().len() < cell.len() || cell.contains(['"', ',', '\r', '\n']);
            if is_awkward || is_blank_line || label == Some(index) {
                *cell = format!("\"{}\"", cell.replace('"', "\"\""));
            }
        }
        writeln!(out, "{}", cells.join(","))
    })
}

/// Whether a spreadsheet would run it. Quotes do not stop that.
fn is_formula(cell: &str) -> bool {
    let cell = cell.trim();
    cell.starts_with(['=', '+', '-', '@']) && cell.len() > 1 && cell.parse::<f64>().is_err()
}

/// Makes it text to a spreadsheet.
pub fn disarm(formula: &mut String) {
    formula.insert(0, '\'');
}

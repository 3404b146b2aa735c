//! A result as cells of q's own text, since JavaScript's numbers hold neither a long nor a timestamp.

use serde::Serialize;
use tickstack_kdb::{Atom, Kind, Value};
use tickstack_q::display::{self, plain};

const MAX_ROWS: usize = 20_000;
const MAX_COLUMNS: usize = 256;
const MAX_CELL_BYTES: usize = 1024;
/// Of a result that is one line.
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_BYTES: usize = 8 << 20;
/// A longer vector gets a row for each item.
const MAX_ITEMS_ON_A_LINE: usize = 20;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Shown {
    /// Such as `keyed table` or `long list`.
    kind: String,
    /// In place of columns.
    line: Option<String>,
    columns: Vec<Column>,
    /// A null is `None`.
    rows: Vec<Vec<Option<String>>>,
    row_count: usize,
    column_count: usize,
    is_text_cut: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Column {
    name: String,
    /// Empty for a general list.
    r#type: &'static str,
    is_key: bool,
}

pub fn show(value: &Value) -> Shown {
    let mut shown = Shown { kind: kind_of(value), ..Shown::default() };
    display::exactly(|| match value {
        Value::Dict(dict) => shown.fill([side(dict.keys(), "key", true), side(dict.values(), "value", false)]),
        Value::Table(_) => shown.fill([side(value, "", false)]),
        Value::List(list) if !list.is_empty() => shown.fill([side(value, "value", false)]),
        Value::Vector(vector) if vector.len() > MAX_ITEMS_ON_A_LINE && vector.kind() != Kind::Char => {
            shown.fill([side(value, "value", false)]);
        }
        _ => shown.line = Some(shown.cut(display::line_within(value, MAX_LINE_BYTES), MAX_LINE_BYTES)),
    });
    shown
}

fn kind_of(value: &Value) -> String {
    match value {
        _ if *value == Value::NULL => "null".into(),
        Value::Atom(atom) => atom.kind().name().into(),
        Value::Vector(vector) if vector.kind() == Kind::Char => "string".into(),
        Value::Vector(vector) => format!("{} list", vector.kind().name()),
        Value::List(_) => "list".into(),
        Value::Dict(dict) if dict.keys().as_table().and(dict.values().as_table()).is_some() => "keyed table".into(),
        Value::Dict(_) => "dictionary".into(),
        Value::Table(_) => "table".into(),
        Value::Function(_) => "function".into(),
    }
}

/// A table's columns, or a list as one column.
fn side<'a>(side: &'a Value, name: &str, is_key: bool) -> Vec<(Column, &'a Value)> {
    let column = |name: &[u8], cells: &'a Value| {
        let r#type = cells.as_vector().map_or("", |vector| vector.kind().name());
        (Column { name: plain::text(&name[..name.len().min(MAX_CELL_BYTES)]), r#type, is_key }, cells)
    };
    match side {
        Value::Table(table) => table.names().iter().zip(table.columns()).map(|(name, it)| column(name, it)).collect(),
        list => vec![column(name.as_bytes(), list)],
    }
}

impl Shown {
    pub fn has_every_row(&self) -> bool {
        self.rows.len() == self.row_count
    }

    fn fill<const N: usize>(&mut self, sides: [Vec<(Column, &Value)>; N]) {
        self.column_count = sides.iter().map(Vec::len).sum();
        let (columns, lists): (Vec<Column>, Vec<&Value>) = sides.into_iter().flatten().take(MAX_COLUMNS).unzip();
        (self.columns, self.row_count) = (columns, lists.first().map_or(0, |list| list.count()));
        let mut bytes = 0;
        while self.rows.len() < self.row_count.min(MAX_ROWS) && bytes < MAX_BYTES {
            let row = self.rows.len();
            let cells = Vec::from_iter(lists.iter().map(|list| Some(self.cut(cell(list, row)?, MAX_CELL_BYTES))));
            bytes += cells.iter().map(|cell| cell.as_ref().map_or(0, String::len) + size_of_val(cell)).sum::<usize>();
            self.rows.push(cells);
        }
    }

    fn cut(&mut self, text: String, most: usize) -> String {
        self.is_text_cut |= text.len() > most;
        if text.len() > most { format!("{}..", &text[..text.floor_char_boundary(most)]) } else { text }
    }
}

/// As in q's console, the items of a vector have no suffix or backtick, and those of a general list have.
fn cell(list: &Value, row: usize) -> Option<String> {
    let item = list.item(row)?;
    match (list, &item) {
        (Value::Vector(_), Value::Atom(atom @ (Atom::Symbol(_) | Atom::Char(_)))) => Some(plain::text(atom.bytes())),
        (Value::Vector(_), Value::Atom(atom)) => Some(display::atom(atom)),
        // q would spell out the bytes of other alphabets in octal.
        (_, Value::Vector(_))
            if let Some(text) = item.as_text().and_then(|bytes| str::from_utf8(bytes).ok())
                && !text.is_ascii() =>
        {
            Some(format!("{:?}", &text[..text.floor_char_boundary(2 * MAX_CELL_BYTES)]))
        }
        _ => Some(display::line_within(&item, MAX_CELL_BYTES)),
    }
    .filter(|text| !text.is_empty())
}

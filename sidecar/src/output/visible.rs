//! Users' text, shown so that it cannot start a line or drive a terminal.

use tickstack_kdb::{Atom, Kind, Table, Value};
use tickstack_q::display::plain;

/// Every control character is escaped.
pub fn printable(text: &str) -> String {
    escaped(text, &[])
}

/// For text whose lines and tabs are our own.
pub fn lines(text: &str) -> String {
    escaped(text, &['\n', '\t'])
}

fn escaped(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        let is_hidden = letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}');
        if is_hidden && !kept.contains(&letter) { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown
}

/// The same value with each symbol on one line. q's console escapes strings, but prints symbols as they are.
pub fn symbols(value: &Value) -> Value {
    let name = |name: &[u8]| printable(&plain::text(name));
    match value {
        Value::Atom(Atom::Symbol(symbol)) => Value::symbol(name(symbol)),
        Value::Vector(vector) if vector.kind() == Kind::Symbol => {
            let shown = Value::symbols(vector.iter().map(|symbol| name(symbol.bytes())));
            // An unchanged one keeps its attribute.
            if shown == *value { value.clone() } else { shown }
        }
        Value::List(list) => {
            let shown = Value::list(list.iter().map(|item| symbols(&item)));
            if shown == *value { value.clone() } else { shown }
        }
        Value::Dict(dict) => Value::dict(symbols(dict.keys()), symbols(dict.values())).expect("the shape is kept"),
        Value::Table(table) => {
            let columns = table.names().iter().zip(table.columns()).map(|(it, column)| (name(it), symbols(column)));
            Table::from_columns(columns).expect("the shape is kept").into()
        }
        _ => value.clone(),
    }
}

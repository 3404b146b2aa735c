//! What a gateway asks of a shard.

use tickstack_kdb::{Symbol, Value};
use tickstack_q::{Error, Result};

pub(crate) enum Request {
    /// The dates that have rows.
    Dates,
    Count(Symbol),
    /// For each date of a table: the date, its rows, and their arrival numbers.
    Rows(Symbol),
}

impl Request {
    pub fn to_value(&self) -> Value {
        match self {
            Request::Dates => Value::symbols(["dates"]),
            Request::Count(table) => Value::symbols([b"count", &table[..]]),
            Request::Rows(table) => Value::symbols([b"rows", &table[..]]),
        }
    }

    pub fn from_value(value: &Value) -> Result<Request> {
        let words: Vec<Symbol> = value.items().filter_map(|item| item.as_symbol().cloned()).collect();
        match &words[..] {
            [verb] if **verb == *b"dates" => Ok(Request::Dates),
            [verb, table] if **verb == *b"count" => Ok(Request::Count(table.clone())),
            [verb, table] if **verb == *b"rows" => Ok(Request::Rows(table.clone())),
            _ => Err(Error::new("nyi", "a request from a newer gateway")),
        }
    }
}

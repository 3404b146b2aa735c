//! `tickstack query --partial`: the result goes to standard output, and what it lacks to standard error.

use tickstack_kdb::{Atom, Date, Value};

pub fn request(text: &[u8]) -> Value {
    Value::list([Value::symbol(".ts.partial"), Value::string(text)])
}

/// The result, and a line for each part that is missing.
pub fn unpack(answer: &Value) -> Option<(Value, Vec<String>)> {
    let Value::Dict(answer) = answer else { return None };
    let (result, missing) = (answer.values().item(0)?, answer.values().item(1)?);
    let missing = missing.as_table()?;
    let line = |row| {
        let cell = |name| missing.column(name)?.item(row);
        let date = |name| match cell(name) {
            Some(Value::Atom(Atom::Date(day))) if day != i32::MIN => Some(Date(day)),
            _ => None,
        };
        let dates = match (date("firstDate"), date("lastDate")) {
            (Some(first), Some(last)) if first == last => format!(", {last}"),
            (Some(first), Some(last)) => format!(", {first} to {last}"),
            (None, Some(last)) => format!(", up to {last}"),
            (_, None) => String::new(),
        };
        let (shard, role, reason) = (cell("shard")?.as_atom()?.as_integer()?, cell("role")?, cell("reason")?);
        let (role, reason) = (role.as_symbol()?, String::from_utf8_lossy(reason.as_text()?));
        Some(format!("missing: shard {shard}, {role}{dates}: {reason}"))
    };
    Some((result, (0..missing.rows()).map(line).collect::<Option<_>>()?))
}

//! Puts the shards' rows into the order that one process would hold them in.

use tickstack_kdb::{Atom, Data, Date, Table, Value, Vector};
use tickstack_q::{Error, Result, budget};

/// `schema` starts with `date`. Closed dates are ordered by `sym` and then arrival, and the open one by arrival.
pub(crate) fn gather(schema: &Table, answers: &[Value], open: Date) -> Result<Table> {
    let mut columns = schema.columns().to_vec();
    let mut keys: Vec<(Date, i64)> = Vec::new();
    for part in answers.iter().flat_map(Value::items) {
        let [Value::Atom(Atom::Date(date)), Value::Table(rows), Value::Vector(arrivals)] =
            &part.items().collect::<Vec<_>>()[..]
        else {
            return Err(malformed());
        };
        let Data::I64(arrivals) = arrivals.data() else { return Err(malformed()) };
        budget::reserve(rows.rows(), 8 * columns.len())?;
        keys.extend(arrivals.iter().map(|&arrival| (Date(*date), arrival)));
        let dates = Vector::repeat(&Atom::Date(*date), rows.rows()).into();
        for pair in columns.iter_mut().zip([&dates].into_iter().chain(rows.columns())) {
            match pair {
                (Value::Vector(all), Value::Vector(more)) if all.kind() == more.kind() => all.append(more),
                (Value::List(all), Value::List(more)) => all.append(more),
                _ => return Err(malformed()),
            }
        }
    }
    let table = Table::new(schema.names().clone(), columns)?;
    let Some(Data::Symbols(syms)) = table.column("sym").and_then(Value::as_vector).map(Vector::data) else {
        return Err(malformed());
    };
    let mut order: Vec<usize> = (0..keys.len()).collect();
    order.sort_by_key(|&row| (keys[row].0, (keys[row].0 < open).then(|| syms.get(row)), keys[row].1));
    Ok(table.take(order.iter().copied()))
}

pub(crate) fn malformed() -> Error {
    Error::new("mismatch", "a shard's answer does not fit this gateway's tables; try again once the stack is ready")
}

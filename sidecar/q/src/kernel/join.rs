//! Joining and appending.

use tickstack_kdb::{Symbol, Table, Value, Vector};

use super::list::{self, as_list, is_atom, is_empty_list, items};
use super::num::longs;
use super::{amend, search, table};
use crate::budget::{reserve, tick};
use crate::{Result, fail};

/// `x,y`.
pub fn join(x: &Value, y: &Value) -> Result<Value> {
    reserve(x.count(), x.as_vector().map_or(size_of::<Value>(), |vector| vector.kind().width().unwrap_or(4)))?;
    let mut joined = x.clone();
    join_onto(&mut joined, y).map(|()| joined)
}

/// `x,y` in place. On failure `x` is as it was.
pub fn join_onto(x: &mut Value, y: &Value) -> Result<()> {
    match (&mut *x, y) {
        (Value::Vector(vector), Value::Atom(atom)) if vector.kind() == atom.kind() => vector.push(atom),
        (Value::Vector(vector), Value::Vector(more)) if vector.kind() == more.kind() => {
            reserve(more.len(), more.kind().width().unwrap_or(4))?;
            vector.append(more);
        }
        (Value::Atom(_) | Value::Function(_), _) => {
            let mut joined = as_list(x);
            join_onto(&mut joined, y)?;
            *x = joined;
        }
        (_, Value::List(more)) if more.is_empty() => {}
        (Value::Dict(dict), _) if dict.keys().as_table().and(dict.values().as_table()).is_some() => *x = upsert(x, y)?,
        (Value::Dict(_), Value::Dict(more)) => amend::put_entries(x, more.keys(), more.values(), false)?,
        (Value::Table(rows), Value::Table(more)) => *x = append_rows(rows, more, join_onto)?.into(),
        (Value::Table(_), Value::Dict(_)) if !table::is_table(y) => join_onto(x, &list::enlist(y))?,
        (Value::List(list), _) if list.is_empty() => *x = as_list(y),
        (Value::Dict(_), _) | (_, Value::Dict(_)) => return fail("type"),
        (Value::Vector(vector), _) if vector.is_empty() => *x = as_list(y),
        (_, Value::Vector(more)) if more.is_empty() => {}
        (Value::List(list), _) => {
            reserve(y.count(), size_of::<Value>())?;
            match y {
                Value::List(more) => list.append(more),
                _ => items(y).for_each(|item| list.push(item)),
            }
        }
        _ => {
            reserve(x.count() + y.count(), size_of::<Value>())?;
            *x = Value::list(items(x).chain(items(y)));
        }
    }
    Ok(())
}

fn append_rows(rows: &Table, more: &Table, add: fn(&mut Value, &Value) -> Result<()>) -> Result<Table> {
    if rows.names().len() != more.names().len() {
        return fail("mismatch");
    }
    let same_order = rows.names() == more.names();
    let mut columns = rows.columns().to_vec();
    for (index, (name, column)) in rows.names().iter().zip(&mut columns).enumerate() {
        let Some(added) = (if same_order { more.columns().get(index) } else { table::find(more, name)? }) else {
            return fail("mismatch");
        };
        add(column, added)?;
    }
    table::new(rows.names().clone(), columns)
}

/// Joins two lists, but does not let a vector change its type.
pub fn extend(x: &mut Value, y: &Value) -> Result<()> {
    match x {
        Value::Vector(vector) if y.count() > 0 && y.type_code().unsigned_abs() != vector.kind() as u8 => fail("type"),
        Value::Vector(_) if y.count() == 0 => Ok(()),
        _ => join_onto(x, y),
    }
}

/// `x,:y`, which keeps types and takes records for a table.
pub fn append(x: &mut Value, y: &Value) -> Result<()> {
    match (&*x, y) {
        _ if table::is_table(x) => upsert(x, y).map(|grown| *x = grown),
        (Value::Dict(_), Value::Dict(more)) => amend::put_entries(x, more.keys(), more.values(), true),
        (Value::List(list), _) if !list.is_empty() && !is_atom(y) && search::rank(x) == search::rank(y) + 1 => {
            join_onto(x, &Value::list([y.clone()]))
        }
        _ => extend(x, y),
    }
}

pub fn raze(x: &Value) -> Result<Value> {
    match x {
        Value::Dict(dict) => raze(dict.values()),
        Value::List(list) => match list.as_flat() {
            Some((flat, bounds)) => Ok(Vector::slice(flat, bounds[0]..bounds[list.len()]).into()),
            None => list.iter().try_fold(list::empty(), |mut joined, item| {
                tick()?;
                join_onto(&mut joined, &item).map(|()| joined)
            }),
        },
        Value::Table(_) => list::last(x),
        _ => Ok(as_list(x)),
    }
}

/// `y` as rows for a table with the columns of `like`. Lists hold one record or several, or else columns.
pub fn records(like: &Table, y: &Value, lists_are_columns: bool) -> Result<Table> {
    let width = like.names().len();
    let one_record = || table::new(like.names().clone(), items(y).map(|field| list::enlist(&field)).collect());
    let rows = match y {
        _ if table::is_table(y) => table::unkey(y)?,
        Value::Dict(_) => table::unkey(&list::enlist(y))?,
        _ if is_empty_list(y) => like.slice(0..0),
        _ if items(y).any(|field| is_atom(&field)) && !lists_are_columns => one_record()?,
        _ if lists_are_columns && y.count() == width => {
            // A list among atoms is one field if its column is general, and otherwise a run of rows.
            let field = |(field, column): (Value, &Value)| is_atom(&field) || matches!(column, Value::List(_));
            if items(y).any(|field| is_atom(&field)) && items(y).zip(like.columns()).all(field) {
                one_record()?
            } else {
                table::new(like.names().clone(), items(y).collect())?
            }
        }
        _ if items(y).all(|record| record.count() == width) => {
            table::new(like.names().clone(), items(&list::flip(y)?).collect())?
        }
        _ => one_record()?,
    };
    if table::has_all(like, rows.names())? { Ok(rows) } else { fail("mismatch") }
}

/// `rows` in the columns of `like`, with nulls for those it lacks.
fn widen(like: &Table, rows: &Table) -> Result<Table> {
    let column = |(name, like): (&Symbol, &Value)| match table::find(rows, name)? {
        Some(column) => Ok(column.clone()),
        None => list::repeat(&list::null_item(like), rows.rows()),
    };
    table::new(like.names().clone(), like.names().iter().zip(like.columns()).map(column).collect::<Result<_>>()?)
}

/// Appends records to a table, or overwrites those of a keyed table that have the same keys.
pub fn upsert(x: &Value, y: &Value) -> Result<Value> {
    if !table::is_table(x) {
        let mut grown = x.clone();
        return append(&mut grown, y).map(|()| grown);
    }
    let whole = table::unkey(x)?;
    let rows = records(&whole, y, false)?;
    let Some((keys, values)) = table::as_keyed(x) else {
        return append_rows(&whole, &widen(&whole, &rows)?, extend).map(Value::Table);
    };
    let new_keys = table::project(&rows, keys.names())?.into();
    let mut all_keys = keys.clone().into();
    let positions = amend::admit_keys(&mut all_keys, &new_keys, true)?;
    let mut columns = values.columns().to_vec();
    for (name, column) in values.names().iter().zip(&mut columns) {
        match table::find(&rows, name)? {
            Some(fields) => amend::put_growing(column, all_keys.count(), &positions, fields, true)?,
            None => *column = list::pick(column, &list::indices(all_keys.count(), |row| row as i64)?)?,
        }
    }
    Ok(Value::dict(all_keys, table::new(values.names().clone(), columns)?.into())?)
}

/// The table with the records added, and their row numbers.
pub fn insert(x: &Value, y: &Value) -> Result<(Value, Value)> {
    let rows = records(&table::unkey(x)?, y, true)?;
    let grown = upsert(x, &rows.clone().into())?;
    if grown.count() != x.count() + rows.rows() {
        return fail("insert");
    }
    let added = longs((x.count() as i64..grown.count() as i64).collect());
    Ok((grown, added))
}

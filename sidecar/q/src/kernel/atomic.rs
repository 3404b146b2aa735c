//! How a function on atoms and vectors reaches into lists, dictionaries and tables.

use tickstack_kdb::{Dict, Symbol, Value};

use super::list::{self, is_atom, item};
use super::num::simple_kind;
use super::{amend, search, table};
use crate::{Result, fail};

pub type Unary<'a> = &'a dyn Fn(&Value) -> Result<Value>;
pub type Binary<'a> = &'a dyn Fn(&Value, &Value) -> Result<Value>;

/// Applies `leaf` to each atom, vector and function inside `x`.
pub fn unary(x: &Value, leaf: Unary) -> Result<Value> {
    match x {
        Value::List(_) => list::each(x, |item| unary(item, leaf)),
        Value::Dict(dict) => Ok(Value::dict(dict.keys().clone(), unary(dict.values(), leaf)?)?),
        Value::Table(rows) => table::map_columns(rows, |column| unary(column, leaf)),
        _ => leaf(x),
    }
}

/// Applies `uniform` to a list, to the values of a dictionary, or to each column of a table.
pub fn by_list(x: &Value, uniform: Unary) -> Result<Value> {
    match x {
        Value::Dict(dict) => Ok(Value::dict(dict.keys().clone(), by_list(dict.values(), uniform)?)?),
        Value::Table(rows) => table::map_columns(rows, uniform),
        _ => uniform(x),
    }
}

/// What becomes of a key that only one of two dictionaries has.
#[derive(Clone, Copy)]
pub enum Unmatched<'a> {
    /// Its value passes through.
    Kept,
    /// As `Kept`, but a value from the right goes through this first.
    Changed(Unary<'a>),
    /// It is paired with a null.
    Null,
}

/// Applies `leaf` to each pair of atoms or vectors inside `x` and `y`.
#[inline]
pub fn binary(x: &Value, y: &Value, unmatched: Unmatched, leaf: Binary) -> Result<Value> {
    if simple_kind(x).is_some() && simple_kind(y).is_some() { leaf(x, y) } else { nested(x, y, unmatched, leaf) }
}

fn nested(x: &Value, y: &Value, unmatched: Unmatched, leaf: Binary) -> Result<Value> {
    let pair = |x: &Value, y: &Value| binary(x, y, unmatched, leaf);
    let is_record = |value: &Value| matches!(value, Value::Dict(_)) && !table::is_table(value);
    match (x, y) {
        (Value::Table(left), Value::Table(right)) => list::flip(&pair(&table::to_dict(left), &table::to_dict(right))?),
        (Value::Table(rows), _) if is_record(y) => list::flip(&pair(&table::to_dict(rows), y)?),
        (_, Value::Table(rows)) if is_record(x) => list::flip(&pair(x, &table::to_dict(rows))?),
        (Value::Dict(left), Value::Dict(right)) if is_record(x) == is_record(y) => {
            by_key(left, right, unmatched, &pair)
        }
        (Value::Dict(dict), _) if !table::is_table(y) || !is_record(x) => {
            Ok(Value::dict(dict.keys().clone(), pair(dict.values(), y)?)?)
        }
        (_, Value::Dict(dict)) => Ok(Value::dict(dict.keys().clone(), pair(x, dict.values())?)?),
        (Value::Table(rows), _) => table::map_columns(rows, |column| pair(column, y)),
        (_, Value::Table(rows)) => table::map_columns(rows, |column| pair(x, column)),
        _ if is_atom(x) && is_atom(y) => fail("type"),
        _ => {
            let count = list::common_count([x, y])?.unwrap_or(0);
            list::try_collect((0..count).map(|index| pair(&item(x, index), &item(y, index))))
        }
    }
}

/// Pairs the values of two dictionaries by key.
pub fn by_key(left: &Dict, right: &Dict, unmatched: Unmatched, pair: Binary) -> Result<Value> {
    if left.keys() == right.keys() {
        return Ok(Value::dict(left.keys().clone(), pair(left.values(), right.values())?)?);
    }
    let mut keys = left.keys().clone();
    let places = amend::admit_keys(&mut keys, right.keys(), false)?;
    let known = left.keys().count() as i64;
    let mut values = left.values().clone();
    if matches!(unmatched, Unmatched::Null) {
        let left = list::pick(left.values(), &list::indices(keys.count(), |index| index as i64)?)?;
        values = pair(&left, &list::pick(right.values(), &search::positions(right.keys(), &keys)?)?)?;
        return Ok(Value::dict(keys, values)?);
    }
    let (shared, added): (Vec<i64>, Vec<i64>) =
        (0..places.len() as i64).partition(|&index| places[index as usize] < known);
    let places_of = |indices: &[i64]| indices.iter().map(|&index| places[index as usize]).collect::<Vec<_>>();
    let paired = pair(&list::pick(&values, &places_of(&shared))?, &list::pick(right.values(), &shared)?)?;
    let mut fresh = list::pick(right.values(), &added)?;
    if let Unmatched::Changed(change) = unmatched {
        fresh = change(&fresh)?;
    }
    (values, fresh) = (widened(values, &paired)?, widened(fresh, &paired)?);
    amend::put(&mut values, &places_of(&shared), &paired, false)?;
    amend::put_growing(&mut values, keys.count(), &places_of(&added), &fresh, false)?;
    Ok(Value::dict(keys, values)?)
}

/// Gives values that only pass through the type, or the columns, of those that were computed.
fn widened(values: Value, like: &Value) -> Result<Value> {
    match (&values, like) {
        (Value::Vector(_), Value::Vector(like)) => super::cast::to_kind(like.kind(), &values),
        (Value::Table(rows), Value::Table(like)) => {
            let column = |(name, like): (&Symbol, &Value)| match table::find(rows, name)? {
                Some(column) => widened(column.clone(), like),
                None => list::repeat(&list::null_item(like), rows.rows()),
            };
            let columns = like.names().iter().zip(like.columns()).map(column).collect::<Result<_>>()?;
            table::new(like.names().clone(), columns).map(Value::Table)
        }
        _ => Ok(values),
    }
}

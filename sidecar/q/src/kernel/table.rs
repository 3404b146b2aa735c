//! Tables and keyed tables.

use std::sync::Arc;

use foldhash::HashSet;
use tickstack_kdb::{Atom, Attribute, Kind, List, Symbol, Table, Value};

use super::list::{self, collect, is_atom, items};
use super::num::{self, integers, longs};
use super::{group, join, sort};
use crate::budget::{reserve, spend};
use crate::{Error, Result, fail};

/// A table of these columns, with atoms repeated to fit; of one row if all are atoms.
pub fn new(names: impl Into<Arc<[Symbol]>>, columns: Vec<Value>) -> Result<Table> {
    let rows = list::common_count(&columns)?.unwrap_or(1);
    let column = |value: Value| match value {
        Value::Vector(_) | Value::List(_) => Ok(value),
        // A column is never itself a table, so it holds the rows of one.
        Value::Table(_) => Ok(Value::list(items(&value))),
        Value::Dict(_) => fail("type"),
        atom => list::repeat(&atom, rows),
    };
    Ok(Table::new(names, columns.into_iter().map(column).collect::<Result<Vec<_>>>()?)?)
}

/// The names in a symbol, a symbol vector or the empty list.
pub fn names(value: &Value) -> Result<Vec<Symbol>> {
    reserve(value.count(), size_of::<Value>())?;
    match value {
        Value::Dict(_) => fail("type"),
        _ => items(value).map(|name| name.as_symbol().cloned().map_or_else(|| fail("type"), Ok)).collect(),
    }
}

pub fn map_columns(table: &Table, change: impl FnMut(&Value) -> Result<Value>) -> Result<Value> {
    new(table.names().clone(), table.columns().iter().map(change).collect::<Result<_>>()?).map(Value::Table)
}

/// A dictionary from each column's name to what `field` makes of the column.
pub fn record(table: &Table, field: impl FnMut(&Value) -> Value) -> Value {
    let values = collect(table.columns().iter().map(field));
    Value::dict(Value::symbols(table.names().iter()), values).expect("a table has a name for each column")
}

pub fn to_dict(table: &Table) -> Value {
    record(table, Value::clone)
}

/// The table whose rows are these, if all are dictionaries with the same symbols as keys.
pub fn from_records(rows: &List) -> Option<Table> {
    let Some(Value::Dict(first)) = rows.iter().next() else { return None };
    let keys = first.keys();
    let alike = |row: Value| matches!(row, Value::Dict(row) if row.keys() == keys && row.values().is_list());
    if keys.type_code() != Kind::Symbol as i8 || keys.count() == 0 || !rows.iter().all(alike) {
        return None;
    }
    let column = |index| collect(rows.iter().map(|row| list::item(&row, index)));
    new(names(keys).ok()?, (0..keys.count()).map(column).collect()).ok()
}

/// The key and value tables of a keyed table.
pub fn as_keyed(value: &Value) -> Option<(&Table, &Table)> {
    let Value::Dict(dict) = value else { return None };
    dict.keys().as_table().zip(dict.values().as_table())
}

pub fn is_table(value: &Value) -> bool {
    value.as_table().is_some() || as_keyed(value).is_some()
}

pub fn key_count(value: &Value) -> usize {
    as_keyed(value).map_or(0, |(keys, _)| keys.names().len())
}

/// The columns of a table or keyed table, keys first.
pub fn unkey(value: &Value) -> Result<Table> {
    match (value, as_keyed(value)) {
        (Value::Table(table), _) => Ok(table.clone()),
        (_, Some((keys, values))) => {
            Ok(Table::new([&keys.names()[..], values.names()].concat(), [keys.columns(), values.columns()].concat())?)
        }
        _ => fail("type"),
    }
}

/// Makes the first `count` columns the key.
pub fn enkey(count: usize, table: &Table) -> Result<Value> {
    let (names, columns) = (table.names(), table.columns());
    match count {
        0 => Ok(table.clone().into()),
        _ if count >= names.len() => fail("length"),
        _ => {
            let keys = Table::new(&names[..count], &columns[..count])?;
            Ok(Value::dict(keys.into(), Table::new(&names[count..], &columns[count..])?.into())?)
        }
    }
}

/// The column of this name, if any. The search is charged to the budget, since a table can be very wide.
pub fn find<'a>(table: &'a Table, name: &[u8]) -> Result<Option<&'a Value>> {
    spend(table.names().len()).map(|()| table.column(name))
}

pub fn has_all(table: &Table, names: &[Symbol]) -> Result<bool> {
    names.iter().try_fold(true, |all, name| Ok(all && find(table, name)?.is_some()))
}

pub fn column<'a>(table: &'a Table, name: &[u8]) -> Result<&'a Value> {
    find(table, name)?.ok_or_else(|| Error::unknown(name))
}

/// Only the columns named, in that order.
pub fn project(table: &Table, names: &[Symbol]) -> Result<Table> {
    let columns: Result<Vec<Value>> = names.iter().map(|name| column(table, name).cloned()).collect();
    Ok(Table::new(names, columns?)?)
}

/// All but the columns named.
pub fn without(table: &Table, names: &[Symbol]) -> Result<Table> {
    let names: HashSet<&Symbol> = names.iter().collect();
    let kept = table.names().iter().zip(table.columns()).filter(|(name, _)| !names.contains(name));
    Ok(Table::from_columns(kept.map(|(name, column)| (name, column.clone())))?)
}

/// Replaces the column of this name, or adds it at the end.
pub fn with_column(table: &Table, name: &Symbol, column: Value) -> Result<Table> {
    spend(table.names().len())?;
    let (mut names, mut columns) = (table.names().to_vec(), table.columns().to_vec());
    let column = if is_atom(&column) { list::repeat(&column, table.rows())? } else { column };
    match names.iter().position(|known| known == name) {
        Some(index) => columns[index] = column,
        None => {
            names.push(name.clone());
            columns.push(column);
        }
    }
    new(names, columns)
}

pub fn cols(x: &Value) -> Result<Value> {
    match x {
        Value::Dict(dict) if !is_table(x) => Ok(dict.keys().clone()),
        _ => Ok(Value::symbols(unkey(x)?.names().iter())),
    }
}

pub fn keys(x: &Value) -> Result<Value> {
    Ok(Value::symbols(&unkey(x)?.names()[..key_count(x)]))
}

/// A column's type as `meta` shows it: a capital if it holds vectors, judged by the first.
pub fn type_letter(column: &Value) -> u8 {
    match (column, column.item(0)) {
        (Value::Vector(vector), _) => vector.kind().letter(),
        (_, Some(Value::Vector(first))) => first.kind().letter().to_ascii_uppercase(),
        // A schema's empty column of strings still knows what it will hold.
        (Value::List(list), None) if let Some((items, _)) = list.as_flat() => {
            items.kind().letter().to_ascii_uppercase()
        }
        _ => b' ',
    }
}

pub fn meta(x: &Value) -> Result<Value> {
    let table = unkey(x)?;
    let columns = table.columns();
    let described = Table::from_columns([
        ("c", Value::symbols(table.names().iter())),
        ("t", Value::string(columns.iter().map(type_letter).collect::<Vec<_>>())),
        ("f", Value::symbols(columns.iter().map(|_| ""))),
        ("a", Value::symbols(columns.iter().map(|column| sort::attribute(column).name()))),
    ])?;
    enkey(1, &described)
}

fn with_first(names: &[Symbol], table: &Table) -> Result<Table> {
    project(table, &[names, without(table, names)?.names()].concat())
}

pub fn xkey(x: &Value, y: &Value) -> Result<Value> {
    let names = names(x)?;
    enkey(names.len(), &with_first(&names, &unkey(y)?)?)
}

pub fn xcols(x: &Value, y: &Value) -> Result<Value> {
    let Value::Table(table) = y else { return fail("type") };
    with_first(&names(x)?, table).map(Value::Table)
}

pub fn xcol(x: &Value, y: &Value) -> Result<Value> {
    let table = unkey(y)?;
    let mut renamed = table.names().to_vec();
    if let Value::Dict(dict) = x {
        for (old, new) in names(dict.keys())?.into_iter().zip(names(dict.values())?) {
            spend(renamed.len())?;
            let Some(index) = table.names().iter().position(|name| *name == old) else { return fail("length") };
            renamed[index] = new;
        }
    } else {
        let new = names(x)?;
        let Some(leading) = renamed.get_mut(..new.len()) else { return fail("length") };
        leading.clone_from_slice(&new);
    }
    enkey(key_count(y), &Table::new(renamed, table.columns())?)
}

/// `xasc` and `xdesc`.
pub fn sort_by(x: &Value, y: &Value, descending: bool) -> Result<Value> {
    let (names, table) = (names(x)?, unkey(y)?);
    let Some(major) = names.first() else { return Ok(y.clone()) };
    let order = sort::grade(&project(&table, &names)?.into(), descending)?;
    let mut sorted = unkey(&list::pick(&table.into(), &order)?)?;
    if !descending {
        sorted = with_column(&sorted, major, sort::marked(column(&sorted, major)?.clone(), Attribute::Sorted))?;
    }
    enkey(key_count(y), &sorted)
}

pub fn xgroup(x: &Value, y: &Value) -> Result<Value> {
    let (names, table) = (names(x)?, unkey(y)?);
    let keys = project(&table, &names)?.into();
    let groups = group::Groups::of(&keys)?;
    let members = groups.members()?;
    let nest = |column: &Value| list::try_collect(members.iter().map(|rows| list::pick(column, rows)));
    Ok(Value::dict(list::pick(&keys, &groups.firsts)?, map_columns(&without(&table, &names)?, nest)?)?)
}

pub fn ungroup(x: &Value) -> Result<Value> {
    let table = unkey(x)?;
    let nested: Vec<&Value> = table.columns().iter().filter(|column| matches!(column, Value::List(_))).collect();
    if nested.is_empty() || table.rows() == 0 {
        return Ok(table.into());
    }
    let length = |row| {
        let cells: Vec<Value> = nested.iter().map(|column| list::item(column, row)).collect();
        Ok(list::common_count(&cells)?.unwrap_or(1) as i64)
    };
    let lengths: Vec<i64> = (0..table.rows()).map(length).collect::<Result<_>>()?;
    let rows = list::where_(&longs(lengths.clone()))?;
    map_columns(&table, |column| match column {
        Value::Vector(_) => list::pick(column, integers(&rows)?.as_slice()),
        _ => {
            let spread = |(cell, &length): (Value, &i64)| match is_atom(&cell) {
                true => list::repeat(&cell, length as usize),
                false => Ok(cell),
            };
            join::raze(&list::try_collect(items(column).zip(&lengths).map(spread))?)
        }
    })
}

/// `x!y`, but for the internal functions and the forms that take a name.
pub fn dict(x: &Value, y: &Value) -> Result<Value> {
    match x {
        Value::Atom(_) => enkey(num::natural(x)?, &unkey(y)?),
        _ => Ok(Value::dict(x.clone(), y.clone())?),
    }
}

pub fn key(x: &Value) -> Result<Value> {
    match x {
        Value::Dict(dict) => Ok(dict.keys().clone()),
        Value::Vector(vector) => Ok(Value::symbol(vector.kind().name())),
        Value::Atom(_) => list::til(x),
        Value::List(_) => list::til(&Atom::Long(x.count() as i64).into()),
        Value::Table(_) | Value::Function(_) => fail("type"),
    }
}

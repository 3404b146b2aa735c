//! Lists of any sort: vectors, general lists, and tables as lists of rows.

use std::ops::Range;

use tickstack_kdb::{Atom, Attribute, Data, Dict, Function, Kind, List, Symbols, Table, Value, Vector, match_data};

use super::num::{self, Items, integers, longs};
use super::table;
use crate::budget::{reserve, tick};
use crate::{Result, fail};

/// The empty general list.
pub fn empty() -> Value {
    Value::List(List::default())
}

/// Functions are atoms too.
pub fn is_atom(value: &Value) -> bool {
    matches!(value, Value::Atom(_) | Value::Function(_))
}

pub fn is_empty_list(value: &Value) -> bool {
    matches!(value, Value::List(list) if list.is_empty())
}

pub fn is_generic_null(value: &Value) -> bool {
    matches!(value, Value::Function(Function::Unary(0 | 255)))
}

/// Item `index`, which must be in range. A table gives a row, a dictionary a value, and an atom itself.
pub fn item(list: &Value, index: usize) -> Value {
    match list {
        Value::Vector(vector) => vector.get(index).into(),
        Value::List(list) => list.get(index),
        Value::Table(table) => table::record(table, |column| item(column, index)),
        Value::Dict(dict) => item(dict.values(), index),
        atom => atom.clone(),
    }
}

pub fn items(list: &Value) -> impl ExactSizeIterator<Item = Value> + DoubleEndedIterator + '_ {
    (0..list.count()).map(|index| item(list, index))
}

/// Item `index`, or the list's null if there is none.
pub fn item_or_null(list: &Value, index: i64) -> Value {
    if (index as usize) < list.count() { item(list, index as usize) } else { null_item(list) }
}

/// What indexing out of range gives.
pub fn null_item(list: &Value) -> Value {
    match list {
        Value::Vector(vector) => Atom::null(vector.kind()).into(),
        Value::Atom(atom) => Atom::null(atom.kind()).into(),
        Value::Function(_) => Value::NULL,
        Value::Table(table) => table::record(table, null_item),
        Value::Dict(dict) => null_item(dict.values()),
        Value::List(list) => match (list.as_flat(), list.iter().next()) {
            (Some((items, _)), _) => Vector::empty(items.kind()).into(),
            (_, None) => empty(),
            (_, Some(first)) if is_atom(&first) => null_item(&first),
            (_, Some(first)) => slice(&first, 0..0),
        },
    }
}

/// Builds a list as q holds it: atoms of one kind make a vector, and like dictionaries a table.
#[derive(Default)]
pub struct Collector(Option<Value>);

impl Collector {
    pub fn push(&mut self, item: Value) -> Result<()> {
        match (&mut self.0, item) {
            (Some(Value::Vector(vector)), Value::Atom(atom)) if vector.kind() == atom.kind() => vector.push(&atom),
            (Some(Value::List(list)), item) => list.push(item),
            (Some(other), item) => {
                reserve(other.count(), size_of::<Value>())?;
                *other = Value::list(items(other).chain([item]));
            }
            (None, Value::Atom(atom)) => self.0 = Some(Vector::repeat(&atom, 1).into()),
            (None, item) => self.0 = Some(Value::list([item])),
        }
        tick()
    }

    pub fn finish(self) -> Value {
        match self.0 {
            Some(Value::List(list)) => table::from_records(&list).map_or(list.into(), Value::Table),
            other => other.unwrap_or_else(empty),
        }
    }
}

/// The list of `items`, as q holds it.
pub fn collect(items: impl IntoIterator<Item = Value>) -> Value {
    simplify(items.into_iter().collect())
}

/// The same within the budget, for items that may fail.
pub fn try_collect(items: impl IntoIterator<Item = Result<Value>>) -> Result<Value> {
    let mut collector = Collector::default();
    items.into_iter().try_for_each(|item| collector.push(item?))?;
    Ok(collector.finish())
}

/// A value from outside, as q would hold it. Clients such as PyKX send any list as a general one.
pub fn received(value: &Value) -> Result<Value> {
    match value {
        Value::List(list) if list.as_flat().is_none() && !list.is_empty() && list.attribute() == Attribute::None => {
            try_collect(list.iter().map(|item| received(&item)))
        }
        Value::Dict(dict) => {
            let plain = Dict::new(received(dict.keys())?, received(dict.values())?)?;
            Ok(Value::Dict(plain.with_sorted(dict.is_sorted()).into()))
        }
        Value::Table(rows) => {
            // A column of like dictionaries must stay a list.
            let column = |column: &Value| received(column).map(|it| if it.is_list() { it } else { column.clone() });
            let columns = rows.columns().iter().map(column).collect::<Result<Vec<_>>>()?;
            Ok(Table::new(rows.names().clone(), columns)?.with_attribute(rows.attribute()).into())
        }
        _ => Ok(value.clone()),
    }
}

/// Turns a general list into a vector or table if its items allow.
pub fn simplify(list: List) -> Value {
    let first = list.iter().next();
    match first {
        Some(Value::Atom(first)) if list.iter().all(|item| item.type_code() == -(first.kind() as i8)) => {
            Value::from_items(list.into_vec())
        }
        _ => table::from_records(&list).map_or(list.into(), Value::Table),
    }
}

pub fn enlist(item: &Value) -> Value {
    collect([item.clone()])
}

/// An atom becomes a list of one.
pub fn as_list(value: &Value) -> Value {
    if is_atom(value) { enlist(value) } else { value.clone() }
}

/// Applies `change` to each item of a list, or each value of a dictionary.
pub fn each(x: &Value, mut change: impl FnMut(&Value) -> Result<Value>) -> Result<Value> {
    let results = try_collect(items(x).map(|item| change(&item)))?;
    match x {
        Value::Dict(dict) => Ok(Value::dict(dict.keys().clone(), results)?),
        _ => Ok(results),
    }
}

/// Applies `change`, which must treat lists of one length alike, to each list that makes up `x`.
fn reshape(x: &Value, change: &dyn Fn(&Value) -> Result<Value>) -> Result<Value> {
    match x {
        Value::Dict(dict) => Ok(Value::dict(reshape(dict.keys(), change)?, reshape(dict.values(), change)?)?),
        Value::Table(table) => table::map_columns(table, change),
        _ => change(&as_list(x)),
    }
}

/// The items or entries in `range`, which must be in range.
pub fn slice(x: &Value, range: Range<usize>) -> Value {
    let cut = |list: &Value| match list {
        Value::Vector(vector) => Ok(vector.slice(range.clone()).into()),
        Value::List(list) => Ok(simplify(list.slice(range.clone()))),
        _ => fail("type"),
    };
    reshape(x, &cut).expect("slices of equal lists are equal")
}

/// The items or entries at `indices`, with nulls for those out of range.
pub fn pick(x: &Value, indices: &[i64]) -> Result<Value> {
    let count = x.count();
    let all_in_range = indices.iter().fold(true, |all, &index| all & ((index as usize) < count));
    reshape(x, &|list| match list {
        Value::Vector(vector) => {
            reserve(indices.len(), vector.kind().width().unwrap_or(4))?;
            let in_range = indices.iter().map(|&index| index as usize);
            Ok(if all_in_range { vector.take(in_range) } else { pick_or_null(vector, indices) }.into())
        }
        Value::List(general) => match general.as_flat() {
            Some((flat, bounds)) if all_in_range => {
                let total = indices.iter().map(|&index| bounds[index as usize + 1] - bounds[index as usize]).sum();
                reserve(total, flat.kind().width().unwrap_or(4))?;
                reserve(indices.len(), size_of::<usize>())?;
                Ok(general.take(indices.iter().map(|&index| index as usize)).into())
            }
            _ => {
                reserve(indices.len(), size_of::<Value>())?;
                let null = null_item(list);
                Ok(collect(indices.iter().map(|&index| list.item(index as usize).unwrap_or_else(|| null.clone()))))
            }
        },
        _ => fail("type"),
    })
}

fn pick_or_null(vector: &Vector, indices: &[i64]) -> Vector {
    fn gather<T: Copy>(items: &[T], indices: &[i64], null: T) -> Vec<T> {
        indices.iter().map(|&index| items.get(index as usize).copied().unwrap_or(null)).collect()
    }
    let null = Atom::null(vector.kind());
    let data: Data = match_data!(
        vector.data(),
        buffer => gather(buffer, indices, bytemuck::pod_read_unaligned(null.bytes())).into(),
        symbols => if indices.len() < symbols.domain().len() && symbols.domain().find(b"").is_none() {
            // Adding the null to a large domain would copy it.
            let name = |&index: &i64| symbols.codes().get(index as usize).map(|&code| symbols.domain().name(code));
            indices.iter().map(|index| name(index).unwrap_or_default()).collect::<Symbols>().into()
        } else {
            let mut domain = symbols.domain().clone();
            let null = domain.intern(b"");
            Symbols::new(gather(symbols.codes(), indices, null), domain).into()
        },
    );
    Vector::new(vector.kind(), data)
}

/// `count` indices, made within the budget.
pub fn indices(count: usize, index: impl FnMut(usize) -> i64) -> Result<Vec<i64>> {
    reserve(count, size_of::<i64>())?;
    Ok((0..count).map(index).collect())
}

/// A list of `count` copies of `item`.
pub fn repeat(item: &Value, count: usize) -> Result<Value> {
    match item {
        Value::Atom(atom) => {
            reserve(count, atom.kind().width().unwrap_or(4))?;
            Ok(Vector::repeat(atom, count).into())
        }
        _ => pick(&enlist(item), &indices(count, |_| 0)?),
    }
}

/// The one count of those of `values` that are not atoms; `None` if all are.
pub fn common_count<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Option<usize>> {
    let mut counts = values.into_iter().filter(|value| !is_atom(value)).map(Value::count);
    let first = counts.next();
    if counts.all(|count| Some(count) == first) { Ok(first) } else { fail("length") }
}

pub fn count(x: &Value) -> Result<Value> {
    Ok(Value::long(x.count() as i64))
}

pub fn first(x: &Value) -> Result<Value> {
    Ok(item_or_null(x, 0))
}

pub fn last(x: &Value) -> Result<Value> {
    Ok(item_or_null(x, x.count() as i64 - 1))
}

pub fn til(x: &Value) -> Result<Value> {
    indices(num::natural(x)?, |index| index as i64).map(longs)
}

pub fn reverse(x: &Value) -> Result<Value> {
    let count = x.count();
    if is_atom(x) { Ok(x.clone()) } else { pick(x, &indices(count, |index| (count - 1 - index) as i64)?) }
}

/// The positions of the ones among `flags`.
pub fn true_positions(flags: &[u8]) -> Result<Vec<i64>> {
    let total = flags.iter().map(|&flag| usize::from(flag != 0)).sum::<usize>();
    reserve(total, size_of::<i64>())?;
    // Writing every position and keeping only some avoids a branch that cannot be predicted.
    let mut positions = vec![0; total + 1];
    let mut kept = 0;
    for (position, &flag) in flags.iter().enumerate() {
        positions[kept] = position as i64;
        kept += usize::from(flag != 0);
    }
    positions.truncate(total);
    Ok(positions)
}

pub fn where_(x: &Value) -> Result<Value> {
    match x {
        Value::Dict(dict) => pick(dict.keys(), integers(&where_(dict.values())?)?.as_slice()),
        Value::Vector(flags) if flags.kind() == Kind::Boolean => true_positions(Items::of(x)?.as_slice()).map(longs),
        _ => {
            let counts = integers(x)?;
            let counts = counts.as_slice();
            if counts.iter().any(|&count| count < 0) {
                return fail("limit");
            }
            reserve(counts.iter().fold(0, |total: usize, &count| total.saturating_add(count as usize)), 8)?;
            Ok(longs((0..).zip(counts).flat_map(|(at, &count)| std::iter::repeat_n(at, count as usize)).collect()))
        }
    }
}

pub fn flip(x: &Value) -> Result<Value> {
    match x {
        Value::Table(table) => Ok(table::to_dict(table)),
        Value::Dict(dict) if dict.keys().type_code() == Kind::Symbol as i8 => {
            let columns: Vec<Value> = items(dict.values()).collect();
            if !columns.is_empty() && columns.iter().all(is_atom) {
                return fail("rank");
            }
            table::new(table::names(dict.keys())?, columns).map(Value::Table)
        }
        Value::Dict(dict) if dict.keys().count() == 0 => Ok(Table::new([], [])?.into()),
        Value::Dict(_) => fail("nyi"),
        Value::List(list) if list.is_empty() => Ok(x.clone()),
        Value::List(list) => {
            let rows: Vec<Value> = list.iter().collect();
            let Some(count) = common_count(&rows)? else { return fail("rank") };
            try_collect((0..count).map(|index| try_collect(rows.iter().map(|row| Ok(item(row, index))))))
        }
        _ => fail("rank"),
    }
}

/// Each item of `list` replaced by the one `by` places before it.
pub fn shift(list: &Value, by: i64) -> Result<Value> {
    match list {
        Value::Dict(dict) => Ok(Value::dict(dict.keys().clone(), shift(dict.values(), by)?)?),
        _ if is_atom(list) => fail("rank"),
        _ => pick(list, &indices(list.count(), |index| (index as i64).saturating_sub(by))?),
    }
}

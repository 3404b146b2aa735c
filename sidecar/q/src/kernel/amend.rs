//! Replacing items in place. A failure leaves the target as it was.

use tickstack_kdb::{Data, Symbols, Value, Vector, match_data};

use super::list::{self, items};
use super::{group, join, search, table};
use crate::budget::reserve;
use crate::{Result, fail};

/// Puts each item of the list `new` at its position in `target`. If `strict`, a vector may not change its type.
pub fn put(target: &mut Value, positions: &[i64], new: &Value, strict: bool) -> Result<()> {
    if positions.len() != new.count() || positions.iter().any(|&position| position as usize >= target.count()) {
        return fail("length");
    }
    match (&mut *target, new) {
        _ if positions.is_empty() => {}
        (Value::Vector(vector), Value::Vector(new)) if vector.kind() == new.kind() => scatter(vector, positions, new),
        (Value::Vector(_), _) if strict => return fail("type"),
        (Value::Table(rows), Value::Table(new)) if table::has_all(rows, new.names())? => {
            let mut columns = rows.columns().to_vec();
            for (name, column) in rows.names().iter().zip(&mut columns) {
                table::find(new, name)?.map_or(Ok(()), |fields| put(column, positions, fields, strict))?;
            }
            *target = table::new(rows.names().clone(), columns)?.into();
        }
        (Value::Table(_), Value::Table(_)) if strict => return fail("mismatch"),
        (Value::List(general), _) => {
            for (&position, item) in positions.iter().zip(items(new)) {
                general.replace(position as usize, item);
            }
            *target = list::simplify(std::mem::take(general));
        }
        _ => {
            reserve(target.count(), size_of::<Value>())?;
            *target = Value::list(items(target));
            put(target, positions, new, strict)?;
        }
    }
    Ok(())
}

fn scatter(vector: &mut Vector, positions: &[i64], new: &Vector) {
    fn write<T>(mut items: Vec<T>, positions: &[i64], new: impl Iterator<Item = T>) -> Vec<T> {
        positions.iter().zip(new).for_each(|(&position, item)| items[position as usize] = item);
        items
    }
    let kind = vector.kind();
    let data: Data = match_data!(
        std::mem::replace(vector, Vector::empty(kind)).into_data(),
        buffer => {
            let new = bytemuck::cast_slice(new.data().bytes().unwrap_or_default());
            write(buffer.into_vec(), positions, new.iter().copied()).into()
        },
        symbols => {
            let (codes, mut domain) = (symbols.codes().clone(), symbols.domain().clone());
            drop(symbols);
            let names = if let Data::Symbols(names) = new.data() { Some(names.iter()) } else { None };
            let codes = write(codes.into_vec(), positions, names.into_iter().flatten().map(|name| domain.intern(name)));
            Symbols::new(codes, domain).into()
        },
    );
    *vector = Vector::new(kind, data);
}

/// Adds to `keys` those of `new` that it lacks, and returns the position of each of `new`.
pub fn admit_keys(keys: &mut Value, new: &Value, strict: bool) -> Result<Vec<i64>> {
    let known = keys.count() as i64;
    let mut positions = if known == 0 { vec![0; new.count()] } else { search::positions(keys, new)? };
    let missing: Vec<i64> = (0..).zip(&positions).filter(|&(_, &at)| at == known).map(|(index, _)| index).collect();
    if !missing.is_empty() {
        let fresh = list::pick(new, &missing)?;
        let groups = group::Groups::of(&fresh)?;
        let fresh = list::pick(&fresh, &groups.firsts)?;
        if strict && table::is_table(keys) { join::append(keys, &fresh) } else { join::join_onto(keys, &fresh) }?;
        missing.iter().zip(groups.ids).for_each(|(&index, id)| positions[index as usize] = known + i64::from(id));
    }
    Ok(positions)
}

/// As [`put`], after lengthening `target` to `count`. `positions` must cover the new places.
pub fn put_growing(target: &mut Value, count: usize, positions: &[i64], new: &Value, strict: bool) -> Result<()> {
    if count > target.count() {
        let filler = list::pick(new, &vec![0; count - target.count()])?;
        if strict { join::extend(target, &filler) } else { join::join_onto(target, &filler) }?;
    }
    put(target, positions, new, strict)
}

/// Sets entries of the dictionary `target`, adding those it lacks.
pub fn put_entries(target: &mut Value, new_keys: &Value, new_values: &Value, strict: bool) -> Result<()> {
    let Value::Dict(dict) = &*target else { return fail("type") };
    if dict.is_sorted() && strict {
        return fail("step");
    }
    let (mut keys, mut values) = (dict.keys().clone(), dict.values().clone());
    let positions = admit_keys(&mut keys, new_keys, strict)?;
    // Dictionaries kept as values only happen to make a table, so they need not stay alike.
    if values.as_table().is_some() && keys.is_list() && table::cols(&values) != table::cols(new_values) {
        values = Value::list(items(&values));
    }
    put_growing(&mut values, keys.count(), &positions, new_values, strict)?;
    *target = Value::dict(keys, values)?;
    Ok(())
}

//! `x$y`: casts, parsing from text, and padding.

use tickstack_kdb::{Atom, Kind, Value, Vector};

use super::list::{self, is_empty_list, item};
use super::num::{self, kind_of, simple_kind};
use super::temporal::{self, is_temporal};
use super::{atomic, table, tok};
use crate::budget::reserve;
use crate::{Result, fail};

/// Casts each atom and vector inside `y`.
pub fn to_kind(kind: Kind, y: &Value) -> Result<Value> {
    match y {
        _ if is_empty_list(y) => Ok(Vector::empty(kind).into()),
        Value::Atom(_) | Value::Vector(_) if is_temporal(kind) && is_temporal(kind_of(y)?) => {
            temporal::convert(y, kind)
        }
        Value::Vector(vector) if vector.is_empty() => Ok(Vector::empty(kind).into()),
        Value::Atom(_) | Value::Vector(_) | Value::Function(_) => num::retype(y, kind),
        _ => inside(y, &|part| to_kind(kind, part)),
    }
}

/// Applies `change` one level down in a general list, dictionary or table.
pub fn inside(y: &Value, change: atomic::Unary) -> Result<Value> {
    match y {
        Value::List(_) => list::each(y, change),
        Value::Dict(dict) => Ok(Value::dict(dict.keys().clone(), change(dict.values())?)?),
        Value::Table(rows) => table::map_columns(rows, change),
        _ => fail("type"),
    }
}

/// Parses each string inside `y`.
pub fn from_text(kind: Kind, y: &Value) -> Result<Value> {
    match y.as_text() {
        Some(text) => Ok(tok::parse(kind, text).into()),
        None if is_empty_list(y) => Ok(Vector::empty(kind).into()),
        None if kind == Kind::Symbol && simple_kind(y) == Some(kind) => Ok(y.clone()),
        None => inside(y, &|part| from_text(kind, part)),
    }
}

fn pad(width: i64, y: &Value) -> Result<Value> {
    let Some(text) = y.as_text() else { return inside(y, &|part| pad(width, part)) };
    let length = width.unsigned_abs() as usize;
    reserve(length, 2)?;
    let (kept, mut padded) = (length.min(text.len()), vec![b' '; length]);
    if width < 0 {
        padded[length - kept..].copy_from_slice(&text[text.len() - kept..]);
    } else {
        padded[..kept].copy_from_slice(&text[..kept]);
    }
    Ok(Value::vector(Kind::Char, padded))
}

pub fn kind_from_letter(letter: u8) -> Option<Kind> {
    Kind::ALL.into_iter().find(|kind| kind.letter() == letter.to_ascii_lowercase())
}

/// Whether `` `name$y `` is a cast, rather than an enumeration.
pub fn is_cast(name: &[u8]) -> bool {
    name.is_empty()
        || Kind::ALL.iter().any(|kind| kind.name().as_bytes() == name)
        || temporal::part(name, &list::empty()).is_some()
}

pub fn cast(x: &Value, y: &Value) -> Result<Value> {
    let known = |kind: Option<Kind>| kind.map_or_else(|| fail("type"), Ok);
    match x {
        Value::Atom(Atom::Char(b'*') | Atom::Short(0)) => Ok(y.clone()),
        &Value::Atom(Atom::Char(letter)) if letter.is_ascii_uppercase() => {
            from_text(known(kind_from_letter(letter))?, y)
        }
        &Value::Atom(Atom::Char(letter)) => to_kind(known(kind_from_letter(letter))?, y),
        &Value::Atom(Atom::Short(code)) => {
            let kind = known(u8::try_from(code.unsigned_abs()).ok().and_then(Kind::from_code))?;
            if code < 0 { from_text(kind, y) } else { to_kind(kind, y) }
        }
        Value::Atom(Atom::Symbol(name)) => match Kind::ALL.into_iter().find(|kind| kind.name().as_bytes() == &**name) {
            _ if name.is_empty() => from_text(Kind::Symbol, y),
            Some(Kind::Symbol) => from_text(Kind::Symbol, y),
            Some(kind) => to_kind(kind, y),
            None => temporal::part(name, y).unwrap_or_else(|| fail("type")),
        },
        Value::Atom(Atom::Int(_) | Atom::Long(_)) => pad(num::integer(x)?, y),
        Value::Vector(_) | Value::List(_) => {
            let one_text = y.as_text().is_some() && x.as_text().is_some_and(|x| x.iter().all(u8::is_ascii_uppercase));
            if !one_text && !is_empty_list(y) {
                list::common_count([x, y])?;
            }
            let argument = |index| if one_text || is_empty_list(y) { y.clone() } else { item(y, index) };
            list::try_collect((0..x.count()).map(|index| cast(&item(x, index), &argument(index))))
        }
        Value::Dict(types) if let Value::Dict(fields) = y => {
            atomic::by_key(types, fields, atomic::Unmatched::Kept, &cast)
        }
        _ => fail("type"),
    }
}

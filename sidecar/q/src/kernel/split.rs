//! `vs` and `sv`: text into pieces, numbers into digits, and back.

use memchr::memmem;
use tickstack_kdb::{Atom, Kind, Value};

use super::list::{self, is_atom, items};
use super::num::{self, Items, boolean, booleans, is_integer, simple_kind};
use super::text::{pieces, strings, text_of};
use super::{aggregate, arithmetic, compare, math, table};
use crate::budget::reserve;
use crate::{Result, fail};

/// The items of a string, or of bytes.
pub fn bytes_of(value: &Value) -> Result<&[u8]> {
    match value {
        Value::Atom(byte @ Atom::Byte(_)) => Ok(byte.bytes()),
        Value::Vector(vector) if vector.kind() == Kind::Byte => Ok(vector.data().bytes().unwrap_or_default()),
        _ => text_of(value),
    }
}

/// The lines of a text, with either sort of line ending.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').map(|line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        line.strip_suffix(b"\r").unwrap_or(line)
    })
}

fn big_endian(atom: &Atom) -> Result<Vec<u8>> {
    match atom {
        Atom::Symbol(_) => fail("type"),
        Atom::Guid(bytes) => Ok(bytes.to_vec()),
        _ => Ok(atom.bytes().iter().rev().copied().collect()),
    }
}

fn from_big_endian(bytes: Vec<u8>) -> Result<Value> {
    let kinds = [Kind::Byte, Kind::Short, Kind::Int, Kind::Long, Kind::Guid];
    let Some(kind) = kinds.into_iter().find(|kind| kind.width() == Some(bytes.len())) else { return fail("length") };
    Ok(Atom::from_bytes(kind, &big_endian(&Atom::from_bytes(kind, &bytes))?).into())
}

pub fn vs(x: &Value, y: &Value) -> Result<Value> {
    match (x, y) {
        (Value::Atom(Atom::Symbol(_)), Value::Atom(Atom::Symbol(name))) if name.starts_with(b":") => {
            Ok(Value::symbols(match name.iter().rposition(|&byte| byte == b'/') {
                Some(slash) => [&name[..slash], &name[slash + 1..]],
                None => [b":.", &name[1..]],
            }))
        }
        (Value::Atom(Atom::Symbol(_)), Value::Atom(Atom::Symbol(name))) => {
            Ok(Value::symbols(name.split(|&byte| byte == b'.')))
        }
        (Value::Atom(Atom::Symbol(_)), _) => strings(lines(bytes_of(y)?)),
        (Value::Atom(Atom::Boolean(false)), Value::Atom(atom)) => Ok(booleans(
            big_endian(atom)?.into_iter().flat_map(|byte| (0..8).rev().map(move |bit| byte >> bit & 1 == 1)),
        )),
        (Value::Atom(Atom::Byte(0)), Value::Atom(atom)) => Ok(Value::vector(Kind::Byte, big_endian(atom)?)),
        _ if let (Some(kind), Ok(separator), Ok(text)) = (simple_kind(x), bytes_of(x), bytes_of(y)) => {
            if separator.is_empty() {
                return fail("length");
            }
            let mut start = 0;
            let piece = |end: usize| &text[std::mem::replace(&mut start, end + separator.len())..end];
            pieces(kind, memmem::find_iter(text, separator).chain([text.len()]).map(piece))
        }
        _ if simple_kind(x).is_some_and(is_integer) => digits(x, y),
        _ => fail("type"),
    }
}

/// The digits of `y` in one base, as many as it takes, or in a base for each place.
fn digits(x: &Value, y: &Value) -> Result<Value> {
    let (mut rest, mut digits) = (y.clone(), Vec::new());
    if is_atom(x) && num::integer(x)? < 2 {
        return fail("domain");
    }
    for place in (0..if is_atom(x) { 64 } else { x.count() }).rev() {
        let base = list::item(x, place);
        reserve(digits.len(), size_of::<Value>())?;
        digits.push(if num::integer(&base)? == 0 { rest.clone() } else { arithmetic::modulo(&rest, &base)? });
        rest = arithmetic::div(&rest, &base)?;
        let mut any_left = compare::greater(&rest, &Value::long(0))?;
        while !is_atom(&any_left) {
            any_left = aggregate::any(&any_left)?;
        }
        if is_atom(x) && math::not(&any_left)? == boolean(true) {
            break;
        }
    }
    Ok(list::collect(digits.into_iter().rev()))
}

fn joined(separator: &[u8], parts: &Value) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for (index, part) in items(parts).enumerate() {
        let part = bytes_of(&part)?;
        reserve(1, 2 * (text.len() + separator.len() + part.len()))?;
        text.extend_from_slice(if index > 0 { separator } else { b"" });
        text.extend_from_slice(part);
    }
    Ok(text)
}

pub fn sv(x: &Value, y: &Value) -> Result<Value> {
    match (x, y.type_code()) {
        (Value::Atom(Atom::Symbol(_)), 11) => {
            let names = table::names(y)?;
            let separator = if names.first().is_some_and(|first| first.starts_with(b":")) { b"/" } else { b"." };
            joined(separator, &strings(names)?).map(Value::symbol)
        }
        (Value::Atom(Atom::Symbol(_)), 0) => {
            Ok(Value::string([&joined(b"\n", y)?[..], &b"\n"[..y.count().min(1)]].concat()))
        }
        (Value::Atom(Atom::Byte(0)), 4) => from_big_endian(bytes_of(y)?.to_vec()),
        (Value::Atom(Atom::Boolean(false)), 1) if y.count().is_multiple_of(8) => {
            let bits = Items::<u8>::of(y)?;
            from_big_endian(
                bits.as_slice().chunks(8).map(|bits| bits.iter().fold(0, |byte, bit| byte << 1 | bit)).collect(),
            )
        }
        (_, 0) if let (Some(kind), Ok(separator)) = (simple_kind(x), bytes_of(x)) => {
            Ok(Value::vector(kind, joined(separator, y)?))
        }
        _ if y.is_list() && x.as_text().is_none() && x.as_symbol().is_none() => {
            list::common_count([x, y])?;
            let next = |total: Value, (place, digit): (usize, Value)| {
                arithmetic::add(&arithmetic::multiply(&total, &list::item(x, place))?, &digit)
            };
            items(y)
                .enumerate()
                .try_fold(boolean(false), |total, digit| crate::budget::tick().and_then(|()| next(total, digit)))
        }
        _ => fail("type"),
    }
}

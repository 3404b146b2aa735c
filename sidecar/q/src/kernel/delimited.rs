//! The forms of `0:` that work on text in memory.

use tickstack_kdb::{Atom, Kind, Symbol, Table, Value};

use super::cast::{from_text, kind_from_letter};
use super::list::{self, is_atom, items};
use super::num::integers;
use super::split::lines;
use super::table;
use super::text::{strings, text_of};
use crate::budget::reserve;
use crate::{Error, Result, display, fail};

/// `x 0: y`.
pub fn file_text(x: &Value, y: &Value) -> Result<Value> {
    let names_file =
        |value: &Value| list::item_or_null(value, 0).as_symbol().is_some_and(|name| name.starts_with(b":"));
    match x {
        &Value::Atom(Atom::Char(delimiter)) => prepare(delimiter, y),
        _ if x.as_symbol().is_some() || y.as_symbol().is_some() || names_file(y) => {
            Err(Error::new("access", "a query cannot use files"))
        }
        _ if let Some(format) = x.as_text() => pairs(format, text_of(y)?),
        Value::List(format) if format.len() >= 2 => load(text_of(&format.get(0))?, &format.get(1), y),
        _ => fail("type"),
    }
}

/// An atom as CSV and JSON write it: dates with dashes.
pub fn iso_text(atom: &Atom) -> Vec<u8> {
    let mut text = display::atom_bytes(atom);
    if super::temporal::is_point(atom.kind()) {
        text.iter_mut().take(8).filter(|byte| **byte == b'.').for_each(|byte| *byte = b'-');
    }
    text
}

fn quoted(text: Vec<u8>, delimiter: u8) -> Vec<u8> {
    if !text.contains(&delimiter) && !text.contains(&b'\n') {
        return text;
    }
    [b"\"", &text.split(|&byte| byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..])[..], b"\""].concat()
}

fn prepare(delimiter: u8, y: &Value) -> Result<Value> {
    let (heading, columns) = match table::unkey(y) {
        Ok(rows) => (
            Some(rows.names().iter().map(|name| quoted(name.to_vec(), delimiter)).collect::<Vec<_>>().join(&delimiter)),
            rows.columns().to_vec(),
        ),
        Err(_) if matches!(y, Value::List(_)) => (None, items(y).collect()),
        Err(error) => return Err(error),
    };
    let cell = |column: &Value, row| match list::item(column, row) {
        Value::Atom(atom) => Ok(quoted(iso_text(&atom), delimiter)),
        text => Ok(quoted(text_of(&text)?.to_vec(), delimiter)),
    };
    let line = |row| {
        Ok(Value::string(columns.iter().map(|column| cell(column, row)).collect::<Result<Vec<_>>>()?.join(&delimiter)))
    };
    let rows = list::common_count(&columns)?.unwrap_or(0);
    list::try_collect(heading.map(|heading| Ok(Value::string(heading))).into_iter().chain((0..rows).map(line)))
}

/// Splits at each delimiter outside quotes, leaving the quotes in.
fn fields(text: &[u8], delimiter: u8) -> impl Iterator<Item = &[u8]> {
    let (mut in_quotes, mut may_open) = (false, true);
    text.split(move |&byte| {
        let is_quote = byte == b'"' && (in_quotes || may_open);
        in_quotes ^= is_quote;
        let splits = byte == delimiter && !in_quotes;
        may_open = splits || is_quote || !byte.is_ascii_alphanumeric() && byte != b' ';
        splits
    })
}

fn unquoted(field: &[u8]) -> Vec<u8> {
    let [b'"', inner @ .., b'"'] = field else { return field.to_vec() };
    let mut skip = false;
    let keep = |byte: &u8| {
        !std::mem::replace(&mut skip, false) && {
            skip = *byte == b'"';
            true
        }
    };
    inner.iter().copied().filter(keep).collect()
}

fn column(letter: u8, texts: Value) -> Result<Value> {
    match kind_from_letter(letter) {
        _ if letter == b'*' => Ok(texts),
        Some(kind) => from_text(kind, &texts),
        None => fail("type"),
    }
}

/// Reads fields that have a delimiter between them, or fixed widths. A delimiter in a list means a heading.
fn load(types: &[u8], layout: &Value, y: &Value) -> Result<Value> {
    let records = y.as_text().map_or_else(|| Ok(y.clone()), |text| strings(lines(text)))?;
    let delimiter = layout.as_text().and_then(|text| text.first().copied());
    let widths = if delimiter.is_some() { Vec::new() } else { integers(layout)?.as_slice().to_vec() };
    if delimiter.is_none() && widths.len() != types.len() {
        return fail("length");
    }
    let mut texts = vec![tickstack_kdb::List::flat(Kind::Char); types.len().min(1 << 16)];
    for record in items(&records) {
        let mut rest = text_of(&record)?;
        reserve(rest.len() + types.len(), size_of::<usize>())?;
        let cells: Vec<Vec<u8>> = match delimiter {
            Some(delimiter) => fields(rest, delimiter).take(types.len()).map(unquoted).collect(),
            None => widths
                .iter()
                .map(|&width| rest.split_off(..rest.len().min(width as usize)).unwrap_or_default().to_vec())
                .collect(),
        };
        for (index, column) in texts.iter_mut().enumerate() {
            column.push(Value::string(cells.get(index).map_or(&[][..], Vec::as_slice)));
        }
    }
    let kept = types.iter().zip(texts).filter(|(letter, _)| **letter != b' ');
    if delimiter.is_some() && !is_atom(layout) && records.count() > 0 {
        let named = |(&letter, texts): (&u8, tickstack_kdb::List)| {
            Ok((Symbol::new(text_of(&texts.get(0))?.trim_ascii()), column(letter, texts.slice(1..texts.len()).into())?))
        };
        return Ok(Table::from_columns(kept.map(named).collect::<Result<Vec<_>>>()?)?.into());
    }
    let is_one_record = y.as_text().is_some_and(|text| !text.contains(&b'\n')) && records.count() == 1;
    list::try_collect(
        kept.map(|(&letter, texts)| column(letter, if is_one_record { texts.get(0) } else { texts.into() })),
    )
}

/// `"S=;"0:text`: the keys, and the values.
fn pairs(format: &[u8], text: &[u8]) -> Result<Value> {
    let (&[letter, equals, between] | &[letter, equals, b'*', between]) = format else { return fail("length") };
    let has_quotes = format.len() == 4;
    reserve(text.len(), size_of::<&[u8]>())?;
    let entries: Vec<&[u8]> =
        if has_quotes { fields(text, between).collect() } else { text.split(|&byte| byte == between).collect() };
    let halves =
        || entries.iter().filter(|entry| !entry.is_empty()).map(|entry| entry.splitn(2, |&byte| byte == equals));
    let values = halves()
        .map(|mut halves| halves.nth(1).unwrap_or_default())
        .map(|value| if has_quotes { unquoted(value) } else { value.to_vec() });
    Ok(Value::list([column(letter, strings(halves().filter_map(|mut halves| halves.next()))?)?, strings(values)?]))
}

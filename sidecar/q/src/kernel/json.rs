//! `.j.j` and `.j.k`.

use tickstack_kdb::{Atom, Kind, Value};

use super::delimited::iso_text;
use super::list::{self, items};
use super::num::{Items, boolean, float};
use super::table;
use super::text::text_of;
use crate::budget::reserve;
use crate::{Error, Result, display};

/// With `infinite_is_null`, writes JSON that any parser takes; otherwise an infinity is `inf`, as in kdb+.
pub fn write(x: &Value, infinite_is_null: bool) -> Result<Value> {
    let mut writer = Writer { text: Vec::new(), infinite_is_null };
    writer.value(x)?;
    Ok(Value::vector(Kind::Char, writer.text))
}

struct Writer {
    text: Vec<u8>,
    infinite_is_null: bool,
}

impl Writer {
    fn value(&mut self, x: &Value) -> Result<()> {
        reserve(8, self.text.len() / 4)?;
        match x {
            _ if let Some(text) = x.as_text() => self.string(text)?,
            _ if list::is_generic_null(x) => self.text.extend(b"null"),
            Value::Atom(Atom::Boolean(flag)) => self.text.extend(flag.to_string().bytes()),
            Value::Atom(atom) if (Kind::Short..=Kind::Float).contains(&atom.kind()) => match Items::<f64>::of(x)?
                .as_slice()[0]
            {
                number if number.is_nan() || number.is_infinite() && self.infinite_is_null => self.text.extend(b"null"),
                number if number.is_infinite() => self.text.extend(number.to_string().bytes()),
                _ => self.text.extend(display::atom_bytes(atom)),
            },
            Value::Atom(atom @ Atom::Timestamp(_)) => {
                self.string(
                    &iso_text(atom).into_iter().map(|byte| if byte == b'D' { b'T' } else { byte }).collect::<Vec<_>>(),
                )?;
            }
            Value::Atom(atom) => self.string(&iso_text(atom))?,
            Value::Function(_) => self.string(&display::line_bytes(x)?)?,
            Value::Dict(_) if table::is_table(x) => self.value(&table::unkey(x)?.into())?,
            Value::Dict(dict) => self.enclosed(b"{}", items(dict.keys()).zip(items(x)), |writer, (key, value)| {
                match &key {
                    Value::Atom(atom) => writer.string(&iso_text(atom))?,
                    _ => writer
                        .string(&key.as_text().map_or_else(|| display::line_bytes(&key), |text| Ok(text.to_vec()))?)?,
                }
                writer.text.push(b':');
                writer.value(&value)
            })?,
            _ => self.enclosed(b"[]", items(x), |writer, item| writer.value(&item))?,
        }
        Ok(())
    }

    fn enclosed<T>(
        &mut self,
        brackets: &[u8; 2],
        items: impl Iterator<Item = T>,
        write: fn(&mut Writer, T) -> Result<()>,
    ) -> Result<()> {
        self.text.push(brackets[0]);
        for (index, item) in items.enumerate() {
            self.text.extend((index > 0).then_some(b','));
            write(self, item)?;
        }
        self.text.push(brackets[1]);
        Ok(())
    }

    /// Bytes pass through as they are, since q's text need not be UTF-8.
    fn string(&mut self, text: &[u8]) -> Result<()> {
        reserve(text.len(), 6)?;
        self.text.push(b'"');
        for &byte in text {
            match byte {
                b'"' | b'\\' | b'\n' | b'\r' | b'\t' => self.text.extend(byte.escape_ascii()),
                ..b' ' => self.text.extend(format!("\\u{byte:04x}").bytes()),
                _ => self.text.push(byte),
            }
        }
        self.text.push(b'"');
        Ok(())
    }
}

pub fn read(x: &Value) -> Result<Value> {
    let text = text_of(x)?;
    reserve(text.len(), size_of::<serde_json::Value>() / 2)?;
    from_json(serde_json::from_slice(text).map_err(|error| Error::new("json", error))?)
}

fn from_json(json: serde_json::Value) -> Result<Value> {
    use serde_json::Value as Json;
    Ok(match json {
        Json::Null => float(f64::NAN),
        Json::Bool(flag) => boolean(flag),
        Json::Number(number) => float(number.as_f64().unwrap_or(f64::NAN)),
        Json::String(text) => Value::string(text),
        Json::Array(items) => list::try_collect(items.into_iter().map(from_json))?,
        Json::Object(entries) => {
            Value::dict(Value::symbols(entries.keys()), list::try_collect(entries.into_values().map(from_json))?)?
        }
    })
}

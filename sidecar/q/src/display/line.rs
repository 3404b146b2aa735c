//! A value on one line, as `-3!` writes it.

use tickstack_kdb::{Attribute, Function, Kind, Value, Vector};

use super::atom::{atom_bytes, special};
use crate::Result;
use crate::budget::{reserve, tick};
use crate::builtin::{self, Callable, GLYPHS, op};
use crate::kernel::{sort, table};

const ITERATORS: [&str; 6] = ["'", "/", "\\", "':", "/:", "\\:"];

pub(crate) fn line_bytes(value: &Value) -> Result<Vec<u8>> {
    line_within(value, usize::MAX)
}

/// Stops soon after `width` bytes, since the rest would be cut off.
pub(super) fn line_within(value: &Value, width: usize) -> Result<Vec<u8>> {
    let mut line = Line { text: Vec::new(), width };
    line.value(value)?;
    Ok(line.text)
}

struct Line {
    text: Vec<u8>,
    width: usize,
}

impl Line {
    fn put(&mut self, text: impl AsRef<[u8]>) -> Result<()> {
        let text = text.as_ref();
        if self.text.len() + text.len() > self.text.capacity() {
            reserve(self.text.len() + text.len(), 2)?;
        }
        self.text.extend_from_slice(text);
        Ok(())
    }

    fn separated<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        separator: &str,
        write: impl Fn(&mut Line, T) -> Result<()>,
    ) -> Result<()> {
        for (index, item) in items.enumerate() {
            if self.text.len() > self.width {
                break;
            }
            tick()?;
            self.put(if index > 0 { separator } else { "" })?;
            write(self, item)?;
        }
        Ok(())
    }

    fn value(&mut self, value: &Value) -> Result<()> {
        let attribute = sort::attribute(value);
        if attribute != Attribute::None {
            self.put(format!("`{}#", attribute.name()))?;
        }
        if value.is_list() && value.count() == 1 {
            self.put(",")?;
        }
        match value {
            Value::Atom(atom) => self.vector(&Vector::repeat(atom, 1)),
            Value::Vector(vector) if vector.is_empty() && vector.kind() != Kind::Char => {
                self.put(format!("`{}$()", vector.kind().name()))
            }
            Value::Vector(vector) => self.vector(vector),
            Value::List(list) if list.len() == 1 => self.value(&list.get(0)),
            Value::List(list) => {
                self.put("(")?;
                self.separated(list.iter(), ";", |line, item| line.value(&item))?;
                self.put(")")
            }
            Value::Table(rows) => self.put("+").and_then(|()| self.value(&table::to_dict(rows))),
            Value::Dict(dict) => {
                let keys = dict.keys();
                let is_bare = keys.is_list()
                    && sort::attribute(keys) == Attribute::None
                    && (keys.count() > 1 || keys.type_code() == 0 && keys.count() == 0);
                self.put(if is_bare { "" } else { "(" })?;
                self.value(keys)?;
                self.put(if is_bare { "!" } else { ")!" })?;
                self.value(dict.values())
            }
            Value::Function(function) => self.function(function),
        }
    }

    fn vector(&mut self, vector: &Vector) -> Result<()> {
        let (kind, start) = (vector.kind(), self.text.len());
        let (opening, separator) = match kind {
            Kind::Boolean => ("", ""),
            Kind::Byte => ("0x", ""),
            Kind::Char => ("\"", ""),
            Kind::Symbol => ("`", "`"),
            _ => ("", " "),
        };
        self.put(opening)?;
        self.separated(vector.iter(), separator, |line, atom| match (special(&atom), atom.bytes()) {
            (Some(special), _) => line.put(special),
            (_, &[byte]) if kind == Kind::Char => match byte {
                b'"' | b'\\' | b'\n' | b'\r' | b'\t' => line.put(byte.escape_ascii().to_string()),
                b' '..=b'~' => line.put([byte]),
                _ => line.put(format!("\\{byte:03o}")),
            },
            _ => line.put(atom_bytes(&atom)),
        })?;
        // A letter follows only where the digits leave the type in doubt.
        let shown = &self.text[start..];
        let needs_letter = match kind {
            Kind::Char => return self.put("\""),
            Kind::Boolean | Kind::Short | Kind::Int | Kind::Real | Kind::Month => true,
            Kind::Guid | Kind::Byte | Kind::Long | Kind::Symbol => false,
            Kind::Float => !shown.iter().any(|byte| b".enw".contains(byte)),
            _ => !shown.iter().any(|byte| b".:".contains(byte)),
        };
        if needs_letter { self.put([kind.letter()]) } else { Ok(()) }
    }

    fn function(&mut self, function: &Function) -> Result<()> {
        let name = |keyword: Result<&builtin::Keyword>| keyword.map_or("?", |keyword| keyword.name);
        match function {
            Function::Unary(255) => self.put("::"),
            &Function::Unary(number @ ..op::FIRST_NAMED) => match GLYPHS.get(usize::from(number)) {
                Some(&glyph) => self.put([glyph, b':']),
                None => self.put(format!("{}::", usize::from(number) - GLYPHS.len())),
            },
            Function::Unary(number) => self.put(name(builtin::unary(*number))),
            Function::Binary(number) => self.put(name(builtin::binary(*number))),
            Function::Iterator(number) => self.put(ITERATORS.get(usize::from(*number)).unwrap_or(&"?")),
            Function::Lambda(lambda) => match Callable::of(lambda) {
                Some(Callable::Host(name, _)) => self.put(name),
                Some(Callable::Keyword(keyword)) => self.put(keyword.name),
                None if let Some(keyword) = builtin::recognise(lambda) => self.put(keyword.name),
                _ => self.put(&lambda.source),
            },
            Function::Projection(parts) => {
                parts.first().map_or(Ok(()), |function| self.value(function))?;
                self.put("[")?;
                self.separated(
                    parts.iter().skip(1),
                    ";",
                    |line, arg| if *arg == op::ELIDED { Ok(()) } else { line.value(arg) },
                )?;
                self.put("]")
            }
            Function::Composition(parts) => self.separated(parts.iter(), "", |line, part| match part {
                &Value::Function(Function::Unary(number @ 1..20)) => line.put([GLYPHS[usize::from(number)]]),
                _ => line.value(part),
            }),
            Function::Derived(adverb, operand) => {
                self.value(operand)?;
                self.put(ITERATORS[(*adverb as i8 - 106) as usize])
            }
        }
    }
}

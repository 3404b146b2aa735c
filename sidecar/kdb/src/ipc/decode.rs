//! Bytes to values.

use std::sync::Arc;

use super::{DecodeError, MAX_DEPTH, Reader, Shape};
use crate::{Adverb, Atom, Attribute, Dict, Function, Kind, Lambda, List, Symbol, Table, Value, Vector, match_data};

/// Shorter lists are mostly a call's arguments or a table's columns, which gain nothing from being flat.
const FLATTEN_FROM: usize = 32;

/// Decodes a message body: exactly one value.
pub fn decode(bytes: &[u8]) -> Result<Value, DecodeError> {
    let mut reader = Reader::new(bytes);
    let value = reader.value()?;
    reader.finish().map(|()| value)
}

impl Reader<'_> {
    pub fn value(&mut self) -> Result<Value, DecodeError> {
        self.nested(0)
    }

    /// Appends the next value to `column`, a vector or flat list of the same kind, and returns how many items it had.
    pub fn append_to(&mut self, column: &mut Value) -> Result<usize, DecodeError> {
        match (self.shape()?, column) {
            (Shape::Vector(kind, _, count), Value::Vector(vector)) if kind == vector.kind() => {
                self.append_items(vector, count).map(|()| count)
            }
            (Shape::List(_, count), Value::List(list)) => self.append_vectors(list, count).map(|()| count),
            _ => Err(DecodeError::Malformed("column")),
        }
    }

    fn append_items(&mut self, vector: &mut Vector, count: usize) -> Result<(), DecodeError> {
        let kind = vector.kind();
        let bytes = self.items(kind, count)?;
        match_data!(
            vector.grow(),
            buffer => if kind == Kind::Boolean && bytes.iter().fold(0, |seen, byte| seen | byte) > 1 {
                // Kernels rely on a boolean being 0 or 1.
                buffer.extend_from_bytes(&bytes.iter().map(|&byte| byte.min(1)).collect::<Vec<_>>());
            } else {
                buffer.extend_from_bytes(bytes);
            },
            symbols => symbols.extend_from_names(count, bytes),
        );
        Ok(())
    }

    fn append_vectors(&mut self, list: &mut List, count: usize) -> Result<(), DecodeError> {
        let (items, bounds) = list.as_flat_mut().ok_or(DecodeError::Malformed("column"))?;
        for _ in 0..count {
            match self.shape()? {
                Shape::Vector(kind, _, len) if kind == items.kind() => self.append_items(items, len)?,
                _ => return Err(DecodeError::Malformed("column")),
            }
            bounds.push(items.len());
        }
        Ok(())
    }

    /// The kind of the next `count` values, if all are plain vectors of one kind.
    fn common_kind(mut self, count: usize) -> Option<Kind> {
        let mut common = None;
        for _ in 0..count {
            let Ok(Shape::Vector(kind, Attribute::None, len)) = self.shape() else { return None };
            self.items(kind, len).ok().filter(|_| *common.get_or_insert(kind) == kind)?;
        }
        common
    }

    fn nested(&mut self, depth: usize) -> Result<Value, DecodeError> {
        if depth == MAX_DEPTH {
            return Err(DecodeError::TooDeep);
        }
        Ok(match self.shape()? {
            Shape::Atom(kind) => Atom::from_bytes(kind, self.items(kind, 1)?).into(),
            Shape::Vector(kind, attribute, count) => {
                let mut vector = Vector::empty(kind);
                self.append_items(&mut vector, count)?;
                vector.with_attribute(attribute).into()
            }
            Shape::List(attribute, count) => self.list(count, depth)?.with_attribute(attribute).into(),
            Shape::Table(attribute) => {
                let table = table_from(&self.nested(depth + 1)?).ok_or(DecodeError::Malformed("table"))?;
                table.with_attribute(attribute).into()
            }
            Shape::Dict { sorted } => {
                let dict = Dict::new(self.nested(depth + 1)?, self.nested(depth + 1)?);
                Value::Dict(Arc::new(dict.map_err(|_| DecodeError::Malformed("dictionary"))?.with_sorted(sorted)))
            }
            Shape::Lambda => {
                let (context, source) = (Symbol::new(self.name()?), self.nested(depth + 1)?);
                let source = source.as_text().ok_or(DecodeError::Malformed("lambda"))?;
                Value::Function(Function::Lambda(Arc::new(Lambda::new(context, source.to_vec()))))
            }
            Shape::Primitive(code, number) => Value::Function(match code {
                101 => Function::Unary(number),
                102 => Function::Binary(number),
                _ => Function::Iterator(number),
            }),
            Shape::Compound(_, 0) => return Err(DecodeError::Malformed("function")),
            Shape::Compound(code, count) => Value::Function(match code {
                104 => Function::Projection(self.several(count, depth)?.into()),
                105 => Function::Composition(self.several(count, depth)?.into()),
                _ => Function::Derived(Adverb::ALL[(code - 106) as usize], Arc::new(self.nested(depth + 1)?)),
            }),
            Shape::Signal => return Err(DecodeError::Signal(String::from_utf8_lossy(self.name()?).into_owned())),
        })
    }

    fn list(&mut self, count: usize, depth: usize) -> Result<List, DecodeError> {
        if count >= FLATTEN_FROM
            && let Some(kind) = self.common_kind(count)
        {
            let mut list = List::flat(kind);
            return self.append_vectors(&mut list, count).map(|()| list);
        }
        self.several(count, depth).map(List::from)
    }

    fn several(&mut self, count: usize, depth: usize) -> Result<Vec<Value>, DecodeError> {
        (0..count).map(|_| self.nested(depth + 1)).collect()
    }
}

fn table_from(flipped: &Value) -> Option<Table> {
    let Value::Dict(dict) = flipped else { return None };
    let names: Option<Vec<Symbol>> = dict.keys().items().map(|name| name.as_symbol().cloned()).collect();
    Table::new(names?, dict.values().items().collect::<Vec<_>>()).ok()
}

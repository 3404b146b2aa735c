//! Dictionaries and tables.

use std::ops::Range;
use std::sync::Arc;

use super::{Attribute, Symbol, Value};

/// The text is the word that q signals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShapeError {
    /// Keys, values or a column are not a list.
    #[error("type")]
    NotAList,
    #[error("length")]
    Length,
}

/// A keyed table is a dictionary from one table to another.
#[derive(Clone, Debug)]
pub struct Dict {
    keys: Value,
    values: Value,
    sorted: bool,
}

impl Dict {
    pub fn new(keys: Value, values: Value) -> Result<Dict, ShapeError> {
        if ![&keys, &values].into_iter().all(|side| side.is_list() || side.as_table().is_some()) {
            Err(ShapeError::NotAList)
        } else if keys.count() != values.count() {
            Err(ShapeError::Length)
        } else {
            Ok(Dict { keys, values, sorted: false })
        }
    }

    /// Marks it `s#`, a step dictionary, without checking the keys.
    pub fn with_sorted(self, sorted: bool) -> Dict {
        Dict { sorted, ..self }
    }

    pub fn keys(&self) -> &Value {
        &self.keys
    }

    pub fn values(&self) -> &Value {
        &self.values
    }

    pub fn is_sorted(&self) -> bool {
        self.sorted
    }
}

impl PartialEq for Dict {
    fn eq(&self, other: &Self) -> bool {
        self.keys == other.keys && self.values == other.values
    }
}

/// Named columns of one length. Each is a vector or a general list.
#[derive(Clone, Debug)]
pub struct Table {
    attribute: Attribute,
    names: Arc<[Symbol]>,
    columns: Arc<[Value]>,
}

impl Table {
    pub fn new(names: impl Into<Arc<[Symbol]>>, columns: impl Into<Arc<[Value]>>) -> Result<Table, ShapeError> {
        let (names, columns): (Arc<[Symbol]>, Arc<[Value]>) = (names.into(), columns.into());
        if !columns.iter().all(Value::is_list) {
            Err(ShapeError::NotAList)
        } else if names.len() != columns.len() || columns.iter().any(|column| column.count() != columns[0].count()) {
            Err(ShapeError::Length)
        } else {
            Ok(Table { attribute: Attribute::None, names, columns })
        }
    }

    pub fn from_columns(columns: impl IntoIterator<Item = (impl AsRef<[u8]>, Value)>) -> Result<Table, ShapeError> {
        let (names, columns): (Vec<_>, Vec<_>) =
            columns.into_iter().map(|(name, column)| (Symbol::new(name), column)).unzip();
        Table::new(names, columns)
    }

    /// Sets the attribute without checking that it holds.
    pub fn with_attribute(self, attribute: Attribute) -> Table {
        Table { attribute, ..self }
    }

    pub fn attribute(&self) -> Attribute {
        self.attribute
    }

    pub fn names(&self) -> &Arc<[Symbol]> {
        &self.names
    }

    pub fn columns(&self) -> &[Value] {
        &self.columns
    }

    pub fn column(&self, name: impl AsRef<[u8]>) -> Option<&Value> {
        self.names.iter().position(|known| **known == *name.as_ref()).map(|index| &self.columns[index])
    }

    pub fn rows(&self) -> usize {
        self.columns.first().map_or(0, Value::count)
    }

    /// Shares the rows.
    pub fn slice(&self, rows: Range<usize>) -> Table {
        self.map_columns(|column| match column {
            Value::Vector(vector) => vector.slice(rows.clone()).into(),
            Value::List(list) => list.slice(rows.clone()).into(),
            _ => unreachable!("columns are lists"),
        })
    }

    /// The rows at `indices`, which must all be in range.
    pub fn take(&self, indices: impl Iterator<Item = usize> + Clone) -> Table {
        self.map_columns(|column| match column {
            Value::Vector(vector) => vector.take(indices.clone()).into(),
            Value::List(list) => list.take(indices.clone()).into(),
            _ => unreachable!("columns are lists"),
        })
    }

    fn map_columns(&self, change: impl FnMut(&Value) -> Value) -> Table {
        Table {
            attribute: Attribute::None,
            names: self.names.clone(),
            columns: self.columns.iter().map(change).collect(),
        }
    }
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names && self.columns == other.columns
    }
}

//! The values of q. All are cheap to clone: a clone shares its items, and is a snapshot that later appends leave alone.

mod atom;
mod buffer;
mod domain;
mod footprint;
mod function;
mod kind;
mod list;
mod symbol;
mod table;
mod vector;

use std::sync::Arc;

pub use atom::Atom;
pub use buffer::Buffer;
pub use domain::{AllNames, Domain, Name};
pub use footprint::{Extent, held_bytes};
pub use function::{Adverb, Function, Lambda};
pub use kind::{Attribute, Kind};
pub use list::List;
pub use symbol::{Symbol, Symbols};
pub use table::{Dict, ShapeError, Table};
pub use vector::{Data, Vector};

/// Equality is exact, finds nulls equal, and ignores attributes.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Atom(Atom),
    Vector(Vector),
    List(List),
    Dict(Arc<Dict>),
    Table(Table),
    Function(Function),
}

impl Value {
    /// The generic null, `::`.
    pub const NULL: Value = Value::Function(Function::Unary(0));

    pub fn long(value: i64) -> Value {
        Value::Atom(Atom::Long(value))
    }

    pub fn symbol(name: impl AsRef<[u8]>) -> Value {
        Value::Atom(Atom::Symbol(Symbol::new(name)))
    }

    pub fn symbols(names: impl IntoIterator<Item: AsRef<[u8]>>) -> Value {
        Value::Vector(Vector::from(names.into_iter().collect::<Symbols>()))
    }

    /// A char vector.
    pub fn string(text: impl AsRef<[u8]>) -> Value {
        Value::vector(Kind::Char, text.as_ref().to_vec())
    }

    /// Panics unless `items` are what `kind` is stored as.
    pub fn vector(kind: Kind, items: impl Into<Data>) -> Value {
        Value::Vector(Vector::new(kind, items))
    }

    /// A general list, even where the items are atoms of one kind.
    pub fn list(items: impl IntoIterator<Item = Value>) -> Value {
        Value::List(items.into_iter().collect())
    }

    /// A list as q would hold it: atoms of one kind become a vector.
    pub fn from_items(items: Vec<Value>) -> Value {
        let atoms = || items.iter().map_while(Value::as_atom);
        match atoms().next().map(Atom::kind) {
            Some(kind) if atoms().filter(|atom| atom.kind() == kind).count() == items.len() => {
                let mut vector = Vector::empty(kind);
                atoms().for_each(|atom| vector.push(atom));
                Value::Vector(vector)
            }
            _ => Value::List(items.into()),
        }
    }

    pub fn dict(keys: Value, values: Value) -> Result<Value, ShapeError> {
        Ok(Value::Dict(Arc::new(Dict::new(keys, values)?)))
    }

    /// What q's `type` gives.
    pub fn type_code(&self) -> i8 {
        match self {
            Value::Atom(atom) => -(atom.kind() as i8),
            Value::Vector(vector) => vector.kind() as i8,
            Value::List(_) => 0,
            Value::Table(_) => 98,
            Value::Dict(_) => 99,
            Value::Function(function) => function.type_code(),
        }
    }

    /// What q's `count` gives.
    pub fn count(&self) -> usize {
        match self {
            Value::Atom(_) | Value::Function(_) => 1,
            Value::Vector(vector) => vector.len(),
            Value::List(list) => list.len(),
            Value::Dict(dict) => dict.keys().count(),
            Value::Table(table) => table.rows(),
        }
    }

    /// Whether this is a vector or a general list.
    pub fn is_list(&self) -> bool {
        matches!(self, Value::Vector(_) | Value::List(_))
    }

    /// An item of a vector or general list; `None` past the end, and for any other value.
    pub fn item(&self, index: usize) -> Option<Value> {
        match self {
            Value::Vector(vector) if index < vector.len() => Some(Value::Atom(vector.get(index))),
            Value::List(list) if index < list.len() => Some(list.get(index)),
            _ => None,
        }
    }

    /// The items of a vector or general list; none for any other value.
    pub fn items(&self) -> impl Iterator<Item = Value> + '_ {
        (0..).map_while(|index| self.item(index))
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        if let Value::Atom(atom) = self { Some(atom) } else { None }
    }

    pub fn as_vector(&self) -> Option<&Vector> {
        if let Value::Vector(vector) = self { Some(vector) } else { None }
    }

    pub fn as_table(&self) -> Option<&Table> {
        if let Value::Table(table) = self { Some(table) } else { None }
    }

    pub fn as_symbol(&self) -> Option<&Symbol> {
        if let Value::Atom(Atom::Symbol(symbol)) = self { Some(symbol) } else { None }
    }

    /// The text of a char vector, or of the char atom that a one-character string may arrive as.
    pub fn as_text(&self) -> Option<&[u8]> {
        match self {
            Value::Atom(Atom::Char(byte)) => Some(std::slice::from_ref(byte)),
            Value::Vector(vector) if vector.kind() == Kind::Char => vector.data().bytes(),
            _ => None,
        }
    }
}

impl From<Atom> for Value {
    fn from(atom: Atom) -> Self {
        Value::Atom(atom)
    }
}

impl From<Vector> for Value {
    fn from(vector: Vector) -> Self {
        Value::Vector(vector)
    }
}

impl From<List> for Value {
    fn from(list: List) -> Self {
        Value::List(list)
    }
}

impl From<Table> for Value {
    fn from(table: Table) -> Self {
        Value::Table(table)
    }
}

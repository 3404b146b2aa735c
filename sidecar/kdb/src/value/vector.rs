//! Flat vectors of one kind.

use std::ops::Range;

use super::atom::same_float;
use super::{Atom, Attribute, Buffer, Kind, Symbols};

/// How a vector's items are stored. Kinds that share a variant share their kernels.
#[derive(Clone, Debug)]
pub enum Data {
    U8(Buffer<u8>),
    I16(Buffer<i16>),
    I32(Buffer<i32>),
    I64(Buffer<i64>),
    F32(Buffer<f32>),
    F64(Buffer<f64>),
    Guid(Buffer<[u8; 16]>),
    Symbols(Symbols),
}

/// Runs `$fixed` on the buffer of any fixed-width [`Data`], or `$text` on its symbols.
#[macro_export]
macro_rules! match_data {
    ($data:expr, $buffer:pat => $fixed:expr, $symbols:pat => $text:expr $(,)?) => {
        match $data {
            $crate::Data::U8($buffer) => $fixed,
            $crate::Data::I16($buffer) => $fixed,
            $crate::Data::I32($buffer) => $fixed,
            $crate::Data::I64($buffer) => $fixed,
            $crate::Data::F32($buffer) => $fixed,
            $crate::Data::F64($buffer) => $fixed,
            $crate::Data::Guid($buffer) => $fixed,
            $crate::Data::Symbols($symbols) => $text,
        }
    };
}

macro_rules! data_from {
    ($($variant:ident: $item:ty),*) => {$(
        impl From<Buffer<$item>> for Data {
            fn from(items: Buffer<$item>) -> Self {
                Data::$variant(items)
            }
        }

        impl From<Vec<$item>> for Data {
            fn from(items: Vec<$item>) -> Self {
                Data::$variant(items.into())
            }
        }
    )*};
}

data_from!(U8: u8, I16: i16, I32: i32, I64: i64, F32: f32, F64: f64, Guid: [u8; 16]);

impl From<Symbols> for Data {
    fn from(symbols: Symbols) -> Self {
        Data::Symbols(symbols)
    }
}

impl Data {
    /// The items as kdb+ stores them; `None` for symbols.
    pub fn bytes(&self) -> Option<&[u8]> {
        match_data!(self, buffer => Some(bytemuck::cast_slice(buffer)), _ => None)
    }

    fn stores(&self, kind: Kind) -> bool {
        use Kind::*;
        match self {
            Data::U8(_) => matches!(kind, Boolean | Byte | Char),
            Data::I16(_) => kind == Short,
            Data::I32(_) => matches!(kind, Int | Month | Date | Minute | Second | Time),
            Data::I64(_) => matches!(kind, Long | Timestamp | Timespan),
            Data::F32(_) => kind == Real,
            Data::F64(_) => matches!(kind, Float | Datetime),
            Data::Guid(_) => kind == Guid,
            Data::Symbols(_) => kind == Symbol,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Vector {
    kind: Kind,
    attribute: Attribute,
    data: Data,
}

impl Vector {
    /// Panics unless `data` is what `kind` is stored as.
    pub fn new(kind: Kind, data: impl Into<Data>) -> Vector {
        let data = data.into();
        assert!(data.stores(kind), "wrong storage for a {} vector", kind.name());
        Vector { kind, attribute: Attribute::None, data }
    }

    pub fn empty(kind: Kind) -> Vector {
        use Kind::*;
        let data = match kind {
            Boolean | Byte | Char => Data::U8(Buffer::default()),
            Short => Data::I16(Buffer::default()),
            Int | Month | Date | Minute | Second | Time => Data::I32(Buffer::default()),
            Long | Timestamp | Timespan => Data::I64(Buffer::default()),
            Real => Data::F32(Buffer::default()),
            Float | Datetime => Data::F64(Buffer::default()),
            Guid => Data::Guid(Buffer::default()),
            Symbol => Data::Symbols(Symbols::default()),
        };
        Vector::new(kind, data)
    }

    pub fn repeat(atom: &Atom, count: usize) -> Vector {
        let mut one = Vector::empty(atom.kind());
        one.push(atom);
        let data: Data = match_data!(
            &one.data,
            buffer => vec![buffer[0]; count].into(),
            symbols => Symbols::new(vec![0; count], symbols.domain().clone()).into(),
        );
        Vector::new(atom.kind(), data)
    }

    /// Sets the attribute without checking that it holds.
    pub fn with_attribute(self, attribute: Attribute) -> Vector {
        Vector { attribute, ..self }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn attribute(&self) -> Attribute {
        self.attribute
    }

    pub fn data(&self) -> &Data {
        &self.data
    }

    pub fn into_data(self) -> Data {
        self.data
    }

    pub fn len(&self) -> usize {
        match_data!(&self.data, buffer => buffer.len(), symbols => symbols.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, index: usize) -> Atom {
        let bytes =
            match_data!(&self.data, buffer => bytemuck::bytes_of(&buffer[index]), symbols => symbols.get(index));
        Atom::from_bytes(self.kind, bytes)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Atom> + '_ {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Shares the items, and drops the attribute.
    pub fn slice(&self, range: Range<usize>) -> Vector {
        let data: Data =
            match_data!(&self.data, buffer => buffer.slice(range).into(), symbols => symbols.slice(range).into());
        Vector::new(self.kind, data)
    }

    /// The items at `indices`, which must all be in range.
    pub fn take(&self, indices: impl Iterator<Item = usize>) -> Vector {
        fn pick<T: Copy>(items: &[T], indices: impl Iterator<Item = usize>) -> Vec<T> {
            indices.map(|index| items[index]).collect()
        }
        let data: Data = match_data!(
            &self.data,
            buffer => pick(buffer, indices).into(),
            symbols => Symbols::new(pick(symbols.codes(), indices), symbols.domain().clone()).into(),
        );
        Vector::new(self.kind, data)
    }

    /// Panics if the atom is of another kind.
    pub fn push(&mut self, atom: &Atom) {
        assert_eq!(self.kind, atom.kind());
        match_data!(
            self.grow(),
            buffer => buffer.extend_from_bytes(atom.bytes()),
            symbols => symbols.push(atom.bytes()),
        )
    }

    /// Panics if `other` is of another kind.
    pub fn append(&mut self, other: &Vector) {
        assert_eq!(self.kind, other.kind);
        match_data!(
            self.grow(),
            buffer => buffer.extend_from_bytes(other.data.bytes().unwrap_or_default()),
            symbols => if let Data::Symbols(other) = &other.data { symbols.append(other) },
        )
    }

    /// The items, for appending to. Only `g#` is sure to hold afterwards.
    pub(crate) fn grow(&mut self) -> &mut Data {
        if self.attribute != Attribute::Grouped {
            self.attribute = Attribute::None;
        }
        &mut self.data
    }
}

impl From<Symbols> for Vector {
    fn from(symbols: Symbols) -> Self {
        Vector::new(Kind::Symbol, symbols)
    }
}

impl PartialEq for Vector {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.len()) == (other.kind, other.len())
            && match (&self.data, &other.data) {
                (Data::Symbols(left), Data::Symbols(right)) => left == right,
                (Data::F32(left), Data::F32(right)) => {
                    left.iter().zip(&**right).all(|(&left, &right)| same_float(left.into(), right.into()))
                }
                (Data::F64(left), Data::F64(right)) => {
                    left.iter().zip(&**right).all(|(&left, &right)| same_float(left, right))
                }
                (left, right) => left.bytes() == right.bytes(),
            }
    }
}

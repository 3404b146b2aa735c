//! Walks serialised values without building them, checking every length against the bytes present.

use crate::{Attribute, Kind};

/// How deeply values may nest.
pub const MAX_DEPTH: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the value ends early")]
    Truncated,
    #[error("{0} bytes follow the value")]
    Trailing(usize),
    #[error("unknown type {0}")]
    UnknownType(i8),
    #[error("unknown attribute {0}")]
    UnknownAttribute(u8),
    #[error("a negative count")]
    NegativeCount,
    #[error("values nest more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("a malformed {0}")]
    Malformed(&'static str),
    /// The bytes are sound, and hold an error that the peer signalled.
    #[error("{0}")]
    Signal(String),
}

/// What the bytes that open a value say about the rest of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Atom(Kind),
    Vector(Kind, Attribute, usize),
    List(Attribute, usize),
    /// A dictionary of names and columns follows.
    Table(Attribute),
    /// Keys and values follow.
    Dict {
        sorted: bool,
    },
    /// A context name and the source follow.
    Lambda,
    /// The type, and the primitive's number.
    Primitive(i8, u8),
    /// A projection, composition or derived function: the type, and how many values follow.
    Compound(i8, usize),
    /// The error's text follows.
    Signal,
}

#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Reader { rest: bytes }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Fails unless every byte has been read.
    pub fn finish(&self) -> Result<(), DecodeError> {
        if self.rest.is_empty() { Ok(()) } else { Err(DecodeError::Trailing(self.rest.len())) }
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..count).ok_or(DecodeError::Truncated)
    }

    /// A little-endian number, or any other plain item.
    #[inline]
    pub fn fixed<T: bytemuck::Pod>(&mut self) -> Result<T, DecodeError> {
        self.take(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    /// Text up to a NUL, which is read and left out.
    #[inline]
    pub fn name(&mut self) -> Result<&'a [u8], DecodeError> {
        // Names are a few bytes long, so a plain scan beats a vectorised one.
        let len = self.rest.iter().position(|&byte| byte == 0).ok_or(DecodeError::Truncated)?;
        Ok(&self.take(len + 1)?[..len])
    }

    #[inline]
    pub fn shape(&mut self) -> Result<Shape, DecodeError> {
        let code: i8 = self.fixed()?;
        let kind = || Kind::from_code(code.unsigned_abs()).ok_or(DecodeError::UnknownType(code));
        Ok(match code {
            -19..=-1 => Shape::Atom(kind()?),
            0 => Shape::List(self.attribute()?, self.count()?),
            1..=19 => Shape::Vector(kind()?, self.attribute()?, self.count()?),
            98 => Shape::Table(self.attribute()?),
            99 | 127 => Shape::Dict { sorted: code == 127 },
            100 => Shape::Lambda,
            101..=103 => Shape::Primitive(code, self.fixed()?),
            104 | 105 => Shape::Compound(code, self.count()?),
            106..=111 => Shape::Compound(code, 1),
            -128 => Shape::Signal,
            _ => return Err(DecodeError::UnknownType(code)),
        })
    }

    /// The bytes of `count` items. Symbols keep their NULs.
    #[inline]
    pub fn items(&mut self, kind: Kind, count: usize) -> Result<&'a [u8], DecodeError> {
        let len = match kind.width() {
            Some(width) => count.checked_mul(width),
            None => names_len(self.rest, count),
        };
        self.take(len.ok_or(DecodeError::Truncated)?)
    }

    /// The bytes of one whole value.
    pub fn skip(&mut self) -> Result<&'a [u8], DecodeError> {
        let start = self.rest;
        let mut owed = 1usize;
        while owed > 0 {
            let shape = self.shape()?;
            owed = (owed - 1).saturating_add(self.skip_contents(shape)?.1);
        }
        Ok(&start[..start.len() - self.rest.len()])
    }

    /// Reads what `shape` holds directly. Returns those bytes, and how many values nested in it follow.
    pub(super) fn skip_contents(&mut self, shape: Shape) -> Result<(&'a [u8], usize), DecodeError> {
        Ok(match shape {
            Shape::Atom(kind) => (self.items(kind, 1)?, 0),
            Shape::Vector(kind, _, count) => (self.items(kind, count)?, 0),
            Shape::List(_, count) | Shape::Compound(_, count) => (&[], count),
            Shape::Table(_) => (&[], 1),
            Shape::Dict { .. } => (&[], 2),
            Shape::Lambda => (self.name()?, 1),
            Shape::Primitive(..) => (&[], 0),
            Shape::Signal => (self.name()?, 0),
        })
    }

    #[inline]
    fn attribute(&mut self) -> Result<Attribute, DecodeError> {
        let code = self.fixed()?;
        Attribute::from_code(code).ok_or(DecodeError::UnknownAttribute(code))
    }

    /// Every item takes at least a byte, so a count beyond the bytes left is refused before anything is sized by it.
    #[inline]
    fn count(&mut self) -> Result<usize, DecodeError> {
        let count = usize::try_from(self.fixed::<i32>()?).map_err(|_| DecodeError::NegativeCount)?;
        if count <= self.rest.len() { Ok(count) } else { Err(DecodeError::Truncated) }
    }
}

/// The length of the first `count` NUL-ended names.
#[inline]
fn names_len(bytes: &[u8], mut count: usize) -> Option<usize> {
    const BLOCK: usize = 32;
    let mut len = 0;
    // A block cannot hold the last name while more names are owed than it has bytes, so it need only be counted.
    while count > BLOCK {
        let block = bytes.get(len..len + BLOCK)?;
        count -= usize::from(block.iter().map(|&byte| u8::from(byte == 0)).sum::<u8>());
        len += BLOCK;
    }
    while count > 0 {
        count -= usize::from(*bytes.get(len)? == 0);
        len += 1;
    }
    Some(len)
}

//! The tickerplant log: kdb+'s own file, and our side file beside it.

mod reader;
pub mod side;

pub use reader::{LogError, LogReader};

use crate::ipc::{DecodeError, Reader, Shape, put_list_header, put_symbol};
use crate::{Attribute, Kind};

/// Opens a log. kdb+ leaves the count in its last four bytes at zero, and so do we.
pub const HEADER: [u8; 8] = [0xff, 1, 0, 0, 0, 0, 0, 0];

/// Opens the message ``(`upd;`table;data)``. The data must follow.
pub fn put_update_header(out: &mut Vec<u8>, table: &[u8]) {
    put_list_header(out, None, 3);
    put_symbol(out, b"upd");
    put_symbol(out, table);
}

/// A message as our tickerplants log it: ``(`upd;`table;columns)``.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    pub table: &'a [u8],
    pub width: usize,
    /// Stands at the first of `width` columns.
    pub columns: Reader<'a>,
}

impl<'a> Update<'a> {
    #[inline]
    pub fn parse(message: &'a [u8]) -> Result<Update<'a>, DecodeError> {
        const SYMBOL: Shape = Shape::Atom(Kind::Symbol);
        let mut reader = Reader::new(message);
        if reader.shape()? == Shape::List(Attribute::None, 3)
            && reader.shape()? == SYMBOL
            && reader.name()? == b"upd"
            && reader.shape()? == SYMBOL
            && let (table, Shape::List(_, width)) = (reader.name()?, reader.shape()?)
        {
            return Ok(Update { table, width, columns: reader });
        }
        Err(DecodeError::Malformed("log message"))
    }

    /// Each row's `sym`, the second column.
    pub fn syms(mut self) -> Result<impl Iterator<Item = &'a [u8]>, DecodeError> {
        self.columns.skip()?;
        let Shape::Vector(Kind::Symbol, _, rows) = self.columns.shape()? else {
            return Err(DecodeError::Malformed("sym column"));
        };
        let mut names = Reader::new(self.columns.items(Kind::Symbol, rows)?);
        Ok(std::iter::from_fn(move || names.name().ok()))
    }
}

//! Values as text, the way the q console writes them; and in `plain`, `json` and `csv`, for programs outside q.

mod atom;
mod console;
pub mod csv;
pub mod json;
mod line;
pub mod plain;

use tickstack_kdb::{Atom, Value};

pub(crate) use self::atom::{atom_bytes, precision, set_precision};
pub(crate) use self::console::console_bytes;
pub(crate) use self::line::line_bytes;

/// The size of a console, as `\c` gives it. What does not fit ends in `..`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub rows: usize,
    pub columns: usize,
}

impl Size {
    /// q's default.
    pub const CONSOLE: Size = Size { rows: 25, columns: 80 };
    /// Shows every row in full.
    pub const UNLIMITED: Size = Size { rows: usize::MAX, columns: usize::MAX };
}

/// Inside a request the budget can run out, and then the error is the text.
fn lossy(text: crate::Result<Vec<u8>>) -> String {
    text.map_or_else(|error| format!("'{error}"), |text| String::from_utf8_lossy(&text).into_owned())
}

/// What the console prints, each line ending in a newline; nothing for `::`.
pub fn console(value: &Value, size: Size) -> String {
    lossy(console_bytes(value, size))
}

/// One line, as `.Q.s1` gives, however long.
pub fn line(value: &Value) -> String {
    lossy(line_bytes(value))
}

/// The same, but it stops soon after `width` bytes.
pub fn line_within(value: &Value, width: usize) -> String {
    lossy(line::line_within(value, width))
}

/// Within `work`, a float has as many digits as it takes to read back as itself.
pub fn exactly<T>(work: impl FnOnce() -> T) -> T {
    let outer = precision();
    set_precision(atom::EXACT);
    let done = work();
    set_precision(outer);
    done
}

/// What `string` gives: no suffix, no backtick, and nothing for a null.
pub fn atom(atom: &Atom) -> String {
    lossy(Ok(atom_bytes(atom)))
}

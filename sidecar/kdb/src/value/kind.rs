//! The types of q's atoms and vectors.

/// The discriminant is kdb+'s type number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Kind {
    Boolean = 1,
    Guid = 2,
    Byte = 4,
    Short = 5,
    Int = 6,
    Long = 7,
    Real = 8,
    Float = 9,
    Char = 10,
    Symbol = 11,
    Timestamp = 12,
    Month = 13,
    Date = 14,
    Datetime = 15,
    Timespan = 16,
    Minute = 17,
    Second = 18,
    Time = 19,
}

impl Kind {
    pub const ALL: [Kind; 18] = {
        use Kind::*;
        [
            Boolean, Guid, Byte, Short, Int, Long, Real, Float, Char, Symbol, Timestamp, Month, Date, Datetime,
            Timespan, Minute, Second, Time,
        ]
    };

    #[inline]
    pub fn from_code(code: u8) -> Option<Kind> {
        match code {
            1 | 2 => Some(Kind::ALL[usize::from(code) - 1]),
            4..=19 => Some(Kind::ALL[usize::from(code) - 2]),
            _ => None,
        }
    }

    /// The letter that `meta` shows.
    pub fn letter(self) -> u8 {
        b" bg xhijefcspmdznuvt"[self as usize]
    }

    pub fn name(self) -> &'static str {
        const NAMES: [&str; 20] = [
            "",
            "boolean",
            "guid",
            "",
            "byte",
            "short",
            "int",
            "long",
            "real",
            "float",
            "char",
            "symbol",
            "timestamp",
            "month",
            "date",
            "datetime",
            "timespan",
            "minute",
            "second",
            "time",
        ];
        NAMES[self as usize]
    }

    /// Bytes an item; `None` for symbols, which travel as text.
    #[inline]
    pub fn width(self) -> Option<usize> {
        use Kind::*;
        match self {
            Boolean | Byte | Char => Some(1),
            Short => Some(2),
            Int | Real | Month | Date | Minute | Second | Time => Some(4),
            Long | Float | Timestamp | Datetime | Timespan => Some(8),
            Guid => Some(16),
            Symbol => None,
        }
    }
}

/// The discriminant is the attribute byte of IPC and of files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Attribute {
    #[default]
    None = 0,
    Sorted = 1,
    Unique = 2,
    Parted = 3,
    Grouped = 4,
}

impl Attribute {
    pub fn from_code(code: u8) -> Option<Attribute> {
        use Attribute::{Grouped, Parted, Sorted, Unique};
        [Attribute::None, Sorted, Unique, Parted, Grouped].get(usize::from(code)).copied()
    }

    /// The symbol that `attr` gives.
    pub fn name(self) -> &'static str {
        ["", "s", "u", "p", "g"][self as usize]
    }
}

//! Single items.

use super::{Kind, Symbol};

/// An integer's null is its lowest value, and a float's is NaN. Time counts from 2000.01.01.
#[derive(Clone, Debug)]
pub enum Atom {
    Boolean(bool),
    Guid([u8; 16]),
    Byte(u8),
    Short(i16),
    Int(i32),
    Long(i64),
    Real(f32),
    Float(f64),
    Char(u8),
    Symbol(Symbol),
    Timestamp(i64),
    Month(i32),
    Date(i32),
    Datetime(f64),
    Timespan(i64),
    Minute(i32),
    Second(i32),
    Time(i32),
}

impl Atom {
    pub fn kind(&self) -> Kind {
        match self {
            Atom::Boolean(_) => Kind::Boolean,
            Atom::Guid(_) => Kind::Guid,
            Atom::Byte(_) => Kind::Byte,
            Atom::Short(_) => Kind::Short,
            Atom::Int(_) => Kind::Int,
            Atom::Long(_) => Kind::Long,
            Atom::Real(_) => Kind::Real,
            Atom::Float(_) => Kind::Float,
            Atom::Char(_) => Kind::Char,
            Atom::Symbol(_) => Kind::Symbol,
            Atom::Timestamp(_) => Kind::Timestamp,
            Atom::Month(_) => Kind::Month,
            Atom::Date(_) => Kind::Date,
            Atom::Datetime(_) => Kind::Datetime,
            Atom::Timespan(_) => Kind::Timespan,
            Atom::Minute(_) => Kind::Minute,
            Atom::Second(_) => Kind::Second,
            Atom::Time(_) => Kind::Time,
        }
    }

    /// Booleans and bytes have no null; q fills them with zero.
    pub fn null(kind: Kind) -> Atom {
        use Kind::*;
        match kind {
            Boolean | Byte => Atom::from_bytes(kind, &[0]),
            Guid => Atom::Guid([0; 16]),
            Short => Atom::Short(i16::MIN),
            Int | Month | Date | Minute | Second | Time => Atom::from_bytes(kind, &i32::MIN.to_le_bytes()),
            Long | Timestamp | Timespan => Atom::from_bytes(kind, &i64::MIN.to_le_bytes()),
            Real => Atom::Real(f32::NAN),
            Float | Datetime => Atom::from_bytes(kind, &f64::NAN.to_le_bytes()),
            Char => Atom::Char(b' '),
            Symbol => Atom::Symbol(Default::default()),
        }
    }

    /// The inverse of [`Atom::bytes`]. Panics unless `bytes` has the kind's width.
    pub fn from_bytes(kind: Kind, bytes: &[u8]) -> Atom {
        use bytemuck::pod_read_unaligned as read;
        match kind {
            Kind::Boolean => Atom::Boolean(read::<u8>(bytes) != 0),
            Kind::Guid => Atom::Guid(read(bytes)),
            Kind::Byte => Atom::Byte(read(bytes)),
            Kind::Short => Atom::Short(read(bytes)),
            Kind::Int => Atom::Int(read(bytes)),
            Kind::Long => Atom::Long(read(bytes)),
            Kind::Real => Atom::Real(read(bytes)),
            Kind::Float => Atom::Float(read(bytes)),
            Kind::Char => Atom::Char(read(bytes)),
            Kind::Symbol => Atom::Symbol(Symbol::new(bytes)),
            Kind::Timestamp => Atom::Timestamp(read(bytes)),
            Kind::Month => Atom::Month(read(bytes)),
            Kind::Date => Atom::Date(read(bytes)),
            Kind::Datetime => Atom::Datetime(read(bytes)),
            Kind::Timespan => Atom::Timespan(read(bytes)),
            Kind::Minute => Atom::Minute(read(bytes)),
            Kind::Second => Atom::Second(read(bytes)),
            Kind::Time => Atom::Time(read(bytes)),
        }
    }

    /// The item as kdb+ stores it; for a symbol, its name.
    pub fn bytes(&self) -> &[u8] {
        use bytemuck::bytes_of;
        match self {
            Atom::Boolean(item) => bytes_of(item),
            Atom::Guid(item) => item,
            Atom::Byte(item) | Atom::Char(item) => bytes_of(item),
            Atom::Short(item) => bytes_of(item),
            Atom::Int(item) | Atom::Month(item) | Atom::Date(item) => bytes_of(item),
            Atom::Minute(item) | Atom::Second(item) | Atom::Time(item) => bytes_of(item),
            Atom::Long(item) | Atom::Timestamp(item) | Atom::Timespan(item) => bytes_of(item),
            Atom::Real(item) => bytes_of(item),
            Atom::Float(item) | Atom::Datetime(item) => bytes_of(item),
            Atom::Symbol(name) => name,
        }
    }

    /// The value of a byte, short, int or long, with a null widened to the long null.
    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Atom::Short(i16::MIN) | Atom::Int(i32::MIN) => Some(i64::MIN),
            Atom::Byte(item) => Some(item.into()),
            Atom::Short(item) => Some(item.into()),
            Atom::Int(item) => Some(item.into()),
            Atom::Long(item) => Some(item),
            _ => None,
        }
    }
}

impl PartialEq for Atom {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Atom::Real(left), Atom::Real(right)) => same_float((*left).into(), (*right).into()),
            (Atom::Float(left), Atom::Float(right)) | (Atom::Datetime(left), Atom::Datetime(right)) => {
                same_float(*left, *right)
            }
            _ => self.kind() == other.kind() && self.bytes() == other.bytes(),
        }
    }
}

/// Every NaN is the one null.
pub(super) fn same_float(left: f64, right: f64) -> bool {
    left == right || left.is_nan() && right.is_nan()
}

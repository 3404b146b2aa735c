//! The storage types, and one view of an atom or vector as items of any of them.

use std::borrow::Cow;

use bytemuck::Pod;
use tickstack_kdb::{Atom, Data, Kind, Value, Vector};

use super::simd::vectorised;
use crate::budget::reserve;
use crate::{Result, fail};

/// A storage type. Conversions and arithmetic keep nulls null.
pub trait Num: Pod + PartialOrd + Default + Send + Sync {
    const NULL: Self;
    const INFINITY: Self;
    const NEG_INFINITY: Self;
    const FLOAT: bool;

    fn is_null(self) -> bool;
    /// Floats round to the nearest.
    fn to_i64(self) -> i64;
    fn to_f64(self) -> f64;
    /// What does not fit becomes an infinity.
    fn from_i64(value: i64) -> Self;
    fn from_f64(value: f64) -> Self;
    fn plus(self, other: Self) -> Self;
    /// The machine's own addition, for running totals that may pass through the null's bits.
    fn plus_ignoring_null(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// An integer that sorts as the item does, and is equal only for equal items.
    fn ordinal(self) -> i64;
    fn slice(data: &Data) -> Option<&[Self]>;
    fn data(items: Vec<Self>) -> Data;

    #[inline]
    fn convert<U: Num>(self) -> U {
        if Self::FLOAT { U::from_f64(self.to_f64()) } else { U::from_i64(self.to_i64()) }
    }

    /// Exact, with null below everything.
    #[inline]
    fn below(self, other: Self) -> bool {
        self < other || Self::FLOAT && self.is_null() && !other.is_null()
    }

    #[inline]
    fn or(self, fallback: Self) -> Self {
        if self.is_null() { fallback } else { self }
    }
}

macro_rules! storage {
    ($variant:ident) => {
        #[inline]
        fn slice(data: &Data) -> Option<&[Self]> {
            if let Data::$variant(items) = data { Some(items) } else { None }
        }

        fn data(items: Vec<Self>) -> Data {
            items.into()
        }
    };
}

macro_rules! integer {
    ($type:ty, $variant:ident, $has_null:literal, $lowest:expr, $narrow:expr) => {
        impl Num for $type {
            const NULL: Self = <$type>::MIN;
            const INFINITY: Self = <$type>::MAX;
            const NEG_INFINITY: Self = $lowest;
            const FLOAT: bool = false;

            #[inline]
            fn is_null(self) -> bool {
                $has_null && self == Self::NULL
            }

            #[inline]
            fn to_i64(self) -> i64 {
                if self.is_null() { i64::MIN } else { i64::from(self) }
            }

            #[inline]
            fn to_f64(self) -> f64 {
                if self.is_null() { f64::NAN } else { self as f64 }
            }

            #[inline]
            fn from_i64(value: i64) -> Self {
                if value == i64::MIN { Self::NULL } else { $narrow(value) }
            }

            #[inline]
            fn from_f64(value: f64) -> Self {
                if value.is_nan() { Self::NULL } else { $narrow((value.round() as i64).max(-i64::MAX)) }
            }

            #[inline]
            fn plus(self, other: Self) -> Self {
                if self.is_null() | other.is_null() { Self::NULL } else { self.wrapping_add(other) }
            }

            #[inline]
            fn plus_ignoring_null(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline]
            fn minus(self, other: Self) -> Self {
                if self.is_null() | other.is_null() { Self::NULL } else { self.wrapping_sub(other) }
            }

            #[inline]
            fn times(self, other: Self) -> Self {
                if self.is_null() | other.is_null() { Self::NULL } else { self.wrapping_mul(other) }
            }

            #[inline]
            fn ordinal(self) -> i64 {
                self.to_i64()
            }

            storage!($variant);
        }
    };
}

integer!(u8, U8, false, 0, |value| i32::from_i64(value) as u8);
integer!(i16, I16, true, -i16::MAX, |value: i64| value.clamp(-0x7fff, 0x7fff) as i16);
integer!(i32, I32, true, -i32::MAX, |value: i64| value.clamp(-0x7fff_ffff, 0x7fff_ffff) as i32);
integer!(i64, I64, true, -i64::MAX, std::convert::identity);

macro_rules! float {
    ($type:ty, $variant:ident) => {
        impl Num for $type {
            const NULL: Self = <$type>::NAN;
            const INFINITY: Self = <$type>::INFINITY;
            const NEG_INFINITY: Self = <$type>::NEG_INFINITY;
            const FLOAT: bool = true;

            #[inline]
            fn is_null(self) -> bool {
                self.is_nan()
            }

            #[inline]
            fn to_i64(self) -> i64 {
                i64::from_f64(self.into())
            }

            #[inline]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline]
            fn from_i64(value: i64) -> Self {
                value.to_f64() as Self
            }

            #[inline]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline]
            fn plus_ignoring_null(self, other: Self) -> Self {
                self + other
            }

            #[inline]
            fn minus(self, other: Self) -> Self {
                self - other
            }

            #[inline]
            fn times(self, other: Self) -> Self {
                self * other
            }

            #[inline]
            fn ordinal(self) -> i64 {
                // Adding zero turns -0.0 into 0.0.
                let bits = (f64::from(self) + 0.0).to_bits() as i64;
                if self.is_nan() { i64::MIN } else { bits ^ ((bits >> 63) & i64::MAX) }
            }

            storage!($variant);
        }
    };
}

float!(f32, F32);
float!(f64, F64);

/// Runs `$body` with `$T` as the storage type of `$kind`, or `$other` for symbols and GUIDs.
#[macro_export]
macro_rules! with_storage {
    ($kind:expr, $T:ident => $body:expr, _ => $other:expr $(,)?) => {{
        use tickstack_kdb::Kind as K;
        match $kind {
            K::Boolean | K::Byte | K::Char => $crate::with_storage!($T = u8, $body),
            K::Short => $crate::with_storage!($T = i16, $body),
            K::Int | K::Month | K::Date | K::Minute | K::Second | K::Time => $crate::with_storage!($T = i32, $body),
            K::Long | K::Timestamp | K::Timespan => $crate::with_storage!($T = i64, $body),
            K::Real => $crate::with_storage!($T = f32, $body),
            K::Float | K::Datetime => $crate::with_storage!($T = f64, $body),
            K::Symbol | K::Guid => $other,
        }
    }};
    ($T:ident = $type:ty, $body:expr) => {{
        type $T = $type;
        $body
    }};
}

/// The items of an atom or a vector.
pub enum Items<'a, T: Num> {
    One(T),
    Many(Cow<'a, [T]>),
}

impl<'a, T: Num> Items<'a, T> {
    /// The underlying numbers of `value`, borrowed if they are stored as `T`, else converted.
    pub fn of(value: &'a Value) -> Result<Self> {
        match value {
            Value::Atom(atom) => with_storage!(
                atom.kind(),
                S => Ok(Items::One(bytemuck::pod_read_unaligned::<S>(atom.bytes()).convert())),
                _ => fail("type"),
            ),
            Value::Vector(vector) => match T::slice(vector.data()) {
                Some(items) => Ok(Items::Many(items.into())),
                None => with_storage!(
                    vector.kind(),
                    S => Items::Many(S::slice(vector.data()).unwrap_or_default().into()).map(S::convert),
                    _ => fail("type"),
                ),
            },
            _ => fail("type"),
        }
    }

    /// An atom is a slice of one.
    pub fn as_slice(&self) -> &[T] {
        match self {
            Items::One(item) => std::slice::from_ref(item),
            Items::Many(items) => items,
        }
    }

    /// `change` sees the items in order.
    #[inline]
    pub fn map<U: Num>(&self, mut change: impl FnMut(T) -> U) -> Result<Items<'static, U>> {
        Ok(match self {
            Items::One(item) => Items::One(change(*item)),
            Items::Many(items) => {
                reserve(items.len(), size_of::<U>())?;
                Items::Many(fill(items, items, move |item, _| change(item)).into())
            }
        })
    }

    /// Pairs the items, repeating an atom.
    #[inline]
    pub fn zip<S: Num, U: Num>(&self, other: &Items<S>, mut pair: impl FnMut(T, S) -> U) -> Result<Items<'static, U>> {
        match (self, other) {
            (_, &Items::One(right)) => self.map(move |left| pair(left, right)),
            (&Items::One(left), _) => other.map(move |right| pair(left, right)),
            (Items::Many(left), Items::Many(right)) if left.len() == right.len() => {
                reserve(left.len(), size_of::<U>())?;
                Ok(Items::Many(fill(left, right, pair).into()))
            }
            _ => fail("length"),
        }
    }

    /// `kind` must be stored as `T`.
    pub fn into_value(self, kind: Kind) -> Value {
        match self {
            Items::One(item) => atom(kind, item),
            Items::Many(items) => Vector::new(kind, T::data(items.into_owned())).into(),
        }
    }
}

#[inline]
fn fill<T: Num, S: Num, U: Num>(left: &[T], right: &[S], mut pair: impl FnMut(T, S) -> U) -> Vec<U> {
    let mut results = vec![U::default(); left.len()];
    let slots = &mut results[..];
    vectorised(
        #[inline(always)]
        move || {
            for ((slot, &left), &right) in slots.iter_mut().zip(left).zip(right) {
                *slot = pair(left, right);
            }
        },
    );
    results
}

/// `kind` must be stored as `T`.
#[inline]
pub fn atom<T: Num>(kind: Kind, item: T) -> Value {
    Atom::from_bytes(kind, bytemuck::bytes_of(&item)).into()
}

/// Applies `change` to the underlying numbers, giving a value of `kind`.
#[inline]
pub fn map<T: Num, U: Num>(x: &Value, kind: Kind, change: impl FnMut(T) -> U) -> Result<Value> {
    Ok(Items::of(x)?.map(change)?.into_value(kind))
}

/// Applies `pair` to the underlying numbers, giving a value of `kind`.
#[inline]
pub fn zip<T: Num, U: Num>(x: &Value, y: &Value, kind: Kind, pair: impl FnMut(T, T) -> U) -> Result<Value> {
    Ok(Items::of(x)?.zip(&Items::of(y)?, pair)?.into_value(kind))
}

/// The underlying numbers of `x`, as another kind.
pub fn retype(x: &Value, kind: Kind) -> Result<Value> {
    match x {
        _ if kind_of(x)? == kind => Ok(x.clone()),
        _ if kind == Kind::Boolean => map(x, kind, |item: f64| u8::from(item != 0.0)),
        _ => with_storage!(kind, T => Ok(Items::<T>::of(x)?.into_value(kind)), _ => fail("type")),
    }
}

/// The kind of an atom or vector.
#[inline]
pub fn simple_kind(value: &Value) -> Option<Kind> {
    match value {
        Value::Atom(atom) => Some(atom.kind()),
        Value::Vector(vector) => Some(vector.kind()),
        _ => None,
    }
}

/// The same, where anything else is an error.
#[inline]
pub fn kind_of(value: &Value) -> Result<Kind> {
    simple_kind(value).map_or_else(|| fail("type"), Ok)
}

pub fn is_integer(kind: Kind) -> bool {
    matches!(kind, Kind::Boolean | Kind::Byte | Kind::Short | Kind::Int | Kind::Long)
}

pub fn is_float(kind: Kind) -> bool {
    matches!(kind, Kind::Real | Kind::Float | Kind::Datetime)
}

/// The value of an atom from boolean to long.
pub fn integer(value: &Value) -> Result<i64> {
    match value {
        Value::Atom(Atom::Boolean(flag)) => Ok((*flag).into()),
        _ => value.as_atom().and_then(Atom::as_integer).map_or_else(|| fail("type"), Ok),
    }
}

/// An integer atom that is not negative.
pub fn natural(value: &Value) -> Result<usize> {
    usize::try_from(integer(value)?).or_else(|_| fail("domain"))
}

/// The items of an atom or vector from boolean to long, or of the empty list.
pub fn integers(value: &Value) -> Result<Items<'_, i64>> {
    match value {
        Value::List(list) if list.is_empty() => Ok(Items::Many(Cow::default())),
        _ if is_integer(kind_of(value)?) => Items::of(value),
        _ => fail("type"),
    }
}

pub fn boolean(flag: bool) -> Value {
    Atom::Boolean(flag).into()
}

pub fn float(value: f64) -> Value {
    Atom::Float(value).into()
}

pub fn longs(items: Vec<i64>) -> Value {
    Value::vector(Kind::Long, items)
}

pub fn booleans(flags: impl IntoIterator<Item = bool>) -> Value {
    Value::vector(Kind::Boolean, flags.into_iter().map(u8::from).collect::<Vec<_>>())
}

//! Atomic functions of one argument.

use tickstack_kdb::{Data, Kind, Value};

use super::atomic;
use super::num::{self, Num, booleans, is_float, kind_of};
use crate::{Result, fail, with_storage};

/// Applies a function that gives floats, such as `sqrt`.
pub fn on_floats(x: &Value, change: impl Fn(f64) -> f64) -> Result<Value> {
    atomic::unary(x, &|x| num::map(x, Kind::Float, &change))
}

/// Booleans, bytes and chars have no sign, so they become ints.
fn signed(x: &Value) -> Result<Kind> {
    kind_of(x).map(|kind| if kind.width() == Some(1) { Kind::Int } else { kind })
}

pub fn neg(x: &Value) -> Result<Value> {
    atomic::unary(x, &|x| {
        let kind = signed(x)?;
        with_storage!(kind, T => num::map(x, kind, |item: T| T::default().minus(item)), _ => fail("type"))
    })
}

pub fn abs(x: &Value) -> Result<Value> {
    fn magnitude<T: Num>(item: T) -> T {
        if item < T::default() { T::default().minus(item) } else { item }
    }
    atomic::unary(x, &|x| {
        let kind = signed(x)?;
        with_storage!(kind, T => num::map(x, kind, magnitude::<T>), _ => fail("type"))
    })
}

pub fn signum(x: &Value) -> Result<Value> {
    atomic::unary(x, &|x| num::map(x, Kind::Int, |item: f64| i32::from(item > 0.0) - i32::from(item.below(0.0))))
}

pub fn floor(x: &Value) -> Result<Value> {
    atomic::unary(x, &|x| match kind_of(x)? {
        Kind::Real | Kind::Float => num::map(x, Kind::Long, |item: f64| i64::from_f64(item.floor())),
        Kind::Short | Kind::Int | Kind::Long => Ok(x.clone()),
        Kind::Char | Kind::Symbol => super::text::lower(x),
        _ => fail("type"),
    })
}

pub fn ceiling(x: &Value) -> Result<Value> {
    neg(&floor(&neg(x)?)?)
}

pub fn not(x: &Value) -> Result<Value> {
    atomic::unary(x, &|x| {
        with_storage!(
            kind_of(x)?,
            T => num::map(x, Kind::Boolean, |item: T| u8::from(item == T::default())),
            _ => fail("type"),
        )
    })
}

pub fn null(x: &Value) -> Result<Value> {
    atomic::unary(x, &|x| match x {
        Value::Atom(atom) if !is_float(atom.kind()) => {
            let has_null = !matches!(atom.kind(), Kind::Boolean | Kind::Byte);
            Ok(num::boolean(has_null && *atom == tickstack_kdb::Atom::null(atom.kind())))
        }
        Value::Function(_) => Ok(num::boolean(super::list::is_generic_null(x))),
        Value::Vector(vector) if let Data::Symbols(symbols) = vector.data() => {
            let null = symbols.domain().find(b"");
            Ok(booleans(symbols.codes().iter().map(|&code| Some(code) == null)))
        }
        Value::Vector(vector) if let Data::Guid(guids) = vector.data() => {
            Ok(booleans(guids.iter().map(|guid| *guid == [0; 16])))
        }
        _ if kind_of(x)? == Kind::Char => num::map(x, Kind::Boolean, |item: u8| u8::from(item == b' ')),
        _ => with_storage!(
            kind_of(x)?,
            T => num::map(x, Kind::Boolean, |item: T| u8::from(item.is_null())),
            _ => fail("type"),
        ),
    })
}

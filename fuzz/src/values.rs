//! Random values of every type and shape.

use std::sync::Arc;

use fastrand::Rng;
use tickstack_kdb::{Adverb, Atom, Attribute, Function, Kind, Lambda, Symbol, Table, Value, Vector};

use crate::pick;

pub fn atom(random: &mut Rng, kind: Kind) -> Atom {
    let Some(width) = kind.width() else {
        return Atom::Symbol(Symbol::new(pick(random, &[&b""[..], b"a", b"b", b"t", b"IBM", b"\xff"])));
    };
    match random.u8(..8) {
        0 => Atom::null(kind),
        1 => Atom::from_bytes(kind, &random.u128(..).to_le_bytes()[..width]),
        2 => Atom::from_bytes(kind, &(u128::MAX >> (129 - 8 * width)).to_le_bytes()[..width]),
        _ => Atom::from_bytes(kind, &random.u128(..4).to_le_bytes()[..width]),
    }
}

pub fn vector(random: &mut Rng, kind: Kind, count: usize) -> Vector {
    let mut vector = Vector::empty(kind);
    (0..count).for_each(|_| vector.push(&atom(random, kind)));
    vector
}

/// A vector of `kind` in each row.
pub fn nested(random: &mut Rng, kind: Kind, rows: usize) -> Value {
    Value::list((0..rows).map(|_| {
        let count = pick(random, &[0, 1, 2, 2, 3, 20]);
        vector(random, kind, count).into()
    }))
}

/// Its attributes need not hold, since a peer may claim any.
pub fn value(random: &mut Rng, depth: usize) -> Value {
    let count = pick(random, &[0, 1, 2, 3, 3, 33]);
    let any_kind = pick(random, &Kind::ALL);
    let kind = pick(random, &[Kind::Long, Kind::Symbol, any_kind, any_kind]);
    let mut side = || list(random, count, depth.saturating_sub(1));
    let (left, right) = (side(), side());
    match random.u8(..if depth == 0 { 4 } else { 10 }) {
        0 | 1 => atom(random, kind).into(),
        2 | 3 => vector(random, kind, count).with_attribute(attribute(random)).into(),
        4 => left,
        5 => Value::dict(left, right).unwrap(),
        6 => Table::from_columns([("a", left), ("b", right)]).unwrap().with_attribute(attribute(random)).into(),
        7 => {
            let table = |name, column| Value::from(Table::from_columns([(name, column)]).unwrap());
            Value::dict(table("a", left), table("b", right)).unwrap()
        }
        _ => function(random, depth - 1),
    }
}

fn attribute(random: &mut Rng) -> Attribute {
    Attribute::from_code(random.u8(..10)).unwrap_or(Attribute::None)
}

fn list(random: &mut Rng, count: usize, depth: usize) -> Value {
    let kind = pick(random, &Kind::ALL);
    match random.u8(..4) {
        0 if count < 4 && depth > 0 => Value::list((0..count).map(|_| value(random, depth - 1))),
        1 => nested(random, kind, count),
        _ => vector(random, kind, count).with_attribute(attribute(random)).into(),
    }
}

pub fn function(random: &mut Rng, depth: usize) -> Value {
    Value::Function(match random.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => Function::Unary(random.u8(..48)),
        1 => Function::Binary(random.u8(..40)),
        2 => Function::Iterator(random.u8(..6)),
        3 => Function::Lambda(Arc::new(Lambda::new(Symbol::default(), b"{x,y}".to_vec()))),
        4 => Function::Projection([function(random, depth - 1), value(random, depth - 1)].into()),
        5 => Function::Composition([function(random, depth - 1), function(random, depth - 1)].into()),
        _ => Function::Derived(pick(random, &Adverb::ALL), Arc::new(function(random, depth - 1))),
    })
}

//! What values cost, so that an evaluator can keep to a budget without walking them.

use std::cell::Cell;

use super::{Atom, Function, Value};

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
}

/// Heap bytes of the values this thread has made, less those it has dropped. Only differences mean anything.
pub fn held_bytes() -> isize {
    HELD.get()
}

/// Counts towards [`held_bytes`] while it lives.
#[derive(Default)]
pub(super) struct Held(usize);

impl Held {
    #[inline]
    pub fn new(bytes: usize) -> Held {
        let mut held = Held(0);
        held.set(bytes);
        held
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        HELD.set(HELD.get().wrapping_add(bytes.wrapping_sub(self.0) as isize));
        self.0 = bytes;
    }
}

impl Clone for Held {
    fn clone(&self) -> Self {
        Held::new(self.0)
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Heap bytes of a value that no [`Held`] of its own covers. The list that holds it counts them.
#[inline]
pub(super) fn loose_bytes(value: &Value) -> usize {
    let within = |parts: &[Value]| size_of_val(parts) + parts.iter().map(loose_bytes).sum::<usize>();
    match value {
        Value::Atom(Atom::Symbol(name)) => name.len(),
        Value::Dict(dict) => size_of_val(&**dict) + loose_bytes(dict.keys()) + loose_bytes(dict.values()),
        Value::Table(table) => size_of_val(table.columns()),
        Value::Function(Function::Lambda(lambda)) => lambda.source.len(),
        Value::Function(Function::Projection(parts) | Function::Composition(parts)) => within(parts),
        Value::Function(Function::Derived(_, operand)) => within(std::slice::from_ref(operand)),
        _ => 0,
    }
}

/// How far a walk over a value would go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// Levels of nesting; 0 for an atom or vector.
    pub depth: usize,
    /// Values inside it, a shared one counting each time it appears.
    pub parts: usize,
    /// Of the items of its vectors, counted in the same way.
    pub bytes: usize,
}

impl Extent {
    #[inline]
    pub(super) fn including(self, part: &Value) -> Extent {
        let inner = part.extent();
        Extent {
            depth: self.depth.max(inner.depth + 1),
            parts: self.parts.saturating_add(inner.parts).saturating_add(1),
            bytes: self.bytes.saturating_add(inner.bytes),
        }
    }

    pub(super) fn of<'a>(parts: impl IntoIterator<Item = &'a Value>) -> Extent {
        parts.into_iter().fold(Extent::default(), Extent::including)
    }
}

impl Value {
    /// Lists remember theirs, so this does not walk them.
    #[inline]
    pub fn extent(&self) -> Extent {
        match self {
            Value::Vector(vector) => {
                Extent { bytes: vector.len() * vector.kind().width().unwrap_or(size_of::<u32>()), ..Extent::default() }
            }
            Value::List(list) => list.extent(),
            Value::Dict(dict) => Extent::of([dict.keys(), dict.values()]),
            Value::Table(table) => Extent::of(table.columns()),
            Value::Function(Function::Projection(parts) | Function::Composition(parts)) => Extent::of(parts.iter()),
            Value::Function(Function::Derived(_, operand)) => Extent::of([&**operand]),
            _ => Extent::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kind, List};

    #[test]
    fn shared_items_are_held_once_and_released_with_the_last_owner() {
        let before = held_bytes();
        let vector = Value::vector(Kind::Long, vec![0i64; 100_000]);
        let list = Value::list([vector.clone(), vector]);
        assert!((800_000..801_000).contains(&(held_bytes() - before)));
        drop(list);
        assert_eq!(held_bytes(), before);
    }

    #[test]
    fn a_list_keeps_its_extent_through_changes() {
        let pair = Value::list([Value::long(1), Value::string("a")]);
        let mut list = List::from(vec![pair.clone()]);
        list.push(pair);
        assert_eq!(list.extent(), Extent { depth: 2, parts: 6, bytes: 2 });
        list.replace(0, Value::NULL);
        assert_eq!(list.extent(), Extent { depth: 2, parts: 4, bytes: 1 });
        list.replace(1, Value::NULL);
        assert_eq!(list.extent(), Extent { depth: 1, parts: 2, bytes: 0 });
    }
}

//! Who holds how much, so that room is always taken from whoever holds most.

use std::collections::{BTreeMap, BTreeSet};

use tickstack_kdb::Symbol;

/// A tree, in which a path of names leads to the ids that one holder has.
#[derive(Default)]
pub(super) struct Shares {
    weight: usize,
    parts: BTreeMap<Symbol, Shares>,
    /// The same parts, since a flood may invent too many names to search.
    by_weight: BTreeSet<(usize, Symbol)>,
    ids: BTreeSet<i64>,
}

impl Shares {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn add(&mut self, path: &[Symbol], id: i64, weight: usize) {
        self.weight += weight;
        match path.split_first() {
            Some((name, rest)) => self.change(name, |part| part.add(rest, id, weight)),
            None => _ = self.ids.insert(id),
        }
    }

    pub fn remove(&mut self, path: &[Symbol], id: i64, weight: usize) {
        self.weight -= weight;
        match path.split_first() {
            Some((name, rest)) => self.change(name, |part| part.remove(rest, id, weight)),
            None => _ = self.ids.remove(&id),
        }
    }

    /// The oldest id at the end of the path that takes the heaviest part at each step.
    pub fn most_dispensable(&self) -> Option<i64> {
        match self.by_weight.last() {
            Some((_, name)) => self.parts[name].most_dispensable(),
            None => self.ids.first().copied(),
        }
    }

    fn change(&mut self, name: &Symbol, change: impl FnOnce(&mut Shares)) {
        let part = self.parts.entry(name.clone()).or_default();
        self.by_weight.remove(&(part.weight, name.clone()));
        change(part);
        match part.weight {
            0 => _ = self.parts.remove(name),
            weight => _ = self.by_weight.insert((weight, name.clone())),
        }
    }
}

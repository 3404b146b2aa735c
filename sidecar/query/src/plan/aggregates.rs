//! Takes a select phrase apart into aggregates that split, and what is then done with them.

use tickstack_kdb::{Atom, Kind, Value};
use tickstack_q::kernel::num::is_integer;
use tickstack_q::{Evaluator, Result};

use super::tree::{Judge, apply, builtin_call, is_atomic, rewrite};
use crate::fold::{Fold, Statistic};

#[derive(Clone, PartialEq)]
pub(crate) enum Aggregate {
    /// The fold's number, and what to make of it if it is [`Fold::Moments`].
    Folded(usize, Statistic),
    /// An expression, on the group's first row.
    First(Value),
    Last(Value),
}

#[derive(Default)]
pub(crate) struct Aggregates {
    pub folds: Vec<(Fold, Vec<Value>)>,
    /// The first is named `0` in `columns`, and so on.
    pub aggregates: Vec<Aggregate>,
    /// Each with whether it can be evaluated for all groups at once.
    pub columns: Vec<(Value, bool)>,
}

fn number_of<T: PartialEq>(known: &mut Vec<T>, item: T) -> usize {
    known.iter().position(|known| *known == item).unwrap_or_else(|| {
        known.push(item);
        known.len() - 1
    })
}

impl Aggregates {
    /// `None` unless the portable `trees` read rows only through aggregates that split.
    pub(super) fn of(judge: &Judge, evaluator: &mut Evaluator, trees: &[Value]) -> Result<Option<Aggregates>> {
        let mut all = Aggregates::default();
        for tree in trees {
            let mut are_atoms = true;
            let column = rewrite(tree, &mut |tree| {
                let Some((aggregate, is_atom)) = all.recognise(judge, evaluator, tree) else { return Ok(None) };
                are_atoms &= is_atom;
                Ok(Some(Value::symbol(number_of(&mut all.aggregates, aggregate).to_string())))
            })?;
            if judge.reads_rows(&column) {
                return Ok(None);
            }
            let at_once = judge.reads_rows(tree) && (column.as_symbol().is_some() || are_atoms && is_atomic(&column));
            all.columns.push((column, at_once));
        }
        Ok(Some(all).filter(|all| !all.aggregates.is_empty()))
    }

    /// The aggregate that a tree is, and whether it gives an atom.
    fn recognise(&mut self, judge: &Judge, evaluator: &mut Evaluator, tree: &Value) -> Option<(Aggregate, bool)> {
        let (name, args) = builtin_call(tree)?;
        let cast = |letter: u8, tree: &Value| apply("$", [Atom::Char(letter).into(), tree.clone()]);
        let mut statistic = Statistic::Correlation;
        let (fold, args) = match (name, &args[..]) {
            ("count", [x]) if *x == Value::symbol("i") || judge.per_row(evaluator, x).is_some() => {
                (Fold::Count, Vec::new())
            }
            ("first" | "last", [x]) => {
                let is_atom = judge.per_row(evaluator, x)?.as_vector().is_some();
                return Some((if name == "first" { Aggregate::First } else { Aggregate::Last }(x.clone()), is_atom));
            }
            _ => {
                let fold = match (name, args.len()) {
                    ("sum", 1) | ("wsum", 2) => Fold::Sum,
                    ("min" | "all", 1) => Fold::Min,
                    ("max" | "any", 1) => Fold::Max,
                    ("avg", 1) => Fold::Mean,
                    ("wavg", 2) => Fold::WeightedMean,
                    ("var" | "svar" | "dev" | "sdev", 1) | ("cov" | "scov" | "cor", 2) => Fold::Moments,
                    _ => return None,
                };
                let kinds: Vec<Kind> =
                    args.iter().map(|arg| judge.kind_per_row(evaluator, arg)).collect::<Option<_>>()?;
                judge.trial(evaluator, tree)?;
                let lost = if name.starts_with('s') { 1.0 } else { 0.0 };
                statistic = match name {
                    "var" | "svar" | "cov" | "scov" => Statistic::Covariance(lost),
                    "dev" | "sdev" => Statistic::Deviation(lost),
                    _ => statistic,
                };
                match (name, &args[..]) {
                    ("all" | "any", [x]) => (fold, vec![cast(b'b', x)]),
                    ("wsum", [x, y]) => {
                        let y = if kinds.into_iter().all(is_integer) { cast(b'f', y) } else { y.clone() };
                        (fold, vec![apply("*", [x.clone(), y])])
                    }
                    _ => (fold, args),
                }
            }
        };
        Some((Aggregate::Folded(number_of(&mut self.folds, (fold, args)), statistic), true))
    }

    /// The expressions that are evaluated on each group's first row, and those on its last.
    pub fn edges(&self) -> [Vec<Value>; 2] {
        let mut edges = [Vec::new(), Vec::new()];
        for aggregate in &self.aggregates {
            match aggregate {
                Aggregate::First(tree) => edges[0].push(tree.clone()),
                Aggregate::Last(tree) => edges[1].push(tree.clone()),
                Aggregate::Folded(..) => {}
            }
        }
        edges
    }
}

//! Working on each group of rows in turn, as `by` and `fby` do.

use std::ops::Range;

use tickstack_kdb::Value;

use super::clause::Clause;
use super::rows::{Rows, spread};
use crate::budget::{reserve, tick};
use crate::kernel::group::Groups;
use crate::kernel::join::join_onto;
use crate::kernel::list::{self, is_atom};
use crate::{Evaluator, Result, fail};

/// Rows sorted by group, so that each group is a slice. Groups come in order of first appearance.
pub(super) struct Partition {
    pub groups: Groups,
    pub order: Vec<i64>,
    bounds: Vec<usize>,
}

impl Partition {
    pub fn of(keys: &Value) -> Result<Partition> {
        let groups = Groups::of(keys)?;
        reserve(groups.ids.len() + 2 * groups.len(), size_of::<i64>())?;
        let mut bounds = vec![0; groups.len() + 1];
        groups.ids.iter().for_each(|&id| bounds[id as usize + 1] += 1);
        (1..bounds.len()).for_each(|id| bounds[id] += bounds[id - 1]);
        let (mut next, mut order) = (bounds.clone(), vec![0; groups.ids.len()]);
        for (row, &id) in (0..).zip(&groups.ids) {
            order[next[id as usize]] = row;
            next[id as usize] += 1;
        }
        Ok(Partition { groups, order, bounds })
    }

    /// The value of a by phrase for each row.
    pub fn keys(evaluator: &mut Evaluator, rows: &Rows, by: &Clause) -> Result<Value> {
        let keys = by.trees.iter().map(|tree| rows.spread(rows.evaluate(evaluator, tree)?));
        by.assemble(keys.collect::<Result<_>>()?)
    }

    pub fn range(&self, group: usize) -> Range<usize> {
        self.bounds[group]..self.bounds[group + 1]
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.groups.len()).map(|group| self.range(group))
    }

    /// An item for each group. With no groups, the type comes from a trial on no rows.
    pub fn each(&self, mut work: impl FnMut(Range<usize>) -> Result<Value>) -> Result<Value> {
        match self.groups.is_empty() {
            true => Ok(list::slice(&list::enlist(&work(0..0)?), 0..0)),
            false => list::try_collect(self.ranges().map(work)),
        }
    }

    /// An item for each row, in the rows' own order. `work` gives a group an item for each of its rows, or one for
    /// them all: an atom or, if `aggregates`, anything.
    pub fn each_row(&self, aggregates: bool, mut work: impl FnMut(Range<usize>) -> Result<Value>) -> Result<Value> {
        if self.groups.is_empty() {
            let trial = work(0..0)?;
            return Ok(list::slice(&if aggregates { list::enlist(&trial) } else { trial }, 0..0));
        }
        let ids = &self.groups.ids;
        let results = self.ranges().map(|range| tick().and_then(|()| work(range))).collect::<Result<Vec<_>>>()?;
        if aggregates || results.iter().all(is_atom) {
            return list::pick(&list::collect(results), &list::indices(ids.len(), |row| ids[row].into())?);
        }
        let mut joined = list::empty();
        for (result, range) in results.into_iter().zip(self.ranges()) {
            join_onto(&mut joined, &spread(result, range.len())?)?;
        }
        let mut next = self.bounds.clone();
        let place = |row: usize| {
            next[ids[row] as usize] += 1;
            next[ids[row] as usize] as i64 - 1
        };
        list::pick(&joined, &list::indices(ids.len(), place)?)
    }
}

/// `(function;data) fby keys`.
pub(super) fn fby(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    let (Some(function), Some(data), 2) = (args[0].item(0), args[0].item(1), args[0].count()) else {
        return fail("type");
    };
    if is_atom(&data) || data.count() != args[1].count() {
        return fail("length");
    }
    let partition = Partition::of(&args[1])?;
    let data = list::pick(&data, &partition.order)?;
    partition.each_row(false, |range| evaluator.apply(&function, &[list::slice(&data, range)]))
}

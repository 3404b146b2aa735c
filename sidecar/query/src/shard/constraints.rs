//! A scan's constraints, sorted by what can settle them without reading rows.

use std::sync::Arc;

use tickstack_kdb::{Date, Kind, Table, Value};
use tickstack_q::kernel::num::Items;

use tickstack_q::{Columns, Evaluator, Expression, Result};

use super::block::prepare;
use super::time::Period;
use crate::piece::{symbols_of, vocabulary};
use crate::plan::mentions_only;
use crate::request::{Scan, Work};

/// For one part.
#[derive(Clone)]
pub(super) struct Constraints {
    /// For each code, whether it is wanted, unless all are.
    pub symbols: Option<Vec<u8>>,
    /// What `on_time` come to.
    pub periods: Vec<Period>,
    pub on_time: Arc<[Expression]>,
    pub others: Arc<[Expression]>,
    /// Only rows with a higher arrival number are wanted.
    pub after: Option<i64>,
}

struct Only(&'static str, Value);

impl Columns for Only {
    fn column(&self, name: &[u8]) -> Option<Result<Value>> {
        (name == self.0.as_bytes()).then(|| Ok(self.1.clone()))
    }
}

/// Those of `dates` that the constraints on `date` alone leave.
pub(super) fn dates_left(evaluator: &mut Evaluator, trees: &[Value], mut dates: Vec<Date>) -> Result<Vec<Date>> {
    for tree in trees.iter().filter(|tree| mentions_only(tree, "date")) {
        let column = Value::vector(Kind::Date, dates.iter().map(|date| date.0).collect::<Vec<_>>());
        let holds = evaluator.evaluate(&Expression::from_tree(tree)?, &Only("date", column))?;
        let holds = Items::<u8>::of(&holds)?;
        // A constant gives one flag for them all.
        let mut flags = holds.as_slice().iter().cycle();
        dates.retain(|_| flags.next() == Some(&1));
    }
    Ok(dates)
}

impl Constraints {
    /// For a part like `rows` whose date is wanted; `None` if none of its symbols is. `symbols` narrows them further.
    pub fn new(
        evaluator: &mut Evaluator,
        scan: &Scan,
        rows: &Table,
        mut symbols: Option<Vec<u8>>,
    ) -> Result<Option<Constraints>> {
        let (syms, times) = (rows.column("sym").and_then(symbols_of), rows.column("time"));
        let (mut periods, mut on_time, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for tree in scan.constraints.iter().filter(|tree| !mentions_only(tree, "date")) {
            if let Some(syms) = syms.filter(|_| mentions_only(tree, "sym")) {
                let holds = evaluator.evaluate(&Expression::from_tree(tree)?, &Only("sym", vocabulary(syms)))?;
                let flags = symbols.get_or_insert_with(|| vec![1; syms.domain().len()]);
                flags.iter_mut().zip(Items::<u8>::of(&holds)?.as_slice()).for_each(|(flag, holds)| *flag &= holds);
            } else if let Some(period) = times.and_then(|times| Period::of(tree, times)) {
                periods.push(period);
                on_time.push(prepare(tree, rows)?);
            } else {
                others.push(prepare(tree, rows)?);
            }
        }
        if symbols.as_ref().is_some_and(|flags| !flags.contains(&1)) {
            return Ok(None);
        }
        Ok(Some(Constraints {
            symbols: symbols.filter(|flags| flags.contains(&0)),
            periods,
            on_time: on_time.into(),
            others: others.into(),
            after: match scan.work {
                Work::Page { after, .. } if after != i64::MIN => Some(after),
                _ => None,
            },
        }))
    }
}

//! Rules out a closed date by the times that it holds, for a scan that bounds `time` but not `date`.

use std::ops::Range;

use tickstack_kdb::{Kind, Table, Value};
use tickstack_q::Result;
use tickstack_q::budget::spend;
use tickstack_q::kernel::num::{Items, simple_kind};
use tickstack_store::{TimeFiles, TimeSpans};

use super::constraints::Constraints;
use super::index::Zone;
use crate::plan::mentions_only;
use crate::request::Scan;

const BLOCK_ROWS: usize = 1 << 20;

/// The number of the column `time`, if its span could rule a date out.
pub(super) fn time_column(scan: &Scan, constraints: &Constraints, rows: &Table) -> Option<usize> {
    let number = rows.names().iter().position(|name| **name == *b"time")?;
    let is_bounded = constraints.periods.iter().any(|period| !period.is_daily);
    let names_dates = scan.constraints.iter().any(|tree| mentions_only(tree, "date"));
    (is_bounded && !names_dates && simple_kind(&rows.columns()[number]) == Some(Kind::Timestamp)).then_some(number)
}

/// A span is worked out only by a scan that would read every row's time anyway.
pub(super) fn rules_out(
    constraints: &Constraints,
    (spans, files): (&TimeSpans, TimeFiles),
    rows: usize,
    mut read: impl FnMut(Range<usize>) -> Result<Value>,
) -> Result<bool> {
    let span = match spans.get(&files) {
        Some(span) => span,
        None if constraints.symbols.is_some() => return Ok(false),
        None => {
            let mut span = (i64::MAX, i64::MIN);
            for start in (0..rows).step_by(BLOCK_ROWS) {
                spend(BLOCK_ROWS)?;
                let times = read(start..rows.min(start + BLOCK_ROWS))?;
                let widen = |(earliest, latest): (i64, i64), &time| (earliest.min(time), latest.max(time));
                span = Items::<i64>::of(&times)?.as_slice().iter().fold(span, widen);
            }
            spans.keep(files, span);
            span
        }
    };
    Ok(constraints.periods.iter().any(|period| period.settles(&Zone::spanning(span)) == Some(false)))
}

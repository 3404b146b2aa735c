//! What a repair finds, and what it costs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tickstack_kdb::Symbol;

/// Messages are counted from 0.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// The opening bytes of the log, or all of it. They hold no rows.
    LogHeader,
    SideHeader,
    /// Records in these bytes of the side file, which go to `u64::MAX` if it is short or missing.
    Records(Range<u64>),
    /// Messages that are whole in the log, and have lost their records.
    Rebuilt {
        messages: Range<u64>,
        rows: u64,
    },
    Lost(Loss),
}

/// Consecutive messages.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loss {
    pub messages: Range<u64>,
    /// Of the damaged log.
    pub bytes: Range<u64>,
    /// `None` if their records are lost too. There may then have been more messages.
    pub rows: Option<u64>,
    /// Those whose names can still be read in the damaged bytes.
    pub tables: BTreeSet<Symbol>,
    /// Their rows arrived between these.
    pub arrivals: (Option<i64>, Option<i64>),
    /// The least and greatest `.ts.upd` sequence of each producer.
    pub produced: BTreeMap<Symbol, (i64, i64)>,
}

impl Finding {
    pub(super) fn is_in_log(&self) -> bool {
        matches!(self, Finding::LogHeader | Finding::Lost(_))
    }

    /// Adds itself, as part of the last if it carries on from that.
    pub(super) fn add_to(self, findings: &mut Vec<Finding>) {
        match (findings.last_mut(), self) {
            (Some(Finding::Rebuilt { messages, rows }), Finding::Rebuilt { messages: next, rows: more })
                if messages.end == next.start =>
            {
                (messages.end, *rows) = (next.end, *rows + more);
            }
            (Some(Finding::Lost(last)), Finding::Lost(next))
                if last.messages.end == next.messages.start && last.rows.is_some() && next.rows.is_some() =>
            {
                (last.messages.end, last.bytes.end) = (next.messages.end, next.bytes.end);
                last.rows = last.rows.zip(next.rows).map(|(rows, more)| rows + more);
                last.tables.extend(next.tables);
                last.arrivals = (last.arrivals.0.min(next.arrivals.0), last.arrivals.1.max(next.arrivals.1));
                for (producer, (least, most)) in next.produced {
                    let known = last.produced.entry(producer).or_insert((least, most));
                    *known = (known.0.min(least), known.1.max(most));
                }
            }
            (_, finding) => findings.push(finding),
        }
    }
}

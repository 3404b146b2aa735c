//! The table that says what a partial answer lacks.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tickstack_core::ALL_DATES;
use tickstack_kdb::{Atom, Date, Table, Value};
use tickstack_q::Result;
use tickstack_spec::Role;

use crate::diagnostics::table;

/// For a table that has none. Both are shown as null.
pub const NO_DATES: RangeInclusive<Date> = *ALL_DATES.start()..=*ALL_DATES.start();

/// By shard, role and reason, the span of the dates that the query asked for in vain.
#[derive(Default)]
pub struct Missing(BTreeMap<(u32, Role, String), (Date, Date)>);

impl Missing {
    pub fn note(&mut self, shard: u32, role: Role, dates: RangeInclusive<Date>, reason: &str) {
        if !dates.is_empty() {
            let (first, last) = dates.into_inner();
            let span = self.0.entry((shard, role, reason.to_owned())).or_insert((first, last));
            *span = (first.min(span.0), last.max(span.1));
        }
    }

    pub fn table(&self) -> Result<Table> {
        let rows = self.0.iter().map(|((shard, role, reason), (first, last))| {
            let [first, last] = [first, last].map(|date| Value::from(Atom::Date(date.0)));
            [Value::long((*shard).into()), Value::symbol(role.as_str()), first, last, Value::string(reason)]
        });
        table("shard:j role:s firstDate:d lastDate:d reason:*", rows)
    }
}

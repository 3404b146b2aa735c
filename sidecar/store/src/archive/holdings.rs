//! The written-down rows that one request may read.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use tickstack_kdb::{Date, Symbol};

use super::partition::Source;
use super::{Layout, Partition, Snapshot, View, shape_of};
use crate::{Position, StoreError, TimeFiles, TimeSpans};

/// By table, the rows that take the place of those in a date's segments.
pub type Replaced = BTreeMap<Symbol, Arc<Partition>>;

pub struct Holdings {
    snapshot: Snapshot,
    dates: Vec<Date>,
    /// For segments, where their rows stop counting. `None` for partitions.
    before: Option<Position>,
    replaced: Replaced,
}

impl Holdings {
    pub fn segments(snapshot: Snapshot, dates: RangeInclusive<Date>, before: Position) -> Holdings {
        let dates = snapshot.catalogue.days.iter().map(|day| day.date).filter(|date| dates.contains(date)).collect();
        Holdings { snapshot, dates, before: Some(before), replaced: Replaced::new() }
    }

    pub fn partitions(snapshot: Snapshot, dates: RangeInclusive<Date>) -> Holdings {
        let dates = snapshot.dates().filter(|date| dates.contains(date)).collect();
        Holdings { snapshot, dates, before: None, replaced: Replaced::new() }
    }

    /// As [`Snapshot::as_of`].
    pub fn as_of(self, revision: Option<u64>) -> Holdings {
        Holdings { snapshot: self.snapshot.as_of(revision), ..self }
    }

    /// For holdings of one date.
    pub fn with_replaced(self, replaced: Replaced) -> Holdings {
        Holdings { replaced, ..self }
    }

    /// Oldest first.
    pub fn dates(&self) -> &[Date] {
        &self.dates
    }

    /// Opens one of its dates, and touches no other.
    pub fn open(&self, date: Date, layout: &Layout) -> Result<Arc<Partition>, StoreError> {
        if let Some(rows) = self.replaced.get(&layout.name) {
            return Ok(rows.clone());
        }
        let opened = match self.snapshot.catalogue.day(date).filter(|_| self.before.is_some()) {
            Some(day) => self.snapshot.segments(day, layout),
            None => self.snapshot.merged(date, layout),
        };
        opened.inspect_err(|_| self.snapshot.suspect(date))
    }

    pub fn count(&self, date: Date, layout: &Layout) -> Result<usize, StoreError> {
        let (partition, messages) = (self.open(date, layout)?, self.messages(date));
        if partition.sources.iter().flat_map(|source| &source.segment).all(|(held, _)| held.end <= messages) {
            return Ok(partition.rows());
        }
        Ok(self.whole_view(date, &partition)?.rows())
    }

    pub fn time_spans(&self) -> Arc<TimeSpans> {
        self.snapshot.time_spans()
    }

    /// `None` for segments, whose summaries have their times. A file that will not open is left for the scan to report.
    pub fn time_files(&self, date: Date, partition: &Partition) -> Option<TimeFiles> {
        let [Source { files, segment: None }] = &partition.sources[..] else { return None };
        files.column("time", shape_of(partition.empty().column("time")?), true).ok()??;
        Some(TimeFiles(date, vec![files.stamp_of_mapped("time")?]))
    }

    /// How many of a date's messages count.
    fn messages(&self, date: Date) -> u64 {
        self.before.filter(|before| before.date == date).map_or(u64::MAX, |before| before.messages)
    }

    /// Of what [`Holdings::open`] gave, every row that counts.
    pub fn whole_view(&self, date: Date, partition: &Arc<Partition>) -> Result<View, StoreError> {
        self.view(date, partition, None, &vec![super::Choice::All; partition.sources.len()])
    }

    /// The same, but only the `chosen` rows of each source whose symbol's flag is 1.
    pub fn view(
        &self,
        date: Date,
        partition: &Arc<Partition>,
        symbols: Option<&[u8]>,
        chosen: &[super::Choice],
    ) -> Result<View, StoreError> {
        View::new(partition.clone(), symbols, chosen, self.messages(date)).inspect_err(|_| self.snapshot.suspect(date))
    }
}

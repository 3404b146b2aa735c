//! Where a scan gets its parts: from memory, or by opening only the dates and segments that it cannot rule out.

use std::iter::once;
use std::sync::Arc;

use tickstack_kdb::{Date, Symbol, Table};
use tickstack_q::{Evaluator, Result};
use tickstack_store::archive::{Choice, Holdings, Layout, Partition, Summary};
use tickstack_store::mounted;

use super::constraints::{Constraints, dates_left};
use super::index::Zone;
use super::part::{Body, Part, unreadable};
use super::time::Period;
use super::{as_of, span};
use crate::request::{Effort, Scan, Work};

/// One table in one process.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Memory(&'a [Part]),
    Disk { holdings: &'a Holdings, layout: &'a Layout, chunk_rows: usize },
    Mounted { holdings: &'a mounted::Holdings, table: &'a Symbol, chunk_rows: usize },
}

/// A date that a scan may have rows in.
pub(super) enum Opened<'a> {
    Whole(Part, Constraints),
    Disk(OnDisk<'a>),
}

pub(super) struct OnDisk<'a> {
    holdings: &'a Holdings,
    date: Date,
    partition: Arc<Partition>,
    constraints: Constraints,
    chunk_rows: usize,
}

impl<'a> Source<'a> {
    fn dates(self) -> Vec<Date> {
        match self {
            Source::Memory(parts) => parts.iter().map(|part| part.date).collect(),
            Source::Disk { holdings, .. } => holdings.dates().to_vec(),
            Source::Mounted { holdings, .. } => holdings.dates().to_vec(),
        }
    }

    pub fn count(self, effort: &mut Effort) -> Result<()> {
        for date in self.dates() {
            let (rows, is_replacement) = match self {
                Source::Memory(parts) => (parts.iter().filter(|part| part.date == date).map(Part::len).sum(), false),
                Source::Disk { holdings, layout, .. } => match holdings.count(date, layout).map_err(unreadable)? {
                    0 => (0, holdings.open(date, layout).map_err(unreadable)?.is_replacement()),
                    rows => (rows, false),
                },
                Source::Mounted { holdings, table, .. } => {
                    (holdings.open(table, date).map_err(unreadable)?.map_or(0, |partition| partition.rows()), false)
                }
            };
            effort.rows += rows;
            effort.held.extend((rows > 0 || is_replacement).then_some(date));
        }
        Ok(())
    }

    /// Those that the scan wants, oldest first.
    pub fn dates_for(self, evaluator: &mut Evaluator, scan: &Scan, effort: &mut Effort) -> Result<Vec<Date>> {
        let dates = self.dates();
        effort.parts += dates.len();
        if let Source::Memory(_) = self {
            self.count(effort)?;
        }
        dates_left(evaluator, &scan.constraints, dates)
    }

    /// `None` if the date has no symbol or time that the scan wants.
    pub fn open(
        self,
        evaluator: &mut Evaluator,
        scan: &Scan,
        date: Date,
        effort: &mut Effort,
    ) -> Result<Option<Opened<'a>>> {
        let mut constraints = |rows: &Table| {
            let symbols =
                if let Work::AsOf(moments) = &scan.work { Some(as_of::symbols(rows, moments)?) } else { None };
            Constraints::new(evaluator, scan, rows, symbols)
        };
        match self {
            Source::Memory(parts) => {
                let Some(part) = parts.iter().find(|part| part.date == date && part.len() > 0) else { return Ok(None) };
                Ok(constraints(&part.rows)?.map(|constraints| Opened::Whole(part.clone(), constraints)))
            }
            Source::Disk { holdings, layout, chunk_rows } => {
                let partition = holdings.open(date, layout).map_err(unreadable)?;
                effort.rows += partition.rows();
                effort.held.extend((partition.rows() > 0 || partition.is_replacement()).then_some(date));
                let constraints = if partition.rows() > 0 { constraints(partition.empty())? } else { None };
                let Some(constraints) = constraints else { return Ok(None) };
                let on_disk = OnDisk { holdings, date, partition, constraints, chunk_rows };
                Ok((!on_disk.is_out_of_time(scan)?).then_some(Opened::Disk(on_disk)))
            }
            Source::Mounted { holdings, table, chunk_rows } => {
                let Some(partition) = holdings.open(table, date).map_err(unreadable)? else { return Ok(None) };
                effort.rows += partition.rows();
                let rows = partition.index().map_err(unreadable)?.empty.clone();
                let chunk_rows = chunk_rows_for(chunk_rows, partition.is_compressed());
                let Some(constraints) = constraints(&rows)? else { return Ok(None) };
                if let Some(time) = span::time_column(scan, &constraints, &rows)
                    && let Some(files) = partition.time_files()
                {
                    let read = |rows| partition.read(time, once(rows)).map_err(unreadable);
                    if span::rules_out(&constraints, (holdings.time_spans(), files), partition.rows(), read)? {
                        return Ok(None);
                    }
                }
                let part = Part { date, rows, body: Body::Mounted(partition), chunk_rows, is_in_arrival_order: true };
                Ok(Some(Opened::Whole(part, constraints)))
            }
        }
    }
}

impl Opened<'_> {
    /// And the constraints that are still to be applied to its rows.
    pub fn part(self) -> Result<(Part, Constraints)> {
        match self {
            Opened::Whole(part, constraints) => Ok((part, constraints)),
            Opened::Disk(on_disk) => on_disk.part(|_| true),
        }
    }
}

impl OnDisk<'_> {
    fn is_out_of_time(&self, scan: &Scan) -> Result<bool> {
        let OnDisk { holdings, date, partition, constraints, .. } = self;
        let Some(time) = span::time_column(scan, constraints, partition.empty()) else { return Ok(false) };
        let Some(files) = holdings.time_files(*date, partition) else { return Ok(false) };
        let read = |rows| holdings.whole_view(*date, partition)?.read(time, once(rows));
        span::rules_out(constraints, (&holdings.time_spans(), files), partition.rows(), |rows| {
            read(rows).map_err(unreadable)
        })
    }

    /// Empty for a merged partition.
    pub fn segments(&self) -> Vec<Summary> {
        self.partition.summaries().flatten().collect()
    }

    /// Of the segments that are `wanted`, the rows that a search by time does not rule out.
    pub fn part(&self, wanted: impl Fn(usize) -> bool) -> Result<(Part, Constraints)> {
        let (mut constraints, periods) = (self.constraints.clone(), &self.constraints.periods);
        let by_time = |span| {
            let narrower = |(first, last): (i64, i64), period: &Period| {
                period.in_zone(&Zone::spanning(span)).map(|(from, until)| (first.max(from), last.min(until)))
            };
            periods.iter().try_fold(span, narrower)
        };
        let choose = |(number, summary): (usize, Option<Summary>)| {
            let zone = summary.map(|summary| Zone::spanning(summary.times));
            let mut verdicts = periods.iter().map(|period| period.settles(zone.as_ref()?));
            if !wanted(number) || verdicts.clone().any(|verdict| verdict == Some(false)) {
                Choice::None
            } else if verdicts.all(|verdict| verdict == Some(true)) {
                Choice::All
            } else {
                Choice::ByTime(&by_time)
            }
        };
        let chosen: Vec<Choice> = self.partition.summaries().enumerate().map(choose).collect();
        let symbols = constraints.symbols.take();
        let view = self.holdings.view(self.date, &self.partition, symbols.as_deref(), &chosen).map_err(unreadable)?;
        if !view.has_stray_times() {
            constraints.on_time = Arc::default();
        }
        let chunk_rows = chunk_rows_for(self.chunk_rows, self.partition.is_compressed());
        let part = Part {
            date: self.date,
            rows: self.partition.empty().clone(),
            body: Body::Disk(Arc::new(view)),
            chunk_rows,
            is_in_arrival_order: self.partition.is_in_arrival_order(),
        };
        Ok((part, constraints))
    }
}

/// A block should cover whole compressed blocks, or they would be expanded more than once.
fn chunk_rows_for(usual: usize, is_compressed: bool) -> usize {
    usual * if is_compressed { 8 } else { 1 }
}

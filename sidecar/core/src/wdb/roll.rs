//! End of day in the wdb: what to do next with the closed dates. Flushes of the new date go on meanwhile.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use tickstack_kdb::Date;
use tickstack_kdb::file::Compression;
use tickstack_store::StoreError;
use tickstack_store::archive::{Catalogue, Day, Layout, Stage, Writer};

/// What the manifest says now.
pub struct Policy<'a> {
    pub layouts: &'a [Layout],
    pub compression: Compression,
    pub retention_days: Option<u32>,
    /// The longest that a query may run.
    pub grace: Duration,
}

#[derive(Clone, Debug)]
pub enum Step {
    Merge(Day),
    Install(Date),
    /// Needs an hdb to have checked the partition.
    Confirm(Date),
    Release(Day),
    Backfill(Layout),
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Merge(day) => write!(f, "end of day {}: merging {} segments", day.date, day.segments.len()),
            Step::Install(date) => write!(f, "end of day {date}: moving the partition into place"),
            Step::Confirm(date) => write!(f, "end of day {date}: waiting for the hdb to read the partition"),
            Step::Release(day) => write!(f, "end of day {}: deleting the segments", day.date),
            Step::Backfill(layout) => write!(f, "adding the columns of {} to older partitions", layout.name),
        }
    }
}

#[derive(Default)]
pub struct Roller {
    /// When each confirmed date was first seen to be so. A restart only makes its segments stay longer.
    confirmed_at: BTreeMap<Date, i64>,
}

impl Roller {
    /// What may be done now, most pressing first. None depends on another, so one that fails holds up no other.
    pub fn steps(&mut self, catalogue: &Catalogue, policy: &Policy, now: i64) -> Vec<Step> {
        self.confirmed_at.retain(|&date, _| catalogue.day(date).is_some());
        let (confirmed, others) =
            catalogue.days.split_at(catalogue.days.partition_point(|day| day.stage == Stage::Confirmed));
        // First, because it frees the space that a merge may need.
        let mut has_waited = |day: &&Day| {
            u128::from(now.abs_diff(*self.confirmed_at.entry(day.date).or_insert(now))) >= policy.grace.as_nanos()
        };
        let mut steps: Vec<Step> = confirmed.iter().filter(&mut has_waited).cloned().map(Step::Release).collect();
        // Dates are confirmed in order, so that one date tells which the hdb serves.
        steps.extend(others.first().and_then(|day| match day.stage {
            Stage::Closed => Some(Step::Merge(day.clone())),
            Stage::Staged => Some(Step::Install(day.date)),
            Stage::Merged => Some(Step::Confirm(day.date)),
            Stage::Open | Stage::Confirmed => None,
        }));
        // A partition that is on its way may lack the new columns too.
        if others.iter().all(|day| day.stage <= Stage::Closed) {
            let is_wider =
                |layout: &&Layout| catalogue.widths.get(&layout.name.to_string()) < Some(&layout.empty.names().len());
            steps.extend(
                policy.layouts.iter().filter(|layout| layout.persist).filter(is_wider).cloned().map(Step::Backfill),
            );
        }
        steps
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RollError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}")]
    Unconfirmed(String),
}

impl Step {
    /// `ask_hdb` has an hdb check a partition. `merging` is told of each table as its merge starts.
    pub fn take(
        &self,
        writer: &Writer,
        policy: &Policy,
        ask_hdb: impl FnOnce(Date) -> Result<(), String>,
        merging: impl FnMut(&Layout),
    ) -> Result<(), RollError> {
        match self {
            Step::Merge(day) => writer.stage(day, policy.layouts, policy.compression, merging)?,
            Step::Install(date) => writer.install(*date)?,
            // Deleting a partition that will not open is how a user has it merged again.
            Step::Confirm(date) if !writer.has_partition(*date)? => writer.set_stage(*date, Stage::Closed)?,
            Step::Confirm(date) => {
                ask_hdb(*date).map_err(RollError::Unconfirmed)?;
                writer.commit(|catalogue| confirm(catalogue, *date, policy.retention_days))?;
            }
            Step::Release(day) => writer.release(day)?,
            Step::Backfill(layout) => writer.backfill(layout, policy.compression)?,
        }
        Ok(())
    }
}

/// At most one date expires at each roll, so that a jump of the clock cannot empty the history.
fn confirm(catalogue: &mut Catalogue, date: Date, retention_days: Option<u32>) {
    let is_expired = |oldest: &Date| retention_days.is_some_and(|days| date.0.abs_diff(oldest.0) >= days);
    let expires = catalogue.partitions.first().copied().filter(is_expired);
    catalogue.partitions.retain(|&kept| Some(kept) != expires);
    catalogue.partitions.insert(date);
    catalogue.confirmed = Some(date);
    catalogue.day_mut(date).into_iter().for_each(|day| (day.stage, day.expires) = (Stage::Confirmed, expires));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Position;

    fn after_rolls(dates: &[i32], retention_days: Option<u32>) -> Vec<i32> {
        let mut catalogue = Catalogue::new(1, Position::start_of(Date(0)), [].into());
        dates.iter().for_each(|&date| confirm(&mut catalogue, Date(date), retention_days));
        catalogue.partitions.iter().map(|date| date.0).collect()
    }

    #[test]
    fn retention_keeps_so_many_days_and_takes_one_date_a_roll() {
        assert_eq!(after_rolls(&[1, 2, 3, 4], None), [1, 2, 3, 4]);
        assert_eq!(after_rolls(&[1, 2, 3, 4], Some(2)), [3, 4]);
        assert_eq!(after_rolls(&[1, 2, 3, 4], Some(1)), [4]);
        assert_eq!(after_rolls(&[1, 2, 3, 9000], Some(3)), [2, 3, 9000]);
    }
}

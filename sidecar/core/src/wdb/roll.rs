//! End of day in the wdb: what to do next with the closed dates. Flushes of the new date go on meanwhile.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use tickstack_kdb::Date;
use tickstack_kdb::file::Compression;
use tickstack_store::StoreError;
use tickstack_store::archive::{Catalogue, Day, Layout, Replaced, Stage, Writer};

use crate::wire::History;

/// What the manifest says now.
pub struct Policy<'a> {
    pub layouts: &'a [Layout],
    pub compression: Compression,
    pub retention_days: Option<u32>,
    /// For a retired shard, which has no rolls of its own: the oldest date that it should keep.
    pub keeps_from: Option<Date>,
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
    Expire(Date),
    Backfill(Layout),
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Merge(day) => write!(f, "end of day {}: merging {} segments", day.date, day.segments.len()),
            Step::Install(date) => write!(f, "end of day {date}: moving the partition into place"),
            Step::Confirm(date) => write!(f, "end of day {date}: waiting for the hdb to read the partition"),
            Step::Release(day) => write!(f, "end of day {}: deleting the segments", day.date),
            Step::Expire(date) => write!(f, "dropping {date} from the history"),
            Step::Backfill(layout) => write!(f, "adding the columns of {} to older partitions", layout.name),
        }
    }
}

#[derive(Default)]
pub struct Roller {
    /// When each confirmed date was first seen to be so. A restart only makes its segments stay longer.
    confirmed_at: BTreeMap<Date, Instant>,
}

impl Roller {
    /// What may be done now, most pressing first. None depends on another, so one that fails holds up no other.
    /// `now` is not the time of day, since setting that must not cut a grace short.
    pub fn steps(&mut self, catalogue: &Catalogue, policy: &Policy, now: Instant) -> Vec<Step> {
        self.confirmed_at.retain(|&date, _| catalogue.day(date).is_some());
        let (confirmed, others) =
            catalogue.days.split_at(catalogue.days.partition_point(|day| day.stage == Stage::Confirmed));
        // First, because it frees the space that a merge may need.
        let mut has_waited = |day: &&Day| now - *self.confirmed_at.entry(day.date).or_insert(now) >= policy.grace;
        let mut steps: Vec<Step> = confirmed.iter().filter(&mut has_waited).cloned().map(Step::Release).collect();
        // Dates are confirmed in order, so that one date tells which the hdb serves.
        steps.extend(others.first().and_then(|day| match day.stage {
            Stage::Closed => Some(Step::Merge(day.clone())),
            Stage::Staged => Some(Step::Install(day.date)),
            Stage::Merged => Some(Step::Confirm(day.date)),
            Stage::Open | Stage::Confirmed => None,
        }));
        let has_expired = |&date: &Date| Some(date) < policy.keeps_from && confirmed.is_empty();
        steps.extend(catalogue.partitions.first().copied().filter(has_expired).map(Step::Expire));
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
            Step::Merge(day) => writer.stage(day, &Replaced::new(), policy.layouts, policy.compression, merging)?,
            Step::Install(date) => writer.install(*date)?,
            // Deleting a partition that will not open is how a user has it merged again.
            Step::Confirm(date) if !writer.has_partition(*date)? => writer.set_stage(*date, Stage::Closed)?,
            Step::Confirm(date) => {
                ask_hdb(*date).map_err(RollError::Unconfirmed)?;
                writer.commit(|catalogue| confirm(catalogue, *date, policy.retention_days))?;
            }
            Step::Release(day) => writer.release(day)?,
            // Its files go as a roll's do, after the grace.
            Step::Expire(date) => writer.commit(|catalogue| {
                catalogue.partitions.remove(date);
                catalogue.days.insert(0, Day { stage: Stage::Confirmed, expires: Some(*date), ..Day::open(*date) });
            })?,
            Step::Backfill(layout) => writer.backfill(layout, policy.compression)?,
        }
        Ok(())
    }
}

/// A retired shard drops an expired date once shard 0 has, so the same guard against a jump of the clock holds.
pub fn keeps_from(shard_0: History, retention_days: u32) -> Option<Date> {
    Some(shard_0.first?.min(Date(shard_0.served_through?.0 + 1 - retention_days as i32)))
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
    fn a_retired_shard_keeps_whatever_retention_or_shard_0_does() {
        let kept = |first, last| {
            keeps_from(
                History { first: Some(Date(first)), served_through: Some(Date(last)), readable_through: None },
                2,
            )
        };
        assert_eq!([kept(3, 4), kept(2, 9000), kept(4, 4)], [3, 2, 3].map(|day| Some(Date(day))));
    }

    #[test]
    fn retention_keeps_so_many_days_and_takes_one_date_a_roll() {
        assert_eq!(after_rolls(&[1, 2, 3, 4], None), [1, 2, 3, 4]);
        assert_eq!(after_rolls(&[1, 2, 3, 4], Some(2)), [3, 4]);
        assert_eq!(after_rolls(&[1, 2, 3, 4], Some(1)), [4]);
        assert_eq!(after_rolls(&[1, 2, 3, 9000], Some(3)), [2, 3, 9000]);
    }
}

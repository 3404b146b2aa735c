//! The one record of what has been written down. It is replaced whole, so each commit is atomic.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use tickstack_kdb::Date;
use tickstack_kdb::log::side::checksum;

use super::paths::CATALOGUE;
use super::{Change, Volume};
use crate::error::{failed, unfit};
use crate::{Position, StoreError};

const VERSION: u32 = 1;
/// Enough of the file to hold its serial number.
const OPENING_BYTES: usize = 48;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Catalogue {
    version: u32,
    /// Rises with each commit.
    pub serial: u64,
    /// The serial number with which the writer last began. Readers keep nothing across a change of it.
    pub epoch: u64,
    /// The run of the tickerplant in which the watermark was read.
    pub run: u64,
    /// Every row before this place in the logs is on this volume, and none after it.
    pub watermark: Position,
    /// How much of the sym file the committed columns may refer to.
    pub sym_bytes: u64,
    /// The dates that have segments, oldest first. The last is the watermark's, and the only open one.
    pub days: Vec<Day>,
    /// The last date whose partition an hdb has confirmed.
    pub confirmed: Option<Date>,
    /// The confirmed dates that retention has left.
    pub partitions: BTreeSet<Date>,
    /// For each table, how many columns every one of those partitions has.
    pub widths: BTreeMap<String, usize>,
    /// That of the last change made here. On shard 0, raising it is what makes a change count on every shard.
    #[serde(default)]
    pub revision: u64,
    /// A change that is prepared, and neither put in place nor dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Change>,
    /// The reference tables that have a file.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub references: BTreeSet<String>,
    /// When the last backup finished, in nanoseconds since 2000.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backed_up_at: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Day {
    pub date: Date,
    pub stage: Stage,
    /// A segment's folder is named for its place here.
    pub segments: Vec<Segment>,
    /// Once it is staged, the tables that its partition was given.
    pub merged: BTreeSet<String>,
    /// For those of them that hooks replaced, how many rows they were given.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub replaced: BTreeMap<String, usize>,
    /// How many runs of its hooks have begun and never ended, since a hook may be what kills the process.
    #[serde(default, rename = "unfinishedRuns", skip_serializing_if = "is_zero")]
    pub unfinished_runs: u32,
    /// A partition that goes when these segments do.
    pub expires: Option<Date>,
}

/// How far a date's roll has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Open,
    /// Its segments hold all its rows.
    Closed,
    /// Its partition is whole, in the staging folder.
    Staged,
    /// Its partition is in place.
    Merged,
    /// An hdb has read its partition. The segments stay for the queries that began before the date closed.
    Confirmed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    /// How many of the date's messages come before its first.
    pub from: u64,
    /// How many come before the next segment's first.
    pub to: u64,
    /// Only those that have rows.
    pub tables: BTreeMap<String, Summary>,
}

/// One table's rows in one segment. Ranges include both ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub rows: usize,
    pub times: (i64, i64),
    pub arrivals: (i64, i64),
}

impl Catalogue {
    /// For a volume that holds nothing but these partitions, which must come before the watermark.
    pub fn new(run: u64, watermark: Position, partitions: BTreeSet<Date>) -> Catalogue {
        Catalogue {
            version: VERSION,
            serial: 0,
            epoch: 0,
            run,
            watermark,
            sym_bytes: 0,
            days: vec![Day::open(watermark.date)],
            confirmed: partitions.last().copied(),
            partitions,
            widths: BTreeMap::new(),
            revision: 0,
            pending: None,
            references: BTreeSet::new(),
            backed_up_at: None,
        }
    }

    /// The last date that no roll will write to.
    pub fn closed_through(&self) -> Date {
        let rolling = self.days.iter().find(|day| day.stage < Stage::Confirmed);
        Date(rolling.map_or(self.watermark.date, |day| day.date).0 - 1)
    }

    pub fn day(&self, date: Date) -> Option<&Day> {
        self.days.iter().find(|day| day.date == date)
    }

    pub fn day_mut(&mut self, date: Date) -> Option<&mut Day> {
        self.days.iter_mut().find(|day| day.date == date)
    }

    pub fn open_day(&mut self) -> &mut Day {
        self.days.last_mut().expect("a date is always open")
    }

    /// Moves the watermark, closing the open date if it leaves that.
    pub fn advance(&mut self, run: u64, watermark: Position) {
        if watermark.date > self.watermark.date {
            self.open_day().stage = Stage::Closed;
            self.days.push(Day::open(watermark.date));
        }
        (self.run, self.watermark) = (run, watermark);
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).expect("every key is text");
        bytes.pop();
        bytes.extend(ending(&bytes).into_bytes());
        bytes
    }

    /// Commit this, and then the same with its epoch as its serial. Readers may see a catalogue that a power loss takes
    /// back, and the clock may go back too, so a number from the clock must be on disk before they are shown it.
    pub(super) fn begin_epoch(&mut self, before: Option<&Catalogue>, clock: u64) {
        /// More commits than a power loss can take back.
        const LEAP: u64 = 1 << 16;
        self.serial = before.map_or(0, |before| before.serial.max(before.epoch)) + LEAP;
        self.epoch = clock.max(self.serial + 1);
    }

    /// `None` if there is none, or if it still starts with `seen`, which is updated.
    pub(super) fn read_if_changed(volume: &dyn Volume, seen: &mut Vec<u8>) -> Result<Option<Catalogue>, StoreError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        if !seen.is_empty() && volume.starts_with(CATALOGUE, seen) {
            return Ok(None);
        }
        let contents = match volume.contents(CATALOGUE) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            contents => contents.map_err(failed("read", CATALOGUE))?,
        };

        let Versioned { version } = serde_json::from_slice(&contents).map_err(damaged)?;
        if version != VERSION {
            return Err(unfit(CATALOGUE, format!("its format is version {version}, and this release reads {VERSION}")));
        }
        let catalogue: Catalogue = serde_json::from_slice(&contents).map_err(damaged)?;
        let (fields, last) = contents.split_at(contents.len() - ending(&[]).len());
        if last != ending(fields).as_bytes() {
            return Err(damaged("its checksum is wrong"));
        }
        *seen = contents[..OPENING_BYTES].to_vec();
        Ok(Some(catalogue))
    }
}

/// Closes the file's JSON object with a checksum of all that comes before.
fn ending(fields: &[u8]) -> String {
    format!(r#","checksum":"{:08x}"}}"#, checksum(fields))
}

fn damaged(cause: impl Display) -> StoreError {
    unfit(
        CATALOGUE,
        format!("it is damaged: {cause}. Delete it to have it made again from the partitions and the logs"),
    )
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Day {
    /// How many rows of a table its partition should have.
    pub fn rows(&self, table: &str) -> usize {
        let in_segments = self.segments.iter().filter_map(|segment| segment.tables.get(table)).map(|it| it.rows);
        self.replaced.get(table).copied().unwrap_or_else(|| in_segments.sum())
    }

    pub fn open(date: Date) -> Day {
        let (segments, merged, replaced) = Default::default();
        Day { date, stage: Stage::Open, segments, merged, replaced, unfinished_runs: 0, expires: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serials_rise_past_a_commit_that_was_lost_although_the_clock_has_gone_back() {
        let begun = |before: Option<&Catalogue>, clock| {
            let mut catalogue = Catalogue::new(1, Position::start_of(Date(0)), BTreeSet::new());
            catalogue.begin_epoch(before, clock);
            catalogue
        };
        let first = begun(None, 1 << 50);
        let highest_seen = first.epoch + 3;
        assert!(begun(Some(&first), 5).serial > highest_seen);
        assert!(begun(None, 5).epoch > first.serial);
    }
}

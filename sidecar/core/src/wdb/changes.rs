//! A wdb's part in replacing a closed date of a table on every shard at once.
//!
//! Each shard prepares the change on its own volume. One commit on shard 0 then makes it count, and queries read it
//! from wherever it lies. A shard that misses the outcome asks shard 0, where a change that was not made by the end of
//! its connection never will be.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tickstack_kdb::ipc::{DecodeError, Reader};
use tickstack_kdb::{Data, Date, Kind, Table, Value, Vector};
use tickstack_store::StoreError;
use tickstack_store::archive::{Catalogue, Change, ChangeLog, Entry, Layout, Rewrite, Writer};

use super::roll::Policy;
use crate::wire::{Step, answer_frame};

/// Rows wait in memory until they take this much.
const PIECE_BYTES: usize = 32 << 20;

/// The text starts with the word that q would signal.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error("os: {0}")]
    Store(#[from] StoreError),
    #[error("badmsg: {0}")]
    Decode(#[from] DecodeError),
    #[error("unavailable: the wdb has yet to {0}")]
    NotYet(&'static str),
    #[error("domain: {date} cannot be changed until its end of day is done; the last date that can is {closed}")]
    NotClosed { date: Date, closed: Date },
    #[error("domain: {0} is older than storage.historyRetentionDays, so it would be deleted again")]
    Expired(Date),
    #[error("conflict: change {0} replaced these rows after this request read them; run it again")]
    Conflict(u64),
    #[error("state: no change has begun")]
    NotBegun,
}

/// What any connection may use at any time.
pub struct Changes {
    writer: Arc<Writer>,
    /// `None` until it is needed, and after a failure.
    log: Mutex<Option<ChangeLog>>,
}

/// The right to take steps, which one connection has at a time.
#[derive(Default)]
pub struct Turn {
    taking: Option<Taking>,
    /// When each change was first seen to be superseded. A restart only makes its old rows stay longer.
    superseded_at: BTreeMap<Change, Instant>,
}

struct Taking {
    rewrite: Rewrite,
    empty: Table,
    /// The table's, and then the arrival numbers.
    columns: Vec<Value>,
    bytes: usize,
}

impl Changes {
    pub fn new(writer: Arc<Writer>) -> Changes {
        Changes { writer, log: Mutex::default() }
    }

    fn catalogue(&self) -> Result<Arc<Catalogue>, ChangeError> {
        self.writer.catalogue()?.ok_or(ChangeError::NotYet("begin"))
    }

    fn with_log<T>(&self, work: impl FnOnce(&mut ChangeLog) -> Result<T, ChangeError>) -> Result<T, ChangeError> {
        self.catalogue()?;
        let mut kept = self.log.lock().expect("never poisoned");
        let mut log = kept.take().map_or_else(|| ChangeLog::open(&self.writer), Ok)?;
        work(&mut log).inspect(|_| *kept = Some(log))
    }

    pub fn closed(&self) -> Result<Date, ChangeError> {
        Ok(self.catalogue()?.closed_through())
    }

    /// The revision, and the entries of a date or of all.
    pub fn log(&self, date: Option<Date>) -> Result<(u64, Vec<Entry>), ChangeError> {
        self.with_log(|log| {
            let entries = log.entries.iter().filter(|entry| date.is_none_or(|date| entry.change.date == date));
            Ok((self.catalogue()?.revision, entries.cloned().collect()))
        })
    }

    pub fn dates(&self, revision: u64) -> Result<Vec<Date>, ChangeError> {
        self.catalogue()?;
        Ok(self.writer.snapshot()?.as_of(Some(revision)).dates().collect())
    }

    pub fn rows(&self, date: Date, revision: u64, layouts: &[Layout]) -> Result<Vec<(String, u64)>, ChangeError> {
        let closed = self.closed()?;
        if date > closed {
            return Err(ChangeError::NotClosed { date, closed });
        }
        let snapshot = self.writer.snapshot()?.as_of(Some(revision));
        let is_held = snapshot.dates().any(|held| held == date);
        let count = |layout: &Layout| {
            let rows = if is_held { snapshot.count_merged(date, layout)? } else { 0 };
            Ok((layout.name.to_string(), rows as u64))
        };
        layouts.iter().filter(|layout| layout.persist).map(count).collect()
    }

    /// On shard 0. It takes the turn because no change may be under way.
    pub fn outcome(&self, _: &mut Turn, revision: u64) -> Result<bool, ChangeError> {
        self.with_log(|log| Ok(log.entries.iter().rev().any(|entry| entry.change.revision == revision)))
    }

    /// The revision of a change that waits to be settled.
    pub fn pending(&self) -> Result<Option<u64>, ChangeError> {
        Ok(self.catalogue()?.pending.as_ref().map(|change| change.revision))
    }

    /// Returns the frame of its answer. After an error the change can only be settled.
    pub fn take(&self, turn: &mut Turn, step: Step, rows: &[u8], policy: &Policy) -> Result<Vec<u8>, ChangeError> {
        let (writer, taking) = (&*self.writer, turn.taking.take().ok_or(ChangeError::NotBegun));
        Ok(match step {
            Step::Lead => {
                let last = self.with_log(|log| Ok(log.entries.last().cloned()))?;
                answer_frame(&(self.catalogue()?.serial + 1, last))
            }
            Step::Settle(made) => answer_frame(&writer.settle_change(made, policy.layouts, policy.compression)?),
            Step::Begin(change) => {
                let (taking, before) = self.begin(change, policy)?;
                turn.taking = Some(taking);
                answer_frame(&before)
            }
            Step::Add => {
                turn.taking = Some(taking?.add(writer, rows)?);
                answer_frame(&())
            }
            Step::Prepare(content) => {
                answer_frame(&writer.prepare_change(taking?.flush(writer)?.rewrite, content, policy.compression)?)
            }
            Step::Commit { entry, based_on } => answer_frame(&self.commit(entry, based_on)?),
        })
    }

    fn begin(&self, change: Change, policy: &Policy) -> Result<(Taking, Option<usize>), ChangeError> {
        let (date, closed) = (change.date, self.closed()?);
        let layout = policy.layouts.iter().find(|layout| *layout.name == *change.table.as_bytes());
        let layout = layout.ok_or(ChangeError::NotYet("read the settings that have this table"))?;
        if date > closed {
            return Err(ChangeError::NotClosed { date, closed });
        } else if policy.retention_days.is_some_and(|days| closed.0.abs_diff(date.0) >= days)
            && !self.catalogue()?.partitions.contains(&date)
        {
            return Err(ChangeError::Expired(date));
        }
        let rewrite = self.writer.begin_change(change, layout.clone())?;
        let before = self.writer.snapshot()?.count_merged(date, layout).ok();
        Ok((Taking::new(rewrite, layout.empty.clone()), before))
    }

    fn commit(&self, entry: Entry, based_on: Option<u64>) -> Result<(), ChangeError> {
        if self.pending()? != Some(entry.change.revision) {
            return Err(ChangeError::NotBegun);
        }
        self.with_log(|log| {
            let is_later = |other: &&Entry| based_on.is_some_and(|revision| other.change.revision > revision);
            let is_same = |it: &&Entry| (it.change.date, &it.change.table) == (entry.change.date, &entry.change.table);
            match log.entries.iter().rev().take_while(is_later).find(is_same) {
                Some(rival) => Err(ChangeError::Conflict(rival.number)),
                None => Ok(log.decide(&self.writer, entry)?),
            }
        })
    }

    /// Deletes the old rows that no query can still be reading. Returns whether any are left to wait for.
    pub fn sweep(&self, turn: &mut Turn, policy: &Policy, now: Instant) -> Result<bool, ChangeError> {
        let seen = std::mem::take(&mut turn.superseded_at);
        for change in self.writer.superseded_changes()? {
            let since = seen.get(&change).copied().unwrap_or(now);
            if now - since >= policy.grace {
                self.writer.forget_change(&change)?;
            } else {
                turn.superseded_at.insert(change, since);
            }
        }
        Ok(!turn.superseded_at.is_empty())
    }
}

impl Taking {
    fn new(rewrite: Rewrite, empty: Table) -> Taking {
        let columns = empty.columns().iter().cloned().chain([Vector::empty(Kind::Long).into()]).collect();
        Taking { rewrite, empty, columns, bytes: 0 }
    }

    fn add(mut self, writer: &Writer, rows: &[u8]) -> Result<Taking, ChangeError> {
        let mut reader = Reader::new(rows);
        // The sender's table is narrower or wider while a new column is being rolled out.
        (self
            .columns
            .iter_mut()
            .try_for_each(|column| reader.append_to(column).map(drop))
            .and_then(|()| reader.finish()))
        .map_err(|_| ChangeError::NotYet("agree with the other roles on this table's columns"))?;
        self.bytes += rows.len();
        if self.bytes < PIECE_BYTES { Ok(self) } else { self.flush(writer) }
    }

    fn flush(self, writer: &Writer) -> Result<Taking, ChangeError> {
        let Taking { mut rewrite, empty, mut columns, .. } = self;
        let Some(Value::Vector(arrivals)) = columns.pop() else { unreachable!("they come last") };
        if let Data::I64(arrivals) = arrivals.into_data()
            && !arrivals.is_empty()
        {
            let table = Table::new(empty.names().clone(), columns).map_err(|_| DecodeError::Malformed("rows"))?;
            writer.add_to_change(&mut rewrite, table, arrivals)?;
        }
        Ok(Taking::new(rewrite, empty))
    }
}

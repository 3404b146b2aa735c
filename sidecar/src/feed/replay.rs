//! Publishes tickerplant logs. They are read through first, because a feed that fails half-way cannot be run again
//! without repeating rows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tickstack_kdb::Symbol;
use tickstack_kdb::log::{LogError, LogReader, side};

use super::update::Update;
use super::{Publisher, Stop};
use crate::output::counted;

/// TorQ keeps this table of its logs in their folder, so `FOLDER/*` brings it along.
const TORQ_INDEX: &str = "stpmeta";
/// A time this far beyond a log's first is a mistake in the data, and waiting for it would stall the replay.
const WILD_AFTER_NANOS: i64 = 366 * 86_400 * 1_000_000_000;

pub struct Logs<'a> {
    logs: Vec<Log<'a>>,
    /// Those that will be published, as far as the check could see.
    tables: BTreeSet<Symbol>,
    only: Option<&'a str>,
    salvage: bool,
}

#[derive(Clone, Copy)]
struct Log<'a> {
    path: &'a Path,
    /// Where the checked messages end, as a live log goes on growing. A pipe cannot be read twice, so is not checked.
    checked_bytes: Option<u64>,
}

impl<'a> Logs<'a> {
    pub fn check(paths: &'a [PathBuf], only: Option<&'a str>, salvage: bool) -> Result<Self> {
        let (mut logs, mut tables) = (Vec::new(), BTreeSet::new());
        for path in paths {
            let metadata = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(
                !metadata.is_dir(),
                "{} is a folder: name its logs, as in {}",
                path.display(),
                path.join("*").display()
            );
            let mut log = Log { path, checked_bytes: None };
            if paths.len() > 1 && path.ends_with(TORQ_INDEX) {
                note!("skipping {}: it is TorQ's list of logs, not a log", path.display());
                continue;
            } else if paths.iter().any(|log| side_file(log) == *path) {
                continue;
            } else if metadata.is_file() {
                log.checked_bytes = Some(log.scan(salvage, &mut tables).map_err(nothing_sent)?);
            }
            logs.push(log);
        }
        if let Some(only) = only {
            let found: Vec<_> = tables.iter().map(Symbol::to_string).collect();
            tables.retain(|table| **table == *only.as_bytes());
            let absent = tables.is_empty() && !found.is_empty() && logs.iter().all(|log| log.checked_bytes.is_some());
            ensure!(!absent, "the logs hold no rows for {only}, only for {}", found.join(", "));
        }
        Ok(Self { logs, tables, only, salvage })
    }

    pub fn publish(&self, publisher: &mut Publisher, speed: Option<f64>, stop: &Stop) -> Result<()> {
        publisher.tables(self.tables.iter().map(|table| &**table)).map_err(nothing_sent)?;
        match speed {
            Some(speed) => self.publish_by_time(publisher, speed, stop),
            None => self.publish_in_turn(publisher, stop),
        }
    }

    fn publish_in_turn(&self, publisher: &mut Publisher, stop: &Stop) -> Result<()> {
        for log in &self.logs {
            let mut cursor = log.open(self.only, self.salvage)?;
            while cursor.advance()? {
                ensure!(!stop.now(), "interrupted in {}", log.path.display());
                cursor.send(publisher)?;
            }
            cursor.report_skipped();
        }
        Ok(())
    }

    /// Each log keeps its own order. A message with no time, an earlier one or a wild one goes out at once.
    fn publish_by_time(&self, publisher: &mut Publisher, speed: f64, stop: &Stop) -> Result<()> {
        let mut waiting = BTreeMap::new();
        let queue = |waiting: &mut BTreeMap<_, _>, index: usize, mut cursor: Cursor<'a>| -> Result<()> {
            if cursor.advance()? {
                waiting.insert((cursor.time(), index), cursor);
            } else {
                cursor.report_skipped();
            }
            Ok(())
        };
        for (index, log) in self.logs.iter().enumerate() {
            queue(&mut waiting, index, log.open(self.only, self.salvage)?)?;
        }
        let (start, mut first_time) = (Instant::now(), None);
        while let Some(((time, index), cursor)) = waiting.pop_first() {
            let nanos = time.map_or(0, |time| time.saturating_sub(*first_time.get_or_insert(time)).max(0));
            let due = Duration::try_from_secs_f64(nanos as f64 / 1e9 / speed).unwrap_or(Duration::MAX);
            if due > start.elapsed() {
                publisher.flush()?;
            }
            ensure!(!stop.within(due.saturating_sub(start.elapsed())), "interrupted in {}", cursor.path.display());
            cursor.send(publisher)?;
            queue(&mut waiting, index, cursor)?;
        }
        Ok(())
    }
}

/// Reads the log at `path` from `file`, checking it against its side file if it has one.
pub fn open_log<R: Read>(path: &Path, file: R) -> Result<LogReader<R>> {
    let reader = LogReader::new(file).with_context(|| path.display().to_string())?;
    Ok(match File::open(side_file(path)) {
        Ok(side) => reader.checked_by(BufReader::new(side)),
        Err(_) => reader,
    })
}

fn side_file(log: &Path) -> PathBuf {
    let mut path = log.as_os_str().to_owned();
    path.push(side::SUFFIX);
    path.into()
}

fn nothing_sent(error: anyhow::Error) -> anyhow::Error {
    anyhow!("{error:#}\nnothing was published")
}

impl<'a> Log<'a> {
    fn open(self, only: Option<&'a str>, salvage: bool) -> Result<Cursor<'a>> {
        let Log { path, checked_bytes } = self;
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let reader = open_log(path, file.take(checked_bytes.unwrap_or(u64::MAX)))?;
        let (table, data, skipped) = Default::default();
        Ok(Cursor { path, reader, only, salvage, messages: 0, first_time: None, table, data, skipped })
    }

    /// Adds the log's tables to `tables`, and gives the length of its whole messages.
    fn scan(self, salvage: bool, tables: &mut BTreeSet<Symbol>) -> Result<u64> {
        let mut cursor = self.open(None, salvage)?;
        while cursor.advance()? {
            if !tables.contains(&cursor.table[..]) {
                tables.insert(Symbol::new(&cursor.table));
            }
        }
        Ok(cursor.reader.position())
    }
}

/// Walks the updates of one log.
struct Cursor<'a> {
    path: &'a Path,
    reader: LogReader<std::io::Take<File>>,
    only: Option<&'a str>,
    salvage: bool,
    messages: u64,
    first_time: Option<i64>,
    table: Vec<u8>,
    data: Vec<u8>,
    /// The messages that are not updates, counted by what they are.
    skipped: BTreeMap<String, u64>,
}

impl Cursor<'_> {
    /// Moves to the next update, if there is one.
    fn advance(&mut self) -> Result<bool> {
        let path = self.path.display();
        loop {
            let message = match self.reader.next_message() {
                Ok(Some(message)) => message,
                Ok(None) => return Ok(false),
                Err(LogError::Io(error)) => return Err(error).with_context(|| format!("cannot read {path}")),
                Err(fault) => {
                    let whole = counted(self.messages, "whole message");
                    if !self.salvage {
                        bail!("{path}: {fault}; --salvage publishes the {whole} before it");
                    }
                    note!("warning: {path}: {fault}; keeping the {whole} before it");
                    return Ok(false);
                }
            };
            self.messages += 1;
            match Update::parse(message) {
                Ok(update) if self.only.is_some_and(|only| only.as_bytes() != update.table) => {}
                Ok(update) => {
                    update.table.clone_into(&mut self.table);
                    update.data.clone_into(&mut self.data);
                    return Ok(true);
                }
                Err(what) => *self.skipped.entry(what).or_default() += 1,
            }
        }
    }

    fn update(&self) -> Update<'_> {
        Update { table: &self.table, data: &self.data }
    }

    /// The update's time, unless it is wild.
    fn time(&mut self) -> Option<i64> {
        let time = self.update().time()?;
        (time.saturating_sub(*self.first_time.get_or_insert(time)) < WILD_AFTER_NANOS).then_some(time)
    }

    fn send(&self, publisher: &mut Publisher) -> Result<()> {
        publisher.send(&self.table, &self.data, self.update().rows())
    }

    fn report_skipped(&self) {
        for (what, count) in &self.skipped {
            let messages = counted(count, "message");
            note!("warning: {}: skipped {messages} ({what}): only upd calls are published", self.path.display());
        }
    }
}

//! Publishes tickerplant logs and CSV files. They are read through first, because a feed that fails half-way cannot be
//! run again without repeating rows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use tickstack_kdb::{Atom, Date, Symbol, Value};

use super::csv::CsvUpdates;
use super::input::{Input, without_companions};
use super::log::LogUpdates;
use super::update::Updates;
use super::{Destinations, Publisher, Stop};
use crate::csv::{self, Csv, Needs};
use crate::progress::{self, Bar, Unit};
use crate::target::Link;

/// A time this far beyond a file's first is a mistake in the data, and waiting for it would stall the replay.
const WILD_AFTER_NANOS: i64 = 366 * 86_400 * 1_000_000_000;

pub struct Files<'a> {
    /// Each with where the whole messages of a log end.
    inputs: Vec<(Input, u64)>,
    /// Those that the logs will publish to, as far as the check could see.
    tables: BTreeSet<Symbol>,
    only: Option<&'a str>,
    salvage: bool,
}

impl<'a> Files<'a> {
    /// Checks the logs. CSV files wait for the stack's tables.
    pub fn open(paths: &[PathBuf], only: Option<&'a str>, salvage: bool) -> Result<Self> {
        let (mut inputs, mut tables) = (Vec::new(), BTreeSet::new());
        let _bar = Bar::show("checking", Unit::Bytes, None);
        for path in without_companions(paths) {
            let within = path.join("*");
            ensure!(!path.is_dir(), "{} is a folder: name its files, as in {}", path.display(), within.display());
            let (input, mut end) = (Input::open(path, true)?.watched_by(progress::advance), u64::MAX);
            if input.is_kdb && input.can_be_read_twice() {
                end = scan(&input, salvage, &mut tables).map_err(nothing_sent)?;
            }
            inputs.push((input, end));
        }
        if let Some(only) = only {
            let found: Vec<_> = tables.iter().map(Symbol::to_string).collect();
            tables.retain(|table| **table == *only.as_bytes());
            let absent = tables.is_empty() && !found.is_empty() && inputs.iter().all(|&(_, end)| end != u64::MAX);
            ensure!(!absent, "the logs hold no rows for {only}, only for {}", found.join(", "));
        }
        Ok(Self { inputs, tables, only, salvage })
    }

    pub fn publish(&self, publisher: &mut Publisher, speed: Option<f64>, options: &csv::Options) -> Result<()> {
        publisher.tables(self.tables.iter().map(|table| &**table)).map_err(nothing_sent)?;
        // Only CSV needs these, so logs can also go to a tickerplant that is not ours.
        let has_csv = self.inputs.iter().any(|(input, _)| !input.is_kdb);
        let stack = has_csv.then(|| tables_and_date(publisher)).transpose()?;
        let (mut checked, _bar) = (Vec::new(), Bar::show("checking", Unit::Bytes, None));
        for (input, end) in &self.inputs {
            checked.push(match stack.as_ref().filter(|_| !input.is_kdb) {
                Some((tables, open)) => {
                    let csv =
                        Csv::check(input, tables, self.only, Needs::ShortSymbols, options).map_err(nothing_sent)?;
                    Checked::Csv(csv.into(), *open)
                }
                None => Checked::Log(input, *end),
            });
        }
        let bytes = self.inputs.iter().map(|(input, end)| Some(input.length()?.min(*end))).sum();
        let _bar = Bar::show("publishing", Unit::Bytes, bytes);
        let (cursors, stop) = (checked.iter().map(|file| self.cursor(file, speed.is_some())), Stop::on_signal()?);
        match speed {
            Some(speed) => publish_by_time(cursors, publisher, speed, &stop),
            None => publish_in_turn(cursors, publisher, &stop),
        }
    }

    fn cursor<'f>(&'f self, file: &'f Checked<'f>, is_paced: bool) -> Result<Cursor<'f>> {
        let (input, updates): (_, Box<dyn Updates>) = match file {
            Checked::Log(input, end) => (*input, Box::new(LogUpdates::open(input, *end, self.salvage)?)),
            Checked::Csv(csv, open) => (csv.input, Box::new(CsvUpdates::open(csv, *open, is_paced)?)),
        };
        Ok(Cursor { input, updates, only: self.only, first_time: None })
    }
}

enum Checked<'a> {
    Log(&'a Input, u64),
    /// With the open date.
    Csv(Box<Csv<'a>>, Date),
}

/// Adds the log's tables to `tables`, and gives the length of its whole messages.
fn scan(log: &Input, salvage: bool, tables: &mut BTreeSet<Symbol>) -> Result<u64> {
    let mut updates = LogUpdates::open(log, u64::MAX, salvage)?;
    while updates.advance()? {
        if !tables.contains(updates.update().table) {
            tables.insert(Symbol::new(updates.update().table));
        }
    }
    Ok(updates.position())
}

fn tables_and_date(publisher: &mut Publisher) -> Result<(Destinations, Date)> {
    let Value::Atom(Atom::Date(open)) = publisher.ask(".u.d")? else { bail!("the router's .u.d is not a date") };
    Ok((csv::destinations(&mut Link::open(publisher.target().clone())?)?, Date(open)))
}

fn nothing_sent(error: anyhow::Error) -> anyhow::Error {
    anyhow!("{error:#}\nnothing was published")
}

fn publish_in_turn<'a>(
    cursors: impl Iterator<Item = Result<Cursor<'a>>>,
    publisher: &mut Publisher,
    stop: &Stop,
) -> Result<()> {
    for cursor in cursors {
        let mut cursor = cursor?;
        while cursor.advance()? {
            ensure!(!stop.now(), "interrupted in {}", cursor.input);
            cursor.send(publisher)?;
        }
    }
    Ok(())
}

/// Each file keeps its own order. An update with no time, an earlier one or a wild one goes out at once.
fn publish_by_time<'a>(
    cursors: impl Iterator<Item = Result<Cursor<'a>>>,
    publisher: &mut Publisher,
    speed: f64,
    stop: &Stop,
) -> Result<()> {
    let mut waiting = BTreeMap::new();
    let queue = |waiting: &mut BTreeMap<_, _>, index: usize, mut cursor: Cursor<'a>| -> Result<()> {
        if cursor.advance()? {
            waiting.insert((cursor.time(), index), cursor);
        }
        Ok(())
    };
    for (index, cursor) in cursors.enumerate() {
        queue(&mut waiting, index, cursor?)?;
    }
    let (start, mut first_time) = (Instant::now(), None);
    while let Some(((time, index), cursor)) = waiting.pop_first() {
        let nanos = time.map_or(0, |time| time.saturating_sub(*first_time.get_or_insert(time)).max(0));
        let due = Duration::try_from_secs_f64(nanos as f64 / 1e9 / speed).unwrap_or(Duration::MAX);
        if due > start.elapsed() {
            publisher.flush()?;
        }
        ensure!(!stop.within(due.saturating_sub(start.elapsed())), "interrupted in {}", cursor.input);
        cursor.send(publisher)?;
        queue(&mut waiting, index, cursor)?;
    }
    Ok(())
}

/// Walks the updates of one file that are to be published.
struct Cursor<'a> {
    input: &'a Input,
    updates: Box<dyn Updates + 'a>,
    only: Option<&'a str>,
    first_time: Option<i64>,
}

impl Cursor<'_> {
    fn advance(&mut self) -> Result<bool> {
        while self.updates.advance()? {
            if self.only.is_none_or(|only| only.as_bytes() == self.updates.update().table) {
                return Ok(true);
            }
        }
        self.updates.report_skipped();
        Ok(false)
    }

    /// The update's time, unless it is wild.
    fn time(&mut self) -> Option<i64> {
        let time = self.updates.update().time()?;
        (time.saturating_sub(*self.first_time.get_or_insert(time)) < WILD_AFTER_NANOS).then_some(time)
    }

    fn send(&self, publisher: &mut Publisher) -> Result<()> {
        let update = self.updates.update();
        publisher.send(update.table, update.data, update.rows())
    }
}

//! Stores what the survey found, one date of one table at a time.

use std::collections::HashMap;
use std::io::{self, Write};
use std::slice;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tickstack_kdb::ipc::decode;
use tickstack_kdb::{Date, Value};
use tickstack_transfer::{CallError, Held, Load, Remote, Stack, held, replace};

use super::batch::Batch;
use super::digest::Digest;
use super::report::Report;
use super::saved::Saved;
use super::spool::Spool;
use super::survey::{Piece, Rows, Survey};
use super::{Args, fit};
use crate::feed::Destination;
use crate::output::counted;
use crate::progress::{self, Bar, Unit};

#[derive(Debug, PartialEq)]
enum Step {
    /// Neither the source nor the stack has rows.
    Nothing,
    AlreadyHeld,
    Import,
    Replace,
    Refuse,
}

fn step(rows: u64, digest: &str, held: &Held, may_replace: bool) -> Step {
    match (rows, held.rows) {
        (0, 0) => Step::Nothing,
        (_, 0) => Step::Import,
        _ if held.digest == digest && held.rows == rows => Step::AlreadyHeld,
        _ if may_replace => Step::Replace,
        _ => Step::Refuse,
    }
}

pub struct Loader<'a> {
    args: &'a Args,
    stack: &'a mut dyn Remote,
    closed: Date,
    source: Source<'a>,
    stored: u64,
    already_held: u64,
}

/// Apart from the rest, so that it can be read while the stack is called.
struct Source<'a> {
    args: &'a Args,
    spool: Spool<'a>,
    report: Report,
}

impl<'a> Loader<'a> {
    pub fn load(survey: Survey<'a>, stack: &'a mut dyn Remote, closed: Date, args: &'a Args) -> Result<()> {
        let Survey { tables, pieces, spool, report, .. } = survey;
        let source = Source { args, spool, report };
        let mut loader = Loader { args, stack, closed, source, stored: 0, already_held: 0 };
        let (steps, bar) = (pieces.len(), Bar::show("importing", Unit::Steps("parts"), Some(pieces.len() as u64)));
        for (done, ((date, name), pieces)) in pieces.iter().enumerate() {
            progress::reach(done, steps, &date.map_or_else(|| name.to_string(), |date| format!("{date} {name}")));
            let table = tables.require(name)?;
            let loaded = match *date {
                Some(date) => loader.load_date(date, table, pieces).with_context(|| format!("{date} {name}")),
                None => loader.upsert(table, pieces).with_context(|| name.to_string()),
            };
            loaded.map_err(|error| anyhow!("{error:#}\n{}; run it again to go on from there", loader.summary()))?;
        }
        drop(bar);
        let summary = loader.summary();
        ensure!(loader.source.report.failed == 0, "{summary}");
        Ok(writeln!(io::stdout(), "{summary}")?)
    }

    fn summary(&self) -> String {
        let Report { skipped, failed, .. } = self.source.report;
        let mut parts = vec![format!("{} {}imported", counted(self.stored, "row"), self.would_be())];
        parts.extend((self.already_held > 0).then(|| format!("{} already there", self.already_held)));
        parts.extend((skipped > 0).then(|| format!("{} skipped", counted(skipped, "item"))));
        parts.extend((failed > 0).then(|| format!("{} failed", counted(failed, "item"))));
        parts.join(", ")
    }

    fn would_be(&self) -> &'static str {
        if self.args.dry_run { "would be " } else { "" }
    }

    /// An error is one that the dates after this would meet too.
    fn load_date(&mut self, date: Date, table: &Destination, pieces: &[Piece]) -> Result<()> {
        let (name, closed) = (table.name(), self.closed);
        let what = format!("{date} {name}");
        let loaded = if date > closed {
            Err(anyhow!("the date is not closed; the last that is closed is {closed}"))
        } else {
            let held = held(self.stack, date)?.remove(name).unwrap_or_default();
            self.replace(date, table, pieces, &held)
        };
        match loaded {
            Ok(Some(outcome)) => say(&what, &outcome),
            Ok(None) => {}
            Err(error) if error.downcast_ref().is_some_and(is_general) => return Err(error),
            Err(error) => self.source.report.fail(what, format!("{error:#}")),
        }
        Ok(())
    }

    /// Every row is read and checked before any is sent.
    fn replace(&mut self, date: Date, table: &Destination, pieces: &[Piece], held: &Held) -> Result<Option<String>> {
        self.source.require_distinct(date, table, pieces)?;
        let (rows, digest) = self.source.read(Some(date), table, pieces, &mut |_| Ok(()))?;
        let (new, old) = (counted(rows, "row"), counted(held.rows, "other row"));
        let outcome = match step(rows, &digest, held, self.args.replace) {
            Step::Nothing => return Ok(None),
            Step::AlreadyHeld => {
                self.already_held += rows;
                return Ok(Some(format!("{new} already there")));
            }
            Step::Refuse => bail!("it holds {old}; --replace puts the source's {rows} in their place"),
            Step::Import => format!("{new} {}imported", self.would_be()),
            Step::Replace => format!("{new} {}imported in place of {old}", self.would_be()),
        };
        if !self.args.dry_run {
            let load = Load { date, table: table.name(), action: "import", source: &name_of(pieces), digest: &digest };
            replace(self.stack, &load, |add| {
                let mut send = |batch: &Batch| add(decode(&batch.serialised(&table.schema))?);
                let (_, sent) = self.source.read(Some(date), table, pieces, &mut send)?;
                ensure!(sent == digest, "the source changed while it was read");
                Ok(())
            })?;
        }
        self.stored += rows;
        Ok(Some(outcome))
    }

    fn upsert(&mut self, table: &Destination, pieces: &[Piece]) -> Result<()> {
        let (rows, _) = self.source.read(None, table, pieces, &mut |batch| {
            if !self.args.dry_run {
                Stack(self.stack)
                    .apply(".u.upd", &[Value::symbol(table.name()), decode(&batch.serialised(&table.schema))?])?;
            }
            Ok(())
        })?;
        self.stored += rows;
        say(table.name(), &format!("{} {}upserted", counted(rows, "row"), self.would_be()));
        Ok(())
    }
}

impl Source<'_> {
    /// A path within another, or a file that was fetched twice, would count its rows twice.
    fn require_distinct(&mut self, date: Date, table: &Destination, pieces: &[Piece]) -> Result<()> {
        let mut seen = HashMap::new();
        for piece in pieces.iter().filter(|_| pieces.len() > 1) {
            let (rows, digest) = self.read(Some(date), table, slice::from_ref(piece), &mut |_| Ok(()))?;
            if let Some(first) = seen.insert(digest, &piece.source).filter(|&first| rows > 0 && *first != piece.source)
            {
                bail!("{} and {} give the same rows; leave one out", first.display(), piece.source.display());
            }
        }
        Ok(())
    }

    /// Gives the number of rows, and their digest.
    fn read(
        &mut self,
        date: Option<Date>,
        table: &Destination,
        pieces: &[Piece],
        each: &mut dyn FnMut(&Batch) -> Result<()>,
    ) -> Result<(u64, String)> {
        let mut digest = Digest::new(&table.schema);
        let mut each = |batch: &Batch| {
            digest.add(batch);
            each(batch)
        };
        for piece in pieces {
            match &piece.rows {
                Rows::Spooled(run) => self.spool.read(*run, &table.schema, &mut each)?,
                Rows::Saved(path, enumerations) => {
                    let saved = Saved::open(path, enumerations)?;
                    if saved.rows > 0 {
                        let chosen = fit::choose(&saved.names, table, &self.args.csv, &mut self.report)?;
                        fit::read(&saved, &chosen, |rows| each(&fit::batch(&rows, table, date)?))?;
                    }
                }
            }
        }
        Ok((digest.rows, digest.finish()))
    }
}

fn is_general(error: &CallError) -> bool {
    error.is_passing() || error.to_string().starts_with("access")
}

/// For the log of changes.
fn name_of(pieces: &[Piece]) -> String {
    let first = &pieces[0].source;
    match pieces.iter().filter(|piece| piece.source != *first).count() {
        0 => first.display().to_string(),
        others => format!("{} and {others} more", first.display()),
    }
}

/// A reader that has gone, such as `head`, must not stop the import half-way.
fn say(what: &str, outcome: &str) {
    _ = progress::aside(|| writeln!(io::stdout(), "{what}: {outcome}"));
}

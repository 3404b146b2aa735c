//! Finds which rows the sources have for each date of each table.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use tickstack_kdb::file::{Database, Enumerations, Splayed, is_table_file};
use tickstack_kdb::{Atom, Date, Symbol, Table};
use tickstack_spec as spec;

use super::batch::Batch;
use super::report::Report;
use super::saved::{Found, Saved, contents};
use super::spool::{Run, Spool};
use super::{Args, fit, updates};
use crate::csv::{Csv, DATE, Needs};
use crate::feed::{Destination, Destinations, Input, LogUpdates, Updates, without_companions};
use crate::progress::{self, Bar, Unit};
use crate::target::parse_date;

/// One source's rows for one date of one table.
pub struct Piece {
    pub source: Rc<Path>,
    pub rows: Rows,
}

pub enum Rows {
    /// A table in a date's partition, read where it lies, and only when its turn comes.
    Saved(PathBuf, Rc<Enumerations>),
    Spooled(Run),
}

pub struct Survey<'a> {
    args: &'a Args,
    pub tables: &'a Destinations,
    /// By date, which a reference table lacks, and by table.
    pub pieces: BTreeMap<(Option<Date>, &'a str), Vec<Piece>>,
    pub spool: Spool<'a>,
    pub report: Report,
    /// The path on the command line that is being read.
    source: Rc<Path>,
}

impl<'a> Survey<'a> {
    pub fn of(args: &'a Args, tables: &'a Destinations) -> Result<Survey<'a>> {
        let (pieces, spool, report) = Default::default();
        let mut survey = Survey { args, tables, pieces, spool, report, source: Path::new("").into() };
        let (mut seen, _bar) = (BTreeSet::new(), Bar::show("checking", Unit::Bytes, None));
        for path in without_companions(&args.paths) {
            // A pipe has no other name.
            survey.source = path.canonicalize().unwrap_or_else(|_| path.into()).into();
            ensure!(seen.insert(survey.source.clone()), "{} is named twice", path.display());
            survey.add(path)?;
        }
        let table = args.table.as_ref().map(|table| format!(" of {table}")).unwrap_or_default();
        let date = args.date.map(|date| format!(" for {date}")).unwrap_or_default();
        let expects_rows = args.table.is_some() || args.date.is_some() || survey.report.skipped > 0;
        ensure!(!survey.pieces.is_empty() || !expects_rows, "found no rows{table}{date} that the stack can take");
        Ok(survey)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        if path.is_dir() {
            self.add_database(path)
        } else if path.is_file() && is_table_file(path)? {
            let enumerations = Enumerations::new(self.source.parent().unwrap_or(path)).into();
            self.add_saved(Found::at(self.source.to_path_buf(), None), true, &enumerations)
        } else {
            let input = Input::open(path, false)?.watched_by(progress::advance);
            if input.is_kdb { self.add_log(&input) } else { self.add_csv(&input) }
        }
    }

    fn add_database(&mut self, path: &Path) -> Result<()> {
        let database = Database::open(path)?;
        let (all, is_alone) = (contents(&database)?, Splayed::is_at(path));
        let has_partitions = !database.partitions.is_empty();
        let enumerations = Rc::new(if has_partitions { Enumerations::only_in(path) } else { database.enumerations });
        let mut has_tables = false;
        for found in all {
            let is_unwanted = !is_alone && self.is_unwanted(&found.name);
            // With --date, nothing but that date is wanted of a partitioned database.
            let is_other_date = self.args.date.is_some_and(|date| match found.partition {
                Some(Atom::Date(days)) => days != date.0,
                Some(_) => false,
                None => has_partitions,
            });
            if is_unwanted || is_other_date {
                has_tables = true;
                continue;
            }
            let shown = found.path.display();
            match found.is_table() {
                Ok(true) => {
                    has_tables = true;
                    self.add_saved(found, is_alone, &enumerations)?;
                }
                Ok(false) if found.partition.is_some() && found.path.is_dir() => {
                    self.report.fail(shown, "it has no .d file to list its columns");
                }
                Ok(false) => self.report.pass_over(shown, "it is not a table"),
                Err(error) => self.report.fail(shown, format!("{error:#}")),
            }
        }
        let within = path.join("*");
        ensure!(
            has_tables,
            "{} holds no kdb+ tables; name logs or CSV files as in {}",
            path.display(),
            within.display()
        );
        Ok(())
    }

    fn is_unwanted(&self, table: &str) -> bool {
        self.args.table.as_ref().is_some_and(|only| only != table) || self.args.csv.skip.iter().any(|it| it == table)
    }

    fn destination(&self, name: &str) -> Result<&'a Destination, &'static str> {
        let table = self.tables.find(name).ok_or("the manifest has no such table")?;
        table.declared.persist.then_some(table).ok_or("the manifest has `persist: false`, so it keeps no closed dates")
    }

    fn add_saved(&mut self, found: Found, is_alone: bool, enumerations: &Rc<Enumerations>) -> Result<()> {
        let name = self.args.table.as_deref().filter(|_| is_alone).unwrap_or(&found.name);
        let table = self.destination(name).and_then(|table| match found.partition {
            Some(_) if table.is_reference() => Err("it is partitioned, and the manifest has it as a reference table"),
            _ => Ok(table),
        });
        let table = match table {
            Ok(table) => table,
            Err(why) if Saved::open(&found.path, enumerations).is_ok_and(|saved| saved.rows == 0) => {
                self.report.pass_over(format!("table {name} where it is empty"), why);
                return Ok(());
            }
            Err(why) => {
                self.report.skip(format!("table {name}"), why);
                return Ok(());
            }
        };
        // The path may be one partition of a database, or one table in it.
        let folder = found.path.parent().and_then(Path::file_name).and_then(|name| parse_date(name.to_str()?).ok());
        if let Some(date) = folder.filter(|_| !table.is_reference()) {
            if self.args.date.is_none_or(|wanted| wanted == date) {
                let piece = Piece { source: self.source.clone(), rows: Rows::Saved(found.path, enumerations.clone()) };
                self.pieces.entry((Some(date), table.name())).or_default().push(piece);
            }
            return Ok(());
        }
        if matches!(found.partition, Some(Atom::Long(_))) && !self.args.csv.skips(name, "int") {
            self.report.skip(format!("column {name}.int"), "it is the partition's number, and dates take its place");
        }
        // The rows of a month or a year have dates of their own, which --date chooses from.
        let given = self.args.date.filter(|_| !matches!(found.partition, Some(Atom::Month(_) | Atom::Int(_))));
        let saved = Saved::open(&found.path, enumerations)?;
        let chosen = fit::choose(&saved.names, table, &self.args.csv, &mut self.report);
        let added = chosen.and_then(|chosen| fit::read(&saved, &chosen, |rows| self.add_rows(&rows, table, given)));
        added.with_context(|| found.path.display().to_string())
    }

    fn add_csv(&mut self, input: &Input) -> Result<()> {
        let Args { date, table, csv: options, .. } = self.args;
        let needs = if date.is_some() { Needs::Time } else { Needs::TimeAndDate };
        let csv = Csv::check(input, self.tables, table.as_deref(), needs, options)?;
        let name = csv.table.name();
        let table = self.destination(name).map_err(anyhow::Error::msg).with_context(|| format!("table {name}"))?;
        let (mut rows, mut is_empty) = (csv.rows()?, true);
        while let Some(rows) = rows.next_batch().with_context(|| input.to_string())? {
            self.add_rows(&rows, table, *date).with_context(|| input.to_string())?;
            is_empty = false;
        }
        if is_empty {
            self.report.pass_over(input, "it has a header and no rows");
        }
        Ok(())
    }

    fn add_log(&mut self, input: &Input) -> Result<()> {
        let given = self.args.date.or_else(|| updates::date_in_name(input.path.file_name()?.to_str()?));
        let mut log = LogUpdates::open(input, u64::MAX, self.args.salvage)?;
        while log.advance()? {
            let (update, number) = (log.update(), log.message());
            let name = String::from_utf8_lossy(update.table);
            match self.destination(&name) {
                _ if self.is_unwanted(&name) || update.rows() == 0 => {}
                Ok(table) => {
                    self.add_update(update.data, table, given).with_context(|| format!("{input}: message {number}"))?;
                }
                Err(why) => self.report.skip(format!("table {name}"), why),
            }
        }
        log.report_skipped();
        Ok(())
    }

    fn add_update(&mut self, data: &[u8], table: &'a Destination, given: Option<Date>) -> Result<()> {
        let is_skipped = |column: &spec::Column| self.args.csv.skips(table.name(), &column.name);
        if !table.is_reference()
            && !table.declared.columns.iter().any(is_skipped)
            && let Some(rows) = Batch::exact(&table.schema, data)
            && let Some(date) = updates::only_date(&rows, table, given)
        {
            return self.keep(Some(date), table, &rows);
        }
        let rows = updates::named(data, table)?;
        let chosen: Vec<Symbol> = fit::choose(rows.names(), table, &self.args.csv, &mut self.report)?;
        self.add_rows(&tickstack_q::kernel::table::project(&rows, &chosen)?, table, given)
    }

    /// `given` is the date for rows that have no `date` column.
    fn add_rows(&mut self, rows: &Table, table: &'a Destination, given: Option<Date>) -> Result<()> {
        if table.is_reference() {
            return self.keep(None, table, &fit::batch(rows, table, None)?);
        }
        if let (Some(date), None, Some(times)) = (given, rows.column(DATE), rows.column("time"))
            && times.items().filter_map(|time| fit::date_of(time.as_atom()?)).any(|own| own != date)
        {
            self.report.warn(format!("rows of {} that are timed on other days go to {date} too", table.name()));
        }
        for (date, rows) in fit::by_date(rows, given)? {
            if self.args.date.is_none_or(|wanted| wanted == date) {
                self.keep(Some(date), table, &fit::batch(&rows, table, Some(date))?)?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, date: Option<Date>, table: &'a Destination, rows: &Batch) -> Result<()> {
        let pieces = self.pieces.entry((date, table.name())).or_default();
        let run = match pieces.last() {
            Some(Piece { source, rows: Rows::Spooled(run) }) if Rc::ptr_eq(source, &self.source) => *run,
            _ => {
                let run = self.spool.begin();
                pieces.push(Piece { source: self.source.clone(), rows: Rows::Spooled(run) });
                run
            }
        };
        self.spool.add(run, &table.schema, rows)
    }
}

//! `tickstack import`: loads kdb+ databases, logs and CSV files into closed dates.
//!
//! The `survey` finds which rows belong to each date of each table, and changes nothing. Then each is `load`ed as one
//! change, unless the stack already holds those very rows, so an import that was cut off can simply be run again.

mod batch;
mod digest;
mod fit;
mod load;
mod report;
mod saved;
mod spool;
mod survey;
mod updates;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use tickstack_kdb::{Date, Value};
use tickstack_transfer::{Remote, Stack};

pub use saved::{Found, Saved, contents};

use crate::csv;
use crate::output::counted;
use crate::target::{Link, ROUTER_PORT, Target, parse_date};
use load::Loader;
use survey::Survey;

#[derive(clap::Args)]
pub struct Args {
    /// The router, as host:port[:user:password] [default: 127.0.0.1:5010]
    #[arg(long, value_name = "ROUTER")]
    to: Option<String>,
    /// kdb+ databases or tables, tickerplant logs or CSV files. Rows of one date and table are joined in this order
    #[arg(value_name = "PATH", required_unless_present = "undo")]
    paths: Vec<PathBuf>,
    /// The date for rows that have none; of a source that has dates, the only one to import
    #[arg(long, value_parser = parse_date)]
    date: Option<Date>,
    /// The table for a CSV file or a single saved table; of a database or log, the only one to import
    #[arg(long)]
    table: Option<String>,
    /// Replace a date of a table that already holds other rows
    #[arg(long)]
    replace: bool,
    /// Check every row and say what would happen, storing nothing
    #[arg(long)]
    dry_run: bool,
    /// Import the whole messages that come before a torn or damaged one, instead of refusing the log
    #[arg(long)]
    salvage: bool,
    #[command(flatten)]
    csv: csv::Options,
    /// Undo the last change to a closed date, which is one date of one table; with --date or --table, only if it is that one
    #[arg(long, conflicts_with_all = ["paths", "replace", "salvage", "csv"])]
    undo: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut stack = Link::open(Target::new(args.to.as_deref(), ROUTER_PORT)?)?;
    if args.undo {
        return undo(&mut stack, &args);
    }
    let tables = csv::destinations(&mut stack)?;
    args.table.as_deref().map(|name| tables.require(name)).transpose()?;
    let closed = Stack(&mut stack).closed_once_merged(&mut |line: String| note!("{line}"));
    let closed = closed.context("cannot tell which dates are closed")?;
    let survey = Survey::of(&args, &tables).map_err(|error| anyhow!("{error:#}\nnothing was imported"))?;
    Loader::load(survey, &mut stack, closed, &args)
}

/// It is not repeated if its answer is lost, since that could undo something else.
fn undo(stack: &mut Link, args: &Args) -> Result<()> {
    let [action, date, table, ..] = last_change(stack)?;
    let is_meant =
        args.date.is_none_or(|it| it.to_string() == date) && args.table.as_ref().is_none_or(|it| *it == table);
    ensure!(!action.is_empty() && action != "undo", "cannot undo: no change has been made, or the last was an undo");
    ensure!(is_meant, "cannot undo: the last change was to {date} {table}, and no earlier one can be undone");
    if args.dry_run {
        return Ok(writeln!(io::stdout(), "{date} {table}: its {action} would be undone")?);
    }
    stack.apply(".ts.undo", &[]).context("cannot undo")?;
    let [_, date, table, before, after] = last_change(stack).context("the change is undone")?;
    Ok(writeln!(io::stdout(), "{date} {table}: undone; it had {}, and has {after}", counted(before, "row"))?)
}

fn last_change(stack: &mut Link) -> Result<[String; 5]> {
    let query = Value::string("string last[.ts.changes]`action`date`table`before`after");
    let change = Stack(stack).call(&query).context("cannot read .ts.changes")?;
    Ok(std::array::from_fn(|index| {
        let text = change.item(index).unwrap_or(Value::NULL);
        String::from_utf8_lossy(text.as_text().unwrap_or_default()).into_owned()
    }))
}

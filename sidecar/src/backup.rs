//! `tickstack backup` and `tickstack restore`.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Context, Result};
use tickstack_kdb::{Date, Kind, Table, Value, timestamp_from_instant};
use tickstack_spec::BackupKeys;
use tickstack_transfer::backup::{self, Index, Options, Piece, Place, Restored, S3Access, Taken, Wanted};
use tickstack_transfer::udfs;

use crate::output::{Format, counted};
use crate::progress::Transfer;
use crate::target::{GATEWAY_PORT, Link, ROUTER_PORT, Target, parse_date};

#[derive(clap::Args)]
struct PlaceArgs {
    /// A folder, or s3://bucket/prefix with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY set
    place: String,
    /// The URL of S3-compatible storage [default: AWS's]
    #[arg(long, value_name = "URL", env = "AWS_ENDPOINT_URL", hide_env_values = true)]
    endpoint: Option<String>,
    /// The bucket's region [default: us-east-1]
    #[arg(long, env = "AWS_REGION")]
    region: Option<String>,
}

impl PlaceArgs {
    fn access(&self) -> Result<S3Access> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let keys = |(access_key_id, secret_access_key)| {
            let read =
                |path| std::fs::read_to_string(&path).with_context(|| format!("cannot read AWS_CA_BUNDLE, {path}"));
            let authorities = variable("AWS_CA_BUNDLE").map(read).transpose()?;
            anyhow::Ok(BackupKeys {
                access_key_id,
                secret_access_key,
                session_token: variable("AWS_SESSION_TOKEN"),
                authorities,
            })
        };
        let keys = variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY")).map(keys).transpose()?;
        Ok(S3Access { endpoint: self.endpoint.clone(), region: self.region.clone(), keys })
    }

    fn open(&self) -> Result<Place> {
        Place::open(&self.place, &self.access()?)
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("look").conflicts_with_all(["full", "force", "keep"]))]
#[command(group = clap::ArgGroup::new("look_at_one").args(["verify", "tables"]))]
pub struct BackupArgs {
    /// The gateway, as host:port[:user:password] [default: 127.0.0.1:5011]
    #[arg(long, value_name = "GATEWAY")]
    to: Option<String>,
    #[command(flatten)]
    place: PlaceArgs,
    /// Read and write everything again, which also mends damaged pages
    #[arg(long)]
    full: bool,
    /// Afterwards, remove all but the newest N backups
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,
    /// Back up even if the stack lacks what the place's newest backup holds
    #[arg(long)]
    force: bool,
    /// Only list the backups. Needs no stack
    #[arg(long, group = "look")]
    list: bool,
    /// Only check every page of a backup. Needs no stack
    #[arg(long, group = "look")]
    verify: bool,
    /// Only print a backup's tables, for a manifest. Needs no stack
    #[arg(long, group = "look")]
    tables: bool,
    /// Which one to verify or print [default: the newest]
    #[arg(long, value_name = "NUMBER", requires = "look_at_one")]
    backup: Option<u64>,
    /// How to print the list
    #[arg(short, long, value_enum, default_value = "q", requires = "list")]
    output: Format,
}

pub fn back_up(args: BackupArgs) -> Result<()> {
    if args.list {
        return args.output.print(&list(&args.place.open()?)?.into());
    } else if args.verify || args.tables {
        let place = args.place.open()?;
        let file = backup::find(&place, args.backup)?;
        let index = file.read(&place)?;
        if args.tables {
            return print_tables(&index);
        }
        backup::verify(&place, file.number, &index.pieces)?;
        note!("backup {} is whole: {}", file.number, contents(&index));
        return Ok(());
    }

    let mut gateway = Link::open(Target::new(args.to.as_deref(), GATEWAY_PORT)?)?;
    let place = Place::create(&args.place.place, &args.place.access()?)?;
    let options = Options { full: args.full, force: args.force, keep: args.keep };
    let Taken { number, is_new, index, pages_written, bytes_written, warnings } =
        backup::back_up(&mut gateway, &place, &options, &mut Transfer::new("backing up"))?;
    warnings.iter().for_each(|warning| note!("warning: {warning}"));
    let (state, pages) = (if is_new { "holds" } else { "already holds" }, counted(pages_written, "page"));
    note!("backup {number} in {place} {state} {}; wrote {pages}, {bytes_written} bytes", contents(&index));
    Ok(())
}

fn dates(index: &Index) -> usize {
    index.pieces.iter().filter_map(|piece| piece.date).collect::<BTreeSet<_>>().len()
}

fn total(index: &Index, of: fn(&Piece) -> u64) -> u64 {
    index.pieces.iter().map(of).sum()
}

fn contents(index: &Index) -> String {
    let (rows, dates) = (counted(total(index, Piece::rows), "row"), counted(dates(index), "date"));
    format!("{rows} and {dates}, up to {}", index.closed)
}

/// A damaged index gives a row of nulls.
fn list(place: &Place) -> Result<Table> {
    let (mut numbers, mut times, mut closed, mut counts) = (vec![], vec![], vec![], [vec![], vec![], vec![]]);
    for file in backup::list(place)? {
        let index = file.read_if_whole(place)?;
        if index.is_none() {
            note!("warning: the index of backup {} is damaged", file.number);
        }
        numbers.push(file.number as i64);
        times.push(index.as_ref().map_or(i64::MIN, |index| timestamp_from_instant(index.time)));
        closed.push(index.as_ref().map_or(i32::MIN, |index| index.closed.0));
        let found = index.map(|index| [dates(&index) as u64, total(&index, Piece::rows), total(&index, Piece::bytes)]);
        (0..).zip(&mut counts).for_each(|(at, column)| column.push(found.map_or(i64::MIN, |found| found[at] as i64)));
    }
    let [dates, rows, bytes] = counts.map(|column| Value::vector(Kind::Long, column));
    Ok(Table::from_columns([
        ("backup", Value::vector(Kind::Long, numbers)),
        ("time", Value::vector(Kind::Timestamp, times)),
        ("closed", Value::vector(Kind::Date, closed)),
        ("dates", dates),
        ("rows", rows),
        ("bytes", bytes),
    ])?)
}

/// JSON is YAML too.
fn print_tables(index: &Index) -> Result<()> {
    let mut out = std::io::stdout().lock();
    writeln!(out, "  tables:")?;
    let mut declared = index.tables.iter().filter(|table| table.name != udfs::NAME);
    declared.try_for_each(|table| Ok(writeln!(out, "    - {}", serde_json::to_string(table)?)?))
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The router, as host:port[:user:password] [default: 127.0.0.1:5010]
    #[arg(long, value_name = "ROUTER")]
    to: Option<String>,
    #[command(flatten)]
    place: PlaceArgs,
    /// Which one, from `tickstack backup --list` [default: the newest]
    #[arg(long, value_name = "NUMBER")]
    backup: Option<u64>,
    /// Only this table. May be repeated
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    /// Only this date and later ones, and no reference table unless --table names it
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    since: Option<Date>,
    /// Only this date and earlier ones
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    until: Option<Date>,
    /// Overwrite the rows that the stack holds for the same dates or keys
    #[arg(long)]
    replace: bool,
    /// Check everything and say what would be loaded, but store nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn restore(RestoreArgs { to, place, backup, tables, since, until, replace, dry_run }: RestoreArgs) -> Result<()> {
    let (place, mut router) = (place.open()?, Link::open(Target::new(to.as_deref(), ROUTER_PORT)?)?);
    let wanted = Wanted { number: backup, tables, since, until, replace, dry_run };
    let Restored { number, rows, rows_skipped } =
        backup::restore(&mut router, &place, &wanted, &mut Transfer::new("restoring"))?;
    let skipped = if rows_skipped > 0 { format!("; the stack already had {rows_skipped}") } else { String::new() };
    let verb = if dry_run { "would restore" } else { "restored" };
    note!("{verb} {} from backup {number}{skipped}", counted(rows, "row"));
    Ok(())
}

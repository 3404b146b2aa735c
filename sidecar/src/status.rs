//! `tickstack status`: the gateway's list of processes.

mod findings;
mod watch;

use std::fmt;
use std::io::Write;

use anyhow::{Context, Result};
use jiff::SignedDuration;
use tickstack_kdb::ipc::{Client, ClientError};
use tickstack_kdb::{Atom, Table, Value};

use crate::output::{Format, Rows};
use crate::target::{GATEWAY_PORT, Target};

/// Those that fit a terminal; the other formats have every column.
const SHOWN: [&str; 11] =
    ["name", "role", "shard", "stage", "health", "date", "offset", "lag", "rows", "memory", "detail"];

#[derive(clap::Args)]
pub struct Args {
    /// The gateway, as host:port[:user:password] [default: 127.0.0.1:5011]
    #[arg(long, value_name = "GATEWAY")]
    to: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "q")]
    output: Format,
    /// Show it again every second, until Ctrl-C
    #[arg(short, long)]
    watch: bool,
}

pub fn run(Args { to, output, watch }: Args) -> Result<()> {
    let target = Target::new(to.as_deref(), GATEWAY_PORT)?;
    if watch {
        return watch::run(&target, output);
    }
    let processes = ask(&target, &mut target.connect()?)?;
    if output != Format::Q {
        return output.print(&processes);
    }
    Ok(write!(std::io::stdout(), "{}", Report::of(&processes)?)?)
}

fn ask(target: &Target, gateway: &mut Client) -> Result<Value> {
    gateway.query(".ts.processes").map_err(|error| match error {
        ClientError::Signal(_) => target.failure(error).context("status needs the gateway, and a user who may query"),
        _ => target.failure(error),
    })
}

/// The processes, for a person to read.
struct Report {
    table: String,
    findings: Vec<String>,
    backup: Option<String>,
}

impl Report {
    fn of(processes: &Value) -> Result<Report> {
        let unexpected = "that is not a gateway's list of processes: check --to";
        let (processes, mut table) = (processes.as_table().context(unexpected)?, Vec::new());
        Rows::new(Format::Q, 0).write(&mut table, &summary(processes).context(unexpected)?)?;
        let backup = backup_age(processes).map(|age| format!("last backup: {age:#} ago"));
        Ok(Report { table: String::from_utf8(table)?, findings: findings::findings(processes), backup })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.table, if self.findings.is_empty() { "" } else { "\n" })?;
        self.findings.iter().chain(&self.backup).try_for_each(|line| writeln!(f, "{line}"))
    }
}

fn backup_age(processes: &Table) -> Option<SignedDuration> {
    processes.column("backupAge")?.items().find_map(|age| match age {
        Value::Atom(Atom::Timespan(nanos)) if nanos != i64::MIN => {
            Some(SignedDuration::from_secs(nanos / 1_000_000_000))
        }
        _ => None,
    })
}

fn summary(processes: &Table) -> Option<Table> {
    let column = |name| {
        let column = processes.column(name)?;
        Some((name, if name == "memory" { Value::symbols(column.items().map(mebibytes)) } else { column.clone() }))
    };
    Table::from_columns(SHOWN.into_iter().map(column).collect::<Option<Vec<_>>>()?).ok()
}

fn mebibytes(bytes: Value) -> String {
    match bytes {
        Value::Atom(Atom::Long(bytes @ 0..)) => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
        _ => String::new(),
    }
}

//! `tickstack role`: one process of a stack.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tickstack_roles::{LogMessages, log_filter};
use tickstack_spec::{Override, Role, Slot};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, format::Writer};
use tracing_subscriber::{prelude::*, registry::LookupSpan};

use crate::log::{self, LOG_FILTER};

#[derive(clap::Args)]
pub struct Args {
    /// router, tickerplant, rdb, wdb, idb, hdb, gateway, discovery, chained, pipeline or companion
    role: Role,
    /// The shard of a tickerplant, rdb, wdb, idb or hdb
    #[arg(long, value_name = "N")]
    shard: Option<u32>,
    /// A pipeline's name in spec.pipelines, or a companion's in spec.processes
    #[arg(long, value_name = "NAME")]
    unit: Option<String>,
    #[arg(long, value_name = "N", default_value_t = 0)]
    replica: u32,
    /// The stack's settings, as the operator or `tickstack up` writes them
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The stack's passwords, from the same source
    #[arg(long, value_name = "FILE")]
    secrets: PathBuf,
    /// A tickerplant's log folder; for a wdb, idb or hdb, the shard's folder; a pipeline's or companion's own
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Set a q variable, whatever the manifest says. The value is JSON, or else text
    #[arg(long = "set", value_name = "NAME=VALUE")]
    overrides: Vec<Override>,
    /// Share standard error with other roles, and exit when standard input closes
    #[arg(long, hide = true)]
    supervised: bool,
    /// How the log is written [default: text on a terminal, otherwise json]
    #[arg(long, value_name = "FORMAT", env = "TICKSTACK_LOG_FORMAT")]
    log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub fn run(
    Args { role, shard, unit, replica, config, secrets, data, overrides, supervised, log_format }: Args,
) -> Result<()> {
    ensure!(shard.is_some() || !role.is_sharded(), "each shard has its own {role}: say which with --shard N");
    ensure!(shard.is_none() || role.is_sharded(), "the {role} serves every shard: leave out --shard");
    ensure!(data.is_some() || role != Role::Tickerplant, "the tickerplant needs a folder for its log: add --data DIR");
    ensure!(data.is_some() || !role.uses_shard_folder(), "the {role} needs its shard's folder: add --data DIR");
    ensure!(unit.is_some() || !role.has_units(), "say which {role} with --unit NAME");
    ensure!(unit.is_none() || role.has_units(), "only a pipeline or a companion has a name: leave out --unit");
    ensure!(data.is_some() || !role.has_units(), "a {role} needs a folder of its own: add --data DIR");

    let filter = log_filter(&std::env::var(LOG_FILTER).unwrap_or_default()).context(LOG_FILTER)?;
    let (log, lines) = (tracing_subscriber::registry().with(filter).with(LogMessages), log::lines());
    let name = Slot { role, shard, unit: unit.as_deref(), replica }.name();
    let is_watched = supervised || std::io::IsTerminal::is_terminal(&io::stderr());
    match log_format.unwrap_or(if is_watched { LogFormat::Text } else { LogFormat::Json }) {
        LogFormat::Json => {
            log.with(lines.json().flatten_event(true).with_current_span(false).with_span_list(false)).init()
        }
        LogFormat::Text if supervised => {
            log.with(lines.map_event_format(|format| Named { name: name.clone(), format })).init();
        }
        LogFormat::Text => log.with(lines).init(),
    }
    if supervised {
        std::thread::spawn(exit_with_supervisor);
    }
    tickstack_roles::run(tickstack_roles::Options { role, shard, unit, replica, config, secrets, data, overrides })
        .context(name)
}

/// The kernel closes the supervisor's end of the pipe however it dies. A crash loses no acknowledged row, so exiting
/// at once is safe, and frees the ports for the next `up`.
fn exit_with_supervisor() {
    _ = io::copy(&mut io::stdin(), &mut io::sink());
    std::process::exit(1);
}

/// Starts each line with the name of the process.
struct Named<Format> {
    name: String,
    format: Format,
}

impl<S, N, Format> FormatEvent<S, N> for Named<Format>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    Format: FormatEvent<S, N>,
{
    fn format_event(&self, context: &FmtContext<S, N>, mut line: Writer, event: &Event) -> std::fmt::Result {
        write!(line, "{:14} ", self.name)?;
        self.format.format_event(context, line, event)
    }
}

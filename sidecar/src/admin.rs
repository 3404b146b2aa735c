//! `tickstack admin`: the controls for a bad night.

use anyhow::{Context, Result, ensure};
use tickstack_kdb::ipc::ClientError;
use tickstack_kdb::{Atom, Symbol, Table, Value};
use tickstack_q::kernel::table::without;
use tickstack_transfer::VERBATIM;

use crate::output::{Format, Rows};
use crate::target::{GATEWAY_PORT, Target};

#[derive(clap::Args)]
pub struct Args {
    /// The gateway, as host:port[:user:password] [default: 127.0.0.1:5011]
    #[arg(long, value_name = "GATEWAY", global = true)]
    to: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "q", global = true)]
    output: Format,
    #[command(subcommand)]
    control: Control,
}

#[derive(clap::Subcommand)]
enum Control {
    /// List the queries that are waiting or running on every gateway
    Queries,
    /// Stop a query
    Cancel {
        /// From `tickstack admin queries`
        id: i64,
    },
    /// List the clients of every process
    Clients,
    /// Close a client's connection. A feed's rows that were read are stored
    Disconnect {
        /// From `tickstack admin clients`, such as router-0
        process: String,
        /// From the same row
        handle: i32,
    },
    /// Try a failed step of end of day now
    Retry {
        /// Only on this shard [default: all]
        #[arg(long, value_name = "N")]
        shard: Option<u32>,
    },
    /// Show log levels, or set them until each process restarts
    LogLevel {
        /// `default` is the one that the process started with
        #[arg(value_parser = ["error", "warn", "info", "debug", "trace", "default"])]
        level: Option<String>,
        /// Only this process, such as rdb-0-0, or this role, such as rdb [default: all]
        #[arg(long, value_name = "NAME", requires = "level")]
        process: Option<String>,
    },
}

pub fn run(Args { to, output, control }: Args) -> Result<()> {
    let target = Target::new(to.as_deref(), GATEWAY_PORT)?;
    let read = |name| ask(&target, Value::string(name));
    let call = |name, args: &[Value]| ask(&target, Value::list([Value::symbol(name)].iter().chain(args).cloned()));
    let is_found = |answer: Value| answer == Atom::Boolean(true).into();
    match control {
        Control::Queries => print(output, &read(".ts.queries")?),
        Control::Clients => print(output, &read(".ts.clients")?),
        Control::Cancel { id } => {
            ensure!(
                is_found(call(".ts.cancel", &[Value::long(id)])?),
                "no query {id} is pending or running among those that `tickstack admin queries` lists for you; \
                 seeing or cancelling another user's needs the admin permission"
            );
            note!("cancelled query {id}");
            Ok(())
        }
        Control::Disconnect { process, handle } => {
            let found = call(".ts.disconnect", &[Value::symbol(&process), Atom::Int(handle).into()])?;
            ensure!(is_found(found), "{process} has no client {handle}; `tickstack admin clients` lists them");
            note!("disconnected client {handle} of {process}");
            Ok(())
        }
        Control::Retry { shard } => {
            let outcomes = call(".ts.retry", &[shard.map_or(Value::NULL, |shard| Value::long(shard.into()))])?;
            print(output, &outcomes)?;
            let words = outcomes.as_table().and_then(|table| table.column("outcome"));
            let has_failed = words.is_some_and(|words| words.items().any(|word| word == Value::symbol("failed")));
            ensure!(!has_failed, "it failed again: put the cause right, and retry. The date is served meanwhile");
            Ok(())
        }
        Control::LogLevel { level: None, .. } => print(output, &read(".ts.logLevels")?),
        Control::LogLevel { level: Some(level), process } => {
            print(output, &call(".ts.logLevel", &[process.unwrap_or_default(), level].map(Value::symbol))?)
        }
    }
}

/// Past the site's handlers, since one of those may be what has gone wrong.
fn ask(target: &Target, request: Value) -> Result<Value> {
    target.connect()?.call(&Value::list([Value::string(VERBATIM), request])).map_err(|error| match error {
        ClientError::Signal(text) if text.starts_with(".ts.") => {
            target.failure(ClientError::Signal("it is not a gateway".into()))
        }
        error => target.failure(error),
    })
}

/// Prints what the processes answered, and fails if any did not.
fn print(output: Format, answer: &Value) -> Result<()> {
    let table = answer.as_table().context("the gateway's answer is not a table")?;
    let silent = silent(table).context("the gateway's answer lacks a column")?;
    match output {
        Format::Q if silent.is_empty() => Rows::new(output, 0).print(&without(table, &[Symbol::new("error")])?)?,
        Format::Q => Rows::new(output, 0).print(table)?,
        _ => output.print(answer)?,
    }
    ensure!(silent.is_empty(), "no answer came from {}: see `tickstack status`", silent.join(", "));
    Ok(())
}

fn silent(table: &Table) -> Option<Vec<String>> {
    let rows = table.column("process")?.items().zip(table.column("error")?.items());
    rows.filter(|(_, error)| error.count() > 0).map(|(name, _)| Some(name.as_symbol()?.to_string())).collect()
}

//! `tickstack subscribe`: prints a table's rows as they arrive.

use anyhow::{Context, Result, bail};
use tickstack_kdb::ipc::ClientError;
use tickstack_kdb::{Atom, Date, Table, Value};

use crate::output::{Format, Rows};
use crate::target::{ROUTER_PORT, Target};

/// Fits most symbols and numbers, so that columns seldom have to widen under their header.
const COLUMN_WIDTH: usize = 7;

#[derive(clap::Args)]
pub struct Args {
    /// The router, a tickerplant or a chained one, as host:port[:user:password] [default: 127.0.0.1:5010]
    #[arg(long, value_name = "ROUTER")]
    to: Option<String>,
    /// json prints one object to a line
    #[arg(short, long, value_name = "FORMAT", default_value = "q")]
    output: Format,
    /// Exit after this many rows
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
    /// First replay the logs from the start of this date, or of `today`
    #[arg(long, value_name = "DATE", value_parser = position)]
    from: Option<Value>,
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    table: String,
    /// Only these symbols [default: all]
    #[arg(value_name = "SYM")]
    syms: Vec<String>,
}

pub fn run(Args { to, output, rows, from, table, syms }: Args) -> Result<()> {
    let target = Target::new(to.as_deref(), ROUTER_PORT)?;
    let mut client = target.connect()?;
    if let Some(listed) = syms.iter().find(|sym| sym.contains([',', '`'])) {
        note!("warning: {listed:?} is taken as one symbol; put spaces between symbols, and no backticks");
    }
    let filter = if syms.is_empty() { Value::symbol("") } else { Value::symbols(&syms) };
    let function = Value::symbol(if from.is_some() { ".ts.sub" } else { ".u.sub" });
    match client.call(&Value::list([function, Value::symbol(&table), filter].into_iter().chain(from))) {
        // As in kdb+ tick, the error is just the name.
        Err(ClientError::Signal(name)) if name == table => {
            let tables = client.query("tables[]").map_err(|error| target.failure(error))?;
            let tables = Vec::from_iter(tables.items().filter_map(|name| Some(name.as_symbol()?.to_string())));
            bail!("{target} has no table {table} for this user, only {}", tables.join(", "))
        }
        Err(ClientError::Signal(reason))
            if ["unavailable", "gone", "domain"].iter().any(|word| reason.starts_with(word)) =>
        {
            bail!("{target} answered: {reason}")
        }
        reply => reply
            .map_err(|error| target.failure(error))
            .context("subscribing needs a router or tickerplant, and a user who may subscribe")?,
    };
    note!("subscribed to {table} on {target}");

    let (mut printer, mut wanted) = (Rows::new(output, COLUMN_WIDTH), rows.unwrap_or(usize::MAX));
    while wanted > 0 {
        let message = client.receive().map_err(|error| target.failure(error))?;
        if let Some(batch) = batch(&message) {
            let batch = batch.slice(0..batch.rows().min(wanted));
            printer.print(&batch)?;
            wanted -= batch.rows();
        } else if message.item(0) == Some(Value::symbol(".u.end")) {
            note!("end of day {}", message.item(1).as_ref().map(tickstack_q::display::line).unwrap_or_default());
        }
    }
    Ok(())
}

fn position(text: &str) -> Result<Value> {
    if text == "today" {
        return Ok(Value::long(0));
    }
    let date: Date = text.parse().ok().context("expected a date such as 2024.01.02, or today")?;
    Ok(Atom::Date(date.0).into())
}

fn batch(message: &Value) -> Option<Table> {
    message.item(2).filter(|_| message.item(0) == Some(Value::symbol("upd")))?.as_table().cloned()
}

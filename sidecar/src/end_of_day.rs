//! `tickstack end-of-day`: closes a trading date, and waits until every shard's hdb serves it.

use std::time::Duration;

use anyhow::{Context, Result};
use tickstack_kdb::ipc::{Client, ClientError};
use tickstack_kdb::{Atom, Date, Value};

use crate::progress::{self, Bar, Unit};
use crate::target::{ROUTER_PORT, Target, parse_date};

const ASK_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// The router, as host:port[:user:password] [default: 127.0.0.1:5010]
    #[arg(long, value_name = "ROUTER")]
    to: Option<String>,
    /// The open date, as 2024.01.02 or 2024-01-02. One that is already closed is only waited for
    #[arg(value_parser = parse_date)]
    date: Date,
}

pub fn run(Args { to, date }: Args) -> Result<()> {
    let target = Target::new(to.as_deref(), ROUTER_PORT)?;
    let mut router = target.connect()?;
    note!("closing {date} on every shard");
    call(&mut router, ".ts.close", date).map_err(|error| match error {
        ClientError::Signal(text) if text.starts_with(".ts.close") => {
            target.failure(ClientError::Signal("it is not a router".into()))
        }
        error => target.failure(error),
    })?;

    let (mut shown, mut awaited, mut bar) = (Vec::new(), 0_usize, None);
    loop {
        let pending = call(&mut router, ".ts.pending", date).map_err(|error| target.failure(error));
        let pending = pending.with_context(|| format!("{date} is closed; run this again to wait for the hdbs"))?;
        let waits = describe(&pending).with_context(|| format!("{target} is not a router: check the port"))?;
        if waits.is_empty() {
            drop(bar);
            note!("{date} is closed, and every shard's hdb serves it");
            return Ok(());
        }
        waits.iter().filter(|wait| !shown.contains(*wait)).for_each(|wait| note!("{wait}"));
        awaited = awaited.max(waits.len());
        bar.get_or_insert_with(|| Bar::show("merging", Unit::Steps("shards"), Some(awaited as u64)));
        progress::reach(awaited - waits.len(), awaited, &waits[0]);
        shown = waits;
        std::thread::sleep(ASK_EVERY);
    }
}

fn call(router: &mut Client, function: &str, date: Date) -> Result<Value, ClientError> {
    router.call(&Value::list([Value::symbol(function), Atom::Date(date.0).into()]))
}

/// A line for each row of `.ts.pending`.
fn describe(pending: &Value) -> Option<Vec<String>> {
    let pending = pending.as_table()?;
    let line = |(shard, need): (Value, Value)| {
        let (shard, need) = (shard.as_atom()?.as_integer()?, String::from_utf8_lossy(need.as_text()?));
        Some(format!("shard {shard} is waiting for {need}"))
    };
    pending.column("shard")?.items().zip(pending.column("waitingFor")?.items()).map(line).collect()
}

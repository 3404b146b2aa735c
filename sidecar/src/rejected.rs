//! `tickstack rejected`: lists the batches that routers have refused, and replays or discards them.

use anyhow::{Context, Result, ensure};
use tickstack_kdb::{Kind, Value};

use crate::output::{Format, counted};
use crate::target::{GATEWAY_PORT, Target};

const WITHOUT_BATCHES: &str = "{delete batch from $[(::)~x;.ts.rejected;select from .ts.rejected where id in x]}";
const WITH_BATCHES: &str = "{select from .ts.rejected where id in x}";

#[derive(clap::Args)]
pub struct Args {
    /// The gateway, or one router, as host:port[:user:password] [default: 127.0.0.1:5011]
    #[arg(long, value_name = "GATEWAY")]
    to: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "q")]
    output: Format,
    /// Publish them again, but for those on hold
    #[arg(long)]
    replay: bool,
    /// Replay those on hold too, which may store rows twice or against a permission
    #[arg(long, requires = "replay")]
    force: bool,
    /// Forget them
    #[arg(long, conflicts_with = "replay")]
    discard: bool,
    /// Only these batches. As JSON, a listing of them has their data too
    #[arg(value_name = "ID")]
    ids: Vec<i64>,
}

pub fn run(Args { to, output, replay, force, discard, ids }: Args) -> Result<()> {
    let target = Target::new(to.as_deref(), GATEWAY_PORT)?;
    let mut client = target.connect()?;
    let function = match (replay, discard) {
        (true, _) if force => ".ts.forceReplay",
        (true, _) => ".ts.replay",
        (_, true) => ".ts.discard",
        _ if output == Format::Json && !ids.is_empty() => WITH_BATCHES,
        _ => WITHOUT_BATCHES,
    };
    let has_ids = !ids.is_empty();
    let ids = if has_ids { Value::vector(Kind::Long, ids) } else { Value::NULL };
    let answer = client.call(&Value::list([Value::string(function), ids])).map_err(|error| target.failure(error))?;
    output.print(&answer)?;

    if !replay && !discard {
        let dropped =
            client.query("exec sum dropped from .ts.rejectedTotals").map_err(|error| target.failure(error))?;
        if let Some(dropped @ 1..) = dropped.as_atom().and_then(|count| count.as_integer()) {
            note!("warning: the routers had no room for {dropped} more, which are lost");
        }
        return Ok(());
    }
    let outcomes = answer.as_table().and_then(|table| table.column("outcome")).context("the answer has no outcomes")?;
    let [refused, held, absent] =
        ["refused", "held", "absent"].map(|word| outcomes.items().filter(|it| *it == Value::symbol(word)).count());
    ensure!(refused + held == 0, "not all were stored: {refused} refused again, {held} on hold");
    // With no ids, one is absent only if another client has just dealt with it.
    ensure!(!has_ids || absent == 0, "{} not found: `tickstack rejected` lists the batches", counted(absent, "id"));
    Ok(())
}

//! `tickstack demo`: a built-in stack, a simulated feed and a first query.

use std::io::{self, IsTerminal, Write};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, tz::TimeZone};
use tickstack_spec::Manifest;

use crate::feed::{Limits, Publisher, Stop, simulate};
use crate::output::Format;
use crate::signals::stop_requested;
use crate::target::{ROUTER_PORT, Target};
use crate::up::{Addresses, Folder, HIGHEST_FIRST_PORT, Ports, Settings, Stack};

const MANIFEST: &str = include_str!("demo.yaml");
const QUERY: &str = "select trades:count i, volume:sum size, vwap:size wavg price by sym from trade";
const OPENING_ROWS: u64 = 20_000;
/// Slow enough to watch, and to leave running.
const LIVE_RATE: f64 = 20.0;
const START_LIMIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// Keep running until Ctrl-C [default on a terminal]
    #[arg(long, conflicts_with = "once")]
    stay: bool,
    /// Exit after the first query [default in a script]
    #[arg(long)]
    once: bool,
    /// The router's port when staying; the gateway takes the next three. If one is taken, free ports are used
    #[arg(long, default_value_t = ROUTER_PORT, value_parser = clap::value_parser!(u16).range(..=HIGHEST_FIRST_PORT))]
    port: u16,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Result<()> {
    let stay = args.stay || !args.once && io::stdin().is_terminal() && io::stdout().is_terminal();
    let stop = stop_requested()?;
    let data = tempfile::Builder::new().prefix("tickstack-demo-").tempdir();
    let data = data.context("cannot make a temporary folder: set TMPDIR to one that you can write to")?;
    // Nobody connects to a demo that exits, so it leaves the well-known ports to others.
    let ports = Ports::reserve(Ipv4Addr::LOCALHOST.into(), if stay { args.port } else { 0 }, 0, 0).or_else(|_| {
        note!("Port {} or one of the next three is taken, so the demo uses free ports.", args.port);
        Ports::reserve(Ipv4Addr::LOCALHOST.into(), 0, 0, 0)
    })?;
    let settings = Settings {
        clock_offset_nanos: 0,
        manifest_folder: std::env::current_dir()?,
        overrides: Vec::new(),
        quiet: true,
    };
    let mut stack = Stack::new(Manifest::read(MANIFEST)?, Folder::lock(data.path())?, ports, settings)?;
    let outcome = tokio::select! {
        outcome = serve(&mut stack, stay) => outcome,
        () = stop => Ok(()),
    };
    stack.stop().await;
    outcome
}

async fn serve(stack: &mut Stack, stay: bool) -> Result<()> {
    note!("Starting a router, two shards (each a tickerplant, rdb, wdb, idb and hdb), a gateway and discovery.");
    let start = Instant::now();
    while let Some(straggler) = stack.advance().await?.first() {
        ensure!(start.elapsed() < START_LIMIT, "the demo did not start: {straggler}");
        stack.pause().await;
    }
    let addresses = stack.addresses();
    let (_feeding, stop) = Stop::new();
    let mut tour = tokio::task::spawn_blocking(move || tour(addresses, stay, &stop));
    loop {
        tokio::select! {
            outcome = &mut tour => return outcome?,
            () = stack.pause() => drop(stack.advance().await?),
        }
    }
}

fn tour(Addresses { router, gateway, http, today }: Addresses, stay: bool, stop: &Stop) -> Result<()> {
    let feed = |rate, rows| {
        let mut publisher = Publisher::connect(router.into())?;
        let outcome = simulate(&mut publisher, None, Limits { rate, rows, seconds: None }, stop);
        publisher.finish(outcome)
    };
    note!("Fed a simulated market: {}.\n", feed(None, Some(OPENING_ROWS))?);

    let target = Target::from(gateway);
    let result = target.connect()?.query(QUERY).map_err(|error| target.failure(error))?;
    writeln!(io::stdout(), "q){QUERY}")?;
    Format::Q.print(&result)?;

    if !stay {
        note!("\nTo keep the stack running and connect to it, run `tickstack demo --stay`.");
        return Ok(());
    }
    let (program, host, port) = (std::env::args().next().unwrap_or_default(), gateway.ip(), gateway.port());
    let open_date = Timestamp::now().to_zoned(TimeZone::UTC).strftime("%Y.%m.%d");
    note!(
        "
The market stays open. Watch it, and query it, in the console:

  http://{http}/

Or in another terminal:

  {program} query --to {gateway}
  {program} subscribe --to {router} trade
  {program} status --to {gateway}
  {program} end-of-day --to {router} {open_date}

Any kdb+ client works too, with no password:

  q        h:hopen `:{gateway}; h \"count trade\"
  Python   pykx.SyncQConnection(\"{host}\", {port}, no_ctx=True)(\"count trade\")

For today alone, with no date column as on a classic rdb, connect to {today}.
Ctrl-C stops the demo and deletes its data."
    );
    feed(Some(LIVE_RATE), None).map(drop)
}

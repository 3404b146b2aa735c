//! `tickstack feed`: publishes logs, CSV files, or a made-up market.

mod csv;
mod input;
mod log;
mod market;
mod publisher;
mod replay;
mod simulate;
mod update;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;

pub use input::{Input, without_companions};
pub use log::{LogUpdates, open_log};
pub use publisher::Publisher;
pub use simulate::{Limits, simulate};
pub use tickstack_csv::{Destination, Destinations};
pub use update::{Update, Updates};

use crate::progress::{Bar, Unit};
use crate::signals::stop_requested;
use crate::target::{ROUTER_PORT, Target};

const DEFAULT_RATE: f64 = 1000.0;
/// How long an interrupted feed waits for its last acknowledgement.
const STOP_GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The router, as host:port[:user:password] [default: 127.0.0.1:5010]
    #[arg(long, value_name = "ROUTER")]
    to: Option<String>,
    /// Tickerplant logs or CSV files, published in the order given
    #[arg(value_name = "FILE", required_unless_present = "simulate", conflicts_with = "simulate")]
    files: Vec<PathBuf>,
    /// The table for a CSV file; of a log, the only one to publish
    #[arg(long)]
    table: Option<String>,
    /// Merge the files by time and play them at N times their own pace [default: as fast as possible]
    #[arg(long, value_name = "N", value_parser = positive, conflicts_with = "simulate")]
    speed: Option<f64>,
    /// Publish the whole messages that come before a torn or damaged one, instead of refusing the log
    #[arg(long, conflicts_with = "simulate")]
    salvage: bool,
    #[command(flatten)]
    csv: crate::csv::Options,
    /// Make up a market for the stack's tables, until Ctrl-C or a limit
    #[arg(long, conflicts_with = "csv")]
    simulate: bool,
    /// Simulated rows a second, over all tables [default: 1000; with --rows, as fast as possible]
    #[arg(long, value_name = "N", value_parser = positive, conflicts_with = "files")]
    rate: Option<f64>,
    /// Stop after this many simulated rows, over all tables
    #[arg(long, value_name = "N", conflicts_with = "files")]
    rows: Option<u64>,
    /// Stop simulating after this long
    #[arg(long, value_name = "N", value_parser = positive, conflicts_with = "files")]
    seconds: Option<f64>,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("expected a number above 0")
}

pub fn run(args: Args) -> Result<()> {
    let target = Target::new(args.to.as_deref(), ROUTER_PORT)?;
    let table = args.table.as_deref();
    let files = (!args.simulate).then(|| replay::Files::open(&args.files, table, args.salvage)).transpose()?;
    let mut publisher = Publisher::connect(target)?;
    let outcome = match files {
        Some(files) => files.publish(&mut publisher, args.speed, &args.csv),
        None => {
            let stop = Stop::on_signal()?;
            let rate = args.rate.or(args.rows.is_none().then_some(DEFAULT_RATE));
            let in_time = rate.zip(args.seconds).map(|(rate, seconds)| (rate * seconds).ceil() as u64);
            let _bar = Bar::show("simulating", Unit::Rows, args.rows.into_iter().chain(in_time).min());
            simulate(&mut publisher, table, Limits { rate, rows: args.rows, seconds: args.seconds }, &stop)
        }
    };
    let summary = publisher.finish(outcome)?;
    Ok(writeln!(io::stdout(), "{summary}")?)
}

/// Tells a feed to stop, once its sender is dropped.
pub struct Stop(mpsc::Receiver<()>);

impl Stop {
    pub fn new() -> (mpsc::Sender<()>, Self) {
        let (sender, receiver) = mpsc::channel();
        (sender, Self(receiver))
    }

    fn on_signal() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let signal = runtime.block_on(async { stop_requested() })?;
        let (sender, stop) = Self::new();
        std::thread::spawn(move || {
            runtime.block_on(signal);
            drop(sender);
            std::thread::sleep(STOP_GRACE);
            note!("error: interrupted; the last rows were not acknowledged, and may or may not be stored");
            std::process::exit(1);
        });
        Ok(stop)
    }

    /// Sleeps for up to `time`, and says whether to stop.
    fn within(&self, time: Duration) -> bool {
        self.0.recv_timeout(time) == Err(mpsc::RecvTimeoutError::Disconnected)
    }

    fn now(&self) -> bool {
        self.0.try_recv() == Err(mpsc::TryRecvError::Disconnected)
    }
}

//! `tickstack companion`: a local tickerplant, with a log, on a host outside the stack.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tickstack_roles::log_filter;
use tracing_subscriber::prelude::*;

use crate::log::{self, LOG_FILTER};
use crate::target::{ROUTER_PORT, Target};

#[derive(clap::Args)]
pub struct Args {
    /// The router, as host:port[:user:password], after tcps:// for TLS [default: 127.0.0.1:5010]
    #[arg(long, value_name = "ROUTER")]
    to: Option<String>,
    /// The folder for the log. r.q saves its partitions in DIR/tick
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Where it is a tickerplant, on loopback
    #[arg(long, value_name = "P", default_value_t = ROUTER_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
}

pub fn run(Args { to, data, port }: Args) -> Result<()> {
    // A wrong address or login is an error now. Later it is waited out.
    let target = Target::new(to.as_deref(), ROUTER_PORT)?;
    let tried = target.connect()?.query(".ts.synced[]").map_err(|error| target.failure(error));
    tried.context("a companion needs a router, and a user who may subscribe")?;

    let filter = log_filter(&std::env::var(LOG_FILTER).unwrap_or_default()).context(LOG_FILTER)?;
    tracing_subscriber::registry().with(filter).with(log::lines()).init();
    let on_ready = || _ = io::Write::write_all(&mut io::stdout(), format!("ready: 127.0.0.1:{port}\n").as_bytes());
    tickstack_roles::run_alone(target.address()?, port, &data, on_ready)
}

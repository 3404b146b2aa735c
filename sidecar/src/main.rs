//! The `tickstack` command line. Results go to standard output, and everything else to standard error.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::Parser;

/// Prints a line to standard error, in one write because roles share it. Unlike `eprintln!`, it survives a closed pipe.
macro_rules! note {
    ($($text:tt)*) => {
        _ = std::io::Write::write_all(&mut std::io::stderr(), (format!($($text)*) + "\n").as_bytes())
    };
}

mod demo;
mod end_of_day;
mod feed;
mod manifest_file;
mod output;
mod query;
mod role;
mod signals;
mod status;
mod subscribe;
mod target;
mod tls;
mod up;

/// Runs a sharded kdb+ tick system from one manifest. Start with `tickstack demo`.
#[derive(Parser)]
#[command(name = "tickstack", version)]
enum Command {
    /// Run a built-in stack with a simulated market, and show a first query
    Demo(demo::Args),
    /// Run a manifest's stack on this machine
    Up(up::Args),
    /// Validate a manifest
    Check(manifest_file::CheckArgs),
    /// Publish tickerplant logs, or a simulated market
    Feed(feed::Args),
    /// Run q text on the gateway
    Query(query::Args),
    /// Print a table's rows as they arrive
    Subscribe(subscribe::Args),
    /// Show each process's health, offset, lag and memory
    Status(status::Args),
    /// Close a trading date, and wait until the history holds it
    EndOfDay(end_of_day::Args),
    /// Run one role, as a pod does
    Role(role::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo(args) => demo::run(args),
        Command::Up(args) => up::run(args),
        Command::Check(args) => manifest_file::check(args),
        Command::Feed(args) => feed::run(args),
        Command::Query(args) => query::run(args),
        Command::Subscribe(args) => subscribe::run(args),
        Command::Status(args) => status::run(args),
        Command::EndOfDay(args) => end_of_day::run(args),
        Command::Role(args) => role::run(args),
    };
    match outcome {
        Err(error) if !is_closed_output(&error) => {
            note!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// A reader such as `head` has had all it wants. A socket's errors are put into words, so they never match.
fn is_closed_output(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next().and_then(|error| error.downcast_ref::<io::Error>());
    outermost.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

//! The `tickstack` command line. Results go to standard output, and everything else to standard error.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

macro_rules! note {
    ($($text:tt)*) => {
        $crate::note(format!($($text)*))
    };
}

mod admin;
mod advice;
mod backup;
mod companion;
mod completions;
mod csv;
mod demo;
mod end_of_day;
mod export;
mod feed;
mod import;
mod init;
mod log;
mod manifest_file;
mod output;
mod progress;
mod query;
mod rejected;
mod repair;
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
    /// Print a manifest for q schema files, kdb+ databases or TorQ's process.csv
    Init(init::Args),
    /// Publish tickerplant logs, CSV files, or a simulated market
    Feed(feed::Args),
    /// Load a kdb+ database, logs or CSV files into closed dates
    Import(import::Args),
    /// Write the history as one kdb+ database
    Export(export::Args),
    /// Copy the history and reference tables to a folder or S3
    Backup(backup::BackupArgs),
    /// Load a backup into a stack
    Restore(backup::RestoreArgs),
    /// Run q text on the gateway
    Query(query::Args),
    /// Print a table's rows as they arrive
    Subscribe(subscribe::Args),
    /// Be a local tickerplant, with a log that r.q can replay, on a host outside the stack
    Companion(companion::Args),
    /// Show each process's health, offset, lag and memory
    Status(status::Args),
    /// List the batches that were refused, and replay or discard them
    Rejected(rejected::Args),
    /// Close a trading date, and wait until the history holds it
    EndOfDay(end_of_day::Args),
    /// Cancel a query, disconnect a client, retry end of day, or change the log level
    Admin(admin::Args),
    /// Mend a shard's damaged logs, and say what was lost
    Repair(repair::Args),
    /// Print a shell's script for completing these commands
    Completions(completions::Args),
    /// Run one role, as a pod does
    Role(role::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo(args) => demo::run(args),
        Command::Up(args) => up::run(args),
        Command::Check(args) => manifest_file::check(args),
        Command::Init(args) => init::run(args),
        Command::Feed(args) => feed::run(args),
        Command::Import(args) => import::run(args),
        Command::Export(args) => export::run(args),
        Command::Backup(args) => backup::back_up(args),
        Command::Restore(args) => backup::restore(args),
        Command::Query(args) => query::run(args),
        Command::Subscribe(args) => subscribe::run(args),
        Command::Companion(args) => companion::run(args),
        Command::Status(args) => status::run(args),
        Command::Rejected(args) => rejected::run(args),
        Command::EndOfDay(args) => end_of_day::run(args),
        Command::Admin(args) => admin::run(args),
        Command::Repair(args) => repair::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Role(args) => role::run(args),
    };
    match outcome {
        Err(error) if !is_closed_output(&error) => {
            let message = format!("{error:#}");
            note!("error: {message}");
            advice::after(&message).inspect(|advice| note!("hint: {advice}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Prints a line to standard error, in one write because roles share it. Unlike `eprintln!`, it survives a closed pipe.
fn note(line: String) {
    _ = progress::aside(|| io::stderr().write_all((output::visible::lines(&line) + "\n").as_bytes()));
}

/// A reader such as `head` has had all it wants. A socket's errors are put into words, so they never match.
fn is_closed_output(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next().and_then(|error| error.downcast_ref::<io::Error>());
    outermost.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

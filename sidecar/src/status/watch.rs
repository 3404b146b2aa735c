//! `status --watch`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use tickstack_kdb::Value;
use tickstack_kdb::ipc::Client;

use super::{Report, ask};
use crate::output::{Format, printable};
use crate::target::Target;

const EVERY: Duration = Duration::from_secs(1);
/// A gateway that lives answers sooner, even with discovery frozen.
const ANSWER_TIME: Duration = Duration::from_secs(5);
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

/// Only the first failure ends it: a gateway that goes later is one of the things to watch for.
pub fn run(target: &Target, output: Format) -> Result<()> {
    let mut connection = None;
    let mut processes = Ok(poll(target, &mut connection)?);
    loop {
        match &processes {
            _ if output == Format::Q && io::stdout().is_terminal() => redraw(target, &processes)?,
            Ok(processes) if output == Format::Q => writeln!(io::stdout(), "{}", Report::of(processes)?)?,
            Ok(processes) => output.print(processes)?,
            Err(error) => note!("{error:#}"),
        }
        std::thread::sleep(EVERY);
        processes = poll(target, &mut connection);
    }
}

fn poll(target: &Target, connection: &mut Option<Client>) -> Result<Value> {
    let mut client = connection.take().map_or_else(|| target.connect(), Ok)?;
    client.socket().set_read_timeout(Some(ANSWER_TIME))?;
    ask(target, &mut client).inspect(|_| *connection = Some(client))
}

/// What is wrong goes first, since a large stack's table does not fit.
fn redraw(target: &Target, processes: &Result<Value>) -> Result<()> {
    let mut said = vec![format!("{target} at {}. Ctrl-C leaves.", jiff::Zoned::now().strftime("%T"))];
    let mut table = String::new();
    match processes {
        Ok(processes) => {
            let report = Report::of(processes)?;
            said.extend(
                report.findings.is_empty().then(|| "Every process is ready, and no shard is behind.".to_string()),
            );
            said.extend(report.findings.into_iter().chain(report.backup));
            table = report.table;
        }
        Err(error) => said.push(printable(&format!("{error:#}"))),
    }
    let window = rustix::termios::tcgetwinsize(io::stdout())?;
    let size = |reported: u16, usual| if reported == 0 { usual } else { usize::from(reported) };
    let lines = fit(&said, &table, size(window.ws_row, 24), size(window.ws_col, 80));
    let screen: String = lines.iter().map(|line| format!("{CLEAR_LINE}{line}\n")).collect();
    let mut out = io::stdout().lock();
    write!(out, "{HOME}{screen}{CLEAR_BELOW}")?;
    Ok(out.flush()?)
}

/// Sentences wrap, and the table is cut. The last row is left for the cursor.
fn fit(said: &[String], table: &str, rows: usize, columns: usize) -> Vec<String> {
    let wrap = |line: &String| Vec::from_iter(Vec::from_iter(line.chars()).chunks(columns).map(String::from_iter));
    let mut lines = Vec::from_iter(said.iter().flat_map(wrap).chain([String::new()]));
    lines.extend(table.lines().map(|line| line.chars().take(columns).collect::<String>()));
    if lines.len() >= rows {
        let hidden = lines.drain(rows.saturating_sub(2)..).count();
        lines.push(format!("and {hidden} more lines"));
    }
    lines
}

//! `tickstack query`: one query, a prompt, or lines from a pipe.

mod folder;
mod open;
mod union;

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rustyline::{DefaultEditor, error::ReadlineError};
use tickstack_kdb::Value;
use tickstack_kdb::ipc::{Client, ClientError};

use self::open::Opened;
use crate::output::{Format, counted};
use crate::target::{GATEWAY_PORT, Target};

const QUIT: &[u8] = br"\\";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const MAX_SCRIPT_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The gateway, as host:port[:user:password] [default: 127.0.0.1:5011]
    #[arg(long, value_name = "GATEWAY")]
    to: Option<String>,
    /// Query a kdb+ database, splayed table, one-file table or log, with no server
    #[arg(long, value_name = "PATH", conflicts_with = "to")]
    open: Option<PathBuf>,
    #[arg(short, long, value_name = "FORMAT", default_value = "q")]
    output: Format,
    /// q text. Without it, standard input is run as a script
    #[arg(allow_negative_numbers = true)]
    text: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let thread = std::thread::Builder::new().stack_size(tickstack_q::STACK_BYTES).spawn(|| converse(args))?;
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn converse(Args { to, open, output, text }: Args) -> Result<()> {
    let (engine, name) = match open {
        Some(path) => (Engine::Files(Box::new(Opened::open(&path)?)), path.display().to_string()),
        None => {
            let target = Target::new(to.as_deref(), GATEWAY_PORT)?;
            (Engine::Gateway(target.connect()?, target.clone()), target.to_string())
        }
    };
    let mut session = Session { engine, output };
    match text {
        Some(text) => session.ask(text.as_bytes())?.map_err(|signal| anyhow::anyhow!("'{signal}")),
        None if io::stdin().is_terminal() => session.prompt(&name),
        None => session.script(),
    }
}

/// Variables last from one query to the next in either.
enum Engine {
    Gateway(Client, Target),
    Files(Box<Opened>),
}

impl Engine {
    /// The inner error is the query's own, with its place in the text if that is known.
    fn run(&mut self, text: &[u8]) -> Result<Result<Value, (String, Option<usize>)>> {
        match self {
            Engine::Files(opened) => Ok(opened.run(text).map_err(|error| (error.to_string(), error.position()))),
            Engine::Gateway(client, target) => match client.query(text) {
                Ok(value) => Ok(Ok(value)),
                Err(ClientError::Signal(signal)) => {
                    let position =
                        client.query(".ts.errorAt").ok().and_then(|at| at.as_atom()?.as_integer()?.try_into().ok());
                    Ok(Err((signal, position)))
                }
                Err(error) => Err(target.failure(error)),
            },
        }
    }
}

/// The line of `text` that failed, and a caret under the place.
fn point_at(text: &[u8], position: usize) -> Option<String> {
    let (before, after) = text.split_at_checked(position)?;
    let is_line_end = |&byte: &u8| byte == b'\n';
    let before = String::from_utf8_lossy(before.rsplit(is_line_end).next()?);
    let after = String::from_utf8_lossy(after.split(is_line_end).next()?);
    let indent: String = before.chars().map(|it| if it == '\t' { it } else { ' ' }).collect();
    Some(format!("\n  {before}{}\n  {indent}^", after.trim_end()))
}

struct Session {
    engine: Engine,
    output: Format,
}

impl Session {
    /// Prints the result. The inner error is the query's own, after which the session can go on.
    fn ask(&mut self, text: &[u8]) -> Result<Result<(), String>> {
        match self.engine.run(text)? {
            Ok(value) if value == Value::NULL && self.output != Format::Json => Ok(Ok(())),
            Ok(value) => self.output.print(&value).map(Ok),
            Err((signal, position)) => {
                Ok(Err(signal + &position.and_then(|at| point_at(text, at)).unwrap_or_default()))
            }
        }
    }

    fn prompt(&mut self, name: &str) -> Result<()> {
        note!("Connected to {name}. Try tables[]; leave with \\\\ or Ctrl-D.");
        let mut editor = DefaultEditor::new()?;
        loop {
            let line = match editor.readline("q)") {
                Ok(line) if line.trim().as_bytes() == QUIT => return Ok(()),
                Ok(line) if line.trim().is_empty() => continue,
                Ok(line) => line,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(error.into()),
            };
            editor.add_history_entry(&line)?;
            if let Err(signal) = self.ask(line.as_bytes())? {
                note!("'{signal}");
            }
        }
    }

    /// Goes on after an error, as q does, and fails at the end.
    fn script(&mut self) -> Result<()> {
        let mut failures = 0;
        let mut script = Vec::new();
        io::stdin().take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut script)?;
        ensure!(script.len() as u64 <= MAX_SCRIPT_BYTES, "a script has at most {} MiB", MAX_SCRIPT_BYTES >> 20);
        let script = script.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&script);
        for statement in tickstack_q::statements(script) {
            match script[statement.clone()].trim_ascii() {
                QUIT => break,
                text => {
                    if let Err(signal) = self.ask(text)? {
                        let number = script[..statement.start].split(|&byte| byte == b'\n').count();
                        note!("line {number}: '{signal}");
                        failures += 1;
                    }
                }
            }
        }
        ensure!(failures == 0, "{} failed", counted(failures, "statement"));
        Ok(())
    }
}

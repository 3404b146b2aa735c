//! `tickstack query`: one query, a prompt, or lines from a pipe.

mod completion;
mod folder;
mod interrupt;
mod open;
mod partial;
mod prompt;
mod server;
mod union;

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tickstack_kdb::Value;
use tickstack_q::Cancel;

use self::completion::{LIST_TABLES, Names, words};
use self::interrupt::Stopper;
use self::open::Opened;
use self::prompt::NameSource;
use self::server::{Route, Server};
use crate::output::{Format, counted};
use crate::target::{GATEWAY_PORT, Target};

const QUIT: [&[u8]; 4] = [br"\\", b"exit", b"exit 0", b"exit[0]"];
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
    /// Answer without the processes that are down, and say on standard error what is missing
    #[arg(long, conflicts_with_all = ["open", "process"])]
    partial: bool,
    /// Query one process, such as rdb-0-0, by way of the gateway. `tickstack status` lists them
    #[arg(long, value_name = "NAME", conflicts_with = "open")]
    process: Option<String>,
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

fn converse(Args { to, open, partial, process, output, text }: Args) -> Result<()> {
    let (engine, name) = match open {
        Some(path) => (Engine::Files(Box::new(Opened::open(&path)?), Cancel::default()), path.display().to_string()),
        None => {
            let target = Target::new(to.as_deref(), GATEWAY_PORT)?;
            let name =
                process.as_ref().map_or_else(|| target.to_string(), |process| format!("{process} through {target}"));
            (Engine::Server(Box::new(Server::open(Route { target, process })?)), name)
        }
    };
    let mut session = Session { engine, partial, output };
    match text {
        Some(text) => session.ask(text.as_bytes())?.map_err(|signal| anyhow::anyhow!("'{signal}")),
        None if io::stdin().is_terminal() => prompt::run(&mut session, &name),
        None => session.script(),
    }
}

/// Variables last from one query to the next in either.
enum Engine {
    Server(Box<Server>),
    /// With what stops the query in hand.
    Files(Box<Opened>, Cancel),
}

impl Engine {
    /// The inner error is the query's own, with its place in the text if that is known.
    fn run(&mut self, text: &[u8], partial: bool) -> Result<Result<Value, (String, Option<usize>)>> {
        match self {
            Engine::Files(opened, cancel) => {
                Ok(opened.run(text, cancel).map_err(|error| (error.to_string(), error.position())))
            }
            Engine::Server(server) if partial => {
                let answer = match server.call(&partial::request(text))? {
                    Ok(answer) => answer,
                    failed => return Ok(failed),
                };
                let unexpected = || format!("{} is not a gateway", server.route.target);
                let (result, missing) = partial::unpack(&answer).with_context(unexpected)?;
                missing.iter().for_each(|line| note!("{line}"));
                Ok(Ok(result))
            }
            Engine::Server(server) => server.call(&Value::string(text)),
        }
    }

    /// For the next query.
    fn stopper(&mut self) -> Result<Stopper> {
        match self {
            Engine::Server(server) => server.stopper(),
            Engine::Files(_, cancel) => {
                *cancel = Cancel::default();
                let cancel = cancel.clone();
                Ok(Box::new(move |_| cancel.cancel()))
            }
        }
    }

    fn is_lost(&self) -> bool {
        matches!(self, Engine::Server(server) if server.is_lost())
    }

    fn name_source(&mut self) -> NameSource {
        match self {
            Engine::Server(server) => {
                let route = server.route.clone();
                Box::new(move || route.names())
            }
            Engine::Files(opened, _) => {
                let listed = opened.run(LIST_TABLES.as_bytes(), &Cancel::default()).ok();
                Box::new(move || listed.as_ref().map(Names::read))
            }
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
    partial: bool,
    output: Format,
}

impl Session {
    /// Prints the result. The inner error is the query's own, after which the session can go on.
    fn ask(&mut self, text: &[u8]) -> Result<Result<(), String>> {
        match self.engine.run(text, self.partial)? {
            Ok(value) if value == Value::NULL && self.output != Format::Json => Ok(Ok(())),
            Ok(value) => self.output.print(&value).map(Ok),
            Err((signal, position)) => {
                let place = position.and_then(|at| point_at(text, at)).unwrap_or_default();
                let hint = self.hint(text, &signal).unwrap_or_default();
                Ok(Err(signal + &place + &hint))
            }
        }
    }

    /// q's error for a table that is not there is only its name.
    fn hint(&mut self, text: &[u8], signal: &str) -> Option<String> {
        let text = String::from_utf8_lossy(text);
        let takes_table = |word| matches!(word, "from" | "count" | "meta" | "cols");
        words(&text).zip(words(&text).skip(1)).find(|&(before, word)| takes_table(before) && word == signal)?;
        let names = self.engine.name_source()()?;
        // After `count` it may as well have been a column.
        let is_column = words(&text).any(|word| names.tables().any(|table| table == word));
        let tables = Vec::from_iter(names.tables()).join(", ");
        (!is_column && !tables.is_empty()).then(|| format!("\nhint: the tables are {tables}"))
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
                text if QUIT.contains(&text) => break,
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

//! The prompt: line editing, history and completion.

use std::cell::RefCell;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::Validator;
use rustyline::{CompletionType, Config, Context, Editor, Helper};

use super::completion::Names;
use super::interrupt::Interrupts;
use super::{QUIT, Session};

const HISTORY_LINES: usize = 1000;
/// After this, Tab asks again, since a running stack can gain tables and columns.
const NAMES_LAST: Duration = Duration::from_secs(30);
const HELP: &str = "\
Each line is run as q.
  tables[]          the tables
  meta TABLE        a table's columns
  .api.f`word       the functions whose names hold a word
  Tab               completes a table, a column, a keyword or a .ts name
  Up, Ctrl-R        recall and search earlier lines
  Ctrl-C            stops a query
  exit, Ctrl-D      leave";

/// `None` if the names cannot be had just now.
pub type NameSource = Box<dyn Fn() -> Option<Names>>;

pub fn run(session: &mut Session, name: &str) -> Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).history_ignore_space(true);
    let mut editor = Editor::<Tab, FileHistory>::with_config(config.max_history_size(HISTORY_LINES)?.build())?;
    editor.set_helper(Some(Tab { source: session.engine.name_source(), known: RefCell::default() }));
    let without_history = |error: anyhow::Error| note!("warning: history will not be kept: {error:#}");
    let mut history = history_file().map_err(without_history).ok();
    if let Some(file) = history.clone().filter(|file| file.exists())
        && let Err(error) = editor.load_history(&file)
    {
        history = None;
        without_history(anyhow::Error::new(error).context(file.display().to_string()));
    }

    let interrupts = Interrupts::catch()?;
    note!("Connected to {name}. Try tables[]; Tab completes, Ctrl-C stops a query, and \\\\ or Ctrl-D leaves.");
    loop {
        let line = match editor.readline("q)") {
            Ok(line) if QUIT.contains(&line.trim().as_bytes()) => return Ok(()),
            Ok(line) if line.trim() == "help" => {
                note!("{HELP}");
                continue;
            }
            Ok(line) if line.trim().is_empty() => continue,
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        editor.add_history_entry(&line)?;
        // At once, so that a closed terminal loses none.
        if let Some(Err(error)) = history.as_ref().map(|file| editor.append_history(file)) {
            history = None;
            without_history(error.into());
        }
        match session.engine.stopper() {
            Ok(stopper) => match interrupts.during(stopper, || session.ask(line.as_bytes())) {
                (Ok(Ok(())), _) => {}
                (Ok(Err(signal)), _) => note!("'{signal}"),
                (Err(error), _) if !session.engine.is_lost() => return Err(error),
                (Err(_), true) => note!("stopped by closing the connection, so its variables are gone"),
                (Err(error), false) => note!("{error:#}\nthe next line connects again, without your variables"),
            },
            Err(error) => note!("{error:#}"),
        }
    }
}

/// In a folder that only the user can open, since queries may hold passwords. The editor makes the file as private.
fn history_file() -> Result<PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = named.or_else(|| Some(std::env::home_dir()?.join(".local/state"))).context("HOME is not set")?;
    let folder = state.join("tickstack");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(|| folder.display().to_string())?;
    Ok(folder.join("history"))
}

struct Tab {
    source: NameSource,
    known: RefCell<(Names, Option<Instant>)>,
}

impl Completer for Tab {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        let (names, asked) = &mut *self.known.borrow_mut();
        if asked.is_none_or(|asked| asked.elapsed() > NAMES_LAST)
            && let Some(fresh) = (self.source)()
        {
            (*names, *asked) = (fresh, Some(Instant::now()));
        }
        Ok(names.complete(line, cursor))
    }
}

impl Hinter for Tab {
    type Hint = String;
}

impl Highlighter for Tab {}
impl Validator for Tab {}
impl Helper for Tab {}

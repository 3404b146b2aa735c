//! `--open`: q on saved files, with no server.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tickstack_kdb::file::{Database, Fault, FileError, read_object};
use tickstack_kdb::ipc::decode;
use tickstack_kdb::log::LogError;
use tickstack_kdb::{Symbol, Table, Value};
use tickstack_q::kernel::list;
use tickstack_q::{Cancel, Error, Host, Limits, NoHost, Session};

use super::folder::Folder;
use super::union::Union;
use crate::feed::{Update, open_log};

pub struct Opened {
    session: Session,
    host: Box<dyn Host>,
}

impl Opened {
    pub fn open(path: &Path) -> Result<Opened> {
        let mut session = Session::default();
        if !path.is_dir() {
            match read_object(path) {
                Err(FileError { fault: Fault::Foreign, .. }) => load_log(path, &mut session)?,
                object => session.set(&name_of(path), object?),
            }
            return Ok(Opened { session, host: Box::new(NoHost) });
        }

        let database = Database::open(path)?;
        let mut is_empty = database.partitioned.is_empty() && database.splayed.is_empty();
        if let Some(partition) = database.partitions.last().filter(|_| is_empty) {
            note!(
                "warning: no partition holds a table; if they hold partitions of their own, open one, such as {}",
                partition.folder.display()
            );
        }
        for (name, file) in &database.files {
            match read_object(file) {
                Ok(object) => {
                    session.set(name, object);
                    is_empty = false;
                }
                Err(FileError { fault: Fault::Foreign, .. }) => {}
                Err(error) => note!("warning: left out {error}"),
            }
        }
        ensure!(!is_empty, "{} holds no saved tables; to open a log, name its file", path.display());
        Ok(Opened { session, host: Box::new(Folder::new(database)) })
    }

    /// The machine is the user's own, so only it sets limits.
    pub fn run(&mut self, text: &[u8], cancel: &Cancel) -> Result<Value, Error> {
        const PLENTY: usize = 1 << 40;
        let limits = Limits { time: Duration::MAX, memory_bytes: PLENTY, result_bytes: PLENTY, ..Limits::default() };
        self.session.run(&Value::string(text), &*self.host, &limits, cancel)
    }
}

/// The file's name, with what q could not use in a name made an underscore.
fn name_of(path: &Path) -> Symbol {
    let name =
        path.file_name().unwrap_or_default().to_string_lossy().replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    Symbol::new(if name.starts_with(|first: char| first.is_ascii_alphabetic()) { name } else { format!("t{name}") })
}

fn load_log(path: &Path, session: &mut Session) -> Result<()> {
    let mut log = open_log(path, File::open(path)?).context("cannot open this as a saved object or as a log")?;
    let (mut tables, mut skipped) = (BTreeMap::<Symbol, Union>::new(), 0);
    loop {
        let position = log.position();
        let message = match log.next_message() {
            // Usual for a log that is being written.
            Err(torn @ LogError::Torn { .. }) => {
                note!("warning: {}: {torn}", path.display());
                None
            }
            message => message.with_context(|| path.display().to_string())?,
        };
        match message.map(Update::parse) {
            None => break,
            Some(Err(_)) => skipped += 1,
            Some(Ok(update)) => {
                let table = tables.entry(Symbol::new(update.table)).or_default();
                let added = decode(update.data).map_err(Error::signal).and_then(|data| table.add(&rows_of(&data)?));
                added.with_context(|| format!("{}: the message at byte {position} is not rows", path.display()))?;
            }
        }
    }
    if skipped > 0 {
        note!("warning: left out {} that are not upd calls", crate::output::counted(skipped, "message"));
    }
    tables.into_iter().try_for_each(|(name, rows)| rows.finish().map(|rows| session.set(&name, rows.into())))?;
    Ok(())
}

/// A log does not name columns, so after `time` and `sym` they go by their places: `c2`, `c3`.
fn rows_of(data: &Value) -> Result<Table, Error> {
    if let Value::Table(rows) = data {
        return Ok(rows.clone());
    }
    let is_row = data.item(0).is_some_and(|first| first.as_atom().is_some());
    let name = |index: usize| ["time", "sym"].get(index).map_or_else(|| format!("c{index}"), |name| name.to_string());
    let column = |(index, item)| (name(index), if is_row { list::enlist(&item) } else { item });
    Ok(Table::from_columns(data.items().enumerate().map(column))?)
}

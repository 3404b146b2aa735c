//! `tickstack init`: prints a manifest for what a team already has. Each source adds to one [`Draft`].

mod access;
mod columns;
mod database;
mod processes;
mod schema;
mod variables;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use tickstack_spec::{Column, ColumnType, MAX_STACK_NAME_LENGTH, Manifest, Role, Spec, Table, check_stack_name};

use self::access::AccessList;
use crate::feed::Input;
use crate::manifest_file::listed;

const DEFAULT_NAME: &str = "tick";

#[derive(clap::Args)]
pub struct Args {
    /// q schema files, kdb+ databases, saved tables, or TorQ's process.csv and nontorqprocess.csv
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// The stack's name [default: from the first PATH]
    #[arg(long, value_parser = |name: &str| check_stack_name(name).map(|()| name.to_string()))]
    name: Option<String>,
}

#[derive(Default)]
struct Draft {
    tables: Vec<Table>,
    /// Each database's name and folder.
    history: Vec<(String, String)>,
    has_processes: bool,
    replicas: BTreeMap<Role, u32>,
    /// Each limit on a query, in seconds, that some process had.
    timeouts: BTreeSet<u32>,
    access_lists: Vec<AccessList>,
    /// The processes that had no access list.
    without_logins: Vec<String>,
    servers: Vec<OutsideServer>,
    /// What could not be carried over as it was.
    notes: Vec<String>,
}

#[derive(PartialEq, serde::Serialize)]
struct OutsideServer {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    host: String,
    port: u16,
}

impl Draft {
    /// Gives the other sources that this one names.
    fn add_source(&mut self, path: &Path) -> Result<Vec<PathBuf>> {
        let is = |wanted: &str| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted));
        if path.is_dir() {
            return database::describe(path, self).map(|()| Vec::new());
        }
        let input = Input::open(path, false)?;
        match if is("q") || input.is_kdb { None } else { processes::read(&input)? } {
            Some(sheet) => {
                self.has_processes = true;
                return processes::describe(&input, &sheet, self);
            }
            None if is("csv") => {
                bail!(
                    "{input} has no header with host, port, proctype and procname, as process.csv does\n\
                     hint: a file of rows does not say its columns' types. Give a schema file with a line such as \
                     trade:([]time:`timestamp$();sym:`symbol$();price:`float$()), start that stack with \
                     `tickstack up`, and then run `tickstack feed {input}`"
                )
            }
            None if is("q") || !path.is_file() => schema::describe(&input, self)?,
            None => database::describe(path, self)?,
        }
        Ok(Vec::new())
    }

    fn add_server(&mut self, server: OutsideServer) -> Result<()> {
        if !self.servers.contains(&server) {
            let servers = Vec::from_iter(self.servers.iter().chain([&server]));
            check(serde_json::json!({"tables": [placeholder()], "servers": servers}))?;
            self.servers.push(server);
        }
        Ok(())
    }

    /// The first source to have a table decides its columns.
    fn add_table(&mut self, table: Table) {
        match self.tables.iter().find(|known| known.name == table.name) {
            Some(known) if *known == table => {}
            Some(_) => {
                self.notes.push(format!("{}: the sources differ in its columns; these are the first's", table.name))
            }
            None => self.tables.push(table),
        }
    }

    fn add_history(&mut self, folder_name: &str, path: String) {
        if self.history.iter().all(|(_, known)| *known != path) {
            let stem = stack_name(folder_name);
            let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
            let name = names.find(|name| self.history.iter().all(|(known, _)| known != name));
            self.history.push((name.expect("numbers do not run out"), path));
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let mut draft = Draft::default();
    let (mut named, mut seen) = (Vec::new(), BTreeSet::new());
    let mut is_new = |path: &&PathBuf| seen.insert(path.canonicalize().unwrap_or_else(|_| path.into()));
    for path in args.paths.iter().filter(&mut is_new) {
        named.append(&mut draft.add_source(path)?);
    }
    // A schema says what feeds send today, so it has its say before a database.
    named.sort_by_key(|path| path.is_dir());
    for path in named.iter().filter(is_new) {
        if let Err(why) = draft.add_source(path) {
            draft.notes.push(format!("left out: {why:#}"));
        }
    }
    let name = args.name.unwrap_or_else(|| name_from(&args.paths[0]));
    draft.finish_access_lists(&name);
    if let Some(longest) = draft.timeouts.last().filter(|_| draft.timeouts.len() > 1) {
        draft.notes.push(format!("queries.timeout: a stack has one, so it is the longest that was set, {longest}s"));
    }
    let warn = |text: &String| note!("warning: {}", yaml::printable(text));
    draft.notes.iter().for_each(warn);
    if draft.tables.is_empty() {
        if draft.history.is_empty() && !draft.has_processes {
            bail!("found no table that a manifest can hold");
        }
        draft.tables.push(placeholder());
        let note = "placeholder: a manifest needs a table; put the first that you will publish to in its place".into();
        warn(&note);
        draft.notes.push(note);
    }
    let text = yaml::manifest(&name, &draft);
    Manifest::read(&text).map_err(|problems| listed("these sources make no valid manifest", problems))?;
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn placeholder() -> Table {
    let column = |name: &str, r#type| Column { name: name.into(), r#type, optional: false };
    let columns = vec![column("time", ColumnType::Timestamp), column("sym", ColumnType::Symbol)];
    Table { name: "placeholder".into(), columns, keys: Vec::new(), persist: true }
}

/// Gives the first reason why a manifest could not have this `spec`.
fn check(spec: serde_json::Value) -> Result<()> {
    Spec::read(&spec).map(drop).map_err(|problems| anyhow!(problems.0[0].reason.clone()))
}

/// Scripts and lists of processes mostly have the same few names, which say nothing of the stack.
fn name_from(path: &Path) -> String {
    let path = path.canonicalize().unwrap_or_default();
    let name = if path.is_dir() { path.file_name() } else { path.file_stem() };
    match &*stack_name(&name.unwrap_or_default().to_string_lossy()) {
        "sym" | "schema" | "database" | "process" | "nontorqprocess" => DEFAULT_NAME.into(),
        name => name.into(),
    }
}

fn stack_name(text: &str) -> String {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = Vec::from_iter(words).join("-").to_ascii_lowercase();
    name.truncate(MAX_STACK_NAME_LENGTH);
    if check_stack_name(&name).is_ok() { name } else { DEFAULT_NAME.into() }
}

//! What exports, backups and restores ask of a stack.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tickstack_kdb::{Atom, Date, Symbol, Value};
use tickstack_spec as spec;

use crate::{CallError, Progress, Remote};

/// Each has already waited for the process that is down.
const ATTEMPTS: u32 = 5;
const PAUSE: Duration = Duration::from_secs(1);
const MERGE_WAIT: Duration = Duration::from_secs(20);
const ASK_EVERY: Duration = Duration::from_millis(100);

/// Repeats a call that fails while a process restarts, so every call must be safe to repeat.
pub struct Stack<'a>(pub &'a mut dyn Remote);

impl Remote for Stack<'_> {
    fn call(&mut self, request: &Value) -> Result<Value, CallError> {
        for _ in 1..ATTEMPTS {
            match self.0.call(request) {
                Err(error) if error.is_passing() => std::thread::sleep(PAUSE),
                outcome => return outcome,
            }
        }
        self.0.call(request)
    }
}

impl Stack<'_> {
    /// Applies q text, which must be a function, to `args`.
    pub fn run<const N: usize>(&mut self, function: &'static str, args: [Value; N]) -> Result<Value, CallError> {
        self.call(&Value::list([Value::string(function)].into_iter().chain(args)))
    }

    pub fn closed(&mut self) -> Result<Date> {
        date_of(&self.apply(".ts.closed", &[])?)
    }

    /// As [`Stack::closed`], but gives an end of day that is under way a while to finish. Its last step comes after
    /// `tickstack end-of-day` returns, and whoever runs that first expects the date to count.
    pub fn closed_once_merged(&mut self, progress: Progress) -> Result<Date> {
        let (open, began) = (date_of(&self.call(&Value::string(".u.d"))?)?, Instant::now());
        loop {
            let closed = self.closed()?;
            if closed.0 + 1 >= open.0 {
                return Ok(closed);
            } else if began.elapsed() > MERGE_WAIT {
                progress.say(format!("warning: end of day is not yet done for the dates after {closed}"));
                return Ok(closed);
            }
            std::thread::sleep(ASK_EVERY);
        }
    }

    pub fn manifest(&mut self) -> Result<Vec<spec::Table>> {
        let listed = self.apply(".ts.tables", &[])?;
        let entry = |json: Value| Ok(serde_json::from_slice(json.as_text().with_context(unexpected)?)?);
        column(&listed, "manifest")?.items().map(entry).collect()
    }

    pub fn require_gateway(&mut self) -> Result<()> {
        let is_gateway =
            self.call(&Value::string(r#"$[`gateway~.proc.proctype;@[{date;1b};::;{not x~"date"}];0b]"#))?;
        ensure!(is_gateway == Atom::Boolean(true).into(), "--to must name the gateway's main port, by default 5011");
        Ok(())
    }

    /// Those up to `last`, of the list that `query` gives.
    pub fn dates(&mut self, query: &'static str, last: Date) -> Result<BTreeSet<Date>> {
        let dates = self.call(&Value::string(query)).context("cannot list the dates")?;
        dates.items().map(|date| date_of(&date)).filter(|date| !date.as_ref().is_ok_and(|&date| date > last)).collect()
    }

    /// The last date that retention may have removed.
    pub fn expired(&mut self) -> Result<Date> {
        date_of(&self.apply(".ts.expired", &[])?)
    }

    pub fn names(&mut self, query: &'static str) -> Result<Vec<String>> {
        self.call(&Value::string(query))?.items().map(|name| name_of(&name)).collect()
    }

    /// A table that has no dates, in one answer and so as of one moment. Only a gateway has its rows.
    pub fn whole(&mut self, name: &str) -> Result<Value> {
        self.run("{value x}", [Value::symbol(name)]).with_context(|| format!("cannot read {name}"))
    }
}

pub fn is_dated(table: &spec::Table) -> bool {
    table.persist && table.keys.is_empty()
}

pub fn unexpected() -> &'static str {
    "the answer is not one that a stack gives"
}

pub fn column<'a>(table: &'a Value, name: &str) -> Result<&'a Value> {
    table.as_table().and_then(|table| table.column(name)).with_context(unexpected)
}

pub fn count_of(value: &Value) -> Result<usize> {
    value.as_atom().and_then(|atom| atom.as_integer()?.try_into().ok()).with_context(unexpected)
}

pub fn symbols<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<Symbol> {
    names.into_iter().map(Symbol::new).collect()
}

fn date_of(value: &Value) -> Result<Date> {
    let Value::Atom(Atom::Date(days)) = value else { anyhow::bail!(unexpected()) };
    Ok(Date(*days))
}

fn name_of(value: &Value) -> Result<String> {
    value.as_symbol().map(ToString::to_string).with_context(unexpected)
}

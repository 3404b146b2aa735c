//! What the role around the evaluator provides.

use jiff::tz::TimeZone;
use tickstack_kdb::{Symbol, Table, Value, timestamp_from_instant};

use crate::sql::{Matched, StoredJoin};
use crate::{Error, Evaluator, Library, Query};

/// Names reach a host whole, such as `.u.sub`, and only after the session's own variables have been tried.
#[allow(unused_variables)]
pub trait Host {
    /// UTC, in nanoseconds since 2000.
    fn now(&self) -> i64 {
        timestamp_from_instant(jiff::Timestamp::now())
    }

    /// The zone of `.z.P`, `ltime` and the like.
    fn time_zone(&self) -> TimeZone {
        TimeZone::system()
    }

    fn user(&self) -> Symbol {
        Symbol::default()
    }

    /// Takes what `show`, `0N!` and `-1` write.
    fn print(&self, text: &[u8]) {}

    /// A variable such as `.u.i`, or a namespace such as `.u` as a dictionary. Also overrides a `.z` or `.Q` value.
    fn variable(&self, name: &[u8]) -> Option<Result<Value, Error>> {
        None
    }

    /// How many arguments the host's function of this name takes, from 1 to 8; one that needs none is given `::`.
    /// A function named `system` receives, as a string, the commands that the evaluator does not know, such as `l .`.
    fn rank(&self, name: &[u8]) -> Option<usize> {
        None
    }

    /// Runs a function for which [`Host::rank`] answered, with that many arguments.
    fn call(&self, name: &[u8], args: &[Value]) -> Result<Value, Error> {
        Err(Error::unknown(name))
    }

    /// Where several have a name, the first gives it.
    fn libraries(&self) -> Vec<&dyn Library> {
        Vec::new()
    }

    /// `handle message`, for any handle but the console's. A negative one is async.
    fn send(&self, handle: i32, message: &Value) -> Result<Value, Error> {
        Err(Error::new("access", "a query cannot use a handle"))
    }

    /// The names of the stored tables, in any order. Queries cannot change them.
    fn tables(&self) -> Vec<Symbol> {
        Vec::new()
    }

    /// A stored table with no rows; `None` if there is no such table.
    fn schema(&self, name: &[u8]) -> Option<Result<Table, Error>> {
        None
    }

    /// How many of a stored table's leading columns are its key.
    fn key_columns(&self, name: &[u8]) -> usize {
        0
    }

    fn count(&self, name: &[u8]) -> Result<usize, Error> {
        self.table(name).map(|table| table.rows())
    }

    /// Every row of a stored table.
    fn table(&self, name: &[u8]) -> Result<Table, Error> {
        Err(Error::unknown(name))
    }

    /// Answers a `select` or `exec` from a stored table.
    fn select(&self, name: &[u8], query: &Query, evaluator: &mut Evaluator) -> Result<Value, Error> {
        let table = crate::kernel::table::enkey(self.key_columns(name), &self.table(name)?)?;
        evaluator.select(&table, query)
    }

    /// The result of a join, if the host has a quicker way to it than fetching the left side.
    fn join(&self, join: &StoredJoin, evaluator: &mut Evaluator) -> Result<Option<Value>, Error> {
        Ok(None)
    }

    /// The rows in force at the moments `wanted`, among those that `query` chooses from a stored table. The query has
    /// only constraints and a choice of columns.
    fn as_of(&self, name: &[u8], query: &Query, wanted: &Table, evaluator: &mut Evaluator) -> Result<Matched, Error> {
        crate::sql::as_of(&crate::kernel::table::unkey(&self.select(name, query, evaluator)?)?, wanted)
    }
}

/// Provides nothing but the clock.
pub struct NoHost;

impl Host for NoHost {}

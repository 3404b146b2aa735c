//! Serving q over stored tables, as the gateway does for the stack and an rdb, idb or hdb for its own rows.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use tickstack_core::reference::keyed;
use tickstack_core::{Schema, TableSchema};
use tickstack_kdb::{Atom, Function, Lambda, Symbol, Table, Value};
use tickstack_q::kernel::table;
use tickstack_q::sql::{self, Matched};
use tickstack_q::{Cancel, Error, Evaluator, Host, Library, Query};
use tickstack_query::mounted::{Catalogue, MountedTable, RootTable};
use tickstack_query::{EXPLAIN, Reach, Shards, Steps, Stored};
use tickstack_server::Client;
use tickstack_spec::{Permission, Role};

use crate::changes::Changes;
use crate::conversation::{Caller, Conversation, Libraries, as_the_caller};
use crate::data_access::OnOwnRows;
use crate::discovery::{busiest_table, processes_table, rates_table};
use crate::evaluate::reply;
use crate::metrics::transit;
use crate::mounted::MountWatcher;

/// The rows that one request sees.
pub trait Rows: Shards {
    /// A reference table, in the manifest's columns.
    fn reference(&self, table: &TableSchema) -> Result<Table, Error>;
    /// Only a gateway's rows include mounted history.
    fn mounts(&self) -> Option<&MountWatcher> {
        None
    }
    /// That of the closed dates, once the request has read any.
    fn revision(&self) -> Option<u64> {
        None
    }
    /// The request has changed a closed date, and should see that from now on.
    fn forget_revision(&self) {}
    /// The type of server that they stand for, in a query that a gateway has routed.
    fn server_type(&self) -> Option<Role> {
        None
    }
    /// A name that is nothing else's.
    fn variable(&self, _name: &[u8]) -> Option<Result<Value, Error>> {
        None
    }
}

/// Answers the requests of a client that has come straight to an rdb, idb or hdb. `refresh` comes before each.
pub async fn serve<S: Rows + Send + 'static, Refreshed: Future>(
    mut client: Client,
    mut own: Libraries,
    refresh: impl Fn() -> Refreshed,
    shards: impl Fn(&Cancel) -> S,
) -> Result<()> {
    let role = client.node.settings().process.role;
    own.push(Box::new(OnOwnRows::new(&client.node, role)));
    let mut conversation = Conversation::new(&client, own);
    while let Some(frame) = conversation.next_request(&mut client).await? {
        let answer = match client.user.require(Permission::Query).and(frame.body.map_err(|error| error.to_string())) {
            Err(reason) => Err(reason),
            Ok(request) => {
                crate::site::keep_pace(&client.node).await;
                refresh().await;
                let caller = conversation.caller.clone();
                let host = |cancel: &Cancel| QueryHost::new(&caller, Reach::AllDates, shards(cancel));
                conversation.evaluate(&mut client, frame.kind, request, host).await?.0
            }
        };
        reply(&mut client.outbox, frame.kind, answer);
    }
    Ok(())
}

/// The stored tables, for the length of one request.
pub struct QueryHost<S> {
    schema: Arc<Schema>,
    mounted: Option<Arc<Catalogue>>,
    caller: Arc<Caller>,
    reach: Reach,
    shards: S,
    steps: Steps,
    /// As the request first read them, with their keys first.
    references: RefCell<HashMap<Symbol, Table>>,
    changes: Option<Arc<Changes>>,
    libraries: Vec<Arc<dyn Library + Send + Sync>>,
}

/// What a name means. The manifest has the first say.
#[derive(Clone, Copy)]
enum Meaning<'a> {
    Declared(&'a TableSchema),
    Mounted(&'a MountedTable),
}

/// The way to a table's rows.
enum Source<'a> {
    Dated(Stored<'a>),
    Reference(&'a TableSchema),
    Root(RootTable<'a>),
}

impl<S: Rows> QueryHost<S> {
    pub fn new(caller: &Arc<Caller>, reach: Reach, shards: S) -> QueryHost<S> {
        let (caller, schema) = (caller.clone(), caller.node.settings().schema.clone());
        let mounted = shards.mounts().filter(|_| reach != Reach::Today).and_then(MountWatcher::catalogue);
        let (steps, references, changes, libraries) = Default::default();
        QueryHost { schema, mounted, caller, reach, shards, steps, references, changes, libraries }
    }

    pub fn with_changes(self, changes: Arc<Changes>) -> QueryHost<S> {
        QueryHost { changes: Some(changes), ..self }
    }

    /// It comes before the caller's.
    pub fn with_library(mut self, library: Arc<dyn Library + Send + Sync>) -> QueryHost<S> {
        self.libraries.push(library);
        self
    }

    fn meaning(&self, name: &[u8]) -> Option<Meaning<'_>> {
        let declared = self.schema.find(name).map(|(_, table)| Meaning::Declared(table));
        declared.or_else(|| self.mounted.as_ref()?.find(name).map(Meaning::Mounted))
    }

    /// Whether a table of the gateway's own may have this name.
    fn lends(&self, name: &[u8]) -> bool {
        self.caller.node.settings().process.role == Role::Gateway && self.meaning(name).is_none()
    }

    /// Every way to a table's rows comes through here, so its permission holds on all of them.
    fn find(&self, name: &[u8]) -> Result<Meaning<'_>, Error> {
        let meaning = self.meaning(name).ok_or_else(|| Error::unknown(name))?;
        self.caller.user.require_table(name).map(|()| meaning).map_err(Error::signal)
    }

    fn source(&self, name: &[u8]) -> Result<Source<'_>, Error> {
        let (empty, reach) = match self.find(name)? {
            Meaning::Declared(table) if table.is_reference() => return Ok(Source::Reference(table)),
            Meaning::Declared(table) if self.reach == Reach::AllDates && !table.persist => {
                (table.empty(), Reach::OpenDate)
            }
            Meaning::Declared(table) if self.reach == Reach::ClosedDates && !table.persist => {
                (table.empty(), Reach::NoDates)
            }
            Meaning::Declared(table) => (table.empty(), self.reach),
            Meaning::Mounted(table) if table.is_dated => (table.empty.clone()?, Reach::Mounted),
            Meaning::Mounted(table) => return RootTable::new(table, &self.shards).map(Source::Root),
        };
        Stored::new(Symbol::new(name), &empty, reach, &self.shards, &self.steps).map(Source::Dated)
    }

    fn reference(&self, table: &TableSchema) -> Result<Table, Error> {
        if let Some(rows) = self.references.borrow().get(&table.name) {
            return Ok(rows.clone());
        }
        let rows = table::unkey(&keyed(table, &self.shards.reference(table)?))?;
        self.references.borrow_mut().insert(table.name.clone(), rows.clone());
        Ok(rows)
    }

    /// `.Q.pt`. Columns alone cannot tell, since a table in a mount's root may begin with a `date` of its own.
    fn partitioned(&self) -> Value {
        let is_dated = |name: &Symbol| match self.meaning(name) {
            Some(Meaning::Declared(table)) => !table.is_reference(),
            Some(Meaning::Mounted(table)) => table.is_dated,
            None => false,
        };
        Value::symbols(self.tables().into_iter().filter(is_dated).collect::<BTreeSet<_>>())
    }
}

impl<S: Rows> Host for QueryHost<S> {
    as_the_caller!();

    fn libraries(&self) -> Vec<&dyn Library> {
        let own = self.libraries.iter().map(|library| &**library as &dyn Library);
        own.chain(self.caller.libraries()).collect()
    }

    fn variable(&self, name: &[u8]) -> Option<Result<Value, Error>> {
        Some(match name {
            b".proc.proctype" => Ok(Value::symbol(self.shards.server_type()?.as_str())),
            b"date" if self.reach == Reach::ClosedDates => Stored::closed_dates(&self.shards),
            b"date" if self.reach != Reach::Today => Stored::dates(&self.shards),
            b".Q.pt" if self.mounted.is_some() => Ok(self.partitioned()),
            b".ts.history" => self.shards.mounts()?.history_table(&self.shards, &self.caller.user),
            b".u.d" => self.shards.open_date().map(|date| Atom::Date(date.0).into()),
            b".ts.explain" => {
                Ok(Value::Function(Function::Lambda(Lambda::new(Symbol::default(), EXPLAIN.into()).into())))
            }
            b".ts.steps" => self.steps.table(),
            b".ts.lag" => tokio::runtime::Handle::current().block_on(transit::lag_table(&self.caller)),
            b"batch_sent" if self.lends(name) => {
                tokio::runtime::Handle::current().block_on(transit::batch_sent(&self.caller))
            }
            b"batch_arrived" if self.lends(name) => {
                tokio::runtime::Handle::current().block_on(transit::batch_arrived(&self.caller))
            }
            b".ts.rates" => tokio::runtime::Handle::current().block_on(rates_table(&self.caller)),
            b".ts.busiest" => tokio::runtime::Handle::current().block_on(busiest_table(&self.caller)),
            b".ts.processes" => tokio::runtime::Handle::current().block_on(processes_table(&self.caller.node)),
            _ if let Some(value) = self.changes.as_ref().and_then(|changes| changes.variable(name)) => value,
            _ if self.meaning(name).is_none() => self.shards.variable(name)?,
            _ => return None,
        })
    }

    fn rank(&self, name: &[u8]) -> Option<usize> {
        match name {
            b".ts.schema" => Some(1),
            b".ts.page" => Some(5),
            _ => self.changes.as_ref().and(Changes::rank(name)),
        }
    }

    fn call(&self, name: &[u8], args: &[Value]) -> Result<Value, Error> {
        let unnamed = || Error::new("type", "a table's name must be a symbol");
        match (name, args) {
            (b".ts.schema", [table]) => match self.find(table.as_symbol().ok_or_else(unnamed)?)? {
                Meaning::Declared(table) => Ok(keyed(table, &table.empty())),
                Meaning::Mounted(table) => table::enkey(table.keys, &table.empty.clone()?),
            },
            (b".ts.page", [table, date, syms, after, count]) => {
                let name = table.as_symbol().ok_or_else(unnamed)?;
                match self.source(name)? {
                    Source::Dated(table) => table.page(date, syms, after, count),
                    _ => Err(Error::new("type", format!("{name} has no dates"))),
                }
            }
            (b".ts.tables", [which]) if *which == Value::symbol("mounted") => {
                self.shards.mounts().ok_or_else(|| Error::unknown(name))?.tables_table(&self.caller.user)
            }
            _ => {
                let changes = self.changes.as_ref().ok_or_else(|| Error::unknown(name))?;
                let answer = changes.call(name, args, self.shards.revision())?;
                if matches!(name, b".ts.save" | b".ts.commit" | b".ts.undo") {
                    self.shards.forget_revision();
                }
                Ok(answer)
            }
        }
    }

    fn tables(&self) -> Vec<Symbol> {
        let declared = self.schema.tables().iter().map(|table| &table.name);
        let mounted = self.mounted.iter().flat_map(|it| it.names()).filter(|name| self.schema.find(name).is_none());
        declared.chain(mounted).filter(|name| self.caller.user.may_use(name)).cloned().collect()
    }

    fn schema(&self, name: &[u8]) -> Option<Result<Table, Error>> {
        self.meaning(name).map(|_| match self.source(name)? {
            Source::Dated(table) => Ok(table.schema()),
            Source::Reference(table) => table::unkey(&keyed(table, &table.empty())),
            Source::Root(table) => Ok(table.schema()),
        })
    }

    fn key_columns(&self, name: &[u8]) -> usize {
        self.meaning(name).map_or(0, |meaning| match meaning {
            Meaning::Declared(table) => table.keys.len(),
            Meaning::Mounted(table) => table.keys,
        })
    }

    fn count(&self, name: &[u8]) -> Result<usize, Error> {
        match self.source(name)? {
            Source::Dated(table) => table.count(),
            Source::Reference(table) => Ok(self.reference(table)?.rows()),
            Source::Root(table) => table.count(),
        }
    }

    fn table(&self, name: &[u8]) -> Result<Table, Error> {
        match self.source(name)? {
            Source::Dated(table) => table.table(),
            Source::Reference(table) => self.reference(table),
            Source::Root(table) => table.table(),
        }
    }

    fn select(&self, name: &[u8], query: &Query, evaluator: &mut Evaluator) -> Result<Value, Error> {
        match self.source(name)? {
            Source::Dated(table) => table.select(query, evaluator),
            Source::Reference(table) => {
                evaluator.select(&table::enkey(table.keys.len(), &self.reference(table)?)?, query)
            }
            Source::Root(table) => table.select(query, evaluator),
        }
    }

    fn join(&self, join: &sql::StoredJoin, evaluator: &mut Evaluator) -> Result<Option<Value>, Error> {
        match (self.source(&join.left.0)?, self.source(&join.right.0)?) {
            (Source::Dated(left), Source::Dated(right)) => left.join(&right, join, evaluator),
            _ => Ok(None),
        }
    }

    fn as_of(&self, name: &[u8], query: &Query, wanted: &Table, evaluator: &mut Evaluator) -> Result<Matched, Error> {
        match self.source(name)? {
            Source::Dated(table) => table.as_of(query, wanted, evaluator),
            _ => sql::as_of(&table::unkey(&self.select(name, query, evaluator)?)?, wanted),
        }
    }
}

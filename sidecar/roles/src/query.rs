//! Serving q over stored tables, as the gateway does for the stack and an rdb, idb or hdb for its own rows.

use std::sync::Arc;

use anyhow::Result;
use tickstack_core::Schema;
use tickstack_kdb::{Atom, Function, Lambda, Symbol, Table, Value};
use tickstack_q::sql::Matched;
use tickstack_q::{Cancel, Error, Evaluator, Host, Query, Session};
use tickstack_query::{EXPLAIN, Reach, Shards, Steps, Stored};
use tickstack_server::{Client, Node, User};
use tickstack_spec::Permission;

use crate::discovery::processes_table;
use crate::evaluate::{clock_and_user, evaluate, reply};

/// Answers a client's requests in order. `shards` gives the rows that one request sees.
pub async fn serve<S: Shards + Send + 'static>(
    mut client: Client,
    reach: Reach,
    shards: impl Fn(&Cancel) -> S,
) -> Result<()> {
    let mut session = Session::default();
    while client.inbox.fill().await? {
        let Some(frame) = client.inbox.next_frame() else { continue };
        let answer = match client.user.require(Permission::Query).and(frame.body.map_err(|error| error.to_string())) {
            Err(reason) => Err(reason),
            Ok(request) => {
                let (node, user, handle) = (client.node.clone(), client.user.clone(), client.handle);
                let schema = node.settings().schema.clone();
                let host = |cancel: &Cancel| QueryHost {
                    node,
                    schema,
                    user,
                    handle,
                    reach,
                    shards: shards(cancel),
                    steps: Steps::default(),
                };
                evaluate(&mut client, &mut session, frame.kind, request, host).await?.0
            }
        };
        reply(&mut client.outbox, frame.kind, answer);
        client.outbox.flush().await?;
    }
    Ok(())
}

struct QueryHost<S> {
    node: Arc<Node>,
    schema: Arc<Schema>,
    user: User,
    handle: i32,
    reach: Reach,
    shards: S,
    steps: Steps,
}

impl<S: Shards> QueryHost<S> {
    /// Every way to a table's rows comes through here, so its permission holds on all of them.
    fn stored(&self, name: &[u8]) -> Result<Stored<'_>, Error> {
        let (_, table) = self.schema.find(name).ok_or_else(|| Error::unknown(name))?;
        self.user.require_table(name).map_err(Error::signal)?;
        let reach = if self.reach == Reach::AllDates && !table.persist { Reach::OpenDate } else { self.reach };
        Stored::new(table.name.clone(), &table.empty(), reach, &self.shards, &self.steps)
    }
}

impl<S: Shards> Host for QueryHost<S> {
    clock_and_user!();

    fn variable(&self, name: &[u8]) -> Option<Result<Value, Error>> {
        Some(match name {
            b"date" if self.reach != Reach::Today => Stored::dates(&self.shards),
            b".u.d" => self.shards.open_date().map(|date| Atom::Date(date.0).into()),
            b".z.w" => Ok(Atom::Int(self.handle).into()),
            b".ts.explain" => {
                Ok(Value::Function(Function::Lambda(Lambda::new(Symbol::default(), EXPLAIN.into()).into())))
            }
            b".ts.steps" => self.steps.table(),
            b".ts.processes" => tokio::runtime::Handle::current().block_on(processes_table(&self.node)),
            _ => return None,
        })
    }

    fn tables(&self) -> Vec<Symbol> {
        self.schema.tables().iter().map(|table| table.name.clone()).filter(|name| self.user.may_use(name)).collect()
    }

    fn schema(&self, name: &[u8]) -> Option<Result<Table, Error>> {
        self.schema.find(name).map(|_| Ok(self.stored(name)?.schema()))
    }

    fn count(&self, name: &[u8]) -> Result<usize, Error> {
        self.stored(name)?.count()
    }

    fn table(&self, name: &[u8]) -> Result<Table, Error> {
        self.stored(name)?.table()
    }

    fn select(&self, name: &[u8], query: &Query, evaluator: &mut Evaluator) -> Result<Value, Error> {
        self.stored(name)?.select(query, evaluator)
    }

    fn as_of(&self, name: &[u8], query: &Query, wanted: &Table, evaluator: &mut Evaluator) -> Result<Matched, Error> {
        self.stored(name)?.as_of(query, wanted, evaluator)
    }
}

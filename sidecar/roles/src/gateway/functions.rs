//! The q functions that only a gateway has, for the length of one request.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tickstack_kdb::ipc::MessageKind;
use tickstack_kdb::{Symbol, Value};
use tickstack_q::kernel::list::collect;
use tickstack_q::{Budget, Entry, Error, Evaluator, Host, Library, Limits};
use tickstack_spec::Role;

use super::Gateway;
use super::deferred::{Job, MAX_OUTSTANDING};
use super::events::Events;
use super::postback::Postback;
use super::queue::{Refusal, Ticket};
use super::remote::RemoteShards;
use super::routed::{Call, Failure, Runner};
use crate::controls::Controls;
use crate::conversation::Caller;
use crate::lock;

pub const ENTRIES: &[Entry] = &[
    Entry::function(".gw.syncexec", &["query", "route"], "Runs a query on each type of server, and razes the results"),
    Entry::function(".gw.syncexecj", &["query", "route", "join"], ".gw.syncexec with a function to join the results"),
    Entry::function(".gw.syncexecjt", &["query", "route", "join", "timeout"], ".gw.syncexecj with a timeout"),
    Entry::function(".gw.asyncexec", &["query", "route"], ".gw.syncexec for an async message; the result comes in one"),
    Entry::function(
        ".gw.asyncexecjpt",
        &["query", "route", "join", "postback", "timeout"],
        ".gw.asyncexec with a join, a function to call on the client with the query and result, and a timeout",
    ),
    Entry::function(".gw.getqueue", &[], "The queries that are pending or running"),
    Entry::function(".kxgw.query", &["tier", "query"], "Runs a query on the rdb, idb or hdb, or on all"),
    Entry::function(".ts.cancel", &["queryid"], "Stops a query on any gateway, and says if it found it"),
    Entry::variable(".ts.queries", "The queries that are pending or running on every gateway"),
    Entry::variable(".ts.gateway", "The name of the gateway that this connection has reached"),
    Entry::variable(".ts.clients", "The clients of every process"),
    Entry::function(".ts.disconnect", &["process", "handle"], "Closes a client's connection, and says if it found it"),
    Entry::function(".ts.retry", &["shard"], "Tries a failed step of end of day now, on one shard or on all"),
    Entry::variable(".ts.logLevels", "Each process's log level"),
    Entry::function(".ts.logLevel", &["target", "level"], "Sets the log level of a process, a role or, with `, all"),
    Entry::function(".ts.attach", &["process"], "Leads this connection to that process from now on"),
];

pub struct Functions {
    gateway: Arc<Gateway>,
    pub caller: Arc<Caller>,
    kind: MessageKind,
    /// `None` during a [`super::glance`].
    turn: Option<Turn>,
    outcome: Mutex<Outcome>,
    /// Set before the request runs, if it has any.
    pub events: OnceLock<Events>,
}

/// A request's leave to run.
pub struct Turn {
    pub ticket: Arc<Ticket>,
    pub waited: Duration,
}

/// What a request has asked of the gateway.
#[derive(Default)]
pub struct Outcome {
    /// To be started when the request ends.
    pub jobs: Vec<Job>,
    /// Whether it has called a function that needs no turn.
    pub used_queue: bool,
    /// Whether it has called one that does, without one.
    pub needs_turn: bool,
    /// The first routed query that could not be run for that reason.
    pub put_off: Option<Call>,
    /// Whether `.ts.attach` has failed, as it would again in a turn.
    pub could_not_attach: bool,
}

impl Functions {
    pub fn new(gateway: &Arc<Gateway>, caller: &Arc<Caller>, kind: MessageKind, turn: Option<Turn>) -> Functions {
        let (outcome, events) = Default::default();
        Functions { gateway: gateway.clone(), caller: caller.clone(), kind, turn, outcome, events }
    }

    pub fn take_outcome(&self) -> Outcome {
        std::mem::take(&mut lock(&self.outcome))
    }

    pub fn has_deferred(&self) -> bool {
        !lock(&self.outcome).jobs.is_empty()
    }

    pub fn needs_no_turn(&self) {
        lock(&self.outcome).used_queue = true;
    }

    pub fn put_off(&self) -> Error {
        lock(&self.outcome).needs_turn = true;
        Error::new("stop", "the query needs its turn")
    }

    pub fn put_off_call(&self, call: Option<Call>) -> Error {
        let mut outcome = lock(&self.outcome);
        outcome.put_off = outcome.put_off.take().or(call);
        drop(outcome);
        self.put_off()
    }

    pub fn is_sync(&self) -> bool {
        self.kind == MessageKind::Sync
    }

    /// `None` until it has its turn.
    pub fn waited(&self) -> Option<Duration> {
        self.turn.as_ref().map(|turn| turn.waited)
    }

    fn runner<'a>(&'a self, turn: &Turn, timeout: Duration, evaluator: &'a Evaluator) -> Runner<'a> {
        let outer = evaluator.budget();
        let time = timeout.min(outer.time_left()).saturating_sub(turn.waited);
        let budget = Budget::start(&Limits { time, depth: evaluator.depth_left(), ..*outer.limits() }, outer.cancel());
        Runner {
            gateway: &self.gateway,
            caller: &self.caller,
            session: evaluator.session(),
            events: self.events.get(),
            budget,
        }
    }

    fn run_now(&self, call: Result<Call, Failure>, evaluator: &Evaluator) -> Result<Value, Error> {
        let Some(turn) = &self.turn else { return Err(self.put_off_call(call.ok())) };
        if self.kind != MessageKind::Sync {
            // Its client may be waiting for a frame.
            let wrong = "Incorrect function used: syncexec";
            return self.caller.send(-self.caller.handle, &Value::string(wrong)).and(Err(Error::signal(wrong)));
        }
        let call = call.map_err(Error::signal)?;
        turn.ticket.describe(call.asked());
        self.runner(turn, call.timeout, evaluator).run(&call).map_err(Error::signal)
    }

    pub fn defer(
        &self,
        call: Result<Call, Failure>,
        postback: Postback,
        evaluator: &Evaluator,
    ) -> Result<Value, Error> {
        if self.kind == MessageKind::Sync {
            return Err(Error::signal("Incorrect function used: asyncexec"));
        }
        let mut outcome = lock(&self.outcome);
        // One more than a connection can have, so that the client is told.
        if outcome.jobs.len() > MAX_OUTSTANDING {
            return Err(Error::signal(Refusal::Full(format!("a request may add {MAX_OUTSTANDING} queries"))));
        }
        outcome.used_queue = true;
        let (session, events) = (evaluator.session().clone(), self.events.get().map(Events::fork));
        outcome.jobs.push(Job { call, postback, session, events });
        Ok(Value::NULL)
    }

    /// Tick-X's gateway gives a failure as a dictionary in the result's place.
    fn on_tier(&self, tier: &Value, query: &Value, evaluator: &Evaluator) -> Result<Value, Error> {
        let turn = self.turn.as_ref().ok_or_else(|| self.put_off())?;
        let routed = self.events.get().map(|events| events.route(tier, evaluator.budget().cancel())).transpose()?;
        let tier =
            routed.as_ref().unwrap_or(tier).as_symbol().ok_or_else(|| Error::new("type", "a tier must be a symbol"))?;
        let failure = |error: String, message: String| {
            Value::dict(Value::symbols(["error", "msg"]), Value::list([error, message].map(Value::string)))
        };
        let Some(roles) = tiers_named(tier) else { return Ok(failure(format!("Unknown target: {tier}"), "".into())?) };
        let is_one_each = roles.len() > 1 && is_list_of_queries(query, roles.len());
        let queries: Vec<Value> = if is_one_each { query.items().collect() } else { vec![query.clone(); roles.len()] };

        let runner = self.runner(turn, Duration::MAX, evaluator);
        let rows = RemoteShards::new(&self.gateway, runner.budget.clone(), None);
        let queries: Vec<_> = roles.iter().copied().zip(&queries).collect();
        let result = |(role, result): (&Role, Result<Value, Error>)| {
            result.or_else(|error| failure(format!("{} query failed", role.as_str().to_uppercase()), error.to_string()))
        };
        let results = runner.on_tiers(&rows, &queries, |results| Vec::from_iter(results));
        let mut results = roles.iter().zip(results).map(result).collect::<Result<Vec<_>, _>>()?;
        if let Some(events) = self.events.get() {
            events.note_responses(roles.iter().map(|role| Symbol::new(role.as_str())).zip(results.iter().cloned()));
        }
        Ok(match roles {
            [_] => results.remove(0),
            _ => Value::dict(Value::symbols(roles.iter().map(|role| role.as_str())), collect(results))?,
        })
    }
}

fn tiers_named(name: &Symbol) -> Option<&'static [Role]> {
    Some(match &**name {
        b"rdb" => &[Role::Rdb],
        b"idb" => &[Role::Idb],
        b"hdb" => &[Role::Hdb],
        b"both" => &[Role::Rdb, Role::Hdb],
        b"all" => &[Role::Rdb, Role::Idb, Role::Hdb],
        _ => return None,
    })
}

/// As against one query that is a function and its arguments.
fn is_list_of_queries(query: &Value, count: usize) -> bool {
    let is_query = |item: Value| item.as_text().is_some() || item.is_list();
    matches!(query, Value::List(_)) && query.count() == count && query.items().all(is_query)
}

impl Library for Functions {
    fn entries(&self) -> &'static [Entry] {
        ENTRIES
    }

    fn call(&self, name: &str, args: &[Value], evaluator: &mut Evaluator) -> Result<Value, Error> {
        let (queue, user) = (&self.gateway.queue, &self.caller.user);
        match (name, args) {
            (".gw.syncexec" | ".gw.syncexecj" | ".gw.syncexecjt", [query, route, rest @ ..]) => {
                self.run_now(Call::new(query, route, rest.first(), rest.get(1)), evaluator)
            }
            (".gw.asyncexec" | ".gw.asyncexecjpt", [query, route, rest @ ..]) => {
                let postback = Postback::torq(rest.get(1), &user.name, query);
                self.defer(Call::new(query, route, rest.first(), rest.get(2)), postback, evaluator)
            }
            (".kxgw.query", [tier, query]) => self.on_tier(tier, query, evaluator),
            (".gw.getqueue", _) => {
                self.needs_no_turn();
                queue.table(user, self.turn.as_ref().map(|turn| turn.ticket.id))
            }
            _ => {
                self.needs_no_turn();
                let controls = Controls { caller: &self.caller, asking: self.turn.as_ref().map(|turn| turn.ticket.id) };
                let outcome = controls.call(name, args);
                lock(&self.outcome).could_not_attach |= name == ".ts.attach" && outcome.is_err();
                outcome
            }
        }
    }
}

//! Every query that a gateway has taken and not yet answered.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use prometheus::IntGauge;
use tickstack_kdb::ipc::decode;
use tickstack_kdb::{Atom, Function, Kind, Lambda, Symbol, Table, Value};
use tickstack_q::budget::{reserve, size_in_bytes};
use tickstack_q::{Cancel, Error};
use tickstack_server::{Node, User};
use tickstack_spec::Permission;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::turns::{QueryId, Turns};
use crate::{diagnostics, lock};

const MAX_RUNNING: usize = 64;
/// These count running queries too.
const MAX_QUERIES: usize = 16_384;
const MAX_QUERIES_OF_USER: usize = 4096;
const MAX_BYTES_OF_USER: usize = 1 << 30;
/// A longer query is listed by its size.
const MAX_LISTED_BYTES: usize = 64 << 10;

/// Each gateway numbers its queries within a range of its own, so an id means the same at whichever a client reaches.
pub const IDS_PER_REPLICA: QueryId = 1_000_000_000_000;

/// A process runs one role.
static OF_THIS_PROCESS: OnceLock<Arc<Queue>> = OnceLock::new();

/// Runs a query as a user, on a TorQ process with or without its permissions.
const AS_USER: &str = "{[user;query]$[`.pm.execas~key`.pm.execas;.pm.execas[query;user];value query]}";

/// The form in which TorQ's gateway lists a query, echoes it to a postback, and sends it to a server.
pub fn wrapped(user: &Symbol, query: Value) -> Value {
    let run = Function::Lambda(Lambda::new(Symbol::default(), AS_USER.into()).into());
    Value::list([Value::Function(run), Value::symbol(user), query])
}

/// What is listed of a query.
#[derive(Clone)]
pub enum Asked {
    /// The body of a client's message.
    Message(Bytes),
    Routed {
        query: Value,
        route: Value,
    },
}

/// A query in the queue, as the console shows it.
pub struct Listed {
    pub id: QueryId,
    pub user: Symbol,
    pub query: Value,
    pub arrived_at: i64,
    pub is_running: bool,
}

/// Why a query did not run to its end.
#[derive(Debug)]
pub enum Refusal {
    Full(String),
    /// With its [`Cancel::reason`].
    Cancelled(&'static str),
    Expired(Duration),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Refusal::Full(reason) => write!(f, "limit: the gateway's queue is full: {reason}"),
            Refusal::Cancelled(reason) => write!(f, "stop: {reason}"),
            Refusal::Expired(limit) => write!(f, "stop: the query ran past its limit of {limit:?}, queueing included"),
        }
    }
}

pub struct Queue {
    node: Arc<Node>,
    state: Mutex<State>,
    running: IntGauge,
    waiting: IntGauge,
}

struct State {
    turns: Turns,
    entries: BTreeMap<QueryId, Entry>,
    /// By user, a count of entries and their bytes.
    held: HashMap<Symbol, (usize, usize)>,
    last_id: QueryId,
}

#[derive(Clone)]
struct Entry {
    user: Symbol,
    handle: i32,
    asked: Asked,
    bytes: usize,
    arrived_at: i64,
    started_at: Option<i64>,
    cancel: Cancel,
    changed: Arc<Notify>,
}

/// A query's place in the queue and then among those running, until it is dropped.
pub struct Ticket {
    queue: Arc<Queue>,
    pub id: QueryId,
    pub arrived: Instant,
    pub cancel: Cancel,
    changed: Arc<Notify>,
}

impl Asked {
    fn bytes(&self) -> usize {
        match self {
            Asked::Message(body) => body.len(),
            Asked::Routed { query, route } => size_in_bytes(query).saturating_add(size_in_bytes(route)),
        }
    }

    fn query(&self) -> Value {
        match (self, self.bytes()) {
            (_, bytes) if bytes > MAX_LISTED_BYTES => Value::string(format!("({bytes} bytes)")),
            (Asked::Message(body), _) => decode(body).unwrap_or(Value::NULL),
            (Asked::Routed { query, .. }, _) => query.clone(),
        }
    }

    fn route(&self) -> Value {
        match self {
            Asked::Routed { route, .. } if route.as_symbol().is_some() => Value::from_items(vec![route.clone()]),
            Asked::Routed { route, .. } if *route != Value::NULL && size_in_bytes(route) <= MAX_LISTED_BYTES => {
                route.clone()
            }
            _ => Value::symbols([""; 0]),
        }
    }
}

impl Entry {
    fn is_visible_to(&self, user: &User) -> bool {
        self.user == user.name || user.may(Permission::Admin)
    }

    fn cancel(&self, by: &User) {
        if self.user == by.name {
            self.cancel.cancel();
        } else {
            self.cancel.cancel_by_admin();
        }
        self.changed.notify_one();
    }
}

impl Queue {
    pub fn new(node: &Arc<Node>) -> anyhow::Result<Arc<Queue>> {
        let last_id = QueryId::from(node.settings().process.replica) * IDS_PER_REPLICA;
        let state = State { turns: Turns::new(MAX_RUNNING), entries: BTreeMap::new(), held: HashMap::new(), last_id };
        let queue = Arc::new(Queue {
            node: node.clone(),
            state: Mutex::new(state),
            running: node.register(IntGauge::new("queries_running", "Queries that have had their turn"))?,
            waiting: node.register(IntGauge::new("queries_waiting", "Queries in the gateway's queue"))?,
        });
        Ok(OF_THIS_PROCESS.get_or_init(|| queue).clone())
    }

    /// `None` in any role but the gateway.
    pub fn of_this_process() -> Option<&'static Queue> {
        OF_THIS_PROCESS.get().map(|queue| &**queue)
    }

    pub fn has_place_for(&self, user: &User) -> bool {
        lock(&self.state).turns.has_place_for(&user.name)
    }

    /// Lists a query. It may run after [`Ticket::turn`].
    pub fn take(self: &Arc<Self>, user: &User, handle: i32, asked: Asked, arrived: Instant) -> Result<Ticket, Refusal> {
        let (user, bytes, mut state) = (user.name.clone(), asked.bytes(), lock(&self.state));
        let (count, held_bytes) = state.held.get(&user).copied().unwrap_or_default();
        if count >= MAX_QUERIES_OF_USER {
            return Err(Refusal::Full(format!("user {user} has {MAX_QUERIES_OF_USER} queries in it")));
        } else if held_bytes.saturating_add(bytes) > MAX_BYTES_OF_USER {
            return Err(Refusal::Full(format!("a user's queries may take {MAX_BYTES_OF_USER} bytes")));
        } else if state.entries.len() >= MAX_QUERIES && count > 0 {
            return Err(Refusal::Full(format!("it holds {MAX_QUERIES} queries")));
        }
        state.held.insert(user.clone(), (count + 1, held_bytes + bytes));
        state.last_id += 1;
        let (id, arrived_at) = (state.last_id, self.node.clock().now());
        let (cancel, changed): (Cancel, Arc<Notify>) = Default::default();
        let ticket = Ticket { queue: self.clone(), id, arrived, cancel: cancel.clone(), changed: changed.clone() };
        state.entries.insert(id, Entry { user, handle, asked, bytes, arrived_at, started_at: None, cancel, changed });
        self.waiting.inc();
        Ok(ticket)
    }

    fn start_those_that_may(&self, state: &mut State) {
        while let Some(id) = state.turns.start_next() {
            let entry = state.entries.get_mut(&id).expect("a query leaves both at once");
            entry.started_at = Some(self.node.clock().now());
            entry.changed.notify_one();
            self.waiting.dec();
            self.running.inc();
        }
    }

    /// Gives the query's user. `None` if there is no such query that this user can see.
    pub fn cancel(&self, user: &User, id: QueryId) -> Option<Symbol> {
        let state = lock(&self.state);
        let entry = state.entries.get(&id).filter(|entry| entry.is_visible_to(user))?;
        entry.cancel(user);
        Some(entry.user.clone())
    }

    /// This gateway's rows of `.ts.queries`.
    pub fn rows(&self, user: &User) -> Vec<Value> {
        let (entries, now) = (lock(&self.state).entries.clone(), self.node.clock().now());
        let row = |(id, entry): (QueryId, Entry)| {
            Value::list([
                Value::long(id),
                Value::symbol(&entry.user),
                Atom::Int(entry.handle).into(),
                Value::symbol(if entry.started_at.is_some() { "running" } else { "pending" }),
                Atom::Timestamp(entry.arrived_at).into(),
                Atom::Timespan(now - entry.arrived_at).into(),
                diagnostics::listed(&entry.asked.query()),
            ])
        };
        entries.into_iter().filter(|(_, entry)| entry.is_visible_to(user)).map(row).collect()
    }

    /// The oldest queries that a user can see, and how many there are.
    pub fn oldest(&self, user: &User, most: usize) -> (Vec<Listed>, usize) {
        let state = lock(&self.state);
        let visible = state.entries.iter().filter(|(_, entry)| entry.is_visible_to(user));
        let listed = |(&id, entry): (&QueryId, &Entry)| Listed {
            id,
            user: entry.user.clone(),
            query: entry.asked.query(),
            arrived_at: entry.arrived_at,
            is_running: entry.started_at.is_some(),
        };
        (visible.clone().take(most).map(listed).collect(), visible.count())
    }

    /// `.gw.getqueue[]`, without the query that asks.
    pub fn table(&self, user: &User, asking: Option<QueryId>) -> Result<Value, Error> {
        let is_listed = |(id, entry): &(&QueryId, &Entry)| Some(**id) != asking && entry.is_visible_to(user);
        let (ids, entries): (Vec<QueryId>, Vec<Entry>) =
            lock(&self.state).entries.iter().filter(is_listed).map(|(id, entry)| (*id, entry.clone())).unzip();
        reserve(entries.iter().map(|entry| entry.bytes.min(MAX_LISTED_BYTES)).sum(), 1)?;
        let times = |time: fn(&Entry) -> i64| Value::vector(Kind::Timestamp, Vec::from_iter(entries.iter().map(time)));
        let status = |entry: &Entry| if entry.started_at.is_some() { "running" } else { "pending" };
        let table = Table::from_columns([
            ("queryid", Value::vector(Kind::Long, ids)),
            ("time", times(|entry| entry.arrived_at)),
            ("clienth", Value::vector(Kind::Int, Vec::from_iter(entries.iter().map(|entry| entry.handle)))),
            ("query", Value::list(entries.iter().map(|entry| wrapped(&entry.user, entry.asked.query())))),
            ("servertype", Value::list(entries.iter().map(|entry| entry.asked.route()))),
            ("status", Value::symbols(entries.iter().map(status))),
            ("submittime", times(|entry| entry.started_at.unwrap_or(i64::MIN))),
        ]);
        Ok(table?.into())
    }
}

impl Ticket {
    /// Returns once the query may run, which if there is a place is without yielding. True if it had to wait.
    pub async fn turn(&self, limit: Duration) -> Result<bool, Refusal> {
        let has_started = |state: &State| state.entries[&self.id].started_at.is_some();
        {
            let state = &mut *lock(&self.queue.state);
            state.turns.wait(&state.entries[&self.id].user, self.id);
            self.queue.start_those_that_may(state);
            if has_started(state) {
                return Ok(false);
            }
        }
        self.wait(limit, std::future::pending(), || has_started(&lock(&self.queue.state)).then_some(true)).await
    }

    /// Waits for something else that the query needs, unless it is cancelled or its time is up.
    pub async fn wait_for<T>(&self, limit: Duration, need: impl Future<Output = T>) -> Result<T, Refusal> {
        self.wait(limit, need, || None).await
    }

    async fn wait<T>(
        &self,
        limit: Duration,
        need: impl Future<Output = T>,
        after_change: impl Fn() -> Option<T>,
    ) -> Result<T, Refusal> {
        let changes = async {
            while !self.cancel.is_cancelled() {
                match after_change() {
                    Some(met) => return Ok(met),
                    None => self.changed.notified().await,
                }
            }
            Err(Refusal::Cancelled(self.cancel.reason()))
        };
        let either = async {
            tokio::select! { met = need => Ok(met), changed = changes => changed }
        };
        timeout_at(self.arrived + limit, either).await.unwrap_or(Err(Refusal::Expired(limit)))
    }

    /// Awaits a query that has had to wait, and stops it once that and its work together reach the limit.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        match timeout_at(self.arrived + limit, &mut work).await {
            Ok(done) => done,
            Err(_) => {
                self.cancel.cancel();
                work.await
            }
        }
    }

    /// A message turned out to be a call that routes a query.
    pub fn describe(&self, asked: Asked) {
        lock(&self.queue.state).entries.entry(self.id).and_modify(|entry| entry.asked = asked);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let state = &mut *lock(&self.queue.state);
        let Some(Entry { user, bytes, started_at, .. }) = state.entries.remove(&self.id) else { return };
        if started_at.is_some() {
            state.turns.finish(&user);
            self.queue.running.dec();
        } else {
            state.turns.withdraw(&user, self.id);
            self.queue.waiting.dec();
        }
        if let Some((count @ 2.., held_bytes)) = state.held.remove(&user) {
            state.held.insert(user, (count - 1, held_bytes - bytes));
        }
        self.queue.start_those_that_may(state);
    }
}

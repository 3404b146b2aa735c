//! Queries that come as a dictionary of arguments: TorQ's `getdata`, and kdb Insights' `getData`.
//!
//! `torq` and `insights` each turn the arguments into a functional select, with no I/O. The libraries here run that on
//! the stored table, as if the client had sent it, and `http` is one more client.

mod aggregate;
mod arguments;
mod condition;
mod http;
mod insights;
mod insights_call;
mod target;
mod text;
mod torq;
mod torq_call;
mod window;

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use tickstack_kdb::{Atom, Date, Symbol, Value};
use tickstack_q::kernel::table;
use tickstack_q::{Entry, Error, Evaluator, Library, Query, Result};
use tickstack_server::Node;
use tickstack_spec::{Role, Timestamps};

use self::arguments::invalid;
pub use self::http::routes;
pub use self::insights_call::Callback;
use self::target::{Dates, Target};
pub use self::torq_call::ERROR_PREFIX;

/// What every process that holds rows has.
pub struct OnOwnRows {
    node: Arc<Node>,
    /// The type of server that the port stands for.
    role: Role,
}

impl OnOwnRows {
    pub fn new(node: &Arc<Node>, role: Role) -> OnOwnRows {
        OnOwnRows { node: node.clone(), role }
    }
}

impl Library for OnOwnRows {
    fn entries(&self) -> &'static [Entry] {
        const ENTRIES: &[Entry] = &[
            Entry::function("getdata", &["arguments"], "Runs the query that a dictionary describes, on the rows here"),
            Entry::function(".dataaccess.buildquery", &["arguments"], "The functional select that getdata would run"),
        ];
        ENTRIES
    }

    fn call(&self, name: &str, args: &[Value], evaluator: &mut Evaluator) -> Result<Value> {
        torq_call::on_own_rows(self, &args[0], name != "getdata", evaluator)
    }
}

/// What a gateway has, for the length of one request. The gateway makes a sync call of an async one.
pub struct OnGateway {
    pub node: Arc<Node>,
    /// In the queue. It counts towards a call's timeout.
    pub waited: Duration,
}

/// What the gateway must know of a call before it runs.
pub struct Envelope {
    /// The same call, as a sync message.
    pub request: Value,
    pub timeout: Duration,
    pub reply: Reply,
}

/// How an async call is to be answered.
pub enum Reply {
    Torq { postback: Option<Value>, query: Value },
    Insights(Callback),
}

/// Wrong arguments are left for the call itself to name.
pub fn envelope(name: &str, args: &[Value]) -> Envelope {
    if name == insights_call::API { insights_call::envelope(args) } else { torq_call::envelope(name, &args[0]) }
}

/// Whether it is a request of `getData`, whose errors do not have TorQ's wording.
pub fn is_insights(request: &Value) -> bool {
    request.item(0) == Some(Value::symbol(insights_call::API))
}

pub const ENTRIES: &[Entry] = &[
    Entry::function(".dataaccess.getdata", &["arguments"], "Runs the query that a dictionary describes"),
    Entry::function(insights_call::API, &["args", "callback", "opts"], "Gives (header;rows) for a table and a time"),
];

impl Library for OnGateway {
    fn entries(&self) -> &'static [Entry] {
        ENTRIES
    }

    fn call(&self, name: &str, args: &[Value], evaluator: &mut Evaluator) -> Result<Value> {
        match name {
            insights_call::API => insights_call::call(self, args, evaluator),
            _ => torq_call::on_gateway(self, &args[0], evaluator),
        }
    }
}

impl OnGateway {
    /// `None` once the time is up, whether or not a result came in the end.
    fn within(
        &self,
        timeout: Option<Duration>,
        evaluator: &mut Evaluator,
        work: impl FnOnce(&mut Evaluator) -> Result<Value>,
    ) -> Option<Result<Value>> {
        let cancel = evaluator.budget().cancel().clone();
        cancel.with_timeout(timeout.unwrap_or(Duration::MAX).saturating_sub(self.waited), || {
            let outcome = evaluator.budget().check().and_then(|()| work(evaluator));
            (!evaluator.budget().time_left().is_zero()).then_some(outcome)
        })
    }
}

/// Fails if the user may not read the table.
fn describe(node: &Node, argument: &str, name: Symbol, evaluator: &Evaluator) -> Result<Target> {
    let host = evaluator.host();
    let schema = host.schema(&name).ok_or_else(|| invalid(argument, format!("there is no table {name}")))??;
    let partitioned = host.variable(b".Q.pt").map(|names| table::names(&names?)).transpose()?;
    let dates = if host.key_columns(&name) > 0 || partitioned.is_some_and(|names| !names.contains(&name)) {
        Dates::None
    } else if schema.column("date").is_some() {
        Dates::Column
    } else {
        Dates::Only(open_date(evaluator)?)
    };
    let config = &node.settings().config;
    let calendar = config.end_of_day.calendar().map_err(Error::signal)?;
    let zone = if config.timestamps == Timestamps::Local { calendar.zone().clone() } else { TimeZone::UTC };
    Ok(Target { name, schema, dates, calendar, zone })
}

fn open_date(evaluator: &Evaluator) -> Result<Date> {
    match evaluator.host().variable(b".u.d").transpose()? {
        Some(Value::Atom(Atom::Date(date))) => Ok(Date(date)),
        _ => Err(Error::unknown(b".u.d")),
    }
}

fn select(target: &Target, query: &Query, evaluator: &mut Evaluator) -> Result<Value> {
    let call = Vec::from_iter(target::functional(&target.name, query).items());
    evaluator.apply(&call[0], &call[1..])
}

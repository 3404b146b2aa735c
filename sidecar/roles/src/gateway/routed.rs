//! Runs a query once for each server that its route names, and joins the results.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tickstack_core::selection::{Route, SelectionError, Server};
use tickstack_kdb::{Atom, Symbol, Value};
use tickstack_q::budget::{reserve, size_in_bytes};
use tickstack_q::kernel::list::collect;
use tickstack_q::{Budget, Error, Evaluator, Session};
use tickstack_query::Reach;
use tickstack_spec::Role;

use super::Gateway;
use super::events::Events;
use super::partial::Partial;
use super::queue::{Asked, Refusal};
use super::remote::{Errand, RemoteShards, View};
use super::targets::{self, Target};
use crate::conversation::Caller;
use crate::data_access::{ERROR_PREFIX, OnGateway, OnOwnRows};
use crate::query::QueryHost;
use crate::servers::{OutsideError, call_outside, take_turn};
use crate::site;

/// What `.gw.syncexecjt` takes.
#[derive(Clone)]
pub struct Call {
    pub query: Value,
    pub route: Value,
    pub join: Value,
    pub timeout: Duration,
    /// Set for `getdata` and `getData`, which have no route or join, and run once over these dates.
    pub whole: Option<Reach>,
}

/// Clients of TorQ look for these texts, so those that it also has keep its wording.
#[derive(Debug)]
pub enum Failure {
    Argument(String),
    Types(SelectionError),
    Attributes(String),
    Server {
        address: String,
        cause: String,
    },
    /// By the last replica of this type.
    Closed(Symbol),
    Join(Error),
    /// Of one of the gateway's events.
    Handler(Error),
    Refused(Refusal),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(ERROR_PREFIX)?;
        match self {
            Failure::Argument(cause) => f.write_str(cause),
            Failure::Types(cause) => cause.fmt(f),
            Failure::Handler(cause) => cause.fmt(f),
            Failure::Attributes(cause) => write!(f, "getserverids: failed with error - {cause}"),
            Failure::Server { address, cause } => write!(f, "failed to run query on server {address}: {cause}"),
            Failure::Closed(kind) => write!(f, "backend {kind} server handling query closed the connection"),
            Failure::Join(cause) => write!(f, "failed to apply join function to result sets: {cause}"),
            Failure::Refused(Refusal::Expired(_)) => f.write_str("query has exceeded specified timeout value"),
            Failure::Refused(refusal) => refusal.fmt(f),
        }
    }
}

impl Call {
    /// Without a join the results are razed.
    pub fn new(query: &Value, route: &Value, join: Option<&Value>, timeout: Option<&Value>) -> Result<Call, Failure> {
        let join = join.cloned().unwrap_or_else(|| Value::string("raze"));
        let timeout = timeout.map_or(Ok(Duration::MAX), read_timeout)?;
        Ok(Call { query: query.clone(), route: route.clone(), join, timeout, whole: None })
    }

    pub fn asked(&self) -> Asked {
        Asked::Routed { query: self.query.clone(), route: self.route.clone() }
    }
}

fn read_timeout(timeout: &Value) -> Result<Duration, Failure> {
    let (count, unit) = match timeout.as_atom() {
        Some(Atom::Timespan(i64::MIN) | Atom::Minute(i32::MIN) | Atom::Second(i32::MIN) | Atom::Time(i32::MIN)) => {
            return Ok(Duration::MAX);
        }
        Some(&Atom::Timespan(count)) => (count, 1),
        Some(&Atom::Time(count)) => (count.into(), 1_000_000),
        Some(&Atom::Second(count)) => (count.into(), 1_000_000_000),
        Some(&Atom::Minute(count)) => (count.into(), 60_000_000_000),
        _ => return Err(Failure::Argument("type: a timeout must be a timespan, such as 0D00:00:05 or 0Wn".into())),
    };
    Ok(Duration::from_nanos(count.saturating_mul(unit).max(0) as u64))
}

/// What a routed query runs with.
pub struct Runner<'a> {
    pub gateway: &'a Arc<Gateway>,
    pub caller: &'a Arc<Caller>,
    /// Each server and the join get a copy.
    pub session: &'a Session,
    pub events: Option<&'a Events>,
    pub budget: Budget,
}

impl Runner<'_> {
    /// A result that comes too late is withheld, so that no outcome rests on when the clock was looked at.
    pub fn run(&self, call: &Call) -> Result<Value, Failure> {
        let outcome = self.budget.enforce(0, || self.joined(call));
        if self.budget.time_left().is_zero() {
            Err(Failure::Refused(Refusal::Expired(call.timeout)))
        } else if self.budget.cancel().is_cancelled() {
            Err(Failure::Refused(Refusal::Cancelled(self.budget.cancel().reason())))
        } else {
            outcome
        }
    }

    fn joined(&self, call: &Call) -> Result<Value, Failure> {
        if let Some(reach) = call.whole {
            return self.run_whole(&call.query, reach);
        }
        let routed = self.events.map(|events| events.route(&call.route, self.budget.cancel())).transpose();
        let asked = routed.map_err(Failure::Handler)?.unwrap_or_else(|| call.route.clone());
        let route = Route::read(&asked).map_err(|cause| match asked {
            Value::Dict(_) => Failure::Attributes(cause.to_string()),
            _ => Failure::Types(cause),
        })?;
        let rows = RemoteShards::new(self.gateway, self.budget.clone(), targets::shards_named(&route).as_deref());
        let targets = targets::find(self.gateway, &self.caller.user, &rows, &route)?;
        let tiers: Vec<_> = targets.iter().filter_map(Target::tier).map(|role| (role, &call.query)).collect();
        // Outside servers work meanwhile.
        let errands = Vec::from_iter(targets.iter().map(|target| match target {
            Target::Tier(_) => None,
            Target::Outside(replicas) => Some(self.start_outside(replicas.clone(), &call.query)),
        }));
        let own = self.on_tiers(&rows, &tiers, |results| results.collect::<Result<Vec<_>, _>>());
        let mut own = own.map_err(|cause| self.own_failure(&cause))?.into_iter();
        let results = errands.into_iter().map(|errand| match errand {
            None => Ok(own.next().expect("each tier has a result")),
            Some(errand) => self.outside_result(errand),
        });
        let results = results.collect::<Result<Vec<_>, _>>()?;
        self.events
            .inspect(|events| events.note_responses(targets.iter().map(server_type).zip(results.iter().cloned())));
        let join = Value::list([call.join.clone(), collect(results)]);
        let view = View { rows: &rows, role: None, is_split: false };
        self.evaluate(view, Reach::AllDates, |evaluator| evaluator.value(&join)).map_err(Failure::Join)
    }

    fn run_whole(&self, request: &Value, reach: Reach) -> Result<Value, Failure> {
        let host = QueryHost::new(self.caller, reach, RemoteShards::new(self.gateway, self.budget.clone(), None));
        let host = host.with_library(Arc::new(OnGateway { node: self.gateway.node.clone(), waited: Duration::ZERO }));
        let host =
            host.with_library(Arc::new(Partial { gateway: self.gateway.clone(), caller: self.caller.clone(), reach }));
        let outcome = self.session.clone().with_evaluator(&host, self.budget.clone(), |it| it.request(request));
        outcome.map_err(|error| Failure::Argument(error.to_string().trim_start_matches(ERROR_PREFIX).into()))
    }

    /// Tries each replica in turn, until one can be reached.
    fn start_outside(&self, mut replicas: Vec<Server>, query: &Value) -> Errand<Result<Value, Failure>> {
        let (node, user) = (self.gateway.node.clone(), self.caller.user.clone());
        take_turn(&node, &mut replicas);
        let request = query.clone();
        Errand::start(async move {
            let mut failure = Failure::Argument("no server was chosen".into());
            for Server { name, server_type, hpup, .. } in replicas {
                let address = hpup.to_string().split_off(1);
                failure = match call_outside(&node, &user, &name.to_string(), &request).await {
                    Ok(result) => return Ok(result),
                    Err(OutsideError::Closed) => Failure::Closed(server_type),
                    Err(cause @ OutsideError::Unreachable(_)) => Failure::Server { address, cause: cause.to_string() },
                    Err(cause) => return Err(Failure::Server { address, cause: cause.to_string() }),
                };
            }
            Err(failure)
        })
    }

    fn outside_result(&self, errand: Errand<Result<Value, Failure>>) -> Result<Value, Failure> {
        let result = errand.wait(&self.budget).map_err(|cause| self.own_failure(&cause))??;
        reserve(size_in_bytes(&result), 1).map(|()| result).map_err(|cause| self.own_failure(&cause))
    }

    /// Our own tiers are combined here, so the server is this process.
    fn own_failure(&self, cause: &Error) -> Failure {
        let process = &self.gateway.node.settings().process;
        Failure::Server { address: format!("{}:{}", process.host, process.port), cause: cause.to_string() }
    }

    /// Gives `gather` each tier's result for its query. Every row is in exactly one of the three.
    pub fn on_tiers<T>(
        &self,
        rows: &RemoteShards,
        queries: &[(Role, &Value)],
        gather: impl Fn(&mut dyn Iterator<Item = Result<Value, Error>>) -> T,
    ) -> T {
        let has_idb = queries.iter().any(|&(role, _)| role == Role::Idb);
        let run = |&(role, query): &(Role, &Value)| {
            let view = View { rows, role: Some(role), is_split: has_idb && role != Role::Hdb };
            let reach = if role == Role::Hdb { Reach::ClosedDates } else { Reach::Today };
            self.evaluate(view, reach, |evaluator| evaluator.request(query))
        };
        loop {
            let gathered = gather(&mut queries.iter().map(run));
            if !rows.renew_stale_cuts() {
                return gathered;
            }
        }
    }

    fn evaluate(
        &self,
        view: View,
        reach: Reach,
        work: impl FnOnce(&mut Evaluator) -> Result<Value, Error>,
    ) -> Result<Value, Error> {
        let own_rows = view.role.map(|role| Arc::new(OnOwnRows::new(&self.gateway.node, role)));
        let mut session = self.session.clone();
        if let Some(role) = view.role {
            site::lend(&mut session, role, &self.caller.user);
        }
        let host =
            own_rows.into_iter().fold(QueryHost::new(self.caller, reach, view), |host, it| host.with_library(it));
        session.with_evaluator(&host, self.budget.clone(), work)
    }
}

fn server_type(target: &Target) -> Symbol {
    match target {
        Target::Tier(role) => Symbol::new(role.as_str()),
        Target::Outside(replicas) => replicas.first().map(|it| it.server_type.clone()).unwrap_or_default(),
    }
}

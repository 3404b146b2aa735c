//! The events around one request.
//!
//! Handlers that may change it run on its own thread and on a copy of the site's code, so no query waits for another's.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tickstack_kdb::{Atom, Symbol, Value};
use tickstack_q::budget::size_in_bytes;
use tickstack_q::kernel::list::{collect, items, received};
use tickstack_q::{Budget, Cancel, Error, Result};
use tickstack_query::Reach;
use tickstack_spec::Permission;
use tickstack_transfer::VERBATIM;

use super::Gateway;
use crate::conversation::Caller;
use crate::evaluate::limits;
use crate::query::QueryHost;
use crate::request::decode_within;
use crate::{lock, site};

const PRE_PROCESSING: &str = "gw.pre.processing";
const ROUTING: &str = "gw.routing";
const POST_PROCESSING: &str = "gw.post.processing";
const RESPONSE: &str = "gw.query.response";

/// Larger arguments are left out of a status, which waits in a queue.
const MAX_REPORTED_BYTES: usize = 64 << 10;

pub fn have_listeners() -> bool {
    [PRE_PROCESSING, ROUTING, POST_PROCESSING, RESPONSE].into_iter().any(site::has_listeners)
}

pub struct Events {
    gateway: Arc<Gateway>,
    caller: Arc<Caller>,
    /// `None` for text, which stands as `value` of it.
    func: Option<Value>,
    args: Vec<Value>,
    began: (i64, Instant),
    /// Of the last query that it routed, by type of server.
    responses: Mutex<Vec<(Symbol, Value)>>,
}

impl Events {
    /// `None` if the request is to have none.
    pub fn of(gateway: &Arc<Gateway>, caller: &Arc<Caller>, request: &[u8]) -> Option<Events> {
        if !have_listeners() || caller.user.internal {
            return None;
        }
        let request =
            received(&decode_within(request, gateway.node.settings().query_limits.memory_bytes).ok()?).ok()?;
        // A handler that has gone wrong must not hide itself.
        if matches!(request.as_text(), Some(b".ts.processes" | b".ts.failures" | b".proc.proctype")) {
            return None;
        }
        let (func, args) = match request.item(0).filter(|_| request.is_list() && request.as_text().is_none()) {
            Some(head) if head == Value::string(VERBATIM) && caller.user.may(Permission::Admin) => return None,
            Some(head) => (Some(head), items(&request).skip(1).collect()),
            None => (None, vec![request]),
        };
        let began = (gateway.node.clock().now(), Instant::now());
        Some(Events {
            gateway: gateway.clone(),
            caller: caller.clone(),
            func,
            args,
            began,
            responses: Mutex::default(),
        })
    }

    /// For an async query, which has its own responses and result.
    pub fn fork(&self) -> Events {
        let Events { gateway, caller, func, args, began, .. } = self;
        let (gateway, caller, func, args) = (gateway.clone(), caller.clone(), func.clone(), args.clone());
        Events { gateway, caller, func, args, began: *began, responses: Mutex::default() }
    }

    /// The request to run instead, if handlers have had a say.
    pub fn pre_process(&mut self, cancel: &Cancel) -> Result<Option<Value>> {
        let Some(args) = self.ask(PRE_PROCESSING, "args", cancel, || site::dictionary(self.call()))? else {
            return Ok(None);
        };
        let args: Vec<Value> = match args {
            Value::Dict(_) => vec![args],
            _ if args.is_list() || args.as_table().is_some() => items(&args).collect(),
            _ => return Err(blame(PRE_PROCESSING, Error::new("type", "args must be a list or a dictionary"))),
        };
        let request = match (&self.func, &args[..]) {
            (Some(func), _) => Value::list([func].into_iter().chain(&args).cloned()),
            (None, [text]) => text.clone(),
            (None, _) => return Err(blame(PRE_PROCESSING, Error::new("rank", "the args of value are a list of one"))),
        };
        self.args = args;
        Ok(Some(request))
    }

    pub fn route(&self, route: &Value, cancel: &Cancel) -> Result<Value> {
        let fields = || {
            let [func, args] = self.call();
            site::dictionary([("route", route.clone()), func, args])
        };
        Ok(self.ask(ROUTING, "route", cancel, fields)?.unwrap_or_else(|| route.clone()))
    }

    pub fn note_responses(&self, responses: impl Iterator<Item = (Symbol, Value)>) {
        if site::has_listeners(POST_PROCESSING) {
            *lock(&self.responses) = responses.collect();
        }
    }

    pub fn post_process(&self, result: Value, cancel: &Cancel) -> Result<Value> {
        let fields = || {
            let (servers, values): (Vec<_>, Vec<_>) = std::mem::take(&mut *lock(&self.responses)).into_iter().unzip();
            let responses = Value::dict(Value::symbols(servers), Value::list(values)).expect("each has a value");
            let [func, args] = self.call();
            site::dictionary([func, args, ("responses", responses), ("result", result.clone())])
        };
        let limit = limits(&self.gateway.node).result_bytes;
        match self.ask(POST_PROCESSING, "result", cancel, fields)? {
            Some(changed) if size_in_bytes(&changed) > limit => {
                Err(Error::new("limit", format!("the result is over {limit} bytes")))
            }
            changed => Ok(changed.unwrap_or(result)),
        }
    }

    /// Its handlers run later, on the site's own thread, and so can keep what they are told.
    pub fn report(&self, failure: Option<String>) {
        if !site::has_listeners(RESPONSE) {
            return;
        }
        let [func, args] =
            self.call().map(|(key, it)| (key, if size_in_bytes(&it) > MAX_REPORTED_BYTES { Value::NULL } else { it }));
        let status = [
            func,
            args,
            ("user", Value::symbol(&self.caller.user.name)),
            ("handle", Atom::Int(self.caller.handle).into()),
            ("success", Atom::Boolean(failure.is_none()).into()),
            ("error", Value::string(failure.unwrap_or_default())),
            ("startTime", Atom::Timestamp(self.began.0).into()),
            ("timeTaken", Atom::Timespan(self.began.1.elapsed().as_nanos() as i64).into()),
        ];
        site::fire(RESPONSE, site::dictionary(status));
    }

    /// A lone dictionary stands for itself, as the argument of each of Refinery's calls does.
    fn call(&self) -> [(&'static str, Value); 2] {
        let args = match &self.args[..] {
            [only @ Value::Dict(_)] => only.clone(),
            all => collect(all.to_vec()),
        };
        [("func", self.func.clone().unwrap_or_else(|| Value::symbol("value"))), ("args", args)]
    }

    /// What the event's handlers make of one of its fields. A failure is the query's too, since they may be guarding it.
    fn ask(
        &self,
        event: &str,
        changeable: &str,
        cancel: &Cancel,
        fields: impl FnOnce() -> Value,
    ) -> Result<Option<Value>> {
        if !site::has_listeners(event) {
            return Ok(None);
        }
        let host =
            QueryHost::new(&self.caller, Reach::AllDates, self.gateway.rows(cancel)).with_library(site::library());
        let budget = Budget::start(&site::limits(), cancel);
        let changed = site::snapshot().with_evaluator(&host, budget, |evaluator| {
            let given = site::fire_with_results(evaluator, event, fields())?;
            field(&given, changeable)
                .ok_or_else(|| Error::new("type", format!("{event} must give back its dictionary")))
        });
        match changed {
            Err(error) if cancel.is_cancelled() => Err(error),
            Err(error) => Err(blame(event, error)),
            Ok(changed) => {
                site::note_success(event);
                Ok(Some(changed))
            }
        }
    }
}

fn blame(event: &str, error: Error) -> Error {
    site::record_failure(event, &error);
    error
}

pub fn field(dictionary: &Value, key: &str) -> Option<Value> {
    let Value::Dict(dictionary) = dictionary else { return None };
    let place = items(dictionary.keys()).position(|it| it == Value::symbol(key))?;
    items(dictionary.values()).nth(place)
}

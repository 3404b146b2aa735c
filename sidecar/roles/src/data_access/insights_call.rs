//! Runs kdb Insights' `.kxi.getData`, whose failures are told in a header and not raised.

use std::fmt::Display;
use std::time::Duration;

use tickstack_kdb::{Atom, Symbol, Value};
use tickstack_q::kernel::list;
use tickstack_q::kernel::num::boolean;
use tickstack_q::{Error, Evaluator, Result};

use super::arguments::{self, Arguments, flag, invalid, is_blank, name, whole};
use super::{Envelope, OnGateway, Reply, describe, insights, select};
use crate::gateway::PARTIAL;

pub const API: &str = ".kxi.getData";

/// A header's `rc`.
pub const OK: i16 = 0;
pub const FAILED: i16 = 6;
pub const TIMED_OUT: i16 = 45;
/// Its `ac`, for any failure.
const APPLICATION_ERROR: i16 = 10;

#[derive(Default)]
struct Options {
    timeout: Option<Duration>,
    is_untyped: bool,
    is_partial: bool,
}

/// `echoed` are the options that come back to the client.
pub fn header(code: i16, information: impl Display, echoed: &[(Symbol, Value)]) -> Value {
    let application = if code == OK { OK } else { APPLICATION_ERROR };
    let own = [
        ("rc", Atom::Short(code).into()),
        ("ac", Atom::Short(application).into()),
        ("ai", Value::string(information.to_string())),
        ("api", Value::symbol(API)),
    ];
    let fields = own.into_iter().map(|(name, value)| (Symbol::new(name), value)).chain(echoed.iter().cloned());
    let (names, values): (Vec<_>, Vec<_>) = fields.unzip();
    Value::dict(Value::symbols(names), Value::list(values)).expect("each name has a value")
}

/// Where an async call's answer goes.
pub struct Callback {
    pub function: Option<Value>,
    echoed: Vec<(Symbol, Value)>,
}

impl Callback {
    /// The header and payload of a call that did not run to its end.
    pub fn failure(&self, reason: impl Display, has_timed_out: bool) -> Value {
        failure(if has_timed_out { TIMED_OUT } else { FAILED }, reason, &self.echoed)
    }
}

fn failure(code: i16, reason: impl Display, echoed: &[(Symbol, Value)]) -> Value {
    Value::list([header(code, reason, echoed), list::empty()])
}

pub fn envelope(args: &[Value]) -> Envelope {
    let mut echoed = Vec::new();
    let timeout = options(&args[2], &mut echoed).ok().and_then(|options| options.timeout);
    Envelope {
        request: Value::list([Value::symbol(API)].into_iter().chain(args.iter().cloned())),
        timeout: timeout.unwrap_or(Duration::MAX),
        reply: Reply::Insights(Callback { function: Some(args[1].clone()).filter(|it| !is_blank(it)), echoed }),
    }
}

pub fn call(gateway: &OnGateway, args: &[Value], evaluator: &mut Evaluator) -> Result<Value> {
    let mut echoed = Vec::new();
    let outcome = match options(&args[2], &mut echoed) {
        Ok(options) if options.is_partial => {
            gateway.within(options.timeout, evaluator, |it| run_in_part(&args[0], &options, &mut echoed, it))
        }
        Ok(options) => gateway.within(options.timeout, evaluator, |it| run(gateway, &args[0], &options, it)),
        Err(error) => Some(Err(error)),
    };
    Ok(match outcome {
        Some(Ok(rows)) => Value::list([header(OK, "", &echoed), rows]),
        Some(Err(error)) => failure(FAILED, error, &echoed),
        None => failure(TIMED_OUT, "stop: the request timed out", &echoed),
    })
}

fn options(opts: &Value, echoed: &mut Vec<(Symbol, Value)>) -> Result<Options> {
    let (mut options, given) = (Options::default(), Arguments::new("opts", opts)?.without_blanks().rest());
    let (own, others): (Vec<_>, Vec<_>) =
        given.into_iter().partition(|(name, _)| name.starts_with(b"app") || **name == *b"logCorr");
    *echoed = own;
    for (name, value) in others {
        match &*name {
            b"timeout" => {
                let millis = u64::try_from(whole("timeout", &value)?).ok().filter(|&millis| millis > 0);
                let millis = millis.ok_or_else(|| invalid("timeout", "it must be a count of milliseconds above 0"))?;
                options.timeout = Some(Duration::from_millis(millis));
            }
            b"cast" => options.is_untyped = flag("cast", &value)?,
            b"partial" => options.is_partial = flag("partial", &value)?,
            _ => return Err(arguments::unknown(&name)),
        }
    }
    Ok(options)
}

/// Makes the same call within `.ts.partial`, and adds what is missing to the header's `fields`.
fn run_in_part(
    arguments: &Value,
    options: &Options,
    fields: &mut Vec<(Symbol, Value)>,
    evaluator: &mut Evaluator,
) -> Result<Value> {
    let opts = Value::dict(Value::symbols(["cast"]), Value::list([boolean(options.is_untyped)]))?;
    let call = Value::list([Value::symbol(API), arguments.clone(), Value::symbol(""), opts]);
    let answer = evaluator.request(&Value::list([Value::symbol(PARTIAL), call]))?;
    let (reply, missing) = (list::item(&answer, 0), list::item(&answer, 1));
    let header = list::item(&reply, 0);
    if list::item(&header, 0) != Atom::Short(OK).into() {
        return Err(Error::signal(String::from_utf8_lossy(list::item(&header, 2).as_text().unwrap_or_default())));
    }
    fields.push((Symbol::new("missing"), missing));
    Ok(list::item(&reply, 1))
}

fn run(gateway: &OnGateway, arguments: &Value, options: &Options, evaluator: &mut Evaluator) -> Result<Value> {
    let (node, mut arguments) = (&gateway.node, Arguments::new("args", arguments)?.without_blanks());
    let target = describe(node, "table", arguments.required("table", name)?, evaluator)?;
    let plan = insights::plan(arguments, &target, &node.settings().process.attributes, options.is_untyped)?;
    let result = select(&target, &plan.query, evaluator)?;
    plan.finish(&result, &mut |function, args| evaluator.apply(function, args))
}

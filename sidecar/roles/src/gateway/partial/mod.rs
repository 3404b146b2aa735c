//! `.ts.partial`: a query over the rows that can be reached now, and a list of those that cannot.
//!
//! A `survey` finds what each shard can give, and the query runs over those `rows`. If a process is lost meanwhile, that
//! run is thrown away and another begins, so every table of an answer lacks the same parts.

mod missing;
mod rows;
mod survey;

use std::sync::Arc;
use std::time::Duration;

use tickstack_kdb::Value;
use tickstack_q::{Budget, Entry, Evaluator, Library, Limits, Result};
use tickstack_query::Reach;

use self::rows::Available;
use self::survey::Surveyor;
use super::Gateway;
use crate::conversation::Caller;
use crate::data_access::OnGateway;
use crate::query::QueryHost;

pub const PARTIAL: &str = ".ts.partial";
pub const ENTRIES: &[Entry] =
    &[Entry::function(PARTIAL, &["query"], "Gives a query's result from the rows within reach, and what is missing")];

/// Gives a tier that has moved on time to be seen as it now is.
const RERUN_AFTER: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Partial {
    pub gateway: Arc<Gateway>,
    pub caller: Arc<Caller>,
    pub reach: Reach,
}

impl Library for Partial {
    fn entries(&self) -> &'static [Entry] {
        ENTRIES
    }

    fn call(&self, _: &str, args: &[Value], evaluator: &mut Evaluator) -> Result<Value> {
        let outer = evaluator.budget();
        let limits = Limits { time: outer.time_left(), depth: evaluator.depth_left(), ..*outer.limits() };
        let (budget, mut surveyor) = (Budget::start(&limits, outer.cancel()), Surveyor::new(&self.gateway));
        loop {
            let (rows, mut session) = (Available::new(&self.gateway, &surveyor, &budget), evaluator.session().clone());
            let structured = OnGateway { node: self.gateway.node.clone(), waited: Duration::ZERO };
            let host = QueryHost::new(&self.caller, self.reach, &rows);
            let host = host.with_library(Arc::new(structured)).with_library(Arc::new(self.clone()));
            session.settle();
            let result = session.with_evaluator(&host, budget.clone(), |inner| inner.request(&args[0]));
            // The query may have trapped the error, so that cannot carry the news.
            if rows.is_spoiled() {
                budget.check()?;
                surveyor.excuse_lagging();
                std::thread::sleep(RERUN_AFTER);
                continue;
            }
            for name in session.names().iter().filter(|name| session.is_changed(name)) {
                session.get(name).into_iter().for_each(|value| evaluator.define(name, value.clone()));
            }
            let answer = Value::list([result?, rows.missing()?.into()]);
            return Ok(Value::dict(Value::symbols(["result", "missing"]), answer)?);
        }
    }
}

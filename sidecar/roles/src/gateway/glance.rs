//! A brief first run of a request that would have to wait for its turn.
//!
//! A client must be able to list and cancel its queries while they fill its share, and a timeout must be known before
//! the wait that it covers. Those calls may come as any q, so the request is evaluated: on a copy of the session, with
//! little time or memory, and with no rows. If it needs anything more, that run is forgotten and the request waits.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use jiff::tz::TimeZone;
use memchr::memmem;
use tickstack_kdb::ipc::MessageKind;
use tickstack_kdb::{Symbol, Table, Value};
use tickstack_q::{Cancel, Error, Host, Library, Limits, Session};
use tickstack_query::Reach;
use tickstack_spec::Permission;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::deferred::Job;
use super::functions::{ENTRIES, Functions};
use super::remote::RemoteShards;
use super::routed::Call;
use super::structured::Structured;
use super::{Gateway, events};
use crate::conversation::Conversation;
use crate::evaluate::{Answer, limits, respond};
use crate::query::QueryHost;
use crate::request::decode_within;
use crate::{controls, data_access, lock};

const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_MEMORY_BYTES: usize = 64 << 20;
const MAX_TIME: Duration = Duration::from_millis(250);
/// The controls wait for other processes, which may be frozen.
const MAX_TIME_OF_ADMIN: Duration = Duration::from_secs(10);
/// Glances are outside the queue, so all of them together are kept to a few threads.
static GLANCES: Semaphore = Semaphore::const_new(4);

pub enum Glanced {
    /// It needed no turn, and has run.
    Done(Answer, Vec<Job>),
    /// It must wait, perhaps to make this call.
    Waits(Option<Call>),
}

/// Spares plain queries the cost.
fn may_call_gateway(request: &[u8]) -> bool {
    let names = |name: &&str| memmem::find(request, name.as_bytes()).is_some();
    request.len() <= MAX_REQUEST_BYTES
        && [".gw.", ".dataaccess.getdata", ".kxi.getData"].iter().chain(&controls::NAMES).any(names)
}

pub async fn glance(
    gateway: &Arc<Gateway>,
    conversation: &mut Conversation,
    (kind, request): (MessageKind, Bytes),
    (reach, compresses): (Reach, bool),
) -> Result<Glanced> {
    if !may_call_gateway(&request) {
        return Ok(Glanced::Waits(None));
    }
    let (permit, cancel, caller) = (GLANCES.acquire().await?, Cancel::default(), conversation.caller.clone());
    let (full, mut session) = (limits(&gateway.node), conversation.session.clone());
    let time = if caller.user.may(Permission::Admin) { MAX_TIME_OF_ADMIN } else { MAX_TIME };
    let limits = Limits { time, memory_bytes: full.memory_bytes.min(MAX_MEMORY_BYTES), ..full };
    let functions = Arc::new(Functions::new(gateway, &caller, kind, None));
    let host = Glance {
        whole: QueryHost::new(&caller, reach, gateway.rows(&cancel)),
        structured: Structured { functions: functions.clone(), reach },
        functions,
    };
    let run = move || -> (Glanced, Session) {
        let (_permit, mut outcome, mut is_refused) = (permit, None, false);
        let answer = respond(kind, compresses, || {
            let request = decode_within(&request, full.memory_bytes)?;
            let result = session.run(&request, &host, &limits, &cancel);
            let asked = outcome.insert(host.functions.take_outcome());
            // Handlers run only in a turn, and no query may get past them.
            let needs_turn = asked.needs_turn || !asked.jobs.is_empty() && events::have_listeners();
            match result {
                Ok(value) if asked.used_queue && !needs_turn => caller.visit.record(kind, &request, || Ok(value)),
                Err(error) if asked.could_not_attach && !needs_turn => {
                    is_refused = true;
                    caller.visit.record(kind, &request, || Err(error))
                }
                _ => Err(host.functions.put_off()),
            }
        });
        let outcome = outcome.unwrap_or_default();
        if answer.is_ok() || is_refused {
            return (Glanced::Done(answer, outcome.jobs), session);
        }
        // This run is forgotten, and so is any process that it reached.
        *lock(&caller.attached) = None;
        (Glanced::Waits(outcome.put_off), session)
    };
    let (glanced, session) = spawn_blocking(run).await?;
    if let Glanced::Done(..) = glanced {
        conversation.session = session;
    }
    Ok(glanced)
}

/// It notes any use of what it lacks, since the request may trap the error.
struct Glance {
    whole: QueryHost<RemoteShards>,
    functions: Arc<Functions>,
    structured: Structured,
}

impl Host for Glance {
    fn now(&self) -> i64 {
        self.whole.now()
    }

    fn time_zone(&self) -> TimeZone {
        self.whole.time_zone()
    }

    fn user(&self) -> Symbol {
        self.whole.user()
    }

    fn libraries(&self) -> Vec<&dyn Library> {
        vec![&*self.functions, &self.structured]
    }

    fn variable(&self, name: &[u8]) -> Option<Result<Value, Error>> {
        // `.ts.processes` always passes the handlers, since one that has gone wrong must not hide itself.
        let may_pass_handlers = || self.functions.caller.user.may(Permission::Admin) || !events::have_listeners();
        if name == b".ts.processes" || name == b".ts.lag" && may_pass_handlers() {
            self.functions.needs_no_turn();
            return self.whole.variable(name);
        }
        let is_clock_or_user = matches!(name, [b'.', b'z', b'.', letter] if b"dDnNpPtTu".contains(letter));
        let is_known =
            is_clock_or_user || ENTRIES.iter().chain(data_access::ENTRIES).any(|entry| entry.name.as_bytes() == name);
        (!is_known).then(|| Err(self.functions.put_off()))
    }

    fn send(&self, _: i32, _: &Value) -> Result<Value, Error> {
        Err(self.functions.put_off())
    }

    fn tables(&self) -> Vec<Symbol> {
        self.whole.tables()
    }

    fn schema(&self, name: &[u8]) -> Option<Result<Table, Error>> {
        self.whole.schema(name)
    }

    fn key_columns(&self, name: &[u8]) -> usize {
        self.whole.key_columns(name)
    }

    fn table(&self, _: &[u8]) -> Result<Table, Error> {
        Err(self.functions.put_off())
    }
}

//! Who is connected to this process, and what they have asked: `.clients.clients` and `.usage.usage`.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tickstack_kdb::ipc::MessageKind;
use tickstack_kdb::{Atom, Kind, Symbol, Value};
use tickstack_q::Result;
use tickstack_q::budget::size_in_bytes;
use tickstack_q::kernel::table::enkey;
use tickstack_server::{Client, Node, Password, User};
use tickstack_spec::Permission;

use super::slow::{self, Slow};
use super::{memory, redact, table};
use crate::{lock, site};

const MAX_USAGE_ROWS: usize = 4096;

/// A process runs one role, so it has one of these.
static BOOK: Mutex<Book> = Mutex::new(Book { guests: BTreeMap::new(), uses: VecDeque::new(), last_id: 0 });

struct Book {
    guests: BTreeMap<i32, Guest>,
    uses: VecDeque<Use>,
    last_id: i64,
}

#[derive(Clone)]
struct Who {
    handle: i32,
    user: Symbol,
    address: IpAddr,
}

struct Guest {
    who: Who,
    came: i64,
    last_heard: i64,
    hits: i32,
    errors: i32,
    bytes: i64,
    backlog: Arc<AtomicUsize>,
}

#[derive(Clone)]
struct Use {
    who: Who,
    time: i64,
    id: i64,
    /// As in `.z.pg`.
    handler: &'static str,
    command: Arc<[u8]>,
    memory: [i64; 5],
    /// The microseconds that it took, and its result's size or its error. `None` before it runs.
    outcome: Option<(i64, Result<i64, Vec<u8>>)>,
}

impl Book {
    fn add(&mut self, row: Use) {
        if self.uses.len() == MAX_USAGE_ROWS {
            self.uses.pop_front();
        }
        self.uses.push_back(row);
    }
}

/// One connection's entry. It leaves `.clients.clients` when this is dropped.
pub struct Visit {
    node: Arc<Node>,
    who: Who,
    password: Password,
    /// Another role of the stack or its code, which is left out of both tables.
    is_internal: bool,
}

impl Visit {
    pub fn begin(Client { node, user, handle, origin, password, outbox, .. }: &Client) -> Visit {
        let (who, now) =
            (Who { handle: *handle, user: user.name.clone(), address: origin.address }, node.clock().now());
        let is_internal = user.internal || user.is_code();
        let visit = Visit { node: node.clone(), who: who.clone(), password: password.clone(), is_internal };
        if !visit.is_internal {
            lock(&BOOK).guests.insert(
                *handle,
                Guest { who, came: now, last_heard: now, hits: 0, errors: 0, bytes: 0, backlog: outbox.backlog() },
            );
            visit.note("po", Vec::new(), Some((0, Ok(0))));
            site::fire("port.open", Atom::Int(*handle).into());
        }
        visit
    }

    /// For messages that are too many to record, as a feed's are.
    pub fn count(&self, messages: i32, now: i64) {
        if let Some(guest) = lock(&BOOK).guests.get_mut(&self.who.handle).filter(|_| messages > 0) {
            (guest.hits, guest.last_heard) = (guest.hits.saturating_add(messages), now);
        }
    }

    pub fn record(&self, kind: MessageKind, request: &Value, run: impl FnOnce() -> Result<Value>) -> Result<Value> {
        if self.is_internal {
            return run();
        }
        let own = |text: &[u8]| self.password.places(text);
        let handler = if kind == MessageKind::Sync { "pg" } else { "ps" };
        let (before, began) = (self.note(handler, redact::request(request, &own), None), Instant::now());
        self.count(1, before.time);
        let result = run();
        self.note_outcome(request, began.elapsed(), result.as_ref().err());
        let size = result.as_ref().map(|value| size_in_bytes(value) as i64);
        let size = size.map_err(|error| self.redacted(error, request));
        let (time, memory, mut book) = (self.node.clock().now(), memory::recent(), lock(&BOOK));
        if let Some(guest) = book.guests.get_mut(&self.who.handle) {
            guest.bytes = guest.bytes.saturating_add(*size.as_ref().unwrap_or(&0));
            guest.errors = guest.errors.saturating_add(size.is_err().into());
        }
        book.add(Use { time, memory, outcome: Some((began.elapsed().as_micros() as i64, size)), ..before });
        result
    }

    pub fn note_outcome(&self, request: &Value, took: Duration, error: Option<&impl ToString>) {
        if self.is_internal {
            return;
        }
        crate::metrics::note_query(took, error);
        let own = |text: &[u8]| self.password.places(text);
        let outcome = || match error {
            Some(error) => format!("failed with {}", self.redacted(error, request).escape_ascii()),
            None => "succeeded".into(),
        };
        tracing::debug!(
            "a request of user {} on handle {} took {took:.1?} and {}: {}",
            self.who.user.escape_ascii(),
            self.who.handle,
            outcome(),
            redact::request(request, &own).escape_ascii()
        );
        if took >= slow::THRESHOLD && !slow::is_status_poll(request) {
            slow::add(Slow {
                ended: self.node.clock().now(),
                took,
                user: self.who.user.clone(),
                query: redact::request(request, &own),
                error: error.map(|error| self.redacted(error, request)).unwrap_or_default(),
            });
        }
    }

    fn redacted(&self, error: &impl ToString, request: &Value) -> Vec<u8> {
        redact::error(error.to_string().as_bytes(), &redact::as_text(request), &|text| self.password.places(text))
    }

    fn note(&self, handler: &'static str, command: Vec<u8>, outcome: Option<(i64, Result<i64, Vec<u8>>)>) -> Use {
        let (time, memory, mut book) = (self.node.clock().now(), memory::recent(), lock(&BOOK));
        book.last_id += 1;
        let row =
            Use { who: self.who.clone(), time, id: book.last_id, handler, command: command.into(), memory, outcome };
        book.add(row.clone());
        row
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if !self.is_internal {
            self.note("pc", Vec::new(), Some((0, Ok(0))));
            lock(&BOOK).guests.remove(&self.who.handle);
            site::fire("port.close", Atom::Int(self.who.handle).into());
        }
    }
}

impl Who {
    fn is_visible_to(&self, user: &User) -> bool {
        user.may(Permission::Admin) || user.name == self.user
    }
}

/// As `.z.a` gives it, which has no room for IPv6.
pub fn address_number(address: IpAddr) -> Value {
    int(if let IpAddr::V4(address) = address { address.to_bits() as i32 } else { i32::MIN })
}

fn int(number: i32) -> Value {
    Atom::Int(number).into()
}

fn timestamp(nanos: i64) -> Value {
    Atom::Timestamp(nanos).into()
}

/// Each handle, and the bytes that wait to be sent on it.
pub fn backlogs(user: &User) -> (Vec<i32>, Vec<i64>) {
    let backlog = |guest: &Guest| (guest.who.handle, guest.backlog.load(Ordering::Relaxed) as i64);
    lock(&BOOK).guests.values().filter(|it| it.who.is_visible_to(user)).map(backlog).unzip()
}

/// A client, and its row of `.ts.clients`.
pub struct Connected {
    pub handle: i32,
    pub user: Symbol,
    pub address: IpAddr,
    pub row: Value,
}

pub fn connected() -> Vec<Connected> {
    let describe = |Guest { who, came, last_heard, hits, errors, bytes, backlog }: &Guest| {
        let row = Value::list([
            int(who.handle),
            Value::symbol(&who.user),
            Value::symbol(who.address.to_string()),
            timestamp(*came),
            timestamp(*last_heard),
            int(*hits),
            int(*errors),
            Value::long(*bytes),
            Value::long(backlog.load(Ordering::Relaxed) as i64),
        ]);
        Connected { handle: who.handle, user: who.user.clone(), address: who.address, row }
    };
    lock(&BOOK).guests.values().map(describe).collect()
}

/// TorQ asks a q client for the columns from `k` to `port`, and by default leaves them null, as they are here.
pub fn clients(user: &User) -> Result<Value> {
    let row = |Guest { who, came, last_heard, hits, errors, bytes, .. }: &Guest| {
        let null = |kind| Value::from(Atom::null(kind));
        [
            int(who.handle),
            Value::symbol(who.address.to_string()),
            Value::symbol(&who.user),
            address_number(who.address),
            null(Kind::Date),
            null(Kind::Float),
            null(Kind::Int),
            null(Kind::Int),
            null(Kind::Symbol),
            null(Kind::Symbol),
            null(Kind::Int),
            null(Kind::Int),
            timestamp(*came),
            null(Kind::Timestamp),
            timestamp(*last_heard),
            int(*hits),
            int(*errors),
            Value::long(*bytes),
        ]
    };
    let rows = Vec::from_iter(lock(&BOOK).guests.values().filter(|it| it.who.is_visible_to(user)).map(row));
    let columns = "w:i ipa:s u:s a:i k:d K:f c:i s:i o:s f:s pid:i port:i startp:p endp:p lastp:p hits:i errs:i sz:j";
    enkey(1, &table(columns, rows)?)
}

pub fn usage(node: &Node, user: &User) -> Result<Value> {
    let process = &node.settings().process;
    let row = |Use { who, time, id, handler, command, memory, outcome }: Use| {
        let (status, micros, size, error) = match outcome {
            None => (b'b', i64::MIN, i64::MIN, Vec::new()),
            Some((micros, Ok(size))) => (b'c', micros, size, Vec::new()),
            Some((micros, Err(error))) => (b'e', micros, i64::MIN, error),
        };
        [
            timestamp(time),
            Value::long(id),
            Value::long(micros),
            Value::symbol(handler),
            Value::symbol(process.role.as_str()),
            Value::symbol(&process.name),
            Atom::Char(status).into(),
            address_number(who.address),
            Value::symbol(&who.user),
            int(who.handle),
            Value::string(command),
            Value::vector(Kind::Long, memory.to_vec()),
            Value::long(size),
            Value::string(error),
        ]
    };
    let uses = Vec::from_iter(lock(&BOOK).uses.iter().filter(|it| it.who.is_visible_to(user)).cloned());
    let columns = "time:p id:j timer:j zcmd:s proctype:s procname:s status:c a:i u:s w:i cmd:* mem:* sz:j error:*";
    Ok(table(columns, uses.into_iter().map(row))?.into())
}

//! One outside client's q on any role: its variables, the names that every role has, and what is pushed to it.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;
use tickstack_kdb::ipc::MessageKind;
use tickstack_kdb::{Symbol, Value};
use tickstack_q::budget::{reserve, size_in_bytes};
use tickstack_q::{Cancel, Error, Host, Library, Session};
use tickstack_server::{Client, Frame, Node, Peer, User};
use tickstack_spec::Role;

use crate::diagnostics::{self, Monitor, Visit};
use crate::evaluate::{Answer, limits, off_thread, respond};
use crate::mailbox::Mailbox;
use crate::request::decode_request;
use crate::servers::{Face, Identity, Selection};
use crate::site;

pub type Libraries = Vec<Box<dyn Library + Send + Sync>>;

/// The handle of this process's own code.
const CONSOLE: i32 = 0;

/// What every role has.
fn libraries(client: &Client) -> Libraries {
    let mut libraries: Libraries = vec![Box::new(diagnostics::Tables::new(client)), Box::new(diagnostics::Api)];
    if client.handle == CONSOLE || site::is_started() {
        libraries.push(Box::new(site::Standard::new((client.handle != CONSOLE).then(|| client.user.clone()))));
    }
    libraries.push(Box::new(Identity::new(&client.node, Face::Own)));
    libraries.push(Box::new(Selection::new(client)));
    libraries
}

/// The host of a role that adds no names, and what any other role's host falls back on.
pub struct Caller {
    pub node: Arc<Node>,
    pub user: User,
    pub handle: i32,
    pub address: IpAddr,
    /// On a gateway, the process that `.ts.attach` has reached.
    pub attached: Mutex<Option<Peer>>,
    pub mailbox: Arc<Mailbox>,
    pub visit: Visit,
    /// Whose code it sees.
    role: Role,
    monitor: Arc<Monitor>,
    libraries: Libraries,
}

impl Caller {
    /// For `heartbeat` and `logmsg`, the reply that `.u.sub` gives; `None` for any other table.
    pub fn subscribe_to_monitor(&self, table: &[u8]) -> Option<Result<Value, Error>> {
        self.monitor.subscribe(table)
    }

    /// Runs a request on this thread, and records it in `.usage.usage`.
    pub fn run(
        &self,
        session: &mut Session,
        (kind, request): (MessageKind, &[u8]),
        host: &dyn Host,
        cancel: &Cancel,
    ) -> Result<Value, Error> {
        let request = decode_request(request, &self.user, limits(&self.node).memory_bytes)?;
        if kind == MessageKind::Async {
            cancel.allow_reprieves();
        }
        site::lend(session, self.role, &self.user);
        let outcome = self.visit.record(kind, &request, || session.run(&request, host, &limits(&self.node), cancel));
        session.give_back();
        // An error frame has no room for the place of the fault, so a client that wants it asks afterwards.
        outcome.inspect_err(|error| {
            session.set(b".ts.errorAt", Value::long(error.position().map_or(i64::MIN, |position| position as i64)));
        })
    }
}

impl Host for Caller {
    fn now(&self) -> i64 {
        self.node.clock().now()
    }

    fn time_zone(&self) -> jiff::tz::TimeZone {
        self.node.clock().zone().clone()
    }

    fn user(&self) -> Symbol {
        self.user.name.clone()
    }

    fn print(&self, text: &[u8]) {
        if self.handle == CONSOLE {
            site::print(text);
        }
    }

    fn libraries(&self) -> Vec<&dyn Library> {
        self.libraries.iter().map(|library| &**library as &dyn Library).chain([&*self.monitor as _]).collect()
    }

    fn send(&self, handle: i32, message: &Value) -> Result<Value, Error> {
        let (bytes, limit) = (size_in_bytes(message), limits(&self.node).result_bytes);
        if self.handle == CONSOLE {
            return site::send(handle, message);
        } else if handle != -self.handle {
            return Err(Error::new("access", "the only handle that a query can use is neg .z.w"));
        } else if self.mailbox.unsent().saturating_add(bytes) > limit {
            return Err(Error::new("limit", format!("a request may send {limit} bytes")));
        }
        reserve(bytes, 1)?;
        self.mailbox.post_async(message).map(|()| Value::NULL).map_err(Error::signal)
    }
}

/// The parts of [`Host`] that are the same in every role, for a type with a `caller` field. It leaves out `libraries`.
macro_rules! as_the_caller {
    () => {
        fn now(&self) -> i64 {
            self.caller.now()
        }

        fn time_zone(&self) -> jiff::tz::TimeZone {
            self.caller.time_zone()
        }

        fn user(&self) -> tickstack_kdb::Symbol {
            self.caller.user()
        }

        fn print(&self, text: &[u8]) {
            self.caller.print(text)
        }

        fn send(&self, handle: i32, message: &Value) -> Result<Value, tickstack_q::Error> {
            self.caller.send(handle, message)
        }
    };
}
pub(crate) use as_the_caller;

/// A [`Caller`] as the whole of a host.
pub struct Plain {
    pub caller: Arc<Caller>,
}

impl Host for Plain {
    as_the_caller!();

    fn libraries(&self) -> Vec<&dyn Library> {
        self.caller.libraries()
    }
}

pub struct Conversation {
    pub caller: Arc<Caller>,
    pub session: Session,
}

impl Conversation {
    /// `own` are the libraries that only this role or port has.
    pub fn new(client: &Client, own: Libraries) -> Conversation {
        Conversation::standing_for(client.node.settings().process.role, client, own)
    }

    /// On a gateway's port for one tier, whose code the client then sees.
    pub fn standing_for(role: Role, client: &Client, mut own: Libraries) -> Conversation {
        own.append(&mut libraries(client));
        let caller = Caller {
            node: client.node.clone(),
            user: client.user.clone(),
            handle: client.handle,
            address: client.origin.address,
            attached: Mutex::default(),
            mailbox: Arc::default(),
            visit: Visit::begin(client),
            role,
            monitor: Monitor::new(client),
            libraries: own,
        };
        Conversation { caller: Arc::new(caller), session: Session::default() }
    }

    /// Waits for frames that no request asked for, which go to `Outbox::put_plain`. Dropping the future loses none.
    pub async fn pushes(&self) -> Vec<u8> {
        tokio::select! {
            frames = self.caller.mailbox.next() => frames,
            frame = self.caller.monitor.next() => frame,
        }
    }

    /// Sends what is queued, and whatever is pushed meanwhile. `None` once the client has gone.
    pub async fn next_request(&self, client: &mut Client) -> Result<Option<Frame>> {
        loop {
            client.outbox.flush().await?;
            tokio::select! {
                frames = self.pushes() => client.outbox.put_plain(&frames),
                is_open = client.inbox.fill() => return Ok(if is_open? { client.inbox.next_frame() } else { None }),
            }
        }
    }

    /// Evaluates `request`, queues what it sent to `neg .z.w`, and gives the host back.
    pub async fn evaluate<H: Host + Send + 'static>(
        &mut self,
        client: &mut Client,
        kind: MessageKind,
        request: Bytes,
        host: impl FnOnce(&Cancel) -> H,
    ) -> Result<(Answer, H)> {
        let (cancel, caller, compresses) = (Cancel::default(), self.caller.clone(), client.outbox.compresses());
        let (host, mut session) = (host(&cancel), std::mem::take(&mut self.session));
        let work = move |cancel: &Cancel| {
            (respond(kind, compresses, || caller.run(&mut session, (kind, &request), &host, cancel)), host, session)
        };
        let (answer, host, session) = off_thread(client, kind, cancel, work).await?;
        self.session = session;
        client.outbox.put_plain(&self.caller.mailbox.take());
        Ok((answer, host))
    }
}

/// For a role that has no names of its own.
pub async fn serve_plain(mut client: Client) -> Result<()> {
    let mut conversation = Conversation::new(&client, Vec::new());
    while let Some(Frame { kind, body }) = conversation.next_request(&mut client).await? {
        let host = Plain { caller: conversation.caller.clone() };
        let answer = match body {
            Ok(request) => conversation.evaluate(&mut client, kind, request, |_| host).await?.0,
            Err(error) => Err(error.to_string()),
        };
        crate::evaluate::reply(&mut client.outbox, kind, answer);
    }
    Ok(())
}

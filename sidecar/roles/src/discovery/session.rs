//! An outside process's connection to discovery, in TorQ's protocol.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tickstack_core::selection::{self as select, SelectionError, Server};
use tickstack_kdb::ipc::{FrameError, MessageKind, put_message};
use tickstack_kdb::{Atom, Function, Lambda, Symbol, Value};
use tickstack_q::budget::{reserve, size_in_bytes};
use tickstack_q::{Entry, Error, Evaluator, Library};
use tickstack_server::{Client, Frame};
use tickstack_spec::Permission;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tracing::{debug, info, warn};

use super::address::{facing, host_of};
use super::registrants::Details;
use super::registry::{Listing, Registry};
use super::services::{Audience, table};
use crate::conversation::{Conversation, Plain};
use crate::evaluate::reply;
use crate::lock;
use crate::request::decode_within;
use crate::servers::hpup;

/// A process without TorQ's library is known by its script and its port.
const ASK_DETAILS: &str = "{@[{.servers.getdetails[]};::;{(.z.f;.z.h;system\"p\";`;`;()!())}]}";
/// How long the requests behind a registration wait for it, so that their answers include it.
const DETAILS_WAIT: Duration = Duration::from_secs(1);
const MAX_WAITING: usize = 4;
/// Of what a process says about itself, once decoded.
const MAX_DETAILS_BYTES: usize = 64 << 20;

const ENTRIES: &[Entry] = &[
    Entry::function("register", &[], "Asks the caller for its details, and lists it"),
    Entry::function("getservices", &["proctypes", "subscribe"], "The servers of some types, or of `ALL"),
];

/// What the client's q and the loop that serves it share.
struct Desk {
    registry: Arc<Registry>,
    audience: Audience,
    wants_to_register: AtomicBool,
    subscription: Mutex<Option<Subscription>>,
}

struct Subscription {
    types: Vec<Symbol>,
    /// News is the difference from this, so a slow subscriber has no queue.
    told: Vec<Server>,
}

struct Names(Arc<Desk>);

impl Library for Names {
    fn entries(&self) -> &'static [Entry] {
        ENTRIES
    }

    fn call(&self, name: &str, args: &[Value], _: &mut Evaluator) -> Result<Value, Error> {
        let outcome = match args {
            [types, subscribe] => self.0.services(types, subscribe).map_err(|error| error.to_string()),
            // Whoever is listed is sent other processes' logins and queries.
            _ => self.0.audience.user.require(Permission::Admin).map(|()| {
                self.0.wants_to_register.store(true, Ordering::Relaxed);
                Value::NULL
            }),
        };
        // TorQ registers with an async message, so only the log can tell of a refusal.
        let value =
            outcome.inspect_err(|cause| warn!("{name} failed: {}", cause.escape_debug())).map_err(Error::signal)?;
        reserve(size_in_bytes(&value), 1).map(|()| value)
    }
}

impl Desk {
    fn services(&self, types: &Value, subscribe: &Value) -> Result<Value, SelectionError> {
        let types = select::symbols("proctypes", types)?;
        let &Value::Atom(Atom::Boolean(subscribes)) = subscribe else {
            return Err(SelectionError::of_type("subscribe", "a boolean", subscribe));
        };
        let told = self.audience.services(&tokio::runtime::Handle::current().block_on(self.registry.survey()), &types);
        let answer = table(&Vec::from_iter(&told), ["procname", "proctype"]);
        if subscribes {
            *lock(&self.subscription) = Some(Subscription { types, told });
        }
        Ok(answer)
    }

    fn news(&self) -> Vec<Value> {
        let Some(Subscription { types, told }) = &mut *lock(&self.subscription) else { return Vec::new() };
        let now = self.audience.services(&self.registry.listing.borrow(), types);
        self.audience.news(&std::mem::replace(told, now), told)
    }
}

struct Session {
    client: Client,
    conversation: Conversation,
    desk: Arc<Desk>,
    /// Whether the client has yet to answer our call.
    is_asked: bool,
    /// Requests that came while it had not.
    waiting: VecDeque<Frame>,
}

impl Drop for Session {
    fn drop(&mut self) {
        lock(&self.desk.registry.registrants).disconnect(self.client.handle);
    }
}

pub async fn serve(registry: Arc<Registry>, client: Client) -> Result<()> {
    let audience = Audience { user: client.user.clone(), handle: client.handle, facing: facing(client.origin.address) };
    let (wants_to_register, subscription) = Default::default();
    let desk = Arc::new(Desk { registry, audience, wants_to_register, subscription });
    let conversation = Conversation::new(&client, vec![Box::new(Names(desk.clone()))]);
    Session { client, conversation, desk, is_asked: false, waiting: VecDeque::new() }.run().await
}

impl Session {
    async fn run(&mut self) -> Result<()> {
        let mut changes = None;
        loop {
            if changes.is_none() && lock(&self.desk.subscription).is_some() {
                changes.insert(self.desk.registry.listing.subscribe()).mark_changed();
            }
            match self.next_frame(&mut changes).await? {
                None => return Ok(()),
                Some(Frame { kind: MessageKind::Response, body }) => self.take_details(body).await,
                Some(request) => self.answer(request).await?,
            }
        }
    }

    async fn next_frame(&mut self, changes: &mut Option<watch::Receiver<Listing>>) -> Result<Option<Frame>> {
        while self.waiting.is_empty() {
            self.client.outbox.flush().await?;
            tokio::select! {
                frame = self.conversation.next_request(&mut self.client) => return frame,
                Some(_) = async { Some(changes.as_mut()?.changed().await) } => {
                    self.desk.news().iter().try_for_each(|message| self.send(MessageKind::Async, message))?;
                }
            }
        }
        Ok(self.waiting.pop_front())
    }

    fn send(&mut self, kind: MessageKind, message: &Value) -> Result<(), FrameError> {
        put_message(self.client.outbox.buffer(), kind, message)
    }

    async fn answer(&mut self, Frame { kind, body }: Frame) -> Result<()> {
        let host = Plain { caller: self.conversation.caller.clone() };
        let answer = match body {
            Ok(request) => self.conversation.evaluate(&mut self.client, kind, request, |_| host).await?.0,
            Err(error) => Err(error.to_string()),
        };
        if self.desk.wants_to_register.swap(false, Ordering::Relaxed) && !self.is_asked {
            self.ask_for_details().await?;
        }
        reply(&mut self.client.outbox, kind, answer);
        Ok(())
    }

    /// The client is most likely waiting for `getservices`, and serves this meanwhile. A late answer still counts.
    async fn ask_for_details(&mut self) -> Result<()> {
        let lambda = Value::Function(Function::Lambda(Lambda::new(Symbol::default(), ASK_DETAILS.into()).into()));
        self.send(MessageKind::Sync, &Value::list([lambda, Value::symbol("")]))?;
        self.is_asked = true;
        let deadline = Instant::now() + DETAILS_WAIT;
        while self.is_asked && self.waiting.len() < MAX_WAITING {
            let Ok(frame) = timeout_at(deadline, self.conversation.next_request(&mut self.client)).await else { break };
            match frame? {
                Some(Frame { kind: MessageKind::Response, body }) => self.take_details(body).await,
                Some(request) => self.waiting.push_back(request),
                None => break,
            }
        }
        Ok(())
    }

    async fn take_details(&mut self, body: Result<Bytes, FrameError>) {
        if std::mem::take(&mut self.is_asked)
            && let Err(cause) = register(&self.desk, self.client.origin.address, body).await
        {
            let cause: String = cause.to_string().chars().take(300).collect();
            warn!("cannot register the process at {}: {}", self.client.origin.address, cause.escape_debug());
        }
    }
}

async fn register(desk: &Desk, peer: std::net::IpAddr, body: Result<Bytes, FrameError>) -> Result<()> {
    let body = body?;
    let Details { host, port, server } = Details::read(&decode_within(&body, MAX_DETAILS_BYTES)?)?;
    if port == 0 {
        debug!("the process at {peer} has no port, and so is not listed");
        return Ok(());
    }
    let server =
        Server { hpup: hpup(&host_of(&host.to_string(), peer).await, port), handle: desk.audience.handle, ..server };
    let (name, address) = (server.name.to_string(), server.hpup.clone());
    lock(&desk.registry.registrants).register(server, body.len())?;
    info!("registered {} at {address}", String::from_iter(name.escape_debug().take(100)));
    desk.registry.survey().await;
    Ok(())
}

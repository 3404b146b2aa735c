//! A connection on which to query: to a gateway, or through it to one process.

use std::net::Shutdown;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tickstack_kdb::ipc::{Client, ClientError};
use tickstack_kdb::{Atom, Value};
use tickstack_transfer::VERBATIM;

use super::completion::{LIST_STACK_NAMES, LIST_TABLES, Names};
use super::interrupt::Stopper;
use crate::target::Target;

/// Tab must not hang.
const NAMES_TIME: Duration = Duration::from_secs(3);
const CANCEL: &str = "{[p;h].ts.cancel exec id from .ts.queries where process=p,handle=h}";

#[derive(Clone)]
pub struct Route {
    pub target: Target,
    pub process: Option<String>,
}

impl Route {
    fn connect(&self) -> Result<Client> {
        let (target, mut client) = (&self.target, self.target.connect()?);
        let Some(process) = &self.process else { return Ok(client) };
        match client.call(&Value::list([".ts.attach", process.as_str()].map(Value::symbol))) {
            Ok(_) => Ok(client),
            Err(ClientError::Signal(text)) if text.starts_with(".ts.attach") => {
                Err(target.failure(ClientError::Signal("--process needs the gateway".into())))
            }
            Err(ClientError::Signal(ref text)) if let Some(reason) = text.strip_prefix("domain: ") => {
                Err(anyhow!("{reason}"))
            }
            Err(error) => Err(target.failure(error)),
        }
    }

    /// On a connection of its own, which can be given up.
    pub fn names(&self) -> Option<Names> {
        let mut client = self.connect().ok()?;
        client.socket().set_read_timeout(Some(NAMES_TIME)).ok()?;
        let names = Names::read(&client.query(LIST_TABLES).ok()?);
        Some(match client.query(LIST_STACK_NAMES) {
            Ok(listed) => names.with_stack_names(&listed, self.process.is_none()),
            Err(_) => names,
        })
    }
}

pub struct Server {
    pub route: Route,
    client: Option<Client>,
    /// The gateway's name and the connection's handle there, once asked for. Only a gateway has them to give.
    place: Option<Option<Value>>,
    has_checked_port: bool,
}

impl Server {
    pub fn open(route: Route) -> Result<Server> {
        let has_checked_port = route.process.is_some();
        Ok(Server { client: Some(route.connect()?), route, place: None, has_checked_port })
    }

    pub fn is_lost(&self) -> bool {
        self.client.is_none()
    }

    fn client(&mut self) -> Result<&mut Client> {
        let client = self.client.take().map_or_else(|| self.route.connect(), Ok)?;
        Ok(self.client.insert(client))
    }

    /// The inner error is the query's own, with its place in the text if that is known.
    pub fn call(&mut self, request: &Value) -> Result<Result<Value, (String, Option<usize>)>> {
        let client = self.client()?;
        let outcome = match client.call(request) {
            Ok(value) => Ok(value),
            Err(ClientError::Signal(signal)) => {
                let at = client.query(".ts.errorAt").ok();
                Err((signal, at.and_then(|at| at.as_atom()?.as_integer()?.try_into().ok())))
            }
            Err(error) => {
                (self.client, self.place) = (None, None);
                return Err(self.route.target.failure(error));
            }
        };
        if outcome.as_ref().map_or(true, looks_empty) {
            self.check_port();
        }
        Ok(outcome)
    }

    /// A router has the tables' columns and none of their rows, so its answers pass for those of an empty stack. The
    /// question goes on a connection that can be given up, since it may wait in a queue that the query skipped.
    fn check_port(&mut self) {
        if !std::mem::replace(&mut self.has_checked_port, true)
            && let Some(mistake) = self.route.target.probe()
        {
            note!("warning: {mistake}");
        }
    }

    /// The gateway is asked to cancel, which keeps the connection's variables. Closing it stops a query anywhere.
    pub fn stopper(&mut self) -> Result<Stopper> {
        if self.place.is_none() {
            let place = self.client()?.call(&verbatim(Value::string("(.ts.gateway;.z.w)")));
            self.place = Some(place.ok().filter(|_| self.route.process.is_none()));
        }
        let socket = self.client()?.socket().try_clone()?;
        let (target, place) = (self.route.target.clone(), self.place.clone().flatten());
        Ok(Box::new(move |presses| match place.clone().filter(|_| presses == 1) {
            Some(place) => {
                note!(" cancelling; another Ctrl-C closes the connection");
                let (target, request) = (target.clone(), [Value::string(CANCEL)].into_iter().chain(place.items()));
                let request = verbatim(Value::list(request));
                std::thread::spawn(move || target.connect().map(|mut gateway| gateway.call(&request)));
            }
            None => _ = socket.shutdown(Shutdown::Both),
        }))
    }
}

fn verbatim(request: Value) -> Value {
    Value::list([Value::string(VERBATIM), request])
}

fn looks_empty(value: &Value) -> bool {
    *value == Value::Atom(Atom::Long(0)) || value.count() == 0
}

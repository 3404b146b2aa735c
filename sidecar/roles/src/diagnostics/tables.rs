//! The names that describe this process and its connections.

use std::net::IpAddr;
use std::sync::Arc;

use tickstack_kdb::{Atom, Kind, Value};
use tickstack_q::{Entry, Error, Evaluator, Library, Result};
use tickstack_server::{Client, Node, User};
use tickstack_spec::Permission;

use super::{HOST_NAME, following, memory, pid, slow, visits};

pub(super) const ENTRIES: &[Entry] = &[
    Entry::variable(".clients.clients", "The connections from outside the stack"),
    Entry::variable(".usage.usage", "Their latest requests, before and after each ran"),
    Entry::variable(".ts.slow", "The latest requests that ran for half a second or more"),
    Entry::variable(".sub.SUBSCRIPTIONS", "The tickerplants that this process follows"),
    Entry::function(".Q.w", &[], "This process's memory, in bytes"),
    Entry::function(".gc.run", &[], "Gives freed memory back to the system"),
    Entry::variable(".z.w", "This connection's handle"),
    Entry::variable(".z.a", "This connection's address"),
    Entry::variable(".z.H", "The handles of the connections"),
    Entry::variable(".z.W", "The bytes that wait to be sent on each"),
    Entry::variable(".z.h", "This process's host name"),
    Entry::variable(".z.i", "This process's id"),
];

pub struct Tables {
    node: Arc<Node>,
    user: User,
    handle: i32,
    address: IpAddr,
}

impl Tables {
    pub fn new(Client { node, user, handle, origin, .. }: &Client) -> Tables {
        Tables { node: node.clone(), user: user.clone(), handle: *handle, address: origin.address }
    }
}

impl Library for Tables {
    fn entries(&self) -> &'static [Entry] {
        ENTRIES
    }

    fn call(&self, name: &str, _: &[Value], _: &mut Evaluator) -> Result<Value> {
        Ok(match name {
            ".clients.clients" => visits::clients(&self.user)?,
            ".usage.usage" => visits::usage(&self.node, &self.user)?,
            ".ts.slow" => slow::table(&self.user)?,
            ".Q.w" => {
                Value::dict(Value::symbols(memory::NAMES), Value::vector(Kind::Long, memory::measure().to_vec()))?
            }
            ".gc.run" => {
                self.user.require(Permission::Admin).map_err(Error::signal)?;
                let [before, ..] = memory::measure();
                crate::allocator::release_freed_memory();
                tracing::info!(
                    "gave back {} bytes of freed memory",
                    before.saturating_sub(memory::measure()[0]).max(0)
                );
                Value::NULL
            }
            ".z.w" => Atom::Int(self.handle).into(),
            ".z.a" => visits::address_number(self.address),
            ".z.H" => Value::vector(Kind::Int, visits::backlogs(&self.user).0),
            ".z.W" => {
                let (handles, bytes) = visits::backlogs(&self.user);
                Value::dict(Value::vector(Kind::Int, handles), Value::vector(Kind::Long, bytes))?
            }
            ".sub.SUBSCRIPTIONS" => following::subscriptions(&self.user)?,
            ".z.h" => Value::symbol(&*HOST_NAME),
            ".z.i" => pid(),
            _ => return Err(Error::unknown(name.as_bytes())),
        })
    }
}

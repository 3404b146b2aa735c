//! Server selection from q, under TorQ's names and those of the `di.serverselect` module.
//!
//! What a client adds or deactivates lasts for its connection, and changes only what these functions tell it.

use std::sync::{Arc, Mutex};

use tickstack_core::selection::{
    self as select, Attributes, Overlay, Pool, Route, SelectionError, Server, Strategy, tables,
};
use tickstack_kdb::{Atom, Value};
use tickstack_q::budget::{reserve, size_in_bytes};
use tickstack_q::{Entry, Error, Evaluator, Library};
use tickstack_server::{Client, Node, Password, User};

use super::{directory, routing, visible_to};
use crate::diagnostics::{as_text, without_passwords};
use crate::lock;

/// Of the arguments that one connection has added servers with.
const MAX_ADDED_BYTES: usize = 16 << 20;

const ADD: &str = "Adds a server, for this connection alone";
const FIND: &str = "The active servers of some types or names, and how each matches the attributes";
const SELECT: &str = "One row of a table of servers: `roundrobin, `any or `last";
const ONE: &str = "A column of one server of a type, which counts as used";
const HANDLE: &str = "The number that stands for one server of a type";
const ADDRESS: &str = "The address of one server of a type";
const IDS: &str = "The groups of replicas that a route asks for";

pub(super) const ENTRIES: &[Entry] = &[
    Entry::variable(".servers.SERVERS", "The stack's servers, the manifest's, and those that have registered"),
    Entry::function(".servers.getservers", &["nameortype", "lookups", "req", "autoopen", "onlyone"], FIND),
    Entry::function(".servers.attributematch", &["req", "avail"], "Whether each wanted attribute is held, and which"),
    Entry::function(".servers.selector", &["servertable", "selection"], SELECT),
    Entry::function(".servers.getserverbytype", &["ptype", "serverval", "selection"], ONE),
    Entry::function(".servers.gethandlebytype", &["ptype", "selection"], HANDLE),
    Entry::function(".servers.gethpbytype", &["ptype", "selection"], ADDRESS),
    Entry::function(".gw.addserver", &["handle", "servertype"], ADD),
    Entry::function(".gw.addserverattr", &["handle", "servertype", "attributes"], ADD),
    Entry::function(".gw.getserverids", &["route"], IDS),
    Entry::function(".serverselect.addserver", &["handle", "servertype"], ADD),
    Entry::function(".serverselect.addserverattr", &["handle", "servertype", "attributes"], ADD),
    Entry::function(".serverselect.addserverfull", &["handle", "procname", "servertype", "hpup", "attributes"], ADD),
    Entry::function(".serverselect.addserversfromtable", &["proctypes", "conntable"], "Adds a table's servers"),
    Entry::function(".serverselect.setserveractive", &["handle", "active"], "For this connection alone"),
    Entry::function(".serverselect.getserverstable", &[], "Every server, by id"),
    Entry::function(".serverselect.getservers", &["nameortype", "lookups", "req"], FIND),
    Entry::function(".serverselect.selector", &["servertable", "selection"], SELECT),
    Entry::function(".serverselect.getserverbytype", &["ptype", "serverval", "selection"], ONE),
    Entry::function(".serverselect.gethandlebytype", &["ptype", "selection"], HANDLE),
    Entry::function(".serverselect.gethpbytype", &["ptype", "selection"], ADDRESS),
    Entry::function(".serverselect.getserverids", &["route"], IDS),
];

pub struct Selection {
    node: Arc<Node>,
    user: User,
    password: Password,
    own: Mutex<(Overlay, usize)>,
}

type Outcome<T = Value> = Result<T, SelectionError>;

impl Selection {
    pub fn new(Client { node, user, password, .. }: &Client) -> Selection {
        Selection { node: node.clone(), user: user.clone(), password: password.clone(), own: Mutex::default() }
    }

    /// With the shared pool brought up to date. A request runs on a thread of its own, which may wait.
    fn with_pools<T>(&self, work: impl FnOnce(&mut Pool, &mut Overlay, i64) -> T) -> T {
        let servers = tokio::runtime::Handle::current().block_on(directory::listing(&self.node));
        let (mut shared, now) = (directory::pool(), self.node.clock().now());
        shared.replace(servers, now);
        work(&mut shared, &mut lock(&self.own).0, now)
    }

    fn view(&self) -> Pool {
        let mut pool = self.with_pools(|shared, own, _| own.over(shared));
        pool.attributes_mut().for_each(|attributes| visible_to(&self.user, attributes));
        pool
    }

    /// Adds servers that came in `args`, within the connection's limit.
    fn keep(&self, args: &[Value], add: impl FnOnce() -> Outcome<()>) -> Outcome {
        let bytes = lock(&self.own).1 + args.iter().map(size_in_bytes).sum::<usize>();
        if bytes > MAX_ADDED_BYTES {
            return Err(SelectionError::Limit { what: "bytes of added servers", limit: MAX_ADDED_BYTES });
        }
        add()?;
        lock(&self.own).1 = bytes;
        Ok(Value::NULL)
    }

    fn add(&self, args @ [handle, name, server_type, hpup, attributes]: &[Value; 5]) -> Outcome {
        let server = Server {
            handle: select::handle(handle)?,
            name: select::symbol("procname", name)?,
            server_type: select::symbol("servertype", server_type)?,
            hpup: select::symbol("hpup", hpup)?,
            attributes: Attributes::read(attributes)?,
            is_active: true,
        };
        self.keep(args, || lock(&self.own).0.add(server, self.node.clock().now()).map(drop))
    }

    fn one(&self, types: &Value, column: &[u8], strategy: &Value) -> Outcome {
        let (types, cell, strategy) =
            (select::symbols("ptype", types)?, tables::cell(column)?, read_strategy(strategy)?);
        let chosen = self.with_pools(|shared, own, now| own.choose(shared, types, strategy, now));
        Ok(chosen.map_or(Value::list([]), |mut entry| {
            visible_to(&self.user, &mut entry.server.attributes);
            cell(&entry)
        }))
    }

    fn run(&self, function: &str, args: &[Value]) -> Outcome {
        let (null, none) = (Value::symbol(""), Attributes::default().to_value());
        match (function, args) {
            ("SERVERS", _) => Ok(tables::table(self.view().entries(), tables::SERVERS)),
            ("getserverstable", _) => Ok(tables::registered(self.view().entries())),
            ("addserver", [handle, kind]) => self.add(&[handle, &null, kind, &null, &none].map(Value::clone)),
            ("addserverattr", [handle, kind, held]) => self.add(&[handle, &null, kind, &null, held].map(Value::clone)),
            ("addserverfull", _) if let Ok(args) = args.try_into() => self.add(args),
            ("addserversfromtable", [types, table]) => {
                let servers = tables::read_servers(types, table)?;
                self.keep(args, || self.with_pools(|shared, own, now| own.add_connected(shared, servers, now)))
            }
            ("setserveractive", [handle, flag]) => {
                let &Value::Atom(Atom::Boolean(is_active)) = flag else {
                    return Err(SelectionError::of_type("active", "a boolean", flag));
                };
                let handle = select::handle(handle)?;
                self.with_pools(|shared, own, now| own.set_active(shared, handle, is_active, now)).map(|()| Value::NULL)
            }
            ("getservers", [by, names, wanted, torq_flags @ ..]) => {
                let (lookup, wanted) = (tables::lookup(by, names)?, Attributes::read(wanted)?);
                let columns = if torq_flags.is_empty() { tables::FOUND } else { tables::TORQ_FOUND };
                Ok(tables::found(&self.view().find(&lookup), columns, &wanted))
            }
            ("attributematch", [wanted, held]) => Ok(Attributes::read(held)?.matches(&Attributes::read(wanted)?)),
            ("selector", [servers, strategy]) => tables::select_row(servers, read_strategy(strategy)?),
            ("getserverbytype", [types, column, by]) => self.one(types, &select::symbol("serverval", column)?, by),
            ("gethandlebytype", [types, strategy]) => self.one(types, b"handle", strategy),
            ("gethpbytype", [types, strategy]) => self.one(types, b"hpup", strategy),
            ("getserverids", [route]) => {
                let route = Route::read(route)?;
                routing::server_ids(&self.view(), &route).map(|groups| tables::ids(&groups))
            }
            _ => unreachable!("{function} has an entry, and is given its arguments"),
        }
    }
}

fn read_strategy(name: &Value) -> Outcome<Strategy> {
    Strategy::read(name, getrandom::u64().unwrap_or_default())
}

impl Library for Selection {
    fn entries(&self) -> &'static [Entry] {
        ENTRIES
    }

    fn call(&self, name: &str, args: &[Value], _: &mut Evaluator) -> Result<Value, Error> {
        let value = self.run(name.rsplit('.').next().unwrap_or(name), args).map_err(|error| {
            let asked = Value::list(args.iter().cloned());
            let cause = without_passwords(&error.to_string(), &as_text(&asked), &self.password);
            tracing::warn!("{name} failed for {}: {}", self.user.name.to_string().escape_debug(), cause.escape_debug());
            Error::signal(error)
        })?;
        reserve(size_in_bytes(&value), 1).map(|()| value)
    }
}

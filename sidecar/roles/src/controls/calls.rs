//! The controls in q, on a gateway.

use futures::future::join_all;
use tickstack_kdb::{Atom, Kind, Value};
use tickstack_q::kernel::cast::kind_from_letter;
use tickstack_q::kernel::list::collect;
use tickstack_q::kernel::num::{boolean, integer};
use tickstack_q::{Error, Result};
use tickstack_server::{Errand, Peer};
use tickstack_spec::{Process, Role};
use tokio::runtime::Handle;

use super::Operator;
use super::log_level::LEVELS;
use super::order::Order;
use crate::conversation::Caller;
use crate::diagnostics::table;
use crate::gateway::{IDS_PER_REPLICA, have_listeners};
use crate::lock;

/// Those that need no turn in the queue. `.ts.logLevels` begins as one of them does.
pub const NAMES: [&str; 9] = [
    ".ts.queries",
    ".ts.cancel",
    ".ts.clients",
    ".ts.disconnect",
    ".ts.retry",
    ".ts.logLevel",
    ".ts.attach",
    ".ts.processes",
    ".ts.lag",
];

/// For the length of one call.
pub struct Controls<'a> {
    pub caller: &'a Caller,
    /// The query that makes the call, which is not listed.
    pub asking: Option<i64>,
}

impl Controls<'_> {
    pub fn call(&self, name: &str, args: &[Value]) -> Result<Value> {
        let settings = self.caller.node.settings();
        let all = || settings.config.processes.iter();
        match (name, args) {
            (".ts.gateway", _) => Ok(Value::symbol(&settings.process.name)),
            (".ts.queries", _) => {
                let columns = "id:j user:s handle:i status:s time:p elapsed:n query:*";
                self.gather::<9>(&Order::ListQueries, settings.processes(Role::Gateway, None), columns)
            }
            (".ts.cancel", [ids]) => {
                let wrong = |_| Error::new("type", ".ts.cancel takes a queryid of .gw.getqueue[], or a list of them");
                each(ids, wrong, |id| {
                    let is_owner = |it: &&Process| i64::from(it.replica) == id / IDS_PER_REPLICA;
                    let gateway = settings.processes(Role::Gateway, None).find(is_owner);
                    gateway.map_or(Ok(false), |gateway| self.act(&Order::Cancel { id }, gateway))
                })
            }
            (".ts.clients", _) => {
                let columns = "handle:i user:s address:s since:p heard:p requests:i errors:i bytes:j unsent:j";
                self.gather::<11>(&Order::ListClients, all(), columns)
            }
            (".ts.disconnect", [process, handles]) => {
                self.permit(&Order::Disconnect { handle: 0 })?;
                let process = named(all(), &name_in(process)?)?;
                let wrong = |_| Error::new("type", ".ts.disconnect takes a process and a handle of .ts.clients");
                each(handles, wrong, |handle| match handle.try_into() {
                    Ok(handle) => self.act(&Order::Disconnect { handle }, process),
                    Err(_) => Ok(false),
                })
            }
            (".ts.retry", [shard]) => {
                self.permit(&Order::Retry)?;
                let wrong = |_| Error::new("type", ".ts.retry takes a shard's number, or nothing for every shard");
                let shard = (*shard != Value::NULL).then(|| integer(shard)).transpose().map_err(wrong)?;
                let is_meant = |it: &&Process| shard.is_none_or(|shard| it.shard.map(i64::from) == Some(shard));
                let wdbs = Vec::from_iter(all().filter(|it| it.role == Role::Wdb).filter(is_meant));
                match shard {
                    Some(shard) if wdbs.is_empty() => Err(Error::new("domain", format!("there is no shard {shard}"))),
                    _ => self.gather::<4>(&Order::Retry, wdbs, "outcome:s failure:*"),
                }
            }
            (".ts.logLevels", _) => self.gather::<3>(&Order::ShowLogLevel, all(), "level:s"),
            (".ts.logLevel", [target, level]) => {
                self.permit(&Order::ShowLogLevel)?;
                let (target, level) = (name_in(target)?, name_in(level)?);
                if !LEVELS.contains(&&*level) {
                    return Err(Error::new("domain", format!("the log levels are {}", LEVELS.join(", "))));
                }
                let mut chosen = Vec::from_iter(all().filter(|it| target.is_empty() || it.role.as_str() == target));
                if chosen.is_empty() {
                    chosen.push(named(all(), &target)?);
                }
                self.gather::<3>(&Order::SetLogLevel(level), chosen, "level:s")
            }
            (".ts.attach", [process]) => self.attach(named(all(), &name_in(process)?)?),
            _ => Err(Error::unknown(name.as_bytes())),
        }
    }

    fn by(&self) -> Operator<'_> {
        Operator { user: &self.caller.user, address: self.caller.address }
    }

    /// Each process checks too, but a refusal should be one error, and not a row for each.
    fn permit(&self, order: &Order) -> Result<()> {
        order.privilege().map_or(Ok(()), |deed| self.by().require_admin(deed)).map_err(Error::signal)
    }

    /// Whether the process found anything to act on.
    fn act(&self, order: &Order, process: &Process) -> Result<bool> {
        let answer = Handle::current().block_on(order.give(&self.caller.node, process, self.by()));
        Ok(answer.map_err(|cause| unavailable(process, cause))?.count() > 0)
    }

    /// A table of `N` columns: `process`, the given ones, and `error`. A process that does not answer has a row of
    /// nulls that says why, so that it hides neither itself nor the others.
    fn gather<'p, const N: usize>(
        &self,
        order: &Order,
        processes: impl IntoIterator<Item = &'p Process>,
        columns: &str,
    ) -> Result<Value> {
        self.permit(order)?;
        let ask = async |process: &'p Process| (process, order.give(&self.caller.node, process, self.by()).await);
        let null = |column: &str| {
            let kind: Option<Kind> = column.bytes().last().and_then(kind_from_letter);
            kind.map_or_else(|| Value::string(""), |kind| Atom::null(kind).into())
        };
        let nulls = Value::list(columns.split(' ').map(null));
        let asking = self.asking.filter(|_| matches!(order, Order::ListQueries)).map(Value::long);
        let mut rows = Vec::new();
        for (process, answer) in Handle::current().block_on(join_all(processes.into_iter().map(ask))) {
            let (found, error) = match answer {
                Ok(found) if found.items().all(|row| row.count() == nulls.count()) => (found, String::new()),
                Ok(_) => (Value::list([nulls.clone()]), "it runs another version".into()),
                Err(cause) => (Value::list([nulls.clone()]), cause),
            };
            for row in found.items().filter(|row| row.item(0) != asking) {
                let cells = [Value::symbol(&process.name)].into_iter().chain(row.items());
                rows.extend(<[Value; N]>::try_from(Vec::from_iter(cells.chain([Value::string(&error)]))));
            }
        }
        Ok(table(&format!("process:s {columns} error:*"), rows)?.into())
    }

    /// The connection is handed over once this request is answered.
    fn attach(&self, process: &Process) -> Result<Value> {
        let (by, node) = (self.by(), &self.caller.node);
        if have_listeners() {
            by.require_admin("go round this gateway's handlers").map_err(Error::signal)?;
        }
        let peer = Handle::current().block_on(Peer::dial_for(node, process, (by.user, by.address), Errand::Visit));
        *lock(&self.caller.attached) = Some(peer.map_err(|cause| unavailable(process, cause))?);
        by.did(format_args!("attached to {}", process.name));
        Ok(Value::NULL)
    }
}

/// A boolean for a number, and a list of them for a list. Nothing is done unless all are numbers.
fn each(numbers: &Value, wrong: impl Fn(Error) -> Error, act: impl Fn(i64) -> Result<bool>) -> Result<Value> {
    if !numbers.is_list() {
        return act(integer(numbers).map_err(wrong)?).map(boolean);
    }
    let numbers = numbers.items().map(|it| integer(&it)).collect::<Result<Vec<_>>>().map_err(wrong)?;
    Ok(collect(numbers.into_iter().map(|number| act(number).map(boolean)).collect::<Result<Vec<_>>>()?))
}

/// A string will do, since a symbol with a hyphen is awkward to write.
fn name_in(value: &Value) -> Result<String> {
    let name = value.as_text().or(value.as_symbol().map(|name| &**name));
    let name = name.ok_or_else(|| Error::new("type", "a process, role or level is a symbol or a string"))?;
    Ok(String::from_utf8_lossy(&name[..name.len().min(256)]).into_owned())
}

fn named<'p>(mut all: impl Iterator<Item = &'p Process> + Clone, name: &str) -> Result<&'p Process> {
    let names = Vec::from_iter(all.clone().map(|process| &*process.name)).join(", ");
    let found = all.find(|process| process.name == name);
    found.ok_or_else(|| Error::new("domain", format!("there is no process {name:?}; the processes are {names}")))
}

fn unavailable(process: &Process, cause: impl std::fmt::Display) -> Error {
    Error::new("unavailable", format!("{}: {cause}", process.name))
}

//! What one process is asked to do, and its doing it.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tickstack_kdb::Value;
use tickstack_kdb::ipc::{MessageKind, decode, put_error, put_message};
use tickstack_server::{Client, Errand, Node, Peer, PeerError};
use tickstack_spec::Process;
use tokio::time::timeout;

use super::{Operator, log_level, retry};
use crate::diagnostics::connected;
use crate::gateway::Queue;

/// Short, because one frozen process holds up the answer about all the others.
const ANSWER_TIME: Duration = Duration::from_secs(2);

/// Each is answered with a list of rows. One that finds nothing to act on gets none.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    ListQueries,
    Cancel { id: i64 },
    ListClients,
    Disconnect { handle: i32 },
    Retry,
    ShowLogLevel,
    SetLogLevel(String),
}

impl Order {
    /// The error says why `process` gave no answer.
    pub async fn give(&self, node: &Node, process: &Process, by: Operator<'_>) -> Result<Value, String> {
        // A gateway that has all the connections it can take must still be able to shed some.
        if process.name == node.settings().process.name {
            return self.obey(node, by).await;
        }
        let ask = async {
            let (json, mut frame) = (serde_json::to_vec(self).map_err(std::io::Error::other)?, Vec::new());
            put_message(&mut frame, MessageKind::Sync, &Value::string(json))?;
            let mut peer = Peer::dial_for(node, process, (by.user, by.address), Errand::Control).await?;
            Ok(decode(&peer.call(&frame).await?)?)
        };
        let patience = ANSWER_TIME + if matches!(self, Order::Retry) { retry::WATCH_TIME } else { Duration::ZERO };
        timeout(patience, ask).await.unwrap_or(Err(PeerError::Silent)).map_err(|error| error.to_string())
    }

    /// What only an admin may do, to follow "to". Anyone may list and cancel their own queries.
    pub fn privilege(&self) -> Option<&'static str> {
        match self {
            Order::ListQueries | Order::Cancel { .. } => None,
            Order::ListClients => Some("list the stack's clients"),
            Order::Disconnect { .. } => Some("disconnect a client"),
            Order::Retry => Some("retry end of day"),
            Order::ShowLogLevel | Order::SetLogLevel(_) => Some("see or change log levels"),
        }
    }

    async fn obey(&self, node: &Node, by: Operator<'_>) -> Result<Value, String> {
        self.privilege().map_or(Ok(()), |deed| by.require_admin(deed))?;
        let (queue, lines) = (Queue::of_this_process(), node.lines());
        let one_row = |cells: &[Value]| Value::list([Value::list(cells.iter().cloned())]);
        Ok(match *self {
            Order::ListQueries => Value::list(queue.iter().flat_map(|queue| queue.rows(by.user))),
            Order::Cancel { id } => match queue.and_then(|queue| queue.cancel(by.user, id)) {
                Some(owner) => {
                    by.did(format_args!("cancelled query {id} of user {:?}", owner.to_string()));
                    one_row(&[])
                }
                None => Value::list([]),
            },
            Order::ListClients => {
                Value::list(connected().into_iter().filter(|client| lines.has(client.handle)).map(|client| client.row))
            }
            Order::Disconnect { handle } => {
                let client = connected().into_iter().find(|client| client.handle == handle);
                if !lines.cut(handle) {
                    return Ok(Value::list([]));
                }
                let whose = client.map(|it| format!(", of user {:?} at {}", it.user.to_string(), it.address));
                by.did(format_args!("disconnected handle {handle}{}", whose.unwrap_or_default()));
                one_row(&[])
            }
            Order::Retry => {
                by.did("asked for a retry of end of day");
                let (outcome, failure) = retry::now().await;
                one_row(&[Value::symbol(outcome), Value::string(failure)])
            }
            Order::ShowLogLevel => one_row(&[Value::symbol(log_level::current())]),
            Order::SetLogLevel(ref level) => {
                log_level::set(level)?;
                by.did(format_args!("set the log level to {level}"));
                one_row(&[Value::symbol(log_level::current())])
            }
        })
    }
}

/// Serves a gateway's connection, which brings one order.
pub async fn take_orders(mut client: Client) -> Result<()> {
    let request = decode(&client.inbox.receive().await?)?;
    let answer = match serde_json::from_slice::<Order>(request.as_text().unwrap_or_default()) {
        Ok(order) => order.obey(&client.node, Operator { user: &client.user, address: client.origin.address }).await,
        Err(_) => Err("it runs a version that lacks this control".into()),
    };
    match answer {
        Ok(rows) => put_message(client.outbox.buffer(), MessageKind::Response, &rows)?,
        Err(reason) => put_error(client.outbox.buffer(), &reason),
    }
    Ok(client.outbox.flush().await?)
}

//! Runs a client's q without holding up the sockets.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use tickstack_kdb::Value;
use tickstack_kdb::ipc::{FrameError, MessageKind, compress_like_kdb, message_in_parts, put_error, put_message};
use tickstack_q::{Cancel, Error, Limits};
use tickstack_server::{Client, Node, Outbox};
use tickstack_spec::QueryLimits;
use tokio::sync::Semaphore;

/// More wait their turn. Well under the runtime's own limit on threads, so that a sync or a log read always gets one.
const MAX_RUNNING: usize = 256;
static RUNNING: Semaphore = Semaphore::const_new(MAX_RUNNING);

pub const EVALUATOR_FAILED: &str = "internal: the evaluator failed; see the role's log";

/// The parts of a response's frame, of which an async request has none; or the text of an error.
pub type Answer = Result<Vec<Bytes>, String>;

pub fn whole(frame: Vec<u8>) -> Vec<Bytes> {
    vec![frame.into()]
}

/// As the manifest sets them now.
pub fn limits(node: &Node) -> Limits {
    let QueryLimits { time, memory_bytes, depth, result_bytes } = node.settings().query_limits;
    Limits { time, memory_bytes, depth, result_bytes }
}

/// The answer to a call that has no result.
pub fn null(kind: MessageKind) -> Answer {
    respond(kind, false, || Ok(Value::NULL))
}

pub struct CancelOnDrop(pub Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Runs `work`, which may take long. It is cancelled if the client goes away while it waits for the answer.
pub async fn off_thread<T: Send + 'static>(
    client: &mut Client,
    kind: MessageKind,
    cancel: Cancel,
    work: impl FnOnce(&Cancel) -> T + Send + 'static,
) -> anyhow::Result<T> {
    let guard = CancelOnDrop(cancel.clone());
    let permit = RUNNING.acquire().await?;
    let mut task = crate::crew::run(move || (work(&cancel), permit).0);
    tokio::select! {
        done = &mut task => return done,
        () = client.inbox.closed(), if kind == MessageKind::Sync => drop(guard),
    }
    task.await
}

/// A fault in the evaluator fails one request, not the role.
pub fn respond(kind: MessageKind, compresses: bool, work: impl FnOnce() -> Result<Value, Error>) -> Answer {
    let value = catch_unwind(AssertUnwindSafe(work)).map_err(|_| EVALUATOR_FAILED)?;
    let value = value.map_err(|error| error.to_string())?;
    let parts = match kind {
        MessageKind::Sync if compresses => compressed(&value).map(whole),
        MessageKind::Sync => message_in_parts(MessageKind::Response, &value),
        _ => Ok(Vec::new()),
    };
    parts.map_err(|error| error.to_string())
}

fn compressed(value: &Value) -> Result<Vec<u8>, FrameError> {
    // Growing a large frame a column at a time would copy it again and again.
    let mut frame = Vec::with_capacity(tickstack_q::budget::size_in_bytes(value) + (4 << 10));
    put_message(&mut frame, MessageKind::Response, value)?;
    compress_like_kdb(&mut frame, 0);
    Ok(frame)
}

/// An async request gets no frame, even for an error.
pub fn reply(outbox: &mut Outbox, kind: MessageKind, answer: Answer) {
    match (kind, answer) {
        (MessageKind::Sync, Ok(parts)) => outbox.put_parts(parts),
        (MessageKind::Sync, Err(text)) => put_error(outbox.buffer(), &text),
        _ => {}
    }
}

//! An HTTP request that queries.
//!
//! It becomes a kdb+ client of the gateway, over a pipe in memory. So it has that client's place in the queue, limits,
//! permissions and record in `.usage.usage`, and its query stops when it goes.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody, to_bytes};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;
use tickstack_kdb::Value;
use tickstack_kdb::ipc::{MessageKind, Reader, put_message};
use tickstack_q::{Budget, Cancel, Limits};
use tickstack_server::{Client, Inbox, Limit, Outbox, Rejection, Visitor};
use tokio::time::timeout;

use crate::evaluate::{CancelOnDrop, limits};

pub const JSON: &str = "application/json";
const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIME: Duration = Duration::from_secs(10);
/// The first byte of an error in a kdb+ message.
const ERROR_TYPE: u8 = 0x80;

/// Starts what the gateway does with any client.
pub type Serve = Arc<dyn Fn(Client) + Send + Sync>;

/// Dropping it closes the pipe.
pub struct HttpCall {
    answers: Inbox,
    requests: Outbox,
    limits: Limits,
}

pub struct Reply(Bytes);

impl HttpCall {
    /// Logs in, and gives what `read` makes of the JSON body.
    pub async fn begin<T>(
        serve: &Serve,
        visitor: &Visitor,
        headers: &HeaderMap,
        body: Body,
        read: impl FnOnce(&[u8]) -> Result<T, String>,
    ) -> Result<(HttpCall, T), Rejection> {
        let refuse = |status, reason| visitor.refuse(Limit::HttpBody, (status, reason));
        let too_large =
            || refuse(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is cut short, or over {MAX_BODY_BYTES} bytes"));
        // Read first, since a client that is refused while it still writes may never see why. Far over, that cannot help.
        if body.size_hint().lower() > 2 * MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let body = timeout(BODY_TIME, to_bytes(body, MAX_BODY_BYTES)).await;
        let (client, answers, requests) = visitor.log_in(headers)?;
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        // A page of another origin can post any other type without asking.
        if !content_type.is_some_and(|given| given.trim().eq_ignore_ascii_case(JSON)) {
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("the Content-Type must be {JSON}")));
        }
        let body =
            body.map_err(|_| refuse(StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_TIME:?} to come")))?;
        let body = body.map_err(|_| too_large())?;
        let asked = read(&body).map_err(|reason| (StatusCode::BAD_REQUEST, reason))?;
        let limits = limits(&client.node);
        serve(client);
        Ok((HttpCall { answers, requests, limits }, asked))
    }

    /// Whatever the query sends to `neg .z.w` is dropped.
    pub async fn ask(&mut self, request: &Value) -> Result<Reply, Rejection> {
        put_message(self.requests.buffer(), MessageKind::Sync, request)
            .map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        let reply = async {
            self.requests.flush().await.ok()?;
            loop {
                self.answers.fill().await.ok()?;
                let frame = self.answers.next_frame()?;
                if frame.kind == MessageKind::Response {
                    return frame.body.ok();
                }
            }
        };
        reply.await.map(Reply).ok_or((StatusCode::SERVICE_UNAVAILABLE, "the gateway is stopping".into()))
    }

    /// Writes an answer off the thread that serves sockets, within a query's limits.
    pub async fn write<T: Send + 'static>(
        self,
        work: impl FnOnce(Budget) -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        let cancel = CancelOnDrop(Cancel::default());
        let budget = Budget::start(&self.limits, &cancel.0);
        let written = tokio::task::spawn_blocking(move || work(budget)).await;
        written.map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "internal: the answer could not be written".into()))
    }
}

impl Reply {
    pub fn error(&self) -> Option<String> {
        let [ERROR_TYPE, text @ .., 0] = &self.0[..] else { return None };
        Some(String::from_utf8_lossy(text).into_owned())
    }

    pub fn value(&self) -> Result<Value, String> {
        self.error().map_or_else(|| Reader::new(&self.0).value().map_err(|error| format!("internal: {error}")), Err)
    }
}

/// Text is several times the size of the rows, so the limits on a result apply to it again.
pub struct Bounded {
    pub bytes: Vec<u8>,
    format: &'static str,
    limit: usize,
    checked_at: usize,
    budget: Budget,
}

impl Bounded {
    pub fn new(format: &'static str, limit: usize, budget: Budget) -> Bounded {
        Bounded { bytes: Vec::new(), format, limit, checked_at: 0, budget }
    }
}

impl Write for Bounded {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        let length = self.bytes.len() + more.len();
        if length > self.limit {
            return Err(io::Error::other(format!("limit: as {} the result is over {} bytes", self.format, self.limit)));
        } else if length > self.checked_at + (1 << 16) {
            self.checked_at = length;
            self.budget.check().map_err(io::Error::other)?;
        }
        self.bytes.write(more)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

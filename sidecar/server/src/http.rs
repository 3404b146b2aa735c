//! The HTTP port of every role. Probes, status and metrics need no login, with or without TLS. Only a gateway adds routes
//! that serve rows, and those reach them as any client does, through a [`Visitor`].

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use axum::{Extension, Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus::TextEncoder;
use tickstack_kdb::ipc::MAX_FRAME_BYTES;
use tickstack_spec::{INTERNAL_USER, Permission};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::accept::accept_sockets;
use crate::limits::{LOGIN_TIME, MAX_HTTP_CONNECTIONS, MAX_HTTP_HEAD_BYTES, MAX_LOGIN_BYTES, MAX_MESSAGE_BYTES};
use crate::transport::Security;
use crate::{Client, Inbox, Limit, Node, Origin, Outbox, Password, Transport, User, connection};

/// Connections that have logged in count apart from the rest, so that slow queries never crowd out a probe.
const MAX_LOGGED_IN: usize = 1024;
const PIPE_BYTES: usize = 1 << 20;

/// A process runs one role, and so has one HTTP port.
static ROLE_ROUTES: OnceLock<Router> = OnceLock::new();

/// Their handlers find a [`Visitor`] among a request's extensions.
pub fn add_http_routes(routes: Router) {
    ROLE_ROUTES.get_or_init(|| routes);
}

pub async fn serve_http(node: Arc<Node>) -> Result<()> {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/status", get(async |State(node): State<Arc<Node>>| Json(node.report())))
        .route("/metrics", get(metrics))
        .with_state(node.clone());
    let (places, logged_in) = (Arc::new(Semaphore::new(MAX_HTTP_CONNECTIONS)), Arc::new(Semaphore::new(MAX_LOGGED_IN)));
    let session = |socket: TcpStream, from: SocketAddr| {
        let (node, routes, logged_in) = (node.clone(), routes.clone(), logged_in.clone());
        let place = places.clone().try_acquire_owned();
        async move {
            let full = |_| Limit::HttpConnections.passed(format!("{MAX_HTTP_CONNECTIONS} HTTP connections are open"));
            let place = place.map_err(full)?;
            let (address, settings) = (from.ip().to_canonical(), node.settings());
            let is_local = address.is_loopback() || address == socket.local_addr()?.ip().to_canonical();
            let late = |_| Limit::LoginTime.passed(format!("no HTTP request came in {LOGIN_TIME:?}"));
            let transport = timeout(LOGIN_TIME, Transport::accept(socket, &settings)).await.map_err(late)?;
            let Transport { io, security } = transport?;
            let (origin, place) = (Origin { address, is_local }, Arc::new(Mutex::new(place)));
            let visitor = Visitor { node, origin, security, place: place.clone(), logged_in };
            let added = ROLE_ROUTES.get().map(|added| added.clone().layer(Extension(visitor)));
            let service = TowerToHyperService::new(routes.merge(added.unwrap_or_default()));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(LOGIN_TIME).max_buf_size(MAX_HTTP_HEAD_BYTES);
            // An idle or abandoned connection ends in an error too.
            if http.serve_connection(TokioIo::new(io), service).await.is_err_and(|error| error.is_parse_too_large()) {
                Limit::HttpHead.note(from, format!("its headers are too many, or over {MAX_HTTP_HEAD_BYTES} bytes"));
            }
            drop(place);
            Ok(())
        }
    };
    accept_sockets(&node, node.settings().process.http_port, session).await
}

async fn readiness(State(node): State<Arc<Node>>) -> (StatusCode, String) {
    match node.report().waiting_for {
        None => (StatusCode::OK, "ready\n".into()),
        Some(need) => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {need}\n")),
    }
}

async fn metrics(State(node): State<Arc<Node>>) -> Result<String, StatusCode> {
    TextEncoder::new().encode_to_string(&node.scrape()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

/// One HTTP connection.
#[derive(Clone)]
pub struct Visitor {
    node: Arc<Node>,
    origin: Origin,
    security: Security,
    place: Arc<Mutex<OwnedSemaphorePermit>>,
    logged_in: Arc<Semaphore>,
}

/// A status, and the reason for it.
pub type Rejection = (StatusCode, String);

impl Visitor {
    /// Who has sent a request, if that is a user who may query.
    pub fn identify(&self, headers: &HeaderMap) -> Result<(User, Password), Rejection> {
        let settings = self.node.settings();
        let forbid = |reason: &str| (StatusCode::FORBIDDEN, format!("access: {reason}"));
        if self.security == Security::Plain && settings.config.clients_need_tls {
            return Err(forbid("this stack takes queries only over HTTPS"));
        }
        check_browser(headers, settings.secrets.users.is_some()).map_err(forbid)?;
        let (name, password) = basic_login(headers).unwrap_or_default();
        let user = User::log_in(&settings.secrets, &name, &password).filter(|_| name != INTERNAL_USER.as_bytes());
        let unknown = || (StatusCode::UNAUTHORIZED, "access: give a user and password by Basic authentication".into());
        let user = user.ok_or_else(unknown)?;
        user.require(Permission::Query).map_err(|reason| (StatusCode::FORBIDDEN, reason))?;
        self.count_as_logged_in()?;
        Ok((user, Password(password.into())))
    }

    /// Logs a request in to query. It gives a kdb+ client of that user, and the other end of that client's connection.
    pub fn log_in(&self, headers: &HeaderMap) -> Result<(Client, Inbox, Outbox), Rejection> {
        let (user, password) = self.identify(headers)?;
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        let split =
            |io, limit| connection::split(Transport { io: Box::new(io), security: self.security }, limit, false);
        let ((inbox, outbox), (answers, requests)) = (split(far, MAX_MESSAGE_BYTES), split(near, MAX_FRAME_BYTES));
        let (node, handle) = (self.node.clone(), next_handle());
        Ok((Client { node, inbox, outbox, user, handle, origin: self.origin, password }, answers, requests))
    }

    /// Logs and counts it.
    pub fn refuse(&self, limit: Limit, rejection: Rejection) -> Rejection {
        limit.note(self.origin.address, &rejection.1);
        rejection
    }

    fn count_as_logged_in(&self) -> Result<(), Rejection> {
        let mut place = self.place.lock().expect("never poisoned");
        if !Arc::ptr_eq(place.semaphore(), &self.logged_in) {
            let reason = || format!("{MAX_LOGGED_IN} HTTP clients are connected");
            let full = |_| self.refuse(Limit::HttpConnections, (StatusCode::SERVICE_UNAVAILABLE, reason()));
            *place = self.logged_in.clone().try_acquire_owned().map_err(full)?;
        }
        Ok(())
    }
}

/// They count down, away from those of kdb+ IPC.
fn next_handle() -> i32 {
    static GIVEN: AtomicU32 = AtomicU32::new(0);
    i32::MAX - (GIVEN.fetch_add(1, Ordering::Relaxed) % (1 << 24)) as i32
}

fn basic_login(headers: &HeaderMap) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let login = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = memchr::memchr(b':', &login).filter(|_| login.len() < MAX_LOGIN_BYTES && !login.contains(&0))?;
    Some((login[..colon].into(), login[colon + 1..].into()))
}

/// A page of another site must not query through its visitor's browser. Such a page can make its own name resolve to
/// this machine, so where no password stops it, only names that no site can own are served.
fn check_browser(headers: &HeaderMap, needs_password: bool) -> Result<(), &'static str> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(HOST).unwrap_or_default();
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(host));
    let is_this_machine = host.parse().is_ok_and(|authority: Authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    });
    if !text(ORIGIN).is_none_or(is_own) {
        Err("a page of another origin may not query")
    } else if !needs_password && !is_this_machine {
        Err("a stack with no credentials must be addressed as localhost or by its IP address")
    } else {
        Ok(())
    }
}

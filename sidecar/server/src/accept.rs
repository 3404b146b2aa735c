//! The one way in to a role's ports.

mod line;
mod listen;
mod local;
mod places;

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{BoxFuture, FutureExt};
use tickstack_kdb::ipc::MAX_FRAME_BYTES;
use tickstack_spec::Role;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tracing::{debug, warn};

pub use self::line::Lines;
pub use self::listen::Origin;
use self::listen::{Listeners, Socket, listen};
pub use self::local::accept_local;
pub(crate) use self::places::{Connections, Place};
use crate::admission::{Admission, Errand};
use crate::limits::MAX_MESSAGE_BYTES;
use crate::refusals::Passed;
use crate::{Inbox, Node, Outbox, Password, User, connection};

type ServeControls = fn(Client) -> BoxFuture<'static, Result<()>>;

/// A process runs one role, and so has one of these.
static CONTROLS: OnceLock<ServeControls> = OnceLock::new();

/// Says what serves an [`Errand::Control`], which the role's own code never sees.
pub fn serve_controls_with(serve: ServeControls) {
    CONTROLS.get_or_init(|| serve);
}

/// A connection that has logged in.
pub struct Client {
    pub node: Arc<Node>,
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub user: User,
    /// What `.z.w` and `.u.w` call it.
    pub handle: i32,
    pub origin: Origin,
    pub password: Password,
}

/// Logs a connection's opening, and when it is dropped its end.
struct Logged(i32);

impl Logged {
    fn begin(handle: i32, user: &User, address: IpAddr) -> Logged {
        debug!("user {} at {address} opened handle {handle}", user.name.escape_ascii());
        Logged(handle)
    }
}

impl Drop for Logged {
    fn drop(&mut self) {
        debug!("handle {} is closed", self.0);
    }
}

/// [`accept_on`] the process's own port.
pub async fn accept<Serve, Served>(node: &Arc<Node>, serve: Serve) -> Result<()>
where
    Serve: Fn(Client) -> Served + Clone + Send + 'static,
    Served: Future<Output = Result<()>> + Send + 'static,
{
    accept_on(node, node.settings().process.port, serve).await
}

/// Serves each kdb+ client in a task of its own. When the node stops, this closes them all and returns.
pub async fn accept_on<Serve, Served>(node: &Arc<Node>, port: u16, serve: Serve) -> Result<()>
where
    Serve: Fn(Client) -> Served + Clone + Send + 'static,
    Served: Future<Output = Result<()>> + Send + 'static,
{
    let session = |socket: Socket| {
        let (node, serve, place) = (node.clone(), serve.clone(), node.connections.admit());
        async move {
            let mut place = place?;
            let (origin, settings) = (socket.origin()?, node.settings());
            let (admission, mut transport) = Admission::grant(&node, &mut place, socket.open(settings)).await?;
            let (user, password) = (admission.user(), admission.password());
            let delegation = admission.delegation.as_ref();
            let origin = delegation.map_or(origin, |it| Origin { address: it.address, is_local: false });
            let is_control = delegation.is_some_and(|it| it.errand == Errand::Control);
            let mut line = None;
            if !user.internal && !user.is_code() && !is_control {
                let (io, added) = node.connections.lines.add(place.handle, transport.io);
                (transport.io, line) = (io, Some(added));
            }
            let limit = if user.internal { MAX_FRAME_BYTES } else { MAX_MESSAGE_BYTES };
            let compresses = !user.internal && admission.can_decompress() && !origin.address.is_loopback();
            let (inbox, outbox) = connection::split(transport, limit, compresses);
            let inbox = inbox.sent_by(origin.address);
            // The roles' own probes would bury the rest.
            let _logged = (!user.internal && !is_control).then(|| Logged::begin(place.handle, &user, origin.address));
            let client = Client { node: node.clone(), inbox, outbox, user, handle: place.handle, origin, password };
            if is_control {
                return CONTROLS.get().context("this process takes no controls")?(client).await;
            }
            // A role that takes rows serves all that it has read. Any other would only run queries that nobody awaits.
            let takes_rows = matches!(node.settings().process.role, Role::Router | Role::Pipeline);
            tokio::select! {
                served = admission.while_valid(&node, serve(client)) => served,
                Some(()) = async { line?.cut.notified().map(Some).await }, if !takes_rows => Ok(()),
            }
        }
    };
    let listeners = Listeners::bind(address(node, port))?;
    tokio::select! {
        failed = run_sessions(|| listeners.accept(), |socket, _| session(socket)) => failed,
        () = node.stopping() => Ok(()),
    }
}

/// Runs a session for each connection. Dropping the future ends them all.
pub(crate) async fn accept_sockets<Session: Future<Output = Result<()>> + Send + 'static>(
    node: &Node,
    port: u16,
    session: impl Fn(TcpStream, SocketAddr) -> Session,
) -> Result<()> {
    let listener = listen(address(node, port))?;
    run_sessions(|| listener.accept(), session).await
}

fn address(node: &Node, port: u16) -> SocketAddr {
    SocketAddr::new(node.settings().config.listen, port)
}

async fn run_sessions<Stream, Accepted, Session>(
    accept: impl Fn() -> Accepted,
    session: impl Fn(Stream, SocketAddr) -> Session,
) -> Result<()>
where
    Accepted: Future<Output = std::io::Result<(Stream, SocketAddr)>>,
    Session: Future<Output = Result<()>> + Send + 'static,
{
    let mut sessions = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = sessions.join_next() => {}
            accepted = accept() => match accepted {
                Ok((socket, from)) => {
                    let session = session(socket, from);
                    sessions.spawn(async move { report_end(from, session.await) });
                }
                Err(error) => {
                    // Usually the limit on open files, which passes as connections close.
                    warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
}

fn report_end(from: SocketAddr, outcome: Result<()>) {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let Err(error) = outcome else { return };
    if let Some(passed) = error.downcast_ref::<Passed>() {
        return passed.limit.note(from, passed);
    }
    match error.downcast_ref().map(std::io::Error::kind) {
        Some(BrokenPipe | ConnectionReset | UnexpectedEof) => debug!("{from} went away: {error}"),
        _ => warn!("closed the connection from {from}: {}", format!("{error:#}").escape_debug()),
    }
}

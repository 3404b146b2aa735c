//! The one way in to a role's kdb+ IPC ports.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use prometheus::{IntGauge, Registry};
use tickstack_kdb::ipc::MAX_FRAME_BYTES;
use tickstack_kdb::ipc::login::Login;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tracing::{debug, warn};

use crate::limits::{LOGIN_TIME, MAX_CONNECTIONS, MAX_LOGIN_BYTES, MAX_MESSAGE_BYTES};
use crate::{Inbox, Node, Outbox, User, connection};

/// kdb+ keeps the handles below this for the console and itself.
const FIRST_HANDLE: i32 = 4;

/// A connection that has logged in.
pub struct Client {
    pub node: Arc<Node>,
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub user: User,
    /// What `.z.w` and `.u.w` call it.
    pub handle: i32,
}

/// One count and one series of handles for all of a process's ports.
pub(crate) struct Connections {
    open: IntGauge,
    admitted: AtomicU32,
}

/// Counts as an open connection until it is dropped.
struct Place {
    open: IntGauge,
    handle: i32,
}

impl Connections {
    pub fn new(metrics: &Registry) -> Result<Self> {
        let open = IntGauge::new("connections", "Open kdb+ IPC connections")?;
        metrics.register(Box::new(open.clone()))?;
        Ok(Self { open, admitted: AtomicU32::new(0) })
    }

    /// `None` at the limit.
    fn admit(&self) -> Option<Place> {
        let number = self.admitted.fetch_add(1, Ordering::Relaxed) % (i32::MAX - FIRST_HANDLE) as u32;
        self.open.inc();
        let place = Place { open: self.open.clone(), handle: FIRST_HANDLE + number as i32 };
        (self.open.get() <= MAX_CONNECTIONS as i64).then_some(place)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.open.dec();
    }
}

pub fn listen(node: &Node, port: u16) -> Result<TcpListener> {
    let address = SocketAddr::new(node.settings().config.listen, port);
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

/// [`accept_on`] the process's own port.
pub async fn accept<Serve, Served>(node: &Arc<Node>, serve: Serve) -> Result<()>
where
    Serve: Fn(Client) -> Served + Clone + Send + 'static,
    Served: Future<Output = Result<()>> + Send + 'static,
{
    accept_on(node, node.settings().process.port, serve).await
}

/// Serves each client in a task of its own. When the node stops, this closes them all and returns.
pub async fn accept_on<Serve, Served>(node: &Arc<Node>, port: u16, serve: Serve) -> Result<()>
where
    Serve: Fn(Client) -> Served + Clone + Send + 'static,
    Served: Future<Output = Result<()>> + Send + 'static,
{
    let listener = listen(node, port)?;
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            () = node.stopping() => break,
            Some(_) = clients.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, from)) => {
                    let Some(place) = node.connections.admit() else {
                        warn!("refused {from}: {MAX_CONNECTIONS} connections are open");
                        continue;
                    };
                    let session = log_in_and_serve(node.clone(), socket, from, place.handle, serve.clone());
                    clients.spawn(async move {
                        report_end(from, session.await);
                        drop(place);
                    });
                }
                Err(error) => {
                    // Usually the limit on open files, which passes as connections close.
                    warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    clients.shutdown().await;
    Ok(())
}

async fn log_in_and_serve<Served: Future<Output = Result<()>>>(
    node: Arc<Node>,
    socket: TcpStream,
    from: SocketAddr,
    handle: i32,
    serve: impl FnOnce(Client) -> Served,
) -> Result<()> {
    let (mut inbox, mut outbox) = connection::split(socket, MAX_MESSAGE_BYTES)?;
    let credentials = tokio::time::timeout(LOGIN_TIME, inbox.read_until_nul(MAX_LOGIN_BYTES));
    // Copied, so that the connection's read buffer is not held for as long as it lasts.
    let credentials = credentials.await.context("no login came in time")??.to_vec();
    let login = Login::parse(&credentials);
    let mut settings = node.watch_settings();
    let Some(user) = User::log_in(&settings.borrow().secrets, login.user, login.password) else {
        // The name is left out: people type passwords there by mistake.
        bail!("unknown user or wrong password");
    };
    if user.internal {
        inbox.limit = MAX_FRAME_BYTES;
    }
    outbox.compresses = !user.internal && login.capability > 0 && !from.ip().to_canonical().is_loopback();
    outbox.buffer().push(login.capability);
    outbox.flush().await?;

    let admitted = Some(user.clone());
    tokio::select! {
        served = serve(Client { node, inbox, outbox, user, handle }) => served,
        _ = settings.wait_for(|now| User::log_in(&now.secrets, login.user, login.password) != admitted) => {
            bail!("the user's password or permissions changed")
        }
    }
}

fn report_end(from: SocketAddr, outcome: Result<()>) {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let Err(error) = outcome else { return };
    match error.downcast_ref().map(std::io::Error::kind) {
        Some(BrokenPipe | ConnectionReset | UnexpectedEof) => debug!("{from} went away: {error}"),
        _ => warn!("closed the connection from {from}: {}", format!("{error:#}").escape_debug()),
    }
}

//! The one way in to a role's kdb+ IPC port.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use prometheus::IntGauge;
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

/// Serves each client in a task of its own. When the node stops, this closes them all and returns.
pub async fn accept<Serve, Served>(node: &Arc<Node>, serve: Serve) -> Result<()>
where
    Serve: Fn(Client) -> Served + Clone + Send + 'static,
    Served: Future<Output = Result<()>> + Send + 'static,
{
    let listener = listen(node, node.settings().process.port)?;
    let open = node.register(IntGauge::new("connections", "Open kdb+ IPC connections"))?;
    let mut clients = JoinSet::new();
    let mut handles = (FIRST_HANDLE..i32::MAX).cycle();
    loop {
        tokio::select! {
            () = node.stopping() => break,
            Some(_) = clients.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((_, from)) if clients.len() >= MAX_CONNECTIONS => {
                    warn!("refused {from}: {MAX_CONNECTIONS} connections are open");
                }
                Ok((socket, from)) => {
                    let handle = handles.next().unwrap_or(FIRST_HANDLE);
                    let session = log_in_and_serve(node.clone(), socket, from, handle, serve.clone());
                    clients.spawn(async move { report_end(from, session.await) });
                }
                Err(error) => {
                    // Usually the limit on open files, which passes as connections close.
                    warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
        open.set(clients.len() as i64);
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

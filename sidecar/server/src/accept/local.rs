//! A companion's port for its program, which only this machine or pod can reach, and which checks no login.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use tickstack_kdb::ipc::login::Login;
use tokio::io::AsyncWriteExt;

use super::listen::{Listeners, Socket};
use super::{Client, run_sessions};
use crate::admission::read_login;
use crate::limits::MAX_MESSAGE_BYTES;
use crate::{Node, Password, User, connection};

/// As [`super::accept_on`], but on loopback, and anyone may subscribe and publish.
pub async fn accept_local<Serve, Served>(node: &Arc<Node>, port: u16, serve: Serve) -> Result<()>
where
    Serve: Fn(Client) -> Served + Clone + Send + 'static,
    Served: Future<Output = Result<()>> + Send + 'static,
{
    let session = |socket: Socket| {
        let (node, serve, place) = (node.clone(), serve.clone(), node.connections.admit());
        async move {
            let place = place?;
            place.keep_for_client()?;
            let origin = socket.origin()?;
            let greet = async {
                let mut transport = socket.open(node.settings()).await?;
                let login = read_login(&mut *transport.io).await?;
                let Login { user, password, capability } = Login::parse(&login);
                transport.io.write_all(&[capability]).await?;
                transport.io.flush().await?;
                anyhow::Ok((transport, User::neighbour(user), Password(password.into())))
            };
            let (transport, user, password) = place.log_in(greet).await?;
            let (inbox, outbox) = connection::split(transport, MAX_MESSAGE_BYTES, false);
            serve(Client {
                node,
                inbox: inbox.sent_by(origin.address),
                outbox,
                user,
                handle: place.handle,
                origin,
                password,
            })
            .await
        }
    };
    let listeners = Listeners::bind((Ipv4Addr::LOCALHOST, port).into())?;
    tokio::select! {
        failed = run_sessions(|| listeners.accept(), |socket, _| session(socket)) => failed,
        () = node.stopping() => Ok(()),
    }
}

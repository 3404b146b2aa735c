//! How a gateway logs in to another process for one of its clients: with the stack's token, but with no more rights
//! than that client has. No password is passed on.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tickstack_kdb::ipc::MAX_FRAME_BYTES;
use tickstack_spec::Process;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::auth::Rights;
use crate::transport::{Io, Transport};
use crate::{Node, Peer, PeerError, User, connection, proof};

pub(super) const DELEGATE_USER: &str = "tickstack/delegate";
const DIAL_TIME: Duration = Duration::from_secs(3);
const MAX_BYTES: u32 = 1 << 20;

/// What the connection is for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Errand {
    /// To be served as the user would be at the process's own port.
    Visit,
    /// To be served by whatever [`crate::serve_controls_with`] was given, in any role.
    Control,
}

/// Follows the caller's proof, after its length.
#[derive(Serialize, Deserialize)]
pub(crate) struct Delegation {
    pub errand: Errand,
    pub rights: Rights,
    /// The client's own.
    pub address: IpAddr,
}

impl Delegation {
    pub(super) async fn read(io: &mut dyn Io) -> Result<Delegation> {
        let length = io.read_u32_le().await?;
        ensure!(length <= MAX_BYTES, "a user's rights may take {MAX_BYTES} bytes");
        let mut json = vec![0; length as usize];
        io.read_exact(&mut json).await?;
        Ok(serde_json::from_slice(&json)?)
    }
}

impl Peer {
    /// For `user`, who has logged in to this process from `address`.
    pub async fn dial_for(
        node: &Node,
        process: &Process,
        (user, address): (&User, IpAddr),
        errand: Errand,
    ) -> Result<Peer, PeerError> {
        let settings = node.settings();
        debug_assert!(settings.config.may_call(settings.process.role, process.role));
        let dial = async {
            let mut transport = Transport::connect(&process.host, process.port, &settings).await?;
            proof::call_as(DELEGATE_USER, &mut transport, &settings.secrets.internal_token, &process.name).await?;
            let json = serde_json::to_vec(&Delegation { errand, rights: user.rights(), address });
            let json = json.map_err(std::io::Error::other)?;
            transport.io.write_all(&[&(json.len() as u32).to_le_bytes()[..], &json].concat()).await?;
            transport.io.flush().await?;
            let (inbox, outbox) = connection::split(transport, MAX_FRAME_BYTES, false);
            Ok(Peer { inbox, outbox })
        };
        tokio::time::timeout(DIAL_TIME, dial).await.map_err(|_| PeerError::Silent)?
    }
}

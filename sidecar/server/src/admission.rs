//! Whether a connection may come in, and for how long it may stay.

mod code;
mod delegation;

use std::io;

use anyhow::{Context, Result, bail, ensure};
use tickstack_kdb::ipc::login::Login;
use tickstack_spec::{INTERNAL_USER, InternalTls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub use self::delegation::Errand;
use self::delegation::{DELEGATE_USER, Delegation};
use crate::accept::Place;
use crate::limits::MAX_LOGIN_BYTES;
use crate::transport::{Io, Security, Transport};
use crate::{Limit, Node, Password, Settings, User, proof};

/// Has no `Debug`, so that the password cannot reach a log.
pub(crate) struct Admission {
    /// Who logged in.
    user: User,
    /// For whom, if that is a gateway on an errand. The gateway ends it if that user's rights change.
    pub delegation: Option<Delegation>,
    login: Vec<u8>,
    security: Security,
}

impl Admission {
    /// Takes the connection through its `opening`, which may be TLS, and its login.
    pub async fn grant(
        node: &Node,
        place: &mut Place,
        opening: impl Future<Output = io::Result<Transport>>,
    ) -> Result<(Admission, Transport)> {
        let settings = node.settings();
        let grant = async {
            let mut transport = opening.await?;
            let (login, security) = (read_login(&mut *transport.io).await?, transport.security);
            let user = identify(&node.settings(), &login, security)?;
            let Login { user: name, password, capability } = Login::parse(&login);
            if user.internal || user.is_code() {
                proof::answer(&mut transport, &settings.secrets.internal_token, &settings.process.name, password)
                    .await?;
            } else {
                place.keep_for_client()?;
                transport.io.write_all(&[capability]).await?;
                transport.io.flush().await?;
            }
            let delegation = match name == DELEGATE_USER.as_bytes() {
                true => Some(Delegation::read(&mut *transport.io).await?),
                false => None,
            };
            Ok((Admission { user, delegation, login, security }, transport))
        };
        let (admission, transport) = place.log_in(grant).await?;
        if admission.user.internal || admission.user.is_code() {
            place.stop_counting();
        }
        Ok((admission, transport))
    }

    /// Whom to serve.
    pub fn user(&self) -> User {
        self.delegation.as_ref().map_or_else(|| self.user.clone(), |delegation| delegation.rights.clone().into())
    }

    pub fn password(&self) -> Password {
        Password(Login::parse(&self.login).password.into())
    }

    pub fn can_decompress(&self) -> bool {
        self.delegation.is_none() && Login::parse(&self.login).capability > 0
    }

    /// Runs `serve` until it ends, or new settings would no longer let the connection in as the same user.
    pub async fn while_valid(&self, node: &Node, serve: impl Future<Output = Result<()>>) -> Result<()> {
        let mut settings = node.watch_settings();
        let is_valid = |now: &Settings| identify(now, &self.login, self.security).is_ok_and(|user| user == self.user);
        tokio::select! {
            served = serve => served,
            _ = settings.wait_for(|now| !is_valid(now)) => match self.user.internal {
                true => bail!("TLS between roles is now required"),
                false => bail!("the user's password or permissions changed, or TLS is now required"),
            },
        }
    }
}

/// Another role has yet to prove that it is one.
fn identify(Settings { config, secrets, .. }: &Settings, login: &[u8], security: Security) -> Result<User> {
    let Login { user, password, .. } = Login::parse(login);
    let is_code = user == code::CODE_USER.as_bytes();
    if is_code || user == INTERNAL_USER.as_bytes() || user == DELEGATE_USER.as_bytes() {
        let is_mutual = matches!(security, Security::Mutual(_));
        ensure!(is_mutual || config.internal_tls != InternalTls::Required, "roles must use mutual TLS");
        return Ok(if is_code { User::code() } else { User::role() });
    }
    ensure!(security != Security::Plain || !config.clients_need_tls, "it did not use TLS, which spec.tls requires");
    // The name is left out: people type passwords there by mistake.
    User::log_in(secrets, user, password).context("unknown user or wrong password")
}

/// The bytes before a NUL. Reading them singly leaves all that follows to whoever serves the connection.
pub(crate) async fn read_login(io: &mut dyn Io) -> Result<Vec<u8>> {
    let mut login = Vec::new();
    while login.len() < MAX_LOGIN_BYTES {
        match io.read_u8().await? {
            0 => return Ok(login),
            byte => login.push(byte),
        }
    }
    Err(Limit::LoginSize.passed(format!("the login is over {MAX_LOGIN_BYTES} bytes")))
}

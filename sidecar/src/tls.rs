//! TLS from the command line to a stack.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tickstack_kdb::ipc::Stream;

/// A file of authorities to trust in place of the system's.
const CA_FILE: &str = "TICKSTACK_CA_FILE";
/// The name to expect in the certificate, for when the host is a forwarded port.
const SERVER_NAME: &str = "TICKSTACK_TLS_NAME";

pub struct Tls(ClientConnection);

impl Tls {
    pub fn to(host: &str) -> Result<Tls> {
        let (config, name) = Tls::terms(host)?;
        Ok(Tls(ClientConnection::new(config, name)?))
    }

    /// Whom to trust, and the name to expect.
    pub fn terms(host: &str) -> Result<(Arc<ClientConfig>, ServerName<'static>)> {
        let roots = match std::env::var_os(CA_FILE) {
            Some(path) => (std::fs::read(&path).map_err(Into::into).and_then(|pem| tickstack_tls::roots(&pem)))
                .with_context(|| format!("{CA_FILE}: {}", path.display()))?,
            None => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                roots
            }
        };
        let name = std::env::var(SERVER_NAME).unwrap_or_else(|_| host.into());
        let name = ServerName::try_from(name.clone()).with_context(|| format!("{name:?} is not a host name"))?;
        let config = tickstack_tls::client().with_root_certificates(roots).with_no_client_auth();
        Ok((config.into(), name))
    }

    pub fn over(mut self, mut socket: TcpStream) -> io::Result<Box<dyn Stream>> {
        self.0.complete_io(&mut socket).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::InvalidData => {
                    format!("{CA_FILE} names the authority to trust, and {SERVER_NAME} the name to expect")
                }
                _ => "check that the stack has spec.tls, or leave tcps:// out of --to".into(),
            };
            io::Error::new(
                ErrorKind::InvalidData,
                format!("TLS failed ({}): {advice}", tickstack_tls::in_plain_words(&error.to_string())),
            )
        })?;
        Ok(Box::new(StreamOwned::new(self.0, socket)))
    }
}

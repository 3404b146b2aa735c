//! TLS settings from a stack's certificate. The operator and `tickstack up` make them too, to refuse a bad one early.

mod peer_verifier;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
use rustls::Error::InvalidCertificate;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};
use tickstack_spec::Certificate;

use crate::peer_verifier::PeerVerifier;

/// The server name by which a role asks for mutual TLS. Other clients are not asked for a certificate.
pub const INTERNAL_NAME: &str = "internal.tickstack.invalid";

pub struct Endpoint {
    pub for_clients: Arc<ServerConfig>,
    pub internal: Option<Mutual>,
}

pub struct Mutual {
    pub server: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
}

impl Endpoint {
    pub fn new(certificate: &Certificate) -> Result<Endpoint> {
        let (chain, key) = (chain(certificate)?, key(certificate)?);
        let for_clients = server().with_no_client_auth().with_single_cert(chain.clone(), key.clone_key());
        let for_clients = for_clients.context("tls.key cannot be used with tls.crt")?.into();
        let mutual = |authorities: &str| {
            let roots = Arc::new(roots(authorities.as_bytes()).context("ca.crt")?);
            let server = server()
                .with_client_cert_verifier(client_verifier(roots.clone())?)
                .with_single_cert(chain.clone(), key.clone_key())?;
            let client = client()
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(PeerVerifier::new(roots)))
                .with_client_auth_cert(chain, key)?;
            anyhow::Ok(Mutual { server: server.into(), client: client.into() })
        };
        Ok(Endpoint { for_clients, internal: certificate.authorities.as_deref().map(mutual).transpose()? })
    }
}

fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

fn client_verifier(roots: Arc<RootCertStore>) -> Result<Arc<dyn ClientCertVerifier>> {
    Ok(WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?)
}

fn server() -> ConfigBuilder<ServerConfig, WantsVerifier> {
    ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().expect("it has them all")
}

/// The start of any client's settings.
pub fn client() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().expect("it has them all")
}

pub fn internal_name() -> ServerName<'static> {
    ServerName::try_from(INTERNAL_NAME).expect("it is a DNS name")
}

/// Whether roles can serve with it now and, if it has authorities, would accept it from each other.
pub fn check(certificate: &Certificate) -> Result<(), String> {
    let check = || {
        Endpoint::new(certificate)?;
        let (chain, now) = (chain(certificate)?, UnixTime::now());
        // Dates are checked before the issuer, so no authority is needed for that.
        let dated = PeerVerifier::new(RootCertStore::empty().into()).verify(&chain[0], &[], now);
        match dated {
            Err(InvalidCertificate(Expired | ExpiredContext { .. })) => bail!("tls.crt has expired"),
            Err(InvalidCertificate(NotValidYet | NotValidYetContext { .. })) => bail!("tls.crt is not valid yet"),
            _ => {}
        }
        let Some(authorities) = &certificate.authorities else { return Ok(()) };
        let roots = Arc::new(roots(authorities.as_bytes())?);
        let as_client = client_verifier(roots.clone())?.verify_client_cert(&chain[0], &chain[1..], now);
        as_client.and_then(|_| PeerVerifier::new(roots).verify(&chain[0], &chain[1..], now)).context(
            "for TLS between roles, tls.crt must be signed by ca.crt, no authority itself, and good for both \
             server auth and client auth",
        )
    };
    check().map_err(|error: anyhow::Error| in_plain_words(&format!("{error:#}")))
}

/// rustls gives some common mistakes only by their names in its code. The result does not change with the time of day.
pub fn in_plain_words(error: &str) -> String {
    let meanings = [
        ("CaUsedAsEndEntity", "the certificate is an authority's; make it with basicConstraints=CA:FALSE"),
        ("UnsupportedCertVersion", "the certificate is of version 1; give it a subjectAltName"),
        ("KeyMismatch", "the key is not that of the first certificate, which must be the stack's own"),
    ];
    let error = error.split(": verification time").next().unwrap_or_default();
    let meaning = meanings.iter().find(|(name, _)| error.contains(name));
    meaning.map_or_else(|| error.into(), |(_, meaning)| format!("{error}: {meaning}"))
}

/// The certificates in PEM text, as authorities.
pub fn roots(pem: &[u8]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots)
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "it is not a list of PEM certificates");
    Ok(found)
}

fn chain(certificate: &Certificate) -> Result<Vec<CertificateDer<'static>>> {
    certificates(certificate.chain.as_bytes()).context("tls.crt")
}

/// The parser's own message may quote the key.
fn key(certificate: &Certificate) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(certificate.key.as_bytes())
        .map_err(|_| anyhow!("tls.key is not a PEM private key without a passphrase"))
}

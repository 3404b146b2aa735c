//! Whom a command connects to, and what to say when it cannot.

use std::fmt;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tickstack_kdb::ipc::{Client, ClientError, FrameError};
use tickstack_kdb::{Date, Value};
use tickstack_roles::Address;
use tickstack_transfer::{CallError, Remote};

use crate::tls::Tls;

pub const ROUTER_PORT: u16 = 5010;
pub const GATEWAY_PORT: u16 = 5011;
const LOCAL_HOST: &str = "127.0.0.1";
const TLS_PREFIX: &str = "tcps://";
const HOW_TO_LOG_IN: &str = "set TICKSTACK_USER and TICKSTACK_PASSWORD, or use --to host:port:user:password";

const THE_PORTS: &str = "A stack has its router on port 5010, its gateway on 5011, HTTP on 5012 and today's queries on \
                         5013, or in that order from `up --port`";
const HOW_TO_REACH: &str = "Start a stack with `tickstack demo` or `tickstack up`, or name one with --to. For one on a \
                            cluster, first run `kubectl port-forward service/<stack>-";
/// For asking a port what it is, after a failure.
const PROBE_TIME: Duration = Duration::from_secs(2);

/// Prints as `host:port`, and has no `Debug`, so that the password reaches no message.
#[derive(Clone)]
pub struct Target {
    host: String,
    port: u16,
    user: String,
    password: String,
    is_tls: bool,
    /// Stands for the role that the command needs.
    default_port: u16,
}

impl Target {
    /// From `--to` and the environment. The argument is parsed here because clap would quote a bad one.
    pub fn new(to: Option<&str>, default_port: u16) -> Result<Self> {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let (user, password) = (variable("TICKSTACK_USER"), variable("TICKSTACK_PASSWORD"));
        let local = Self { host: LOCAL_HOST.into(), port: default_port, user, password, is_tls: false, default_port };
        let Some(to) = to else { return Ok(local) };
        local.overridden_by(to).with_context(|| {
            format!("--to takes host:port or host:port:user:password, after tcps:// for TLS, such as localhost:{default_port}")
        })
    }

    /// Also takes what q's `hopen` does: `:host:port`, `::port`, a bare port, and `tcps://` for TLS.
    fn overridden_by(self, text: &str) -> Option<Self> {
        let text = text.strip_prefix('`').unwrap_or(text);
        let text = text.strip_prefix(':').unwrap_or(text);
        let (text, is_tls) = text.strip_prefix(TLS_PREFIX).map_or((text, false), |rest| (rest, true));
        let (host, rest) = match text.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once("]:")?,
            None => text.split_once(':').filter(|(host, _)| host.parse::<u16>().is_err()).unwrap_or(("", text)),
        };
        let mut parts = rest.splitn(3, ':');
        Some(Self {
            host: if host.is_empty() { self.host } else { host.into() },
            port: parts.next()?.parse().ok().filter(|&port| port != 0)?,
            user: parts.next().map_or(self.user, Into::into),
            password: parts.next().map_or(self.password, Into::into),
            is_tls,
            default_port: self.default_port,
        })
    }

    pub fn connect(&self) -> Result<Client> {
        let (address, Self { user, password, .. }) = ((self.host.as_str(), self.port), self);
        let connected = if self.is_tls {
            let tls = Tls::to(&self.host)?;
            Client::connect_through(address, user, password, |socket| tls.over(socket))
        } else {
            Client::connect(address, user, password)
        };
        let or_tls = if self.is_tls { "" } else { ". If the stack has spec.tls, start --to with tcps://" };
        connected.map_err(|error| match error {
            ClientError::Refused if user.is_empty() => anyhow!("{self} needs a login: {HOW_TO_LOG_IN}{or_tls}"),
            ClientError::Refused => {
                anyhow!("{self} refused the login: check the user and password ({HOW_TO_LOG_IN}){or_tls}")
            }
            ClientError::Foreign => self.failure(error),
            ClientError::Io(error) if error.kind() == ErrorKind::InvalidData => anyhow!("{self}: {error}"),
            ClientError::Io(error) if error.kind() == ErrorKind::WouldBlock => {
                anyhow!("{self} does not answer a kdb+ login: it is frozen, or is not a kdb+ port. {THE_PORTS}")
            }
            ClientError::Io(error) if error.kind() != ErrorKind::ConnectionRefused => {
                anyhow!("cannot connect to {self}: {error}. Check the host and port in --to")
            }
            error => {
                let (role, port) = (self.needed_role(), self.default_port);
                anyhow!("cannot connect to {self}: {error}. {HOW_TO_REACH}{role} {port}`")
            }
        })
    }

    fn needed_role(&self) -> &'static str {
        if self.default_port == GATEWAY_PORT { "gateway" } else { "router" }
    }

    /// Words the mistake, if `client` has reached a router in place of a gateway, or the reverse.
    pub fn wrong_port(&self, client: &mut Client) -> Option<String> {
        let role = match client.query(".proc.proctype") {
            Ok(role) => role.as_symbol()?.to_string(),
            Err(ClientError::Signal(text)) if text.ends_with("lacks the query permission") => "gateway".into(),
            Err(_) => return None,
        };
        let is = match (self.default_port, &*role) {
            (GATEWAY_PORT, "router") => "the router, which holds no rows",
            (ROUTER_PORT, "gateway" | "rdb" | "hdb") => "a port for queries",
            _ => return None,
        };
        Some(format!("{self} is {is}: give --to the {}. {THE_PORTS}", self.needed_role()))
    }

    /// The same, on a connection of its own.
    pub fn probe(&self) -> Option<String> {
        let mut client = self.connect().ok()?;
        client.socket().set_read_timeout(Some(PROBE_TIME)).ok()?;
        self.wrong_port(&mut client)
    }

    /// For a role's own sockets.
    pub fn address(self) -> Result<Address> {
        let Self { host, port, user, password, is_tls, .. } = self;
        Ok(Address { tls: is_tls.then(|| Tls::terms(&host)).transpose()?, host, port, user, password })
    }

    /// Words a failed call.
    pub fn failure(&self, error: ClientError) -> anyhow::Error {
        match error {
            ClientError::Signal(text) => match self.probe() {
                Some(mistake) => anyhow!("{self} answered: {text}\nhint: {mistake}"),
                None => anyhow!("{self} answered: {text}"),
            },
            ClientError::Foreign | ClientError::Frame(FrameError::BadHeader(_)) => {
                anyhow!("{self} does not speak kdb+ IPC: give --to the {}. {THE_PORTS}", self.needed_role())
            }
            ClientError::Io(error) if error.kind() == ErrorKind::WouldBlock => anyhow!("{self} does not answer"),
            error => anyhow!("lost the connection to {self}: {error}"),
        }
    }
}

/// A connection to a target that is made again after it is lost.
pub struct Link {
    target: Target,
    client: Option<Client>,
}

impl Link {
    pub fn open(target: Target) -> Result<Link> {
        Ok(Link { client: Some(target.connect()?), target })
    }
}

impl Remote for Link {
    fn call(&mut self, request: &Value) -> Result<Value, CallError> {
        let lost = |error: anyhow::Error| CallError::Lost(format!("{error:#}"));
        let mut client = self.client.take().map_or_else(|| self.target.connect(), Ok).map_err(lost)?;
        let answer = match client.call(request) {
            Ok(answer) => Ok(answer),
            Err(ClientError::Signal(text)) => Err(CallError::Signal(text)),
            Err(error) => return Err(lost(self.target.failure(error))),
        };
        self.client = Some(client);
        answer
    }
}

/// For a date on the command line.
pub fn parse_date(text: &str) -> Result<Date, &'static str> {
    // The length keeps 24-01-02 from being taken for the year 24, which has long been closed.
    let date = text.parse().ok().filter(|_| text.len() == "YYYY-MM-DD".len());
    date.ok_or("expected a date such as 2024.01.02 or 2024-01-02")
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: address.ip().to_string(),
            port: address.port(),
            user: String::new(),
            password: String::new(),
            is_tls: false,
            default_port: 0,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        f.write_str(if self.is_tls { TLS_PREFIX } else { "" })?;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<String> {
        let base = Target {
            host: "local".into(),
            port: 1,
            user: "env".into(),
            password: "secret".into(),
            is_tls: false,
            default_port: 1,
        };
        base.overridden_by(text).map(|target| format!("{target} {} {}", target.user, target.password))
    }

    #[test]
    fn takes_the_forms_that_q_users_write() {
        for (text, expected) in [
            ("box:5010", "box:5010 env secret"),
            ("box:5010:ann", "box:5010 ann secret"),
            ("box:5010:ann:a:b", "box:5010 ann a:b"),
            ("`:box:5010:ann:", "box:5010 ann "),
            ("::5010:ann:pw", "local:5010 ann pw"),
            (":5010", "local:5010 env secret"),
            ("`:tcps://box:5010:ann:pw", "tcps://box:5010 ann pw"),
            ("5010", "local:5010 env secret"),
            ("5010:ann:pw", "local:5010 ann pw"),
            ("[::1]:5010:ann:pw", "[::1]:5010 ann pw"),
        ] {
            assert_eq!(parse(text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn needs_a_port() {
        for text in ["", "box", "box:", "box:0", "box:65536", "box:ann:pw", "[::1]", "http://box:5010"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}

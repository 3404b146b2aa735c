//! What every role shares: accepting, TLS, login, limits, metrics and reload.

mod accept;
mod address;
mod admission;
mod auth;
mod clock;
mod connection;
mod dial;
mod http;
pub mod limits;
mod node;
mod proof;
mod refusals;
mod settings;
mod transport;

pub use accept::{Client, Lines, Origin, accept, accept_local, accept_on, serve_controls_with};
pub use address::Address;
pub use admission::Errand;
pub use auth::{Password, User};
pub use clock::Clock;
pub use connection::{Frame, Inbox, Outbox};
pub use dial::{Backoff, Peer, PeerError, Peers, dial};
pub use http::{Rejection, Visitor, add_http_routes, serve_http};
pub use node::{Node, Progress, ShardsInUse};
pub use refusals::Limit;
pub use settings::{Settings, Source};
pub use transport::{Io, Transport};

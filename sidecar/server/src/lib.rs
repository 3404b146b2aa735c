//! What every role shares: accepting, login, limits, metrics and reload.

mod accept;
mod auth;
mod clock;
mod connection;
mod dial;
mod http;
pub mod limits;
mod node;
mod settings;

pub use accept::{Client, accept, accept_on, listen};
pub use auth::{User, is_internal_token};
pub use clock::Clock;
pub use connection::{Frame, Inbox, Outbox};
pub use dial::{Backoff, Peer, PeerError, Peers};
pub use http::serve_http;
pub use node::{Node, Progress};
pub use settings::{Identity, Settings, Source};

//! The bounds on what clients can ask of a role. `docs/guarantees.md` states them for users.

use std::time::Duration;

/// As sent, and once decompressed.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
pub const MAX_CONNECTIONS: usize = 4096;
pub const MAX_HTTP_CONNECTIONS: usize = 256;
pub const MAX_LOGIN_BYTES: usize = 4096;
pub const LOGIN_TIME: Duration = Duration::from_secs(10);
/// A client with this much still to read is not read from.
pub const MAX_UNSENT_BYTES: usize = 4 << 20;
/// How long a query or a new subscription waits for a process that it needs. It covers a pod's restart, and then
/// the 30 seconds for which a cluster's DNS usually keeps the old address.
pub const PEER_WAIT: Duration = Duration::from_secs(45);

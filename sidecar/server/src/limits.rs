//! The bounds on what clients can ask of a role. `docs/guarantees.md` states them for users.

use std::time::Duration;

/// As sent, and once decompressed.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// Those of other roles do not count, once they have logged in.
pub const MAX_CONNECTIONS: usize = 4096;
/// Beyond that, this many may try to log in as roles, so that clients cannot cut a process off from its stack.
pub const SPARE_CONNECTIONS: usize = 256;
pub const SPARE_LOGIN_TIME: Duration = Duration::from_secs(1);
pub const MAX_HTTP_CONNECTIONS: usize = 256;
/// A request's line and headers.
pub const MAX_HTTP_HEAD_BYTES: usize = 64 << 10;
pub const MAX_LOGIN_BYTES: usize = 4096;
pub const LOGIN_TIME: Duration = Duration::from_secs(10);
/// A client with this much still to read is not read from.
pub const MAX_UNSENT_BYTES: usize = 4 << 20;
/// How long a query or a new subscription waits for a process that it needs. It covers a pod's restart, and then
/// the 30 seconds for which a cluster's DNS usually keeps the old address.
pub const PEER_WAIT: Duration = Duration::from_secs(45);

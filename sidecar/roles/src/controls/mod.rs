//! An operator's controls. The gateway's `calls` become `order`s, which it sends to the processes concerned in the
//! user's name. Each process checks the user's rights itself, and logs what it does for whom.

mod attach;
mod calls;
mod log_level;
mod order;
mod retry;

use std::fmt::{self, Display};
use std::net::IpAddr;

pub use attach::relay;
pub use calls::{Controls, NAMES};
pub use log_level::log_filter;
pub use order::take_orders;
pub use retry::rest_between_rolls;
use tickstack_server::User;
use tickstack_spec::Permission;

/// The target of the lines that say who did what. No log level hides them.
const AUDIT: &str = "audit";

/// Whoever asks.
#[derive(Clone, Copy)]
pub struct Operator<'a> {
    pub user: &'a User,
    pub address: IpAddr,
}

impl Operator<'_> {
    fn did(self, deed: impl Display) {
        tracing::info!(target: AUDIT, "{self} {deed}");
    }

    /// `deed` follows "to".
    fn require_admin(self, deed: &str) -> Result<(), String> {
        self.user.require(Permission::Admin).map_err(|refusal| {
            tracing::warn!(target: AUDIT, "{self} was refused leave to {deed}");
            format!("{refusal}, which is needed to {deed}")
        })
    }
}

impl Display for Operator<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "user {:?} at {}", self.user.name.to_string(), self.address)
    }
}

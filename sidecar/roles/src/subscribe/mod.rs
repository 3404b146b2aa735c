//! `.u.sub` and the rest of a tickerplant's q, on both the router and the tickerplants.

mod host;
mod subscription;

pub use host::{Action, Desk, TickHost, View};
pub use subscription::{Source, Subscription};

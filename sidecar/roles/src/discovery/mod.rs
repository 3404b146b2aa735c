//! Discovery: the registry, each role's registration with it, the table made from it, and TorQ's protocol.

mod address;
mod client;
mod registrants;
mod registry;
mod services;
mod session;
mod table;
mod traffic;
mod tunnel;

pub use client::{list, servers, stay_registered, trouble_of};
pub use registry::serve;
pub use table::{health, processes_table, stage};
pub use traffic::{busiest, busiest_table, keep_measuring, rates_table, statuses, traffic_by_shard};

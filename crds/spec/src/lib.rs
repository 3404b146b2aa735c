//! The manifest, and the decisions made from it.
//!
//! [`Manifest::read`] and [`Spec::read`] turn what a user wrote into a checked [`Spec`]. From that, [`secrets`] and
//! [`next_step`] decide what runs, and [`to_replace`] and [`roles_to_stop`] when it restarts. They do no I/O, so the
//! operator and `tickstack up` share them.

mod bare;
mod calendar;
mod config;
mod credentials;
mod format_version;
mod history;
mod limits;
mod logins;
mod manifest;
mod memory_cap;
mod names;
mod node;
mod plan;
mod problem;
mod programs;
mod queries;
mod report;
mod reshard;
mod restarts;
mod role;
mod role_spec;
mod rollout;
mod scripts;
mod secrets;
mod servers;
mod settings;
mod shape;
mod shard_map;
mod sharding;
mod slots;
mod spec;
mod table;
mod units;
mod validate;
mod writedown;

pub use calendar::*;
pub use config::*;
pub use credentials::*;
pub use format_version::*;
pub use history::*;
pub use limits::*;
pub use logins::*;
pub use manifest::*;
pub use names::*;
pub use plan::*;
pub use problem::*;
pub use programs::*;
pub use queries::*;
pub use report::*;
pub use reshard::*;
pub use restarts::*;
pub use role::*;
pub use role_spec::*;
pub use rollout::*;
pub use scripts::*;
pub use secrets::*;
pub use servers::*;
pub use settings::*;
pub use shard_map::*;
pub use sharding::*;
pub use slots::*;
pub use spec::*;
pub use table::*;
pub use units::*;
pub use writedown::*;

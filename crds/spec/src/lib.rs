//! The manifest, and the decisions made from it.
//!
//! [`Manifest::read`] and [`Spec::read`] turn what a user wrote into a checked [`Spec`]. From that, [`processes`],
//! [`secrets`] and [`next_step`] decide what runs. They do no I/O, so the operator and `tickstack up` share them.

mod calendar;
mod config;
mod manifest;
mod names;
mod node;
mod plan;
mod problem;
mod queries;
mod role;
mod rollout;
mod shape;
mod shard_map;
mod spec;
mod table;
mod units;
mod validate;
mod writedown;

pub use calendar::*;
pub use config::*;
pub use manifest::*;
pub use names::*;
pub use plan::*;
pub use problem::*;
pub use queries::*;
pub use role::*;
pub use rollout::*;
pub use shard_map::*;
pub use spec::*;
pub use table::*;
pub use units::*;
pub use writedown::*;

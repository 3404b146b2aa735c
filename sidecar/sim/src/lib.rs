//! A seeded simulation of the roles on a pretend network, disk and clock.
//!
//! It runs the real routers, tickerplants, logs and rdbs one small step at a time, in an order that the seed picks.
//! Between steps it kills processes, cuts the power, fails syncs, drops connections, moves clocks, rolls the date and
//! adds a shard. Throughout, it checks that an acknowledged row is stored exactly once.

mod checker;
mod client;
mod disk;
mod router;
mod rows;
mod shard;
mod world;

pub use world::{Options, Summary, Violation, run};

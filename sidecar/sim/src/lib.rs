//! A seeded simulation of the roles on a pretend network, disk and clock.
//!
//! A [`Run`] takes the real routers, tickerplants, rdbs, wdbs, idbs, hdbs, gateway and planner one small step at a
//! time, in an order that the seed picks. A [`Hazard`] may strike between steps, or at any operation on a disk.
//! Throughout, each query must find every acknowledged row exactly once, and a subscriber must get them in order. When
//! the faults stop the stack must catch up by itself, and each shard's history must be a kdb+ database of the logged rows.
//!
//! A [`Script`] drives one shard through the same parts, in an order that a test picks.

mod checker;
mod client;
mod clocks;
mod control;
mod database;
mod disk;
mod gateway;
mod hazard;
mod held;
mod on_disk;
mod outcome;
mod rdb;
mod router;
mod rows;
mod safeguard;
mod scenario;
mod script;
mod settings;
mod shard;
mod spells;
mod stream;
mod subscriber;
mod tickerplant;
mod tree;
mod wdb;
mod world;

pub use disk::{Fault, PretendDisk};
pub use hazard::{HOUSEKEEPING, Hazard};
pub use outcome::{Failure, Paths, Summary, Violation};
pub use rows::schema;
pub use safeguard::Safeguard;
pub use script::Script;
pub use settings::Settings;
pub use shard::Mishap;
pub use world::Run;

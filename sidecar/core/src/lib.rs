//! The protocols between roles, as state machines without I/O.
//!
//! Time arrives as an argument, messages arrive and leave as bytes, and the logs lie behind a `Disk` trait. The real
//! roles and the simulation drive the same code.

mod cells;
mod cut;
mod day_rows;
mod freshness;
pub mod gateway;
mod hdb;
mod idb;
pub mod lag;
mod merge;
mod offset;
pub mod partial;
mod rdb;
pub mod reference;
pub mod rejected;
pub mod router;
mod schema;
pub mod selection;
mod spread;
mod subscription;
pub mod tickerplant;
pub mod traffic;
pub mod wdb;
pub mod wire;

pub use cut::{ALL_DATES, Cut, Scope, Wait};
pub use day_rows::LoadError;
pub use hdb::Hdb;
pub use idb::Idb;
pub use merge::Merge;
pub use offset::{Offset, Place, Runs};
pub use rdb::{Part, Rdb, RdbError, Snapshot};
pub use schema::{Column, Schema, TableSchema};
pub use spread::Spread;
pub use subscription::{Filter, Pusher, Syms, Wanted};
pub use tickstack_store::Position;

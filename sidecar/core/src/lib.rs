//! The protocols between roles, as state machines without I/O.
//!
//! Time arrives as an argument, messages arrive and leave as bytes, and the logs lie behind a `Disk` trait. The real
//! roles and the simulation drive the same code.

mod cells;
mod merge;
mod offset;
mod rdb;
pub mod router;
mod schema;
mod subscription;
pub mod tickerplant;
pub mod wire;

pub use merge::Merge;
pub use offset::{Offset, Runs};
pub use rdb::{Part, Rdb, RdbError, Snapshot, Wait};
pub use schema::{Column, Schema, TableSchema};
pub use subscription::{Filter, Syms, Wanted};
pub use tickstack_store::Position;

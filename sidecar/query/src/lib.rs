//! Splits a query over shards and combines the answers.
//!
//! On the gateway, [`Stored`] stands for a whole table. `plan` decides how much of a query can be shown to give the
//! same answer when it is worked out in parts, and sends that down as a `request`. Each [`Shard`] answers from its
//! parts, and the gateway puts the pieces together in `gather` and `summary`. Whatever is left runs there as it would
//! on any table in memory.

mod explain;
mod fold;
mod gather;
pub mod mounted;
mod piece;
mod plan;
mod request;
mod row_order;
mod shard;
mod shards;
mod stored;
mod summary;

pub use explain::{EXPLAIN, Steps};
pub use shard::{CHUNK_ROWS, Index, Part, Shard};
pub use shards::{Question, Shards};
pub use stored::{Reach, Stored};
pub use tickstack_store::archive::Room;

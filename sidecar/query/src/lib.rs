//! Splits a query over shards and combines the answers.

mod gather;
mod request;
mod shard;
mod stored;

pub use shard::{Part, Shard};
pub use stored::{Shards, Stored};

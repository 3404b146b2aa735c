//! A shard's logs and its [`archive`], over traits that stand for disks.

pub mod archive;
mod chunk;
mod day;
mod disk;
mod error;
mod journal;
mod logs;
pub mod mounted;
mod open_date;
mod pause;
mod reader;
pub mod repair;
mod reserve;
mod time_spans;

pub use chunk::{Chunk, Position};
pub use day::log_name;
pub use disk::{Directory, Disk, File};
pub use error::StoreError;
pub use journal::{Bookmark, Journal, Recovered, SyncJob};
pub use logs::Deletion;
pub use pause::Pause;
pub use reader::{JournalReader, Read};
pub use reserve::Reserve;
pub use time_spans::{TimeFiles, TimeSpans};

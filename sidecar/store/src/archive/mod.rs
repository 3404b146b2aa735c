//! A shard's written-down rows: segments for the dates that are not yet merged, and a kdb+ database for the rest.
//!
//! The `catalogue` says which files count. A [`Writer`] syncs files and only then commits them to it, so a [`Reader`],
//! and the writer after a crash, ignore whatever else they find.

mod backfill;
mod catalogue;
mod change;
mod change_log;
mod columns;
mod copy;
mod generations;
mod holdings;
mod merge;
mod partition;
mod paths;
mod pieces;
mod reader;
mod room;
mod segment;
mod sequence;
mod stretch;
mod symbols;
mod table_files;
mod view;
mod volume;
mod walk;
mod writer;

pub use catalogue::{Catalogue, Day, Segment, Stage, Summary};
pub use change::{Content, Rewrite};
pub use change_log::{ChangeLog, Entry};
pub use generations::Change;
pub use holdings::{Holdings, Replaced};
pub use partition::Partition;
pub use paths::{HISTORY, SEGMENTS, segment as segment_path};
pub use pieces::Pieces;
pub use reader::{Reader, Snapshot};
pub use room::Room;
pub use segment::Rows;
use tickstack_kdb::file::Shape;
use tickstack_kdb::{Kind, Symbol, Table, Value};
pub(crate) use view::joined_spans;
pub use view::{Choice, View};
pub use volume::{Folder, Pinned, Stamp, Volume};
pub use writer::Writer;

/// A table as the manifest has it.
#[derive(Clone, Debug)]
pub struct Layout {
    pub name: Symbol,
    /// Starts with `time` and `sym`. Its columns of lists are flat, which gives them a type.
    pub empty: Table,
    /// Whether its rows outlast their date.
    pub persist: bool,
}

const TIME: usize = 0;
const SYM: usize = 1;

/// How a column like this one is stored.
fn shape_of(column: &Value) -> Shape {
    match column {
        Value::Vector(vector) if vector.kind() == Kind::Symbol => Shape::Enumerated,
        Value::Vector(vector) => Shape::Plain(vector.kind()),
        Value::List(list) => Shape::Nested(list.as_flat().map_or(Kind::Char, |(items, _)| items.kind())),
        _ => unreachable!("columns are lists"),
    }
}

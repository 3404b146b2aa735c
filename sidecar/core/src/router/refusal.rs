//! Why a batch, or the closing of a date, is refused.

use tickstack_kdb::ipc::DecodeError;
use tickstack_kdb::{Date, Symbol};

/// The text starts with the word that q would signal.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{table}: no such table; the tables are {known}")]
    UnknownTable { table: Symbol, known: String },
    #[error("access: this user may not publish to {0}")]
    Access(Symbol),
    #[error("type: table {table}, column {column}: expected {expected}, found {found}")]
    Type { table: Symbol, column: Symbol, expected: String, found: String },
    #[error("type: table {table}: expected a row, a list of columns or a table, found {found}")]
    Data { table: Symbol, found: String },
    #[error("length: table {table}, column {column}: expected {expected} rows as in column {first}, found {found}")]
    Ragged { table: Symbol, column: Symbol, first: Symbol, expected: usize, found: usize },
    #[error("length: table {table}, column {column} is missing: expected the columns {expected}, found {found}")]
    Missing { table: Symbol, column: Symbol, expected: String, found: String },
    #[error("length: table {table}: expected the columns {expected}, found {found} columns")]
    TooWide { table: Symbol, expected: String, found: usize },
    #[error("mismatch: table {table}, column {column} {problem}: expected the columns {expected}")]
    Mismatch { table: Symbol, column: Symbol, problem: &'static str, expected: String },
    #[error("limit: table {table}: {rows} rows would take more than {limit} bytes; send smaller batches")]
    TooLarge { table: Symbol, rows: usize, limit: usize },
    #[error(
        "limit: table {table}, column {column}: {symbol:?} would make more than {limit} distinct symbols on one date. \
         Put values that seldom repeat, such as order ids, in a string or guid column; or raise spec.limits.distinctSymbols"
    )]
    TooManySymbols { table: Symbol, column: Symbol, symbol: Symbol, limit: usize },
    #[error(
        "limit: table {table}, column {column}: a symbol of {bytes} bytes is over the limit of {limit}; put text in a string column"
    )]
    LongSymbol { table: Symbol, column: Symbol, bytes: usize, limit: usize },
    #[error("limit: a connection may publish as at most {0} producers")]
    TooManyProducers(usize),
    #[error("rank: expected {usage}, found {found} arguments")]
    Rank { usage: &'static str, found: usize },
    #[error("type: {0}")]
    Argument(&'static str),
    #[error("fenced: a newer connection publishes as {0}; rows sent here under that name may not have been stored")]
    Fenced(Symbol),
    #[error("sequence: batch {0} was refused and later ones have been stored since; send it under a new number")]
    Overtaken(i64),
    #[error("domain: {date} cannot be closed, because it has not been opened: the open date is {open}")]
    NotYetOpen { date: Date, open: Date },
    #[error("badmsg: {0}")]
    Decode(#[from] DecodeError),
}

impl Refusal {
    /// Those that a batch can be refused for.
    pub const REASONS: [&str; 8] = ["table", "access", "type", "shape", "limit", "symbols", "producer", "bytes"];

    /// One of a fixed set, for metrics.
    pub fn reason(&self) -> &'static str {
        match self {
            Refusal::UnknownTable { .. } => "table",
            Refusal::Access(_) => "access",
            Refusal::Type { .. } | Refusal::Data { .. } | Refusal::Argument(_) | Refusal::Rank { .. } => "type",
            Refusal::Ragged { .. } | Refusal::Missing { .. } | Refusal::TooWide { .. } | Refusal::Mismatch { .. } => {
                "shape"
            }
            Refusal::TooLarge { .. } | Refusal::TooManyProducers(_) => "limit",
            Refusal::TooManySymbols { .. } | Refusal::LongSymbol { .. } => "symbols",
            Refusal::Fenced(_) | Refusal::Overtaken(_) => "producer",
            Refusal::NotYetOpen { .. } => "date",
            Refusal::Decode(_) => "bytes",
        }
    }
}

//! What a run comes to.

use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq)]
pub enum Violation {
    /// A row is missing.
    Lost(i64),
    Repeated(i64),
    /// A row is in an answer although it lies after the query's end, or in another date or table.
    Stray(i64),
    OutOfOrder(i64),
    Altered,
    /// Two reads under the same ends gave a row different places.
    ReadsDiffer(i64),
    /// The volume is not what kdb+, or the next roll, should find.
    Untidy(String),
    Stuck,
    /// A role reported an error that no injected fault explains.
    Failed(String),
}

impl<E: std::error::Error> From<E> for Violation {
    fn from(error: E) -> Self {
        Violation::Failed(error.to_string())
    }
}

/// What a run went through, so that a test can tell that the faults bit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub acknowledged_rows: usize,
    pub reads: u64,
    pub paths: Paths,
}

/// The names of the rare things that have happened.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Paths(pub BTreeSet<String>);

impl Paths {
    pub(crate) fn note(&mut self, path: impl Into<String>) {
        self.0.insert(path.into());
    }

    pub(crate) fn note_if(&mut self, has_happened: bool, path: &str) {
        if has_happened {
            self.note(path);
        }
    }
}

//! What a run comes to.

use std::collections::BTreeMap;
use std::fmt;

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
    /// This never came, although nothing that it needs was going wrong.
    Stuck(&'static str),
    /// A role reported an error that no injected fault explains.
    Failed(String),
}

impl<E: std::error::Error> From<E> for Violation {
    fn from(error: E) -> Self {
        Violation::Failed(error.to_string())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub seed: u64,
    pub step: u64,
    pub violation: Violation,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}, step {}: {:?}", self.seed, self.step, self.violation)
    }
}

/// What a run went through, so that a test can tell that the faults bit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub steps: u64,
    pub acknowledged_rows: usize,
    pub reads: u64,
    pub paths: Paths,
    /// Of every byte written to each disk, in order.
    pub checksums: Vec<u32>,
}

/// How often each fault, and each rare thing, has happened.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Paths(pub BTreeMap<String, u64>);

impl Paths {
    pub(crate) fn note(&mut self, path: impl AsRef<str>) {
        match self.0.get_mut(path.as_ref()) {
            Some(count) => *count += 1,
            None => _ = self.0.insert(path.as_ref().into(), 1),
        }
    }

    pub(crate) fn note_if(&mut self, has_happened: bool, path: &str) {
        if has_happened {
            self.note(path);
        }
    }

    pub fn add(&mut self, other: &Paths) {
        other.0.iter().for_each(|(path, count)| *self.0.entry(path.clone()).or_default() += count);
    }
}

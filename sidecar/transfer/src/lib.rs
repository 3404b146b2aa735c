//! Moves history into and out of a stack. It uses only the q calls that any admin can make, so it works from any machine
//! and for any number of shards.

pub mod backup;
mod disk;
pub mod export;
mod pages;
mod remote;
mod replace;
mod stack;
pub mod udfs;

pub use remote::{CallError, Remote, VERBATIM};
pub use replace::{Held, Load, held, replace};
pub use stack::Stack;

/// Is told how far the work has got.
pub trait Watcher {
    fn say(&mut self, line: String);

    /// A step is one date of one table, or a reference table.
    fn begin_step(&mut self, _done: usize, _total: usize, _what: &str) {}
}

/// Takes the lines alone.
impl<F: FnMut(String)> Watcher for F {
    fn say(&mut self, line: String) {
        self(line);
    }
}

pub type Progress<'a> = &'a mut dyn Watcher;

//! A parser and evaluator for the pure part of q.
#![allow(dead_code)]

pub mod budget;
mod error;
mod host;

pub use budget::{Budget, Cancel, Limits, STACK_BYTES};
pub use error::{Error, Result, fail};
pub use host::{Host, NoHost};
use tickstack_kdb::Value;

#[derive(Default)]
pub struct Session {}
impl Session {
    pub fn run(&mut self, _: &Value, _: &dyn Host, _: &Limits, _: &Cancel) -> Result<Value> {
        fail("nyi")
    }
}
pub struct Query {}
pub struct Evaluator<'a>(&'a ());
impl Evaluator<'_> {
    pub fn select(&mut self, _: &Value, _: &Query) -> Result<Value> {
        fail("nyi")
    }
}
mod kernel {
    pub mod table {
        pub fn enkey(_: usize, _: &tickstack_kdb::Table) -> crate::Result<tickstack_kdb::Value> {
            crate::fail("nyi")
        }
    }
}
pub mod display {
    use tickstack_kdb::{Atom, Value};
    #[derive(Clone, Copy)]
    pub struct Size {
        pub rows: usize,
        pub columns: usize,
    }
    impl Size {
        pub const CONSOLE: Size = Size { rows: 25, columns: 80 };
        pub const UNLIMITED: Size = Size { rows: usize::MAX, columns: usize::MAX };
    }
    pub fn console(value: &Value, _: Size) -> String {
        format!("{value:?}\n")
    }
    pub fn line(value: &Value) -> String {
        format!("{value:?}")
    }
    pub fn atom(atom: &Atom) -> String {
        format!("{atom:?}")
    }
}

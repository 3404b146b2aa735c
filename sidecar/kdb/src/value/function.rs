//! Functions as IPC carries them. Running them is the evaluator's job.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::{Symbol, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Function {
    Lambda(Arc<Lambda>),
    /// A primitive by its number. 0 is `::`, and 255 an argument left out of a projection.
    Unary(u8),
    Binary(u8),
    Iterator(u8),
    /// The function, then its arguments.
    Projection(Arc<[Value]>),
    Composition(Arc<[Value]>),
    Derived(Adverb, Arc<Value>),
}

impl Function {
    pub fn type_code(&self) -> i8 {
        match self {
            Function::Lambda(_) => 100,
            Function::Unary(_) => 101,
            Function::Binary(_) => 102,
            Function::Iterator(_) => 103,
            Function::Projection(_) => 104,
            Function::Composition(_) => 105,
            Function::Derived(adverb, _) => *adverb as i8,
        }
    }
}

/// The discriminant is the type number of the function it derives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Adverb {
    Each = 106,
    Over = 107,
    Scan = 108,
    Prior = 109,
    EachRight = 110,
    EachLeft = 111,
}

impl Adverb {
    /// In the order of their numbers as [`Function::Iterator`].
    pub const ALL: [Adverb; 6] =
        [Adverb::Each, Adverb::Over, Adverb::Scan, Adverb::Prior, Adverb::EachRight, Adverb::EachLeft];
}

pub struct Lambda {
    /// The namespace it was defined in, without the dot; empty for the root.
    pub context: Symbol,
    pub source: Vec<u8>,
    /// Where an evaluator keeps what it parsed from `source`.
    pub compiled: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Lambda {
    pub fn new(context: Symbol, source: Vec<u8>) -> Lambda {
        Lambda { context, source, compiled: OnceLock::new() }
    }
}

impl PartialEq for Lambda {
    fn eq(&self, other: &Self) -> bool {
        self.context == other.context && self.source == other.source
    }
}

impl fmt::Debug for Lambda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.source.escape_ascii())
    }
}

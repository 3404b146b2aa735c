//! Pure functions from values to values. They know nothing of names or syntax, and keep to the thread's budget.

pub mod aggregate;
pub mod amend;
pub mod arithmetic;
pub mod atomic;
pub mod cast;
pub mod compare;
pub mod delimited;
pub mod group;
pub mod join;
pub mod json;
pub mod list;
pub mod math;
pub mod matrix;
pub mod num;
pub mod random;
pub mod running;
pub mod search;
pub mod simd;
pub mod sort;
pub mod split;
pub mod table;
pub mod take;
pub mod temporal;
pub mod text;
pub mod tok;

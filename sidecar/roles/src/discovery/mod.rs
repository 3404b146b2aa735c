//! Discovery: the registry, each role's registration with it, and the table made from it.

mod client;
mod registry;
mod table;

pub use client::{stay_registered, trouble_of};
pub use registry::serve;
pub use table::processes_table;

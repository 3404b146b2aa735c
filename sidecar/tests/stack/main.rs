//! Whole stacks of real processes, started by `tickstack up` and driven over kdb+ IPC.

mod by_hand;
mod closing;
mod common_queries;
mod crashes;
mod days;
mod harness;
mod limits;
mod live_schema;
mod operating;
mod permissions;
mod publishing;
mod subscribing;

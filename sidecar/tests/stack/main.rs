//! Whole stacks of real processes, started by `tickstack up` and driven over kdb+ IPC.

mod common_queries;
mod crashes;
mod days;
mod harness;
mod limits;
mod operating;
mod permissions;
mod publishing;
mod subscribing;

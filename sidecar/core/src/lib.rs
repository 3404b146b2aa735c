//! The protocols between roles, as state machines without I/O.

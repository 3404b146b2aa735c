//! Runs a sharded kdb+ tick system from one manifest.

fn main() {}

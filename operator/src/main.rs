//! Runs TickStack resources on Kubernetes.

fn main() {}

//! The manifest, and the decisions made from it.

//! The TickStack custom resource.

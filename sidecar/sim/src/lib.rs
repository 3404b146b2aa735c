//! A seeded simulation of the roles on a pretend network, disk and clock.

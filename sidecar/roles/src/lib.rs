//! The roles: thin drivers for sockets, disks and clocks.

//! kdb+ values, IPC bytes and file formats.

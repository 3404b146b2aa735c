//! SIGINT and SIGTERM, which both ask for a clean stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Catches the signals from this call on, and ends at the first. Must be called within a runtime.
pub fn stop_requested() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

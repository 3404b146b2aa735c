//! Spares an rdb a wake-up for each of many small messages, which would take the processor from subscribers.

use std::time::Duration;

use tickstack_store::Position;
use tokio::sync::watch;

use super::Shared;

/// The runtime's timer may add as much again.
const REST: Duration = Duration::from_millis(1);
/// An event of this size is worth a wake-up of its own.
const LARGE_BYTES: usize = 16 << 10;

pub(super) struct Pace {
    end_is_wanted: watch::Receiver<()>,
}

impl Pace {
    pub fn new(shared: &Shared) -> Pace {
        Pace { end_is_wanted: shared.end_is_wanted.subscribe() }
    }

    /// Lets rows gather after a small event that left the rdb `at` the log's end. A query cuts that short.
    pub async fn rest_after(&mut self, sent_bytes: usize, shared: &Shared, at: Position) {
        // Any query so far has an end no later than this one.
        self.end_is_wanted.mark_unchanged();
        if sent_bytes < LARGE_BYTES && at >= shared.end.borrow().offset.position {
            _ = tokio::time::timeout(REST, self.end_is_wanted.changed()).await;
        }
    }
}

//! Has the wdb try a failed step of end of day now, and learns how that went.

use std::sync::LazyLock;
use std::thread::Thread;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// A merge can take far longer, and then goes on unwatched.
pub const WATCH_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
struct Roller {
    thread: Option<Thread>,
    rests: u64,
    is_resting: bool,
    /// As of its last rest.
    failure: Option<String>,
}

static ROLLER: LazyLock<watch::Sender<Roller>> = LazyLock::new(watch::Sender::default);

/// For the wdb's thread, when no step is left but any that failed. A retry cuts the pause short.
pub fn rest_between_rolls(pause: Duration, failure: Option<String>) {
    ROLLER.send_modify(|roller| {
        *roller = Roller { thread: Some(std::thread::current()), rests: roller.rests + 1, is_resting: true, failure };
    });
    std::thread::park_timeout(pause);
    ROLLER.send_modify(|roller| roller.is_resting = false);
}

/// The outcome in a word, and the failure that is being retried or has come of it.
pub async fn now() -> (&'static str, String) {
    let mut roller = ROLLER.subscribe();
    let Roller { thread: Some(thread), rests, is_resting, failure: Some(failure) } = roller.borrow().clone() else {
        return ("nothing to retry", String::new());
    };
    thread.unpark();
    // An attempt that is under way may have begun before the cause was put right, so only its success counts.
    let own_attempt = rests + if is_resting { 1 } else { 2 };
    let ended = roller.wait_for(|roller| roller.rests >= own_attempt || roller.failure.is_none());
    match timeout(WATCH_TIME, async { Some(ended.await.ok()?.failure.clone()) }).await {
        Ok(Some(None)) => ("succeeded", String::new()),
        Ok(Some(Some(again))) => ("failed", again),
        _ => ("running", failure),
    }
}

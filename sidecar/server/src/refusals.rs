//! Counting and logging what the limits refuse.

use std::fmt::Display;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use prometheus::{IntCounterVec, Opts, Registry};

/// So that a flood of refusals does not become a flood of lines.
const LOG_EVERY: Duration = Duration::from_secs(1);
/// In the order of [`Limit`].
const LABELS: [&str; 9] = [
    "message_size",
    "nesting",
    "decoded_size",
    "connections",
    "login_size",
    "login_time",
    "http_connections",
    "http_head",
    "http_body",
];

/// A process runs one role.
static REFUSALS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let options = Opts::new("refusals_total", "Connections and messages refused at a limit");
    IntCounterVec::new(options, &["limit"]).expect("the names are valid")
});
static LOGGED_AT: Mutex<[Option<Instant>; LABELS.len()]> = Mutex::new([None; LABELS.len()]);

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    /// As sent, or decompressed.
    MessageSize,
    Nesting,
    DecodedSize,
    Connections,
    LoginSize,
    LoginTime,
    HttpConnections,
    HttpHead,
    HttpBody,
}

impl Limit {
    /// Records that it has refused something.
    #[cold]
    pub fn note(self, sender: impl Display, reason: impl Display) {
        REFUSALS.with_label_values(&[LABELS[self as usize]]).inc();
        let logged_at = &mut LOGGED_AT.lock().expect("never poisoned")[self as usize];
        if logged_at.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
            *logged_at = Some(Instant::now());
            tracing::warn!("refused {sender}: {reason}");
        }
    }

    /// An error that ends a connection, and is noted when it does.
    pub(crate) fn passed(self, reason: String) -> anyhow::Error {
        Passed { limit: self, reason }.into()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct Passed {
    pub limit: Limit,
    reason: String,
}

/// Each starts at zero, so that its first refusal shows as a rise.
pub(crate) fn register(metrics: &Registry) -> prometheus::Result<()> {
    LABELS.iter().for_each(|label| _ = REFUSALS.with_label_values(&[label]));
    metrics.register(Box::new(REFUSALS.clone()))
}

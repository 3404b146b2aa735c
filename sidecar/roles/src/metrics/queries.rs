//! The times and outcomes of clients' requests.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use prometheus::{Histogram, HistogramOpts, IntCounterVec, Opts, exponential_buckets};
use tickstack_server::Node;

/// By the word that an error starts with. Any other is the query's own, since users can signal what they like.
const CAUSES: [&str; 5] = ["access", "limit", "stop", "unavailable", "wsfull"];
const OWN_ERROR: &str = "query";

/// A process runs one role, so it has one of these.
static METRICS: OnceLock<(Histogram, IntCounterVec)> = OnceLock::new();

pub fn count_queries(node: &Node) -> Result<()> {
    let times = HistogramOpts::new("query_seconds", "Time to evaluate a client's request");
    let times = node.register(Histogram::with_opts(times.buckets(exponential_buckets(2.5e-4, 2.0, 19)?)))?;
    let errors =
        node.register(IntCounterVec::new(Opts::new("query_errors_total", "Requests that failed"), &["cause"]))?;
    // A counter that first shows as 1 has no increase.
    CAUSES.into_iter().chain([OWN_ERROR]).for_each(|cause| _ = errors.with_label_values(&[cause]));
    METRICS.get_or_init(|| (times, errors));
    Ok(())
}

pub fn note_query(took: Duration, error: Option<&impl ToString>) {
    let Some((times, errors)) = METRICS.get() else { return };
    times.observe(took.as_secs_f64());
    if let Some(text) = error.map(ToString::to_string) {
        let cause = CAUSES.into_iter().find(|&cause| text.split(':').next() == Some(cause));
        errors.with_label_values(&[cause.unwrap_or(OWN_ERROR)]).inc();
    }
}

//! What Prometheus is told, beyond each role's own counts. `docs/monitoring.md` lists it all.

mod process;
mod queries;
mod readers;
pub mod transit;

pub use process::describe_process;
use prometheus::{Gauge, GaugeVec, Opts};
pub use queries::{count_queries, note_query};
pub use readers::{Places, watch_followers, watch_subscribers};
use tickstack_server::Node;

/// A gauge that is read at each scrape, and has no series while `read` gives nothing.
pub fn gauge(
    node: &Node,
    name: &str,
    help: &str,
    read: impl Fn() -> Option<f64> + Send + Sync + 'static,
) -> anyhow::Result<()> {
    gauges(node, name, help, [], move || Vec::from_iter(read().map(|value| ([], value))))
}

/// The same with labels. A series goes when `read` no longer gives it.
pub fn gauges<const LABELS: usize>(
    node: &Node,
    name: &str,
    help: &str,
    labels: [&str; LABELS],
    read: impl Fn() -> Vec<([String; LABELS], f64)> + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let series = node.register(GaugeVec::new(Opts::new(name, help), &labels))?;
    node.before_each_scrape(move || {
        series.reset();
        read().into_iter().for_each(|(labels, value)| Gauge::set(&series.with_label_values(&labels), value));
    });
    Ok(())
}

pub fn flag(is_so: bool) -> Option<f64> {
    Some(u8::from(is_so).into())
}

pub fn seconds(nanos: i64) -> f64 {
    nanos.max(0) as f64 / 1e9
}

//! What a running role knows of itself and its stack.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use prometheus::Registry;
use prometheus::core::Collector;
use tickstack_kdb::Date;
use tickstack_spec::{MAX_SHARDS, Report, Standing};
use tokio::sync::watch;

use crate::accept::Connections;
use crate::{Clock, Settings};

/// Keeps a report well within what the operator and `tickstack up` read of it.
const MAX_TROUBLE_CHARS: usize = 2000;

/// How far a role has got, for `tickstack status`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// A date, and a count of its log's messages.
    pub position: Option<(Date, u64)>,
    pub rows: Option<u64>,
}

pub struct Node {
    settings: watch::Sender<Arc<Settings>>,
    progress: watch::Sender<Progress>,
    waiting_for: watch::Sender<Option<String>>,
    /// By source.
    faults: watch::Sender<BTreeMap<String, String>>,
    activity: watch::Sender<Option<String>>,
    standing: watch::Sender<Standing>,
    /// For each number of shards, how many requests in progress began with that many.
    requests: [AtomicUsize; MAX_SHARDS as usize + 1],
    stopping: watch::Sender<bool>,
    pub(crate) connections: Connections,
    metrics: Registry,
    before_scrape: Mutex<Vec<Box<dyn Fn() + Send>>>,
}

/// The shards as one request sees them. While it lives, none of them stops a role to retire.
pub struct ShardsInUse {
    node: Arc<Node>,
    pub settings: Arc<Settings>,
}

impl Drop for ShardsInUse {
    fn drop(&mut self) {
        self.node.requests[self.settings.config.shards as usize].fetch_sub(1, Ordering::SeqCst);
    }
}

impl Node {
    pub fn new(settings: Settings) -> Result<Arc<Node>> {
        let metrics = Registry::new_custom(Some("tickstack".into()), None)?;
        crate::refusals::register(&metrics)?;
        Ok(Arc::new(Node {
            settings: watch::Sender::new(Arc::new(settings)),
            progress: watch::Sender::default(),
            waiting_for: watch::Sender::new(Some("start-up".into())),
            faults: watch::Sender::default(),
            activity: watch::Sender::default(),
            standing: watch::Sender::default(),
            requests: std::array::from_fn(|_| AtomicUsize::new(0)),
            stopping: watch::Sender::new(false),
            connections: Connections::new(&metrics)?,
            metrics,
            before_scrape: Mutex::default(),
        }))
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    /// By the calendar as it is now.
    pub fn clock(&self) -> Arc<Clock> {
        self.settings.borrow().clock.clone()
    }

    pub fn use_shards(self: &Arc<Node>) -> ShardsInUse {
        // The borrow keeps new settings out until the request is counted, so no report shows them without it.
        let settings = self.settings.borrow();
        self.requests[settings.config.shards as usize].fetch_add(1, Ordering::SeqCst);
        ShardsInUse { node: self.clone(), settings: settings.clone() }
    }

    pub fn change_standing(&self, change: impl FnOnce(&mut Standing)) {
        self.standing.send_modify(change);
    }

    pub fn watch_settings(&self) -> watch::Receiver<Arc<Settings>> {
        self.settings.subscribe()
    }

    pub fn apply(&self, settings: Settings) {
        self.settings.send_replace(Arc::new(settings));
    }

    /// The connections that an admin may end.
    pub fn lines(&self) -> &crate::Lines {
        &self.connections.lines
    }

    pub fn progress(&self) -> Progress {
        *self.progress.borrow()
    }

    pub fn set_progress(&self, progress: Progress) {
        self.progress.send_replace(progress);
    }

    /// `None` makes the role ready.
    pub fn set_waiting_for(&self, need: Option<String>) {
        self.waiting_for.send_if_modified(|current| {
            let changed = *current != need;
            match &need {
                Some(need) if changed => tracing::debug!("waiting for {need}"),
                None if changed => tracing::info!("ready"),
                _ => {}
            }
            *current = need;
            changed
        });
    }

    /// Says what is wrong, such as an unreadable partition, without making the role unready. Logs each change.
    pub fn set_trouble(&self, trouble: Option<String>) {
        self.set_fault("", trouble);
    }

    /// The same for one of several sources of trouble, none of which clears another's.
    pub fn set_fault(&self, source: &str, fault: Option<String>) {
        let fault: Option<String> = fault.map(|text| text.chars().take(MAX_TROUBLE_CHARS).collect());
        self.faults.send_modify(|faults| match fault {
            Some(fault) if faults.get(source) == Some(&fault) => {}
            Some(fault) => {
                tracing::warn!("{fault}");
                faults.insert(source.into(), fault);
            }
            None => {
                if faults.remove(source).is_some() && faults.is_empty() {
                    tracing::info!("no longer degraded");
                }
            }
        });
    }

    fn trouble(&self) -> Option<String> {
        let joined = Vec::from_iter(self.faults.borrow().values().map(String::as_str)).join("; ");
        (!joined.is_empty()).then(|| joined.chars().take(MAX_TROUBLE_CHARS).collect())
    }

    pub fn activity(&self) -> Option<String> {
        self.activity.borrow().clone()
    }

    /// Says what long task is under way, such as a step of end of day.
    pub fn set_activity(&self, activity: Option<String>) {
        self.activity.send_replace(activity);
    }

    pub fn is_ready(&self) -> bool {
        self.waiting_for.borrow().is_none()
    }

    pub async fn ready(&self) {
        _ = self.waiting_for.subscribe().wait_for(Option::is_none).await;
    }

    pub fn report(&self) -> Report {
        let settings = self.settings();
        let shards_in_use =
            self.requests.iter().rposition(|count| count.load(Ordering::SeqCst) > 0).unwrap_or(0) as u32;
        Report {
            standing: Standing { shards_in_use, ..self.standing.borrow().clone() },
            name: settings.process.name.clone(),
            waiting_for: if *self.stopping.borrow() {
                Some("a restart".into())
            } else {
                self.waiting_for.borrow().clone()
            },
            trouble: self.trouble(),
            config_revision: settings.config.revision,
            secrets_revision: settings.secrets.revision,
        }
    }

    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    pub async fn stopping(&self) {
        _ = self.stopping.subscribe().wait_for(|&stopping| stopping).await;
    }

    /// For a metric that is cheaper to read when asked than to keep current.
    pub fn before_each_scrape(&self, refresh: impl Fn() + Send + 'static) {
        self.before_scrape.lock().expect("never poisoned").push(Box::new(refresh));
    }

    pub(crate) fn scrape(&self) -> Vec<prometheus::proto::MetricFamily> {
        self.before_scrape.lock().expect("never poisoned").iter().for_each(|refresh| refresh());
        self.metrics.gather()
    }

    /// Adds a metric to `/metrics`, where its name starts with `tickstack_`.
    pub fn register<M: Collector + Clone + 'static>(&self, metric: prometheus::Result<M>) -> Result<M> {
        let metric = metric?;
        self.metrics.register(Box::new(metric.clone()))?;
        Ok(metric)
    }
}

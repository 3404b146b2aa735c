//! The operator's own `/metrics`.

use std::sync::Mutex;

use kube::runtime::reflector::Store;
use prometheus::{Histogram, HistogramOpts, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use tickstack_crds::TickStack;

use crate::names::Names;

pub struct Metrics {
    registry: Registry,
    is_leader: IntGauge,
    pub passes: IntCounterVec,
    pub pass_seconds: Histogram,
    pub changes: IntCounterVec,
    conditions: IntGaugeVec,
    /// The controllers' caches, while it leads.
    stacks: Mutex<Vec<Store<TickStack>>>,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let counter = |name, help, label| IntCounterVec::new(Opts::new(name, help), &[label]);
        let conditions = Opts::new("stack_condition", "1 if the stack's condition is true");
        let metrics = Self {
            registry: Registry::new_custom(Some("tickstack_operator".into()), None)?,
            is_leader: IntGauge::new("leader", "1 while this replica holds the Lease")?,
            passes: counter("reconciles_total", "Passes over a stack", "outcome")?,
            pass_seconds: Histogram::with_opts(HistogramOpts::new("reconcile_seconds", "Time for one pass"))?,
            changes: counter("changes_total", "Objects that were written or deleted", "change")?,
            conditions: IntGaugeVec::new(conditions, &["namespace", "stack", "condition"])?,
            stacks: Mutex::default(),
        };
        metrics.registry.register(Box::new(metrics.is_leader.clone()))?;
        metrics.registry.register(Box::new(metrics.passes.clone()))?;
        metrics.registry.register(Box::new(metrics.pass_seconds.clone()))?;
        metrics.registry.register(Box::new(metrics.changes.clone()))?;
        metrics.registry.register(Box::new(metrics.conditions.clone()))?;
        Ok(metrics)
    }

    pub fn watch(&self, stacks: Vec<Store<TickStack>>) {
        self.is_leader.set((!stacks.is_empty()).into());
        *self.stacks.lock().expect("never poisoned") = stacks;
    }

    pub fn page(&self) -> String {
        // Made afresh, so that a deleted stack leaves no series behind.
        self.conditions.reset();
        for stack in self.stacks.lock().expect("never poisoned").iter().flat_map(Store::state) {
            let Names { stack: name, namespace } = &Names::of(&stack);
            for condition in stack.status.iter().flat_map(|status| &status.conditions) {
                self.conditions
                    .with_label_values(&[namespace, name, &condition.type_])
                    .set((condition.status == "True").into());
            }
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

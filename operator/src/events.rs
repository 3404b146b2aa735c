//! Tells what the operator has done, as Kubernetes Events on the stack.

use k8s_openapi::api::events::v1::Event;
use kube::{Api, Client, Resource, api::PostParams};
use serde_json::json;
use tickstack_crds::{TickStack, TickStackStatus};

use crate::{
    accepted::Accepted,
    apply::Change,
    names::{self, Names},
    observe::is_bound,
    status::{Outcome, condition, summarise},
};

/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Debug, PartialEq)]
pub struct News {
    pub is_warning: bool,
    pub reason: String,
    pub note: String,
}

pub fn news(outcome: &Outcome, status: &TickStackStatus) -> Vec<News> {
    let Outcome { stack, observed, plan, applied, .. } = outcome;
    let mut news = Vec::new();
    let mut tell = |is_warning, reason: &str, note| news.push(News { is_warning, reason: reason.into(), note });
    let has_published = applied.changes.iter().any(|(_, (kind, _))| kind == "ConfigMap");
    if let (Ok(plan), true) = (plan, has_published) {
        let held: Vec<_> = observed.claims.iter().filter(|(_, claim)| is_bound(claim)).map(|(name, _)| name).collect();
        if Accepted::of(stack, observed).is_none() && !held.is_empty() {
            tell(false, "Adopted", format!("took up the rows in the claims {}", summarise(&held)));
        }
        let before = observed.config().and_then(Result::ok);
        before
            .iter()
            .flat_map(|before| plan.config.shard_news(before))
            .for_each(|note| tell(false, "Resharding", note));
    }
    for change in [Change::Created, Change::Updated, Change::Repaired, Change::Deleted, Change::Replaced] {
        // The configuration changes at every step, and those that matter are told above.
        let is_told = |(done, (kind, _)): &&(Change, (String, String))| {
            *done == change && (change, &**kind) != (Change::Updated, "ConfigMap")
        };
        let objects: Vec<_> =
            applied.changes.iter().filter(is_told).map(|(_, (kind, name))| format!("{kind} {name}")).collect();
        if !objects.is_empty() {
            tell(change == Change::Repaired, &format!("{change:?}"), summarise(&objects));
        }
    }
    let reason_before = |kind| Some(&condition(stack.status.as_ref()?, kind)?.reason);
    let changed = |kind| condition(status, kind).filter(|now| reason_before(kind) != Some(&now.reason));
    if let Some(fault) = changed("Degraded").filter(|degraded| degraded.status == "True") {
        tell(true, &fault.reason, fault.message.clone());
    }
    if let Some(rest) = changed("Ready").filter(|ready| matches!(&*ready.reason, "Settled" | "Paused" | "Hibernated")) {
        tell(false, &rest.reason, rest.message.clone());
    }
    news
}

/// An event that cannot be written holds up nothing.
pub async fn publish(client: &Client, stack: &TickStack, instance: &str, news: Vec<News>) {
    let Names { stack: name, namespace } = Names::of(stack);
    let events = Api::<Event>::namespaced(client.clone(), &namespace);
    for News { is_warning, reason, note } in news {
        let event = json!({
            "metadata": {"generateName": format!("{name}-")},
            "eventTime": format!("{:.6}", jiff::Timestamp::now()),
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "action": "Reconcile",
            "note": note[..note.floor_char_boundary(MAX_NOTE_BYTES)],
            "regarding": stack.object_ref(&()),
            "reportingController": names::MANAGER,
            "reportingInstance": instance,
        });
        let event = serde_json::from_value(event).expect("those are an event's fields");
        if let Err(error) = events.create(&PostParams::default(), &event).await {
            tracing::warn!(%error, "cannot write the event {reason}");
        }
    }
}

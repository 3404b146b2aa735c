//! Carries out a plan, by server-side apply.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use crate::{
    names::{self, Names},
    observe::Observed,
    plan::Plan,
};

/// A digest of what was last applied. It shows that a field has been dropped, which comparing fields cannot.
const DIGEST_ANNOTATION: &str = "tickstack.io/applied";
const REVISIONS_ANNOTATION: &str = "tickstack.io/revisions";
/// Of the objects that the plan no longer mentions, these are deleted.
const DISPOSABLE: [&str; 4] = ["StatefulSet", "Service", "NetworkPolicy", "PodDisruptionBudget"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Created,
    Updated,
    /// Somebody's edit was undone.
    Repaired,
    Deleted,
    /// A pod was deleted, to come back with its new template.
    Replaced,
}

#[derive(Clone, Debug, Default)]
pub struct Applied {
    /// Each with the object's kind and name.
    pub changes: Vec<(Change, Key)>,
    pub failures: Vec<String>,
    /// What was observed is out of date, so a later pass must look again.
    pub is_stale: bool,
}

pub async fn apply(client: &Client, names: &Names, plan: &Plan, observed: &Observed) -> Applied {
    let mut writer = Writer { client, names, unclaimed: live_objects(observed), applied: Applied::default() };
    for file in &plan.files {
        if !writer.ensure(file).await {
            return writer.applied;
        }
    }
    // One object that is refused, such as a claim that cannot grow, holds up no other.
    for workload in &plan.workloads {
        writer.ensure(workload).await;
    }
    for ((kind, _), leftover) in std::mem::take(&mut writer.unclaimed) {
        if DISPOSABLE.contains(&&*kind) {
            writer.delete(&leftover, Change::Deleted).await;
        }
    }
    if !writer.applied.is_stale {
        hasten_files(client, names, plan, observed).await;
        for pod in plan.replacement.pods.iter().filter_map(|name| observed.pods.get(name)) {
            writer.delete(&json!(pod), Change::Replaced).await;
        }
    }
    writer.applied
}

/// Whether applying the plan would make or alter anything that the spec decides.
pub fn would_change(plan: &Plan, observed: &Observed) -> bool {
    let live = live_objects(observed);
    plan.files.iter().chain(&plan.workloads).any(|desired| {
        live.get(&key(desired)).is_none_or(|live| match desired["kind"] == "Secret" {
            true => live["data"] != desired["data"],
            false => digest_on(live) != digest_on(&with_digest(desired)),
        })
    })
}

/// Kind and name.
pub type Key = (String, String);

fn key(object: &Value) -> Key {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    (text(&object["kind"]), text(&object["metadata"]["name"]))
}

fn live_objects(observed: &Observed) -> BTreeMap<Key, Value> {
    (observed.config_map.iter().map(|object| json!(object)))
        .chain(observed.secret.iter().map(|object| json!(object)))
        .chain(observed.claims.values().map(|object| json!(object)))
        .chain(observed.services.values().map(|object| json!(object)))
        .chain(observed.stateful_sets.values().map(|object| json!(object)))
        .chain(observed.network_policies.values().map(|object| json!(object)))
        .chain(observed.budgets.values().map(|object| json!(object)))
        .map(|object| (key(&object), object))
        .collect()
}

struct Writer<'a> {
    client: &'a Client,
    names: &'a Names,
    /// Live objects that the plan has not mentioned so far.
    unclaimed: BTreeMap<Key, Value>,
    applied: Applied,
}

impl Writer<'_> {
    /// Returns whether the object is now as desired.
    async fn ensure(&mut self, desired: &Value) -> bool {
        let id = key(desired);
        let outcome = self.bring_up_to_date(&id, with_digest(desired)).await;
        self.note(id, outcome)
    }

    async fn bring_up_to_date(&mut self, id: &Key, mut desired: Value) -> Result<Option<Change>, Failure> {
        let ((kind, name), api) = (id, self.api(&desired));
        let live = match self.unclaimed.remove(id) {
            Some(live) => live,
            None => json!(api.get_opt(name).await?),
        };
        match compare(&desired, &live) {
            Live::Current => return Ok(None),
            Live::Foreign => return Err(Failure::Foreign),
            Live::Stale => {}
        }
        let version = &live["metadata"]["resourceVersion"];
        if matches!(&**kind, "ConfigMap" | "Secret") && !version.is_null() {
            // An operator that has lost its lease unawares must not publish a second file under one revision.
            desired["metadata"]["resourceVersion"] = version.clone();
        }
        let mut applied = api.patch(name, &PatchParams::apply(names::MANAGER).force(), &Patch::Apply(&desired)).await?;
        if !contains(&applied.data["spec"], &desired["spec"]) {
            // An apply leaves the items that others have added to a list, and a merge patch replaces the list.
            applied = api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": desired["spec"]}))).await?;
        }
        // The server respells some values, such as quantities, so an apply may turn out to change nothing.
        Ok((json!(applied.resource_version()) != *version).then(|| match digest_on(&live) {
            _ if live.is_null() => Change::Created,
            Some(digest) if Some(digest) == digest_on(&desired) => Change::Repaired,
            _ => Change::Updated,
        }))
    }

    async fn delete(&mut self, live: &Value, change: Change) {
        let (id, uid) = (key(live), live["metadata"]["uid"].as_str().map(Into::into));
        // Not its successor, which has the same name.
        let only_this = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
        let outcome = self.api(live).delete(&id.1, &only_this).await;
        self.note(id, outcome.map(|_| Some(change)).map_err(Failure::Refused));
    }

    fn note(&mut self, id: Key, outcome: Result<Option<Change>, Failure>) -> bool {
        let ((kind, name), applied) = (&id, &mut self.applied);
        match &outcome {
            Ok(None) => {}
            Ok(Some(change)) => {
                tracing::info!("{change:?} {kind} {name}");
                applied.is_stale = true;
                applied.changes.push((*change, id));
            }
            Err(Failure::Foreign) => {
                applied
                    .failures
                    .push(format!("{kind} {name} exists and is not this stack's; remove it or rename the stack"));
            }
            // It has changed or gone since it was observed.
            Err(Failure::Refused(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {
                applied.is_stale = true
            }
            Err(Failure::Refused(kube::Error::Api(status))) => {
                applied.failures.push(format!("{kind} {name}: {}", status.message));
            }
            Err(Failure::Refused(error)) => applied.failures.push(format!("{kind} {name}: {error}")),
        }
        outcome.is_ok()
    }

    fn api(&self, object: &Value) -> Api<DynamicObject> {
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &key(object).0));
        Api::namespaced_with(self.client.clone(), &self.names.namespace, &resource)
    }
}

enum Failure {
    Foreign,
    Refused(kube::Error),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        Self::Refused(error)
    }
}

/// A kubelet takes up to a minute to refresh mounted files, unless the pod itself changes.
async fn hasten_files(client: &Client, names: &Names, plan: &Plan, observed: &Observed) {
    let pods = Api::<Pod>::namespaced(client.clone(), &names.namespace);
    let revisions = format!("{}.{}", plan.config.revision, plan.secrets_revision);
    let patch = Patch::Merge(json!({"metadata": {"annotations": {REVISIONS_ANNOTATION: revisions}}}));
    for (name, pod) in &observed.pods {
        if pod.annotations().get(REVISIONS_ANNOTATION) != Some(&revisions)
            && let Err(error) = pods.patch(name, &PatchParams::default(), &patch).await
        {
            tracing::debug!(pod = name, %error, "its files will arrive at the kubelet's own pace");
        }
    }
}

fn with_digest(desired: &Value) -> Value {
    let mut stamped = desired.clone();
    // Annotations are shown to people who may not read a Secret's data, and a digest would let them test guesses.
    if desired["kind"] != "Secret" {
        stamped["metadata"]["annotations"][DIGEST_ANNOTATION] = json!(names::digest(desired));
    }
    stamped
}

fn digest_on(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][DIGEST_ANNOTATION].as_str()
}

#[derive(Debug, PartialEq)]
enum Live {
    Current,
    /// Missing, out of date, or edited by hand.
    Stale,
    /// Somebody else's object of the same name. Taking it over would also delete it with the stack.
    Foreign,
}

fn compare(desired: &Value, live: &Value) -> Live {
    let stack = |object: &Value| object["metadata"]["labels"][names::STACK_LABEL].clone();
    if !live.is_null() && stack(live) != stack(desired) {
        Live::Foreign
    } else if contains(live, desired) && live["spec"]["selector"] == desired["spec"]["selector"] {
        Live::Current
    } else {
        Live::Stale
    }
}

/// Whether `whole` is `part` with at most more fields, as the server's defaults make it.
fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(name, value)| contains(&whole[name], value)),
        (Value::Array(all), Value::Array(items)) => {
            all.len() == items.len() && all.iter().zip(items).all(|(whole, part)| contains(whole, part))
        }
        _ => whole == part,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(spec: Value) -> Value {
        with_digest(&json!({"kind": "Service", "metadata": {"labels": {names::STACK_LABEL: "s"}}, "spec": spec}))
    }

    #[test]
    fn defaults_need_no_apply_but_edits_and_dropped_fields_do() {
        let desired = service(json!({"ports": [{"port": 1}]}));
        let mut live = desired.clone();
        live["spec"]["ports"][0]["protocol"] = json!("TCP");
        assert_eq!(compare(&desired, &live), Live::Current);

        live["spec"]["ports"][0]["port"] = json!(2);
        assert_eq!(compare(&desired, &live), Live::Stale);
        assert_eq!(compare(&desired, &service(json!({"ports": [{"port": 1}], "type": "NodePort"}))), Live::Stale);
        assert_eq!(compare(&desired, &Value::Null), Live::Stale);
    }

    #[test]
    fn a_label_added_to_a_selector_is_an_edit() {
        let desired = service(json!({"selector": {"a": "b"}}));
        let mut live = desired.clone();
        live["spec"]["selector"]["c"] = json!("d");
        assert_eq!(compare(&desired, &live), Live::Stale);
    }

    #[test]
    fn another_object_of_the_same_name_is_left_alone() {
        assert_eq!(compare(&service(json!({})), &json!({"kind": "Service", "metadata": {}})), Live::Foreign);
    }
}

//! Carries out a plan, by server-side apply.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    names::{self, Names},
    observe::Observed,
    plan::{Fault, Plan},
};

/// A digest of what was last applied. It shows that a field has been dropped, which comparing fields cannot.
const DIGEST_ANNOTATION: &str = "tickstack.io/applied";
const REVISIONS_ANNOTATION: &str = "tickstack.io/revisions";

/// Says whether anything was written that a later pass must look at.
pub async fn apply(client: &Client, names: &Names, plan: &Plan, observed: &Observed) -> Result<bool, Fault> {
    let mut writer = Writer { client, names, unclaimed: live_objects(observed), wrote: false };
    let failed = |failures: &[String]| Fault::listing("ApplyFailed", failures);
    for file in &plan.files {
        writer.ensure(file).await.map_err(|failure| failed(&[failure]))?;
    }
    // One object that is refused, such as a claim that cannot grow, holds up no other.
    let mut failures = Vec::new();
    for workload in &plan.workloads {
        failures.extend(writer.ensure(workload).await.err());
    }
    for ((kind, _), leftover) in std::mem::take(&mut writer.unclaimed) {
        if matches!(&*kind, "StatefulSet" | "Service") {
            failures.extend(writer.delete(&leftover).await.err());
        }
    }
    if !writer.wrote {
        hasten_files(client, names, plan, observed).await;
    }
    if failures.is_empty() { Ok(writer.wrote) } else { Err(failed(&failures)) }
}

/// Kind and name.
type Key = (String, String);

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
        .map(|object| (key(&object), object))
        .collect()
}

struct Writer<'a> {
    client: &'a Client,
    names: &'a Names,
    /// Live objects that the plan has not mentioned so far.
    unclaimed: BTreeMap<Key, Value>,
    wrote: bool,
}

impl Writer<'_> {
    async fn ensure(&mut self, desired: &Value) -> Result<(), String> {
        let id @ (kind, name) = &key(desired);
        let api = self.api(desired);
        let live = match self.unclaimed.remove(id) {
            Some(live) => live,
            None => json!(api.get_opt(name).await.map_err(|error| describe(id, error))?),
        };
        let desired = with_digest(desired);
        match compare(&desired, &live) {
            Live::Current => Ok(()),
            Live::Foreign => {
                Err(format!("{kind} {name} exists and is not this stack's; remove it or rename the stack"))
            }
            Live::Stale => {
                let force = PatchParams::apply(names::MANAGER).force();
                let applied =
                    api.patch(name, &force, &Patch::Apply(desired)).await.map_err(|error| describe(id, error))?;
                // The server respells some values, such as quantities, so an apply may turn out to change nothing.
                if json!(applied.resource_version()) != live["metadata"]["resourceVersion"] {
                    tracing::info!("applied {kind} {name}");
                    self.wrote = true;
                }
                Ok(())
            }
        }
    }

    async fn delete(&mut self, live: &Value) -> Result<(), String> {
        let id @ (kind, name) = &key(live);
        self.api(live).delete(name, &DeleteParams::background()).await.map_err(|error| describe(id, error))?;
        tracing::info!("deleted {kind} {name}");
        self.wrote = true;
        Ok(())
    }

    fn api(&self, object: &Value) -> Api<DynamicObject> {
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &key(object).0));
        Api::namespaced_with(self.client.clone(), &self.names.namespace, &resource)
    }
}

fn describe((kind, name): &Key, error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{kind} {name}: {}", status.message),
        other => format!("{kind} {name}: {other}"),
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
        let digest = hex::encode(&Sha256::digest(desired.to_string())[..8]);
        stamped["metadata"]["annotations"] = json!({DIGEST_ANNOTATION: digest});
    }
    stamped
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
    } else if contains(live, desired) {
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
    fn another_object_of_the_same_name_is_left_alone() {
        assert_eq!(compare(&service(json!({})), &json!({"kind": "Service", "metadata": {}})), Live::Foreign);
    }
}

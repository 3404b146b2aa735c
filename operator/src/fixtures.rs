//! Stacks and clusters for the tests.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::{Value, from_value, json};
use tickstack_crds::TickStack;
use tickstack_spec::Report;

use crate::{
    names::{self, Names},
    observe::Observed,
    plan::{Fault, Plan, plan, read_spec},
};

const PASSWORD: &str = "generated";

/// The stack `s`, with one table and whatever else `spec` has.
pub fn stack(mut spec: Value) -> TickStack {
    let columns = json!([{"name": "time", "type": "timestamp"}, {"name": "sym", "type": "symbol"}]);
    spec["tables"] = json!([{"name": "trade", "columns": columns}]);
    let metadata = json!({"name": "s", "namespace": "markets", "uid": "stack-uid", "generation": 7});
    from_value(json!({"apiVersion": "tickstack.io/v1alpha1", "kind": "TickStack", "metadata": metadata, "spec": spec}))
        .unwrap()
}

pub fn claim(name: &str, class: &str) -> BTreeMap<String, PersistentVolumeClaim> {
    let claim = json!({"metadata": {"name": name, "uid": "claim-uid"}, "spec": {"storageClassName": class}});
    [(name.into(), from_value(claim).unwrap())].into()
}

pub fn pass(stack: &TickStack, observed: &Observed) -> Result<Plan, Fault> {
    plan(stack, &read_spec(stack)?, observed, "default:1", || PASSWORD.into())
}

/// A cluster in which a stack without credentials has come up.
pub fn running(stack: &TickStack) -> Observed {
    let plan = pass(stack, &Observed::default()).unwrap();
    let names = Names::of(stack);
    let ready_pod = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    let processes = || plan.config.processes.iter();
    Observed {
        passwords: [(names.admin_secret(), [(names::ADMIN_KEY.into(), PASSWORD.into())].into())].into(),
        secret: from_value(plan.files[1].clone()).unwrap(),
        config_map: from_value(plan.files[2].clone()).unwrap(),
        services: ["s-router", "s-gateway"].map(|name| (name.into(), Default::default())).into(),
        pods: processes()
            .map(|one| (names.pod(one.role, one.shard, one.replica), from_value(ready_pod.clone()).unwrap()))
            .collect(),
        reports: processes()
            .map(|one| Report {
                name: one.name.clone(),
                waiting_for: None,
                trouble: None,
                config_revision: 1,
                secrets_revision: 1,
            })
            .collect(),
        ..Observed::default()
    }
}

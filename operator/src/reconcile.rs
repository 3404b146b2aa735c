//! One pass over one stack: observe, plan, apply, report.

use std::{sync::Arc, time::Duration};

use hyper_util::rt::TokioExecutor;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    runtime::controller::Action,
};
use serde_json::json;
use tickstack_crds::{TickStack, TickStackStatus};

use crate::{
    apply::apply,
    names::{MANAGER, Names},
    observe::{Http, observe},
    plan::{password_secrets, plan, read_spec},
    status::status,
};

/// Gathers the burst of events that starting a stack sets off.
pub const DEBOUNCE: Duration = Duration::from_millis(200);
/// No event tells of a process that has read its files, so a stack in motion is polled.
const WHILE_PROGRESSING: Duration = Duration::from_secs(1);
/// This is also how an edited password is noticed: watching Secrets would need the right to list them all.
const AT_REST: Duration = Duration::from_secs(10);

pub struct Context {
    client: Client,
    http: Http,
    role_image: String,
}

impl Context {
    pub fn new(client: Client, role_image: String) -> Self {
        // Pods come and go, so a connection kept for later would often be to nothing.
        let http =
            hyper_util::client::legacy::Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http();
        Self { client, http, role_image }
    }
}

#[tracing::instrument(skip_all, fields(namespace = stack.metadata.namespace, stack = stack.metadata.name))]
pub async fn reconcile(stack: Arc<TickStack>, context: Arc<Context>) -> kube::Result<Action> {
    if stack.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let Context { client, http, role_image } = &*context;
    let names = Names::of(&stack);
    let spec = read_spec(&stack);
    let observed = observe(client, http, &names, &spec.as_ref().map(password_secrets).unwrap_or_default()).await?;
    let outcome = match spec.and_then(|spec| plan(&stack, &spec, &observed, role_image, new_password)) {
        Ok(plan) => apply(client, &names, &plan, &observed).await,
        Err(fault) => Err(fault),
    };
    let status = status(&stack, &observed, &outcome, jiff::Timestamp::now());
    if stack.status.as_ref() != Some(&status) {
        write_status(client, &names, &status).await?;
    }
    let progressing = status.conditions.iter().any(|one| one.type_ == "Progressing" && one.status == "True");
    Ok(Action::requeue(if progressing { WHILE_PROGRESSING } else { AT_REST }))
}

pub fn retry(stack: Arc<TickStack>, error: &kube::Error, _: Arc<Context>) -> Action {
    let Names { stack, namespace } = Names::of(&stack);
    tracing::warn!(namespace, stack, %error, "will try again");
    Action::requeue(AT_REST)
}

async fn write_status(client: &Client, names: &Names, status: &TickStackStatus) -> kube::Result<()> {
    let patch = json!({"apiVersion": tickstack_spec::API_VERSION, "kind": tickstack_spec::KIND, "status": status});
    let stacks = Api::<TickStack>::namespaced(client.clone(), &names.namespace);
    stacks.patch_status(&names.stack, &PatchParams::apply(MANAGER).force(), &Patch::Apply(patch)).await.map(drop)
}

fn new_password() -> String {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
    hex::encode(bytes)
}

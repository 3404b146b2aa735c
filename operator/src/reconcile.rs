//! One pass over one stack: observe, plan, apply, report.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use hyper_util::rt::TokioExecutor;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    runtime::controller::Action,
};
use serde_json::json;
use tickstack_crds::{TickStack, TickStackStatus};

use crate::{
    apply::{Applied, apply, would_change},
    events,
    metrics::Metrics,
    names::{MANAGER, Names},
    observe::{Http, observe},
    plan::{Circumstances, plan},
    status::{Outcome, is_paused},
};

/// Gathers the burst of events that starting a stack sets off.
pub const DEBOUNCE: Duration = Duration::from_millis(200);
/// No event tells of a process that has read its files, so a stack in motion is polled.
const WHILE_PROGRESSING: Duration = Duration::from_secs(1);
/// This is also how an edited Secret is noticed: watching Secrets would need the right to list them all.
const AT_REST: Duration = Duration::from_secs(10);
/// A pass that is cut short has done no harm, and the next goes on from there.
const LONGEST_PASS: Duration = Duration::from_secs(60);

pub struct Context {
    pub client: Client,
    pub metrics: Metrics,
    /// This replica's name.
    pub identity: String,
    http: Http,
    role_image: String,
}

impl Context {
    pub fn new(client: Client, identity: String, role_image: String) -> anyhow::Result<Self> {
        // Pods come and go, so a connection kept for later would often be to nothing.
        let http =
            hyper_util::client::legacy::Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http();
        Ok(Self { client, metrics: Metrics::new()?, identity, http, role_image })
    }
}

/// Whatever goes wrong with one stack, be it an error, a hang or a panic, ends only this pass.
#[tracing::instrument(skip_all, fields(namespace = stack.metadata.namespace, stack = stack.metadata.name))]
pub async fn reconcile(stack: Arc<TickStack>, context: Arc<Context>) -> Action {
    if stack.metadata.deletion_timestamp.is_some() {
        return Action::await_change();
    }
    let _timer = context.metrics.pass_seconds.start_timer();
    let outcome =
        match tokio::time::timeout(LONGEST_PASS, AssertUnwindSafe(pass(&stack, &context)).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome.map_err(|error| error.to_string()),
            Ok(Err(_)) => Err("the pass panicked".into()),
            Err(_) => Err(format!("the pass took over {LONGEST_PASS:?}")),
        };
    context.metrics.passes.with_label_values(&[if outcome.is_ok() { "done" } else { "failed" }]).inc();
    Action::requeue(outcome.inspect_err(|error| tracing::warn!(%error, "will try again")).unwrap_or(AT_REST))
}

/// Returns how long to wait before the next.
async fn pass(stack: &TickStack, context: &Context) -> kube::Result<Duration> {
    let (Context { client, metrics, identity, http, role_image }, names) = (context, Names::of(stack));
    let observed = observe(client, http, stack).await?;
    let (now, operator_namespace) = (jiff::Timestamp::now(), client.default_namespace());
    let plan = plan(
        stack,
        &observed,
        &Circumstances { default_image: role_image, operator_namespace, now, new_password: &new_password },
    );
    let applied = match &plan {
        Ok(plan) if is_paused(stack) => Applied { is_stale: would_change(plan, &observed), ..Applied::default() },
        Ok(plan) => apply(client, &names, plan, &observed).await,
        Err(_) => Applied::default(),
    };
    applied
        .changes
        .iter()
        .for_each(|(change, _)| metrics.changes.with_label_values(&[format!("{change:?}").to_lowercase()]).inc());

    let outcome = Outcome { stack, observed: &observed, plan: &plan, applied: &applied, now };
    let status = outcome.status();
    if stack.status.as_ref() != Some(&status) {
        write_status(client, &names, &status).await?;
    }
    events::publish(client, stack, identity, events::news(&outcome, &status)).await;
    Ok(if is_paused(stack) || outcome.awaited().is_empty() { AT_REST } else { WHILE_PROGRESSING })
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

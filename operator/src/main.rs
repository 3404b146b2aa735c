//! Runs TickStack resources on Kubernetes.
//!
//! [`observe`] reads the cluster, [`plan`] decides what should change and [`objects`] spells it out, [`apply`] makes it
//! so, and [`status`] and [`events`] say how things stand. [`reconcile`] joins them, on the replica that is [`leader`].

mod accepted;
mod adoption;
mod apply;
mod events;
mod http;
mod leader;
mod metrics;
mod names;
mod objects;
mod observe;
mod plan;
mod pod_state;
mod reconcile;
mod replacement;
mod status;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, io::IsTerminal, net::SocketAddr, sync::Arc};

use anyhow::Context as _;
use axum::routing::get;
use clap::Parser;
use futures::{FutureExt, StreamExt, future::join_all};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::StatefulSet,
        core::v1::{ConfigMap, Pod, Service},
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::PartialObjectMeta,
    runtime::{Controller, controller, reflector::ObjectRef, watcher},
};
use tickstack_crds::TickStack;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::{leader::Election, reconcile::Context};

/// So many stacks of a namespace, or of the cluster, are looked at side by side.
const PASSES_AT_ONCE: u16 = 16;

/// Runs TickStack resources on Kubernetes.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The image for new stacks that do not set spec.image.
    #[arg(long)]
    role_image: String,
    /// Look after this namespace only. Repeat it for several.
    #[arg(long)]
    namespace: Vec<String>,
    /// The Lease, in the operator's own namespace, that its replicas elect a leader by.
    #[arg(long, default_value = names::MANAGER)]
    lease: String,
    /// This replica's name in the Lease and in events.
    #[arg(long, env = "HOSTNAME")]
    identity: String,
    /// Where to serve /healthz and /metrics.
    #[arg(long, default_value = "0.0.0.0:8080")]
    listen: SocketAddr,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Options { role_image, namespace: namespaces, lease, identity, listen } = Options::parse();
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
        .with_writer(std::io::stderr);
    if std::io::stderr().is_terminal() {
        log.init()
    } else {
        log.json().flatten_event(true).init()
    }

    let client = Client::try_default().await.context("cannot find the Kubernetes API server")?;
    let listener = tokio::net::TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let mut election = Election::new(Api::default_namespaced(client.clone()), lease, identity.clone());
    let context = Arc::new(Context::new(client, identity, role_image)?);
    let for_metrics = context.clone();
    let routes = axum::Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(move || std::future::ready(for_metrics.metrics.page())));
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        () = http::serve(listener, routes) => {}
        () = campaign(&mut election, &context, &namespaces) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    election.resign().await;
    Ok(())
}

/// Losing the Lease drops the controllers, and with them every pass in progress.
async fn campaign(election: &mut Election, context: &Arc<Context>, namespaces: &[String]) {
    loop {
        let won = election.win().await;
        tracing::info!("leading");
        let scopes = if namespaces.is_empty() { vec![None] } else { namespaces.iter().map(|it| Some(&**it)).collect() };
        let controllers: Vec<_> = scopes.into_iter().map(|scope| controller(&context.client, scope)).collect();
        context.metrics.watch(controllers.iter().map(Controller::store).collect());
        tokio::select! {
            () = election.hold(won) => tracing::warn!("no longer leading"),
            _ = join_all(controllers.into_iter().map(|controller| run(controller, context.clone()))) => {}
        }
        context.metrics.watch(Vec::new());
    }
}

/// Other objects are mended at the next pass, which is never far off.
fn controller(client: &Client, namespace: Option<&str>) -> Controller<TickStack> {
    let ours = watcher::Config::default().labels(names::STACK_LABEL);
    let stack_of_pod = |pod: PartialObjectMeta<Pod>| {
        Some(ObjectRef::new(pod.labels().get(names::STACK_LABEL)?).within(&pod.namespace()?))
    };
    let controller = Controller::new(scoped::<TickStack>(client, namespace), watcher::Config::default());
    let stacks = controller.store();
    let stacks_with_code_in = move |map: PartialObjectMeta<ConfigMap>| -> Vec<_> {
        let users = stacks.state().into_iter().filter(|stack| has_code_in(stack, &map));
        users.map(|stack| ObjectRef::from_obj(&*stack)).collect()
    };
    controller
        .watches(scoped(client, namespace), watcher::Config::default(), stacks_with_code_in)
        .owns(scoped::<PartialObjectMeta<StatefulSet>>(client, namespace), ours.clone())
        .owns(scoped::<PartialObjectMeta<Service>>(client, namespace), ours.clone())
        .watches(scoped(client, namespace), ours, stack_of_pod)
        .with_config(controller::Config::default().debounce(reconcile::DEBOUNCE).concurrency(PASSES_AT_ONCE))
}

fn has_code_in(stack: &TickStack, map: &impl ResourceExt) -> bool {
    let mut scripts = ["code", "pipelines"].into_iter().filter_map(|list| stack.spec.json[list].as_array()).flatten();
    stack.namespace() == map.namespace() && scripts.any(|script| script["configMapRef"]["name"] == map.name_any())
}

async fn run(controller: Controller<TickStack>, context: Arc<Context>) {
    let reconcile = |stack, context| reconcile::reconcile(stack, context).map(Ok::<_, Infallible>);
    let outcomes = controller.run(reconcile, |_, never, _| match *never {}, context);
    outcomes
        .for_each(async |outcome| {
            if let Err(controller::Error::QueueError(error)) = outcome {
                tracing::warn!(%error, "a watch failed, and will start again");
            }
        })
        .await;
}

fn scoped<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    namespace.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace))
}

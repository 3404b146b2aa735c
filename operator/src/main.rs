//! Runs TickStack resources on Kubernetes.
//!
//! [`observe`] reads the cluster, [`plan`] decides what should change and [`objects`] spells it out, [`apply`] makes it
//! so, and [`status`] says how things stand. Only the first and the fourth do I/O; [`reconcile`] joins them.

mod apply;
#[cfg(test)]
mod fixtures;
mod names;
mod objects;
mod observe;
mod plan;
mod reconcile;
mod status;

use std::{io::IsTerminal, net::SocketAddr, sync::Arc};

use anyhow::Context as _;
use clap::Parser;
use futures::StreamExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::StatefulSet,
        core::v1::{Pod, Service},
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::PartialObjectMeta,
    runtime::{Controller, controller, reflector::ObjectRef, watcher},
};
use tickstack_crds::TickStack;
use tracing_subscriber::EnvFilter;

use crate::reconcile::Context;

/// Runs TickStack resources on Kubernetes.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The image for stacks that do not set spec.image.
    #[arg(long)]
    role_image: String,
    /// Look after this namespace only.
    #[arg(long)]
    namespace: Option<String>,
    /// Where to serve /healthz.
    #[arg(long, default_value = "0.0.0.0:8080")]
    listen: SocketAddr,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();

    let client = Client::try_default().await.context("cannot find the Kubernetes API server")?;
    let listener = tokio::net::TcpListener::bind(options.listen)
        .await
        .with_context(|| format!("cannot listen on {}", options.listen))?;
    let health = axum::Router::new().route("/healthz", axum::routing::get(async || "ok\n"));
    tokio::select! {
        served = axum::serve(listener, health) => served.context("the health server stopped"),
        () = run_controller(client, options) => Ok(()),
    }
}

async fn run_controller(client: Client, options: Options) {
    let namespace = options.namespace.as_deref();
    let ours = watcher::Config::default().labels(names::STACK_LABEL);
    let stack_of_pod = |pod: PartialObjectMeta<Pod>| {
        Some(ObjectRef::new(pod.labels().get(names::STACK_LABEL)?).within(&pod.namespace()?))
    };
    Controller::new(scoped::<TickStack>(&client, namespace), watcher::Config::default())
        .owns(scoped::<PartialObjectMeta<StatefulSet>>(&client, namespace), ours.clone())
        .owns(scoped::<PartialObjectMeta<Service>>(&client, namespace), ours.clone())
        .watches(scoped(&client, namespace), ours, stack_of_pod)
        .with_config(controller::Config::default().debounce(reconcile::DEBOUNCE).concurrency(8))
        .shutdown_on_signal()
        .run(reconcile::reconcile, reconcile::retry, Arc::new(Context::new(client, options.role_image)))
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

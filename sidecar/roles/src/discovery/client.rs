//! Calls to discovery.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::stream;
use hyper_util::rt::TokioIo;
use tickstack_core::selection::{Attributes, Server};
use tickstack_kdb::ipc::decode;
use tickstack_kdb::{Symbol, timestamp_from_instant};
use tickstack_proto::discovery_client::DiscoveryClient;
use tickstack_proto::{ListRequest, LogPosition, ProcessStatus, ServersRequest, Values};
use tickstack_server::{Backoff, Node, Peer};
use tickstack_spec::{Role, Slot};
use tokio::sync::mpsc;
use tonic::transport::{Channel, Endpoint};

use super::tunnel::tunnel;
use crate::servers::{Holder, dates_held};

const CALL_TIME: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: usize = 128 << 20;

/// A role serves whether or not this succeeds.
pub async fn stay_registered(node: Arc<Node>) {
    let mut backoff = Backoff::default();
    loop {
        if let Err(error) = register(&node, &mut backoff).await {
            tracing::debug!("not registered with discovery: {error:#}");
        }
        backoff.wait().await;
    }
}

async fn register(node: &Node, backoff: &mut Backoff) -> Result<()> {
    let (statuses, mut queued) = mpsc::channel(1);
    statuses.send(status(node)).await?;
    let request = stream::poll_fn(move |context| queued.poll_recv(context));
    let mut polls = connect(node).await?.register(request).await?.into_inner();
    while polls.message().await?.is_some() {
        *backoff = Backoff::default();
        statuses.send(status(node)).await?;
    }
    Ok(())
}

/// `None` also when discovery is down.
pub async fn trouble_of(node: &Node, slot: Slot<'_>) -> Option<String> {
    list(node).await.ok()?.into_iter().find(|status| status.name == slot.name())?.trouble
}

pub async fn list(node: &Node) -> Result<Vec<ProcessStatus>> {
    let call = async { Ok(connect(node).await?.list(ListRequest {}).await?.into_inner().processes) };
    tokio::time::timeout(CALL_TIME, call).await.context("it did not answer in time")?
}

pub async fn servers(node: &Node) -> Result<Vec<Server>> {
    let call = async { anyhow::Ok(connect(node).await?.servers(ServersRequest {}).await?.into_inner().servers) };
    let read = |tickstack_proto::Server { name, r#type, hpup, active, attributes }| {
        let (name, hpup, attributes) = (Symbol::new(name), Symbol::new(hpup), Attributes::read(&decode(&attributes)?)?);
        Ok(Server { name, hpup, is_active: active, attributes, ..Server::of_type(r#type) })
    };
    tokio::time::timeout(CALL_TIME, call).await.context("it did not answer in time")??.into_iter().map(read).collect()
}

async fn connect(node: &Node) -> Result<DiscoveryClient<Channel>> {
    let settings = node.settings();
    let process = settings.processes(Role::Discovery, None).next().context("the settings list no discovery")?;
    // One connection for one channel: after a failure the caller dials again, by the settings as they then are.
    let Peer { inbox, outbox } = Peer::dial(node, process).await?;
    let (io, carry) = tunnel(inbox, outbox);
    tokio::spawn(carry);
    let mut connection = Some(TokioIo::new(io));
    let connector = tower::service_fn(move |_| std::future::ready(connection.take().context("the connection broke")));
    // The pings find out that discovery's machine has gone, which a silent stream never would.
    let endpoint = Endpoint::from_static("http://discovery").http2_keep_alive_interval(5 * CALL_TIME);
    Ok(DiscoveryClient::new(endpoint.connect_with_connector(connector).await?)
        .max_decoding_message_size(MAX_ANSWER_BYTES))
}

fn status(node: &Node) -> ProcessStatus {
    let (report, progress) = (node.report(), node.progress());
    let attributes = crate::site::attributes_as_text().into_iter().chain(node.settings().process.attributes.clone());
    let days = |holder| dates_held(holder).iter().map(|date| date.0).collect();
    ProcessStatus {
        name: report.name,
        attributes: attributes.map(|(name, values)| (name, Values { values })).collect(),
        waiting_for: report.waiting_for,
        trouble: report.trouble,
        activity: node.activity(),
        backed_up_at: report.standing.backed_up_at.map(timestamp_from_instant),
        position: progress.position.map(|(date, messages)| LogPosition { date: date.0, messages }),
        dates: days(Holder::Shard),
        mounted_dates: days(Holder::Mounts),
        rows: progress.rows,
        traffic: super::traffic::latest(),
        lag: crate::metrics::transit::latest(node),
        diverted_from: report.standing.diverted_from,
        map_epoch: report.standing.map_epoch,
        resident_bytes: memory_stats::memory_stats().map(|memory| memory.physical_mem as u64),
    }
}

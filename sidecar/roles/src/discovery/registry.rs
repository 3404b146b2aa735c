//! The discovery role: gRPC for the stack's processes, and q for anyone else.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use futures::stream::{self, BoxStream, StreamExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tickstack_core::selection::Server;
use tickstack_kdb::ipc::encode;
use tickstack_proto::discovery_server::{Discovery, DiscoveryServer};
use tickstack_proto::{ListRequest, ListResponse, Poll, ProcessStatus, ServersRequest, ServersResponse};
use tickstack_server::{Client, Node, accept};
use tokio::sync::{mpsc, watch};
use tonic::{Request, Response, Status, Streaming};

use super::registrants::Registrants;
use super::session;
use super::tunnel::tunnel;
use crate::lock;
use crate::servers::advertised;

const POLL_TIME: Duration = Duration::from_secs(1);
/// How often subscribers are told of changes among the stack's own servers.
const SURVEY_EVERY: Duration = Duration::from_secs(1);

pub async fn serve(node: &Arc<Node>) -> anyhow::Result<()> {
    let (members, registrants, listing) = Default::default();
    let registry = Arc::new(Registry { node: node.clone(), members, registrants, listing });
    node.set_waiting_for(None);
    let shared = registry.clone();
    tokio::select! {
        served = accept(node, move |client| serve_client(shared.clone(), client)) => served,
        () = registry.keep_surveying() => Ok(()),
        watched = crate::metrics::watch_followers(node, || registry.statuses()) => watched,
    }
}

async fn serve_client(registry: Arc<Registry>, client: Client) -> anyhow::Result<()> {
    if !client.user.internal {
        return session::serve(registry, client).await;
    }
    let (io, carry) = tunnel(client.inbox, client.outbox);
    let service = TowerToHyperService::new(DiscoveryServer::from_arc(registry));
    // A process that stops breaks its connection, and that is no fault.
    _ = tokio::join!(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(io), service), carry);
    Ok(())
}

pub(super) type Listing = Arc<Vec<Server>>;

pub(super) struct Registry {
    node: Arc<Node>,
    /// By name. A process that registers again takes its own place.
    members: Mutex<BTreeMap<String, Member>>,
    pub registrants: Mutex<Registrants>,
    /// As of the last survey. Each subscriber has a receiver.
    pub listing: watch::Sender<Listing>,
}

impl Registry {
    async fn statuses(&self) -> Vec<ProcessStatus> {
        let members: Vec<Member> = lock(&self.members).values().cloned().collect();
        join_all(members.into_iter().map(Member::poll)).await.into_iter().flatten().collect()
    }

    /// Lists every server, and tells the subscribers if that is news.
    pub async fn survey(&self) -> Listing {
        let statuses = self.statuses().await;
        let mut servers = advertised(&self.node.settings().config, Some(&statuses));
        let mut others: Vec<Server> = lock(&self.registrants).servers().cloned().collect();
        others.retain(|other| servers.iter().all(|server| server.hpup != other.hpup));
        servers.append(&mut others);
        let listing = Arc::new(servers);
        self.listing.send_if_modified(|known| std::mem::replace(known, listing.clone()) != listing);
        listing
    }

    async fn keep_surveying(&self) {
        loop {
            tokio::time::sleep(SURVEY_EVERY).await;
            if !self.listing.is_closed() {
                self.survey().await;
            }
        }
    }
}

#[derive(Clone)]
struct Member {
    polls: mpsc::Sender<Poll>,
    status: watch::Receiver<ProcessStatus>,
}

impl Member {
    /// Asking, rather than keeping heartbeats, makes a status fresh.
    async fn poll(mut self) -> Option<ProcessStatus> {
        self.status.mark_unchanged();
        // If the queue is full, a poll is already on its way.
        _ = self.polls.try_send(Poll {});
        tokio::time::timeout(POLL_TIME, self.status.changed()).await.ok()?.ok()?;
        Some(self.status.borrow().clone())
    }
}

#[tonic::async_trait]
impl Discovery for Registry {
    type RegisterStream = BoxStream<'static, Result<Poll, Status>>;

    async fn register(
        &self,
        request: Request<Streaming<ProcessStatus>>,
    ) -> Result<Response<Self::RegisterStream>, Status> {
        let mut statuses = request.into_inner();
        let first = statuses.message().await?.ok_or_else(|| Status::invalid_argument("a status must come first"))?;
        let name = first.name.clone();
        let ((latest, status), (polls, mut wanted)) = (watch::channel(first), mpsc::channel(1));
        tokio::spawn(async move {
            while let Ok(Some(status)) = statuses.message().await {
                latest.send_replace(status);
            }
        });
        let mut members = lock(&self.members);
        members.retain(|_, member| member.status.has_changed().is_ok());
        members.insert(name, Member { polls, status });
        Ok(Response::new(stream::poll_fn(move |context| wanted.poll_recv(context)).map(Ok).boxed()))
    }

    async fn list(&self, _: Request<ListRequest>) -> Result<Response<ListResponse>, Status> {
        Ok(Response::new(ListResponse { processes: self.statuses().await }))
    }

    async fn servers(&self, _: Request<ServersRequest>) -> Result<Response<ServersResponse>, Status> {
        let message = |server: &Server| tickstack_proto::Server {
            name: server.name.to_vec(),
            r#type: server.server_type.to_vec(),
            hpup: server.hpup.to_vec(),
            active: server.is_active,
            attributes: encode(&server.attributes.to_value()),
        };
        Ok(Response::new(ServersResponse { servers: self.survey().await.iter().map(message).collect() }))
    }
}

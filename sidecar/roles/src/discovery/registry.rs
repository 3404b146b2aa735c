//! The discovery role.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use futures::stream::{self, BoxStream, StreamExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tickstack_proto::discovery_server::{Discovery, DiscoveryServer};
use tickstack_proto::{ListRequest, ListResponse, Poll, ProcessStatus};
use tickstack_server::{Node, accept_roles};
use tokio::sync::{mpsc, watch};
use tonic::{Request, Response, Status, Streaming};

use crate::lock;

const POLL_TIME: Duration = Duration::from_secs(1);

pub async fn serve(node: &Arc<Node>) -> anyhow::Result<()> {
    let service = TowerToHyperService::new(DiscoveryServer::new(Registry::default()));
    node.set_waiting_for(None);
    accept_roles(node, move |transport| {
        let served =
            http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(transport.io), service.clone());
        // A process that stops breaks its connection, and that is no fault.
        async { served.await.or(Ok(())) }
    })
    .await
}

/// By name. A process that registers again takes its own place.
#[derive(Default)]
struct Registry(Mutex<BTreeMap<String, Member>>);

#[derive(Clone)]
struct Member {
    polls: mpsc::Sender<Poll>,
    status: watch::Receiver<ProcessStatus>,
}

impl Member {
    /// Asking, rather than keeping heartbeats, makes a status fresh and costs an idle stack nothing.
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
        let mut members = lock(&self.0);
        members.retain(|_, member| member.status.has_changed().is_ok());
        members.insert(name, Member { polls, status });
        Ok(Response::new(stream::poll_fn(move |context| wanted.poll_recv(context)).map(Ok).boxed()))
    }

    async fn list(&self, _: Request<ListRequest>) -> Result<Response<ListResponse>, Status> {
        let members: Vec<Member> = lock(&self.0).values().cloned().collect();
        let processes = join_all(members.into_iter().map(Member::poll)).await.into_iter().flatten().collect();
        Ok(Response::new(ListResponse { processes }))
    }
}

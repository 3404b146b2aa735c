//! The gateway role.
//!
//! Each `connection` takes its requests through the `queue`, and evaluates them over the `remote` shards. A request may
//! call the `functions` that TorQ and Tick-X clients use. Those run a `routed` query on the `targets` that its route
//! names, either at once or `deferred`. Users' code has a say through `events`, and adds `named` functions. A `partial`
//! query reads only the rows within reach.

mod connection;
mod deferred;
mod events;
mod functions;
mod glance;
mod named;
mod partial;
mod postback;
mod queue;

mod remote;
mod rollover;
mod routed;
mod structured;
mod targets;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use tickstack_core::ALL_DATES;
use tickstack_q::{Budget, Cancel};
use tickstack_query::Reach;
use tickstack_server::{Node, accept_on, add_http_routes};

pub use self::events::have_listeners;
use self::named::{Named, Udfs};
pub use self::partial::PARTIAL;
use self::partial::Partial;
pub use self::queue::{IDS_PER_REPLICA, Listed, Queue, wrapped};
pub use self::remote::Errand;
use self::remote::RemoteShards;
use crate::changes::Changes;
use crate::conversation::Caller;

use crate::evaluate::limits;
use crate::http_call::Serve;
use crate::mounted::MountWatcher;
use crate::query::QueryHost;
use crate::references::References;
use crate::rejected::{self, Rejected};
use crate::tiers::{Asking, Moment, Tiers};
use crate::{console, data_access, site};

const RETRY_AFTER: Duration = Duration::from_millis(100);

/// What all of a gateway's requests share.
pub struct Gateway {
    node: Arc<Node>,
    tiers: Arc<Tiers>,
    references: References,
    mounts: Arc<MountWatcher>,
    queue: Arc<Queue>,
    named: Arc<Named>,
}

impl Gateway {
    /// All the rows, for a request that begins now.
    fn rows(self: &Arc<Self>, cancel: &Cancel) -> RemoteShards {
        RemoteShards::new(self, Budget::start(&limits(&self.node), cancel), None)
    }

    /// The same, with the calls that change closed dates, named functions and rejected batches.
    fn host(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        reach: Reach,
        changes: Arc<Changes>,
        cancel: &Cancel,
    ) -> QueryHost<RemoteShards> {
        let udfs = Udfs { named: self.named.clone(), user: caller.user.clone() };
        let routers = rejected::every_router(&self.tiers.calls);
        QueryHost::new(caller, reach, self.rows(cancel))
            .with_changes(changes)
            .with_library(Arc::new(udfs))
            .with_library(Arc::new(Partial { gateway: self.clone(), caller: caller.clone(), reach }))
            .with_library(Arc::new(Rejected { node: self.node.clone(), user: caller.user.clone(), routers }))
    }
}

/// Whether a gateway gives users' code this name.
pub fn gives(name: &[u8]) -> bool {
    [functions::ENTRIES, named::ENTRIES, data_access::ENTRIES, partial::ENTRIES, rejected::ENTRIES]
        .into_iter()
        .flatten()
        .any(|it| it.name.as_bytes() == name)
        || Changes::rank(name).is_some()
        || name == b".ts.changes"
        || name == crate::udfs::NAME.as_bytes()
}

pub async fn serve(node: &Arc<Node>) -> Result<()> {
    crate::allocator::keep_freed_memory();
    let (tiers, mounts, queue) = (Arc::new(Tiers::new(node)?), MountWatcher::new(node), Queue::new(node)?);
    let (references, named) = (References::default(), Named::new(node));
    let gateway = Arc::new(Gateway { node: node.clone(), tiers, references, mounts, queue, named });
    let for_code = gateway.clone();
    site::set_tables(move |caller, cancel| {
        Box::new(for_code.host(caller, Reach::AllDates, Changes::new(&caller.node, &caller.user), cancel))
    });
    let process = node.settings().process.clone();
    let tier_ports = [(process.today_port, Reach::Today), (process.history_port, Reach::ClosedDates)];
    let tier_ports = tier_ports.into_iter().filter_map(|(port, reach)| Some((port?, reach)));
    let ports = [(process.port, Reach::AllDates)].into_iter().chain(tier_ports);
    let for_http = gateway.clone();
    let serve: Serve =
        Arc::new(move |client| _ = tokio::spawn(connection::serve(for_http.clone(), client, Reach::AllDates)));
    add_http_routes(data_access::routes(serve.clone()).merge(console::routes(node, &gateway.queue, serve)));
    let serve_port = |(port, reach)| {
        let gateway = gateway.clone();
        accept_on(node, port, move |client| connection::serve(gateway.clone(), client, reach))
    };
    let watch = async {
        become_ready(node, &gateway).await;
        gateway.mounts.keep_watching(|| gateway.rows(&Cancel::default())).await
    };
    tokio::select! {
        served = try_join_all(ports.map(serve_port)) => served.map(drop),
        watched = watch => watched,
        never = gateway.named.keep_loading() => match never {},
        never = rollover::keep_announcing(node) => match never {},
    }
}

/// Once ready it stays so: a query that needs a part that is down says which, and that is more use than no answer.
async fn become_ready(node: &Arc<Node>, gateway: &Arc<Gateway>) {
    let tiers = &gateway.tiers;
    let nothing = Asking { request: Vec::new(), dates: ALL_DATES, relay: None, unmerged: None };
    let mut shard = 0;
    while shard < node.settings().config.shards {
        node.set_waiting_for(Some(format!("the processes of shard {shard}")));
        let _in_use = node.use_shards();
        match async { tiers.ask(shard, tiers.calls.end(shard).await?, Moment::default(), &nothing).await }.await {
            Ok(_) => shard += 1,
            Err(reason) => {
                node.set_waiting_for(Some(format!("shard {shard} ({reason})")));
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }
    node.set_waiting_for(Some("the list of mounted tables".into()));
    gateway.mounts.refresh(gateway.rows(&Cancel::default())).await;
    node.set_waiting_for(Some("the named functions".into()));
    gateway.named.try_loading().await;
    node.set_waiting_for(None);
}

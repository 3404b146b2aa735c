//! The roles: thin drivers for sockets, disks and clocks.

mod allocator;
mod chained;
mod changes;
mod companion;
mod console;
mod controls;
mod conversation;
mod crew;
mod data_access;
mod day_progress;
mod diagnostics;
mod discovery;
mod evaluate;
mod follow;
mod gateway;
mod http_call;
mod mailbox;
mod metrics;
mod mounted;
mod on_disk;
mod pipeline;
mod query;
mod rdb;
mod references;
mod rejected;
mod request;
mod router;
mod servers;
mod shard_calls;
mod site;
mod subscribe;
mod tickerplant;
mod tier;
mod tier_events;
mod tiers;
mod udfs;
mod volume;
mod wdb;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tickstack_server::{Node, Settings, Source, serve_http};
use tickstack_spec::{Override, Role, Slot};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

pub use companion::run_alone;
pub use controls::log_filter;
pub use diagnostics::LogMessages;
pub use pipeline::check_pipeline;
pub use site::check_code;
pub use tickstack_server::Address;

const RELOAD_EVERY: Duration = Duration::from_secs(1);

pub struct Options {
    pub role: Role,
    pub shard: Option<u32>,
    pub unit: Option<String>,
    pub replica: u32,
    pub config: PathBuf,
    pub secrets: PathBuf,
    /// A tickerplant's log folder, the shard's folder for a wdb, idb or hdb, or a pipeline's or companion's own.
    pub data: Option<PathBuf>,
    pub overrides: Vec<Override>,
}

/// Runs one role until SIGTERM or SIGINT.
pub fn run(options: Options) -> Result<()> {
    allow_many_files();
    let runtime = runtime()?;
    if matches!(options.role, Role::Gateway | Role::Rdb | Role::Idb | Role::Hdb) {
        return crew::serve(runtime, run_until_exit(options));
    }
    let served = runtime.block_on(run_until_exit(options));
    runtime.shutdown_background();
    served
}

/// One thread moves the bytes, so nothing on a row's path waits for another. Syncs and long work have their own.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().thread_stack_size(tickstack_q::STACK_BYTES).build()
}

/// An hdb holds a folder open for each table that it keeps mapped, and the usual soft limit is 1,024.
fn allow_many_files() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        warn!("cannot raise the limit on open files: {error}");
    }
}

async fn run_until_exit(
    Options { role, shard, unit, replica, config, secrets, data, overrides }: Options,
) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let mut source = Source::new(Slot { role, shard, unit: unit.as_deref(), replica }, config, secrets, overrides);
    let node = tokio::select! {
        settings = first_settings(&mut source) => Node::new(settings?)?,
        () = signalled() => return Ok(()),
    };

    tickstack_server::serve_controls_with(|client| Box::pin(controls::take_orders(client)));
    metrics::describe_process(&node, data.as_deref().filter(|_| !matches!(role, Role::Idb | Role::Hdb)))?;
    metrics::count_queries(&node)?;
    site::start(&node).await?;

    let stop = async {
        tokio::select! {
            () = signalled() => {}
            () = keep_reloading(&node, &mut source) => {}
        }
        site::exit(0).await;
        node.stop();
        Ok(())
    };
    tokio::spawn(discovery::stay_registered(node.clone()));
    tokio::spawn(servers::keep_probing(node.clone()));
    let served = tokio::select! {
        served = async { tokio::try_join!(serve(&node, role, data), stop) } => served.map(drop),
        served = serve_http(node.clone()) => served,
        stopped = site::run(&node) => stopped,
    };
    if served.is_err() {
        site::exit(1).await;
    }
    served
}

/// Returns once the node has stopped and the role has put its affairs in order.
async fn serve(node: &Arc<Node>, role: Role, data: Option<PathBuf>) -> Result<()> {
    match role {
        Role::Pipeline => pipeline::serve(node, &data.context("a pipeline needs a folder for its checkpoint")?).await,
        Role::Router => router::serve(node).await,
        Role::Tickerplant => tickerplant::serve(node, &data.context("a tickerplant needs a log folder")?).await,
        Role::Rdb => rdb::serve(node).await,
        Role::Wdb => wdb::serve(node, &data.context("a wdb needs the shard's folder")?).await,
        Role::Idb | Role::Hdb => on_disk::serve(node, role, &data.context("it needs the shard's folder")?).await,
        Role::Gateway => gateway::serve(node).await,
        Role::Chained => chained::serve(node).await,
        Role::Discovery => discovery::serve(node).await,
        Role::Companion => companion::serve(node, &data.context("a companion needs a log folder")?).await,
    }
}

/// A new pod can start before the settings that list it are mounted.
async fn first_settings(source: &mut Source) -> Result<Settings> {
    let mut settings = source.read_if_changed()?;
    if settings.is_none() {
        info!("waiting for settings that list this process");
    }
    loop {
        if let Some(settings) = settings {
            return Ok(settings);
        }
        tokio::time::sleep(RELOAD_EVERY).await;
        settings = source.read_if_changed()?;
    }
}

async fn keep_reloading(node: &Node, source: &mut Source) {
    loop {
        tokio::time::sleep(RELOAD_EVERY).await;
        match source.read_if_changed() {
            Ok(Some(settings)) => node.apply(settings),
            Ok(None) => {}
            Err(error) => warn!("keeping the settings in use: {error:#}"),
        }
    }
}

/// A panic part-way through a change may have broken what the lock guards. Roles are built to recover from a crash.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|_| std::process::abort())
}

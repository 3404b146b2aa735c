//! Keeps the router's counts of symbols in step with what the stack has stored, and shows them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use prometheus::{IntGaugeVec, Opts};
use tickstack_core::router::SymbolCount;
use tickstack_kdb::ipc::{MessageKind, decode, put_message};
use tickstack_kdb::{Data, Value};
use tickstack_server::Peer;
use tickstack_spec::Role;
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Shared;
use crate::lock;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// Feeds wait while this many are taken in.
const NAMES_AT_ONCE: usize = 4096;

pub fn start_counting(shared: Arc<Shared>) -> Result<()> {
    let options = Opts::new("distinct_symbols", "Symbols that a column is known to have had on the open date");
    let gauges = shared.desk.node.register(IntGaugeVec::new(options, &["table", "column"]))?;
    tokio::spawn(async move {
        loop {
            sleep(LOOK_EVERY).await;
            let (counts, mut has_failed) = (lock(&shared.core).symbol_counts(), false);
            for count in counts {
                let (table, column) = (count.table.to_string(), count.column.to_string());
                gauges.with_label_values(&[&table, &column]).set(count.distinct as i64);
                if count.wants_recall
                    && let Err(error) = recall(&shared, &count).await
                {
                    warn!("for now counts only the symbols that it has seen itself in {table}.{column}: {error:#}");
                    has_failed = true;
                }
            }
            if has_failed {
                sleep(RETRY_AFTER_FAILURE).await;
            }
        }
    });
    Ok(())
}

async fn recall(shared: &Shared, count: &SymbolCount) -> Result<()> {
    let stored = ask_gateway(shared, count).await?;
    let names = match stored.as_vector().map(|vector| vector.data()) {
        Some(Data::Symbols(symbols)) => Vec::from_iter(symbols.domain().names()),
        _ => bail!("the gateway's answer is not symbols"),
    };
    // Even with no names it must hear that they have been asked for.
    for some in names.chunks(NAMES_AT_ONCE).chain([&[][..]]) {
        lock(&shared.core).recall_symbols(count, some.iter().copied());
        yield_now().await;
    }
    Ok(())
}

async fn ask_gateway(shared: &Shared, SymbolCount { table, column, date, .. }: &SymbolCount) -> Result<Value> {
    let (node, mut frame) = (&shared.desk.node, Vec::new());
    let query = Value::string(format!("exec distinct {column} from {table} where date={date}"));
    put_message(&mut frame, MessageKind::Sync, &query)?;
    let (settings, mut failure) = (node.settings(), anyhow!("the stack has no gateway"));
    for gateway in settings.processes(Role::Gateway, None) {
        let call = async { Peer::dial(node, gateway).await?.call(&frame).await };
        match timeout(settings.query_limits.time, call).await.context("no answer came").and_then(|body| Ok(body?)) {
            Ok(body) => return Ok(spawn_blocking(move || decode(&body)).await??),
            Err(error) => failure = error.context(gateway.name.clone()),
        }
    }
    Err(failure)
}

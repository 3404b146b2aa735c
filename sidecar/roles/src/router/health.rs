//! Keeps time for the router's judgement of its shards, and shows what it has decided.

use std::sync::Arc;
use std::time::Duration;

use tracing::info;

use super::Shared;
use crate::lock;
use crate::metrics::{gauge, gauges};

const TICK: Duration = Duration::from_millis(100);

pub fn describe(shared: &Arc<Shared>) -> anyhow::Result<()> {
    let (node, for_bytes, for_shards) = (&shared.desk.node, shared.clone(), shared.clone());
    gauge(node, "unconfirmed_bytes", "The most that it holds for any one shard", move || {
        Some(lock(&for_bytes.core).unconfirmed_bytes() as f64)
    })?;
    gauges(node, "diverted", "1 while the shard's new rows go to others", ["shard"], move || {
        let core = lock(&for_shards.core);
        let is_diverted = |shard| core.diverted_shards().any(|diverted| diverted == shard);
        (0..core.shards()).map(|shard| ([shard.to_string()], u8::from(is_diverted(shard)).into())).collect()
    })
}

pub async fn keep_watch(shared: Arc<Shared>) {
    let node = &shared.desk.node;
    let (mut troubles, mut before) = (shared.troubles.subscribe(), Vec::new());
    // Ticks are counted and not timed, so that a pause of this process does not count against the shards.
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let elapsed = tokio::select! {
            _ = ticks.tick() => TICK,
            _ = troubles.changed() => Duration::ZERO,
        };
        let patience = node.settings().config.divert_after;
        let diverted: Vec<u32> = shared.with_core(|core| {
            core.pass_time(elapsed, patience);
            core.diverted_shards().map(|shard| shard as u32).collect()
        });
        // Feeds may be waiting on a shard that no longer counts.
        shared.receipts.send_replace(());

        let troubles = troubles.borrow_and_update().clone();
        if !node.is_ready() && !troubles.is_empty() {
            node.set_waiting_for(need(&troubles, &diverted));
        }
        if diverted != before {
            for shard in before.iter().filter(|shard| !diverted.contains(shard)) {
                info!("no longer diverting the rows of shard {shard}");
            }
            node.change_standing(|standing| standing.diverted_from.clone_from(&diverted));
        }
        node.set_fault("diversion", explain(&troubles, &diverted));
        before = diverted;
    }
}

/// Asked only until the router is ready: with a shard down it still takes rows, and must not leave its Service.
fn need(troubles: &[Option<String>], diverted: &[u32]) -> Option<String> {
    let mut awaited = (0..).zip(troubles).filter(|(shard, _)| !diverted.contains(shard));
    awaited.find_map(|(shard, trouble)| Some(format!("the tickerplant of shard {shard}: {}", trouble.as_ref()?)))
}

fn explain(troubles: &[Option<String>], diverted: &[u32]) -> Option<String> {
    let sentence = |&shard: &u32| {
        let cause = troubles.get(shard as usize).and_then(Option::as_deref).unwrap_or("it confirms nothing");
        format!("sending the new rows of shard {shard} to the other shards until its tickerplant is back: {cause}")
    };
    (!diverted.is_empty()).then(|| Vec::from_iter(diverted.iter().map(sentence)).join("; "))
}

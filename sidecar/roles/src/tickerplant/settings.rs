//! What new settings change in a tickerplant: its durability, and whether its shard takes rows.

use tickstack_core::tickerplant::Legacy;
use tickstack_core::wire::Request;
use tickstack_spec::{Removal, Role};
use tracing::{info, warn};

use super::{RETRY_EVERY, Shared};
use crate::lock;
use crate::shard_calls::ShardCalls;

pub async fn follow(shared: &Shared) {
    let node = &shared.desk.node;
    let mut changes = node.watch_settings();
    loop {
        let settings = changes.borrow_and_update().clone();
        lock(&shared.core).durability = settings.config.durability;
        node.change_standing(|standing| standing.sealed_through = None);
        match settings.process.shard.and_then(|shard| settings.config.removed.get(&shard)) {
            None => lock(&shared.core).unseal(),
            Some(removal) => {
                let sealed = lock(&shared.core).seal();
                shared.announce();
                let Ok(legacy) = sealed else {
                    tokio::time::sleep(RETRY_EVERY).await;
                    continue;
                };
                if *removal == Removal::Sealing {
                    tokio::select! {
                        () = hand_over(shared, legacy) => {}
                        _ = changes.changed() => continue,
                    }
                }
            }
        }
        _ = changes.changed().await;
    }
}

/// Routers will no longer ask this shard what a producer has logged. Shard 0 is never removed.
async fn hand_over(shared: &Shared, Legacy { through, producers }: Legacy) {
    let (node, request) = (&shared.desk.node, Request::Inherit(&producers).frame());
    while let Err(reason) = ShardCalls::new(node).call(Role::Tickerplant, 0, &request).await {
        warn!("cannot hand the .ts.upd numbers to shard 0, and will try again: {reason}");
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
    info!("this shard takes no more rows, and retires once {through} is merged");
    node.change_standing(|standing| standing.sealed_through = through.to_civil());
}

//! Deleting logs whose rows are in the history.

use std::time::Duration;

use anyhow::Result;
use tickstack_core::tickerplant::last_expired;
use tickstack_core::wire::History;
use tickstack_kdb::Date;
use tickstack_store::StoreError;
use tokio::task::spawn_blocking;
use tracing::{debug, info};

use super::Shared;
use crate::{day_progress, lock};

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub async fn keep_deleting(shared: &Shared) -> Result<()> {
    let node = &shared.desk.node;
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let found = find_expired(shared).await;
        node.set_trouble(found.as_ref().err().map(ToString::to_string));
        let Ok(Some(date)) = found else { continue };
        let deletion = lock(&shared.core).begin_deletion(date);
        loop {
            let attempt = deletion.clone();
            let Err(error) = spawn_blocking(move || attempt.run()).await? else { break };
            node.set_trouble(Some(error.to_string()));
            tokio::time::sleep(LOOK_EVERY).await;
        }
        info!("deleted the logs up to that of {date}, whose rows are in the history");
    }
}

async fn find_expired(shared: &Shared) -> Result<Option<Date>, StoreError> {
    let (desk, logs) = (&shared.desk, lock(&shared.core).dates()?);
    let settings = desk.node.settings();
    let expired = |history| {
        last_expired(&logs, history, settings.config.log_retention_days, |date| desk.node.clock().date_after(date))
    };
    // On most days the hdb need not be asked more than a few times.
    let last_closed = logs.iter().rev().nth(1).copied();
    let at_best = expired(History { served_through: last_closed, readable_through: last_closed, first: None });
    let (Some(_), Some(shard)) = (at_best, settings.process.shard) else { return Ok(None) };
    let history = day_progress::history(&desk.node, shard).await;
    Ok(history.inspect_err(|need| debug!("keeping old logs while waiting for {need}")).ok().and_then(expired))
}

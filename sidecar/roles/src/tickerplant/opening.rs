//! Opening the logs. A tickerplant that cannot stays up and says why, with the folder unlocked so that it can be mended.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tickstack_core::tickerplant::Tickerplant;
use tickstack_server::Node;
use tickstack_store::{Pause, StoreError};
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use super::{LOG, RETRY_EVERY};
use crate::volume;

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Also returns the folder's full path.
pub async fn open(node: &Node, folder: &Path) -> Result<(Tickerplant, PathBuf)> {
    loop {
        while Pause::is_asked(folder) {
            node.set_waiting_for(Some("a repair of its logs to end".into()));
            tokio::time::sleep(LOOK_EVERY).await;
        }
        let directory = volume::lock(node, folder, "logs", false).await?;
        node.set_waiting_for(Some("its log to be checked".into()));
        let (folder, now, config) = (directory.path().to_owned(), node.clock().now(), &node.settings().config);
        let (today, durability, before) = (node.clock().trading_date(now).0, config.durability, listing(&folder));
        let today = config.opens_on.map_or(today, |stacks| today.max(stacks.into()));
        let attempt = move || Tickerplant::open(Arc::new(directory), durability, today, now.max(0) as u64);
        let error = match spawn_blocking(attempt).await? {
            Ok((core, recovered)) => {
                if recovered.cut_bytes > 0 {
                    warn!("cut {} torn bytes, which had not been synced, off the end of the log", recovered.cut_bytes);
                }
                return Ok((core, folder));
            }
            Err(error) => error,
        };
        let cause = with_remedy(&error, node, &folder, "");
        node.set_waiting_for(Some(format!("a log that it can open: {cause}")));
        node.set_fault(LOG, Some(cause));
        tokio::time::sleep(RETRY_EVERY).await;
        // Checking a day's log again is slow, and damage does not mend itself.
        while (error.is_damage_to_a_log() || matches!(error, StoreError::Header { .. })) && listing(&folder) == before {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

/// Adds the command that mends damage, with `options`.
pub fn with_remedy(error: &StoreError, node: &Node, folder: &Path, options: &str) -> String {
    if !error.is_damage_to_a_log() {
        return error.to_string();
    }
    let (host, folder) = (node.settings().process.host.clone(), folder.to_string_lossy());
    let program = match host.split('.').collect::<Vec<_>>()[..] {
        [pod, _, namespace, "svc"] => {
            format!("kubectl exec -n {namespace} {pod} -- /tickstack")
        }
        _ => "tickstack".into(),
    };
    let is_plain = folder.chars().all(|it| it.is_ascii_alphanumeric() || "/._-".contains(it));
    let folder = if is_plain { folder.into() } else { format!("'{}'", folder.replace('\'', r"'\''")) };
    let aim = match error {
        StoreError::NoOpenDate { .. } => "Put both back; or, to accept the loss",
        _ => "To keep all that is sound",
    };
    format!("{error}. Nothing has been changed. {aim}, run: {program} repair {options}{folder}")
}

pub async fn pause_is_asked(folder: &Path) {
    while !Pause::is_asked(folder) {
        tokio::time::sleep(RETRY_EVERY).await;
    }
}

/// Lets go of the folder and every connection. An exit would end a pod's container, and the repair inside it.
pub fn start_again() -> Result<()> {
    info!("letting go of the logs for a repair");
    Err(Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec().into())
}

fn listing(folder: &Path) -> Vec<(PathBuf, Option<(u64, SystemTime)>)> {
    let stamp = |path: &Path| path.metadata().and_then(|it| Ok((it.len(), it.modified()?))).ok();
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| (entry.path(), stamp(&entry.path()))).collect()
}

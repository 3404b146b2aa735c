//! Taking charge of a folder that must have one writer.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tickstack_server::{Node, Settings};
use tickstack_store::Directory;

/// Waits for any other holder to let go. `holds` is what the folder holds, and `is_restored` says that it has such
/// files even if no role has been there.
pub async fn lock(node: &Node, folder: &Path, holds: &str, is_restored: bool) -> Result<Directory> {
    let context = || format!("the folder {}", folder.display());
    let Settings { config, process, .. } = &*node.settings();
    ensure!(
        !config.established
            || process.shard >= Some(config.shards_with_rows())
            || is_restored
            || Directory::has_been_used(folder),
        "{} is new, but this shard had {holds}, and answers would lack rows. Restore the folder; or, to go on without \
         it, delete the stack's ConfigMap (under `tickstack up`, stop it and delete config.json)",
        context()
    );
    loop {
        match Directory::lock(folder).with_context(context)? {
            Some(directory) => return Ok(directory),
            None => node.set_waiting_for(Some(format!("another {} to let go of {}", process.role, context()))),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

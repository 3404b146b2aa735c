//! The metrics that every role has.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rustix::fs::StatVfs;
use tickstack_core::wire::LEADING_SHARD;
use tickstack_kdb::timestamp_from_instant;
use tickstack_server::Node;
use tickstack_spec::Role;

use super::{flag, gauge, seconds};

/// `folder` is the one that the role writes to.
pub fn describe_process(node: &Arc<Node>, folder: Option<&Path>) -> Result<()> {
    let of_node = |name, help, read: fn(&Node) -> Option<f64>| {
        let own = node.clone();
        gauge(node, name, help, move || read(&own))
    };
    of_node("ready", "1 while it serves", |node| flag(node.is_ready()))?;
    of_node("degraded", "1 while it reports trouble", |node| flag(node.report().trouble.is_some()))?;
    of_node("resident_bytes", "Resident memory, mapped files included", |_| {
        memory_stats::memory_stats().map(|memory| memory.physical_mem as f64)
    })?;
    of_node("log_messages", "How many of the open date's messages it has", |node| {
        node.progress().position.filter(|_| node.settings().process.role != Role::Hdb).map(|(_, count)| count as f64)
    })?;

    let of_disk = |name, help, blocks: fn(&StatVfs) -> u64| {
        let folder = folder.map(Path::to_path_buf);
        gauge(node, name, help, move || {
            let disk = rustix::fs::statvfs(folder.as_ref()?).ok()?;
            Some(blocks(&disk) as f64 * disk.f_frsize as f64)
        })
    };
    of_disk("disk_free_bytes", "Room on the volume that it writes to", |disk| disk.f_bavail)?;
    of_disk("disk_size_bytes", "The size of that volume", |disk| disk.f_blocks)?;

    let (own, began) = (node.clone(), node.clock().now());
    gauge(node, "backup_age_seconds", "Since the last backup, or since the start if one is due", move || {
        let settings = own.settings();
        let takes_them = (settings.process.role, settings.process.shard) == (Role::Wdb, Some(LEADING_SHARD));
        let last = own.report().standing.backed_up_at.map(timestamp_from_instant);
        let since = last.or(settings.config.backup.as_ref().map(|_| began)).filter(|_| takes_them)?;
        Some(seconds(own.clock().now() - since))
    })
}

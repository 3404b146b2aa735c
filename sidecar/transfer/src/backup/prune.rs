//! Removes old backups, and the pages that only they name.

use anyhow::Result;

use super::claim::{Claim, Work};
use super::page::stored;
use super::{Place, list};
use crate::Progress;

/// Indexes go first, so that a backup that is listed is always whole. What a crash leaves goes the next time.
pub(super) fn prune(place: &Place, keep: usize, progress: Progress) -> Result<()> {
    if list(place)?.len() <= keep {
        return Ok(());
    }
    let claim = Claim::take(place, Work::Pruning)?;
    if let Some(rival) = claim.rival(Work::Writing)? {
        progress.say(format!("old backups stay until next time, since {rival} shows that another is being written"));
        return Ok(());
    }
    let (files, mut unused) = (list(place)?, stored(place)?);
    let (old, kept) = files.split_at(files.len().saturating_sub(keep.max(1)));
    for file in kept {
        file.read(place)?.pages().for_each(|page| _ = unused.remove(&page.sha256));
    }
    for path in old.iter().map(|file| file.path()).chain(unused.keys().map(|page| page.path())) {
        claim.check()?;
        place.delete(&path)?;
    }
    old.iter().for_each(|file| progress.say(format!("removed backup {}", file.number)));
    Ok(())
}

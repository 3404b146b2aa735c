//! Finding what a log folder needs mended. A lost checkpoint is made again from the date before.

use std::path::Path;

use tickstack_kdb::Date;
use tickstack_kdb::log::side;
use tickstack_store::StoreError;
use tickstack_store::repair::{DateFiles, Finding};

use super::Ledger;
use crate::Position;

/// The files of one of the folder's `dates`, ready to be mended, and what is wrong with them.
pub fn examine(folder: &Path, dates: &[Date], index: usize) -> Result<(DateFiles, Vec<Finding>), StoreError> {
    let mut files = DateFiles::read(folder, dates[index], index + 1 == dates.len())?;
    let findings = files.survey();
    let is_opening = |it: &Finding| matches!(it, Finding::Records(bytes) if bytes.start == side::HEADER_BYTES as u64);
    if index > 0 && findings.iter().any(is_opening) {
        files.checkpoint = Some(checkpoint_after(&DateFiles::read(folder, dates[index - 1], false)?));
    }
    Ok((files, findings))
}

fn checkpoint_after(files: &DateFiles) -> Vec<u8> {
    let (mut ledger, mut at, mut bytes) = (Ledger::default(), Position::start_of(files.date), Vec::new());
    files.replay(|record, message| {
        // Its checksum held, so the tickerplant has taken it before.
        _ = ledger.replay(record, message, at);
        bytes.clear();
        record.put(&mut bytes);
        at = at.after(&record, bytes.len());
    });
    ledger.dates_with_rows.extend((at.messages > 0).then_some(files.date));
    ledger.checkpoint()
}

//! The log of changes to closed dates, which shard 0 keeps for the stack: a line of JSON for each.

use std::io::ErrorKind;

use serde::{Deserialize, Serialize};

use super::columns::replace_file;
use super::paths::CHANGE_LOG;
use super::{Change, Writer};
use crate::StoreError;
use crate::error::{failed, unfit};

const HEADER: &[u8] = b"{\"version\":1}\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Counts from 1.
    pub number: u64,
    pub change: Change,
    /// UTC, in nanoseconds since 2000.
    pub time: i64,
    pub user: String,
    pub action: String,
    /// The rows on all shards. `None` if those before could not be read.
    pub before: Option<u64>,
    pub after: u64,
    pub source: String,
    pub digest: String,
}

/// Holds only the changes that count. After an error it must be opened again.
pub struct ChangeLog {
    pub entries: Vec<Entry>,
    /// How much of the file they take. The rest is of a change that was never made.
    bytes: u64,
}

impl ChangeLog {
    pub fn open(writer: &Writer) -> Result<ChangeLog, StoreError> {
        let revision = writer.catalogue()?.map_or(0, |catalogue| catalogue.revision);
        let mut log = ChangeLog { entries: Vec::new(), bytes: HEADER.len() as u64 };
        let contents = match writer.volume.contents(CHANGE_LOG) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(log),
            contents => contents.map_err(failed("read", CHANGE_LOG))?,
        };
        let lines = contents.strip_prefix(HEADER).ok_or_else(|| unfit(CHANGE_LOG, why_unknown(&contents)))?;
        for line in lines.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            let end = log.bytes + line.len() as u64;
            match serde_json::from_slice::<Entry>(line) {
                Ok(entry) if entry.change.revision <= revision => log.entries.push(entry),
                Err(cause) if end < contents.len() as u64 => {
                    let line = log.entries.len() + 2;
                    return Err(unfit(CHANGE_LOG, format!("line {line} is damaged: {cause}. Mend it or delete it")));
                }
                _ => break,
            }
            log.bytes = end;
        }
        Ok(log)
    }

    /// Makes the entry's change count on every shard. They must all have prepared it.
    pub fn decide(&mut self, writer: &Writer, entry: Entry) -> Result<(), StoreError> {
        if self.entries.is_empty() {
            replace_file(&*writer.volume, CHANGE_LOG, HEADER)?;
        }
        let mut line = serde_json::to_vec(&entry).expect("every key is text");
        line.push(b'\n');
        let append = || {
            let file = writer.volume.open(CHANGE_LOG)?;
            // Or a crash could leave a mixture of two lines that reads as one.
            if file.size()? > self.bytes {
                file.truncate(self.bytes)?;
                file.sync()?;
            }
            file.write_at(self.bytes, &line)?;
            file.sync()
        };
        append().map_err(failed("append to", CHANGE_LOG))?;
        writer.commit(|catalogue| catalogue.revision = entry.change.revision)?;
        self.bytes += line.len() as u64;
        self.entries.push(entry);
        Ok(())
    }
}

fn why_unknown(contents: &[u8]) -> String {
    let first = serde_json::Deserializer::from_slice(contents).into_iter::<serde_json::Value>().next();
    match first.and_then(|line| line.ok()?["version"].as_u64()) {
        Some(later @ 2..) => {
            format!("it has format version {later}, and this release reads version 1; run a newer release")
        }
        _ => r#"line 1 is damaged: it should be {"version":1}"#.into(),
    }
}

//! What a router or gateway asks of the wdbs about closed dates. A call is a line of JSON that rows may follow, and its
//! answer is JSON too: a change makes few calls, and each waits for a disk.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tickstack_kdb::Date;
use tickstack_kdb::ipc::{DecodeError, MessageKind};
use tickstack_store::archive::{Change, Content, Entry};

use super::{Request, UNKNOWN, open_packet, put_packet};
use crate::Place;

/// Its wdb decides which changes count, and keeps their log. It is never removed.
pub const LEADING_SHARD: u32 = 0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    /// A step of a change. From its first on, a connection keeps others from taking any.
    Step(Step),
    /// Gives the last date that can be changed.
    Closed,
    /// Gives the dates that the shard holds as of a revision.
    Dates(u64),
    /// To shard 0: gives the revision, and the entries of a date or of all.
    Log(Option<Date>),
    /// Gives each table's name and number of rows.
    Rows { date: Date, revision: u64 },
    /// To shard 0, when no change is under way: gives whether that of this revision was made.
    Outcome(u64),
    /// To shard 0: a backup to this place has finished.
    BackedUp(String),
    /// To shard 0: a serialised table follows, with rows for that of named functions.
    UpsertUdfs,
    /// From an rdb: gives why the wdb cannot write down, if it cannot.
    Flush(EarlyFlush),
}

/// What an rdb that is short of memory asks for. It is safe to repeat, and to lose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EarlyFlush {
    /// Where the rdb's rows begin. Once the watermark has left it, the flush has been made.
    pub cut: Place,
    /// Where they end. A wdb that is behind reads that far first, or it would write many small segments.
    pub through: Place,
}

/// In the order that a change takes them. Each but the first and `Commit` goes to every shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// To shard 0: gives a new revision, and the last entry.
    Lead,
    /// Deals with what the last attempt left, given the revision of the last change made. Also the final step.
    Settle(u64),
    /// Gives how many rows it will replace, if those can be read.
    Begin(Change),
    /// Rows follow, as [`crate::Spread::split`] gives them.
    Add,
    /// Gives how many rows it has.
    Prepare(Content),
    /// To shard 0. Refused if the same date and table have been changed since the revision `based_on`.
    Commit { entry: Entry, based_on: Option<u64> },
}

impl Call {
    pub fn frame(&self, rows: &[u8]) -> Vec<u8> {
        let line = serde_json::to_vec(self).expect("every key is text");
        Request::Change(&[&line, &b"\n"[..], rows].concat()).frame()
    }

    /// And the rows that follow it.
    pub fn read(request: &[u8]) -> Result<(Call, &[u8]), DecodeError> {
        let (line, rows) = request.split_at(request.iter().position(|&byte| byte == b'\n').ok_or(UNKNOWN)?);
        Ok((serde_json::from_slice(line).map_err(|_| UNKNOWN)?, &rows[1..]))
    }
}

pub fn answer_frame(answer: &impl Serialize) -> Vec<u8> {
    let mut frame = Vec::new();
    put_packet(&mut frame, MessageKind::Response, |out| serde_json::to_writer(out, answer).expect("every key is text"));
    frame
}

pub fn read_answer<T: DeserializeOwned>(body: &[u8]) -> Result<T, DecodeError> {
    serde_json::from_slice(open_packet(body)?.rest()).map_err(|_| UNKNOWN)
}

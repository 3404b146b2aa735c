//! What a gateway asks of a router about its rejected batches. The order and its answer are each a line of JSON, and the
//! messages of a listing follow that as they are.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tickstack_kdb::Value;
use tickstack_kdb::ipc::{DecodeError, MessageKind, Reader, Shape, put_message};

use super::Batch;
use crate::wire::{open_packet, put_packet};

const FUNCTION: &[u8] = b".ts.keeper";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Without the messages unless it says so.
    List {
        with_messages: bool,
    },
    /// The newest, without their messages.
    Latest {
        most: usize,
    },
    /// `force` overrules a [`super::Doubt`].
    Replay {
        ids: Vec<i64>,
        force: bool,
    },
    Discard {
        ids: Vec<i64>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Stored,
    Discarded,
    /// Again, for this reason.
    Refused(String),
    /// Not tried, for this reason.
    Held(String),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub batches: Vec<Batch>,
    /// For those of the ids that were kept.
    pub outcomes: Vec<(i64, Outcome)>,
    pub kept: usize,
    pub bytes: usize,
    pub dropped: u64,
}

impl Order {
    pub fn frame(&self) -> Vec<u8> {
        let order = Value::string(serde_json::to_vec(self).expect("every key is text"));
        let mut frame = Vec::new();
        put_message(&mut frame, MessageKind::Sync, &Value::list([Value::symbol(FUNCTION), order]))
            .expect("ids are few enough for a frame");
        frame
    }

    /// `None` if `body` is another message.
    pub fn read(body: &[u8]) -> Option<Order> {
        let mut reader = Reader::new(body);
        if !matches!(reader.shape().ok()?, Shape::List(_, 2)) || reader.value().ok()? != Value::symbol(FUNCTION) {
            return None;
        }
        serde_json::from_slice(reader.value().ok()?.as_text()?).ok()
    }
}

impl Report {
    pub fn frame(&self) -> Vec<u8> {
        let mut frame = Vec::new();
        put_packet(&mut frame, MessageKind::Response, |out| {
            serde_json::to_writer(&mut *out, self).expect("every key is text");
            out.push(b'\n');
            for batch in &self.batches {
                out.extend_from_slice(&(batch.message.len() as u32).to_le_bytes());
                out.extend_from_slice(&batch.message);
            }
        });
        frame
    }

    pub fn from_body(body: &Bytes) -> Result<Report, DecodeError> {
        const MALFORMED: DecodeError = DecodeError::Malformed("list of rejected batches");
        let mut reader = open_packet(body)?;
        let line = reader.rest().iter().position(|&byte| byte == b'\n').ok_or(MALFORMED)?;
        let mut report: Report = serde_json::from_slice(reader.take(line + 1)?).map_err(|_| MALFORMED)?;
        for batch in &mut report.batches {
            let len: u32 = reader.fixed()?;
            batch.message = body.slice_ref(reader.take(len as usize)?);
        }
        Ok(report)
    }
}

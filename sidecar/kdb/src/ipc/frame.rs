//! Frames: an 8-byte header, then one value, perhaps compressed.

use std::borrow::Cow;

use super::{DecodeError, compress, decompress, encode_into, endian};
use crate::Value;

pub const HEADER_BYTES: usize = 8;
/// The most that the length field holds at the capability we offer.
pub const MAX_FRAME_BYTES: usize = i32::MAX as usize;
const COMPRESS_ABOVE: usize = 2000;
const EXPANDED_LENGTH_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum MessageKind {
    Async = 0,
    Sync = 1,
    Response = 2,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("not a kdb+ IPC header: {0:02x?}")]
    BadHeader([u8; HEADER_BYTES]),
    #[error("limit: a message of {bytes} bytes is over the limit of {limit}")]
    TooLong { bytes: usize, limit: usize },
    #[error("badmsg: {0}")]
    Body(#[from] DecodeError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: MessageKind,
    /// Of the whole frame as sent, this header included.
    pub len: usize,
    compressed: bool,
    big_endian: bool,
}

impl Header {
    #[inline]
    pub fn parse(bytes: [u8; HEADER_BYTES]) -> Result<Header, FrameError> {
        let [order @ 0..=1, kind @ 0..=2, compressed @ 0..=1, 0, len @ ..] = bytes else {
            return Err(FrameError::BadHeader(bytes));
        };
        let kind = [MessageKind::Async, MessageKind::Sync, MessageKind::Response][usize::from(kind)];
        let header = Header { kind, len: length(len, order == 0), compressed: compressed == 1, big_endian: order == 0 };
        if header.len > HEADER_BYTES { Ok(header) } else { Err(FrameError::BadHeader(bytes)) }
    }

    /// Turns the bytes after the header into a plain little-endian value, of a frame no longer than `limit`.
    #[inline]
    pub fn body<'a>(&self, sent: &'a [u8], limit: usize) -> Result<Cow<'a, [u8]>, FrameError> {
        let mut body = Cow::Borrowed(sent);
        if self.compressed {
            let (expanded, packed) = sent.split_first_chunk().ok_or(DecodeError::Truncated)?;
            let bytes = length(*expanded, self.big_endian);
            if bytes > limit {
                return Err(FrameError::TooLong { bytes, limit });
            }
            body = decompress(packed, bytes.saturating_sub(HEADER_BYTES))?.into();
        }
        if self.big_endian {
            endian::swap_to_little(body.to_mut())?;
        }
        Ok(body)
    }
}

fn length(bytes: [u8; 4], big_endian: bool) -> usize {
    (if big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }) as usize
}

/// Appends a frame whose value `body` writes. If that is too long, `out` is left as it was.
pub fn put_frame(out: &mut Vec<u8>, kind: MessageKind, body: impl FnOnce(&mut Vec<u8>)) -> Result<(), FrameError> {
    let start = out.len();
    out.extend_from_slice(&[1, kind as u8, 0, 0, 0, 0, 0, 0]);
    body(out);
    let bytes = out.len() - start;
    set_length(&mut out[start..], bytes).inspect_err(|_| out.truncate(start))
}

pub(super) fn set_length(frame: &mut [u8], bytes: usize) -> Result<(), FrameError> {
    if bytes > MAX_FRAME_BYTES {
        return Err(FrameError::TooLong { bytes, limit: MAX_FRAME_BYTES });
    }
    frame[4..HEADER_BYTES].copy_from_slice(&(bytes as u32).to_le_bytes());
    Ok(())
}

pub fn put_message(out: &mut Vec<u8>, kind: MessageKind, value: &Value) -> Result<(), FrameError> {
    put_frame(out, kind, |out| encode_into(out, value))
}

/// Appends a response that signals `text`, or as much of it as a client can be expected to show.
pub fn put_error(out: &mut Vec<u8>, text: &str) {
    const LONGEST: usize = 4096;
    let text = &text[..text.floor_char_boundary(LONGEST)];
    let signal = |out: &mut Vec<u8>| out.extend([0x80].into_iter().chain(text.bytes().filter(|&b| b != 0)).chain([0]));
    put_frame(out, MessageKind::Response, signal).expect("an error fits in a frame");
}

/// Compresses the plain frame at `out[start..]` when kdb+ would for a remote peer: above 2,000 bytes, if that halves it.
pub fn compress_like_kdb(out: &mut Vec<u8>, start: usize) {
    const PREFIX: usize = HEADER_BYTES + EXPANDED_LENGTH_BYTES;
    let expanded = out.len() - start;
    if expanded > COMPRESS_ABOVE
        && let Some(packed) = compress(&out[start + HEADER_BYTES..], expanded / 2 - PREFIX)
    {
        out[start + 2] = 1;
        out.truncate(start + 4);
        out.extend_from_slice(&((PREFIX + packed.len()) as u32).to_le_bytes());
        out.extend_from_slice(&(expanded as u32).to_le_bytes());
        out.extend_from_slice(&packed);
    }
}

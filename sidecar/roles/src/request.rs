//! Decoding a client's request, within the limits.

use tickstack_kdb::Value;
use tickstack_kdb::ipc::{DecodeError, FrameError, Reader, Shape, decode};
use tickstack_q::Error;
use tickstack_server::{Limit, User};

/// `memory_bytes` is what a query may hold. A refusal at a limit is logged and counted.
pub fn decode_request(request: &[u8], user: &User, memory_bytes: usize) -> Result<Value, Error> {
    attempt(request, memory_bytes).map_err(|(limit, error)| {
        limit.inspect(|limit| limit.note(format_args!("user {}", user.name.escape_ascii()), &error));
        error
    })
}

/// The same in silence, for a look at a request ahead of its turn.
pub fn decode_within(request: &[u8], memory_bytes: usize) -> Result<Value, Error> {
    attempt(request, memory_bytes).map_err(|(_, error)| error)
}

fn attempt(request: &[u8], memory_bytes: usize) -> Result<Value, (Option<Limit>, Error)> {
    // A value can take two bytes as sent, and tens once decoded.
    let most = memory_bytes / size_of::<Value>();
    if request.len() > most && has_more_values(request, most) {
        let reason = format!("the message has over {most} values, too many for queries.memory; a vector counts as one");
        return Err((Some(Limit::DecodedSize), Error::new("wsfull", reason)));
    }
    let limit = |cause: &DecodeError| (*cause == DecodeError::TooDeep).then_some(Limit::Nesting);
    decode(request).map_err(|cause| (limit(&cause), Error::signal(FrameError::from(cause))))
}

/// Stops at bad bytes, as decoding will.
fn has_more_values(request: &[u8], most: usize) -> bool {
    let mut reader = Reader::new(request);
    let mut pass_one = || match reader.shape()? {
        Shape::Atom(kind) => reader.items(kind, 1).map(drop),
        Shape::Vector(kind, _, count) => reader.items(kind, count).map(drop),
        Shape::Lambda | Shape::Signal => reader.name().map(drop),
        _ => Ok(()),
    };
    (0..=most).all(|_| pass_one().is_ok())
}

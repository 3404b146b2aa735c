//! A frame in parts, so that large vectors go to a socket from where they lie.

use bytes::Bytes;

use super::encode::encode_without;
use super::frame::set_length;
use super::{FrameError, MessageKind, put_frame};
use crate::{Value, Vector, match_data};

/// A shorter vector is quicker to copy than to keep track of.
const LEAST_SHARED_BYTES: usize = 32 << 10;

/// End to end, the parts are the frame that [`super::put_message`] writes.
pub fn message_in_parts(kind: MessageKind, value: &Value) -> Result<Vec<Bytes>, FrameError> {
    let (mut copied, mut shared) = (Vec::with_capacity(256), Vec::new());
    let mut share = |at, vector: &Vector| items_to_share(vector).map(|items| shared.push((at, items))).is_some();
    put_frame(&mut copied, kind, |out| encode_without(out, value, &mut share))?;
    let bytes = shared.iter().fold(copied.len(), |bytes, (_, items)| bytes.saturating_add(items.len()));
    set_length(&mut copied, bytes)?;

    let (mut rest, mut parts, mut done) = (Bytes::from(copied), Vec::with_capacity(2 * shared.len() + 1), 0);
    for (at, items) in shared {
        parts.extend([rest.split_to(at - done), items]);
        done = at;
    }
    parts.extend((!rest.is_empty()).then_some(rest));
    Ok(parts)
}

fn items_to_share(vector: &Vector) -> Option<Bytes> {
    // A peer that reads slowly must not keep a whole column alive for the sake of a slice.
    let is_worth_it = |bytes: usize, held: usize| bytes >= LEAST_SHARED_BYTES && bytes >= held / 2;
    match_data!(
        vector.data(),
        buffer => is_worth_it(size_of_val(&**buffer), buffer.heap_bytes()).then(|| buffer.clone().into_bytes()),
        _ => None,
    )
}

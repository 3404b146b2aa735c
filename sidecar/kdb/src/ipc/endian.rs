//! Older releases of KX's Java client write big-endian messages. They are turned round on arrival, so that all else
//! reads one order.

use super::{DecodeError, Reader, Shape};
use crate::Kind;

/// Rewrites one big-endian value as little-endian.
pub(super) fn swap_to_little(bytes: &mut [u8]) -> Result<(), DecodeError> {
    let (mut at, mut owed) = (0, 1usize);
    while owed > 0 {
        let count_at = match bytes.get(at) {
            Some(0..=19) => Some(at + 2),
            Some(104 | 105) => Some(at + 1),
            _ => None,
        };
        if let Some(start) = count_at {
            bytes.get_mut(start..start + 4).ok_or(DecodeError::Truncated)?.reverse();
        }

        let mut reader = Reader::new(&bytes[at..]);
        let shape = reader.shape()?;
        let (contents, nested) = reader.skip_contents(shape)?;
        let contents = contents.len();
        at = bytes.len() - reader.rest().len();
        if let Shape::Atom(kind) | Shape::Vector(kind, ..) = shape
            && let Some(width) = kind.width().filter(|_| kind != Kind::Guid)
        {
            bytes[at - contents..at].chunks_exact_mut(width).for_each(<[u8]>::reverse);
        }
        owed = (owed - 1).saturating_add(nested);
    }
    Ok(())
}

//! Changes that parsers tend to get wrong.

use fastrand::Rng;

const EDGES: [u64; 10] = [0, 1, 0x7f, 0xff, 1 << 16, 1 << 24, i32::MAX as u64, u32::MAX as u64, 1 << 63, u64::MAX];

/// Makes one change. It may take bytes from `other`.
pub fn mutate(input: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    if input.is_empty() {
        return;
    }
    let at = random.usize(..input.len());
    let span = at..input.len().min(at + random.usize(1..12));
    match random.u8(..12) {
        0..3 => input[at] ^= 1 << random.u8(..8),
        3 => input[at] = random.u8(..),
        4..7 => {
            let edge = EDGES[random.usize(..EDGES.len())].to_le_bytes();
            input[at..].iter_mut().zip(&edge[..1 << random.u8(..4)]).for_each(|(byte, edge)| *byte = *edge);
        }
        7 => input.truncate(at),
        8 => _ = input.drain(span),
        // What opens a value, over and over, nests it deeply.
        9 => {
            let repeated = input[span].repeat([1, 2, 200, 2000][random.usize(..4)]);
            input.splice(at..at, repeated);
        }
        _ => _ = input.splice(span, other.iter().copied().skip(random.usize(..=other.len())).take(random.usize(1..24))),
    }
}

//! kdb+'s IPC compression: literals, and copies from the last place where a pair of bytes had the same xor.
//!
//! Both functions work on a body, without the frame's header or the expanded length that follows it.

use super::DecodeError;

const LONGEST_COPY: usize = 2 + 255;

/// Where each pair last occurred. Both sides keep it by the same rule, so a copy names only its key.
struct Pairs {
    last: [Option<u32>; 256],
    next: usize,
}

impl Pairs {
    fn new() -> Pairs {
        Pairs { last: [None; 256], next: 0 }
    }

    /// Records the token of `len` bytes at `start`. Only a copy's first two bytes count.
    #[inline]
    fn record(&mut self, plain: &[u8], start: usize, len: usize) {
        while self.next + 1 < start + len.min(2) {
            self.last[usize::from(plain[self.next] ^ plain[self.next + 1])] = Some(self.next as u32);
            self.next += 1;
        }
        if len > 1 {
            self.next = start + len;
        }
    }
}

/// `None` if the result would be longer than `limit`.
pub fn compress(plain: &[u8], limit: usize) -> Option<Vec<u8>> {
    let (mut out, mut pairs, mut at) = (Vec::new(), Pairs::new(), 0);
    while at < plain.len() {
        let control = out.len();
        out.push(0);
        for bit in 0..8 {
            let Some(&byte) = plain.get(at) else { break };
            let key = plain.get(at + 1).filter(|_| at + 2 < plain.len()).map(|next| byte ^ next);
            let from = key.and_then(|key| pairs.last[usize::from(key)]).map(|from| from as usize);
            let len = match (key, from) {
                (Some(key), Some(from)) if plain[from] == byte => {
                    let same = plain[at..].iter().zip(&plain[from..]).take(LONGEST_COPY);
                    let len = same.take_while(|(left, right)| left == right).count();
                    out[control] |= 1 << bit;
                    out.extend_from_slice(&[key, (len - 2) as u8]);
                    len
                }
                _ => {
                    out.push(byte);
                    1
                }
            };
            pairs.record(plain, at, len);
            at += len;
        }
        if out.len() > limit {
            return None;
        }
    }
    Some(out)
}

/// Expands to exactly `len` bytes. Memory grows with what is expanded, not with what `len` claims.
pub fn decompress(packed: &[u8], len: usize) -> Result<Vec<u8>, DecodeError> {
    const DAMAGED: DecodeError = DecodeError::Malformed("compressed message");
    let (mut plain, mut pairs) = (Vec::new(), Pairs::new());
    let mut input = packed.iter().copied();
    let mut next = || input.next().ok_or(DAMAGED);
    while plain.len() < len {
        let control = next()?;
        for bit in 0..8 {
            let start = plain.len();
            if start >= len {
                break;
            } else if control & (1 << bit) == 0 {
                plain.push(next()?);
            } else {
                // Every entry of kdb+'s table starts at the first byte.
                let from = pairs.last[usize::from(next()?)].unwrap_or(0) as usize;
                for index in from..from + 2 + usize::from(next()?) {
                    plain.push(*plain.get(index).ok_or(DAMAGED)?);
                }
            }
            pairs.record(&plain, start, plain.len() - start);
        }
    }
    if plain.len() == len { Ok(plain) } else { Err(DAMAGED) }
}

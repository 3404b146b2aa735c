//! A frame from a client: plain, compressed or big-endian.

use fastrand::Rng;
use tickstack_kdb::Kind;
use tickstack_kdb::ipc::login::Login;
use tickstack_kdb::ipc::{HEADER_BYTES, Header, Reader, compress, decode, decompress, encode};

use crate::{Target, pick, values, within_memory};

pub const IPC: Target = Target { name: "ipc", sample, check };

const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// Two bytes can stand for 257, and a growing buffer is held three times over while it moves.
const EXPANDING_COST: usize = 3 * 129;
/// The dearest is a list of the smallest values.
pub(crate) const DECODING_COST: usize = 128;

fn sample(random: &mut Rng) -> Vec<u8> {
    let is_big_endian = random.u8(..4) == 0;
    let length = |bytes: usize| if is_big_endian { (bytes as u32).to_be_bytes() } else { (bytes as u32).to_le_bytes() };
    let mut body = if is_big_endian { big_endian_list(random) } else { encode(&values::value(random, 3)) };
    let is_compressed = random.u8(..3) == 0;
    if is_compressed {
        body = [&length(HEADER_BYTES + body.len())[..], &compress(&body, usize::MAX).unwrap()].concat();
    }
    let flags = [(!is_big_endian).into(), random.u8(..3), is_compressed.into(), 0];
    [&flags[..], &length(HEADER_BYTES + body.len()), &body].concat()
}

fn big_endian_list(random: &mut Rng) -> Vec<u8> {
    let mut list = vec![0, 0, 0, 0, 0, 3];
    for count in 0..3 {
        let kind = pick(random, &Kind::ALL);
        let mut vector = encode(&values::vector(random, kind, count).into());
        vector[2..6].reverse();
        vector[6..].chunks_mut(kind.width().unwrap_or(1)).for_each(<[u8]>::reverse);
        list.append(&mut vector);
    }
    list
}

fn check(frame: &[u8]) -> bool {
    assert!(!Login::parse(frame).user.contains(&b':'));
    let Some((header, sent)) = frame.split_first_chunk() else { return false };
    let Ok(header) = Header::parse(*header) else { return false };
    // The header's own length is left out of it, so that a longer or shorter body still reaches the decoder.
    let body = within_memory(1024 + EXPANDING_COST * sent.len(), || header.body(sent, MAX_MESSAGE_BYTES));
    let Ok(body) = body else { return false };
    assert_eq!(decompress(&compress(&body, usize::MAX).unwrap(), body.len()).unwrap(), *body);

    let skipped = within_memory(0, || Reader::new(&body).skip());
    let Ok(value) = within_memory(4096 + DECODING_COST * body.len(), || decode(&body)) else { return false };
    assert_eq!(skipped, Ok(&*body), "a router, which skips, must end a value where a decoder does");
    let encoded = encode(&value);
    let again = decode(&encoded).unwrap();
    assert_eq!((&again, encode(&again)), (&value, encoded));
    true
}

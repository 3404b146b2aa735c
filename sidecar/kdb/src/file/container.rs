//! The wrapper of a compressed file: blocks, a trailer, each block's length and algorithm, and their count.

use std::io::Read;

use super::{Fault, damaged};
use crate::ipc::{HEADER_BYTES, Header, Reader};

const MAGIC: &[u8] = b"kxzipped";
const ENCRYPTED: &[u8] = b"kxzippEd";
const TRAILER_BYTES: usize = 32;
/// kdb+ allows blocks of up to 1 MiB.
const MAX_BLOCK_BYTES: u64 = 1 << 24;

/// `None` if the file is not compressed.
pub(super) fn expand(file: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
    if file.starts_with(ENCRYPTED) {
        return Err(Fault::Encrypted);
    }
    let Some(body) = file.strip_prefix(MAGIC) else { return Ok(None) };
    let (blocks, mut index) = split(body).ok_or_else(|| damaged("its index of compressed blocks is missing"))?;
    let [_, plain_bytes, _, block_bytes]: [u64; 4] = index.fixed()?;
    if block_bytes > MAX_BLOCK_BYTES {
        return Err(damaged("its blocks are too large"));
    }

    let (mut blocks, mut plain) = (Reader::new(blocks), Vec::new());
    while let Ok([stored, algorithm]) = index.fixed::<[u32; 2]>() {
        let (start, len) = (plain.len(), block_bytes.min(plain_bytes - plain.len() as u64) as usize);
        plain.resize(start + len, 0);
        if expand_block(algorithm, blocks.take(stored as usize)?, &mut plain[start..]) != Some(len) {
            return Err(damaged(format!("the block at plain byte {start} does not expand by algorithm {algorithm}")));
        }
    }
    if plain.len() as u64 == plain_bytes { Ok(Some(plain)) } else { Err(damaged("some of its blocks are missing")) }
}

/// The blocks, and a reader of the trailer and the entries after it.
fn split(body: &[u8]) -> Option<(&[u8], Reader<'_>)> {
    let (body, count) = body.split_last_chunk()?;
    let index_bytes = usize::try_from(u64::from_le_bytes(*count)).ok()?.checked_mul(8)?.checked_add(TRAILER_BYTES)?;
    let (blocks, index) = body.split_at(body.len().checked_sub(index_bytes)?);
    Some((blocks, Reader::new(index)))
}

/// Returns how much of `plain` it filled.
fn expand_block(algorithm: u32, block: &[u8], plain: &mut [u8]) -> Option<usize> {
    let mut copy =
        |bytes: &[u8]| plain.get_mut(..bytes.len()).map(|room| room.copy_from_slice(bytes)).map(|()| bytes.len());
    match algorithm {
        0 => copy(block),
        1 => {
            let (header, sent) = block.split_first_chunk()?;
            copy(&Header::parse(*header).ok()?.body(sent, HEADER_BYTES + MAX_BLOCK_BYTES as usize).ok()?)
        }
        2 => miniz_oxide::inflate::decompress_slice_iter_to_slice(plain, [block].into_iter(), true, false).ok(),
        3 => snap::raw::Decoder::new().decompress(block, plain).ok(),
        4 => lz4_flex::block::decompress_into(block, plain).ok(),
        5 => ruzstd::decoding::StreamingDecoder::new(block).ok()?.read_exact(plain).ok().map(|()| plain.len()),
        _ => None,
    }
}

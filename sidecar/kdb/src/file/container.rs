//! The wrapper of a compressed file: blocks, a trailer, each block's length and algorithm, and their count.

use std::ops::Range;

use super::{Compression, Fault, compression, damaged};
use crate::ipc::Reader;

pub(super) const MAGIC: &[u8] = b"kxzipped";
const ENCRYPTED: &[u8] = b"kxzippEd";
const VERSION: u8 = 3;
const TRAILER_BYTES: usize = 32;
/// kdb+ allows blocks of up to 1 MiB.
const MAX_BLOCK_BYTES: u64 = 1 << 24;
/// Of the files written here. Larger blocks compress little better, and make a short read dearer.
pub(super) const BLOCK_BYTES: usize = 1 << 17;

/// Where the blocks of a compressed file are.
pub(super) struct Container {
    pub plain_bytes: usize,
    /// The plain length of every block but the last.
    pub block_bytes: usize,
    blocks: Vec<Block>,
}

struct Block {
    stored: Range<usize>,
    algorithm: u32,
}

impl Container {
    /// `None` if the file is not compressed.
    pub fn parse(file: &[u8]) -> Result<Option<Container>, Fault> {
        if file.starts_with(ENCRYPTED) {
            return Err(Fault::Encrypted);
        }
        let Some(body) = file.strip_prefix(MAGIC) else { return Ok(None) };
        let (stored, mut index) = split(body).ok_or_else(|| damaged("its index of compressed blocks is missing"))?;
        let [_, plain_bytes, _, block_bytes]: [u64; 4] = index.fixed()?;
        if block_bytes > MAX_BLOCK_BYTES {
            return Err(damaged("its blocks are too large"));
        }

        let (mut stored, mut blocks, mut start) = (Reader::new(stored), Vec::new(), MAGIC.len());
        while let Ok([len, algorithm]) = index.fixed::<[u32; 2]>() {
            let end = start + stored.take(len as usize)?.len();
            blocks.push(Block { stored: start..end, algorithm });
            start = end;
        }
        if block_bytes == 0 || plain_bytes.div_ceil(block_bytes) != blocks.len() as u64 {
            return Err(damaged("its blocks do not add up to its length"));
        }
        let most = |block: &Block| block.stored.len() as u64 * compression::greatest_ratio(block.algorithm);
        if plain_bytes > blocks.iter().map(|block| most(block).min(block_bytes)).sum() {
            return Err(damaged("its blocks are too short to hold its length"));
        }
        Ok(Some(Container { plain_bytes: plain_bytes as usize, block_bytes: block_bytes as usize, blocks }))
    }

    /// Replaces `plain` with the block of `file` that has this `number`.
    pub fn expand(&self, file: &[u8], number: usize, plain: &mut Vec<u8>) -> Result<(), Fault> {
        let (Block { stored, algorithm }, start) = (&self.blocks[number], number * self.block_bytes);
        plain.resize(self.block_bytes.min(self.plain_bytes - start), 0);
        if compression::expand(*algorithm, &file[stored.clone()], plain) == Some(plain.len()) {
            Ok(())
        } else {
            Err(damaged(format!("the block at plain byte {start} does not expand by algorithm {algorithm}")))
        }
    }
}

/// The blocks, and a reader of the trailer and the entries after it.
fn split(body: &[u8]) -> Option<(&[u8], Reader<'_>)> {
    let (body, count) = body.split_last_chunk()?;
    let index_bytes = usize::try_from(u64::from_le_bytes(*count)).ok()?.checked_mul(8)?.checked_add(TRAILER_BYTES)?;
    let (blocks, index) = body.split_at(body.len().checked_sub(index_bytes)?);
    Some((blocks, Reader::new(index)))
}

/// All that follows the blocks, which end at `position`. Each of `blocks` is a stored length and an algorithm.
pub(super) fn ending(compression: Compression, plain_bytes: u64, position: u64, blocks: &[[u32; 2]]) -> Vec<u8> {
    let [algorithm, level] = compression.algorithm_and_level();
    [
        &[VERSION, 0, 0, 0, algorithm, level, 0, 0],
        bytemuck::bytes_of(&[plain_bytes, position, BLOCK_BYTES as u64]),
        bytemuck::cast_slice(blocks),
        &(blocks.len() as u64).to_le_bytes(),
    ]
    .concat()
}

//! The algorithms that compress one block of a file.

use crate::ipc::{HEADER_BYTES, Header};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

// kdb+'s numbers for them.
const STORED: u8 = 0;
const IPC: u8 = 1;
const GZIP: u8 = 2;
const SNAPPY: u8 = 3;
const LZ4: u8 = 4;
const ZSTD: u8 = 5;

/// The fastest, because end of day waits for it.
const LEVEL: u8 = 1;

impl Compression {
    pub(super) fn algorithm_and_level(self) -> [u8; 2] {
        match self {
            Compression::None => [STORED, 0],
            Compression::Gzip => [GZIP, LEVEL],
            Compression::Snappy => [SNAPPY, 0],
            Compression::Lz4 => [LZ4, LEVEL],
            Compression::Zstd => [ZSTD, LEVEL],
        }
    }

    /// `None` if the block is better stored as it is.
    pub(super) fn pack(self, plain: &[u8]) -> Option<Vec<u8>> {
        let packed = match self {
            Compression::None => return None,
            Compression::Gzip => miniz_oxide::deflate::compress_to_vec_zlib(plain, LEVEL),
            Compression::Snappy => snap::raw::Encoder::new().compress_vec(plain).ok()?,
            Compression::Lz4 => lz4_flex::block::compress(plain),
            Compression::Zstd => zstd::bulk::compress(plain, LEVEL.into()).ok()?,
        };
        (packed.len() < plain.len()).then_some(packed)
    }
}

/// Returns how much of `plain` it filled.
pub(super) fn expand(algorithm: u32, block: &[u8], plain: &mut [u8]) -> Option<usize> {
    let limit = HEADER_BYTES + plain.len();
    let mut copy =
        |bytes: &[u8]| plain.get_mut(..bytes.len()).map(|room| room.copy_from_slice(bytes)).map(|()| bytes.len());
    match u8::try_from(algorithm).ok()? {
        STORED => copy(block),
        IPC => {
            let (header, sent) = block.split_first_chunk()?;
            copy(&Header::parse(*header).ok()?.body(sent, limit).ok()?)
        }
        GZIP => miniz_oxide::inflate::decompress_slice_iter_to_slice(plain, [block].into_iter(), true, false).ok(),
        SNAPPY => snap::raw::Decoder::new().decompress(block, plain).ok(),
        LZ4 => lz4_flex::block::decompress_into(block, plain).ok(),
        ZSTD => zstd::bulk::decompress_to_buffer(block, plain).ok(),
        _ => None,
    }
}

/// The most plain bytes that an algorithm's format can get from a stored one.
pub(super) fn greatest_ratio(algorithm: u32) -> u64 {
    match u8::try_from(algorithm) {
        Ok(STORED) => 1,
        Ok(IPC | SNAPPY | LZ4) => 256,
        Ok(GZIP) => 1032,
        _ => 1 << 15,
    }
}

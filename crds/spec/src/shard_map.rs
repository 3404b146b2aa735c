//! Which shard takes a symbol's new rows.

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const MAX_SHARDS: u32 = 64;
pub const MAX_PINS: usize = 4096;
pub(crate) const MAX_PINNED_SYMBOL_LENGTH: usize = 128;
pub(crate) const LETTERS: u32 = 26;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Hash,
    Alphabet,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    /// Quote one that YAML might take for a number or a boolean, such as `"0700"` or `"ON"`.
    #[schemars(length(max = MAX_PINNED_SYMBOL_LENGTH))]
    pub symbol: String,
    /// Shards are numbered from 0.
    #[schemars(range(max = MAX_SHARDS - 1))]
    pub shard: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardMap {
    /// Rises whenever anything else here changes.
    pub epoch: u64,
    pub shards: u32,
    pub strategy: Strategy,
    pub pins: Vec<Pin>,
}

impl ShardMap {
    pub fn placement(&self) -> Placement {
        let pins = self.pins.iter().map(|pin| (pin.symbol.as_bytes().into(), pin.shard)).collect();
        Placement { shards: self.shards, strategy: self.strategy, pins }
    }
}

/// A [`ShardMap`] made ready to be asked about every row.
#[derive(Clone, Debug)]
pub struct Placement {
    shards: u32,
    strategy: Strategy,
    pins: HashMap<Box<[u8]>, u32>,
}

impl Placement {
    /// Routers of different versions run side by side, so no release may change this answer.
    #[inline]
    pub fn shard_of(&self, symbol: &[u8]) -> u32 {
        if self.shards <= 1 {
            return 0;
        }
        if let Some(&shard) = self.pins.get(symbol) {
            return shard;
        }
        match self.strategy {
            Strategy::Hash => jump(fnv1a(symbol), self.shards),
            Strategy::Alphabet => letter(symbol) * self.shards / LETTERS,
        }
    }
}

/// Which of `shards`, a set of bits, takes a symbol while its own is down. Losing one of them moves no other's symbols.
pub fn stand_in(symbol: &[u8], shards: u64) -> u32 {
    let key = fnv1a(symbol);
    let weight = |shard: &u32| {
        let mixed = (key ^ u64::from(*shard)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    let members = (0..u64::BITS - shards.leading_zeros()).filter(|shard| shards >> shard & 1 == 1);
    members.max_by_key(weight).unwrap_or(0)
}

/// The first letter's place in the alphabet. Whatever sorts before A counts as A, and after Z as Z.
#[inline]
fn letter(symbol: &[u8]) -> u32 {
    symbol.first().map_or(0, |first| u32::from(first.to_ascii_uppercase().clamp(b'A', b'Z') - b'A'))
}

#[inline]
fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// Lamping and Veach's jump hash, in integers: one more shard takes its share of the keys and no other key moves.
#[inline]
fn jump(mut key: u64, shards: u32) -> u32 {
    let mut shard = 0;
    loop {
        key = key.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        let (dividend, divisor) = ((shard + 1) << 31, (key >> 33) + 1);
        // Comparing first saves the last division, which with few shards is often the only one.
        if dividend >= u64::from(shards) * divisor {
            return shard as u32;
        }
        shard = dividend / divisor;
    }
}

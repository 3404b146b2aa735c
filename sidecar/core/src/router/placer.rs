//! Remembers where symbols went, since placing one takes a division for each doubling of the shards.

use tickstack_kdb::Name;
use tickstack_spec::Placement;

const SLOT_BITS: u32 = 15;

pub(super) struct Placer {
    placement: Placement,
    /// A short name, with its shard's number plus one in the top byte.
    recent: Box<[u64; 1 << SLOT_BITS]>,
}

impl Placer {
    pub fn new(placement: Placement) -> Placer {
        Placer { placement, recent: vec![0; 1 << SLOT_BITS].try_into().expect("it has that length") }
    }

    #[inline]
    pub fn shard_of(&mut self, name: Name) -> u32 {
        let Some(word) = name.short() else { return self.placement.shard_of(name.text) };
        let slot = &mut self.recent[(word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS)) as usize];
        if *slot << 8 != word << 8 || *slot >> 56 == 0 {
            *slot = word | u64::from(self.placement.shard_of(name.text) + 1) << 56;
        }
        (*slot >> 56) as u32 - 1
    }
}

#[cfg(test)]
mod tests {
    use tickstack_spec::{ShardMap, Strategy};

    use super::*;

    #[test]
    fn it_agrees_with_the_map_when_names_share_slots() {
        let map = ShardMap { epoch: 0, shards: 64, strategy: Strategy::Hash, pins: Vec::new() };
        let (mut placer, placement) = (Placer::new(map.placement()), map.placement());
        let names = (0..100_000).map(|number| format!("{:x}", number * 4099)).chain([String::new()]);
        for name in names.clone().chain(names) {
            assert_eq!(placer.shard_of(Name::first(name.as_bytes())), placement.shard_of(name.as_bytes()), "{name}");
        }
    }
}

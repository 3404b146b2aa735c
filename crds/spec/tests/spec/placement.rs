use tickstack_spec::{Placement, ShardMap, stand_in};

fn placement(lines: &str) -> Placement {
    let spec = crate::spec(lines);
    ShardMap { epoch: 1, shards: spec.shards, strategy: spec.sharding.strategy, pins: spec.sharding.pins }.placement()
}

fn shards_of<const N: usize>(lines: &str, symbols: [&str; N]) -> [u32; N] {
    let placement = placement(lines);
    symbols.map(|symbol| placement.shard_of(symbol.as_bytes()))
}

/// The expected shards come from the published floating-point jump hash, over FNV-1a.
#[test]
fn the_hash_never_changes() {
    let symbols = ["", "AAPL", "MSFT", "IBM", "GOOG", "0700.HK", "btc-usd", "é"];
    assert_eq!(shards_of("shards: 2", symbols), [1, 0, 0, 1, 1, 0, 0, 1]);
    assert_eq!(shards_of("shards: 5", symbols), [1, 0, 4, 2, 2, 3, 0, 2]);
    assert_eq!(shards_of("shards: 64", symbols), [17, 9, 56, 19, 7, 23, 27, 19]);
}

#[test]
fn a_new_shard_takes_its_share_and_nothing_else_moves() {
    let symbols: Vec<_> = (0..40_000).map(|number| format!("S{number}")).collect();
    for old in [1, 2, 3, 7, 31, 63] {
        let [before, after] = [old, old + 1].map(|shards| placement(&format!("shards: {shards}")));
        let moved_to: Vec<_> = (symbols.iter().map(|symbol| symbol.as_bytes()))
            .filter(|symbol| before.shard_of(symbol) != after.shard_of(symbol))
            .map(|symbol| after.shard_of(symbol))
            .collect();
        assert!(moved_to.iter().all(|&shard| shard == old));
        let share = (moved_to.len() * (old as usize + 1)) as f64 / symbols.len() as f64;
        assert!((0.85..1.15).contains(&share), "shard {old} took {share} of its share");
    }
}

#[test]
fn the_alphabet_places_every_symbol() {
    let symbols = ["A", "MSFT", "N", "ZZ", "msft", "nvda", "", "0700", "_x", "é"];
    assert_eq!(shards_of("shards: 2\nsharding: {strategy: alphabet}", symbols), [0, 0, 1, 1, 0, 1, 0, 0, 1, 1]);
    for shards in 1..=64 {
        let placement = placement(&format!("shards: {shards}\nsharding: {{strategy: alphabet}}"));
        assert!((0..=u8::MAX).all(|byte| placement.shard_of(&[byte]) < shards));
    }
}

#[test]
fn a_pin_beats_the_strategy() {
    let lines = "shards: 2\nsharding: {strategy: alphabet, pins: [{symbol: AAPL, shard: 1}]}";
    assert_eq!(shards_of(lines, ["AAPL", "aapl", "AAPL.O"]), [1, 0, 0]);
}

#[test]
fn stand_ins_share_the_load_and_keep_their_symbols_when_another_is_lost() {
    let (mut counts, shards) = ([0; 64], 1 << 63 | 0b11010);
    for symbol in (0..40_000).map(|number| format!("S{number}")) {
        let (before, after) = (stand_in(symbol.as_bytes(), shards), stand_in(symbol.as_bytes(), shards & !0b1000));
        assert!(after != 3 && (before == after || before == 3));
        counts[before as usize] += 1;
    }
    for (shard, count) in counts.into_iter().enumerate() {
        assert!(if shards >> shard & 1 == 1 { (9_000..11_000).contains(&count) } else { count == 0 }, "{counts:?}");
    }
}

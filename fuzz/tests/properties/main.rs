//! Each target, on well-formed inputs and on changes to them. `FUZZ_SEEDS=41..42` replays a seed, or widens the search.

mod findings;
mod mutate;

use std::ops::Range;
use std::panic::catch_unwind;

use fastrand::Rng;
use tickstack_fuzz::{BATCH, COLUMN, IPC, LOG, MANIFEST, Q_CALL, Q_TEXT, Target, WIRE};

const CHANGES_PER_SAMPLE: usize = 10;

fn seeds(usual: u64) -> Range<u64> {
    std::env::var("FUZZ_SEEDS").map_or(0..usual, |range| {
        let (first, end) = range.split_once("..").expect("FUZZ_SEEDS is a range, such as 0..10000");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

/// `percent_taken` is the least share of samples that must be taken. A well-formed query may still signal an error.
fn holds(target: Target, samples: u64, percent_taken: usize) {
    let (mut taken, mut refused) = (0, 0);
    for seed in seeds(samples) {
        let check = |input: &[u8]| {
            let failed = |_| panic!("seed {seed} of {} failed on b\"{}\"", target.name, input.escape_ascii());
            catch_unwind(|| (target.check)(input)).unwrap_or_else(failed)
        };
        let random = &mut Rng::with_seed(seed);
        let (sample, other) = ((target.sample)(random), (target.sample)(random));
        let is_taken = check(&sample);
        assert!(is_taken || percent_taken < 100, "seed {seed} was refused: b\"{}\"", sample.escape_ascii());
        taken += usize::from(is_taken);
        for _ in 0..CHANGES_PER_SAMPLE {
            let mut input = sample.clone();
            (0..random.usize(1..4)).for_each(|_| mutate::mutate(&mut input, &other, random));
            refused += usize::from(!check(&input));
        }
    }
    let samples = seeds(samples).count();
    assert!(taken >= samples * percent_taken / 100 && refused >= samples / 2, "{taken} taken, {refused} refused");
}

#[test]
fn ipc() {
    holds(IPC, 1000, 100);
}

#[test]
fn batch() {
    holds(BATCH, 1000, 100);
}

#[test]
fn wire() {
    holds(WIRE, 1000, 100);
}

#[test]
fn log() {
    holds(LOG, 500, 100);
}

#[test]
fn column() {
    holds(COLUMN, 500, 100);
}

#[test]
fn q_text() {
    holds(Q_TEXT, 300, 50);
}

#[test]
fn q_call() {
    holds(Q_CALL, 1000, 10);
}

#[test]
fn manifest() {
    holds(MANIFEST, 20, 100);
}

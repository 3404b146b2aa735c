//! `TICKSTACK_SEEDS=5000` runs more seeds, and `TICKSTACK_SEEDS=41..42` replays one.

use std::ops::Range;
use std::sync::LazyLock;

use tickstack_sim::{Options, Summary, Violation, run};
use tickstack_spec::Durability;

const DISK: Options =
    Options { durability: Durability::Disk, disk_faults: true, reshards: false, ignores_syncs: false };

static USUAL_RUNS: LazyLock<Vec<Summary>> = LazyLock::new(|| passes(0..32, DISK));

fn asked_seeds() -> Option<Range<u64>> {
    let text = std::env::var("TICKSTACK_SEEDS").ok()?;
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    Some(first.parse().unwrap()..end.parse().unwrap())
}

fn passes(seeds: Range<u64>, options: Options) -> Vec<Summary> {
    seeds.map(|seed| run(seed, options).unwrap_or_else(|violation| panic!("seed {seed}: {violation:?}"))).collect()
}

#[test]
fn acknowledged_rows_are_stored_once_through_crashes_and_power_losses() {
    match asked_seeds() {
        Some(seeds) => _ = passes(seeds, DISK),
        None => _ = LazyLock::force(&USUAL_RUNS),
    }
}

#[test]
fn process_durability_is_enough_while_only_processes_die() {
    passes(asked_seeds().unwrap_or(0..6), Options { durability: Durability::Process, disk_faults: false, ..DISK });
}

#[test]
fn rows_and_their_order_survive_shards_coming_and_going() {
    let runs = passes(asked_seeds().unwrap_or(0..12), Options { reshards: true, ..DISK });
    let paths = [
        "a shard hands over its producers",
        "a retired shard is read",
        "a shard comes back",
        "a subscriber waits at a switch",
        "a call is fenced",
    ];
    let runs_with = |path: &str| runs.iter().filter(|run| run.paths.0.contains(path)).count();
    assert!(paths.iter().all(|path| runs_with(path) > 0), "{:?}", paths.map(runs_with));
}

#[test]
fn the_faults_reach_every_recovery_path() {
    let runs = &*USUAL_RUNS;
    assert!(runs.iter().all(|run| run.acknowledged_rows > 50));
    assert!(runs.iter().any(|run| run.reads > 20));
    let paths = [
        "a torn log",
        "a call is fenced",
        "a log is deleted",
        "an rdb goes back to its cut",
        "an rdb sheds some of its rows",
        "a cut overtakes an rdb",
        "a cut goes back",
        "a cut beyond the end",
        "a query takes part of the segments",
        "a query outlasts its date's roll",
        "segments interleave",
        "a compressed partition is read",
        "files go under a stalled reader",
        "Behind from the rdb",
        "Behind from the idb",
        "Behind from the hdb",
        "Moved from the rdb",
        "Moved from the idb",
        "Gone from the rdb",
        "Gone from the idb",
    ];
    let steps = ["open", "flush", "merge", "install", "confirm", "release", "expire", "backfill"];
    let mishaps = steps.iter().flat_map(|step| ["Error", "Kill", "PowerLoss"].map(|it| format!("{it} in {step}")));
    let is_missed = |path: &String| runs.iter().all(|run| !run.paths.0.contains(path));
    assert_eq!(Vec::from_iter(mishaps.chain(paths.map(String::from)).filter(is_missed)), [""; 0]);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(passes(0..2, DISK), passes(0..2, DISK));
}

#[test]
fn acknowledging_before_the_sync_is_caught() {
    let options = Options { durability: Durability::Process, ..DISK };
    assert!((0..20).any(|seed| matches!(run(seed, options), Err(Violation::Lost(_)))));
}

#[test]
fn a_disk_that_ignores_syncs_is_caught() {
    assert!((0..20).any(|seed| run(seed, Options { ignores_syncs: true, ..DISK }).is_err()));
}

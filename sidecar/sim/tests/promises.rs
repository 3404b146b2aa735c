//! `TICKSTACK_SEEDS=5000` runs more seeds, and `TICKSTACK_SEEDS=41..42` replays one.

use std::ops::Range;

use tickstack_sim::{Options, Summary, Violation, run};
use tickstack_spec::Durability;

const DISK: Options = Options { durability: Durability::Disk, disk_faults: true, ignores_syncs: false };

fn seeds() -> Range<u64> {
    let text = std::env::var("TICKSTACK_SEEDS").unwrap_or("150".into());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

fn passes(seeds: Range<u64>, options: Options) -> Vec<Summary> {
    seeds.map(|seed| run(seed, options).unwrap_or_else(|violation| panic!("seed {seed}: {violation:?}"))).collect()
}

#[test]
fn acknowledged_rows_are_stored_once_through_crashes_and_power_losses() {
    passes(seeds(), DISK);
}

#[test]
fn process_durability_is_enough_while_only_processes_die() {
    passes(seeds(), Options { durability: Durability::Process, disk_faults: false, ..DISK });
}

#[test]
fn the_faults_reach_every_recovery_path() {
    let runs = passes(0..20, DISK);
    assert!(runs.iter().all(|run| run.acknowledged_rows > 100));
    assert!(runs.iter().any(|run| run.queries > 5));
    assert!(runs.iter().any(|run| run.torn_bytes > 0));
    assert!(runs.iter().any(|run| run.rdbs_started_afresh > 0));
    assert!(runs.iter().any(|run| run.fenced_calls > 0));
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(passes(0..5, DISK), passes(0..5, DISK));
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

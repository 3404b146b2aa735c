//! `TICKSTACK_SEEDS=5000` runs more seeds. `TICKSTACK_SEEDS=41..42` replays one, and prints what happens.

use std::ops::Range;
use std::sync::{LazyLock, Mutex, PoisonError};

use tickstack_sim::{HOUSEKEEPING, Hazard, Paths, Run, Summary};

const QUICK_SEEDS: Range<u64> = 0..48;

static QUICK_RUNS: LazyLock<Vec<Summary>> = LazyLock::new(|| passes(QUICK_SEEDS));

fn asked_seeds() -> Option<Range<u64>> {
    let text = std::env::var("TICKSTACK_SEEDS").ok()?;
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("TICKSTACK_SEEDS is a count, or a range such as 41..42");
    Some(number(first)..number(end))
}

/// Goes on past a failure, so that a long run shows them all.
fn passes(seeds: Range<u64>) -> Vec<Summary> {
    let is_traced = seeds.clone().count() == 1;
    let (mut summaries, mut failed) = (Vec::new(), Vec::new());
    for seed in seeds {
        match std::panic::catch_unwind(|| Run { seed, is_traced, ..Run::default() }.play()) {
            Ok(Ok(summary)) => summaries.push(summary),
            outcome => {
                eprintln!("{}", outcome.map_or(format!("seed {seed} panicked"), |it| it.unwrap_err().to_string()));
                failed.push(seed);
            }
        }
        if (seed + 1).is_multiple_of(250) {
            eprintln!("through seed {seed}: {} passed, {} failed", summaries.len(), failed.len());
        }
    }
    if let Some(first) = failed.first() {
        panic!("seeds {failed:?} failed; TICKSTACK_SEEDS={first}..{} replays the first", first + 1);
    }
    summaries
}

fn paths_of(runs: &[Summary]) -> Paths {
    let mut all = Paths::default();
    runs.iter().for_each(|run| all.add(&run.paths));
    all
}

#[test]
fn every_seed_keeps_the_promises() {
    let asked = asked_seeds().map(passes);
    let runs = asked.as_ref().unwrap_or_else(|| &QUICK_RUNS);
    paths_of(runs).0.iter().for_each(|(path, count)| println!("{count:>10} {path}"));
    let sum = |count: fn(&Summary) -> u64| runs.iter().map(count).sum::<u64>();
    let (steps, rows, reads) = (sum(|run| run.steps), sum(|run| run.acknowledged_rows as u64), sum(|run| run.reads));
    println!("{} seeds: {steps} steps, {rows} acknowledged rows, {reads} checked answers", runs.len());
    assert!(rows > 0 && reads > 0);
}

/// Any change to the roles deals the chances afresh. So the quick set takes in more seeds while a rare path is missing.
#[track_caller]
fn are_met(paths: impl IntoIterator<Item = String>) {
    const MOST_SEEDS: u64 = 3 * QUICK_SEEDS.end;
    static MET: LazyLock<Mutex<(u64, Paths)>> = LazyLock::new(|| Mutex::new((QUICK_SEEDS.end, paths_of(&QUICK_RUNS))));
    let (seeds, met) = &mut *MET.lock().unwrap_or_else(PoisonError::into_inner);
    let mut missing = Vec::from_iter(paths);
    while *seeds < MOST_SEEDS && missing.iter().any(|path| !met.0.contains_key(path)) {
        met.add(&paths_of(&passes(*seeds..*seeds + 4)));
        *seeds += 4;
    }
    missing.retain(|path| !met.0.contains_key(path));
    assert_eq!(missing, [""; 0], "never met");
}

fn pairs(firsts: &[&str], word: &str, seconds: &[&str]) -> Vec<String> {
    firsts.iter().flat_map(|first| seconds.iter().map(move |second| format!("{first} {word} {second}"))).collect()
}

#[test]
fn every_hazard_strikes_during_a_flush_a_roll_and_a_re_sharding() {
    are_met(Hazard::ALL.iter().flat_map(|(hazard, _)| pairs(&[&format!("{hazard:?}")], "during", &HOUSEKEEPING)));
}

#[test]
fn disks_fail_in_every_way_and_in_every_kind_of_work() {
    let wdbs_work = ["open", "flush", "merge", "install", "confirm", "release", "expire", "backfill"];
    let tickerplants_work = ["an append", "a sync", "a roll", "recovery"];
    let refusals = ["a short write", "a refused write", "a refused name"];
    let by_disk = ["a log", "a volume"].into_iter().flat_map(|disk| {
        ["unsynced bytes of _ are lost", "a write to _ is torn", "sectors of _ persist out of order"]
            .map(|path| path.replace('_', disk))
    });
    are_met(by_disk.chain(["a sync of a log fails".into(), "a sync on a volume fails".into()]));
    are_met(pairs(&["Error", "Kill", "PowerLoss", "Full volume"], "in", &wdbs_work));
    are_met(pairs(&["Error", "Kill", "PowerLoss"], "of a tickerplant in", &tickerplants_work));
    are_met(pairs(&["Full logs"], "in", &["an append", "a roll", "recovery"]));
    are_met(pairs(&refusals, "on", &["full logs", "a full volume"]));
}

#[test]
fn every_clock_jumps_both_ways() {
    are_met(pairs(&["ClockForward", "ClockBack"], "in the", &["router", "tickerplant", "wdb"]));
    are_met(pairs(&["ClockForward", "ClockBack"], "to", &["another date"]));
}

#[test]
fn the_faults_reach_every_recovery_path() {
    let paths = [
        "a torn log",
        "a tickerplant starts stalled",
        "a tickerplant recovers without restarting",
        "a recovery begins a new run",
        "a shard answers while its log cannot be written",
        "a write is lost with its connection",
        "a write outlives its connection",
        "a receipt is lost with its connection",
        "a call is fenced",
        "a shard's rows are diverted",
        "two shards' rows are diverted",
        "a diversion ends",
        "a held row follows diverted ones",
        "an rdb stops at its cap",
        "an rdb gets an early flush",
        "a log is deleted",
        "an idb will not confirm a segment",
        "an rdb goes back to its cut",
        "an rdb sheds some of its rows",
        "a cut overtakes an rdb",
        "an idb is asked about a cut that it has not confirmed",
        "a cut goes back",
        "a cut beyond the end",
        "a query takes part of the segments",
        "a query outlasts its date's roll",
        "a query keeps to segments",
        "the idb is asked whether the rdb is current",
        "segments interleave",
        "a compressed partition is read",
        "files go under a stalled reader",
        "a shard hands over its producers",
        "a retired shard is read",
        "a shard comes back",
        "a subscriber waits at a switch",
    ];
    are_met(paths.map(String::from));
    are_met(pairs(&["Behind"], "from the", &["rdb", "idb", "hdb"]));
    are_met(pairs(&["Moved", "Gone"], "from the", &["rdb", "idb"]));
    are_met(pairs(
        &["work goes on"],
        "without",
        &["a tickerplant", "room for logs", "the planner", "a wdb", "room on a volume", "new segments"],
    ));
}

/// Down to each byte written to each disk.
#[test]
fn a_seed_replays_exactly() {
    assert_eq!(passes(0..4), QUICK_RUNS[..4]);
    assert_ne!(QUICK_RUNS[0].checksums, QUICK_RUNS[1].checksums);
}

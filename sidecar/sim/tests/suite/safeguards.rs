//! A check that cannot fail proves nothing. So each safeguard is taken away in turn, and a seed must fail for it.

use tickstack_sim::{Run, Safeguard, Violation};

/// One of the first seeds fails as expected, and again at the same step when it is replayed.
#[track_caller]
fn is_missed(safeguard: Safeguard, is_expected: fn(&Violation) -> bool) {
    let play = |seed| Run { seed, lacks: Some(safeguard), ..Run::default() }.play().err();
    // The other seeds make long runs, or promise nothing after a power loss.
    let seeds = (0..200).filter(|seed| seed % 4 < 2);
    let failure = seeds.filter_map(play).find(|failure| is_expected(&failure.violation)).expect("no seed fails so");
    println!("without {safeguard:?}: {failure}");
    assert_eq!(play(failure.seed), Some(failure));
}

#[test]
fn without_the_sync_before_an_acknowledgement_rows_are_lost() {
    is_missed(Safeguard::SyncBeforeAcknowledging, |violation| matches!(violation, Violation::Lost(_)));
}

#[test]
fn a_disk_that_ignores_syncs_is_noticed() {
    is_missed(Safeguard::HonestDisk, |violation| matches!(violation, Violation::Lost(_) | Violation::Failed(_)));
}

#[test]
fn without_the_check_for_a_routers_resends_rows_are_repeated() {
    is_missed(Safeguard::CheckForResends, |violation| matches!(violation, Violation::Repeated(_)));
}

#[test]
fn without_the_check_for_a_producers_retries_rows_are_repeated() {
    is_missed(Safeguard::CheckForRetries, |violation| matches!(violation, Violation::Repeated(_)));
}

#[test]
fn an_rdb_that_sheds_before_the_idb_confirms_leaves_queries_unanswered() {
    is_missed(Safeguard::WaitForTheIdb, |violation| *violation == Violation::Stuck("an answer in an outage"));
}

#[test]
fn an_idb_that_confirms_what_it_cannot_read_fails_queries() {
    is_missed(Safeguard::IdbOpensSegments, |it| matches!(it, Violation::Failed(text) if text.contains("unreadable")));
}

#[test]
fn an_idb_that_answers_before_it_confirms_loses_rows() {
    is_missed(Safeguard::IdbWaitsForTheCut, |violation| matches!(violation, Violation::Lost(_)));
}

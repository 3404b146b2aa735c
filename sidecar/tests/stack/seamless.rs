//! Feeds and queries go on through flushes and rolls, with late rows and one dated 2100.

use std::time::Instant;

use crate::days::TWO_ROUTERS;
use crate::harness::Stack;
use crate::shard_folder::*;
use crate::traffic::{BATCH_ROWS, Feed, MANIFEST, Traffic};

const DATES: [&str; 3] = ["2024.01.02", "2024.01.03", "2024.01.04"];
/// On each shard, so over 50 in all.
const FLUSHES_A_DATE: usize = 17;

fn flush_and_roll(stack: &Stack, traffic: &Traffic) {
    let shards = [0, 1].map(|shard| ShardFolder::of(stack, shard));
    for date in DATES {
        traffic.wait_until(|| shards.iter().all(|shard| shard.segments(date) >= FLUSHES_A_DATE));
        close(stack, date);
    }
    close_and_merge(stack, DATES[2]);
    assert!(shards.iter().all(|shard| shard.list("hdb") == format!("{} sym", DATES.join(" "))));
}

#[test]
fn every_answer_is_whole_through_fifty_flushes_and_three_rolls() {
    let stack = Stack::start(&format!("{MANIFEST}  writedown: {{interval: 3s}}\n"));
    Traffic::during(&stack, &[Feed::Live("router-0")], |traffic| flush_and_roll(&stack, traffic));
}

#[test]
fn every_answer_is_whole_with_two_routers_and_while_segments_are_deleted() {
    let settings = "  writedown: {interval: 1h, maxBytes: 1Ki}\n  queries: {timeout: 10s}\n";
    let stack = Stack::start(&format!("{MANIFEST}{TWO_ROUTERS}{settings}"));
    Traffic::during(&stack, &[Feed::Live("router-0"), Feed::Live("router-1")], |traffic| {
        flush_and_roll(&stack, traffic);
        traffic.wait_until(|| (0..2).all(|shard| ShardFolder::of(&stack, shard).stage(DATES[0]).is_none()));
    });
}

#[test]
fn a_replay_at_100_times_speed_is_flushed_by_its_own_times_and_a_wild_one_causes_no_storm() {
    const INTERVAL_SECONDS: usize = 10;
    // The long timeout keeps every segment to be counted.
    let settings = format!("  writedown: {{interval: {INTERVAL_SECONDS}s}}\n  queries: {{timeout: 1h}}\n");
    let (stack, start) = (Stack::start(&format!("{MANIFEST}{settings}")), Instant::now());
    let sent = Traffic::during(&stack, &[Feed::Replay], |traffic| flush_and_roll(&stack, traffic));

    let by_events = sent.len() / BATCH_ROWS as usize / INTERVAL_SECONDS;
    for shard in [0, 1].map(|shard| ShardFolder::of(&stack, shard)) {
        let flushes: usize = DATES.iter().chain(&["2024.01.05"]).map(|date| shard.segments(date)).sum();
        let by_clock_and_rolls = start.elapsed().as_secs() as usize / INTERVAL_SECONDS + DATES.len();
        assert!(flushes > by_clock_and_rolls, "the clock could have caused all {flushes} flushes");
        // Late rows may count as a second clock. A storm would be a flush for each batch: ten an interval.
        assert!(flushes <= 2 * by_events + by_clock_and_rolls, "{flushes} flushes in {by_events} intervals");
    }
}

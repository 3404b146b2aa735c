//! The wdb is killed in flushes and rolls, and the history still ends up holding what was sent.

use std::time::Duration;

use rustix::process::Signal;

use crate::harness::Stack;
use crate::shard_folder::*;
use crate::traffic::{Feed, MANIFEST, Traffic};

fn start() -> Stack {
    Stack::start(&format!("{MANIFEST}  writedown: {{interval: 3s}}\n"))
}

/// Read with no server, the shards hold each row once, in order of date, then `sym`, then arrival.
fn check_history(stack: &Stack, open: &str, sent: &[i64]) {
    close_and_merge(stack, open);
    for table in ["trade", "quote"] {
        let mut stored = Vec::new();
        for shard in [0, 1].map(|shard| ShardFolder::of(stack, shard)) {
            let rows = format!("{}\nrows:select from {table};", include_str!("traffic.q"));
            let checks = format!("(rows~`date`sym`size xasc rows;(delete date from rows)~{table}Rows rows`size)");
            assert_eq!(shard.open(&format!("{rows}{checks}")), serde_json::json!([true, true]));
            stored.extend(serde_json::from_value::<Vec<i64>>(shard.open(&format!("exec size from {table}"))).unwrap());
            assert_eq!(shard.list("staging"), "");
        }
        stored.sort();
        assert_eq!(stored, sent, "{table}");
    }
}

/// Watches closely enough to catch a step half done, and gives up after a while, since any moment will do.
fn pounce(is_time: impl Fn() -> bool) {
    for _ in (0..5000).take_while(|_| !is_time()) {
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[test]
fn at_each_stage_of_a_roll() {
    const DATE: &str = "2024.01.02";
    let stack = start();
    let shard = ShardFolder::of(&stack, 0);
    // Each stage is held by something in the way of the next, which goes only once the wdb can take no more steps.
    let kill_at = |stage, release: &dyn Fn()| {
        shard.wait_for_stage(DATE, stage);
        stack.signal("wdb-0", Signal::STOP);
        assert_eq!(shard.stage(DATE).unwrap(), stage);
        release();
        stack.kill("wdb-0");
    };
    let sent = Traffic::during(&stack, &[Feed::Live("router-0")], |traffic| {
        traffic.wait_until(|| shard.segments(DATE) >= 3);
        kill_at("open", &|| ());
        let before = shard.segments(DATE);
        traffic.wait_until(|| shard.segments(DATE) >= before + 3);

        let (staging, foreign) = (shard.path("staging"), shard.obstruct(DATE));
        std::fs::remove_dir(&staging).unwrap();
        std::fs::write(&staging, "").unwrap();
        stack.signal("hdb-0-0", Signal::STOP);
        close(&stack, DATE);
        kill_at("closed", &|| std::fs::remove_file(&staging).unwrap());
        kill_at("staged", &|| std::fs::remove_dir(&foreign).unwrap());
        kill_at("merged", &|| stack.kill("hdb-0-0"));
        kill_at("confirmed", &|| ());
    });
    check_history(&stack, "2024.01.03", &sent);
}

#[test]
fn at_random_moments_along_with_the_tiers() {
    let stack = start();
    let sent = Traffic::during(&stack, &[Feed::Live("router-0")], |traffic| {
        for (round, other) in ["idb", "hdb", "rdb", "hdb", "idb", "rdb"].into_iter().enumerate() {
            let (date, flushing, rolling) = (format!("2024.01.0{}", round + 2), round % 2, (round + 1) % 2);
            let shards = [0, 1].map(|shard| ShardFolder::of(&stack, shard));
            traffic.wait_until(|| shards.iter().all(|shard| shard.segments(&date) >= 2));

            // A segment's folder appears as its flush begins.
            let next = shards[flushing].path(&format!("segments/{date}/{}", shards[flushing].segments(&date)));
            pounce(|| next.exists());
            stack.signal(&format!("wdb-{flushing}"), Signal::KILL);

            close(&stack, &date);
            pounce(|| shards[rolling].stage(&date).unwrap() != "open");
            std::thread::sleep(Duration::from_millis(fastrand::u64(0..20)));
            stack.kill(&format!("wdb-{rolling}"));
            stack.kill(&format!("{other}-{rolling}-0"));
        }
    });
    check_history(&stack, "2024.01.08", &sent);
}

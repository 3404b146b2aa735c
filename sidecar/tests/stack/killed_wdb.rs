//! The wdb is killed at each stage of a roll, and the history still ends up holding what was sent.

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

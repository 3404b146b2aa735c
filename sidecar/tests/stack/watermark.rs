//! What the rdb and the wdb hold on each side of the watermark.

use std::os::unix::fs::FileExt;

use rustix::process::Signal;
use tickstack_kdb::log::HEADER;

use crate::harness::*;
use crate::shard_folder::*;

const DATE: &str = "2024.01.02";

/// The clock causes no flush, and a row in a new hour does.
fn start() -> (Stack, ShardFolder) {
    let stack = Stack::start(&format!("{}  writedown: {{interval: 1h}}\n", one_shard()));
    let shard = ShardFolder::of(&stack, 0);
    (stack, shard)
}

fn publish_at(stack: &Stack, hour: usize, size: usize) {
    publish(&mut stack.router(), "trade", &format!("({DATE}D{hour:02};`A;1f;{size})"));
}

#[test]
fn the_rdb_sheds_only_what_the_idb_has_confirmed() {
    let (stack, shard) = start();
    publish_at(&stack, 1, 0);
    wait_for_status(&stack, "rdb-0-0", "rows=1");
    stack.signal("idb-0-0", Signal::STOP);
    for flush in 1..=2 {
        publish_at(&stack, 1 + flush, flush);
        shard.wait_for_segments(DATE, flush);
    }
    wait_for_status(&stack, "rdb-0-0", "rows=3");
    let held = stack.connect("rdb-0-0").query("exec size from trade");
    stack.signal("idb-0-0", Signal::CONT);
    assert_eq!(held.unwrap(), q("til 3"));

    wait_for_status(&stack, "rdb-0-0", "rows=0");
    wait_for_status(&stack, "idb-0-0", "rows=3");
    assert_eq!(stack.query("exec size from trade"), q("til 3"));
}

#[test]
fn a_restarted_rdb_or_wdb_replays_only_from_the_watermark() {
    let (stack, shard) = start();
    [1, 1, 2].into_iter().zip(0..).for_each(|(hour, size)| publish_at(&stack, hour, size));
    wait_for_status(&stack, "idb-0-0", "rows=3");
    (3..5).for_each(|size| publish_at(&stack, 2, size));

    // Whoever read the first message again would fail.
    let log = std::fs::File::options().write(true).open(shard.path(&format!("log/tick{DATE}"))).unwrap();
    log.write_all_at(&[0x5a; 16], HEADER.len() as u64).unwrap();
    ["rdb-0-0", "wdb-0"].iter().for_each(|name| stack.kill(name));
    publish_at(&stack, 2, 5);
    for name in ["rdb-0-0", "wdb-0"] {
        wait_for_status(&stack, name, "health=`ready,rows=3,lag=0");
    }
    assert_eq!(stack.query("exec size from trade"), q("til 6"));
    close_and_merge(&stack, DATE);
    assert_eq!(shard.open("exec size from trade"), serde_json::json!([0, 1, 2, 3, 4, 5]));
}

#[test]
fn publishing_queries_and_rolls_go_on_while_the_wdb_is_down() {
    let (stack, shard) = start();
    (0..2).for_each(|size| publish_at(&stack, 1 + size, size));
    wait_for_status(&stack, "idb-0-0", "rows=2");
    stack.signal("wdb-0", Signal::STOP);
    for (size, date) in [(2, DATE), (3, "2024.01.03")] {
        publish_at(&stack, 1 + size, size);
        close(&stack, date);
    }
    publish_at(&stack, 5, 4);
    let answers = (stack.query("select date,size from trade"), stack.today().query("exec size from trade").unwrap());
    stack.kill("wdb-0");
    let expected = q("([]date:2024.01.02+0 0 0 1 2;size:til 5)");
    assert_eq!(answers, (expected.clone(), q("enlist 4")));

    shard.wait_for_stage("2024.01.03", "confirmed");
    wait_for_status(&stack, "rdb-0-0", "rows=1");
    assert_eq!(stack.query("select date,size from trade"), expected);
}

#[test]
fn rows_stay_in_the_rdb_while_a_flush_fails() {
    let (stack, shard) = start();
    let obstacle = shard.path(".catalogue.json.next");
    std::fs::create_dir(&obstacle).unwrap();
    (0..2).for_each(|size| publish_at(&stack, 1 + size, size));
    let detail = wait_for_status(&stack, "wdb-0", "health=`degraded");
    assert!(detail.starts_with("cannot write down") && detail.contains("catalogue.json"), "{detail}");
    wait_for_status(&stack, "rdb-0-0", "rows=2");
    assert_eq!(stack.query("exec size from trade"), q("0 1"));

    std::fs::remove_dir(obstacle).unwrap();
    wait_for_status(&stack, "rdb-0-0", "rows=0");
    wait_for_status(&stack, "wdb-0", "health=`ready");
    assert_eq!(stack.query("exec size from trade"), q("0 1"));
}

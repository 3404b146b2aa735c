//! How closed dates reach the history, and leave it.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;
use crate::shard_folder::*;

const DATED_SIZES: &str = "select date,size from trade";

#[test]
fn a_step_that_fails_shows_in_status_and_its_date_is_served_from_segments_until_it_succeeds() {
    let stack = Stack::start(&format!("{}  writedown: {{interval: 1s}}\n", one_shard()));
    let (shard, before) = (ShardFolder::of(&stack, 0), pids(&stack));
    let foreign = shard.obstruct("2024.01.02");
    std::fs::write(foreign.join("notes"), "mine").unwrap();
    publish(&mut stack.router(), "trade", "(`Z`A;1 1f;1 2)");
    close(&stack, "2024.01.02");
    let detail = wait_for_status(&stack, "wdb-0", "health=`degraded");
    assert!(detail.starts_with("end of day 2024.01.02: ") && detail.contains("hdb/2024.01.02"), "{detail}");

    // The new date is flushed meanwhile.
    publish(&mut stack.router(), "trade", "(`Z`A;1 1f;3 4)");
    wait_for_status(&stack, "idb-0-0", "rows=4");
    let expected = q("([]date:2024.01.02+0 0 1 1;size:2 1 3 4)");
    assert_eq!(stack.query(DATED_SIZES), expected);
    assert_eq!(shard.list("hdb/2024.01.02"), "notes");

    std::fs::remove_dir_all(foreign).unwrap();
    wait_for_status(&stack, "idb-0-0", "rows=2");
    wait_for_status(&stack, "wdb-0", "health=`ready,0=count each detail");
    assert_eq!((stack.query(DATED_SIZES), shard.open("exec size from trade")), (expected, json!([2, 1])));
    assert_eq!(pids(&stack), before);
}

#[test]
fn status_shows_the_step_that_end_of_day_has_reached() {
    let stack = Stack::start(&one_shard());
    publish(&mut stack.router(), "trade", "(`Z`A;1 1f;1 2)");
    stack.signal("hdb-0-0", Signal::STOP);
    close(&stack, "2024.01.02");
    let detail = wait_for_status(&stack, "wdb-0", "detail like \"*hdb*\"");
    let answer = stack.query("exec size from trade");
    stack.signal("hdb-0-0", Signal::CONT);
    assert_eq!((&*detail, answer), ("end of day 2024.01.02: waiting for the hdb to read the partition", q("2 1")));

    wait_for_status(&stack, "hdb-0-0", "date=2024.01.02");
    wait_for_status(&stack, "wdb-0", "health=`ready,0=count each detail");
}

#[test]
fn a_stack_that_was_down_across_three_rolls_merges_the_segments_that_it_left() {
    let mut stack = Stack::start(&format!("{MANIFEST}  writedown: {{interval: 1h}}\n"));
    let shards = [0, 1].map(|shard| ShardFolder::of(&stack, shard));
    let foreign = shards.each_ref().map(|shard| shard.obstruct("2024.01.02"));
    let publish_at = |time, size| publish(&mut stack.router(), "trade", &format!("(2#{time};`Z`A;1 1f;2#{size})"));
    for (date, size) in [("2024.01.02", 1), ("2024.01.03", 2)] {
        publish_at("0D10", size);
        close(&stack, date);
    }
    publish_at("0D10", 3);
    publish_at("0D11", 4);
    shards.iter().for_each(|shard| shard.wait_for_segments("2024.01.04", 1));
    publish_at("0D11", 5);
    stack.stop();
    assert_eq!(shards[0].stage("2024.01.03").unwrap(), "closed");
    foreign.iter().for_each(|folder| std::fs::remove_dir(folder).unwrap());

    stack.restart_at("2024-01-07T12:00:00Z");
    let expected = q("([]date:2024.01.02+0 0 1 1,6#2;size:1 1 2 2 3 4 5 3 4 5)");
    assert_eq!(stack.query(DATED_SIZES), expected);
    close_and_merge(&stack, "2024.01.06");
    assert_eq!((stack.query(DATED_SIZES), stack.query(".u.d")), (expected, q("2024.01.07")));
    for shard in shards {
        assert_eq!(shard.list("hdb"), "2024.01.02 2024.01.03 2024.01.04 sym");
        assert_eq!(shard.open("exec size from trade"), json!([1, 2, 3, 4, 5]));
    }
}

#[test]
fn the_rows_of_a_table_that_does_not_persist_go_at_end_of_day() {
    let manifest = one_shard().replace("- name: news\n", "- name: news\n      persist: false\n");
    let stack = Stack::start(&format!("{manifest}  writedown: {{interval: 1h}}\n"));
    let shard = ShardFolder::of(&stack, 0);
    let publish_news = |hour| publish(&mut stack.router(), "news", &format!("(0D{hour};`A;\"up\")"));
    publish(&mut stack.router(), "trade", "(`A;1f;1)");
    ["10", "11"].into_iter().for_each(publish_news);
    shard.wait_for_segments("2024.01.02", 1);
    publish_news("11");
    assert_eq!(stack.query("exec time from news"), q("0D10 0D11 0D11"));

    // They go at once, however long the merge takes.
    let foreign = shard.obstruct("2024.01.02");
    close(&stack, "2024.01.02");
    publish_news("12");
    let check = || assert_eq!(stack.query("(count news;exec time from news;count trade)"), q("(1;enlist 0D12;1)"));
    check();
    shard.wait_for_stage("2024.01.02", "staged");
    check();
    std::fs::remove_dir(foreign).unwrap();
    close_and_merge(&stack, "2024.01.02");
    check();
    assert_eq!(shard.list("hdb/2024.01.02"), "trade");
}

#[test]
fn an_expired_date_leaves_answers_at_once_and_the_disk_when_no_query_can_need_it() {
    let manifest =
        |timeout| format!("{}  storage: {{historyRetentionDays: 2}}\n  queries: {{timeout: {timeout}}}\n", one_shard());
    let stack = Stack::start(&manifest("1h"));
    let shard = ShardFolder::of(&stack, 0);
    for day in 2..=5 {
        publish(&mut stack.router(), "trade", &format!("(`A;1f;{day})"));
        close_and_merge(&stack, &format!("2024.01.0{day}"));
    }
    let check = || {
        let expected = q("(2024.01.04 2024.01.05 2024.01.06;4 5)");
        assert_eq!(eventually(|| stack.connect("gateway-0").query("(date;exec size from trade)").ok()), expected);
    };
    wait_for_status(&stack, "idb-0-0", "rows=0");
    check();
    assert_eq!(shard.list("hdb"), "2024.01.02 2024.01.03 2024.01.04 2024.01.05 sym");
    assert_eq!(shard.list("segments"), "2024.01.02 2024.01.03 2024.01.04 2024.01.05");

    stack.edit(&manifest("1s"));
    eventually(|| shard.list("segments").is_empty().then_some(()));
    assert_eq!((shard.list("hdb"), shard.list("staging")), ("2024.01.04 2024.01.05 sym".into(), String::new()));
    check();
}

#[test]
fn the_port_for_today_has_only_the_open_date_and_no_column_for_it() {
    let stack = Stack::start(&format!("{MANIFEST}  writedown: {{interval: 1h}}\n"));
    let mut today = stack.today();
    let publish_at = |time, sizes| publish(&mut stack.router(), "trade", &format!("(2#{time};`Z`A;1 1f;{sizes})"));
    publish_at("0D10", "1 2");
    publish_at("0D11", "3 4");
    wait_for_status(&stack, "idb-0-0", "rows=2");
    publish_at("0D11", "5 6");
    assert_eq!(today.query("(cols trade;exec size from trade)").unwrap(), q("(`time`sym`price`size;1+til 6)"));
    assert_eq!(signal(today.query("select from trade where date=2024.01.02")), "date");

    close(&stack, "2024.01.02");
    let empty = q("([]time:`timestamp$();sym:`symbol$();price:`float$();size:`long$())");
    assert_eq!(today.query("select from trade").unwrap(), empty);
    close_and_merge(&stack, "2024.01.02");
    assert_eq!(today.query("select from trade").unwrap(), empty);
    publish_at("0D10", "7 8");
    assert_eq!(today.query("(.u.d;exec size from trade)").unwrap(), q("(2024.01.03;7 8)"));
    assert_eq!(stack.query("count trade"), q("8"));
}

//! Editing `spec.shards` under a running stack.

use rustix::process::Signal;
use tickstack_kdb::Value;

use crate::harness::*;
use crate::shard_folder::*;
use crate::traffic::{self, Feed, Traffic};

fn with_shards(manifest: &str, shards: u32) -> String {
    manifest.replace("shards: 2", &format!("shards: {shards}"))
}

fn roles_of(stack: &Stack, shard: u32) -> Vec<String> {
    stack
        .processes()
        .iter()
        .filter(|process| process["shard"] == shard)
        .map(|process| process["role"].as_str().unwrap().into())
        .collect()
}

fn wait_until_retired(stack: &Stack, shard: u32) {
    eventually(|| (roles_of(stack, shard) == ["wdb", "hdb"]).then_some(()));
}

#[test]
fn feeds_queries_and_a_subscriber_go_on_while_shards_come_and_go() {
    let manifest = format!("{}  writedown: {{interval: 20s}}\n", traffic::MANIFEST);
    let stack = Stack::start(&manifest);
    let mut subscriber = stack.router();
    subscriber.query(".u.sub[`trade;`]").unwrap();
    let (sent, pushes) = std::thread::scope(|scope| {
        let pushes = scope.spawn(|| {
            let last = q("(`.u.end;2024.01.03)");
            std::iter::repeat_with(|| subscriber.receive().unwrap())
                .take_while(|push| *push != last)
                .collect::<Vec<_>>()
        });
        let sent = Traffic::during(&stack, &[Feed::Live("router-0")], |traffic| {
            stack.apply(&with_shards(&manifest, 4));
            stack.apply(&with_shards(&manifest, 1));
            close(&stack, "2024.01.02");
            (1..4).for_each(|shard| wait_until_retired(&stack, shard));
            traffic.wait_for_answers(14);
            stack.apply(&with_shards(&manifest, 3));
        });
        close(&stack, "2024.01.03");
        (sent, pushes.join().unwrap())
    });
    let stages = stack.query("exec stage from .ts.processes where role=`hdb");
    assert_eq!(stages, q("`active`active`active`retired"));
    assert_eq!(stack.connect("tickerplant-2").query(".u.d").unwrap(), q("2024.01.04"));

    let (mut sizes, mut latest) = (Vec::new(), std::collections::BTreeMap::new());
    for rows in pushes.iter().filter_map(|push| push.item(2)) {
        let [syms, own] = ["sym", "size"].map(|name| rows.as_table().unwrap().column(name).unwrap());
        for (sym, size) in syms.items().zip(longs(own)) {
            assert!(latest.insert(sym.as_symbol().unwrap().clone(), size) < Some(size), "{size} came late");
            sizes.push(size);
        }
    }
    sizes.sort();
    assert_eq!(sizes, sent);
}

#[test]
fn a_symbol_that_moves_reaches_a_subscriber_in_order_though_its_old_shard_is_slow() {
    let stack = Stack::start(MANIFEST);
    let (mut feed, mut subscriber) = (stack.router(), stack.router());
    subscriber.query(".u.sub[`trade;`]").unwrap();
    // More than the sockets hold, so that most of it waits in shard 1's log.
    const ROWS: usize = 100_000;
    (0..12).for_each(|_| publish(&mut feed, "trade", &format!("({ROWS}#`Z;{ROWS}#1f;{ROWS}#1)")));
    stack.apply(&with_shards(MANIFEST, 1));
    publish(&mut feed, "trade", "(`Z;1f;2)");
    close_and_merge(&stack, "2024.01.02");
    assert_eq!(roles_of(&stack, 1).len(), 5);

    assert_eq!(receive_sizes(&mut subscriber, 12 * ROWS + 1).iter().position(|&size| size == 2), Some(12 * ROWS));
    assert_eq!(subscriber.receive().unwrap(), q("(`.u.end;2024.01.02)"));
    wait_until_retired(&stack, 1);
}

/// Routers change their maps at different moments, so on its new connection any of its symbols may have moved.
#[test]
fn a_producer_that_reconnects_does_not_overtake_its_earlier_rows_on_a_slow_shard() {
    let stack = Stack::start(MANIFEST);
    let (mut feed, mut subscriber) = (stack.router(), stack.router());
    subscriber.query(".u.sub[`trade;`]").unwrap();
    const ROWS: usize = 100_000;
    for sequence in 0..12 {
        feed.call(&q(&format!("(`.ts.upd;`feed;{sequence};`trade;({ROWS}#`Z;{ROWS}#1f;{ROWS}#1))"))).unwrap();
    }
    stack.router().call(&q("(`.ts.upd;`feed;12;`trade;(`A;1f;2))")).unwrap();
    assert_eq!(receive_sizes(&mut subscriber, 12 * ROWS + 1).iter().position(|&size| size == 2), Some(12 * ROWS));
}

#[test]
fn a_retry_is_recognised_after_its_shard_has_retired_and_the_stack_restarted() {
    let mut stack = Stack::start(MANIFEST);
    let send = |stack: &Stack, sequence| {
        let call = q(&format!("(`.ts.upd;`feed;{sequence};`trade;(`A`Z;1 1f;2#{sequence}))"));
        assert_eq!(stack.router().call(&call).unwrap(), Value::NULL);
    };
    send(&stack, 1);
    stack.apply(&one_shard());
    stack.kill("tickerplant-0");
    close(&stack, "2024.01.02");
    wait_until_retired(&stack, 1);
    stack.restart_at("2024-01-02T13:00:00Z");
    assert_eq!(roles_of(&stack, 1), ["wdb", "hdb"]);
    [1, 2].into_iter().for_each(|sequence| send(&stack, sequence));
    assert_eq!(stack.query("exec size by sym from trade"), q("`A`Z!(1 2;1 2)"));
}

#[test]
fn a_retired_shard_keeps_to_retention_and_takes_new_columns() {
    let manifest = format!("{MANIFEST}  storage: {{historyRetentionDays: 2}}\n  queries: {{timeout: 8s}}\n");
    let stack = Stack::start(&manifest);
    for date in ["2024.01.02", "2024.01.03"] {
        publish(&mut stack.router(), "trade", "(`A`Z;1 1f;1 1)");
        close_and_merge(&stack, date);
    }
    // With no rows on the open date, it need not wait for a roll.
    let size = "{name: size, type: long}";
    stack.apply(
        &with_shards(&manifest, 1)
            .replace(size, &format!("{size}\n        - {{name: ex, type: char, optional: true}}")),
    );
    wait_until_retired(&stack, 1);
    let shard = ShardFolder::of(&stack, 1);
    eventually(|| shard.path("hdb/2024.01.03/trade/ex").exists().then_some(()));

    close_and_merge(&stack, "2024.01.04");
    eventually(|| (!shard.path("hdb/2024.01.02").exists()).then_some(()));
    assert_eq!(stack.query("select date,sym from trade"), q("([]date:2#2024.01.03;sym:`A`Z)"));
}

#[test]
fn a_second_edit_takes_over_from_one_that_is_stuck() {
    let stack = Stack::start(MANIFEST);
    publish(&mut stack.router(), "trade", "(`A`Z;1 1f;1 2)");
    stack.signal("discovery", Signal::STOP);
    stack.edit(&with_shards(MANIFEST, 3));
    stack.field("tickerplant-2", "pid");
    stack.edit(&one_shard());
    eventually(|| roles_of(&stack, 2).is_empty().then_some(()));
    stack.signal("discovery", Signal::CONT);
    eventually(|| stack.log().contains("shard 1 is draining, until 2024-01-02 is merged").then_some(()));
    publish(&mut stack.router(), "trade", "(`Z;1f;3)");
    assert_eq!(
        (stack.query("exec size from trade"), stack.connect("tickerplant-1").query(".u.i").unwrap()),
        (q("1 2 3"), q("1"))
    );
}

#[test]
fn a_subscriber_to_one_tickerplant_is_not_held_up_by_a_new_pin() {
    let stack = Stack::start(MANIFEST);
    let (mut feed, mut subscriber) = (stack.router(), stack.connect("tickerplant-1"));
    subscriber.query(".u.sub[`trade;`]").unwrap();
    (0..3).for_each(|_| publish(&mut feed, "trade", "(`A;1f;1)"));
    stack.apply(&MANIFEST.replace("strategy: alphabet", "strategy: alphabet, pins: [{symbol: A, shard: 1}]"));
    publish(&mut feed, "trade", "(`A;1f;2)");
    assert_eq!(receive_sizes(&mut subscriber, 1), [2]);
}

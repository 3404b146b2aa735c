use std::time::Duration;

use rustix::process::Signal;
use tickstack_kdb::ipc::{ClientError, MessageKind, encode};

use crate::harness::*;

#[test]
fn a_feed_and_a_subscriber_stay_connected_while_a_tickerplant_restarts() {
    let stack = Stack::start(MANIFEST);
    let (mut feed, mut subscriber) = (stack.router(), stack.router());
    subscriber.query(".u.sub[`trade;`]").unwrap();
    for size in 0..300 {
        feed.send(&q(&format!("(`.u.upd;`trade;(`A;1f;{size}))"))).unwrap();
        if size % 100 == 50 {
            stack.signal("tickerplant-0", Signal::STOP);
        } else if size % 100 == 70 {
            stack.kill("tickerplant-0");
        }
    }
    feed.query("").unwrap();
    assert_eq!(receive_sizes(&mut subscriber, 300), Vec::from_iter(0..300));
    assert_eq!(stack.query("exec size from trade"), q("til 300"));
}

#[test]
fn nothing_is_acknowledged_or_answered_in_part_while_a_shard_is_frozen() {
    let stack = Stack::start(MANIFEST);
    let (mut feed, mut other_feed, mut gateway) = (stack.router(), stack.router(), stack.connect("gateway-0"));
    stack.signal("tickerplant-1", Signal::STOP);
    feed.send_encoded(MessageKind::Sync, &encode(&q("(`.u.upd;`trade;(`A`Z;1 1f;1 2))"))).unwrap();
    publish(&mut other_feed, "trade", "(`A;1f;3)");
    let failure = signal(gateway.query("count trade"));
    let health = stack.query("exec health from .ts.processes where role=`tickerplant");
    feed.socket().set_read_timeout(Some(Duration::from_millis(1))).unwrap();
    let unanswered = feed.response();
    stack.signal("tickerplant-1", Signal::CONT);

    assert!(failure.starts_with("unavailable: ") && failure.contains("tickerplant-1 of shard 1"), "{failure}");
    assert_eq!(health, q("`ready`down"));
    assert!(matches!(unanswered, Err(ClientError::Io(_))), "{unanswered:?}");
    feed.socket().set_read_timeout(Some(PATIENCE)).unwrap();
    feed.response().unwrap();
    assert_eq!(gateway.query("count trade").unwrap(), q("3"));
}

#[test]
fn another_rdb_answers_while_one_is_frozen() {
    let stack = Stack::start(&format!("{MANIFEST}  roles: {{rdb: {{replicas: 2}}}}\n"));
    publish(&mut stack.router(), "trade", "(`A`Z;1 1f;1 2)");
    stack.signal("rdb-0-0", Signal::STOP);
    let answer = stack.connect("gateway-0").query("exec size from trade");
    stack.signal("rdb-0-0", Signal::CONT);
    assert_eq!(answer.unwrap(), q("1 2"));
}

#[test]
fn damage_to_synced_rows_stops_the_tickerplant_and_changes_nothing() {
    let stack = Stack::start(MANIFEST);
    publish(&mut stack.router(), "trade", "(`A;1f;1)");
    let path = stack.path("data/shard-0/log/tick2024.01.02");
    let sound = std::fs::read(&path).unwrap();
    let damaged = [&sound[..sound.len() - 1], &[9]].concat();
    std::fs::write(&path, &damaged).unwrap();
    stack.signal("tickerplant-0", Signal::KILL);
    eventually(|| stack.log().contains("tick2024.01.02 is damaged at byte 8").then_some(()));
    assert_eq!(std::fs::read(&path).unwrap(), damaged);

    std::fs::write(&path, sound).unwrap();
    assert_eq!(stack.query("exec size from trade"), q("enlist 1"));
}

#[test]
fn raising_the_shards_keeps_rows_subscribers_and_retries() {
    let stack = Stack::start(&one_shard());
    let (mut feed, mut subscriber) = (stack.router(), stack.router());
    let batch = |sequence: i64| q(&format!("(`.ts.upd;`feed;{sequence};`trade;(`Z;1f;{sequence}))"));
    subscriber.query(".u.sub[`trade;`]").unwrap();
    feed.call(&batch(0)).unwrap();
    stack.edit(MANIFEST);
    let (mut new_shard, mut sent) = (stack.connect("tickerplant-1"), 1);
    eventually(|| {
        feed.call(&batch(sent)).unwrap();
        sent += 1;
        (new_shard.query(".u.i").unwrap() != q("0")).then_some(())
    });
    let mut retrying = stack.router();
    (0..sent).for_each(|sequence| _ = retrying.call(&batch(sequence)).unwrap());

    assert_eq!(longs(&stack.query("exec size from trade")), Vec::from_iter(0..sent));
    assert_eq!(receive_sizes(&mut subscriber, sent as usize), Vec::from_iter(0..sent));
}

//! `roles.rdb.memoryCap`.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};

use rustix::process::Signal;
use tickstack_kdb::Value;

use crate::harness::*;
use crate::operating::metric;
use crate::resident::*;
use crate::shard_folder::*;
use crate::traffic::{self, Feed, Traffic};

const DATE: &str = "2024.01.02";
const RDB: &str = "rdb-0-0";

fn capped(manifest: &str, cap: &str) -> String {
    format!("{manifest}  roles: {{rdb: {{memoryCap: {cap}}}}}\n")
}

fn assert_holds(stack: &Stack, mebibytes: usize) {
    let rows = mebibytes * ROWS_PER_MEBIBYTE;
    assert_eq!(stack.query("exec `long$time from news"), q(&format!("til {rows}")));
}

#[test]
fn while_the_wdb_cannot_write_memory_stays_bounded_and_afterwards_every_row_is_there() {
    const SENT: usize = 160;
    let fleeting = one_shard().replace("- name: news\n", "- name: news\n      persist: false\n");
    let manifest = capped(&format!("{fleeting}  writedown: {{maxBytes: 8Mi}}\n"), "8Mi");
    let stack = Stack::start(&format!("{manifest}  queries: {{timeout: 8s}}\n"));
    let obstacle = ShardFolder::of(&stack, 0).path(".catalogue.json.next");
    std::fs::create_dir(&obstacle).unwrap();
    let (before, started) = ([RDB, "wdb-0"].map(|name| peak(&stack, name)), pids(&stack));

    publish_mebibytes(&mut stack.router(), 0..SENT);
    let detail = wait_for_status(&stack, RDB, "health=`degraded,lag>0");
    assert!(detail.starts_with("at its memoryCap") && detail.contains("wdb of shard 0 cannot write"), "{detail}");
    let failure = signal(stack.connect("gateway-0").query("count news"));
    assert!(failure.starts_with("unavailable") && failure.contains(RDB) && failure.contains(&detail), "{failure}");
    assert!((8 << 20..10 << 20).contains(&metric(&stack, RDB, "tickstack_rdb_bytes")));
    let grown = [peak(&stack, RDB) - before[0], peak(&stack, "wdb-0") - before[1]];
    println!("the rdb and wdb grew by {grown:?} MiB");
    assert!(grown.iter().all(|&grown| grown < SENT / 4), "the rdb and wdb grew by {grown:?} MiB");
    assert_eq!(pids(&stack), started);

    // A new one has a log to replay that is many times its cap.
    stack.kill(RDB);
    stack.apply(&manifest);
    wait_for_status(&stack, RDB, "health=`degraded,lag>0");
    std::fs::remove_dir(obstacle).unwrap();
    assert_holds(&stack, SENT);
    wait_for_status(&stack, RDB, "health=`ready,lag=0,0=count each detail");
    let grown = peak(&stack, RDB).saturating_sub(before[0]);
    println!("catching up, the rdb grew by {grown} MiB");
    assert!(grown < SENT / 3, "the rdb grew by {grown} MiB");
}

#[test]
fn a_cap_applies_live_and_brings_a_flush_forward() {
    let stack = Stack::start(&one_shard());
    let (shard, mut router, started) = (ShardFolder::of(&stack, 0), stack.router(), pids(&stack));
    publish_mebibytes(&mut router, 0..3);
    wait_for_status(&stack, RDB, "rows=768");
    stack.apply(&capped(&one_shard(), "4Mi"));
    wait_for_status(&stack, RDB, "rows=0");
    assert_eq!((shard.segments(DATE), metric(&stack, RDB, "tickstack_rdb_pauses_total")), (1, 0));

    stack.signal("wdb-0", Signal::STOP);
    publish_mebibytes(&mut router, 3..10);
    let detail = wait_for_status(&stack, RDB, "health=`degraded");
    stack.edit(&one_shard());
    assert_holds(&stack, 10);
    stack.signal("wdb-0", Signal::CONT);
    assert!(detail.ends_with("the wdb of shard 0 does not answer"), "{detail}");
    assert_eq!(pids(&stack), started);
}

#[test]
fn answers_stay_whole_under_a_feed_through_restarts_and_a_roll() {
    let stack = Stack::start(&capped(traffic::MANIFEST, "1Ki"));
    Traffic::during(&stack, &[Feed::Live("router-0")], |traffic| {
        traffic.wait_until(|| metric(&stack, RDB, "tickstack_rdb_pauses_total") > 0);
        traffic.wait_for_answers(2);
        stack.kill(RDB);
        stack.kill("wdb-1");
        traffic.wait_for_answers(2);
        close_and_merge(&stack, DATE);
    });
}

#[test]
fn a_reference_table_can_be_read_while_each_batch_is_over_the_cap() {
    let table = "    - {name: ref, keys: [id], columns: [{name: id, type: long}, {name: round, type: long}]}\n";
    let stack = Stack::start(&capped(&format!("{}{table}", one_shard()), "1Ki"));
    let (acknowledged, has_ended) = (AtomicI64::new(0), AtomicBool::new(false));
    let answers = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut router = stack.router();
            for round in (1..).take_while(|_| !has_ended.load(SeqCst)) {
                publish(&mut router, "ref", &format!("(til 1000;1000#{round})"));
                acknowledged.store(round, SeqCst);
            }
        });
        eventually(|| (acknowledged.load(SeqCst) > 0).then_some(()));
        let mut gateway = stack.connect("gateway-0");
        let ask = |_| (acknowledged.load(SeqCst), gateway.query("(count ref),exec distinct round from ref"));
        let answers: [(i64, Result<Value, _>); 5] = std::array::from_fn(ask);
        has_ended.store(true, SeqCst);
        answers
    });
    for (due, answer) in answers {
        let answer = longs(&answer.unwrap());
        assert!(matches!(answer[..], [1000, round] if round >= due), "{answer:?} after round {due}");
    }
}

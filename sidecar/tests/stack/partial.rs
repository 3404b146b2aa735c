//! Partial answers, with processes frozen and killed.

use std::sync::atomic::{AtomicBool, Ordering};

use tickstack_kdb::Value;
use tickstack_kdb::ipc::Client;

use crate::harness::*;
use crate::shard_folder::*;

const REFERENCE: &str =
    "    - {name: ref, keys: [sym], columns: [{name: sym, type: symbol}, {name: lot, type: long}]}\n";

/// Sizes tell where a row lies: the tens are its shard plus one, and the units 1 for the hdb, 2 the idb and 3 the rdb.
fn with_rows_in_every_tier() -> Stack {
    let stack = Stack::start(&format!("{MANIFEST}{REFERENCE}"));
    let mut router = stack.router();
    publish(&mut router, "trade", "(`A`Z;1 1f;11 21)");
    publish(&mut router, "ref", "(`A;1)");
    close_and_merge(&stack, "2024.01.02");
    publish(&mut router, "trade", "(2#2024.01.03D09;`A`Z;1 1f;12 22)");
    // An hour of event time makes each wdb flush.
    publish(&mut router, "trade", "(2#2024.01.03D10;`A`Z;1 1f;12 22)");
    eventually(|| (stack.query("exec rows from .ts.processes where role=`idb") == q("2 2")).then_some(()));
    publish(&mut router, "trade", "(2#2024.01.03D10;`A`Z;1 1f;13 23)");
    publish(&mut router, "ref", "(`B;2)");
    assert_eq!(stack.query("count trade"), q("8"));
    stack
}

fn partial(gateway: &mut Client, text: &str) -> (Value, Value) {
    let call = "{a:.ts.partial x;(a`result;delete reason from a`missing)}";
    let answer = gateway.call(&Value::list([Value::string(call), Value::string(text)]));
    let answer = answer.unwrap_or_else(|error| panic!("{text}: {error}"));
    (answer.item(0).unwrap(), answer.item(1).unwrap())
}

/// A busy machine can make a healthy process miss its second, so it is asked until just those are missing.
#[track_caller]
fn check(gateway: &mut Client, text: &str, result: &str, missing: &[&str]) {
    let empty = "([]shard:0#0;role:0#`;firstDate:0#0Nd;lastDate:0#0Nd)";
    let missing = q(&missing.iter().fold(empty.to_owned(), |table, row| format!("({table} upsert({row}))")));
    let answers = std::iter::repeat_with(|| partial(gateway, text)).take(5);
    let found = answers.inspect(|answer| eprintln!("{text}: {answer:?}")).find(|answer| answer.1 == missing);
    assert_eq!(found.expect("something else was missing").0, q(result), "{text}");
}

const SIZES: &str = "exec size from trade";

#[test]
fn with_nothing_down_it_is_the_whole_answer() {
    let stack = with_rows_in_every_tier();
    let mut gateway = stack.connect("gateway-0");
    for text in [
        "trade",
        "select med size,n:count i by sym from trade",
        "aj[`sym`time;select sym,time from trade;select sym,time,size from trade]lj ref",
        "(date;.u.d;count news;meta trade)",
        ".dataaccess.getdata`tablename`starttime`endtime!(`trade;2024.01.02D;2024.01.04D)",
    ] {
        let whole = eventually(|| Some(partial(&mut gateway, text)).filter(|(_, missing)| missing.count() == 0));
        assert_eq!(whole.0, stack.query(text), "{text}");
    }
    assert_eq!(gateway.query("a:1;r:.ts.partial\"b:a+1;b*10\";(r`result;b)").unwrap(), q("20 2"));
    assert!(signal(gateway.query(".ts.partial\"select nope from trade\"")).starts_with("nope"));
    assert_eq!(partial(&mut stack.today(), "cols trade").0, q("`time`sym`price`size"));
}

#[test]
fn each_frozen_process_costs_only_its_own_rows() {
    let stack = with_rows_in_every_tier();
    let mut gateway = stack.connect("gateway-0");
    let both = format!("({SIZES};exec med size by sym from trade)");
    for (process, result, missing) in [
        ("rdb-1-0", "(11 21 12 22 12 22 13;`A`Z!12 22f)", "1;`rdb;2024.01.03;2024.01.03"),
        ("idb-1-0", "(11 21 12 12 13 23;`A`Z!12 22f)", "1;`idb;2024.01.03;2024.01.03"),
        ("hdb-0-0", "(21 12 22 12 22 13 23;`A`Z!12 22f)", "0;`hdb;0Nd;2024.01.02"),
    ] {
        let _frozen = stack.freeze(process);
        check(&mut gateway, &both, result, &[missing]);
    }
    let _frozen = ["tickerplant-1", "rdb-1-0"].map(|process| stack.freeze(process));
    check(&mut gateway, "exec size from trade where date=2024.01.02", "11 21", &[]);
}

#[test]
fn without_its_tickerplant_a_shard_gives_what_its_rdb_has_and_diverted_rows_follow() {
    let stack = with_rows_in_every_tier();
    stack.apply(&format!(
        "{}{REFERENCE}  queries: {{timeout: 5s}}\n",
        MANIFEST.replace("alphabet}", "alphabet, divertAfter: 1s}")
    ));
    let (mut gateway, mut feed) = (stack.connect("gateway-0"), stack.router());
    publish(&mut feed, "news", "(`A;\"hello\")");
    let _frozen = stack.freeze("tickerplant-0");
    feed.send(&q("(`.u.upd;`trade;(`A;1f;0))")).unwrap();
    let failure = signal(gateway.query("count trade"));
    assert!(
        failure.contains("tickerplant-0") && failure.ends_with(".ts.partial[query] answers without it"),
        "{failure}"
    );

    publish(&mut stack.router(), "trade", "(2024.01.03D10;`A;1f;99)");
    let missing = ["0;`tickerplant;2024.01.03;2024.01.03", "0;`tickerplant;0Nd;0Nd"];
    let text = format!("({SIZES};exec last size by sym from trade;exec lot from ref)");
    check(&mut gateway, &text, "(11 21 12 22 12 22 13 23 99;`A`Z!99 23;1 2)", &[missing[1], missing[0]]);
}

#[test]
fn without_all_of_shard_0_the_others_answer_as_corrected() {
    let stack = with_rows_in_every_tier();
    stack.query(".ts.save[2024.01.02;`trade;update size:size+100 from select from trade where date=2024.01.02]");
    let _frozen = ["tickerplant-0", "rdb-0-0", "wdb-0", "idb-0-0", "hdb-0-0"].map(|process| stack.freeze(process));
    let missing =
        ["0;`tickerplant;0Nd;2024.01.03", "0;`rdb;0Nd;2024.01.03", "0;`idb;0Nd;2024.01.03", "0;`hdb;0Nd;2024.01.02"];
    check(&mut stack.connect("gateway-0"), SIZES, "121 22 22 23", &missing);
}

#[test]
fn without_shard_0_one_that_has_yet_to_put_a_correction_in_place_agrees_with_one_that_has() {
    let stack = Stack::start(&MANIFEST.replace("shards: 2", "shards: 3"));
    publish(&mut stack.router(), "trade", "(`A`M`Z;1 1 1f;11 21 31)");
    close_and_merge(&stack, "2024.01.02");
    let (mut gateway, shard) = (stack.connect("gateway-0"), ShardFolder::of(&stack, 2));
    gateway.query(".ts.begin[2024.01.02;`trade];.ts.add update size+100 from select from trade").unwrap();
    std::fs::rename(shard.path("hdb/2024.01.02"), shard.path("aside")).unwrap();
    std::fs::write(shard.path("hdb/2024.01.02"), "").unwrap();
    gateway.query(".ts.commit[`fix;\"\";\"\"]").unwrap();

    let _frozen = ["idb-0-0", "hdb-0-0"].map(|process| stack.freeze(process));
    let sizes = "exec size from trade where date=2024.01.02";
    assert_eq!(partial(&mut gateway, sizes).0, q("121 131"));
}

#[test]
fn every_reading_of_a_table_agrees_while_processes_are_killed() {
    let stack = with_rows_in_every_tier();
    let (is_over, mut gateway) = (AtomicBool::new(false), stack.connect("gateway-0"));
    let whole = longs(&stack.query(SIZES));
    std::thread::scope(|scope| {
        let killer = scope.spawn(|| {
            for process in ["rdb-0-0", "hdb-1-0", "tickerplant-1", "idb-0-0"] {
                is_over.store(false, Ordering::SeqCst);
                eventually(|| is_over.load(Ordering::SeqCst).then_some(()));
                stack.kill(process);
            }
        });
        let mut partial_answers = 0;
        while !killer.is_finished() {
            // The trap must not hide a process that is lost half-way.
            let (readings, missing) = partial(&mut gateway, &format!("distinct @[{{{SIZES}}};;0#0]each til 20"));
            assert_eq!(readings.count(), 1, "{readings:?}");
            let missing = missing.as_table().unwrap();
            let named = missing.column("shard").unwrap().items().zip(missing.column("role").unwrap().items());
            let tiers = |(shard, role): (Value, Value)| {
                let unit = ["hdb", "idb"].iter().position(|it| role == Value::symbol(it)).unwrap_or(2);
                (shard.as_atom().unwrap().as_integer().unwrap() + 1) * 10 + 1 + unit as i64
            };
            let (excused, found) = (Vec::from_iter(named.map(tiers)), longs(&readings.item(0).unwrap()));
            let expected = whole.iter().filter(|size| found.contains(size) || !excused.contains(size));
            assert_eq!(found, Vec::from_iter(expected.copied()), "{missing:?}");
            partial_answers += usize::from(found != whole);
            is_over.store(excused.is_empty(), Ordering::SeqCst);
        }
        assert!(partial_answers > 0, "no kill was noticed");
    });
}

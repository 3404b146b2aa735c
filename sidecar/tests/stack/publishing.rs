use std::io::Write;

use tickstack_kdb::Value;
use tickstack_kdb::ipc::{MessageKind, compress_like_kdb, put_message};

use crate::harness::*;

#[test]
fn every_form_of_upd_stores_the_same_rows_in_order() {
    let stack = Stack::start(MANIFEST);
    let mut router = stack.router();
    let calls = [
        "(`.u.upd;`trade;(2024.01.02D10;`Z;1f;1))",
        "(\".u.upd\";`trade;(2#2024.01.02D10;`A`Z;2 3f;2 3))",
        "(`upd;\"trade\";([]size:4 5;sym:`Z`A;price:4 5f;time:2#2024.01.02D10))",
        "(`.u.upd;`trade;`time`sym`price`size!(2024.01.02D10;`A;6f;6))",
        "(`.u.upd;`trade;(2#0D10;`Z`A;7 8e;7 8i))",
        "(`.u.upd;`trade;(10:00:00.000;`A;9i;9h))",
        "(`.u.upd;`trade`news;((2024.01.02D10;`Z;10f;10);(0D10;`A;\"x\")))",
        "(`.ts.upd;`feed;1;`trade;(2024.01.02D10;`A;11f;11))",
        "\".u.upd[`trade;(2024.01.02D10;`Z;12f;12)]\"",
        "({.u.upd[`trade;(2024.01.02D10;`A;1f*x;x)]};13)",
        "(`.u.upd;`trade;(();();();()))",
        "(`.u.upd;`trade;(();();()))",
    ];
    calls.iter().for_each(|call| router.send(&q(call)).unwrap());
    assert_eq!(router.query("").unwrap(), Value::NULL);
    let expected =
        "([]date:13#2024.01.02;time:13#2024.01.02D10;sym:`Z`A`Z`Z`A`A`Z`A`A`Z`A`Z`A;price:1f+til 13;size:1+til 13)";
    assert_eq!(stack.query("select from trade"), q(expected));
    assert_eq!(stack.connect("rdb-1-0").query("exec size from trade").unwrap(), q("1 3 4 7 10 12"));
}

#[test]
fn missing_times_are_stamped_and_optional_columns_filled() {
    let local = format!("{MANIFEST}  timestamps: local\n  endOfDay: {{timezone: Asia/Tokyo}}\n");
    let stack = Stack::start(&local);
    let mut router = stack.router();
    publish(&mut router, "trade", "(`A`Z`B;1 0n 0w;1 0N 0Wi)");
    assert_eq!(stack.query("exec size from trade"), q("1 0N 0W"));
    assert_eq!(stack.query("exec distinct 0D01 xbar time from trade"), q("enlist 2024.01.02D21"));

    publish(&mut router, "news", "(`A;\"one\")");
    publish(&mut router, "news", "(`Z`A;(\"two\";\"3\");(1 2i;()))");
    publish(&mut router, "news", "(2024.01.02D21:30;`Z;\"\";enlist 4f;enlist \"!\")");
    let expected = r#"([]time:4#0D21;text:("one";"two";enlist"3";"");levels:(0#0f;1 2f;0#0f;enlist 4f);flag:"   !")"#;
    assert_eq!(stack.query("select 0D01 xbar time,text,levels,flag from news"), q(expected));
}

#[test]
fn a_bad_batch_is_refused_whole_and_says_why() {
    let stack = Stack::start(MANIFEST);
    let mut router = stack.router();
    let cases = [
        ("`trades;(`A;1f;1)", "trades: no such table; the tables are trade, news"),
        (
            "`trade;(`A`Z;1 2;1 2)",
            "type: table trade, column price: expected 2 of type float, found a list of 2 of type long",
        ),
        ("`trade;(`A;1f;1f)", "type: table trade, column size: expected long, found one float"),
        (
            "`trade;(`A`Z;(1f;`x);1 2)",
            "type: table trade, column price: expected 2 of type float, found one symbol in row 1",
        ),
        ("`trade;(`A`Z;1f;1 2)", "type: table trade, column price: expected 2 of type float, found one float"),
        ("`trade;(.z.d;`A;1f;1)", "type: table trade, column time: expected timestamp, found one date"),
        ("`trade;(`A`Z;1 2f;1 2 3)", "length: table trade, column size: expected 2 rows as in column sym, found 3"),
        (
            "`trade;(`A;1f)",
            "length: table trade, column size is missing: expected the columns sym, price, size, found 2 columns",
        ),
        (
            "`trade;([]sym:`A`Z;size:1 2)",
            "length: table trade, column price is missing: expected the columns time, sym, price, size, found sym, size",
        ),
        (
            "`trade;()",
            "length: table trade, column time is missing: expected the columns time, sym, price, size, found 0 columns",
        ),
        ("`trade;(`A;1f;1;1)", "length: table trade: expected the columns sym, price, size, found 4 columns"),
        (
            "`trade;([]sym:`A`Z;px:1 2f)",
            "mismatch: table trade, column px is unknown: expected the columns time, sym, price, size",
        ),
        ("`trade;(\"AB\";1f;1)", "type: table trade, column sym: expected symbol, found a string of 2"),
        (
            "`trade;(.z.p;`A`Z;1 2f;1 2)",
            "type: table trade, column sym: expected one symbol, as column time holds one value, found a list of 2 of type symbol",
        ),
        ("`trade;{x}", "type: table trade: expected a row, a list of columns or a table, found a function"),
        ("`trade`news;((`A;1f;1);(`A;1))", "type: table news, column text: expected string, found one long"),
        ("`trade", "rank: expected .u.upd[table;data], found 1 arguments"),
    ];
    for (arguments, reason) in cases {
        assert_eq!(signal(router.call(&q(&format!("(\".u.upd\";{arguments})")))), reason);
    }
    assert_eq!(signal(router.call(&q("`.u.upd`trade"))), "rank: expected .u.upd[table;data], found 1 arguments");
    for shard in ["shard-0", "shard-1"] {
        assert_eq!(std::fs::metadata(stack.path(&format!("data/{shard}/log/tick2024.01.02"))).unwrap().len(), 8);
    }
    publish(&mut router, "trade", "(`A;1f;1)");
    assert_eq!(stack.query("count trade"), q("1"));
}

#[test]
fn the_next_sync_call_reports_async_failures_once() {
    let stack = Stack::start(MANIFEST);
    let mut router = stack.router();
    for call in ["(`.u.upd;`trade;(`A;1f;`x))", "(`.u.upd;`trade;(`A;1f;1))", "(`.u.udp;`trade;(`A;1f;2))"] {
        router.send(&q(call)).unwrap();
    }
    assert_eq!(
        signal(router.call(&q("(`.u.upd;`trade;(`A;1f;3))"))),
        "rejected: 2 async batches were refused since the last sync call, so this call was not run. \
         First: type: table trade, column size: expected long, found one symbol. Last: .u.udp"
    );
    assert_eq!(router.query("").unwrap(), Value::NULL);
    assert_eq!(stack.query("exec size from trade"), q("enlist 1"));
}

#[test]
fn compressed_malformed_and_oversized_messages_leave_the_connection_up() {
    let stack = Stack::start(MANIFEST);
    let mut router = stack.router();
    let mut frame = Vec::new();
    put_message(&mut frame, MessageKind::Sync, &q("(`.u.upd;`trade;(5000#`A`Z;5000#1f;5000#2))")).unwrap();
    compress_like_kdb(&mut frame, 0);
    assert_eq!(frame[2], 1);
    router.socket().write_all(&frame).unwrap();
    assert_eq!(router.response().unwrap(), Value::NULL);

    router.send_encoded(MessageKind::Sync, &[0, 0, 9, 0, 0, 0]).unwrap();
    assert_eq!(signal(router.response()), "badmsg: the value ends early");
    router.send_encoded(MessageKind::Sync, &vec![0; 256 << 20]).unwrap();
    assert_eq!(signal(router.response()), "limit: a message of 268435464 bytes is over the limit of 268435456");

    publish(&mut router, "trade", "(`A;1f;1)");
    assert_eq!(stack.query("exec sum size from trade"), q("10001"));
}

#[test]
fn pipelined_sync_calls_are_answered_in_order() {
    let stack = Stack::start(MANIFEST);
    let (mut router, mut frames) = (stack.router(), Vec::new());
    let calls = ["(`.u.upd;`trade;(`A;1f;1))", "(`.u.upd;`nope;1)", "\"1+1\"", "\"\""].map(q);
    calls.iter().cycle().take(400).for_each(|call| put_message(&mut frames, MessageKind::Sync, call).unwrap());
    router.socket().write_all(&frames).unwrap();
    for _ in 0..100 {
        assert_eq!(router.response().unwrap(), Value::NULL);
        assert!(signal(router.response()).starts_with("nope"));
        assert_eq!([router.response().unwrap(), router.response().unwrap()], [q("2"), Value::NULL]);
    }
    assert_eq!(stack.query("count trade"), q("100"));
}

#[test]
fn a_producer_may_resend_and_its_older_connection_is_fenced() {
    let stack = Stack::start(&format!("{MANIFEST}  roles: {{router: {{replicas: 2}}}}\n"));
    let batch = |sequence: i64| q(&format!("(`.ts.upd;`feed;{sequence};`trade;(`A`Z;1 1f;2#{sequence}))"));
    let (mut old, mut new) = (stack.router(), stack.connect("router-1"));
    [1, 2, 2, 1].iter().for_each(|&sequence| assert_eq!(old.call(&batch(sequence)).unwrap(), Value::NULL));
    [2, 3].iter().for_each(|&sequence| assert_eq!(new.call(&batch(sequence)).unwrap(), Value::NULL));
    [3, 4].iter().for_each(|&sequence| assert!(signal(old.call(&batch(sequence))).starts_with("fenced: ")));

    assert!(signal(new.call(&q("(`.ts.upd;`feed;4;`trade;(`A;1f;`bad))"))).starts_with("type: "));
    new.call(&batch(5)).unwrap();
    assert!(signal(new.call(&batch(4))).starts_with("sequence: batch 4 was refused"));
    assert_eq!(stack.query("exec size from trade"), q("1 1 2 2 3 3 5 5"));
    assert!(stack.log().contains("4 rows of .ts.upd so far were not stored"));
}

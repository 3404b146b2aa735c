//! Refused batches: finding them, and replaying them.

use tickstack_kdb::Value;
use tickstack_kdb::ipc::{Client, MessageKind, encode};

use crate::harness::*;

const QUOTE: &str = "    - {name: quote, columns: [{name: time, type: timestamp}, {name: sym, type: symbol}, {name: bid, type: float}]}\n";

/// Sends each async, and returns once the router has dealt with them.
fn send(feed: &mut Client, messages: &[&str]) -> String {
    messages.iter().for_each(|message| feed.send(&q(message)).unwrap());
    signal(feed.query(""))
}

#[track_caller]
fn check(client: &mut Client, text: &str, expected: &str) {
    let found = client.query(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    assert!(found == q(expected), "{text} gave {}", tickstack_q::display::line(&found));
}

#[test]
fn batches_of_every_router_are_listed_and_replayed_once_with_their_own_times() {
    let routers = "  roles: {router: {replicas: 2}}\n";
    let stack = Stack::start(&format!("{MANIFEST}{routers}"));
    let (mut first, mut second, mut gateway) = (stack.router(), stack.connect("router-1"), stack.connect("gateway-0"));
    let told =
        send(&mut first, &["(`.u.upd;`quote;(`A`Z;1 2f))", "(`.u.upd;`trade;(`A;1;1))", "(`.u.upd;`trade;(`A;1f;2))"]);
    assert!(told.starts_with("rejected: 2 async batches were refused"), "{told}");
    send(&mut second, &["(`.u.upd;`quote;([]sym:`B`C`D;bid:3 4 5f))", "(`.u.upd;`quote;(`E;`bad))"]);
    check(
        &mut gateway,
        "select router,table,rows,batch from`router xasc .ts.rejected",
        "([]router:`$(\"router-0\";\"router-0\";\"router-1\";\"router-1\");table:`quote`trade`quote`quote;rows:2 1 3 1;
            batch:((`A`Z;1 2f);(`A;1;1);([]sym:`B`C`D;bid:3 4 5f);`E`bad))",
    );
    check(&mut second, "exec reason from .ts.rejected", "2#enlist\"quote: no such table\"");
    check(
        &mut gateway,
        "kept:select from .ts.rejected where table=`quote;exec outcome from .ts.replay[]",
        "4#`refused",
    );

    stack.apply(&format!("{MANIFEST}{QUOTE}{routers}"));
    let racers = std::thread::scope(|scope| {
        let replay = || stack.query("exec sum outcome=`stored from .ts.replay[]");
        [scope.spawn(replay), scope.spawn(replay)].map(|racer| racer.join().unwrap())
    });
    assert_eq!(longs(&Value::list(racers)).iter().sum::<i64>(), 2);
    check(&mut gateway, "exec outcome from .ts.replay kept`id", "`absent`absent`refused");
    check(&mut gateway, "exec bid from`sym xasc select from quote", "1 3 4 5 2f");
    check(&mut gateway, "(exec time from`sym xasc select from quote)~kept[`time]0 1 1 1 0", "1b");
    check(
        &mut gateway,
        "exec 29#'reason from .ts.rejected where table=`quote",
        "enlist\"type: table quote, column bid\"",
    );

    // Mended by hand, on the router that has it.
    check(&mut first, "r:first .ts.rejected;.u.upd[r`table;@[r`batch;1;`float$]]", "::");
    check(&mut first, "exec outcome from .ts.discard r`id", "enlist`discarded");
    check(&mut gateway, "(exec size from trade;exec kept from .ts.rejectedTotals)", "(2 1;0 1)");
    assert!(signal(gateway.query(".ts.replay`all")).starts_with("type: "));

    let frozen = stack.freeze("router-1");
    assert!(signal(gateway.query(".ts.rejected")).starts_with("unavailable: router-1"));
    drop(frozen);
}

#[test]
fn a_batch_that_may_have_been_sent_again_or_is_stale_waits_to_be_forced() {
    let stack = Stack::start(&one_shard());
    let (mut feed, mut gateway) = (stack.router(), stack.connect("gateway-0"));
    let retried = "(`.ts.upd;`p;1;`quote;(`A;1f))";
    send(&mut feed, &[retried, retried, "(`.ts.upd;`p;2;`trade;(`A;1f;1))", "(`.u.upd;`ref;(`A;1))"]);
    signal(feed.call(&q("(`.u.upd;`quote;(`B;2f))")));
    // The second call is never reached, and is sound.
    send(&mut feed, &["\".u.upd[`quote;(`C;3f)];.u.upd[`trade;(`C;3f;3)]\""]);

    let reference = "    - {name: ref, keys: [sym], columns: [{name: sym, type: symbol}, {name: lot, type: long}]}\n";
    stack.apply(&format!("{}{QUOTE}{reference}", one_shard()));
    check(&mut gateway, "exec outcome from .ts.replay[]", "`held`held`held`stored`stored");
    check(&mut gateway, "exec (producer;sequence;table) from .ts.rejected", "(`p``;1 0N 0N;`quote`ref`quote)");
    check(&mut gateway, "exec outcome from .ts.forceReplay[]", "3#`stored");
    check(&mut gateway, "(exec sym from quote;exec lot from ref;count .ts.forceReplay[])", "(`C`A`B;enlist 1;0)");
    // The producer has not been fenced.
    feed.call(&q("(`.ts.upd;`p;3;`trade;(`A;1f;4))")).unwrap();
    check(&mut gateway, "exec size from trade", "1 3 4");
}

#[test]
fn users_see_only_their_tables_and_a_replay_gives_no_one_a_permission() {
    let user =
        |name, rest| format!("      - {{name: {name}, passwordSecretRef: {{name: passwords, key: all}}, {rest}}}\n");
    let manifest = |tables: &str| {
        [
            &one_shard(),
            tables,
            "  credentials:\n    users:\n",
            &user("feed", "permissions: [publish]"),
            &user("desk", "permissions: [publish, query], tables: [news]"),
            &user("reader", "permissions: [query]"),
            &user("root", "permissions: [admin]"),
            "---\napiVersion: v1\nkind: Secret\nmetadata: {name: passwords}\nstringData: {all: hushhush}\n",
        ]
        .concat()
    };
    let stack = Stack::start(&manifest(""));
    let as_user = |process, user| stack.log_in(process, user, "hushhush").unwrap();
    let mut feed = as_user("router-0", "feed");
    send(&mut feed, &["(`.u.upd;`trade;(`A;1;1))", "(`.u.upd;`news;(`A;1))", "\"'`hushhush\""]);
    send(&mut as_user("router-0", "desk"), &["(`.u.upd;`trade;(`A;1f;1))", "(`.u.upd;`quote;(`A;1f))"]);
    send(&mut as_user("router-0", "reader"), &["(`.u.upd;`trade;(`A;1f;1))"]);

    let (mut root, tables) = (as_user("gateway-0", "root"), "exec table from .ts.rejected");
    check(&mut root, tables, "`trade`news``trade`quote`trade");
    check(&mut root, "exec (reason;batch) from .ts.rejected where null table", "(enlist\"***\";enlist(::))");
    check(&mut feed, tables, "`trade`news`");
    for process in ["gateway-0", "router-0"] {
        check(&mut as_user(process, "desk"), tables, "enlist`news");
        check(&mut as_user(process, "desk"), "count .ts.discard[]", "0");
        for call in [".ts.replay[]", ".ts.forceReplay[]", ".ts.discard[]"] {
            assert!(signal(as_user(process, "reader").query(call)).starts_with("access: "), "{call}");
        }
    }

    stack.apply(&manifest(QUOTE));
    check(&mut root, "exec outcome from .ts.replay[]", "`refused`refused`held`held`held`held");
    check(&mut root, "count[trade]+count quote", "0");
    check(&mut feed, "count .ts.discard[]", "3");
    check(&mut root, "exec outcome from .ts.forceReplay[]", "3#`stored");
}

#[test]
fn a_flood_and_odd_messages_leave_other_feeds_batches_readable() {
    let stack = Stack::start(&one_shard());
    let (mut quiet, mut noisy, mut gateway) = (stack.router(), stack.router(), stack.connect("gateway-0"));
    let deep = "(`.u.upd;`trade;120{enlist x}/1 2)";
    send(&mut quiet, &["(`.u.upd;`trade;(`A;1;1))", deep, "(`.u.upd;\"a\\000b\";1 2)", "(`.u.upd;`trade;1;2)"]);
    let large = encode(&q("(`.u.upd;`trade;(`A;1048576#0x00))"));
    (0..70).for_each(|_| noisy.send_encoded(MessageKind::Async, &large).unwrap());
    assert!(send(&mut noisy, &["(`.u.upd;`trade;(`A;17000000#0x00))"]).starts_with("rejected: 71 "));

    check(&mut gateway, "t:first .ts.rejectedTotals;(t`kept;t`dropped;67108864>=t`bytes)", "(68;8;1b)");
    let first = gateway.query("select table,batch from 4#.ts.rejected").unwrap();
    let batches = first.as_table().unwrap().column("batch").unwrap();
    assert_eq!(Vec::from_iter(batches.items().map(|batch| batch.type_code())), [0, 4, 7, 0]);
    check(&mut gateway, "last[.ts.rejected]`hold", "\"only its reason was kept\"");
}

#[test]
fn a_reason_keeps_its_wording_when_the_password_is_part_of_it() {
    let user = |name| {
        format!("      - {{name: {name}, passwordSecretRef: {{name: pw, key: {name}}}, permissions: [admin]}}\n")
    };
    let secret = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: pw}\nstringData: {ann: p, bob: trade}\n";
    let stack =
        Stack::start(&format!("{}  credentials:\n    users:\n{}{}{secret}", one_shard(), user("ann"), user("bob")));
    let reason = "type: table trade, column price";
    for (name, password) in [("ann", "p"), ("bob", "trade")] {
        let mut feed = stack.log_in("router-0", name, password).unwrap();
        send(&mut feed, &["(`.u.upd;`trade;(`A;1;1))"]);
        check(&mut feed, &format!("(last .ts.rejected`reason)like\"{reason}*\""), "1b");
        eventually(|| stack.log().contains(&format!("from user {name}: {reason}")).then_some(()));
    }
}

//! Closing a date on request, and deleting the logs of closed dates.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use tickstack_kdb::Value;

use crate::by_hand::ByHand;
use crate::days::{TWO_ROUTERS, log_dates, logged_sizes, sizes_until_end_of};
use crate::harness::*;

fn end_of_day(to: impl ToString, date: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tickstack"));
    command.args(["end-of-day", "--to", &to.to_string(), date]);
    command
}

/// The exit status, and what went to standard error.
fn outcome(mut command: Command) -> (i32, String) {
    let output = command.output().unwrap();
    assert_eq!(output.stdout, b"");
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn rows_sent_before_end_of_day_are_in_the_old_date_and_later_ones_in_the_next_on_every_router() {
    let stack = Stack::start(&format!("{MANIFEST}{TWO_ROUTERS}  endOfDay: {{holidays: [2024.01.03]}}\n"));
    let (mut first, mut second) = (stack.router(), stack.connect("router-1"));
    first.send(&q("(`.u.upd;`trade;(`A`Z;1 1f;1 2))")).unwrap();
    assert_eq!(first.call(&q("(`.u.endofday;::)")).unwrap(), Value::NULL);
    publish(&mut second, "trade", "(`A`Z;1 1f;3 4)");
    second.send(&Value::string(".u.upd[`trade;(`A;1f;5)];.u.endofday[];.u.upd[`trade;(`Z;1f;6)]")).unwrap();
    assert_eq!(second.query(".u.d").unwrap(), q("2024.01.05"));

    let logged = ["2024.01.02", "2024.01.04", "2024.01.05"].map(|date| logged_sizes(&stack, &[0, 1], date));
    assert_eq!(logged, [&[1, 2][..], &[3, 4, 5], &[6]]);
}

#[test]
fn a_date_is_closed_once_however_often_it_is_named_and_never_before_it_is_open() {
    let mut stack = Stack::start(MANIFEST);
    let mut router = stack.router();
    let refusal = signal(router.query(".ts.close 2024.01.03"));
    assert!(refusal.ends_with("the open date is 2024.01.02"), "{refusal}");
    for bad in ["0Nd", "0Wd", "`today", "2024.01.02 2024.01.03"] {
        assert!(signal(router.query(format!(".ts.close {bad}"))).starts_with("type"), "{bad}");
    }
    assert!(signal(stack.connect("tickerplant-0").query(".ts.close 2024.01.02")).contains("ask the router"));
    router.query(".ts.close each 2024.01.01 2024.01.02 2024.01.02").unwrap();

    stack.restart_at("2024-01-02T13:00:00Z");
    stack.router().query(".ts.close 2024.01.02").unwrap();
    assert_eq!([0, 1].map(|shard| log_dates(&stack, shard)), ["2024.01.02 2024.01.03"; 2]);
}

#[test]
fn one_shards_end_of_day_reaches_the_others_without_traffic() {
    let stack = Stack::start(MANIFEST);
    let mut subscriber = stack.router();
    subscriber.query(".u.sub[`trade;`]").unwrap();
    stack.connect("tickerplant-1").query(".u.endofday[]").unwrap();
    assert_eq!(sizes_until_end_of(&mut subscriber, "2024.01.02"), [0i64; 0]);

    // This one dies before it has heard.
    stack.signal("tickerplant-1", Signal::STOP);
    stack.connect("tickerplant-0").query(".u.endofday[]").unwrap();
    stack.kill("tickerplant-1");
    assert_eq!(sizes_until_end_of(&mut subscriber, "2024.01.03"), [0i64; 0]);
    assert_eq!([0, 1].map(|shard| log_dates(&stack, shard)), ["2024.01.02 2024.01.03 2024.01.04"; 2]);
}

#[test]
fn only_an_admin_closes_a_date() {
    let user = |name, permissions| {
        format!("      - {{name: {name}, passwordSecretRef: {{name: pw, key: pw}}, permissions: [{permissions}]}}\n")
    };
    let users = [user("desk", "publish, subscribe, query"), user("root", "admin")].concat();
    let secret = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: pw}\nstringData: {pw: word}\n";
    let stack = Stack::start(&format!("{MANIFEST}  credentials:\n    users:\n{users}{secret}"));
    for process in ["router-0", "tickerplant-0"] {
        for call in [".u.endofday[]", ".ts.close .u.d", ".ts.pending .u.d"] {
            let refusal = signal(stack.log_in(process, "desk", "word").unwrap().query(call));
            assert_eq!(refusal, "access: user desk lacks the admin permission");
        }
    }
    stack.log_in("router-0", "root", "word").unwrap().query(".u.endofday[]").unwrap();
    assert_eq!(log_dates(&stack, 0), "2024.01.02 2024.01.03");
}

#[test]
fn the_command_says_why_it_cannot_close_a_date() {
    let stack = Stack::start(MANIFEST);
    for (process, date, status, reason) in [
        ("router-0", "2024-01-03", 1, "the open date is 2024.01.02"),
        ("router-0", "2024-02-30", 2, "expected a date such as"),
        ("router-0", "24.01.02", 2, "expected a date such as"),
        ("gateway-0", "2024.01.02", 1, "is not a router"),
        ("tickerplant-0", "2024.01.02", 1, "ask the router"),
    ] {
        let (exit, said) = outcome(end_of_day(stack.field(process, "port"), date));
        assert!(exit == status && said.contains(reason), "{date} on {process}: {exit}: {said}");
    }
    assert_eq!(log_dates(&stack, 0), "2024.01.02");
}

#[test]
fn the_command_says_what_it_waits_for() {
    let roles = ByHand::take_over(Stack::start(MANIFEST), "2024-01-04T12:00:00Z", ["UTC"; 3]);
    drop(roles.connect("router-0"));
    let port = roles.port("router-0");
    roles.set_history(0, "2024.01.02", "2024.01.02");
    let mut command = end_of_day(port, "2024-01-04").stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(command.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "closing 2024.01.04 on every shard");
    assert_eq!(lines.next().unwrap(), "shard 0 is waiting for its hdb to serve 2024.01.04");
    assert_eq!(lines.next().unwrap(), "shard 1 is waiting for hdb-1-0: it closed the connection");
    roles.set_history(1, "2024.01.02", "2024.01.02");
    assert_eq!(lines.next().unwrap(), "shard 1 is waiting for its hdb to serve 2024.01.04");

    // No hdb will ever have these: one is before the first log, and the stack was down on the other.
    for date in ["2023.12.31", "2024.01.03"] {
        assert_eq!(outcome(end_of_day(port, date)).0, 0);
    }
    [0, 1].into_iter().for_each(|shard| roles.set_history(shard, "2024.01.04", "2024.01.04"));
    assert_eq!(lines.next().unwrap(), "2024.01.04 is closed, and every shard's hdb serves it");
    assert!(command.wait().unwrap().success());
}

#[test]
fn a_log_is_kept_until_its_own_shards_hdb_can_read_its_date() {
    let stack = Stack::start(&format!("{MANIFEST}  storage: {{logRetentionDays: 1}}\n"));
    let roles = ByHand::take_over(stack, "2024-01-02T13:00:00Z", ["UTC"; 3]);
    roles.connect("router-0").query("do[4;.u.endofday[]]").unwrap();
    let wait_for = |dates| eventually(|| (log_dates(&roles.stack, 0) == dates).then_some(()));
    roles.set_history(0, "2024.01.05", "2024.01.02");
    wait_for("2024.01.03 2024.01.04 2024.01.05 2024.01.06");
    roles.set_history(0, "2024.01.05", "2024.01.05");
    wait_for("2024.01.05 2024.01.06");
    assert_eq!(log_dates(&roles.stack, 1), "2024.01.02 2024.01.03 2024.01.04 2024.01.05 2024.01.06");
}

#[test]
fn the_command_returns_once_the_history_holds_the_date_and_its_rows_outlive_the_log() {
    let mut stack = Stack::start(&format!("{MANIFEST}  storage: {{logRetentionDays: 1}}\n"));
    publish(&mut stack.router(), "trade", "(`Z`A;1 1f;1 2)");
    // The second is a repeat, and the third has no rows.
    for date in ["2024-01-02", "2024.01.02", "2024.01.03"] {
        let (exit, said) = outcome(end_of_day(stack.field("router-0", "port"), date));
        assert_eq!(exit, 0, "{said}");
        assert!((0..2).all(|shard| stack.path(&format!("data/shard-{shard}/hdb/2024.01.02/trade/size")).exists()));
    }
    eventually(|| (0..2).all(|shard| log_dates(&stack, shard) == "2024.01.03 2024.01.04").then_some(()));
    stack.restart_at("2024-01-02T13:00:00Z");
    assert_eq!(stack.query("select date,size from trade"), q("([]date:2#2024.01.02;size:2 1)"));
}

//! The queries that tick users type, from `queries/*.txt`: each `q)` line, then what it prints or the error's word.
//! One process holding all the rows and a stack of three shards must both give exactly that.

use std::path::PathBuf;

use tickstack_kdb::Value;
use tickstack_kdb::ipc::ClientError;
use tickstack_q::display::{Size, console};
use tickstack_q::{Cancel, Host, Limits, Session};

use crate::days::wait_until;
use crate::harness::*;
use crate::shard_folder::*;

const FILES: [&str; 3] = ["every-day.txt", "every-week.txt", "programs.txt"];
const TABLES: [&str; 4] = ["trade", "quote", "span", "note"];
const NOW: &str = "2024-01-03T16:03:00Z";

const MANIFEST: &str = "
apiVersion: tickstack.io/v1alpha1
kind: TickStack
metadata: {name: queries}
spec:
  shards: 3
  sharding: {strategy: alphabet}
  tables:
    - name: trade
      columns: [{name: time, type: timestamp}, {name: sym, type: symbol}, {name: price, type: float},
                {name: size, type: int}, {name: ex, type: symbol}]
    - name: span
      columns: [{name: time, type: timespan}, {name: sym, type: symbol}, {name: price, type: float},
                {name: size, type: int}, {name: ex, type: symbol}]
    - name: quote
      columns: [{name: time, type: timestamp}, {name: sym, type: symbol}, {name: bid, type: float},
                {name: ask, type: float}, {name: bsize, type: long}, {name: ex, type: symbol}]
    - name: note
      columns: [{name: time, type: timestamp}, {name: sym, type: symbol}, {name: text, type: string}]
";

struct StoppedClock;

impl Host for StoppedClock {
    fn now(&self) -> i64 {
        tickstack_kdb::timestamp_from_instant(NOW.parse().unwrap())
    }
}

fn run(session: &mut Session, text: &str) -> Result<Value, String> {
    session
        .run(&Value::string(text), &StoppedClock, &Limits::default(), &Cancel::default())
        .map_err(|it| it.to_string())
}

fn read(name: &str) -> String {
    std::fs::read_to_string(PathBuf::from("tests/stack/queries").join(name)).unwrap()
}

/// The rows of a table on `closed` or `open`, if it has any.
fn rows(day: &str, table: &str) -> Option<Value> {
    let mut session = Session::default();
    session.load(read("rows.q").as_bytes(), &StoppedClock, &Limits::default(), &Cancel::default()).unwrap();
    session.get(format!(".{day}.{table}").as_bytes()).cloned()
}

/// `connect` starts a file's session.
fn check<Ask: FnMut(&str) -> Result<Value, String>>(connect: impl Fn() -> Ask) {
    let mut failures = Vec::new();
    for file in FILES {
        let (text, mut ask) = (read(file), connect());
        let lines: Vec<&str> = text.lines().filter(|line| !line.starts_with("/ ")).collect();
        for case in lines.chunk_by(|_, next| !next.starts_with("q)")) {
            let printed = match ask(&case[0][2..]) {
                Ok(value) if value == Value::NULL => String::new(),
                Ok(value) => console(&value, Size::UNLIMITED),
                Err(error) => format!("'{}", error.split(':').next().unwrap()),
            };
            if !printed.lines().map(str::trim_end).eq(case[1..].iter().copied()) {
                failures.push(format!("{file}: {}\n  but it printed\n{printed}", case.join("\n")));
            }
        }
    }
    assert!(failures.is_empty(), "{} cases failed\n\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn on_tables_in_memory() {
    check(|| {
        let mut session = Session::default();
        for table in TABLES {
            session.set(b".day.open", rows("open", table).unwrap());
            session.set(
                b".day.closed",
                rows("closed", table).unwrap_or(run(&mut session.clone(), "0#.day.open").unwrap()),
            );
            let dated =
                "`date xcols(update date:2024.01.02 from `sym xasc .day.closed),update date:2024.01.03 from .day.open";
            run(&mut session, &format!("{table}:{dated}")).unwrap();
        }
        move |text: &str| run(&mut session, text)
    });
}

/// A row at a time, so that flushes can come between them.
fn publish_day(stack: &Stack, day: &str) {
    let mut router = stack.router();
    for (table, rows) in TABLES.into_iter().filter_map(|table| Some((table, rows(day, table)?))) {
        for row in 0..rows.count() {
            let row = rows.as_table().unwrap().slice(row..row + 1).into();
            router.call(&Value::list([Value::symbol(".u.upd"), Value::symbol(table), row])).unwrap();
        }
    }
}

fn check_gateway(stack: &Stack) {
    check(|| {
        let mut gateway = stack.connect("gateway-0");
        move |text: &str| {
            gateway
                .query(text)
                .map_err(|error| if let ClientError::Signal(text) = error { text } else { panic!("{error}") })
        }
    });
}

#[test]
fn through_three_shards_with_the_open_date_in_memory() {
    let mut stack = Stack::start(&format!("{MANIFEST}  writedown: {{interval: 24h}}\n"));
    publish_day(&stack, "closed");
    stack.restart_at(NOW);
    publish_day(&stack, "open");
    check_gateway(&stack);
}

#[test]
fn through_three_shards_with_every_row_in_segments_and_then_with_partitions() {
    let mut stack = Stack::start(&format!("{MANIFEST}  writedown: {{interval: 1s}}\n"));
    let foreign = [0, 1, 2].map(|shard| ShardFolder::of(&stack, shard).obstruct("2024.01.02"));
    publish_day(&stack, "closed");
    stack.restart_at(NOW);
    publish_day(&stack, "open");
    let wait_for_idbs = |days: &[&str]| {
        let tables = days.iter().flat_map(|day| TABLES.map(|table| rows(day, table)));
        let count: usize = tables.flatten().map(|rows| rows.count()).sum();
        wait_until(
            &mut stack.connect("gateway-0"),
            &format!("{count}=exec sum rows from .ts.processes where role=`idb"),
        );
    };
    wait_for_idbs(&["closed", "open"]);
    check_gateway(&stack);

    foreign.iter().for_each(|folder| std::fs::remove_dir(folder).unwrap());
    close_and_merge(&stack, "2024.01.02");
    wait_for_idbs(&["open"]);
    check_gateway(&stack);
}

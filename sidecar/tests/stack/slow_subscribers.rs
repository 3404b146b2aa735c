//! A subscriber that stops reading costs no memory and delays nobody.

use std::ops::Range;

use tickstack_kdb::ipc::Client;
use tickstack_kdb::{Atom, Value};

use crate::harness::*;
use crate::resident::*;

const PROCESSES: [&str; 3] = ["router-0", "tickerplant-0", "chained-0"];

fn receive(subscriber: &mut Client, mebibytes: Range<usize>) {
    let mut rows = mebibytes.start * ROWS_PER_MEBIBYTE..mebibytes.end * ROWS_PER_MEBIBYTE;
    while !rows.is_empty() {
        let push = subscriber.receive().unwrap().item(2).unwrap();
        for time in push.as_table().unwrap().column("time").unwrap().items() {
            assert_eq!(Some(time), rows.next().map(|row| Value::from(Atom::Timespan(row as i64))));
        }
    }
}

#[test]
fn on_a_router_a_tickerplant_or_a_chained_one() {
    // Enough to fill a chained tickerplant's window, which it keeps whoever subscribes.
    const FIRST: usize = 68;
    const LAST: usize = FIRST + 128;
    let stack = Stack::start(&format!("{}  writedown: {{maxBytes: 16Mi}}\n  roles: {{chained: {{}}}}\n", one_shard()));
    let subscribe = |name| {
        let mut subscriber = stack.connect(name);
        subscriber.query(".u.sub[`news;`]").unwrap();
        subscriber
    };
    let mut feed = stack.router();
    publish_mebibytes(&mut feed, 0..FIRST);
    let (mut reading, mut stopped) = (PROCESSES.map(subscribe), PROCESSES.map(subscribe));
    let mut flow = |mebibytes: Range<usize>| {
        for mebibyte in mebibytes {
            publish_mebibytes(&mut feed, mebibyte..mebibyte + 1);
            reading.iter_mut().for_each(|subscriber| receive(subscriber, mebibyte..mebibyte + 1));
        }
    };
    flow(FIRST..FIRST + 1);
    let before = PROCESSES.map(|name| peak(&stack, name));

    flow(FIRST + 1..LAST);
    stopped.iter_mut().for_each(|subscriber| receive(subscriber, FIRST..LAST));
    for (name, before) in PROCESSES.into_iter().zip(before) {
        let grown = peak(&stack, name) - before;
        println!("{name} grew by {grown} MiB");
        assert!(grown < (LAST - FIRST) / 3, "{name} grew by {grown} MiB");
    }
}

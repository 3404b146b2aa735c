use std::sync::atomic::{AtomicBool, Ordering};

use tickstack_kdb::ipc::{Client, decode};
use tickstack_kdb::log::LogReader;
use tickstack_kdb::{Attribute, Value};

use crate::harness::*;

#[test]
fn a_subscriber_gets_the_schema_then_only_its_symbols() {
    let stack = Stack::start(MANIFEST);
    let mut feed = stack.router();
    publish(&mut feed, "trade", "(`A;1f;0)");
    let mut subscribers = ["router-0", "tickerplant-0", "tickerplant-1"].map(|name| stack.connect(name));
    for subscriber in &mut subscribers {
        let reply = subscriber.call(&q("(`.u.sub;`trade;`A`Z)")).unwrap();
        assert_eq!(reply, q("(`trade;([]time:0#0Np;sym:0#`;price:0#0f;size:0#0))"));
        let schema = reply.item(1).unwrap();
        assert_eq!(schema.as_table().unwrap().columns()[1].as_vector().unwrap().attribute(), Attribute::Grouped);
        assert_eq!(subscriber.query(".u.w[`trade]~enlist(.z.w;`A`Z)").unwrap(), q("1b"));
        assert_eq!(signal(subscriber.query(".u.sub[`nope;`]")), "nope");
    }
    publish(&mut feed, "news", "(`A;\"not wanted\")");
    publish(&mut feed, "trade", "(`B`Y;1 1f;8 9)");
    publish(&mut feed, "trade", "(4#2024.01.02D10;`A`B`Y`Z;1 2 3 4f;1 2 3 4)");

    let [merged, first, second] = &mut subscribers;
    assert_eq!(
        first.receive().unwrap(),
        q("(`upd;`trade;([]time:enlist 2024.01.02D10;sym:enlist`A;price:enlist 1f;size:enlist 1))")
    );
    assert_eq!(receive_sizes(second, 1), [4]);
    assert_eq!(receive_sizes(merged, 2).iter().sum::<i64>(), 5);

    merged.call(&q("`.u.sub`trade`B")).unwrap();
    publish(&mut feed, "trade", "(`A`B`Z;1 1 1f;5 6 7)");
    assert_eq!(receive_sizes(merged, 1), [6]);
}

#[test]
fn the_router_answers_a_stock_subscribers_handshake_with_no_log() {
    let stack = Stack::start(MANIFEST);
    let mut subscriber = stack.router();
    let reply = subscriber.query("(.u.sub[`;`];.u `i`L)").unwrap();
    assert_eq!(
        reply.item(0).unwrap().items().map(|pair| pair.item(0).unwrap()).collect::<Vec<_>>(),
        [q("`news"), q("`trade")]
    );
    assert_eq!(reply.item(1).unwrap(), q("(0N;`)"));
    assert_eq!(subscriber.query("(.u.t;.u.d)").unwrap(), q("(`news`trade;2024.01.02)"));

    publish(&mut stack.router(), "news", "(0D10 0D11;`A`B;(\"a1\";\"b2\"))");
    let expected = "(`upd;`news;([]time:0D10 0D11;sym:`A`B;text:(\"a1\";\"b2\");levels:2#enlist 0#0f;flag:\"  \"))";
    assert_eq!(subscriber.receive().unwrap(), q(expected));
}

/// The sizes in the first `.u.i` messages of `.u.L`, as r.q would replay them.
fn replay(subscriber: &mut Client, handshake: &str) -> Vec<i64> {
    let place = subscriber.query(handshake).unwrap().item(1).unwrap();
    let (count, path) = (place.item(0).unwrap().as_atom().unwrap().as_integer().unwrap(), place.item(1).unwrap());
    let mut log = LogReader::new(std::fs::File::open(&path.as_symbol().unwrap().to_string()[1..]).unwrap()).unwrap();
    let mut next = |_| decode(log.next_message().unwrap().unwrap()).unwrap().item(2).unwrap().item(3).unwrap();
    (0..count).flat_map(|index| longs(&next(index))).collect()
}

#[test]
fn replaying_the_log_meets_the_live_rows_exactly() {
    let (stack, done) = (Stack::start(MANIFEST), AtomicBool::new(false));
    let mut feed = stack.router();
    let check = || {
        for round in 0..20 {
            let mut subscriber = stack.connect("tickerplant-0");
            if round % 2 == 1 {
                subscriber.query(".u.sub[`news;`]").unwrap();
            }
            let mut sizes = replay(&mut subscriber, "(.u.sub[`;`];`.u `i`L)");
            sizes.extend(receive_sizes(&mut subscriber, 5));
            assert_eq!(sizes, (0..sizes.len() as i64).collect::<Vec<_>>());
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for size in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
                feed.send(&Value::list([
                    q("`.u.upd"),
                    q("`trade"),
                    Value::list([q("`A"), q("1f"), Value::long(size)]),
                ]))
                .unwrap();
                std::thread::sleep(std::time::Duration::from_micros(300));
            }
        });
        let checked = scope.spawn(check).join();
        done.store(true, Ordering::Relaxed);
        checked.unwrap();
    });
}

#[test]
fn a_subscriber_that_stops_reading_delays_nobody_and_misses_nothing() {
    const ROWS: usize = 50_000;
    const BATCHES: usize = 30;
    let stack = Stack::start(MANIFEST);
    let (mut feed, mut subscriber) = (stack.router(), stack.router());
    subscriber.query(".u.sub[`trade;`]").unwrap();
    for batch in 0..BATCHES {
        publish(&mut feed, "trade", &format!("({ROWS}#`A;{ROWS}#1f;{}+til {ROWS})", batch * ROWS));
    }
    assert_eq!(stack.query("count trade"), Value::long((ROWS * BATCHES) as i64));
    assert!(receive_sizes(&mut subscriber, ROWS * BATCHES).into_iter().eq(0..(ROWS * BATCHES) as i64));
}

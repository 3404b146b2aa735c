//! Rolls by the clock, and what subscribers see of any roll.

use std::sync::atomic::{AtomicBool, Ordering};

use tickstack_kdb::Value;
use tickstack_kdb::ipc::{Client, decode};
use tickstack_kdb::log::LogReader;

use crate::by_hand::ByHand;
use crate::harness::*;

pub const TWO_ROUTERS: &str = "  roles: {router: {replicas: 2}}\n";
const TICKERPLANTS: [&str; 2] = ["tickerplant-0", "tickerplant-1"];

/// The dates of a shard's logs, in order and with spaces between.
pub fn log_dates(stack: &Stack, shard: usize) -> String {
    let files = std::fs::read_dir(stack.path(&format!("data/shard-{shard}/log"))).unwrap();
    let date = |name: &str| Some(name.strip_prefix("tick")?.get(..10)?.to_owned());
    let mut dates: Vec<_> = files.filter_map(|file| date(file.unwrap().file_name().to_str()?)).collect();
    dates.sort();
    dates.dedup();
    dates.join(" ")
}

/// The sizes of the trades in those shards' logs of a date, sorted.
pub fn logged_sizes(stack: &Stack, shards: &[usize], date: &str) -> Vec<i64> {
    let mut sizes = Vec::new();
    for shard in shards {
        let file = std::fs::File::open(stack.path(&format!("data/shard-{shard}/log/tick{date}"))).unwrap();
        let mut log = LogReader::new(file).unwrap();
        while let Some(message) = log.next_message().unwrap() {
            sizes.extend(longs(&decode(message).unwrap().item(2).unwrap().item(3).unwrap()));
        }
    }
    sizes.sort();
    sizes
}

/// The sizes pushed before the next `.u.end`, sorted. That must be of `date`.
pub fn sizes_until_end_of(subscriber: &mut Client, date: &str) -> Vec<i64> {
    let mut sizes = Vec::new();
    loop {
        let push = subscriber.receive().unwrap();
        let Some(rows) = push.item(2) else {
            assert_eq!(push, q(&format!("(`.u.end;{date})")));
            sizes.sort();
            return sizes;
        };
        sizes.extend(longs(rows.as_table().unwrap().column("size").unwrap()));
    }
}

pub fn wait_until(client: &mut Client, condition: &str) {
    eventually(|| (client.query(condition).unwrap() == q("1b")).then_some(()));
}

#[test]
fn under_traffic_subscribers_get_one_end_of_day_between_each_dates_rows_and_the_next() {
    let calendar = "  endOfDay: {time: '17:00', days: [mon, tue, wed, thu, fri]}\n";
    let stack = Stack::start_at(&format!("{MANIFEST}{TWO_ROUTERS}{calendar}"), "2024-01-05T16:59:48Z");
    let mut subscribers =
        [("router-0", &[0, 1][..]), ("router-1", &[0, 1]), ("tickerplant-1", &[1])].map(|(name, shards)| {
            let mut subscriber = stack.connect(name);
            subscriber.query(".u.sub[`trade;`]").unwrap();
            (subscriber, shards)
        });

    let done = AtomicBool::new(false);
    let feed = |router: &str, first: i64| {
        let (mut feed, upd) = (stack.connect(router), q("(`.u.upd;`trade;`A`Z;1 1f)"));
        let mut sent = 0;
        while !done.load(Ordering::Relaxed) {
            let [function, table, syms, prices] = [0, 1, 2, 3].map(|index| upd.item(index).unwrap());
            let sizes = Value::from_items(vec![Value::long(first + sent), Value::long(first + sent + 1)]);
            feed.send(&Value::list([function, table, Value::list([syms, prices, sizes])])).unwrap();
            sent += 2;
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        feed.query("").unwrap();
        sent as usize
    };
    let roll = || {
        let mut tickerplants = TICKERPLANTS.map(|name| stack.connect(name));
        for (date, closer) in [("2024.01.08", "router-0"), ("2024.01.09", "tickerplant-0"), ("2024.01.10", "router-1")]
        {
            tickerplants.iter_mut().for_each(|shard| wait_until(shard, &format!("(.u.d={date})&.u.i>20")));
            stack.connect(closer).query(".u.endofday[]").unwrap();
        }
    };
    let sent: usize = std::thread::scope(|scope| {
        let feeds = [scope.spawn(|| feed("router-0", 0)), scope.spawn(|| feed("router-1", 1 << 32))];
        let rolled = scope.spawn(roll).join();
        done.store(true, Ordering::Relaxed);
        rolled.unwrap();
        feeds.into_iter().map(|feed| feed.join().unwrap()).sum()
    });
    stack.router().query(".u.endofday[]").unwrap();
    publish(&mut stack.router(), "trade", "(`Z;1f;-1)");

    let dates = ["2024.01.05", "2024.01.08", "2024.01.09", "2024.01.10", "2024.01.11"];
    assert_eq!(dates.iter().map(|date| logged_sizes(&stack, &[0, 1], date).len()).sum::<usize>(), sent);
    for (subscriber, shards) in &mut subscribers {
        for date in dates {
            assert_eq!(sizes_until_end_of(subscriber, date), logged_sizes(&stack, shards, date), "{date}");
        }
        assert_eq!(receive_sizes(subscriber, 1), [-1]);
    }
}

/// Watches a shard until its clock is past `instant`, a q timestamp, and it has `after` open. Before, it has `before`.
fn watch_across(mut tickerplant: Client, instant: &str, before: &str, after: &str) {
    eventually(|| {
        let (open, is_past) =
            (tickerplant.query(".u.d").unwrap(), tickerplant.query(format!(".z.p>={instant}")).unwrap());
        assert!(open == q(before) || open == q(after) && is_past == q("1b"), "{open:?} around {instant}");
        (open == q(after) && is_past == q("1b")).then_some(())
    });
}

/// Runs an idle stack across each of `instants`, which are UTC, each with the date that is open after it.
fn run_in_new_york(time: &str, first: &str, instants: &[(&str, &str)]) {
    let manifest = format!("{MANIFEST}  endOfDay: {{time: '{time}', timezone: America/New_York}}\n");
    let mut stack = Stack::start_at(&manifest, &format!("{}T05:00:00Z", first.replace('.', "-")));
    let mut dates = vec![first];
    for &(instant, after) in instants {
        let at: jiff::Timestamp = instant.parse().unwrap();
        stack.restart_at(&(at - jiff::SignedDuration::from_secs(3)).to_string());
        let instant = at.strftime("%Y.%m.%dD%H:%M:%S").to_string();
        std::thread::scope(|scope| {
            for tickerplant in TICKERPLANTS.map(|name| stack.connect(name)) {
                scope.spawn(|| watch_across(tickerplant, &instant, dates[dates.len() - 1], after));
            }
        });
        dates.push(after);
    }
    dates.dedup();
    assert_eq!([0, 1].map(|shard| log_dates(&stack, shard)), [dates.join(" "), dates.join(" ")]);
}

#[test]
fn the_day_on_which_the_clocks_go_forward_has_one_roll() {
    let instants = [("2024-03-10T21:10:42Z", "2024.03.11"), ("2024-03-10T22:10:42Z", "2024.03.11")];
    run_in_new_york("17:10:42", "2024.03.10", &instants);
}

#[test]
fn the_day_on_which_the_clocks_go_back_has_one_roll() {
    let instants = [("2024-11-03T21:10:42Z", "2024.11.03"), ("2024-11-03T22:10:42Z", "2024.11.04")];
    run_in_new_york("17:10:42", "2024.11.03", &instants);
}

#[test]
fn a_time_that_comes_twice_rolls_once() {
    let instants = [("2024-11-03T05:30:00Z", "2024.11.04"), ("2024-11-03T06:30:00Z", "2024.11.04")];
    run_in_new_york("01:30", "2024.11.03", &instants);
}

#[test]
fn the_roll_is_the_same_whatever_time_zone_each_process_has() {
    let manifest = format!("{MANIFEST}  endOfDay: {{time: '17:10:42', timezone: America/New_York}}\n");
    // 14 hours ahead of UTC, 11 behind, and unknown.
    let zones = ["<+14>-14", "<-11>11", "Nowhere/Unknown"];
    let roles = ByHand::take_over(Stack::start_at(&manifest, "2024-03-10T12:00:00Z"), "2024-03-10T21:10:39Z", zones);
    std::thread::scope(|scope| {
        for process in ["router-0", "tickerplant-0", "tickerplant-1"].map(|name| roles.connect(name)) {
            scope.spawn(|| watch_across(process, "2024.03.10D21:10:42", "2024.03.10", "2024.03.11"));
        }
    });
    publish(&mut roles.connect("router-0"), "trade", "(`A`Z;1 1f;1 2)");
    assert_eq!(logged_sizes(&roles.stack, &[0, 1], "2024.03.11"), [1, 2]);
    assert_eq!([0, 1].map(|shard| log_dates(&roles.stack, shard)), ["2024.03.10 2024.03.11"; 2]);
}

#[test]
fn a_stack_that_was_down_across_one_roll_or_three_catches_up() {
    let mut stack = Stack::start(MANIFEST);
    publish(&mut stack.router(), "trade", "(`A`Z;1 1f;1 1)");
    for (clock, size) in [("2024-01-03T12:00:00Z", 2), ("2024-01-06T12:00:00Z", 3)] {
        stack.restart_at(clock);
        publish(&mut stack.router(), "trade", &format!("(`A`Z;1 1f;2#{size})"));
    }
    assert_eq!([0, 1].map(|shard| log_dates(&stack, shard)), ["2024.01.02 2024.01.03 2024.01.06"; 2]);
    let expected = "([]date:2024.01.02+0 0 1 1 4 4;size:1 1 2 2 3 3)";
    assert_eq!(stack.query("select date,size from trade"), q(expected));
}

#[test]
fn rows_outlive_restarts_new_dates_new_columns_and_a_clock_set_back() {
    let mut stack = Stack::start(MANIFEST);
    let mut router = stack.router();
    router.call(&q("(`.ts.upd;`feed;7;`trade;(`Z`B`A`B;4#1f;1 2 3 4))")).unwrap();

    let size = "        - {name: size, type: long}\n";
    stack.stop();
    stack.edit(&MANIFEST.replace(size, &format!("{size}        - {{name: venue, type: symbol, optional: true}}\n")));
    stack.restart_at("2024-01-04T12:00:00Z");
    let mut router = stack.router();
    router.call(&q("(`.ts.upd;`feed;7;`trade;(`Z`B`A`B;4#1f;1 2 3 4))")).unwrap();
    publish(&mut router, "trade", "(`Z`A;1 1f;5 6;`X`Y)");

    stack.restart_at("2024-01-01T12:00:00Z");
    publish(&mut stack.router(), "trade", "(`M;1f;7)");
    let expected = "([]date:2024.01.02+0 0 0 0 2 2 2;size:3 2 4 1 5 6 7;venue:````,`X`Y`)";
    assert_eq!(stack.query("select date,size,venue from trade"), q(expected));
    assert_eq!(stack.query("(date;.u.d)"), q("(2024.01.02 2024.01.04;2024.01.04)"));
}

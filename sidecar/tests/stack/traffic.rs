//! Feeds and loops of queries that run while a test does things to the stack. Every answer is checked afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tickstack_kdb::ipc::{Client, encode};
use tickstack_kdb::{Atom, Value};
use tickstack_q::{Cancel, Limits, NoHost, Session};

use crate::harness::*;
use crate::shard_folder::run;

pub const MANIFEST: &str = "
apiVersion: tickstack.io/v1alpha1
kind: TickStack
metadata: {name: traffic}
spec:
  shards: 2
  sharding: {strategy: alphabet}
  tables:
    - name: trade
      columns: &columns
        [{name: time, type: timestamp}, {name: sym, type: symbol}, {name: price, type: float}, {name: size, type: long}]
    - {name: quote, columns: *columns}
";

/// As in `traffic.q`.
const FEED_STRIDE: i64 = 1_000_000_000;
pub const BATCH_ROWS: i64 = 4;
/// A multiple of seven, or a log could start with a late batch and the replay would wait out the hour.
const REPLAY_BATCHES: i64 = 70;
/// Only the first feed sends quotes, so that each symbol's are in order of time, as `aj` needs.
const TABLES: [&str; 2] = ["trade", "quote"];

const QUERIES: [&str; 14] = [
    "count trade",
    "select count i by sym from trade",
    "select sum size,first price,last price,max time,size wavg price by sym from trade",
    "select med price by sym from trade",
    "select deltas size by sym from trade",
    "update sums price by sym from select sym,price from trade",
    "-7#trade",
    "-50#select sym,size from trade where price>50",
    "select by sym from trade",
    "aj[`sym`time;select sym,time,size from trade where price<20;select sym,time,bid:price from quote]",
    "(count trade;exec sum size from trade)~{(count x;sum x)}exec size from trade",
    "select from trade where sym in `A0`Z1,time within 2024.01.02D10:00:30 2024.01.02D10:03",
    "select size from trade where time<2024.01.02D10",
    "exec size from trade where time>2099.01.01D00",
];

pub enum Feed {
    /// Through the router of this name, waiting for each batch to be acknowledged.
    Live(&'static str),
    /// One log after another, through `tickstack feed --speed 100`.
    Replay,
}

#[derive(Default)]
pub struct Traffic {
    /// For each feed, how many rows.
    acknowledged: [AtomicI64; 2],
    /// For each of the gateway's ports.
    answered: [AtomicUsize; 2],
    has_ended: AtomicBool,
}

/// A query's result, with the whole tables as the same request saw them.
struct Answer {
    query: &'static str,
    acknowledged_before: [i64; 2],
    result: Value,
    tables: [Value; 2],
    open: i64,
}

struct EndOnDrop<'a>(&'a Traffic);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.has_ended.store(true, SeqCst);
    }
}

impl Traffic {
    /// Runs for as long as `script` does. Returns the sizes of all the trades that were sent, in rising order.
    pub fn during(stack: &Stack, feeds: &[Feed], script: impl FnOnce(&Traffic)) -> Vec<i64> {
        let traffic = &Traffic::default();
        let answers = std::thread::scope(|scope| {
            let _end = EndOnDrop(traffic);
            feeds
                .iter()
                .enumerate()
                .for_each(|(number, feed)| _ = scope.spawn(move || traffic.feed(stack, number, feed)));
            let clients = [stack.connect("gateway-0"), stack.today()].into_iter().enumerate();
            let loops: Vec<_> =
                clients.map(|(port, client)| scope.spawn(move || traffic.keep_asking(port, client))).collect();
            script(traffic);
            traffic.wait_for_answers(QUERIES.len());
            traffic.has_ended.store(true, SeqCst);
            loops.into_iter().map(|answers| answers.join().unwrap()).collect::<Vec<_>>()
        });

        let last = traffic.ask(&mut stack.connect("gateway-0"), QUERIES[0]);
        let sent = |table| acknowledged_sizes(last.acknowledged_before, table).collect::<Vec<_>>();
        let dates = [0, 1].map(|table| {
            let column = |name| column(&last.tables[table], name);
            let dates: BTreeMap<i64, i64> = column("size").into_iter().zip(column("date")).collect();
            assert!(dates.keys().eq(&sent(table)), "{} does not hold what was sent", TABLES[table]);
            dates
        });
        for answers in answers.iter().map(Vec::as_slice).chain([std::slice::from_ref(&last)]) {
            let mut seen = [BTreeSet::new(), BTreeSet::new()];
            for answer in answers {
                (0..2).for_each(|table| answer.check_table(table, &dates[table], &mut seen[table]));
                answer.check_result();
            }
        }
        sent(0)
    }

    /// As [`eventually`], but gives up as soon as a feed or a query fails.
    pub fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        eventually(|| {
            assert!(!self.has_ended.load(SeqCst), "a feed or a query failed");
            condition().then_some(())
        });
    }

    /// Until each port has given so many more.
    pub fn wait_for_answers(&self, count: usize) {
        let before = self.answered.each_ref().map(|answered| answered.load(SeqCst));
        self.wait_until(|| self.answered.iter().zip(before).all(|(now, before)| now.load(SeqCst) >= before + count));
    }

    fn feed(&self, stack: &Stack, number: usize, feed: &Feed) {
        let (_end, mut rows, acknowledged) = (EndOnDrop(self), row_maker(), &self.acknowledged[number]);
        let mut updates = |function: &str, first: i64| {
            let sizes = format!("{}+til {BATCH_ROWS}", number as i64 * FEED_STRIDE + first);
            let update = |table: &&str| {
                let columns = evaluate(&mut rows, &format!("value flip {table}Rows {sizes}"));
                Value::list([Value::symbol(function), Value::symbol(table), columns])
            };
            TABLES[..2 - number].iter().map(update).collect::<Vec<_>>()
        };
        let mut router = stack.connect(if let Feed::Live(name) = feed { name } else { "router-0" });
        while !self.has_ended.load(SeqCst) {
            let first = acknowledged.load(SeqCst);
            if let Feed::Live(_) = feed {
                updates(".u.upd", first).iter().for_each(|update| router.send(update).unwrap());
                router.query("").unwrap();
                acknowledged.fetch_add(BATCH_ROWS, SeqCst);
                // Keeps the tables small enough to read whole in every query.
                std::thread::sleep(Duration::from_millis(10));
            } else {
                let messages = (0..REPLAY_BATCHES).flat_map(|batch| updates("upd", first + batch * BATCH_ROWS));
                let bytes = tickstack_kdb::log::HEADER.into_iter().chain(messages.flat_map(|it| encode(&it)));
                let (log, port) = (stack.path("replay"), stack.field("router-0", "port").to_string());
                std::fs::write(&log, Vec::from_iter(bytes)).unwrap();
                run(&["feed", "--to", &port, "--speed", "100", log.to_str().unwrap()]);
                acknowledged.fetch_add(REPLAY_BATCHES * BATCH_ROWS, SeqCst);
            }
        }
    }

    fn keep_asking(&self, port: usize, mut client: Client) -> Vec<Answer> {
        let (_end, mut answers) = (EndOnDrop(self), Vec::new());
        for query in QUERIES.into_iter().cycle().take_while(|_| !self.has_ended.load(SeqCst)) {
            answers.push(self.ask(&mut client, query));
            self.answered[port].fetch_add(1, SeqCst);
            std::thread::sleep(Duration::from_millis(10));
        }
        answers
    }

    fn ask(&self, client: &mut Client, query: &'static str) -> Answer {
        let acknowledged_before = self.acknowledged.each_ref().map(|rows| rows.load(SeqCst));
        let reply = client.query(format!("(`long$.u.d;select from trade;select from quote;{query})"));
        let reply = reply.unwrap_or_else(|error| panic!("{query}: {error}"));
        let [open, trade, quote, result] = [0, 1, 2, 3].map(|index| reply.item(index).unwrap());
        let open = open.as_atom().unwrap().as_integer().unwrap();
        Answer { query, acknowledged_before, result, tables: [trade, quote], open }
    }
}

impl Answer {
    /// `dates` has the date that each row ended up in, and `seen` the rows of the connection's answer before this.
    fn check_table(&self, table: usize, dates: &BTreeMap<i64, i64>, seen: &mut BTreeSet<i64>) {
        let (name, rows) = (TABLES[table], self.tables[table].as_table().unwrap());
        let (sizes, is_dated) = (column(&self.tables[table], "size"), rows.column("date").is_some());
        let held: BTreeSet<i64> = sizes.iter().copied().collect();
        assert_eq!(held.len(), sizes.len(), "{name} repeats a row: {sizes:?}");
        let due = acknowledged_sizes(self.acknowledged_before, table).chain(seen.iter().copied());
        let missing: Vec<_> =
            due.filter(|size| (is_dated || dates[size] == self.open) && !held.contains(size)).collect();
        assert!(missing.is_empty(), "{name} lacks {missing:?}");
        *seen = held;

        let given = if is_dated { column(&self.tables[table], "date") } else { vec![self.open; sizes.len()] };
        assert!(given.iter().eq(sizes.iter().map(|size| &dates[size])), "{name} has a row in the wrong date");
        let syms = rows.column("sym").unwrap().items().map(|sym| sym.as_symbol().unwrap().clone());
        let keys: Vec<_> =
            given.iter().zip(syms).map(|(&date, sym)| (date, (date < self.open).then_some(sym))).collect();
        assert!(keys.is_sorted(), "{name} is not in order of date, and of sym in closed dates: {keys:?}");
        for feed in 0..2 {
            let own = keys.iter().zip(&sizes).filter(|(_, size)| *size / FEED_STRIDE == feed);
            assert!(own.is_sorted(), "{name} does not have feed {feed}'s rows in order of arrival: {sizes:?}");
        }
    }

    /// One process that holds those tables must give the same.
    fn check_result(&self) {
        let mut session = row_maker();
        for (name, rows) in TABLES.iter().zip(&self.tables) {
            session.set(name.as_bytes(), rows.clone());
            let is_as_sent = format!("(0=count {name})or(`time`sym`price`size#{name})~{name}Rows {name}`size");
            assert_eq!(evaluate(&mut session, &is_as_sent), q("1b"), "{name} has a row that was never sent");
        }
        session.set(b"result", self.result.clone());
        let expected = evaluate(&mut session, &format!("expected:{};expected", self.query));
        let agrees = evaluate(&mut session, "result~expected") == q("1b");
        assert!(agrees, "{}\n gave {:?}\n  not {expected:?}", self.query, self.result);
    }
}

fn acknowledged_sizes(counts: [i64; 2], table: usize) -> impl Iterator<Item = i64> {
    (0..).zip(counts).take(2 - table).flat_map(|(feed, rows)| (0..rows).map(move |row| feed * FEED_STRIDE + row))
}

fn column(table: &Value, name: &str) -> Vec<i64> {
    let number = |item| if let Value::Atom(Atom::Date(days)) = item { Value::long(days.into()) } else { item };
    longs(&Value::list(table.as_table().unwrap().column(name).unwrap().items().map(number)))
}

fn row_maker() -> Session {
    let mut session = Session::default();
    session.load(include_bytes!("traffic.q"), &NoHost, &Limits::default(), &Cancel::default()).unwrap();
    session
}

fn evaluate(session: &mut Session, text: &str) -> Value {
    let value = session.run(&Value::string(text), &NoHost, &Limits::default(), &Cancel::default());
    value.unwrap_or_else(|error| panic!("{text}: {error}"))
}

use std::time::Duration;

use tickstack_kdb::Value;
use tickstack_kdb::ipc::{HEADER_BYTES, decode, encode};
use tickstack_kdb::log::Update;
use tickstack_spec::Strategy;

use super::*;
use crate::wire::{Item, Marks, Write};
use crate::{Offset, Place, Position};

const NOW: Now = Now { clock: 1, stamp: 1, date: Date(1) };
const PATIENCE: Duration = Duration::from_secs(5);
const SECOND: Duration = Duration::from_secs(1);

/// Three shards, for the symbols A, M and Z.
struct Rig {
    router: Router,
    feed: Feed,
}

impl Rig {
    fn new() -> Rig {
        let text = serde_json::json!({"name": "text", "type": "string"});
        let (time, sym) = (
            serde_json::json!({"name": "time", "type": "timestamp"}),
            serde_json::json!({"name": "sym", "type": "symbol"}),
        );
        let tables = serde_json::json!([
            {"name": "news", "columns": [time, sym, text]},
            {"name": "names", "keys": ["sym"], "columns": [sym, text]},
        ]);
        let schema = Schema::new(&serde_json::from_value::<Vec<_>>(tables).unwrap());
        let map = ShardMap { epoch: 1, shards: 3, strategy: Strategy::Alphabet, pins: Vec::new() };
        let mut router = Router::new(Arc::new(schema), 3, map, 7, 0);
        let offset = Offset { run: 1, position: Position::start_of(NOW.date) };
        (0..3).for_each(|shard| router.handle_connected(shard, End { offset, highest_arrival: 0 }));
        Rig { router, feed: Feed::default() }
    }

    fn publish(&mut self, body: &[u8]) {
        self.router.gather(&mut self.feed, NOW).publish(recognise(body), |_| true).unwrap();
    }

    /// Confirms all that the shard is sent, and returns the tables of the rows in it.
    fn store(&mut self, shard: usize) -> Vec<String> {
        let mut tables = Vec::new();
        while let Some(frame) = self.router.poll_frame(shard) {
            let mut write = Write::read(&frame[HEADER_BYTES..]).unwrap();
            while let Some(item) = write.next_item().unwrap() {
                let sequence = match item {
                    Item::Rows(label, message) => {
                        tables.push(Update::parse(message).unwrap().table.escape_ascii().to_string());
                        label.origin.sequence
                    }
                    Item::Switch(origin, _) => origin.sequence,
                    Item::Claim(origin, claim) => {
                        let (sequence, token, marks) = (origin.sequence, claim.token, Marks::default());
                        let claimed = Receipt::Claimed { sequence, token, holder: token, highest_arrival: 0, marks };
                        self.router.handle_receipt(shard, claimed);
                        sequence
                    }
                };
                let stored = Place(NOW.date, sequence);
                self.router.handle_receipt(shard, Receipt::Confirmed { sequence, stored, date: NOW.date });
            }
        }
        tables
    }

    /// Lets seconds pass in which only these shards work.
    fn wait(&mut self, seconds: u32, working: &[usize]) {
        for _ in 0..seconds {
            self.router.pass_time(SECOND, Some(PATIENCE));
            working.iter().for_each(|&shard| _ = self.store(shard));
        }
    }

    fn diverted(&self) -> Vec<usize> {
        self.router.diverted_shards().collect()
    }
}

fn call(head: &[Value], table: &str, sym: &str, bytes: usize) -> Vec<u8> {
    let row = Value::list([Value::symbol(sym), Value::string("x".repeat(bytes))]);
    encode(&Value::list(head.iter().cloned().chain([Value::symbol(table), row])))
}

fn plain(table: &str, sym: &str, bytes: usize) -> Vec<u8> {
    call(&[Value::symbol(".u.upd")], table, sym, bytes)
}

fn numbered(sym: &str) -> Vec<u8> {
    call(&[Value::symbol(".ts.upd"), Value::symbol("feed"), Value::long(1)], "news", sym, 2)
}

fn recognise(body: &[u8]) -> Publication<'_> {
    Publication::recognise(body).unwrap().unwrap()
}

#[test]
fn a_silent_shard_keeps_its_held_rows_and_gets_new_ones_again_once_the_diverted_are_stored() {
    let (mut rig, row) = (Rig::new(), plain("news", "A", 2));
    rig.wait(60, &[]);
    rig.publish(&row);
    rig.wait(4, &[1, 2]);
    assert!(rig.diverted().is_empty(), "being idle is not being silent");
    rig.wait(1, &[1, 2]);
    assert_eq!(rig.diverted(), [0]);

    rig.publish(&row);
    assert_eq!([rig.store(1), rig.store(2)].concat(), ["news"]);
    assert!(rig.router.acknowledge(&rig.feed).is_pending());

    rig.publish(&row);
    assert_eq!(rig.store(0), ["news"]);
    assert_eq!((rig.diverted(), rig.router.has_room()), (vec![0], false));
    assert_eq!([rig.store(1), rig.store(2)].concat(), ["news"]);
    assert_eq!((rig.diverted(), rig.router.has_room()), (vec![], true));
    assert!(rig.router.acknowledge(&rig.feed).is_ready());
    rig.publish(&row);
    assert_eq!(rig.store(0), ["news"]);
}

#[test]
fn losing_another_shard_does_not_hasten_a_return() {
    let mut rig = Rig::new();
    rig.router.handle_disconnected(2);
    rig.wait(5, &[0, 1]);
    rig.router.handle_disconnected(0);
    rig.wait(4, &[1]);
    rig.publish(&plain("news", "M", 2));
    rig.store(2);
    rig.wait(1, &[]);
    assert_eq!(rig.diverted(), [0, 2], "shard 1 may hold unconfirmed rows of shard 2's symbols");
    (1..3).for_each(|shard| _ = rig.store(shard));
    assert_eq!(rig.diverted(), [0]);
}

#[test]
fn a_new_link_does_not_end_a_diversion_until_it_confirms() {
    let mut rig = Rig::new();
    rig.router.handle_disconnected(2);
    rig.wait(5, &[0, 1]);
    let offset = Offset { run: 2, position: Position::start_of(NOW.date) };
    rig.router.handle_connected(2, End { offset, highest_arrival: 0 });
    rig.wait(60, &[0, 1]);
    assert_eq!(rig.diverted(), [2]);
    rig.store(2);
    assert!(rig.diverted().is_empty());
}

#[test]
fn numbered_and_reference_rows_wait_for_their_shard_and_only_they_are_stopped_when_it_is_full() {
    let mut rig = Rig::new();
    while rig.router.claim(&mut rig.feed, b"feed", NOW).is_pending() {
        rig.wait(1, &[0, 1, 2]);
    }
    rig.router.handle_disconnected(0);
    rig.wait(5, &[1, 2]);
    rig.publish(&numbered("A"));
    rig.publish(&plain("names", "Z", MAX_UNCONFIRMED_BYTES));
    assert!([rig.store(1), rig.store(2)].concat().is_empty());

    let calls = [plain("news", "A", 2), plain("names", "Z", 2), numbered("Z")];
    assert_eq!(calls.map(|body| rig.router.has_room_for(&recognise(&body))), [true, false, false]);
    assert!(rig.router.has_room());
    assert_eq!(rig.store(0), ["news", "names"]);
}

#[test]
fn a_fast_feed_is_diverted_early_and_is_stopped_only_with_every_shard_down() {
    let mut rig = Rig::new();
    rig.publish(&plain("news", "A", MAX_UNCONFIRMED_BYTES));
    assert!(!rig.router.has_room());
    rig.wait(1, &[1, 2]);
    assert_eq!((rig.diverted(), rig.router.has_room()), (vec![0], true));

    (1..3).for_each(|shard| rig.router.handle_disconnected(shard));
    rig.wait(5, &[]);
    assert_eq!((rig.diverted(), rig.router.has_room()), (vec![], false));
}

#[test]
fn without_patience_nothing_is_diverted_and_a_new_map_does_not_stop_feeds_for_a_silent_shard() {
    let mut rig = Rig::new();
    rig.publish(&plain("news", "A", 2));
    rig.router.reshard(3, &ShardMap { epoch: 2, shards: 3, strategy: Strategy::Hash, pins: Vec::new() });
    assert!(!rig.router.has_room());
    rig.router.pass_time(PATIENCE * 100, None);
    assert_eq!((rig.diverted(), rig.router.has_room(), rig.router.epoch()), (vec![], true, 1));
    rig.store(0);
    assert_eq!(rig.router.epoch(), 2);
}

/// For each shard, the arrival number, table and text of each row that it is sent.
fn rows_sent(rig: &mut Rig) -> Vec<Vec<(i64, Vec<u8>, Value)>> {
    let of_shard = |shard| {
        let mut rows = Vec::new();
        while let Some(frame) = rig.router.poll_frame(shard) {
            let mut write = Write::read(&frame[HEADER_BYTES..]).unwrap();
            while let Some(Item::Rows(label, message)) = write.next_item().unwrap() {
                let (table, call) = (Update::parse(message).unwrap().table, decode(message).unwrap());
                let columns = Vec::from_iter(call.item(2).unwrap().items());
                assert!(columns.iter().all(|column| column.count() == label.arrivals.count()));
                let cells = |row| Value::list(columns.iter().map(|column| column.item(row).unwrap()));
                rows.extend(label.arrivals.iter().enumerate().map(|(row, at)| (at, table.to_vec(), cells(row))));
            }
        }
        rows
    };
    (0..3).map(of_shard).collect()
}

#[test]
fn calls_that_come_in_one_read_give_the_rows_that_they_would_one_by_one() {
    let mut rng = fastrand::Rng::with_seed(1);
    let calls = Vec::from_iter((0..3000).map(|_| {
        let table = ["names", "unknown", "news"][rng.usize(..40).min(2)];
        let bytes = if rng.u8(..100) == 0 { 20_000 } else { rng.usize(2..4000) };
        plain(table, ["A", "M", "Z"][rng.usize(..3)], bytes)
    }));
    let [apart, together] = [1, 500].map(|per_read| {
        let (mut rig, mut refused) = (Rig::new(), 0);
        for read in calls.chunks(per_read) {
            let mut gather = rig.router.gather(&mut rig.feed, NOW);
            refused += read.iter().filter(|body| gather.publish(recognise(body), |_| true).is_err()).count();
        }
        let accepted: u64 = rig.router.take_accepted().map(|(_, accepted)| accepted.rows).sum();
        let rows = rows_sent(&mut rig);
        assert_eq!([rows.iter().map(Vec::len).sum(), accepted as usize], [calls.len() - refused; 2]);
        rows
    });
    assert!(apart == together);
}

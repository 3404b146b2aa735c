use tickstack_core::wire::Event;
use tickstack_core::{Position, Runs};
use tickstack_kdb::Date;
use tickstack_kdb::ipc::encode;
use tickstack_kdb::log::side::{Arrivals, Extent, Label, Origin, Record};
use tickstack_store::Chunk;

use super::*;
use tickstack_stream::Barrier;

const ROWS: &str = ".qsp.run .qsp.read.fromStream[`trade] .qsp.map[{x`n}] out";
const BARS: &str = ".qsp.run .qsp.read.fromStream[`trade] .qsp.window.tumbling[00:00:10;`time] .qsp.map[{x`n}] out";

impl Rig {
    fn on_two_shards(script: &str) -> Rig {
        let (mut rig, at) = (Rig::new(script), Position::start_of(Date(0)));
        rig.pipeline.intake_mut().set_stack(2, 1);
        rig.pipeline.intake_mut().note_barrier(&Barrier { arrival: 0, taken_at: 0, ends: vec![at; 2] });
        for shard in 0..2 {
            rig.read(shard, Event::Start { at, afresh: false, repaired: false, end: at, runs: Runs::default() });
        }
        rig
    }

    fn read(&mut self, shard: usize, event: Event) -> &mut Rig {
        self.pipeline.intake_mut().read(shard, &event, &self.world.schema).unwrap();
        self.wait(0)
    }

    fn position(&self, shard: usize) -> Position {
        self.pipeline.state().intake().resume_at(shard).unwrap().position
    }

    fn record(&mut self, shard: usize, record: Record, log: &[u8]) -> &mut Rig {
        let (start, mut side) = (self.position(shard), Vec::new());
        record.put(&mut side);
        self.read(
            shard,
            Event::Entries { chunk: Chunk { start, side: &side, log }, next: start.after(&record, side.len()) },
        )
    }

    /// One row, whose `n` is its arrival number.
    fn log(&mut self, shard: usize, arrival: i64, second: i64) -> &mut Rig {
        let message = encode(&q(&format!("(`upd;`trade;(1#\"p\"${};1#`a;1#{arrival}))", second * SECOND)));
        let arrivals = Arrivals { first: arrival, last: arrival, gaps: &[] };
        let label = Label {
            origin: Origin { sender: 1, sequence: 1 },
            produced: None,
            is_reference: false,
            announced: None,
            arrivals,
        };
        self.record(
            shard,
            Record::Message(Extent { position: 0, len: message.len() as u32, checksum: 0 }, label),
            &message,
        )
    }

    /// `unread` is how many more messages shard 1 has.
    fn barrier(&mut self, arrival: i64, unread: u64) -> &mut Rig {
        let ends =
            vec![self.position(0), Position { messages: self.position(1).messages + unread, ..self.position(1) }];
        self.pipeline.intake_mut().note_barrier(&Barrier { arrival, taken_at: self.world.clock.now(), ends });
        self.wait(0)
    }
}

#[test]
fn rows_wait_until_no_shard_can_have_an_earlier_one() {
    let mut rig = Rig::on_two_shards(ROWS);
    rig.log(0, 1, 0).log(0, 3, 0).log(0, 5, 0).gives(&[]);
    rig.log(1, 2, 0).gives(&["1 2"]);
    rig.restart();
    rig.log(1, 4, 0).gives(&[]);
    rig.barrier(5, 0).gives(&["3 4 5"]);
}

#[test]
fn after_a_change_of_shard_map_rows_wait_until_the_shards_are_known() {
    let mut rig = Rig::on_two_shards(ROWS);
    rig.record(0, Record::Switch(Origin { sender: 1, sequence: 1 }, &[]), &[]).log(0, 1, 0).log(1, 2, 0).gives(&[]);
    rig.barrier(2, 0).gives(&["1 2"]);
}

#[test]
fn a_date_ends_when_every_shard_has_left_it() {
    let mut rig = Rig::on_two_shards(ROWS);
    rig.log(0, 7, 0).read(0, Event::NextDate(Date(1))).gives(&[]);
    assert!(!rig.pipeline.state().intake().may_read(0));
    rig.read(1, Event::NextDate(Date(1))).gives(&["1#7"]);
    assert_eq!(rig.pipeline.state().intake().date(), Some(Date(1)));
}

#[test]
fn windows_close_on_the_lowest_event_time_across_shards() {
    let mut rig = Rig::on_two_shards(BARS);
    rig.log(0, 1, 5).log(0, 2, 25).log(1, 3, 1).barrier(3, 0).gives(&[]);
    rig.restart();
    rig.log(1, 4, 6).barrier(4, 0).gives(&[]);
    rig.log(1, 5, 12).barrier(5, 0).gives(&["1 3 4"]);
}

#[test]
fn only_a_shard_that_has_caught_up_is_idle() {
    let mut rig = Rig::on_two_shards(BARS);
    rig.log(0, 1, 5).log(0, 2, 15).barrier(2, 0).gives(&[]);
    rig.wait(60).barrier(3, 1).gives(&[]);
    rig.log(1, 3, 6).gives(&[]);
    rig.wait(2).barrier(3, 0).gives(&["1 3"]);
}

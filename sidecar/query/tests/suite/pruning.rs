//! What is pruned, sent down and gathered, as `.ts.explain` tells it.

use fastrand::Rng;
use tickstack_kdb::{Kind, Value};
use tickstack_q::{Session, display};

use crate::market::{Market, Shape};
use crate::stack::{Stack, run};
use crate::tiers::tiers;

const ROWS: usize = 6000;
pub const ORDERLY: Shape = Shape {
    rows: ROWS,
    dates: 3,
    shards: 4,
    chunk_rows: 64,
    room_bytes: 1 << 20,
    time: Kind::Timestamp,
    nulls: 0,
    late_times: 0,
    routers: 1,
    reshards: false,
    segments: 0,
    imports: false,
};

fn answer(shape: Shape, text: &str) -> Value {
    let market = Market::new(shape, &mut Rng::with_seed(1));
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut Rng::with_seed(1));
    let shards = if shape.segments == 0 { market.shards(ROWS) } else { tiers(&market, folder.path(), ROWS - 50, rng) };
    run(&Session::default(), &Stack::new(&market, &shards), text).unwrap()
}

/// What `exec phrase` gives from the explanation of a query.
fn explained(shape: Shape, query: &str, phrase: &str) -> String {
    display::line(&answer(shape, &format!("exec {phrase} from .ts.explain {query:?}")))
}

fn count(query: &str) -> String {
    display::line(&answer(ORDERLY, &format!("count {query}")))
}

#[test]
fn a_date_and_a_symbol_leave_one_part_and_only_its_rows_are_read() {
    let query = "select price from trade where date=2024.01.03,sym=`GE";
    let rows = count(query);
    assert_eq!(explained(ORDERLY, query, "parts,partsRead,rows"), "`parts`partsRead`rows!(,9;,1;,6000)");
    assert_eq!(explained(ORDERLY, query, "raze(rowsRead;gathered)"), format!("{rows} {rows}"));
    assert_eq!(explained(ORDERLY, query, "first columns"), ",`price");
}

#[test]
fn a_range_of_time_is_found_without_reading_the_rest() {
    for range in ["time within 09:40 09:50", "time>=2024.01.04D09:40,time<2024.01.04D09:50", "time.minute=09:45"] {
        let query = format!("select from trade where {range}");
        assert_ne!(count(&query), "0");
        assert_eq!(explained(ORDERLY, &query, "first rowsRead"), count(&query));
    }
}

#[test]
fn a_constraint_that_looks_at_neighbours_stays_with_all_after_it() {
    let query = "{[big] select from trade where size>big,price>prev price,sym=`GE} 300";
    assert_eq!(explained(ORDERLY, query, "first sent"), "\"where size>300\"");
    assert_eq!(explained(ORDERLY, query, "first kept"), "\"where price>prev price,sym=`GE\"");
    assert_eq!(explained(ORDERLY, "select from trade where sym=`GE,i<10", "first gathered"), ROWS.to_string());
}

#[test]
fn an_aggregate_in_a_constraint_is_worked_out_first() {
    let query = "select from trade where sym=`GE,size=max size";
    assert_eq!(explained(ORDERLY, query, "sent"), "(\"max[size] where sym=`GE\";\"where sym=`GE,size=900\")");
    let query = "select from trade where size=(max;size)fby sym";
    assert_eq!(explained(ORDERLY, query, "last gathered"), count(query));
}

#[test]
fn aggregates_limits_and_joins_gather_few_rows() {
    for (query, work, most) in [
        ("select size wavg price,last time by sym from trade", "summary", ROWS / 10),
        ("select by sym from trade", "summary", ROWS / 10),
        ("exec count distinct side by ex from trade", "summary", ROWS / 5),
        ("-5#trade", "limit", 15),
        ("select[3;>time] from trade", "top", ROWS / 10),
        ("select med price by sym from trade", "persym", 9),
        (
            "select avg price-bid by sym from aj[`sym`time;select from trade where date=2024.01.04;select from quote where date=2024.01.04]",
            "join",
            9,
        ),
        ("aj[`sym`time;([]sym:`GE`F;time:2024.01.04D10:00);select from quote where date=2024.01.04]", "asof", 2),
    ] {
        assert_eq!(explained(ORDERLY, query, "work"), format!(",`{work}"), "{query}");
        assert_eq!(explained(ORDERLY, query, &format!("first gathered within 1 {most}")), "1b", "{query}");
    }
}

#[test]
fn work_on_each_symbol_is_done_again_on_the_gateway_if_one_has_moved() {
    let moved = Shape { reshards: true, ..ORDERLY };
    assert_eq!(explained(moved, "select med price by sym from trade", "work"), "`persym`rows");
}

#[test]
fn a_wrong_type_or_name_fails_before_any_row_is_fetched() {
    let market = Market::new(ORDERLY, &mut Rng::with_seed(1));
    let shards = market.shards(ROWS);
    for (query, word) in [("select from trade where sym=\"AAPL\"", "type"), ("select from trade where sim=`GE", "sim")]
    {
        let stack = Stack::new(&market, &shards);
        assert_eq!(run(&Session::default(), &stack, query).unwrap_err().word(), word);
        assert_eq!(stack.answered_bytes.get(), 0);
    }
}

#[test]
fn copies_stay_within_their_room_and_give_it_back() {
    let query = "select avg price,sum size by sym from trade";
    let cramped = Shape { room_bytes: 20_000, ..ORDERLY };
    assert_eq!(answer(cramped, query), answer(ORDERLY, query));

    let market = Market::new(cramped, &mut Rng::with_seed(1));
    let room = market.room.clone();
    run(&Session::default(), &Stack::new(&market, &market.shards(ROWS)), query).unwrap();
    assert!(room.bytes_left() < 5_000, "{} bytes are left", room.bytes_left());
    drop(market);
    assert_eq!(room.bytes_left(), cramped.room_bytes);
}

const WRITTEN_DOWN: Shape = Shape { segments: 10, ..ORDERLY };

#[test]
fn on_disk_only_the_dates_symbols_and_segments_that_matter_are_read() {
    let query = "select price from trade where date=2024.01.02,sym=`GE";
    assert_eq!(explained(WRITTEN_DOWN, query, "first rowsRead"), count(query));
    for query in [
        "select from trade where date=2024.01.04,time within 09:40 09:50",
        "select[-5] from trade where date=2024.01.04",
    ] {
        assert_eq!(explained(WRITTEN_DOWN, query, "first rowsRead within 5 700"), "1b", "{query}");
    }
}

#[test]
fn work_on_each_symbol_stays_on_its_shard_when_its_rows_are_in_several_tiers() {
    for query in ["select med price by sym from trade", "select med price by sym from trade where date=2024.01.04"] {
        assert_eq!(explained(WRITTEN_DOWN, query, "work"), ",`persym");
        assert_eq!(answer(WRITTEN_DOWN, query), answer(ORDERLY, query));
    }
}

#[test]
fn row_numbers_start_at_the_first_date_that_the_leading_constraints_choose() {
    let query = "select from trade where date=2024.01.03,i<10";
    assert_eq!(answer(WRITTEN_DOWN, query), answer(WRITTEN_DOWN, "select[10] from trade where date=2024.01.03"));
    assert_eq!(explained(WRITTEN_DOWN, query, "first gathered"), (ROWS / 3).to_string());
}

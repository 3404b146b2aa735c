//! The checker is given answers that are right, and the same with one thing wrong.

use tickstack_kdb::Date;

use super::history::{Anomaly, Anomaly::*, Answer, Batch, History, add_to_totals};
use super::rows::{BATCH_ROWS, FIRST_DATE, Row, ids};

const OPEN: Date = Date(FIRST_DATE.0 + 1);
const BATCHES: usize = 100;
/// Sent with `.u.upd`, and never acknowledged.
const DOUBTFUL: usize = 41;
const RESENT: usize = 90;
const LAST: usize = BATCHES * BATCH_ROWS - 1;

/// Even batches come from a producer that also upserts, and odd ones from a plain feed.
fn history() -> History {
    let mut history = History::default();
    for batch in 0..BATCHES {
        let producer = batch.is_multiple_of(2).then_some(0);
        history.send(Batch { producer, connection: Some(batch % 2), has_upsert: producer.is_some() });
    }
    history.resend(RESENT);
    (0..BATCHES).filter(|&batch| batch != DOUBTFUL).for_each(|batch| history.acknowledge(batch));
    history
}

/// In the order sent. The first half are of a closed date.
fn sent() -> Vec<Row> {
    (0..=LAST).map(|id| Row::new(id, if id <= LAST / 2 { FIRST_DATE } else { OPEN })).collect()
}

fn stored() -> Vec<Row> {
    let mut rows = sent();
    rows.sort_by_key(|row| (row.date, (row.date < OPEN).then(|| row.sym.clone())));
    rows
}

/// What a stack that holds `table` would say.
fn answer(table: &[Row], asks_for: impl Fn(usize) -> bool) -> Answer {
    let mut totals = Default::default();
    table.iter().for_each(|row| add_to_totals(&mut totals, row));
    let rows = table.iter().filter(|row| asks_for(row.id / BATCH_ROWS)).cloned().collect();
    Answer { open: OPEN, rows, totals, upserts: vec![62, 98] }
}

/// The query reads the first 24 batches, the last 24, and the doubtful one.
fn query(history: &mut History, store: impl Fn(&mut Vec<Row>), say: impl Fn(&mut Answer)) -> Result<(), Anomaly> {
    let (question, mut table) = (history.ask(0), stored());
    store(&mut table);
    let mut answer = answer(&table, |batch| question.asks_for(batch));
    say(&mut answer);
    history.check_answer(&question, &answer)
}

fn storing(change: impl Fn(&mut Vec<Row>)) -> Result<(), Anomaly> {
    query(&mut history(), change, |_| ())
}

fn saying(change: impl Fn(&mut Answer)) -> Result<(), Anomaly> {
    query(&mut history(), |_| (), change)
}

fn place(rows: &[Row], id: usize) -> usize {
    rows.iter().position(|row| row.id == id).unwrap()
}

fn lose(id: usize) -> impl Fn(&mut Vec<Row>) {
    move |rows| rows.retain(|row| row.id != id)
}

fn repeat(id: usize) -> impl Fn(&mut Vec<Row>) {
    move |rows| rows.insert(place(rows, id), rows[place(rows, id)].clone())
}

fn swap(first: usize, second: usize) -> impl Fn(&mut Vec<Row>) {
    move |rows| {
        let places = (place(rows, first), place(rows, second));
        rows.swap(places.0, places.1);
    }
}

#[test]
fn what_the_promises_allow_passes() {
    assert_eq!(storing(|_| ()), Ok(()));
    assert_eq!(storing(lose(ids(DOUBTFUL).start)), Ok(()));
    // Rows of two connections, and two symbols of a batch that was resent.
    assert_eq!(storing(swap(ids(98).end - 1, ids(99).start)), Ok(()));
    assert_eq!(storing(swap(ids(RESENT).start, ids(RESENT).start + 1)), Ok(()));

    let mut history = history();
    let (question, answer) = (history.ask_for_all(), answer(&stored(), |_| true));
    let late = history.send(Batch { producer: None, connection: None, has_upsert: false });
    history.acknowledge(late);
    assert_eq!(history.check_answer(&question, &answer), Ok(()));
}

#[test]
fn a_wrong_row_is_noticed() {
    assert_eq!(storing(lose(5)), Err(Lost(5)));
    assert_eq!(storing(lose(LAST)), Err(Lost(LAST)));
    assert_eq!(storing(repeat(LAST)), Err(Repeated(LAST)));
    assert_eq!(storing(repeat(ids(DOUBTFUL).start)), Err(Repeated(ids(DOUBTFUL).start)));
    assert_eq!(storing(|rows| rows.push(Row::new(LAST + 1, OPEN))), Err(Unexpected(LAST + 1)));
    assert_eq!(saying(|answer| answer.rows.push(Row::new(2000, OPEN))), Err(Unexpected(2000)));
    assert_eq!(storing(|rows| rows[LAST].price += 1.0), Err(Altered(LAST)));
    assert_eq!(storing(|rows| rows[LAST].note.clear()), Err(Altered(LAST)));
}

#[test]
fn a_wrong_order_is_noticed() {
    assert_eq!(storing(swap(LAST - 1, LAST)), Err(OutOfOrder(LAST - 1, LAST)));
    // Two symbols of a closed date, and one symbol of a batch that was resent.
    assert!(matches!(storing(swap(1, 2)), Err(OutOfOrder(..))));
    let resent = ids(RESENT).start + 1;
    assert_eq!(storing(swap(resent, resent + 13)), Err(OutOfOrder(resent, resent + 13)));
}

#[test]
fn a_fault_among_rows_that_were_not_read_shows_in_the_totals() {
    assert!(matches!(storing(lose(2000)), Err(WrongTotals { .. })));
    assert!(matches!(storing(repeat(2000)), Err(WrongTotals { .. })));
    assert!(matches!(storing(|rows| rows[2000].price += 1.0), Err(WrongTotals { .. })));
    assert!(matches!(saying(|answer| _ = answer.totals.remove("A")), Err(WrongTotals { .. })));
}

#[test]
fn a_stale_or_holed_reference_table_is_noticed() {
    for upserts in [vec![], vec![62, 96], vec![60, 98], vec![98], vec![62, 99]] {
        assert_eq!(saying(|answer| answer.upserts = upserts.clone()), Err(WrongReference(upserts.last().copied())));
    }
}

#[test]
fn a_row_that_was_seen_may_not_go_or_change_its_date() {
    let mut history = history();
    assert_eq!(query(&mut history, |_| (), |_| ()), Ok(()));
    assert!(matches!(query(&mut history, lose(ids(DOUBTFUL).start), |_| ()), Err(WrongTotals { .. })));
    assert_eq!(query(&mut history, |rows| rows[LAST].date = FIRST_DATE, |_| ()), Err(Redated(LAST, OPEN, FIRST_DATE)));
}

#[test]
fn a_subscriber_and_the_partitions_must_have_what_queries_did() {
    let never_stored = ids(DOUBTFUL).start;
    let doctor = |mut rows: Vec<Row>, change: &dyn Fn(&mut Vec<Row>)| {
        let (mut history, mut table) = (history(), stored());
        [&mut table, &mut rows].into_iter().for_each(lose(never_stored));
        history.check_answer(&history.ask_for_all(), &answer(&table, |_| true)).unwrap();
        change(&mut rows);
        (history, rows)
    };
    let pushed = |change: &dyn Fn(&mut Vec<Row>)| {
        let (mut history, rows) = doctor(sent(), change);
        history.check_pushes(&rows, |_| true)
    };
    assert_eq!(pushed(&|_| ()), Ok(()));
    assert_eq!(pushed(&lose(7)), Err(Lost(7)));
    assert_eq!(pushed(&repeat(7)), Err(Repeated(7)));
    assert_eq!(pushed(&swap(1, 14)), Err(OutOfOrder(1, 14)));
    assert_eq!(pushed(&|rows| rows.push(Row::new(never_stored, OPEN))), Err(Unexpected(never_stored)));

    let written = |change: &dyn Fn(&mut Vec<Row>), other_shard: Vec<Row>| {
        let (mut history, rows) = doctor(stored()[..=LAST / 2].to_vec(), change);
        history.check_partitions(&[rows, other_shard], &[62, 98], OPEN)
    };
    assert_eq!(written(&|_| (), vec![]), Ok(()));
    assert_eq!(written(&lose(7), vec![]), Err(Lost(7)));
    assert_eq!(written(&|_| (), vec![Row::new(7, FIRST_DATE)]), Err(Repeated(7)));
    assert_eq!(written(&swap(1, 14), vec![]), Err(OutOfOrder(1, 14)));
}

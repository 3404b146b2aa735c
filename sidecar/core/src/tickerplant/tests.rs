use std::path::Path;

use tickstack_kdb::log::side::{Arrivals, Origin};
use tickstack_store::Directory;

use super::*;

fn open(folder: &Path, today: i32) -> Tickerplant {
    let disk = Arc::new(Directory::lock(folder).unwrap().unwrap());
    Tickerplant::open(disk, Durability::Disk, Date(today), 0).unwrap().0
}

/// Returns the offset after it.
fn log_a_message(tickerplant: &mut Tickerplant) -> Offset {
    let (origin, arrivals) = (Origin { sender: 1, sequence: 1 }, Arrivals { first: 1, last: 1, gaps: &[] });
    tickerplant
        .journal
        .add_message(Label { origin, produced: None, is_reference: false, announced: None, arrivals }, b"rows");
    tickerplant.journal.write_unsynced().unwrap();
    tickerplant.end().offset
}

/// Where the stream starts, and whether afresh.
fn start(opened: Result<(Cursor, Event), StoreError>) -> (Position, bool) {
    let (cursor, Event::Start { at, afresh, .. }) = opened.unwrap() else { panic!("a stream opens with its start") };
    assert_eq!(cursor.position(), at);
    (at, afresh)
}

#[test]
fn after_a_loss_a_follower_starts_again_but_one_that_resumes_goes_on_from_the_cut() {
    let folder = tempfile::tempdir().unwrap();
    let mut tickerplant = open(folder.path(), 1);
    let (kept, lost) = (log_a_message(&mut tickerplant), log_a_message(&mut tickerplant));
    assert!(tickerplant.synced() < kept.position);
    drop(tickerplant);
    let side = std::fs::File::options().write(true).open(folder.path().join("tick2000.01.02.side")).unwrap();
    side.set_len(kept.position.side).unwrap();

    let mut tickerplant = open(folder.path(), 1);
    assert_eq!(
        start(tickerplant.follow(Start::At(lost), Filter::default(), Arc::new(Schema::new(&[])))),
        (Position::start_of(Date(1)), true)
    );
    assert_eq!(start(tickerplant.resume(Some(lost))), (kept.position, true));
    assert_eq!(start(tickerplant.resume(Some(kept))), (kept.position, false));
    assert_eq!(start(tickerplant.resume(None)), (Position::start_of(Date(1)), false));
}

#[test]
fn resuming_on_a_later_date_closes_the_open_one() {
    let folder = tempfile::tempdir().unwrap();
    let mut tickerplant = open(folder.path(), 1);
    let from = Offset { position: Position::start_of(Date(3)), ..tickerplant.end().offset };
    assert_eq!(start(tickerplant.resume(Some(from))), (from.position, false));
    assert_eq!(tickerplant.dates().unwrap(), [Date(1), Date(3)]);
}

#[test]
fn a_place_in_a_deleted_log_starts_afresh_at_the_oldest_that_is_left() {
    let folder = tempfile::tempdir().unwrap();
    let mut tickerplant = open(folder.path(), 1);
    let from = log_a_message(&mut tickerplant);
    [2, 3].into_iter().for_each(|date| tickerplant.advance_to(Date(date)).unwrap());
    tickerplant.begin_deletion(Date(1)).run().unwrap();
    assert_eq!(
        start(tickerplant.follow(Start::At(from), Filter::default(), Arc::new(Schema::new(&[])))),
        (Position::start_of(Date(2)), true)
    );
    assert_eq!(start(tickerplant.resume(Some(from))), (Position::start_of(Date(2)), true));
}

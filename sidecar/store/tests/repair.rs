//! Repairs of damage at every byte.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use tickstack_kdb::ipc::encode;
use tickstack_kdb::log::LogReader;
use tickstack_kdb::log::side::{self, Arrivals, Label, Origin, Record};
use tickstack_kdb::{Date, Kind, Value};
use tickstack_store::repair::{DateFiles, Finding};
use tickstack_store::{Bookmark, Directory, Journal};

const DAY: Date = Date(8767);
const NAMES: [&str; 2] = ["tick2024.01.02", "tick2024.01.02.side"];
const MESSAGES: usize = 5;

fn message(number: usize) -> Vec<u8> {
    let columns = [Value::vector(Kind::Long, vec![number as i64; 2]), Value::symbols(["A", "B"])];
    encode(&Value::list([Value::symbol("upd"), Value::symbol("trade"), Value::list(columns)]))
}

fn lock(folder: &Path) -> Directory {
    Directory::lock(folder).unwrap().unwrap()
}

/// Also gives the messages that have rows.
fn open(folder: &Path) -> (Journal, Vec<Vec<u8>>) {
    let mut messages = Vec::new();
    let opened = Journal::open(Arc::new(lock(folder)), DAY, |record, message, _| {
        messages.extend(matches!(record, Record::Message(..)).then(|| message.to_vec()));
        Ok(())
    });
    (opened.unwrap().0, messages)
}

/// Both files, and the place before each message and after the last.
fn sound() -> ([Vec<u8>; 2], Vec<Bookmark>) {
    let folder = tempfile::tempdir().unwrap();
    let (mut journal, _) = open(folder.path());
    let mut places = vec![journal.bookmark()];
    for number in 0..MESSAGES {
        let first = 1000 * (number as i64 + 1);
        let (origin, arrivals) =
            (Origin { sender: 1, sequence: 1 }, Arrivals { first, last: first + 128, gaps: &[128, 1] });
        journal.add_message(
            Label { origin, produced: None, is_reference: false, announced: None, arrivals },
            &message(number),
        );
        journal.sync().unwrap();
        places.push(journal.bookmark());
    }
    (NAMES.map(|name| fs::read(folder.path().join(name)).unwrap()), places)
}

fn holding(files: &[Vec<u8>; 2]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    NAMES.iter().zip(files).for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

fn mend(folder: &Path) -> Vec<Finding> {
    let files = DateFiles::read(folder, DAY, true).unwrap();
    let findings = files.survey();
    files.mend(&lock(folder), &findings, "report").unwrap();
    assert_eq!(DateFiles::read(folder, DAY, true).unwrap().survey(), []);
    findings
}

fn lost(findings: &[Finding]) -> Vec<usize> {
    let numbers = |it: &Finding| if let Finding::Lost(loss) = it { loss.messages.clone() } else { 0..0 };
    findings.iter().flat_map(numbers).map(|number| number as usize).collect()
}

#[test]
fn damage_or_a_cut_at_any_byte_loses_only_the_messages_that_it_touches_and_moves_none() {
    let (sound, places) = sound();
    let bytes =
        (0..2).flat_map(|file| (0..sound[file].len()).flat_map(move |at| [(file, at, false), (file, at, true)]));
    // A sync mark that fails its checksum is a torn write, and a version of 3 to 255 a later release's.
    let is_damage = |&(file, at, is_cut): &_| is_cut || file == 0 || at != 8 && !(12..side::HEADER_BYTES).contains(&at);
    for (number, case @ (file, at, is_cut)) in bytes.filter(is_damage).enumerate() {
        let mut damaged = sound.clone();
        if is_cut {
            damaged[file].truncate(at)
        } else {
            damaged[file][at] ^= 0x40
        }
        let is_touched = |&it: &usize| {
            file == 0 && at < places[it + 1].log_size as usize && (is_cut || at >= places[it].log_size as usize)
        };
        let (gone, left): (Vec<_>, Vec<_>) = (0..MESSAGES).partition(is_touched);
        let (folder, left, mut kept) = (holding(&damaged), Vec::from_iter(left.into_iter().map(message)), Vec::new());
        let findings = DateFiles::read(folder.path(), DAY, true).unwrap().replay(|record, message| {
            kept.extend(matches!(record, Record::Message(..)).then(|| message.to_vec()));
        });
        assert!(!findings.is_empty(), "{case:?}");
        assert_eq!((lost(&findings), &kept), (gone, &left), "{case:?}");

        // The rest takes a dozen syncs.
        if number % 23 == 0 {
            mend(folder.path());
            assert_eq!(
                fs::read(folder.path().join(NAMES[file].replace(".02", ".02.damaged-1"))).unwrap(),
                damaged[file]
            );
            let (journal, kept) = open(folder.path());
            assert_eq!(kept, left, "{case:?}");
            for (count, place) in (0..).zip(&places) {
                let moved = journal.after_repair(place.position).unwrap().unwrap();
                assert_eq!(moved.messages, count, "{case:?}");
                journal.reader(moved).read(journal.written()).map(drop).unwrap();
            }
            let mut log = LogReader::new(fs::File::open(folder.path().join(NAMES[0])).unwrap()).unwrap();
            assert_eq!(std::iter::from_fn(|| log.next_message().unwrap().map(drop)).count(), MESSAGES);
        }
    }
}

#[test]
fn where_lost_messages_cannot_be_counted_an_old_offset_still_finds_what_followed_it() {
    let (mut files, places) = sound();
    files[0][places[1].log_size as usize..places[3].log_size as usize].fill(0);
    files[1][places[1].position.side as usize..places[3].position.side as usize].fill(0);
    let folder = holding(&files);
    assert_eq!(lost(&mend(folder.path())), [1]);
    let (journal, kept) = open(folder.path());
    assert_eq!(kept, [0, 3, 4].map(message));
    let moved = places.iter().map(|place| journal.after_repair(place.position).unwrap().unwrap().messages);
    assert_eq!(Vec::from_iter(moved), [0, 1, 2, 2, 3, 4]);
}

#[test]
fn a_torn_end_of_the_open_date_is_no_damage() {
    let (mut files, places) = sound();
    files[1][..side::HEADER_BYTES].copy_from_slice(&side::header(places[MESSAGES - 1].position.side));
    files[0].pop();
    let folder = holding(&files);
    assert_eq!(DateFiles::read(folder.path(), DAY, true).unwrap().survey(), []);
    assert_eq!(lost(&DateFiles::read(folder.path(), DAY, false).unwrap().survey()), [MESSAGES - 1]);
}

#[test]
fn a_repair_that_is_cut_short_at_any_rename_is_finished_by_the_next_opening() {
    let renames = [
        ("", ".damaged-1"),
        (".new", ""),
        (".side", ".damaged-1.side"),
        (".side.new", ".side"),
        (".mended", ".damaged-1.txt"),
    ];
    for done in 0..renames.len() {
        let (mut files, _) = sound();
        files[0][20] ^= 1;
        let folder = holding(&files);
        let path = |suffix: &str| folder.path().join(format!("{}{suffix}", NAMES[0]));
        mend(folder.path());
        renames[done..].iter().rev().for_each(|(from, to)| fs::rename(path(to), path(from)).unwrap());

        assert_eq!(open(folder.path()).1, [1, 2, 3, 4].map(message));
        assert_eq!([".damaged-1", ".damaged-1.side"].map(|suffix| fs::read(path(suffix)).unwrap()), files);
        assert_eq!(fs::read_to_string(path(".damaged-1.txt")).unwrap(), "report");
    }
}

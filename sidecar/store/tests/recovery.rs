//! Recovery on real files. The simulation covers crashes at every step.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::{fs, io};

use tickstack_kdb::Date;
use tickstack_kdb::log::side::{Arrivals, Label, Origin};
use tickstack_store::{Directory, Disk, File, Journal, JournalReader, Position, Read, StoreError};

const DAY: Date = Date(8767);

fn open(folder: &Path) -> Result<(Journal, Vec<Vec<u8>>), StoreError> {
    let (disk, mut messages) = (Arc::new(Directory::lock(folder).unwrap().unwrap()), Vec::new());
    let (journal, _) = Journal::open(disk, DAY, |_, message, _| {
        messages.extend((!message.is_empty()).then(|| message.to_vec()));
        Ok(())
    })?;
    Ok((journal, messages))
}

fn add(journal: &mut Journal, message: &[u8]) {
    let arrivals = Arrivals { first: 1, last: 1, gaps: &[] };
    journal.add_message(
        Label {
            origin: Origin { sender: 1, sequence: 1 },
            produced: None,
            is_reference: false,
            announced: None,
            arrivals,
        },
        message,
    );
    journal.write_unsynced().unwrap();
}

/// Two synced messages, then one that is only written.
fn written() -> (tempfile::TempDir, [PathBuf; 2]) {
    let folder = tempfile::tempdir().unwrap();
    let (mut journal, _) = open(folder.path()).unwrap();
    add(&mut journal, b"one");
    add(&mut journal, b"two");
    journal.sync().unwrap();
    add(&mut journal, b"three");
    let files = ["tick2024.01.02", "tick2024.01.02.side"].map(|name| folder.path().join(name));
    (folder, files)
}

/// Changes each byte of each file in turn, and gives what opening then finds.
fn with_each_byte(change: impl Fn(&mut Vec<u8>, usize)) {
    let (folder, files) = written();
    let originals = files.clone().map(|file| fs::read(file).unwrap());
    let record = (originals[1].len() - 24) / 3;
    for (file, first, synced) in [(0, 8, 14), (1, 24, 24 + 2 * record)] {
        for at in first..originals[file].len() {
            let mut changed = originals.clone();
            change(&mut changed[file], at);
            files.iter().zip(&changed).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
            match open(folder.path()) {
                Ok((mut journal, messages)) => {
                    assert!(at >= synced, "damage at byte {at} of file {file} went unnoticed");
                    assert_eq!(messages, [b"one", b"two"]);
                    add(&mut journal, b"4");
                    assert_eq!(fs::read(&files[0]).unwrap()[8..], *b"onetwo4");
                }
                Err(error) => {
                    assert!(at < synced && matches!(error, StoreError::Damaged { .. }), "{at}: {error}");
                    assert_eq!(files.clone().map(|file| fs::read(file).unwrap()), changed);
                }
            }
        }
    }
}

#[test]
fn a_cut_after_the_last_sync_is_mended_and_one_before_it_is_reported() {
    with_each_byte(Vec::truncate);
}

#[test]
fn a_flipped_bit_after_the_last_sync_is_mended_and_one_before_it_is_reported() {
    with_each_byte(|bytes, at| bytes[at] ^= 0x40);
}

#[test]
fn a_log_without_its_side_file_is_left_alone() {
    let (folder, [log, side]) = written();
    fs::remove_file(side).unwrap();
    assert!(matches!(open(folder.path()), Err(StoreError::NoSideFile { .. })));
    assert_eq!(fs::read(log).unwrap()[8..], *b"onetwothree");
}

#[test]
fn a_folder_that_has_lost_both_files_of_its_open_date_is_refused() {
    for has_rolled in [false, true] {
        let (folder, mut files) = written();
        if has_rolled {
            open(folder.path()).unwrap().0.roll(Date(DAY.0 + 1), b"state").unwrap();
            files = ["tick2024.01.03", "tick2024.01.03.side"].map(|name| folder.path().join(name));
        }
        files.iter().for_each(|file| fs::remove_file(file).unwrap());
        assert!(matches!(open(folder.path()), Err(StoreError::NoOpenDate { file }) if files[0].ends_with(&file)));
        assert!(files.iter().all(|file| !file.exists()));
    }
}

#[test]
fn a_folder_with_no_marker_of_its_open_date_is_given_one() {
    let (folder, _) = written();
    let marker = folder.path().join(".tick2024.01.02.open");
    fs::remove_file(&marker).unwrap();
    assert_eq!(open(folder.path()).unwrap().1.len(), 3);
    assert!(marker.exists());
}

#[test]
fn a_deleted_file_is_neither_synced_nor_closed_nor_given_up_for_an_earlier_date() {
    for suffixes in [&[""][..], &[".side"], &["", ".side"]] {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = three_dates(Arc::new(Directory::lock(folder.path()).unwrap().unwrap()));
        journal.sync().unwrap();
        let synced = journal.bookmark();
        suffixes.iter().for_each(|it| fs::remove_file(folder.path().join(format!("tick2024.01.08{it}"))).unwrap());
        assert!(journal.roll(Date(DAY.0 + 7), b"state").unwrap_err().to_string().contains("it has been deleted"));
        add(&mut journal, b"fourth");
        assert!(journal.sync().unwrap_err().to_string().contains("it has been deleted"));
        assert!(journal.reread(synced, |_, _, _| Ok(())).is_err_and(|error| error.is_a_missing_log()));
    }
}

#[test]
fn a_folder_has_one_writer() {
    let folder = tempfile::tempdir().unwrap();
    let first = Directory::lock(folder.path()).unwrap();
    assert!(first.is_some() && Directory::lock(folder.path()).unwrap().is_none());
    drop(first);
    assert!(Directory::lock(folder.path()).unwrap().is_some());
}

#[test]
fn a_reader_crosses_dates_and_reports_a_closed_one_that_was_cut() {
    let (folder, [_, side]) = written();
    let (mut journal, _) = open(folder.path()).unwrap();
    journal.roll(Date(8770), b"state").unwrap();
    add(&mut journal, &[b'x'; 2 << 20]);
    let read_all = || {
        let (mut reader, mut seen) = (journal.reader(Position::start_of(DAY)), Vec::new());
        loop {
            match reader.read(journal.written())? {
                Read::Chunk(chunk, _) => seen.push(chunk.log.len().to_string()),
                Read::NextDate(date) => seen.push(date.to_string()),
                Read::CaughtUp => return Ok::<_, StoreError>(seen),
            }
        }
    };
    assert_eq!(read_all().unwrap(), ["11", "2024.01.05", "2097152"]);

    fs::write(&side, &fs::read(&side).unwrap()[..24]).unwrap();
    assert!(matches!(read_all(), Err(StoreError::Damaged { .. })));
}

/// Logs of `DAY`, the third day after and the sixth, each holding one message.
fn three_dates(disk: Arc<dyn Disk>) -> Journal {
    let (mut journal, _) = Journal::open(disk, DAY, |_, _, _| Ok(())).unwrap();
    add(&mut journal, b"first");
    for (days, message) in [(3, "second"), (6, "third")] {
        journal.roll(Date(DAY.0 + days), b"state").unwrap();
        add(&mut journal, message.as_bytes());
    }
    journal
}

fn read_to_end(mut reader: JournalReader, journal: &Journal) -> Result<String, StoreError> {
    let mut messages = String::new();
    loop {
        match reader.read(journal.written())? {
            Read::Chunk(chunk, _) => messages += str::from_utf8(chunk.log).unwrap(),
            Read::NextDate(_) => messages += " ",
            Read::CaughtUp => return Ok(messages),
        }
    }
}

#[test]
fn a_reader_finishes_a_date_deleted_under_it_and_fails_rather_than_skip_one() {
    let folder = tempfile::tempdir().unwrap();
    let journal = three_dates(Arc::new(Directory::lock(folder.path()).unwrap().unwrap()));
    let [mut in_time, mut late, unopened] = [(); 3].map(|()| journal.reader(Position::start_of(DAY)));
    for reader in [&mut in_time, &mut late] {
        assert!(matches!(reader.read(journal.written()), Ok(Read::Chunk(..))));
    }
    journal.begin_deletion(DAY).run().unwrap();
    assert_eq!(read_to_end(in_time, &journal).unwrap(), " second third");
    assert!(read_to_end(unopened, &journal).unwrap_err().to_string().contains("tick2024.01.02: its retention"));
    journal.begin_deletion(Date(DAY.0 + 3)).run().unwrap();
    assert!(read_to_end(late, &journal).unwrap_err().to_string().contains("tick2024.01.05: its retention"));
}

/// Fails once it has changed so many names.
struct Dying(Directory, AtomicI32);

impl Dying {
    fn spend(&self) -> io::Result<&Directory> {
        if self.1.fetch_sub(1, Ordering::Relaxed) > 0 { Ok(&self.0) } else { Err(io::Error::other("a crash")) }
    }
}

impl Disk for Dying {
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.0.open(name)
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.spend()?.create(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.spend()?.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.spend()?.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

#[test]
fn a_crash_at_any_step_of_a_deletion_leaves_the_later_dates_whole_and_nothing_else() {
    for steps in 0.. {
        let folder = tempfile::tempdir().unwrap();
        let disk = Arc::new(Dying(Directory::lock(folder.path()).unwrap().unwrap(), i32::MAX.into()));
        let journal = three_dates(disk.clone());
        disk.1.store(steps, Ordering::Relaxed);
        let finished = journal.begin_deletion(Date(DAY.0 + 3)).run().is_ok();
        drop((journal, disk));

        let (journal, _) = open(folder.path()).unwrap();
        let left = &["first", "second", "third"][steps.min(2) as usize..];
        assert_eq!(read_to_end(journal.reader(journal.beginning().unwrap()), &journal).unwrap(), left.join(" "));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2 * left.len() + 2, "pairs, the lock and the marker");
        if finished {
            break;
        }
    }
}

/// Its files' next sync fails once the flag is set, and only that one, as on Linux.
struct Forgetful<T>(T, Arc<AtomicBool>);

impl Disk for Forgetful<Directory> {
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Forgetful(self.0.open(name)?, self.1.clone())))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.0.create(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

impl File for Forgetful<Arc<dyn File>> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_at(position, buffer)
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_at(position, bytes)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        if self.1.swap(false, Ordering::Relaxed) { Err(io::ErrorKind::StorageFull.into()) } else { self.0.sync() }
    }
}

#[test]
fn after_a_failed_sync_no_other_counts_until_the_files_have_been_read_again() {
    let (folder, fails) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
    let disk = Arc::new(Forgetful(Directory::lock(folder.path()).unwrap().unwrap(), fails.clone()));
    let (mut journal, _) = Journal::open(disk, DAY, |_, _, _| Ok(())).unwrap();
    add(&mut journal, b"one");
    journal.sync().unwrap();
    let synced = journal.bookmark();
    add(&mut journal, b"two");
    let [first, beside] = [(); 2].map(|()| journal.begin_sync().unwrap());
    fails.store(true, Ordering::Relaxed);
    assert!(first.run().unwrap_err().is_for_lack_of_room());
    assert!(beside.run().is_err() && journal.sync().is_err() && journal.roll(Date(DAY.0 + 1), b"state").is_err());
    assert_eq!(journal.synced(), synced.position);

    // The kernel has dropped the page that it could not write.
    fs::write(folder.path().join("tick2024.01.02"), b"\xff\x01\0\0\0\0\0\0one\0\0\0").unwrap();
    let mut journal = journal.reread(synced, |_, _, _| panic!("no later record is sound")).unwrap();
    assert_eq!(journal.mend().unwrap().cut_bytes, 3);
    add(&mut journal, b"again");
    journal.sync().unwrap();
    assert_eq!(read_to_end(journal.reader(Position::start_of(DAY)), &journal).unwrap(), "oneagain");
}

//! A tickerplant's log, then its side file.

use std::io::Cursor;

use fastrand::Rng;
use tickstack_core::wire::{Item, Write};
use tickstack_kdb::ipc::Reader;
use tickstack_kdb::log::side::{self, Claim, Extent, Label, Record};
use tickstack_kdb::log::{HEADER, LogError, LogReader, Update};

use crate::{NEXT_FILE, Target, batch, files, within_memory};

pub const LOG: Target = Target { name: "log", sample, check };

/// The two files without their headers.
pub(crate) fn messages_and_records(random: &mut Rng) -> (Vec<u8>, Vec<u8>) {
    let (mut log, mut side) = (Vec::new(), Vec::new());
    let claim = Claim { producer: b"feed", token: 1 };
    Record::Run(1).put(&mut side);
    for body in (0..random.usize(1..4)).flat_map(|_| batch::route(&batch::sample(random)).2).collect::<Vec<_>>() {
        let mut write = Write::read(&body).unwrap();
        while let Some(Item::Rows(label, message)) = write.next_item().unwrap() {
            let position = (HEADER.len() + log.len()) as u64;
            let extent = Extent { position, len: message.len() as u32, checksum: side::checksum(message) };
            let produced = random.bool().then_some((claim, 7));
            produced.iter().for_each(|_| Record::Claim(label.origin, claim).put(&mut side));
            Record::Message(extent, Label { produced, ..label }).put(&mut side);
            log.extend_from_slice(message);
        }
    }
    (log, side)
}

fn sample(random: &mut Rng) -> Vec<u8> {
    let (log, side) = messages_and_records(random);
    [&HEADER[..], &log, NEXT_FILE, &side::header(0), &side].concat()
}

fn check(input: &[u8]) -> bool {
    let files = files(input);
    let (log, side) = (files[0], files.get(1).copied().unwrap_or_default());
    within_memory(4096 + 8 * input.len(), || {
        check_records(side.get(side::HEADER_BYTES..).unwrap_or_default());
        let (mut alone, mut checked) = (0, 0);
        let is_whole = read(log, &[], &mut alone).is_ok();
        let is_sound = read(log, side, &mut checked).is_ok();
        assert!(checked <= alone && (is_whole || !is_sound), "a side file can only take messages away");
        is_sound
    })
}

/// Every message is the next bytes of the file, and only the file's end ends it without an error.
fn read(log: &[u8], side: &[u8], messages: &mut usize) -> Result<(), LogError> {
    let (mut reader, mut at) = (LogReader::new(log)?.checked_by(Cursor::new(side.to_vec())), HEADER.len());
    while let Some(message) = reader.next_message()? {
        assert!(!message.is_empty() && log[at..].starts_with(message));
        _ = Update::parse(message).and_then(Update::syms).map(Iterator::count);
        (at, *messages) = (at + message.len(), *messages + 1);
        assert_eq!(reader.position(), at as u64);
    }
    assert_eq!(at, log.len());
    Ok(())
}

/// Without their checksums, which would hide nearly every change from the parser.
fn check_records(records: &[u8]) {
    let mut records = Reader::new(records);
    while let Ok(record) = Record::read_trusted(&mut records) {
        if let Record::Message(_, label) = record {
            assert_eq!(label.arrivals.iter().count(), label.arrivals.count());
        }
        let mut again = Vec::new();
        record.put(&mut again);
        assert_eq!(Record::read(&mut Reader::new(&again)), Ok(record));
    }
}

use tickstack_kdb::Value;
use tickstack_kdb::ipc::{Reader, encode};
use tickstack_kdb::log::side::{self, Arrivals, Claim, Extent, HeaderError, Label, Origin, Record};
use tickstack_kdb::log::{HEADER, LogError, LogReader};

fn read_all(bytes: &[u8]) -> (usize, Result<(), LogError>) {
    let (mut log, mut messages) = (LogReader::new(bytes).unwrap(), 0);
    loop {
        match log.next_message() {
            Ok(Some(_)) => messages += 1,
            end => return (messages, end.map(drop)),
        }
    }
}

#[test]
fn a_log_gives_its_whole_messages_and_says_how_it_ends() {
    let (small, large) = (encode(&Value::symbols(["upd", "t"])), encode(&Value::string("x".repeat(3 << 20))));
    let log = [&HEADER[..], &small, &large, &small].concat();
    let last = (log.len() - small.len()) as u64;
    assert!(matches!(read_all(&HEADER), (0, Ok(()))));
    assert!(matches!(read_all(&log), (3, Ok(()))));
    assert!(matches!(read_all(&log[..log.len() - 1]), (2, Err(LogError::Torn { position })) if position == last));
    assert!(matches!(read_all(&[&log[..], &[77]].concat()), (3, Err(LogError::Damaged { .. }))));
    assert!(matches!(LogReader::new(&b"time,sym\n"[..]), Err(LogError::NotALog)));
}

#[test]
fn gaps_of_any_size_are_written_together_as_they_are_one_by_one() {
    let sizes = [1, 127, 128, 1 << 40, 32, (1 << 14) - 1, 1 << 14, 1 << 21, 300];
    let (mut together, mut apart) = (vec![7], vec![7]);
    sizes.into_iter().for_each(|gap| Arrivals::put_gap(&mut apart, gap as u64));
    let arrivals = (0..sizes.len()).map(|last| 5 + sizes[..=last].iter().sum::<i64>());
    assert_eq!(Arrivals::put_gaps(&mut together, 5, arrivals), 5 + sizes.iter().sum::<i64>());
    assert_eq!(together, apart);
}

/// These bytes are format version 1. Stored data depends on them, so they never change.
#[test]
fn side_records_have_the_documented_bytes() {
    let mut gaps = Vec::new();
    [32, 300].into_iter().for_each(|gap| Arrivals::put_gap(&mut gaps, gap));
    let arrivals = Arrivals { first: 5, last: 337, gaps: &gaps };
    assert_eq!((arrivals.count(), arrivals.iter().collect()), (3, vec![5, 37, 337]));

    let (origin, claim) = (Origin { sender: 1, sequence: 2 }, Claim { producer: b"p", token: 3 });
    let message = Record::Message(
        Extent { position: 8, len: 9, checksum: 10 },
        Label { origin, produced: Some((claim, 4)), is_reference: false, announced: None, arrivals },
    );
    let cases = [
        (
            message,
            "01 0800000000000000 09000000 0a000000 0100000000000000 0200000000000000 01 7000 0300000000000000 \
                   0400000000000000 0500000000000000 5101000000000000 03000000 20ac02",
        ),
        (
            Record::Message(
                Extent { position: 8, len: 9, checksum: 10 },
                Label { origin, produced: None, is_reference: true, announced: None, arrivals },
            ),
            "01 0800000000000000 09000000 0a000000 0100000000000000 0200000000000000 02 \
                   0500000000000000 5101000000000000 03000000 20ac02",
        ),
        (Record::Claim(origin, claim), "02 0100000000000000 0200000000000000 7000 0300000000000000"),
        (Record::Run(7), "03 0700000000000000"),
        (Record::Checkpoint(b"ab"), "04 6162"),
        (Record::Switch(origin, b"ab"), "05 0100000000000000 0200000000000000 6162"),
        (Record::Inheritance(b"ab"), "06 6162"),
        (Record::Lost(Extent { position: 8, len: 2, checksum: 3 }), "07 0800000000000000 02000000 03000000"),
        (Record::Anchor(9), "08 0900000000000000"),
    ];
    for (record, body) in cases {
        let (body, mut bytes) = (hex::decode(body.replace(' ', "")).unwrap(), Vec::new());
        record.put(&mut bytes);
        assert_eq!(
            bytes,
            [&(body.len() as u32).to_le_bytes()[..], &crc32fast::hash(&body).to_le_bytes(), &body].concat()
        );
        assert_eq!(Record::read(&mut Reader::new(&bytes)), Ok(record));
        *bytes.last_mut().unwrap() ^= 1;
        assert!(Record::read(&mut Reader::new(&bytes)).is_err());
    }
}

#[test]
fn a_side_header_tells_foreign_newer_and_torn_apart() {
    let with = |at: usize, byte| {
        let mut header: [u8; side::HEADER_BYTES] = side::header(99).try_into().unwrap();
        header[at] = byte;
        side::parse_header(&header)
    };
    assert_eq!(with(0, b't'), Ok(99));
    assert_eq!(with(0, b'T'), Err(HeaderError::Foreign));
    assert_eq!(with(8, 3), Err(HeaderError::Newer(3)));
    assert_eq!(with(12, 98), Ok(0));
}

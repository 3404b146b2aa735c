//! Bytes that kdb+ itself wrote. They are not in the repository.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use sha2::{Digest, Sha256};
use tickstack_kdb::ipc::{DecodeError, Reader, compress, decode, encode};
use tickstack_kdb::log::{LogReader, Update};

use crate::body_of;

pub fn samples() -> Option<PathBuf> {
    let beside = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let folder = std::env::var_os("TICKSTACK_SHARED").map_or(beside, PathBuf::from).join("kdb-files");
    if !folder.is_dir() {
        // Not `eprintln!`, which the test runner hides.
        _ = writeln!(std::io::stderr(), "SKIPPED: no kdb+ sample files in {}", folder.display());
    }
    folder.is_dir().then_some(folder)
}

pub fn json(path: PathBuf) -> Json {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn every_ipc_vector_decodes_and_encodes_to_the_same_bytes() {
    let Some(folder) = samples() else { return };
    let mut seen = 0;
    for file in std::fs::read_dir(folder.join("ipc")).unwrap() {
        for case in json(file.unwrap().path()).as_array().unwrap() {
            let (name, frame) = (&case["q"], hex::decode(case["hex"].as_str().unwrap()).unwrap());
            let body = body_of(&frame, 1 << 20).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!(Reader::new(&body).skip().unwrap(), body, "{name}");
            if case["compressed"] == true {
                assert_eq!(hex::encode(Sha256::digest(&body)), case["uncompressed_body_sha256"], "{name}");
                assert_eq!(compress(&body, usize::MAX).unwrap(), frame[12..], "{name}");
            }
            match decode(&body) {
                Err(DecodeError::Signal(text)) => assert_eq!(text, case["value_head"]["error"], "{name}"),
                Err(error) => panic!("{name}: {error}"),
                Ok(value) => {
                    assert_eq!(
                        value.type_code(),
                        if case["type"] == 127 { 99 } else { case["type"].as_i64().unwrap() as i8 }
                    );
                    assert!(case["count"].as_u64().is_none_or(|count| count == value.count() as u64), "{name}");
                    assert_eq!(encode(&value), body, "{name}");
                }
            }
            seen += 1;
        }
    }
    assert!(seen > 100);
}

#[test]
fn every_log_reads_to_its_known_figures() {
    let Some(folder) = samples() else { return };
    for (name, expected) in json(folder.join("expected.json"))["logs"].as_object().unwrap() {
        let mut log = LogReader::new(std::fs::File::open(folder.join(name)).unwrap()).unwrap();
        let (mut messages, mut rows) = (0, 0);
        while let Some(message) = log.next_message().unwrap() {
            assert_eq!(encode(&decode(message).unwrap()), message);
            rows += Update::parse(message).unwrap().syms().unwrap().count() as u64;
            messages += 1;
        }
        let tables = expected["tables"].as_object().unwrap().values();
        assert_eq!(rows, tables.map(|table| table["rows"].as_u64().unwrap()).sum::<u64>(), "{name}");
        assert_eq!(
            (messages, log.position()),
            (expected["messages"].as_u64().unwrap(), expected["bytes"].as_u64().unwrap())
        );
    }
}

//! Saved tables: those that kdb+ wrote, and small ones made here for what the samples lack.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value as Json, json};
use tickstack_kdb::file::{Database, Enumerations, Fault, FileError, Splayed, read_names, read_object};
use tickstack_kdb::ipc::encode;
use tickstack_kdb::{Atom, Kind, Table, Value};

use crate::samples::{json as read_json, samples};

fn read_table(folder: &Path) -> Result<Table, FileError> {
    let table = Splayed::open(folder)?;
    table.read(table.names(), &Enumerations::new(folder))
}

/// As `expected.json` spells values, with lists cut to 12 items.
fn to_json(value: &Value) -> Json {
    let list = |value: &Value| value.items().take(12).map(|item| to_json(&item)).collect::<Json>();
    match value {
        _ if let Some(text) = value.as_text() => json!(String::from_utf8_lossy(text)),
        Value::Atom(Atom::Symbol(name)) => json!(name.to_string()),
        Value::Atom(Atom::Guid(bytes)) => {
            json!([0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-"))
        }
        Value::Atom(Atom::Real(number)) => json!(f64::from(*number)),
        Value::Atom(Atom::Float(number) | Atom::Datetime(number)) => json!(number),
        Value::Atom(atom) => json!(match *atom.bytes() {
            [byte] => byte.into(),
            [a, b] => i16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => i32::from_le_bytes([a, b, c, d]).into(),
            _ => i64::from_le_bytes(atom.bytes().try_into().unwrap()),
        }),
        Value::Dict(dict) => json!({"keys": to_json(dict.keys()), "values": to_json(dict.values())}),
        Value::Table(table) => {
            json!({"table": {"keys": list(&Value::symbols(table.names().iter())), "values": list(&Value::list(table.columns().to_vec()))}})
        }
        _ => list(value),
    }
}

fn assert_figures(name: &str, table: &Table, expected: &Json) {
    let columns = expected["columns"].as_array().unwrap();
    assert_eq!(
        table.names().iter().map(|name| json!(name.to_string())).collect::<Vec<_>>(),
        Vec::from_iter(columns.iter().map(|it| it["name"].clone()))
    );
    for (column, expected) in table.columns().iter().zip(columns) {
        let check = |figure: &str, ours: &dyn Fn() -> Json| {
            let (Some(theirs), place) = (expected.get(figure), format!("{name} {} {figure}", expected["name"])) else {
                return;
            };
            match (ours(), theirs.as_f64().filter(|_| figure == "sum" || theirs.is_f64())) {
                (ours, Some(theirs)) => {
                    assert!((ours.as_f64().unwrap() - theirs).abs() <= 1e-9 * theirs.abs(), "{place}")
                }
                (ours, None) => assert_eq!(ours, *theirs, "{place}"),
            }
        };
        let is_null = |item: &Value| {
            !matches!(item.type_code(), -1 | -4) && item.as_atom().is_some_and(|atom| *atom == Atom::null(atom.kind()))
        };
        let counts = || {
            let mut counts = BTreeMap::<String, u64>::new();
            column.items().for_each(|item| *counts.entry(item.as_symbol().unwrap().to_string()).or_default() += 1);
            counts
        };
        check("type", &|| json!(column.type_code()));
        check("attr", &|| json!(column.as_vector().map_or("", |vector| vector.attribute().name())));
        check("count", &|| json!(column.count()));
        check("first", &|| to_json(&column.item(0).unwrap()));
        check("last", &|| to_json(&column.item(column.count() - 1).unwrap()));
        check("nulls", &|| json!(column.items().filter(is_null).count()));
        check("sum", &|| {
            json!(
                column.items().filter(|item| !is_null(item)).map(|item| to_json(&item).as_f64().unwrap()).sum::<f64>()
            )
        });
        check("counts", &|| json!(counts()));
        check("distinct", &|| json!(counts().len()));
        check("total_items", &|| json!(column.items().map(|item| item.count()).sum::<usize>()));
    }
}

#[test]
fn every_saved_table_reads_to_its_known_figures() {
    let Some(folder) = samples() else { return };
    let expected = read_json(folder.join("expected.json"));
    for (name, figures) in expected["tables"].as_object().unwrap() {
        assert_figures(name, &read_table(&folder.join(name)).unwrap_or_else(|error| panic!("{error}")), figures);
    }
    for (name, figures) in expected["flat_files"].as_object().unwrap() {
        let object = read_object(&folder.join(name)).unwrap();
        assert_eq!(object.type_code(), figures["type"], "{name}");
        object.as_table().into_iter().for_each(|table| assert_figures(name, table, figures));
    }
    for (name, figures) in expected["sym_files"].as_object().unwrap() {
        let names = read_names(&folder.join(name)).unwrap();
        assert_eq!(
            (json!(names.len()), json!(names[names.len() - 1].to_string())),
            (figures["count"].clone(), figures["last"][0].clone())
        );
    }
}

#[test]
fn a_damaged_file_gives_an_error_or_a_table_and_never_a_panic() {
    let Some(samples) = samples() else { return };
    let (copy, mut random, mut refused) = (tempfile::tempdir().unwrap(), 1u64, 0);
    for (root, table) in
        [("hdb/dqe", "2020.09.03/advancedres"), ("hdb/dqc", "2020.04.17/results"), ("hdb/air", "2020.10.24/flights")]
    {
        let folder = copy.path().join(table);
        fs::create_dir_all(&folder).unwrap();
        fs::write(copy.path().join("sym"), fs::read(samples.join(root).join("sym")).unwrap()).unwrap();
        let files = fs::read_dir(samples.join(root).join(table)).unwrap().map(Result::unwrap);
        let files: Vec<_> = files.map(|file| (folder.join(file.file_name()), fs::read(file.path()).unwrap())).collect();
        files.iter().for_each(|(path, sound)| fs::write(path, sound).unwrap());
        for (path, sound) in files.iter().filter(|(_, sound)| !sound.is_empty()) {
            for round in 0..60 {
                random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                // Most of a page of header is zeros that nothing reads.
                let at = [0, 4080][round % 2].min(sound.len() - 1) + (random >> 33) as usize % 200;
                let mut changed = sound.clone();
                if round % 5 == 0 {
                    changed.truncate(at)
                } else {
                    changed[at % sound.len()] = (random >> 24) as u8
                }
                fs::write(path, changed).unwrap();
                refused += usize::from(read_table(&folder).is_err());
            }
            fs::write(path, sound).unwrap();
        }
        read_table(&folder).unwrap();
    }
    assert!(refused > 100);
}

fn saved(value: &Value) -> Vec<u8> {
    [&[0xff, 1], &encode(value)[..]].concat()
}

/// Wraps `plain` as kdb+ wraps a file, in blocks of 64 bytes.
fn compressed(plain: &[u8], algorithm: u32, pack: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let blocks: Vec<Vec<u8>> = plain.chunks(64).map(pack).collect();
    let (body, index) = (blocks.concat(), blocks.iter().flat_map(|block| [block.len() as u32, algorithm]));
    let trailer = [3 | u64::from(algorithm) << 32, plain.len() as u64, 8 + body.len() as u64, 64].map(u64::to_le_bytes);
    let index = index.flat_map(u32::to_le_bytes).collect::<Vec<_>>();
    [b"kxzipped", &body[..], &trailer.concat(), &index, &(blocks.len() as u64).to_le_bytes()].concat()
}

#[test]
fn each_algorithm_expands_and_a_missing_tail_or_encryption_is_named() {
    let (folder, value) = (tempfile::tempdir().unwrap(), Value::vector(Kind::Long, Vec::from_iter(0..30i64)));
    let read = |bytes: &[u8]| {
        fs::write(folder.path().join("f"), bytes).map(|()| read_object(&folder.path().join("f"))).unwrap()
    };
    let plain = saved(&value);
    for file in [
        compressed(&plain, 0, <[u8]>::to_vec),
        compressed(&plain, 2, |block| miniz_oxide::deflate::compress_to_vec_zlib(block, 6)),
        compressed(&plain, 3, |block| snap::raw::Encoder::new().compress_vec(block).unwrap()),
        compressed(&plain, 4, lz4_flex::block::compress),
        compressed(&plain, 5, |block| zstd::bulk::compress(block, 10).unwrap()),
    ] {
        assert_eq!(read(&file).unwrap(), value);
        assert!((8..file.len()).all(|cut| matches!(read(&file[..cut]).unwrap_err().fault, Fault::Damaged(_))));
    }
    assert!(matches!(read(b"kxzippEd and so on").unwrap_err().fault, Fault::Encrypted));
}

#[test]
fn partitions_are_typed_and_ordered_across_segments() {
    let values = |names: &[&str]| {
        let root = tempfile::tempdir().unwrap();
        for (name, segment) in names.iter().zip(["a", "b"].iter().cycle()) {
            fs::create_dir_all(root.path().join(segment).join(name)).unwrap();
        }
        fs::write(root.path().join("par.txt"), format!("\u{feff}a/\r\n\r\n{}\r\n", root.path().join("b").display()))
            .unwrap();
        let database = Database::open(root.path()).unwrap();
        (database.partition_column, Vec::from_iter(database.partitions.into_iter().map(|partition| partition.value)))
    };
    assert_eq!(values(&["2000.01.03", "2000.01.02", "2000.01.04.tmp"]), ("date", vec![Atom::Date(1), Atom::Date(2)]));
    assert_eq!(values(&["1999.old", "2000-01-02", "2000.01.02"]), ("date", vec![Atom::Date(1)]));
    assert_eq!(values(&["2001.02", "2000.12"]), ("month", vec![Atom::Month(11), Atom::Month(13)]));
    assert_eq!(values(&["2024", "2023"]), ("year", vec![Atom::Int(2023), Atom::Int(2024)]));
    assert_eq!(values(&["10", "9", "1000"]), ("int", vec![Atom::Long(9), Atom::Long(10), Atom::Long(1000)]));
}

#[test]
fn a_list_of_segments_may_have_any_line_ends_but_may_not_be_empty() {
    let root = tempfile::tempdir().unwrap();
    ["a/2000.01.02", "b/2000.01.03"].iter().for_each(|date| fs::create_dir_all(root.path().join(date)).unwrap());
    let partitions = |list: &str| {
        fs::write(root.path().join("par.txt"), list).unwrap();
        Database::open(root.path()).map(|database| database.partitions.len()).map_err(|error| error.fault.to_string())
    };
    assert_eq!(partitions("a\rb \r"), Ok(2));
    assert_eq!(partitions(" \n"), Err("it lists no segment".into()));
}

#[test]
fn a_column_name_cannot_lead_out_of_its_table() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(".d"), saved(&Value::symbols(["../secret"]))).unwrap();
    assert!(read_table(folder.path()).unwrap_err().to_string().ends_with("cannot name a column"));
}

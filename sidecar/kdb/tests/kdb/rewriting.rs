//! Files that kdb+ wrote, read and then written again here.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tickstack_kdb::Attribute;
use tickstack_kdb::file::{ColumnFile, Compression, Shape, names, names_file, read_names};

use crate::columns::{SUFFIXES, ranges, read, take, write};
use crate::samples::samples;

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// Every column that a `.d` lists.
fn sample_columns(samples: &Path) -> Vec<PathBuf> {
    let lists = files_under(samples).into_iter().filter(|path| path.ends_with(".d"));
    let columns =
        |list: PathBuf| read_names(&list).unwrap().into_iter().map(move |name| list.with_file_name(name.to_string()));
    lists.flat_map(columns).collect()
}

fn long_at(bytes: &[u8], at: usize) -> usize {
    u64::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize
}

/// A compressed file taken apart, without the reader under test.
struct Unwrapped {
    plain: Vec<u8>,
    version: u8,
    algorithm: u8,
    block_bytes: usize,
}

fn unwrap(file: &[u8]) -> Option<Unwrapped> {
    let mut rest = file.strip_prefix(b"kxzipped")?;
    let trailer_at = file.len() - 8 - 8 * long_at(file, file.len() - 8) - 32;
    let (trailer, index) = file[trailer_at..file.len() - 8].split_at(32);
    let [version, 0, 0, 0, algorithm, _level, 0, 0] = trailer[..8] else { panic!("a strange trailer") };
    let (mut plain, block_bytes) = (Vec::new(), long_at(trailer, 24));
    for entry in index.chunks(8) {
        assert_eq!(plain.len() % block_bytes, 0);
        let block = rest.split_off(..long_at(entry, 0) as u32 as usize).unwrap();
        plain.extend(match entry[4..] {
            [0, 0, 0, 0] => block.to_vec(),
            [1, 0, 0, 0] => crate::body_of(block, 1 << 20).unwrap(),
            [2, 0, 0, 0] => miniz_oxide::inflate::decompress_to_vec_zlib(block).unwrap(),
            _ => panic!("no sample column has this algorithm"),
        });
    }
    assert_eq!(
        [long_at(trailer, 8), long_at(trailer, 16), file.len() - rest.len()],
        [plain.len(), trailer_at, trailer_at]
    );
    Some(Unwrapped { plain, version, algorithm, block_bytes })
}

/// Whether these plain bytes open a column as kdb+ writes one today.
fn is_current(file: &[u8]) -> bool {
    matches!(file, [0xfe, 0x20, ..20, ..] | [0xfd, 0x20, ..] | [0xff, 1, 0, 0, 0, 0, 0, 0])
}

/// The bytes of an index that mean nothing, and that kdb+ may fill with leftover memory.
fn filler(file: &[u8], attribute: Attribute, rows: usize) -> Vec<Range<usize>> {
    let after_keys = |at: usize, keys: usize| at + 8 * keys..at + 8 * keys.next_power_of_two() + 8;
    let end = 4096 + 8 * rows;
    match attribute {
        Attribute::None | Attribute::Sorted => Vec::new(),
        Attribute::Unique => Vec::from([after_keys(4096, rows); 1]),
        Attribute::Parted | Attribute::Grouped => vec![end..end + 8, after_keys(end + 24, long_at(file, end + 16))],
    }
}

fn assert_same(path: &Path, ours: &[u8], theirs: &[u8]) {
    let difference = ours.iter().zip(theirs).position(|(ours, theirs)| ours != theirs);
    assert_eq!((difference, ours.len()), (None, theirs.len()), "{}", path.display());
}

#[test]
fn rewriting_a_column_in_the_current_layout_gives_kdbs_bytes_filler_aside() {
    let Some(samples) = samples() else { return };
    let mut tally = BTreeMap::<String, usize>::new();
    for path in sample_columns(&samples) {
        let mut count = |what: &str| *tally.entry(what.into()).or_default() += 1;
        let stored = fs::read(&path).unwrap();
        let container = unwrap(&stored);
        let mut theirs = container.as_ref().map_or(stored.clone(), |container| container.plain.clone());
        if !is_current(&theirs) {
            count("not compared: an old layout");
            continue;
        } else if path.ends_with("advancedres/resultdata") {
            count("not compared: rows of keyed tables");
            continue;
        }

        let column = ColumnFile::map(&path).unwrap();
        let compression = if container.is_some() { Compression::Gzip } else { Compression::None };
        let rows = read(&column, 0..column.len()).unwrap();
        let mut files = write(column.shape(), column.attribute(), compression, &[rows]).unwrap();
        if let Some(container) = container {
            let ours = unwrap(&files[0]).unwrap();
            // Version 2 came with kdb+'s own algorithm, which is only read here.
            if container.version == 3 {
                assert_eq!(
                    (ours.version, ours.algorithm, ours.block_bytes),
                    (3, container.algorithm, container.block_bytes)
                );
            }
            files[0] = ours.plain;
            count(&format!("of which in a container of version {}", container.version));
        }

        let count_at = if theirs[0] == 0xfd { 4088 } else { 8 };
        if !column.is_empty() && long_at(&theirs, count_at) == 0 {
            theirs[count_at..count_at + 8].copy_from_slice(&column.len().to_le_bytes());
        }
        filler(&theirs, column.attribute(), column.len()).into_iter().for_each(|filler| theirs[filler].fill(0));
        assert_same(&path, &files[0], &theirs);
        count(&match column.shape() {
            Shape::Plain(_) => format!("plain {:?}", column.attribute()),
            Shape::Enumerated => format!("enumerated {:?}", column.attribute()),
            Shape::Nested(_) => "nested".into(),
        });
        for (suffix, ours) in SUFFIXES.iter().zip(&files).skip(1).filter(|_| !column.is_empty()) {
            let path = PathBuf::from(format!("{}{suffix}", path.display()));
            assert_same(&path, ours, &fs::read(&path).unwrap());
            count("nested heap");
        }
    }
    assert_eq!(
        Vec::from_iter(tally.iter().map(|(what, &count)| (what.as_str(), count))),
        [
            ("enumerated Grouped", 3),
            ("enumerated None", 52),
            ("enumerated Parted", 3),
            ("enumerated Unique", 1),
            ("nested", 6),
            ("nested heap", 4),
            ("not compared: an old layout", 21),
            ("not compared: rows of keyed tables", 1),
            ("of which in a container of version 2", 11),
            ("of which in a container of version 3", 20),
            ("plain None", 182),
            ("plain Sorted", 1)
        ]
    );
}

#[test]
fn rewriting_a_sym_file_or_a_list_of_columns_gives_kdbs_bytes_a_stale_count_aside() {
    let Some(samples) = samples() else { return };
    let mut compared = 0;
    for path in files_under(&samples) {
        let mut theirs = fs::read(&path).unwrap();
        let Some(ours) = names(&theirs).map(names_file) else { continue };
        let count = theirs[8..].iter().filter(|&&byte| byte == 0).count() as u32;
        assert!(u32::from_le_bytes(*theirs[4..].first_chunk().unwrap()) <= count, "{}", path.display());
        theirs[4..8].copy_from_slice(&count.to_le_bytes());
        assert_same(&path, &ours, &theirs);
        compared += 1;
    }
    assert_eq!(compared, 44);
}

#[test]
fn ranges_and_runs_of_every_sample_column_agree_with_its_rows() {
    let Some(samples) = samples() else { return };
    let (random, mut parted) = (&mut fastrand::Rng::with_seed(1), 0);
    for path in sample_columns(&samples) {
        let column = ColumnFile::map(&path).unwrap();
        let (rows, ranges) = (read(&column, 0..column.len()).unwrap(), ranges(column.len(), random));
        assert!(column.read(&ranges).unwrap() == take(&rows, &ranges), "{} {ranges:?}", path.display());
        assert_eq!(column.domain(), (column.shape() == Shape::Enumerated).then_some(&b"sym"[..]));
        if let Some((keys, starts)) = column.runs().unwrap() {
            let runs = keys.iter().zip(starts.windows(2)).flat_map(|(&key, run)| (run[0]..run[1]).map(move |_| key));
            assert!(
                rows.items().map(|row| row.as_atom().unwrap().as_integer().unwrap()).eq(runs),
                "{}",
                path.display()
            );
            parted += 1;
        }
    }
    assert_eq!(parted, 8);
}

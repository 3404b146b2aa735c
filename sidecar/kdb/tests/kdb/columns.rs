//! Columns written here, and read back in ranges.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tickstack_kdb::file::{
    ColumnFile, ColumnWriter, Compression, Contents, Fault, FileError, Shape, Sink, names, names_file,
};
use tickstack_kdb::{Atom, Attribute, Kind, List, Value, Vector};

pub const SUFFIXES: [&str; 3] = ["", "#", "##"];
const COMPRESSIONS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
const BLOCK_BYTES: usize = 1 << 17;

#[derive(Default)]
pub struct Memory(RefCell<Vec<u8>>);

impl Sink for Memory {
    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        assert_eq!(position, self.0.borrow().len() as u64);
        self.0.borrow_mut().extend_from_slice(bytes);
        Ok(())
    }
}

/// A column's files, in the order of [`SUFFIXES`].
pub fn write(
    shape: Shape,
    attribute: Attribute,
    compression: Compression,
    batches: &[Value],
) -> io::Result<Vec<Vec<u8>>> {
    let (rows, mut suffixes) = (batches.iter().map(Value::count).sum(), SUFFIXES.into_iter());
    let mut writer = ColumnWriter::create(shape, rows, attribute, compression, |suffix| {
        assert_eq!(Some(suffix), suffixes.next());
        Ok(Memory::default())
    })?;
    batches.iter().try_for_each(|batch| writer.append(batch))?;
    Ok(writer.finish()?.into_iter().map(|file| file.0.into_inner()).collect())
}

fn open(files: &[Vec<u8>]) -> Result<ColumnFile, FileError> {
    ColumnFile::open(Path::new("price"), |wanted| {
        let (_, file) =
            SUFFIXES.iter().zip(files).find(|(suffix, _)| **suffix == wanted).ok_or(io::ErrorKind::NotFound)?;
        Ok(Contents::from(file.clone()))
    })
}

pub fn read(column: &ColumnFile, range: Range<usize>) -> Result<Value, FileError> {
    column.read(&[range])
}

pub fn take(column: &Value, ranges: &[Range<usize>]) -> Value {
    let rows = ranges.iter().cloned().flatten();
    match column {
        Value::Vector(vector) => vector.take(rows).into(),
        Value::List(list) => list.take(rows).into(),
        _ => panic!("not a column"),
    }
}

fn longs(items: impl IntoIterator<Item = i64>) -> Value {
    Value::vector(Kind::Long, Vec::from_iter(items))
}

/// Items with `bits` random bits in every byte, so that blocks range from constant to incompressible.
fn vector(kind: Kind, count: usize, bits: u32, random: &mut fastrand::Rng) -> Vector {
    let mut vector = Vector::empty(kind);
    for _ in 0..count {
        let bytes = random.u128(..).to_le_bytes().map(|byte| byte.unbounded_shr(8 - bits));
        vector.push(&Atom::from_bytes(kind, &bytes[..kind.width().unwrap_or(2)]));
    }
    vector
}

/// A column whose items take about `bytes`.
fn column(shape: Shape, bytes: usize, bits: u32, random: &mut fastrand::Rng) -> Value {
    let mut items = |kind: Kind| vector(kind, bytes / kind.width().unwrap_or(4), bits, random);
    match shape {
        Shape::Plain(kind) => items(kind).into(),
        Shape::Enumerated => items(Kind::Long).into(),
        Shape::Nested(kind) => {
            let (items, mut bounds, mut end) = (items(kind), vec![0], 0);
            while end < items.len() {
                let longest = [2, 20, 300][random.usize(..3)];
                end = items.len().min(end + random.usize(..longest));
                bounds.push(end);
            }
            List::from_flat(items, bounds.into()).into()
        }
    }
}

fn shapes() -> Vec<Shape> {
    let plain = Kind::ALL.into_iter().filter(|&kind| kind != Kind::Symbol).map(Shape::Plain);
    plain.chain(Kind::ALL.map(Shape::Nested)).chain([Shape::Enumerated]).collect()
}

/// In no order, and perhaps empty or overlapping.
pub fn ranges(rows: usize, random: &mut fastrand::Rng) -> Vec<Range<usize>> {
    let range = |random: &mut fastrand::Rng| {
        let (start, longest) = (random.usize(..=rows), [3, rows][random.usize(..2)]);
        start..rows.min(start + random.usize(..=longest))
    };
    (0..random.usize(..5)).map(|_| range(random)).collect()
}

fn assert_round_trip(shape: Shape, compression: Compression, bytes: usize, bits: u32, seed: u64) {
    let random = &mut fastrand::Rng::with_seed(seed);
    let rows = column(shape, bytes, bits, random);
    let mut cuts = [0, random.usize(..=rows.count()), random.usize(..=rows.count()), rows.count()];
    cuts.sort();
    let mut batches = Vec::from_iter(cuts.windows(2).map(|cut| take(&rows, std::slice::from_ref(&(cut[0]..cut[1])))));
    if let Shape::Nested(_) = shape {
        batches[1] = Value::list(batches[1].items());
    }

    let file = open(&write(shape, Attribute::None, compression, &batches).unwrap()).unwrap();
    assert_eq!(file.len(), rows.count());
    assert!(file.shape() == shape || file.is_empty() && matches!(shape, Shape::Nested(_)));
    assert!(read(&file, 0..file.len()).unwrap() == rows, "{shape:?} {compression:?}");
    let ranges = ranges(file.len(), random);
    let some = file.read(&ranges).unwrap();
    assert!(some == take(&rows, &ranges), "{shape:?} {compression:?} {ranges:?}");
    assert!(!matches!(some, Value::List(list) if list.as_flat().is_none()));
}

#[test]
fn every_shape_survives_every_compression() {
    for (seed, shape) in (0..).zip(shapes()) {
        for compression in COMPRESSIONS {
            assert_round_trip(shape, compression, 0, 2, seed);
            assert_round_trip(shape, compression, 2000, 2, seed);
        }
    }
}

#[test]
fn a_file_may_end_at_or_beside_the_end_of_a_block() {
    for compression in COMPRESSIONS {
        for over in 0..3 {
            assert_round_trip(Shape::Plain(Kind::Byte), compression, BLOCK_BYTES - 17 + over, 1, 0);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]

    #[test]
    fn rows_and_ranges_may_cross_blocks(
        shape in select(shapes()), compression in select(&COMPRESSIONS[..]), bits in 0..=8u32, seed: u64,
    ) {
        assert_round_trip(shape, compression, 3 * BLOCK_BYTES, bits, seed);
    }
}

proptest! {
    #[test]
    fn any_ranges_of_any_column_read_as_written(
        shape in select(shapes()), compression in select(&COMPRESSIONS[..]), bytes in 0..6000usize, bits in 0..=8u32, seed: u64,
    ) {
        assert_round_trip(shape, compression, bytes, bits, seed);
    }

    #[test]
    fn a_parted_column_gives_back_its_runs(
        runs in prop::collection::hash_map(prop_oneof![0..99i64, Just(i64::MIN)], 1..5usize, 0..40),
        compression in select(&COMPRESSIONS[..]),
        batch_rows in 1..20usize,
    ) {
        let positions = Vec::from_iter(runs.iter().flat_map(|(&key, &rows)| vec![key; rows]));
        let batches = Vec::from_iter(positions.chunks(batch_rows).map(|batch| longs(batch.to_vec())));
        let file = open(&write(Shape::Enumerated, Attribute::Parted, compression, &batches).unwrap()).unwrap();
        let (keys, starts) = file.runs().unwrap().unwrap();
        let lengths = starts.windows(2).map(|run| (run[1] - run[0]) as usize);
        prop_assert_eq!(Vec::from_iter(keys.iter().copied().zip(lengths)), Vec::from_iter(runs));
        prop_assert_eq!(read(&file, 0..file.len()).unwrap(), longs(positions));
    }

    #[test]
    fn a_file_cut_short_is_named_and_never_reads_as_other_rows(
        shape in select(shapes()), compression in select(&COMPRESSIONS[..]), seed: u64, which: Index, lost in 1..3000usize,
    ) {
        let rows = column(shape, 1000, 3, &mut fastrand::Rng::with_seed(seed));
        let mut files = write(shape, Attribute::None, compression, &[rows]).unwrap();
        let which = which.index(files.len());
        let kept = files[which].len().saturating_sub(lost);
        files[which].truncate(kept);
        let error = open(&files).and_then(|file| read(&file, 0..file.len())).unwrap_err().to_string();
        prop_assert!(error.starts_with("price: ") && error.contains(&format!("price{}: ", SUFFIXES[which.min(1)])), "{}", error);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1500))]

    #[test]
    fn a_changed_byte_gives_an_error_or_the_rows_asked_for(
        shape in prop_oneof![select(shapes()), Just(Shape::Enumerated)],
        compression in prop_oneof![select(&COMPRESSIONS[..]), Just(Compression::None)],
        seed: u64,
    ) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (attribute, rows) = match shape {
            Shape::Enumerated => (Attribute::Parted, longs([4, 4, 2, 7, 7, 7])),
            _ => (Attribute::None, column(shape, 400, 2, random)),
        };
        let sound = write(shape, attribute, compression, &[rows]).unwrap();
        for _ in 0..10 {
            let mut files = sound.clone();
            let file = &mut files[random.usize(..sound.len())];
            // Most of a page of header is zeros that nothing reads.
            let at = random.usize(if file.len() > 4096 { 4080 } else { 0 }..file.len());
            file[at] ^= [1 << random.u8(..8), random.u8(1..)][random.usize(..2)];
            let outcome = open(&files).and_then(|file| {
                let ranges = ranges(file.len(), random);
                assert_eq!(file.read(&ranges)?.count(), ranges.iter().map(Range::len).sum::<usize>());
                assert_eq!(read(&file, 0..file.len())?.count(), file.len());
                let Some((keys, starts)) = file.runs()? else { return Ok(()) };
                assert!(starts.is_sorted() && starts[0] == 0 && starts[keys.len()] == file.len() as i64);
                Ok(())
            });
            prop_assert!(outcome.err().is_none_or(|error| error.path == Path::new("price")));
        }
    }
}

#[test]
fn a_read_expands_only_the_blocks_that_it_needs() {
    let rows = 4 * BLOCK_BYTES / 8;
    let mut files =
        write(Shape::Plain(Kind::Long), Attribute::None, Compression::Gzip, &[longs(0..rows as i64)]).unwrap();
    let in_third_block = files[0].len() * 5 / 8;
    files[0][in_third_block] ^= 0xff;
    let file = open(&files).unwrap();
    assert_eq!(file.read(&[5..7, rows - 1..rows]).unwrap(), longs([5, 6, rows as i64 - 1]));
    let error = read(&file, 0..rows).unwrap_err().to_string();
    assert_eq!(error, "price: it is damaged: the block at plain byte 262144 does not expand by algorithm 2");
}

#[test]
fn one_range_of_a_mapped_file_is_read_in_place() {
    for (shape, rows, header_bytes) in [
        (Shape::Enumerated, longs(0..9), 4096),
        (Shape::Plain(Kind::Long), longs(0..9), 16),
        (Shape::Plain(Kind::Boolean), Value::vector(Kind::Boolean, vec![1u8; 9]), 16),
    ] {
        let (mut stored, width) = (tempfile::tempfile().unwrap(), rows.as_vector().unwrap().kind().width().unwrap());
        io::Write::write_all(&mut stored, &write(shape, Attribute::Sorted, Compression::None, &[rows]).unwrap()[0])
            .unwrap();
        let contents = Contents::map(&stored).unwrap();
        let file = ColumnFile::open(Path::new("price"), |_| Ok(contents.clone())).unwrap();
        let Value::Vector(some) = read(&file, 2..5).unwrap() else { panic!("not a vector") };
        assert_eq!(some.data().bytes().unwrap().as_ptr(), contents[header_bytes + 2 * width..].as_ptr());
        assert_eq!((file.attribute(), some.attribute()), (Attribute::Sorted, Attribute::None));
    }
}

#[test]
fn rows_that_a_column_lacks_are_an_error() {
    let file = open(&write(Shape::Enumerated, Attribute::Parted, Compression::None, &[longs(0..3)]).unwrap()).unwrap();
    assert_eq!(read(&file, 1..4).unwrap_err().to_string(), "price: rows 1..4 were asked for, and it has 3");
    for range in [4..4, 0..usize::MAX, Range { start: 2, end: 1 }] {
        assert!(matches!(file.read(&[0..1, range]).unwrap_err().fault, Fault::NoSuchRows { .. }));
    }
}

#[test]
fn a_nested_column_keeps_atoms_and_types_an_empty_list() {
    let rows = |last| Value::list([Value::symbol("a"), Value::symbols(["b", "a"]), last]);
    let files =
        write(Shape::Nested(Kind::Symbol), Attribute::None, Compression::None, &[rows(Value::list([]))]).unwrap();
    assert_eq!(read(&open(&files).unwrap(), 0..3).unwrap(), rows(Vector::empty(Kind::Symbol).into()));
    let error = read(&open(&files[..2]).unwrap(), 0..3).unwrap_err();
    assert!(error.to_string().starts_with("price: price#: price##: "));
}

#[test]
fn a_writer_refuses_what_it_cannot_store_truthfully() {
    let refusal = |shape, attribute, batches: &[Value]| {
        write(shape, attribute, Compression::None, batches).unwrap_err().to_string()
    };
    let (parted, none) = (Attribute::Parted, Attribute::None);
    assert_eq!(
        refusal(Shape::Enumerated, parted, &[longs([5, 5, 6]), longs([6, 5])]),
        "p# does not hold: symbol 5 comes again at row 4"
    );
    assert_eq!(
        refusal(Shape::Enumerated, Attribute::Unique, &[longs([5, 6, 6])]),
        "u# does not hold: symbol 6 comes again at row 2"
    );
    assert_eq!(refusal(Shape::Plain(Kind::Long), parted, &[]), "p# needs an enumerated column");
    assert_eq!(refusal(Shape::Plain(Kind::Symbol), none, &[]), "a column of symbols must be enumerated");
    assert_eq!(
        refusal(Shape::Plain(Kind::Timestamp), none, &[longs([1])]),
        "rows of type 7 for a column that is Plain(Timestamp)"
    );
    assert_eq!(
        refusal(Shape::Nested(Kind::Char), none, &[Value::list([longs([1])])]),
        "a row of type 7 among char lists"
    );
}

#[test]
fn a_writer_finishes_only_with_exactly_the_promised_rows() {
    let writer = || {
        ColumnWriter::create(Shape::Enumerated, 2, Attribute::None, Compression::None, |_| Ok(Memory::default()))
            .unwrap()
    };
    let (mut short, mut long) = (writer(), writer());
    short.append(&longs([1])).unwrap();
    assert_eq!(short.finish().err().unwrap().to_string(), "1 rows came for a column of 2");
    long.append(&longs([1, 2])).unwrap();
    assert_eq!(long.append(&longs([3])).unwrap_err().to_string(), "3 rows came for a column of 2");
    assert_eq!(long.finish().err().unwrap().to_string(), "an earlier write to the column failed");
}

#[test]
fn a_writer_passes_rows_on_as_they_come_and_reports_a_full_disk() {
    struct Small;
    impl Sink for Small {
        fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
            if position as usize + bytes.len() > 100 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        }
    }
    for compression in COMPRESSIONS {
        let mut writer =
            ColumnWriter::create(Shape::Enumerated, 1 << 30, Attribute::None, compression, |_| Ok(Small)).unwrap();
        let error = (0..BLOCK_BYTES as i64 / 8).find_map(|row| writer.append(&longs([row])).err());
        assert_eq!(error.unwrap().kind(), io::ErrorKind::StorageFull);
    }
}

#[test]
fn a_sym_file_gives_its_whole_names_whatever_it_counts() {
    let mut file = names_file(["IBM", "", "cut\0here"]);
    assert_eq!(file, b"\xff\x01\x0b\0\x03\0\0\0IBM\0\0cut\0");
    file.extend_from_slice(b"added\0tor");
    assert_eq!(Vec::from_iter(names(&file).unwrap()), ["IBM", "", "cut", "added"].map(str::as_bytes));
    assert!(names(&file[..7]).is_none() && names(b"\xff\x01\x07\0\0\0\0\0").is_none());
}

//! A column's file, then the `#` and `##` files beside it.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::slice;

use fastrand::Rng;
use tickstack_kdb::file::{ColumnFile, ColumnWriter, Compression, FileError, OBJECT, Shape, Sink};
use tickstack_kdb::ipc::{HEADER_BYTES, compress, encode};
use tickstack_kdb::{Attribute, Kind, Value};

use crate::{NEXT_FILE, Target, files, pick, values, within_memory};

pub const COLUMN: Target = Target { name: "column", sample, check };

const SUFFIXES: [&str; 3] = ["", "#", "##"];
const COMPRESSIONS: [Compression; 4] = [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

/// Stands for the zeros in a page of header, where changes would be wasted.
const PADDING: &[u8] = b"<pad>";
const PADDED: std::ops::Range<usize> = 24..4080;

/// One block of the largest size, as it is held by us and by a decompressor that is growing its buffer.
const BLOCK_COST: usize = 80 << 20;

#[derive(Default)]
struct Memory(RefCell<Vec<u8>>);

impl Sink for Memory {
    fn write_at(&self, _: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.borrow_mut().extend_from_slice(bytes);
        Ok(())
    }
}

fn write(shape: Shape, attribute: Attribute, compression: Compression, rows: &Value) -> io::Result<Vec<Vec<u8>>> {
    let mut writer = ColumnWriter::create(shape, rows.count(), attribute, compression, |_| Ok(Memory::default()))?;
    writer.append(rows)?;
    Ok(writer.finish()?.into_iter().map(|file| file.0.into_inner()).collect())
}

fn sample(random: &mut Rng) -> Vec<u8> {
    let (kind, rows) = (pick(random, &Kind::ALL), random.usize(1..12));
    let compression = if random.bool() { pick(random, &COMPRESSIONS) } else { Compression::None };
    let written = |shape, attribute, rows| write(shape, attribute, compression, &rows).unwrap();
    let longs = |items: Vec<i64>| Value::vector(Kind::Long, items);
    let mut files = match random.u8(..10) {
        0 if kind != Kind::Symbol => {
            written(Shape::Plain(kind), Attribute::None, values::vector(random, kind, rows).into())
        }
        0..3 => written(Shape::Enumerated, Attribute::Parted, longs((0..rows as i64).map(|row| row / 3).collect())),
        3 => {
            let attribute = pick(random, &[Attribute::Unique, Attribute::Grouped]);
            written(Shape::Enumerated, attribute, longs((0..rows as i64).collect()))
        }
        4 => vec![[OBJECT, &encode(&values::nested(random, kind, rows))].concat()],
        5 => pick(random, &layouts_that_only_kdb_writes()),
        _ => written(Shape::Nested(kind), Attribute::None, values::nested(random, kind, rows)),
    };
    for file in &mut files {
        if file.get(PADDED).is_some_and(|page| page.iter().all(|&byte| byte == 0)) {
            file.splice(PADDED, PADDING.iter().copied());
        } else if !file.starts_with(b"kxzipped") && random.u8(..4) == 0 {
            *file = compressed_as_ipc(file);
        }
    }
    files.join(NEXT_FILE)
}

fn layouts_that_only_kdb_writes() -> [Vec<Vec<u8>>; 3] {
    let longs = |items: &[u64]| bytemuck::cast_slice(items).to_vec();
    let old_strings = vec![[&[0xfe, 0x20, 87, 0, 0, 0, 0, 0], &longs(&[2, 1, 3])[..]].concat(), b"abc".to_vec()];
    let old_symbols = vec![[&b"\xfesym\0\0\0\0\0\0\0\0\0\0\0\0"[..], &longs(&[2, 1 << 32])].concat()];

    // Two rows of a heap: a dictionary of one vector to itself, and a list that holds that dictionary twice.
    let rows = Value::list([Value::string(""), Value::string("")]);
    let mut mixed = write(Shape::Nested(Kind::Char), Attribute::None, Compression::None, &rows).unwrap();
    let parts = |code: u8, entry| [&[0xfb, 0, code, 0, 0, 0, 0, 0], &longs(&[2, entry, entry])[..]].concat();
    let (entries_at, heap_len) = (mixed[0].len() - 16, mixed[1].len());
    mixed[0].splice(entries_at.., longs(&[4, 36]));
    mixed[1].splice(heap_len.., [parts(99, 0), parts(0, 4)].concat());
    [old_strings, old_symbols, mixed]
}

/// kdb+'s first algorithm, in one block.
fn compressed_as_ipc(plain: &[u8]) -> Vec<u8> {
    let packed = compress(plain, usize::MAX).unwrap();
    let lengths = [HEADER_BYTES + 4 + packed.len(), HEADER_BYTES + plain.len()].map(|len| len as u32);
    let block = [&[1, 0, 1, 0], bytemuck::cast_slice(&lengths), &packed[..]].concat();
    let ending = [3, plain.len() as u64, 8 + block.len() as u64, 1 << 17, block.len() as u64 | 1 << 32, 1];
    [b"kxzipped", &block[..], bytemuck::cast_slice(&ending)].concat()
}

fn padded(file: &[u8]) -> Vec<u8> {
    let Some(at) = memchr::memmem::find(file, PADDING) else { return file.to_vec() };
    [&file[..at], &vec![0; PADDED.end.saturating_sub(at)], &file[at + PADDING.len()..]].concat()
}

fn open(files: &[Vec<u8>]) -> Result<ColumnFile, FileError> {
    ColumnFile::open(Path::new("column"), |wanted| {
        let found = SUFFIXES.iter().zip(files).find(|(suffix, _)| **suffix == wanted);
        Ok(found.ok_or(io::ErrorKind::NotFound)?.1.clone().into())
    })
}

fn whole(column: &ColumnFile) -> Result<Value, FileError> {
    column.read(slice::from_ref(&(0..column.len())))
}

fn check(input: &[u8]) -> bool {
    let files = Vec::from_iter(files(input).into_iter().take(SUFFIXES.len()).map(padded));
    let read = || -> Result<_, FileError> {
        let column = open(&files)?;
        Ok((whole(&column)?, column.runs()?, column))
    };
    let Ok((rows, runs, column)) = within_memory(BLOCK_COST + 4096 * input.len(), read) else { return false };
    let count = column.len();
    assert_eq!(rows.count(), count);
    if let Some((keys, starts)) = runs {
        assert!(starts.is_sorted() && starts[0] == 0 && starts[keys.len()] == count as i64);
    }

    let ranges = [count / 2..count, 0..count / 3];
    let expected = ranges.iter().cloned().flatten().filter_map(|row| rows.item(row));
    assert!(column.read(&ranges).unwrap().items().eq(expected), "ranges differ from the whole");

    // A writer refuses mixed rows, and gives an empty one the column's type.
    if !rows.items().any(|row| row.type_code() == 0)
        && let Ok(files) = write(column.shape(), Attribute::None, Compression::None, &rows)
    {
        assert_eq!(whole(&open(&files).unwrap()).unwrap(), rows);
    }
    true
}

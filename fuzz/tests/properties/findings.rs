//! Inputs that once broke a property.

use tickstack_core::{Filter, Pusher, Schema, Syms, Wanted};
use tickstack_fuzz::{COLUMN, NEXT_FILE};
use tickstack_kdb::{Kind, Symbol, Value, ipc};
use tickstack_spec::Manifest;

fn longs(items: &[u64]) -> Vec<u8> {
    bytemuck::cast_slice(items).to_vec()
}

/// A compressed file whose blocks each claim to expand to `block_bytes`.
fn compressed(algorithm: u64, block_bytes: u64, blocks: &[Vec<u8>]) -> Vec<u8> {
    let (stored, count) = (blocks.concat(), blocks.len() as u64);
    let index = Vec::from_iter(blocks.iter().map(|block| block.len() as u64 | algorithm << 32));
    let trailer = [3, block_bytes * count, 8 + stored.len() as u64, block_bytes];
    [b"kxzipped".to_vec(), stored, longs(&trailer), longs(&index), longs(&[count])].concat()
}

/// A zstd frame of the header of a column of bytes, then `runs` runs of zeros that each take 128 KiB, less that header.
fn zstd_of_zeros(window_log: u8, runs: u32) -> Vec<u8> {
    let header = [&[0xfe, 0x20, 4, 0][..], &[0; 12]].concat();
    let mut frame = [&[0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3, 16 << 3, 0, 0][..], &header].concat();
    for run in 1..=runs {
        let len = (1 << 17) - if run == 1 { 16 } else { 0 };
        frame.extend((len << 3 | 2 | u32::from(run == runs)).to_le_bytes());
    }
    frame
}

/// A zstd frame of one byte, then one block of `matches` sequences that each repeat it 65,539 times.
fn zstd_of_long_matches(matches: u16) -> Vec<u8> {
    let [high, low] = (matches | 0x8000).to_be_bytes();
    // No literals; one code each for the literals' length, the offset and the match's length; their 18 extra bits.
    let block = [vec![0, high, low, 0x54, 0, 2, 52], vec![0; usize::from(matches) * 18 / 8], vec![1]].concat();
    let header = ((block.len() as u32) << 3 | 0b101).to_le_bytes();
    [&[0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3, 1 << 3, 0, 0, 0][..], &header[..3], &block].concat()
}

#[test]
fn a_compressed_file_takes_memory_only_as_its_blocks_expand() {
    const ZSTD: u64 = 5;
    let first = zstd_of_zeros(17, 8);
    assert!((COLUMN.check)(&compressed(ZSTD, 1 << 20, std::slice::from_ref(&first))));
    // Too short to hold what they claim, and long enough but not zstd.
    for filler in [vec![], vec![0; 40]] {
        let blocks = [vec![first.clone()], vec![filler; 400]].concat();
        assert!(!(COLUMN.check)(&compressed(ZSTD, 1 << 20, &blocks)));
    }
    // A block that goes on far beyond its length, with a window that would keep all of it.
    assert!(!(COLUMN.check)(&compressed(ZSTD, 1 << 20, &[zstd_of_zeros(26, 2000)])));
    // The same, from 9 KB within a single block of the frame.
    assert!(!(COLUMN.check)(&compressed(ZSTD, 1 << 20, &[zstd_of_long_matches(4000)])));
}

#[test]
fn rows_that_share_a_value_are_read_only_up_to_a_limit() {
    let column = |rows: usize, bytes: usize| {
        let entries =
            [&b"\xfd\x20<pad>\xfd\x01\x4d\0\0\0\0\0"[..], &longs(&[rows as u64]), &vec![0; 8 * rows]].concat();
        let heap =
            [&b"\xfd\x20<pad>"[..], &[0; 16], b"\xfb\0\x0a\0\0\0\0\0", &longs(&[bytes as u64]), &vec![b'x'; bytes]];
        let files = [entries, heap.concat()];
        (COLUMN.check)(&files.join(NEXT_FILE))
    };
    assert!(column(1000, 500));
    assert!(!column(5000, 40_000));
}

#[test]
fn a_logged_message_that_does_not_fit_its_table_is_an_error_for_a_subscriber() {
    let manifest = Manifest::read(include_str!("../../../examples/equities.yaml")).unwrap();
    let (schema, syms) = (Schema::new(&manifest.spec.tables), Syms::Only([Symbol::new("b")].into_iter().collect()));
    let filter = Filter([(Symbol::new("trade"), Wanted { syms, width: 3 })].into());
    let push = |price: Value| {
        let columns = Value::list([Value::vector(Kind::Timestamp, vec![1i64, 2]), Value::symbols(["a", "b"]), price]);
        let message = ipc::encode(&Value::list([Value::symbol("upd"), Value::symbol("trade"), columns]));
        Pusher::new(&filter, &schema).put(&mut Vec::new(), &message)
    };
    assert_eq!(push(Value::vector(Kind::Float, vec![1.0f64, 2.0])), Ok(()));
    for price in [Value::NULL, Value::vector(Kind::Float, vec![1.0f64]), Value::string("ab")] {
        assert!(push(price).unwrap_err().to_string().contains("do not fit"));
    }
}

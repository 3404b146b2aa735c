use proptest::prelude::*;
use tickstack_kdb::ipc::login::Login;
use tickstack_kdb::ipc::{
    FrameError, Header, MessageKind, compress, compress_like_kdb, decode, decompress, message_in_parts, put_message,
};
use tickstack_kdb::{Atom, Attribute, Kind, Table, Value, Vector};

use crate::body_of;

fn sent_to_a_remote_peer(value: &Value) -> Vec<u8> {
    let mut frame = Vec::new();
    put_message(&mut frame, MessageKind::Response, value).unwrap();
    compress_like_kdb(&mut frame, 0);
    frame
}

proptest! {
    #[test]
    fn compression_round_trips(runs in prop::collection::vec((0..6u8, 1..300usize), 0..40), noise: Vec<u8>) {
        let plain: Vec<u8> = runs.into_iter().flat_map(|(byte, len)| vec![byte; len % (1 + 60 * usize::from(byte))]).chain(noise).collect();
        prop_assert_eq!(decompress(&compress(&plain, usize::MAX).unwrap(), plain.len()), Ok(plain));
    }

    #[test]
    fn noise_expands_to_the_stated_length_or_not_at_all(noise: Vec<u8>, len in 0..2000usize) {
        prop_assert!(decompress(&noise, len).map_or(true, |plain| plain.len() == len));
    }
}

#[test]
fn only_a_large_frame_that_halves_is_compressed() {
    let zeros = |len| Value::vector(Kind::Byte, vec![0u8; len]);
    let noise =
        (0..4000u64).map(|seed| (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32).wrapping_pow(2).to_le_bytes()[3]);
    for (value, compressed) in
        [(zeros(1986), 0), (zeros(1987), 1), (Value::vector(Kind::Byte, noise.collect::<Vec<_>>()), 0)]
    {
        let frame = sent_to_a_remote_peer(&value);
        assert_eq!(frame[2], compressed);
        assert_eq!(decode(&body_of(&frame, 1 << 20).unwrap()), Ok(value));
    }
}

#[test]
fn the_limit_applies_to_the_expanded_length() {
    let frame = sent_to_a_remote_peer(&Value::string(" ".repeat(5000)));
    assert_eq!(body_of(&frame, 5000), Err(FrameError::TooLong { bytes: 5014, limit: 5000 }));
}

#[test]
fn a_big_endian_frame_reads_like_a_little_endian_one() {
    let guid: [u8; 16] = std::array::from_fn(|index| index as u8);
    let body = [
        &[0, 0, 0, 0, 0, 5][..],
        &[11, 0, 0, 0, 0, 2, b'a', 0, b'b', b'c', 0],
        &[6, 0, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 1, 0],
        &[&[0xf7][..], &1.5f64.to_be_bytes()].concat(),
        &[&[0xfe][..], &guid].concat(),
        &[0xfb, 1, 2],
    ]
    .concat();
    let frame = [&[0, 1, 0, 0][..], &(body.len() as u32 + 8).to_be_bytes(), &body].concat();
    let atoms = [Atom::Float(1.5), Atom::Guid(guid), Atom::Short(258)].map(Value::from);
    let expected = [Value::symbols(["a", "bc"]), Value::vector(Kind::Int, vec![1, 256])].into_iter().chain(atoms);
    assert_eq!(decode(&body_of(&frame, 1000).unwrap()), Ok(Value::list(expected)));
}

#[test]
fn other_protocols_are_not_taken_for_frames() {
    for header in [*b"GET / HT", [1, 3, 0, 0, 20, 0, 0, 0], [1, 1, 0, 0, 8, 0, 0, 0]] {
        assert_eq!(Header::parse(header), Err(FrameError::BadHeader(header)));
    }
}

#[test]
fn logins_of_every_age_parse() {
    let parts = |bytes| Some(Login::parse(bytes)).map(|it| (it.user, it.password, it.capability)).unwrap();
    assert_eq!(parts(b"ann:a:b\x06"), (&b"ann"[..], &b"a:b"[..], 3));
    assert_eq!(parts(b"ann\x01"), (&b"ann"[..], &b""[..], 1));
    assert_eq!(parts(b"ann:pw"), (&b"ann"[..], &b"pw"[..], 0));
    assert_eq!(parts(b""), (&b""[..], &b""[..], 0));
}

#[test]
fn a_frame_in_parts_is_the_same_frame_and_shares_only_large_vectors_that_fill_their_memory() {
    let numbers = Value::vector(Kind::Long, Vec::from_iter(0..100_000i64));
    let large = numbers.as_vector().unwrap().clone().with_attribute(Attribute::Sorted);
    let shared = |value: Value| {
        let (parts, mut frame) = (message_in_parts(MessageKind::Response, &value).unwrap(), Vec::new());
        put_message(&mut frame, MessageKind::Response, &value).unwrap();
        assert!(parts.concat() == frame);
        parts.iter().filter(|part| large.data().bytes().unwrap().as_ptr_range().contains(&part.as_ptr())).count()
    };
    let syms = Value::symbols(vec!["A"; large.len()]);
    let table = Table::from_columns([("a", large.clone().into()), ("sym", syms), ("b", numbers.clone())]).unwrap();
    assert_eq!(shared(Value::list([table.into(), Value::long(1)])), 2);
    assert_eq!(shared(Value::dict(numbers.clone(), numbers).unwrap()), 2);
    assert_eq!(shared(large.slice(1..99_000).into()), 1);
    assert_eq!(shared(large.slice(1..10_000).into()), 0);
    assert_eq!(shared(Vector::empty(Kind::Long).into()), 0);
}

#[test]
fn shared_vectors_count_towards_the_limit_of_a_frame() {
    let mebibyte = Value::vector(Kind::Byte, vec![0u8; 1 << 20]);
    let value = Value::list((0..2048).map(|_| mebibyte.clone()).chain([Value::NULL]));
    assert!(matches!(message_in_parts(MessageKind::Response, &value), Err(FrameError::TooLong { .. })));
}

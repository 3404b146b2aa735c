use proptest::prelude::*;
use tickstack_kdb::ipc::{DecodeError, MAX_DEPTH, Reader, decode, encode};
use tickstack_kdb::{Atom, Attribute, Data, Date, Kind, Table, Value, Vector};

fn vector() -> impl Strategy<Value = Vector> {
    let items = prop::collection::vec(any::<[u8; 16]>(), 0..70);
    (prop::sample::select(&Kind::ALL[..]), items, 0..5u8).prop_map(|(kind, items, attribute)| {
        let mut vector = Vector::empty(kind);
        for bytes in items {
            vector.push(&Atom::from_bytes(kind, &bytes[..kind.width().unwrap_or(usize::from(bytes[15] % 4))]));
        }
        vector.with_attribute(Attribute::from_code(attribute).unwrap())
    })
}

fn value() -> impl Strategy<Value = Value> {
    let atom = vector().prop_map(|vector| Value::from(vector).item(0).unwrap_or(Value::NULL));
    let strings = prop::collection::vec("[a-z]{0,4}".prop_map(Value::string), 0..50).prop_map(Value::list);
    prop_oneof![atom, strings, vector().prop_map(Value::from)].prop_recursive(3, 24, 4, |inner| {
        let list = prop::collection::vec(inner, 0..4).prop_map(Value::list);
        prop_oneof![
            list.clone(),
            list.clone().prop_map(|list| Value::dict(list.clone(), list).unwrap()),
            list.prop_map(|list| Table::from_columns([("a", list.clone()), ("b", list)]).unwrap().into()),
        ]
    })
}

proptest! {
    #[test]
    fn any_value_survives_the_wire(value in value()) {
        let bytes = encode(&value);
        let decoded = decode(&bytes).unwrap();
        prop_assert_eq!(&decoded, &value);
        prop_assert_eq!(&encode(&decoded), &bytes);
        prop_assert_eq!(Reader::new(&[&bytes[..], b"more"].concat()).skip().map(<[u8]>::len), Ok(bytes.len()));
    }

    #[test]
    fn a_value_cut_short_is_refused(value in value(), cut: prop::sample::Index) {
        let bytes = encode(&value);
        prop_assert_eq!(decode(&bytes[..cut.index(bytes.len())]), Err(DecodeError::Truncated));
    }

    #[test]
    fn whatever_decodes_after_damage_is_a_whole_value(value in value(), at: prop::sample::Index, byte: u8) {
        let mut bytes = encode(&value);
        *at.get_mut(&mut bytes) = byte;
        if let Ok(value) = decode(&bytes) {
            prop_assert_eq!(decode(&encode(&value)), Ok(value));
        }
    }
}

#[test]
fn a_claimed_count_is_not_believed() {
    assert_eq!(decode(&[7, 0, 0xff, 0xff, 0xff, 0x7f]), Err(DecodeError::Truncated));
    assert_eq!(decode(&[0, 0, 0xff, 0xff, 0xff, 0xff]), Err(DecodeError::NegativeCount));
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| [[0, 0, 1, 0, 0, 0].repeat(depth), vec![101, 0]].concat();
    assert!(decode(&nested(MAX_DEPTH - 1)).is_ok());
    assert_eq!(decode(&nested(100_000)), Err(DecodeError::TooDeep));
}

#[test]
fn a_ragged_table_is_refused() {
    let ragged =
        Value::dict(Value::symbols(["a", "b"]), Value::list([Value::string("x"), Value::string("xy")])).unwrap();
    assert_eq!(decode(&[&[98, 0], &encode(&ragged)[..]].concat()), Err(DecodeError::Malformed("table")));
}

#[test]
fn symbols_and_strings_decode_flat() {
    let symbols = decode(&encode(&Value::symbols(["b", "a", "b"]))).unwrap();
    let Data::Symbols(symbols) = symbols.as_vector().unwrap().data() else { panic!() };
    assert_eq!((&symbols.codes()[..], symbols.domain().len()), (&[0, 1, 0][..], 2));

    let strings = decode(&encode(&Value::list(vec![Value::string("ab"); 100]))).unwrap();
    assert!(matches!(strings, Value::List(list) if list.as_flat().is_some()));
}

#[test]
fn dates_count_from_2000() {
    assert_eq!(["2000.01.02", "1999-12-31"].map(|text| text.parse::<Date>().unwrap()), [Date(1), Date(-1)]);
    assert_eq!(Date(8767).to_string(), "2024.01.02");
}

//! One field as a value of its column's type. Unlike in q, text that is not of the type is a fault and not a null.

use tickstack_core::Column;
use tickstack_kdb::{Atom, Kind, Value, Vector};
use tickstack_q::kernel::tok;

use super::habits::{Fault, Habits};
use super::records::trim;
use super::{number, time};

const NULLS: [&str; 6] = ["", "null", "nan", "na", "n/a", "\\N"];

pub fn value(column: &Column, field: &[u8], habits: &mut Habits) -> Result<Value, Fault> {
    match (column.kind, column.nested) {
        (Kind::Char, true) => Ok(Value::string(field)),
        (kind, true) => list(kind, trim(field), habits).map(Value::Vector),
        (kind, false) => atom(kind, field, habits).map(Value::Atom),
    }
}

fn atom(kind: Kind, field: &[u8], habits: &mut Habits) -> Result<Atom, Fault> {
    let trimmed = trim(field);
    match (kind, field) {
        (Kind::Symbol, _) if field.contains(&0) => return Err(Fault::Other("has a NUL, which ends a symbol".into())),
        // Any spaces that it still has were inside quotes.
        (Kind::Symbol, _) => return Ok(Atom::from_bytes(kind, field)),
        (Kind::Char, &[byte]) => return Ok(Atom::Char(byte)),
        _ => {}
    }
    let text = str::from_utf8(trimmed).map_err(|_| Fault::Type)?;
    match kind {
        Kind::Char => character(text).ok_or(Fault::Type),
        _ if let Some(special) = null_or_infinity(kind, text) => Ok(special),
        Kind::Boolean => boolean(text).ok_or(Fault::Type),
        Kind::Guid => tok::try_parse(kind, trimmed).ok_or(Fault::Type),
        Kind::Byte => number::byte(text, habits),
        Kind::Short | Kind::Int | Kind::Long => number::integer(kind, text, habits),
        Kind::Real | Kind::Float => number::float(kind, text, habits),
        _ => time::atom(kind, text, habits),
    }
}

pub fn null_or_infinity(kind: Kind, text: &str) -> Option<Atom> {
    let is_any = |text: &str, words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    // q may end them with the type's letter, as in 0Nj.
    let bare = text.strip_suffix(char::from(kind.letter())).filter(|bare| bare.len() > 1 && bare.len() < 4);
    let is_infinite = |text: &str| is_any(text.trim_start_matches(['-', '+']), &["0w", "inf", "infinity"]);
    match kind {
        Kind::Boolean | Kind::Byte => text.is_empty().then(|| Atom::null(kind)),
        _ if is_any(text, &NULLS) || is_any(bare.unwrap_or(text), &["0n"]) => Some(Atom::null(kind)),
        _ if is_infinite(text) || bare.is_some_and(is_infinite) => {
            tok::try_parse(kind, if text.starts_with('-') { b"-0W" } else { b"0W" })
        }
        _ => None,
    }
}

/// `tickstack query` writes a byte above 127 as its Latin-1 character.
fn character(text: &str) -> Option<Atom> {
    let mut characters = text.chars();
    let first = u8::try_from(characters.next().unwrap_or(' ')).ok()?;
    characters.next().is_none().then_some(Atom::Char(first))
}

fn boolean(text: &str) -> Option<Atom> {
    let is_any = |words: [&str; 6]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let is_true = is_any(["1", "1b", "t", "true", "y", "yes"]);
    (is_true || is_any(["0", "0b", "f", "false", "n", "no"])).then_some(Atom::Boolean(is_true))
}

/// A JSON array, as `tickstack query` writes, or items between spaces, as kdb+ does.
fn list(kind: Kind, field: &[u8], habits: &mut Habits) -> Result<Vector, Fault> {
    let mut items = Vector::empty(kind);
    let mut push = |item: &[u8]| atom(kind, item, habits).map(|item| items.push(&item));
    match field {
        [b'[', .., b']'] if kind == Kind::Symbol => {
            let names: Vec<Option<String>> = serde_json::from_slice(field).map_err(|_| Fault::Type)?;
            names.into_iter().try_for_each(|name| push(name.unwrap_or_default().as_bytes()))?;
        }
        [b'[', inside @ .., b']'] if trim(inside).is_empty() => {}
        // Not through the JSON library, which would round the last digit of a float.
        [b'[', inside @ .., b']'] => inside.split(|&byte| byte == b',').try_for_each(|item| match trim(item) {
            [b'"', text @ .., b'"'] | text => push(text),
        })?,
        _ => field.split(|&byte| byte == b' ').filter(|item| !item.is_empty()).try_for_each(push)?,
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use tickstack_kdb::Symbol;
    use tickstack_q::display;

    use super::super::{Decimal, Options, Unit};
    use super::*;

    /// The last of the fields, in q's notation. A capital letter stands for a list.
    fn read(letter: char, fields: &[&str], options: &Options) -> Result<String, Fault> {
        let kind = tickstack_q::kernel::cast::kind_from_letter(letter as u8).unwrap();
        let column = Column { name: Symbol::default(), kind, nested: letter.is_uppercase(), optional: false };
        let mut habits = Habits::new(options);
        let values = fields.iter().map(|field| value(&column, field.as_bytes(), &mut habits));
        Vec::from_iter(values).pop().unwrap().map(|value| display::line(&value))
    }

    #[test]
    fn every_spelling_of_a_value_gives_it() {
        let times = [
            "2024.01.31D14:30:00.500000000",
            "2024-01-31D14:30:00.5",
            "2024-01-31T14:30:00.5Z",
            "2024-01-31 09:30:00,500-05:00",
            "2024-02-01T00:00:00.5+0930",
            "2024/01/31 14:30:00.5 UTC",
            "20240131-14:30:00.500",
            "1/31/2024 2:30:00.5 PM",
            "31.01.2024 14:30:00.5",
            "31 Jan 2024 14:30:00.5",
            "1706711400.5",
            "1706711400500",
            "1706711400500000",
            "1706711400500000000",
        ];
        for (letter, expected, spellings) in [
            ('p', "2024.01.31D14:30:00.500000000", &times[..]),
            ('d', "2024.01.31", &["2024-01-31", "20240131", "Jan 31, 2024", "31-Jan-2024", "2024-01-31 00:00:00"]),
            ('m', "2024.01m", &["2024.01m", "2024-01", "2024-01-01"]),
            ('n', "-1D01:00:00.000000000", &["-1D01:00:00.000000000", "-25:00", "-PT25H"]),
            ('t', "00:05:00.000", &["0:05", "12:05 AM", "0D00:05:00.000000000"]),
            ('f', "-1234.5", &["-1234.5", "-1,234.5", "-1.234,5", "\u{2212}1\u{a0}234,5", "-1.2345E+03", "-1'234.50"]),
            ('f', "1.234", &["1.234", "+1.234", "1,2340"]),
            ('f', "0n", &["", "NaN", "0n", "0Nf", "n/a", "NULL"]),
            ('f', "-0w", &["-0w", "-inf", "-Infinity"]),
            ('j', "1200000", &["1200000", "1200000.0", "1,200,000", "1.200.000", "1.2e6"]),
            ('j', "9007199254740993", &["9007199254740993", "9007199254740993.0"]),
            ('x', "0xff", &["255", "ff", "0xff"]),
            ('b', "1b", &["1", "TRUE", "y"]),
            ('s', "`NA", &["NA"]),
            ('F', "1.5 0n 0w", &["[1.5,null,\"Infinity\"]", "1.5 0n 0w"]),
            ('S', "`a``b", &["[\"a\",null,\"b\"]"]),
        ] {
            for text in spellings {
                assert_eq!(read(letter, &[text], &Options::default()).as_deref(), Ok(expected), "{text}");
            }
        }
    }

    #[test]
    fn nothing_is_rounded_wrapped_or_made_null() {
        for (letter, texts) in [
            ('p', &["2024-02-30", "2024-01-31T24:00", "2024-01-31 09:30 EST", "01/02/24", "45322.5", "9999-01-01"][..]),
            ('p', &["760000000000000000", "20240231143000", "1.70671E+12", "2024-01-31T09:30:00.1234567891", "é:1"]),
            ('d', &["45322", "240131", "2024-01-31 09:30", "09:30"]),
            ('t', &["09:30:00.0001", "09:60", "34200000", "2024-01-31 09:30"]),
            ('f', &["abc", "1,23,4", "1e999", "12 kg", "(5)", "5-", "#DIV/0!", "-", "."]),
            ('i', &["1.5", "2147483648", "1e-1"]),
            ('j', &["9223372036854775808", "1.23457E+11", "1.00000000000000000001"]),
            ('b', &["2", "maybe"]),
            ('c', &["ab"]),
            ('s', &["a\0b"]),
        ] {
            for text in texts {
                let outcome = read(letter, &[text], &Options::default());
                assert!(matches!(outcome, Err(Fault::Type | Fault::Other(_))), "{text}: {outcome:?}");
            }
        }
    }

    #[test]
    fn a_doubt_is_settled_by_another_cell_or_an_option() {
        let untold = Options::default();
        for (letter, shown, text, expected) in [
            ('d', "13/02/2024", "01/02/2024", "2024.02.01"),
            ('d', "02/13/2024", "01/02/2024", "2024.01.02"),
            ('f', "0.5", "1,234", "1234f"),
            ('f', "0,5", "1,234", "1.234"),
            ('j', "1.000.000", "1.000", "1000"),
            ('x', "0a", "10", "0x10"),
            ('x', "7", "10", "0x0a"),
        ] {
            assert!(matches!(read(letter, &[text], &untold), Err(Fault::Doubt(_))), "{text}");
            assert_eq!(read(letter, &[shown, text], &untold).as_deref(), Ok(expected));
        }
        assert!(matches!(read('f', &["0,5", "1.234"], &untold), Err(Fault::Other(_))));
        let told = Options { decimal: Some(Decimal::Comma), epoch: Some(Unit::Ms), ..untold };
        assert_eq!(read('f', &["1.234"], &told).as_deref(), Ok("1234f"));
        assert_eq!(read('p', &["86400000"], &told).as_deref(), Ok("1970.01.02D00:00:00.000000000"));
        assert_eq!(read('t', &["34200000"], &told).as_deref(), Ok("09:30:00.000"));
    }
}

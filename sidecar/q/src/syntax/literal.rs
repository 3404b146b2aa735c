//! Numbers, times and strings as q text spells them.

use tickstack_kdb::{Atom, Kind, Value, Vector};

use crate::kernel::cast::kind_from_letter;
use crate::kernel::temporal::{finer, is_point, is_temporal};
use crate::kernel::tok;
use crate::{Error, Result};

pub(super) fn starts_number(text: &[u8], at: usize) -> bool {
    let rest = &text[at..];
    let rest = rest.strip_prefix(b"-").unwrap_or(rest);
    rest.strip_prefix(b".").unwrap_or(rest).first().is_some_and(u8::is_ascii_digit)
}

/// One number: its text, the kind that its shape implies, and the kind that a letter after it names.
struct Item<'a> {
    text: &'a [u8],
    implied: Kind,
    named: Option<Kind>,
}

fn item(text: &[u8], start: usize) -> (Item<'_>, usize) {
    let byte = |at: usize| text.get(at).copied().unwrap_or(0);
    let run = |mut at: usize, colons: bool| {
        while byte(at).is_ascii_digit()
            || byte(at) == b'.'
            || colons && byte(at) == b':' && byte(at + 1).is_ascii_digit()
        {
            at += 1;
        }
        at
    };
    let digits = start + usize::from(byte(start) == b'-');
    let mut end = run(digits, false);
    let dots = text[digits..end].iter().filter(|&&byte| byte == b'.').count();
    let implied = match (byte(end), byte(end + 1)) {
        (letter @ (b'N' | b'W' | b'n' | b'w'), _) if &text[digits..end] == b"0" => {
            end += 1;
            if letter.is_ascii_uppercase() { Kind::Long } else { Kind::Float }
        }
        (separator @ (b'D' | b'T'), _) if dots == 2 || dots == 0 && separator == b'D' => {
            end = run(end + 1, true);
            if dots == 0 {
                Kind::Timespan
            } else if separator == b'D' {
                Kind::Timestamp
            } else {
                Kind::Datetime
            }
        }
        (b':', b'0'..=b'9') if dots == 0 => {
            end = run(end, true);
            let clock = &text[digits..end];
            match clock.iter().position(|&byte| byte == b'.') {
                Some(dot) if clock.len() - dot > 5 => Kind::Timespan,
                Some(_) => Kind::Time,
                None if clock.iter().filter(|&&byte| byte == b':').count() > 1 => Kind::Second,
                None => Kind::Minute,
            }
        }
        (b'e', next) if next.is_ascii_digit() || matches!(next, b'+' | b'-') && byte(end + 2).is_ascii_digit() => {
            end = run(end + 2, false);
            Kind::Float
        }
        _ => [Kind::Long, Kind::Float, Kind::Date][dots.min(2)],
    };
    let is_suffix = byte(end).is_ascii_lowercase() && !byte(end + 1).is_ascii_alphabetic();
    let named = kind_from_letter(byte(end)).filter(|_| is_suffix);
    (Item { text: &text[start..end], implied, named }, end + usize::from(named.is_some()))
}

fn bytes(kind: Kind, items: Vec<u8>) -> Value {
    if items.len() == 1 { Atom::from_bytes(kind, &items).into() } else { Value::vector(kind, items) }
}

/// An atom, or several with spaces between, which make one vector. Also gives where it ends.
pub(super) fn numbers(text: &[u8], start: usize) -> Result<(Value, usize)> {
    if let Some(rest) = text[start..].strip_prefix(b"0x") {
        let nibbles: Vec<u8> = rest.iter().map_while(|&byte| Some(char::from(byte).to_digit(16)? as u8)).collect();
        let packed = nibbles.rchunks(2).rev().map(|pair| pair.iter().fold(0, |byte, nibble| byte << 4 | nibble));
        return Ok((bytes(Kind::Byte, packed.collect()), start + 2 + nibbles.len()));
    }
    let (first, mut end) = item(text, start);
    if first.named == Some(Kind::Boolean) && first.text.iter().all(|digit| b"01".contains(digit)) {
        return Ok((bytes(Kind::Boolean, first.text.iter().map(|digit| digit - b'0').collect()), end));
    }
    let mut items = vec![first];
    loop {
        let next = end + text[end..].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
        let is_other_token = |rest: &[u8]| rest.starts_with(b"0x") || matches!(rest, [b'0'..=b'2', b':', ..]);
        if next == end || !starts_number(text, next) || is_other_token(&text[next..]) {
            break;
        }
        let (following, after) = item(text, next);
        if following.named == Some(Kind::Boolean) {
            break;
        }
        if items.len() % 1024 == 0 {
            crate::budget::reserve(items.len(), 2 * size_of::<Item>())?;
        }
        items.push(following);
        end = after;
    }
    let widest = |x: Kind, y: Kind| match is_temporal(x) && is_temporal(y) && is_point(x) == is_point(y) {
        true => finer(x, y),
        false => x.max(y),
    };
    let kind = items.iter().rev().find_map(|item| item.named);
    let kind = kind.unwrap_or_else(|| items.iter().map(|item| item.implied).fold(Kind::Long, widest));
    let mut vector = Vector::empty(kind);
    for item in &items {
        let is_special = item.text.last().is_some_and(|last| b"NWnw".contains(last));
        let atom = match kind {
            _ if item.named.is_some_and(|named| named != kind) => None,
            Kind::Boolean | Kind::Byte | Kind::Char | Kind::Symbol => None,
            Kind::Timestamp if item.implied == Kind::Long && !is_special => {
                tok::try_parse(kind, &[b"2000.01.01D", item.text].concat())
            }
            _ => tok::try_parse(kind, item.text),
        };
        vector.push(&atom.ok_or_else(|| Error::unknown(&text[start..end]))?);
    }
    Ok((if items.len() == 1 { vector.get(0).into() } else { vector.into() }, end))
}

/// The string whose opening quote is at `start`, and where it ends.
pub(super) fn string(text: &[u8], start: usize) -> Result<(Value, usize)> {
    let (mut chars, mut at) = (Vec::new(), start + 1);
    loop {
        let (byte, length) = match text[at..] {
            [] => return Err(Error::new("\"", "the string is not closed")),
            [b'"', ..] => return Ok((bytes(Kind::Char, chars), at + 1)),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', escaped @ (b'"' | b'\\' | b'/'), ..] => (escaped, 2),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high & 7) << 6 | (middle & 7) << 3 | low & 7, 4)
            }
            [b'\\', ..] => return Err(Error::new("\\", "no such escape in a string").at(at)),
            [byte, ..] => (byte, 1),
        };
        chars.push(byte);
        at += length;
    }
}

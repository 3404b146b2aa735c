//! Strings and symbols.

use std::ops::Range;

use tickstack_kdb::{Data, Kind, List, Symbols, Value, Vector};

use super::group::Groups;
use super::list::{self, is_atom, items};
use super::num::{self, Items, boolean, booleans, kind_of, longs};
use super::{atomic, cast, math};
use crate::budget::{reserve, spend, tick};
use crate::{Result, display, fail};

/// The text of a string or char.
pub fn text_of(value: &Value) -> Result<&[u8]> {
    match value.as_text() {
        None if list::is_empty_list(value) => Ok(b""),
        text => text.map_or_else(|| fail("type"), Ok),
    }
}

/// A list of strings, kept flat.
pub fn strings(texts: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Value> {
    pieces(Kind::Char, texts)
}

pub(super) fn pieces(kind: Kind, texts: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Value> {
    let (mut bytes, mut bounds) = (tickstack_kdb::Buffer::default(), tickstack_kdb::Buffer::from(vec![0]));
    for text in texts {
        tick()?;
        bytes.extend_from_slice(text.as_ref());
        bounds.push(bytes.len());
    }
    Ok(if bounds.len() == 1 {
        list::empty()
    } else {
        List::from_flat(Vector::new(kind, Data::U8(bytes)), bounds).into()
    })
}

pub fn string(x: &Value) -> Result<Value> {
    atomic::unary(x, &|x| match x {
        Value::Atom(atom) => Ok(Value::string(display::atom_bytes(atom))),
        Value::Vector(vector) => strings(vector.iter().map(|atom| display::atom_bytes(&atom))),
        function => display::line_bytes(function).map(Value::string),
    })
}

/// Applies `change` to each name in a symbol or symbol vector.
pub fn map_names(x: &Value, change: impl Fn(&[u8]) -> Vec<u8>) -> Result<Value> {
    match x {
        Value::Vector(vector) if let Data::Symbols(symbols) = vector.data() => {
            let groups = Groups::of(x)?;
            let changed: Symbols = groups.firsts.iter().map(|&first| change(symbols.get(first as usize))).collect();
            let codes: Vec<u32> = groups.ids.iter().map(|&id| changed.codes()[id as usize]).collect();
            Ok(Vector::from(Symbols::new(codes, changed.domain().clone())).into())
        }
        _ => x.as_symbol().map_or_else(|| fail("type"), |name| Ok(Value::symbol(change(name)))),
    }
}

fn change_case(x: &Value, change: fn(&u8) -> u8) -> Result<Value> {
    atomic::unary(x, &|x| match kind_of(x)? {
        Kind::Char => num::map(x, Kind::Char, |byte: u8| change(&byte)),
        _ => map_names(x, |name| name.iter().map(change).collect()),
    })
}

pub fn lower(x: &Value) -> Result<Value> {
    change_case(x, u8::to_ascii_lowercase)
}

pub fn upper(x: &Value) -> Result<Value> {
    change_case(x, u8::to_ascii_uppercase)
}

pub fn trim(x: &Value, left: bool, right: bool) -> Result<Value> {
    atomic::unary(x, &|x| {
        if is_atom(x) {
            return Ok(x.clone());
        }
        let nulls = math::null(x)?;
        let nulls = Items::<u8>::of(&nulls)?;
        let nulls = nulls.as_slice();
        let start = if left { nulls.iter().take_while(|&&null| null == 1).count() } else { 0 };
        let trailing = if right { nulls[start..].iter().rev().take_while(|&&null| null == 1).count() } else { 0 };
        Ok(list::slice(x, start..nulls.len() - trailing))
    })
}

/// A pattern as `like` and `ss` take it: runs of one-character tests, with stars between them.
struct Pattern(Vec<Vec<Class>>);

/// The set of bytes that one place in a pattern accepts.
#[derive(Clone, Copy)]
struct Class([u64; 4]);

impl Class {
    fn of(accepts: impl Fn(u8) -> bool) -> Class {
        let mut bits = [0; 4];
        (0..=u8::MAX).filter(|&byte| accepts(byte)).for_each(|byte| bits[usize::from(byte / 64)] |= 1 << (byte % 64));
        Class(bits)
    }

    fn only(byte: u8) -> Class {
        let mut bits = [0; 4];
        bits[usize::from(byte / 64)] = 1 << (byte % 64);
        Class(bits)
    }

    /// From what stands between the brackets, such as `^a-z`.
    fn listed(list: &[u8]) -> Class {
        let (negated, list) = list.strip_prefix(b"^").map_or((false, list), |rest| (true, rest));
        let is_range = |at: usize| list[at] == b'-' && at > 0 && at + 1 < list.len();
        let covers = |at: usize, byte| {
            if is_range(at) { (list[at - 1]..=list[at + 1]).contains(&byte) } else { list[at] == byte }
        };
        Class::of(|byte| (0..list.len()).any(|at| covers(at, byte)) != negated)
    }
}

fn starts_with(text: &[u8], run: &[Class]) -> bool {
    text.len() >= run.len()
        && text.iter().zip(run).all(|(byte, class)| class.0[usize::from(byte / 64)] >> (byte % 64) & 1 == 1)
}

fn find_run(text: &[u8], run: &[Class]) -> Result<Option<usize>> {
    for start in 0..(text.len() + 1).saturating_sub(run.len()) {
        spend(run.len())?;
        if starts_with(&text[start..], run) {
            return Ok(Some(start));
        }
    }
    Ok(None)
}

impl Pattern {
    fn parse(mut text: &[u8]) -> Result<Pattern> {
        reserve(text.len(), size_of::<Class>())?;
        let (mut runs, mut run) = (Vec::new(), Vec::new());
        while let Some((&byte, rest)) = text.split_first() {
            text = rest;
            match byte {
                b'*' => runs.push(std::mem::take(&mut run)),
                b'?' => run.push(Class([u64::MAX; 4])),
                b'[' => {
                    // A `]` that comes first is itself.
                    let skipped = 1 + usize::from(text.first() == Some(&b'^'));
                    let Some(end) = text.iter().skip(skipped).position(|&byte| byte == b']') else {
                        return fail("length");
                    };
                    spend(256 * end)?;
                    run.push(Class::listed(&text[..skipped + end]));
                    text = &text[skipped + end + 1..];
                }
                _ => run.push(Class::only(byte)),
            }
        }
        runs.push(run);
        Ok(Pattern(runs))
    }

    fn accepts(&self, text: &[u8]) -> Result<bool> {
        let [first, middle @ .., last] = &self.0[..] else {
            return Ok(text.len() == self.0[0].len() && starts_with(text, &self.0[0]));
        };
        if text.len() < first.len() + last.len()
            || !starts_with(text, first)
            || !starts_with(&text[text.len() - last.len()..], last)
        {
            return Ok(false);
        }
        let mut rest = &text[first.len()..text.len() - last.len()];
        for run in middle {
            let Some(start) = find_run(rest, run)? else { return Ok(false) };
            rest = &rest[start + run.len()..];
        }
        Ok(true)
    }

    fn test(&self, x: &Value) -> Result<Value> {
        match x {
            _ if let Some(text) = x.as_text() => self.accepts(text).map(boolean),
            _ if let Some(name) = x.as_symbol() => self.accepts(name).map(boolean),
            Value::Vector(vector) if let Data::Symbols(symbols) = vector.data() => {
                reserve(symbols.len(), 2)?;
                if symbols.len() < symbols.domain().len() {
                    return symbols.iter().map(|name| self.accepts(name)).collect::<Result<Vec<_>>>().map(booleans);
                }
                let accepted: Vec<bool> =
                    symbols.domain().names().map(|name| self.accepts(name)).collect::<Result<_>>()?;
                Ok(booleans(symbols.codes().iter().map(|&code| accepted[code as usize])))
            }
            Value::List(_) => {
                items(x).map(|text| self.accepts(text_of(&text)?)).collect::<Result<Vec<_>>>().map(booleans)
            }
            _ => cast::inside(x, &|part| self.test(part)),
        }
    }
}

pub fn like(x: &Value, y: &Value) -> Result<Value> {
    let pattern = Pattern::parse(text_of(y)?)?;
    match &pattern.0[..] {
        [_] | [_, _] => pattern.test(x),
        [first, _, last] if first.is_empty() && last.is_empty() => pattern.test(x),
        _ => fail("nyi"),
    }
}

/// Where a pattern without stars matches, with no two matches overlapping.
pub fn matches(text: &[u8], pattern: &Value) -> Result<Vec<Range<usize>>> {
    let pattern = Pattern::parse(text_of(pattern)?)?;
    let [run] = &pattern.0[..] else { return fail("length") };
    if run.is_empty() {
        return fail("length");
    }
    reserve(text.len() / run.len(), size_of::<Range<usize>>())?;
    let (mut found, mut from) = (Vec::new(), 0);
    while let Some(start) = find_run(&text[from..], run)? {
        found.push(from + start..from + start + run.len());
        from += start + run.len();
    }
    Ok(found)
}

pub fn ss(x: &Value, y: &Value) -> Result<Value> {
    Ok(longs(matches(text_of(x)?, y)?.iter().map(|found| found.start as i64).collect()))
}

//! Checks a batch against its table, and brings every form that feeds send to one: serialised columns in the table's
//! order and types. A column that already fits is borrowed, not copied.

use std::borrow::Cow;

use tickstack_kdb::convert::put_converted;
use tickstack_kdb::ipc::{DecodeError, Reader, Shape, put_list_header};
use tickstack_kdb::{Kind, Symbol};

use super::Refusal;
use crate::schema::{SYM, TIME};
use crate::{Column, TableSchema};

/// The most that one call's rows may take once widened and filled in.
pub const MAX_BATCH_BYTES: usize = 512 << 20;

pub(crate) struct Batch<'a> {
    pub rows: usize,
    /// Each column's items, without a header.
    pub columns: Vec<Cow<'a, [u8]>>,
}

impl Batch<'_> {
    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|items| items.len()).sum()
    }
}

/// A value as sent, checked to be whole.
#[derive(Clone, Copy)]
enum Sent<'a> {
    Atom(Kind, &'a [u8]),
    Vector(Kind, usize, &'a [u8]),
    List(usize, &'a [u8]),
    Other(&'static str),
}

impl<'a> Sent<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Sent<'a>, DecodeError> {
        let mut start = *reader;
        let other = match reader.shape()? {
            Shape::Atom(kind) => return Ok(Sent::Atom(kind, reader.items(kind, 1)?)),
            Shape::Vector(kind, _, count) => return Ok(Sent::Vector(kind, count, reader.items(kind, count)?)),
            Shape::List(_, count) => {
                let items = reader.rest();
                (0..count).try_for_each(|_| reader.skip().map(drop))?;
                return Ok(Sent::List(count, &items[..items.len() - reader.rest().len()]));
            }
            Shape::Table(_) => "a table",
            Shape::Dict { .. } => "a dictionary or keyed table",
            Shape::Primitive(101, 0) => "the generic null",
            Shape::Signal => "an error",
            _ => "a function",
        };
        start.skip()?;
        *reader = start;
        Ok(Sent::Other(other))
    }

    fn count(self) -> usize {
        if let Sent::Vector(_, count, _) | Sent::List(count, _) = self { count } else { 1 }
    }

    fn describe(self) -> String {
        match self {
            Sent::Atom(kind, _) => format!("one {}", kind.name()),
            Sent::Vector(Kind::Char, count, _) => format!("a string of {count}"),
            Sent::Vector(kind, count, _) => format!("a list of {count} of type {}", kind.name()),
            Sent::List(count, _) => format!("a general list of {count}"),
            Sent::Other(what) => what.into(),
        }
    }
}

/// Reads the items of a list one by one. An atom stands for a list of itself.
struct Items<'a, 'r> {
    reader: &'r mut Reader<'a>,
    kind: Option<Kind>,
    count: usize,
}

impl<'a, 'r> Items<'a, 'r> {
    #[inline]
    fn open(reader: &'r mut Reader<'a>, table: &TableSchema) -> Result<Items<'a, 'r>, Refusal> {
        let mut start = *reader;
        let (kind, count) = match reader.shape()? {
            Shape::List(_, count) => (None, count),
            Shape::Vector(kind, _, count) => (Some(kind), count),
            Shape::Atom(kind) => (Some(kind), 1),
            _ => return Err(Refusal::Data { table: table.name.clone(), found: Sent::read(&mut start)?.describe() }),
        };
        Ok(Items { reader, kind, count })
    }

    #[inline]
    fn next(&mut self) -> Result<Sent<'a>, DecodeError> {
        match self.kind {
            Some(kind) => Ok(Sent::Atom(kind, self.reader.items(kind, 1)?)),
            None => Sent::read(self.reader),
        }
    }
}

/// How a batch's `time` column is read.
#[derive(Clone, Copy)]
pub(crate) enum Timing {
    /// Rows that have no time get this one, and a time of day is on its date.
    Stamp(i64),
    /// Rows must have a time, and a time of day is on the date of this one.
    Require(i64),
    /// As a reference table has none.
    Absent,
}

impl Timing {
    /// How many leading columns may be left out.
    fn spare(self) -> usize {
        matches!(self, Timing::Stamp(_)).into()
    }
}

/// Whether a router would take a serialised batch for this table.
pub fn check_batch(table: &TableSchema, data: &[u8]) -> Result<(), Refusal> {
    let timing = if table.is_reference() { Timing::Absent } else { Timing::Stamp(0) };
    conform(table, &mut Reader::new(data), timing).map(drop)
}

/// Reads one batch.
pub(crate) fn conform<'a>(table: &TableSchema, data: &mut Reader<'a>, timing: Timing) -> Result<Batch<'a>, Refusal> {
    let mut sent = vec![None; table.columns.len()];
    let mut named = *data;
    if matches!(data.clone().shape()?, Shape::Table(_)) {
        named.shape()?;
    }
    if matches!(named.shape()?, Shape::Dict { .. }) {
        *data = named;
        match_by_name(table, data, timing, &mut sent)?;
    } else {
        match_by_position(table, data, timing, &mut sent)?;
    }

    // One string looks like a column of characters, so a column of atoms tells best whether this is one row.
    let given = || table.columns.iter().zip(&sent).filter_map(|(column, sent)| Some((column, (*sent)?)));
    let (first, lead) = (given().find(|(column, _)| !column.nested).or_else(|| given().next()))
        .expect("neither sym nor a key is ever optional");
    let is_row = matches!(lead, Sent::Atom(..)) || first.nested && matches!(lead, Sent::Vector(_, 1.., _));
    let rows = if is_row { 1 } else { lead.count() };
    check_size(table, rows)?;
    let mut columns = Vec::with_capacity(sent.len());
    for (index, (column, sent)) in table.columns.iter().zip(sent).enumerate() {
        let now = match timing {
            Timing::Stamp(now) | Timing::Require(now) if index == TIME => Some(now),
            _ => None,
        };
        columns.push(match sent {
            Some(Sent::Atom(kind, item)) if kind == column.kind && !column.nested && rows == 1 => item.into(),
            Some(sent @ (Sent::Vector(..) | Sent::List(..))) if !is_row && sent.count() != rows => {
                let (table, column, first) = (table.name.clone(), column.name.clone(), first.name.clone());
                return Err(Refusal::Ragged { table, column, first, expected: rows, found: sent.count() });
            }
            Some(Sent::Vector(kind, _, items)) if kind == column.kind && !column.nested && !is_row => items.into(),
            Some(sent) => rebuild(column, sent, is_row, rows, now).map(Cow::Owned).map_err(|found| {
                let expected = if is_row && matches!(sent, Sent::Vector(..)) && !column.nested {
                    format!("one {column}, as column {} holds one value", first.name)
                } else if is_row {
                    column.to_string()
                } else {
                    format!("{rows} of type {column}")
                };
                Refusal::Type { table: table.name.clone(), column: column.name.clone(), expected, found }
            })?,
            None => fill(column, rows, now).into(),
        });
    }
    Ok(Batch { rows, columns })
}

#[inline]
fn match_by_position<'a>(
    table: &TableSchema,
    data: &mut Reader<'a>,
    timing: Timing,
    sent: &mut [Option<Sent<'a>>],
) -> Result<(), Refusal> {
    let mut items = Items::open(data, table)?;
    let first = (items.count > 0).then(|| items.next()).transpose()?;
    // An empty general list has no type to go by, so there the number of columns decides.
    let is_short = || table.columns.get(items.count).is_some_and(|next| !next.optional);
    let lacks_time = |first| holds_symbols(first) || matches!(first, Sent::List(0, _)) && is_short();
    let start = if first.is_some_and(lacks_time) { timing.spare() } else { 0 };
    let (found, end) = (items.count, start + items.count);
    if end > sent.len() {
        return Err(Refusal::TooWide { table: table.name.clone(), expected: names(table, start), found });
    }
    if let Some(missing) = table.columns[end..].first().filter(|column| !column.optional) {
        // More likely the time was left out, and it is the sym that is wrong.
        if let Some(sent) = first.filter(|&sent| start < timing.spare() && holds_text(sent)) {
            let (column, expected) = (table.names[SYM].clone(), Kind::Symbol.name().into());
            return Err(Refusal::Type { table: table.name.clone(), column, expected, found: sent.describe() });
        }
        let (column, expected) = (missing.name.clone(), names(table, start));
        return Err(Refusal::Missing {
            table: table.name.clone(),
            column,
            expected,
            found: format!("{found} columns"),
        });
    }
    sent[start] = first;
    for slot in &mut sent[start + 1..end] {
        *slot = Some(items.next()?);
    }
    Ok(())
}

/// A batch that starts with symbols has left out the time.
#[inline]
fn holds_symbols(sent: Sent) -> bool {
    match sent {
        Sent::Atom(kind, _) | Sent::Vector(kind, ..) => kind == Kind::Symbol,
        Sent::List(_, items) => Reader::new(items).shape() == Ok(Shape::Atom(Kind::Symbol)),
        Sent::Other(_) => false,
    }
}

fn holds_text(sent: Sent) -> bool {
    match sent {
        Sent::Atom(kind, _) | Sent::Vector(kind, ..) => kind == Kind::Char,
        Sent::List(_, items) => matches!(Reader::new(items).shape(), Ok(Shape::Vector(Kind::Char, ..))),
        Sent::Other(_) => false,
    }
}

/// Reads a dictionary's keys and values.
fn match_by_name<'a>(
    table: &TableSchema,
    data: &mut Reader<'a>,
    timing: Timing,
    sent: &mut [Option<Sent<'a>>],
) -> Result<(), Refusal> {
    let is_keyed = table.is_reference() && matches!(data.clone().shape()?, Shape::Table(_));
    for _ in 0..=usize::from(is_keyed) {
        if is_keyed && !matches!((data.shape()?, data.shape()?), (Shape::Table(_), Shape::Dict { .. })) {
            return Err(Refusal::Data {
                table: table.name.clone(),
                found: "a dictionary whose keys are a table".into(),
            });
        }
        read_named(table, data, sent)?;
    }
    let columns = || table.columns.iter().zip(&*sent);
    let Some((missing, _)) = columns().skip(timing.spare()).find(|(column, sent)| sent.is_none() && !column.optional)
    else {
        return Ok(());
    };
    let found = join(columns().filter(|(_, sent)| sent.is_some()).map(|(column, _)| &column.name));
    Err(Refusal::Missing { table: table.name.clone(), column: missing.name.clone(), expected: names(table, 0), found })
}

fn read_named<'a>(table: &TableSchema, data: &mut Reader<'a>, sent: &mut [Option<Sent<'a>>]) -> Result<(), Refusal> {
    let Sent::Vector(Kind::Symbol, count, keys) = Sent::read(data)? else {
        let found = "a keyed table, or a dictionary whose keys are not symbols".into();
        return Err(Refusal::Data { table: table.name.clone(), found });
    };
    let (mut keys, mut values) = (Reader::new(keys), Items::open(data, table)?);
    if values.count != count {
        return Err(DecodeError::Malformed("dictionary").into());
    }
    for _ in 0..count {
        let name = keys.name()?;
        let problem = match table.names.iter().position(|known| **known == *name) {
            Some(index) if sent[index].replace(values.next()?).is_none() => continue,
            Some(_) => "is given twice",
            None => "is unknown",
        };
        let (column, expected) = (Symbol::new(name), names(table, 0));
        return Err(Refusal::Mismatch { table: table.name.clone(), column, problem, expected });
    }
    Ok(())
}

fn names(table: &TableSchema, from: usize) -> String {
    join(table.names[from..].iter())
}

pub(super) fn join<'a>(names: impl Iterator<Item = &'a Symbol>) -> String {
    names.map(Symbol::to_string).collect::<Vec<_>>().join(", ")
}

/// A few bytes can ask for many filled-in ones, so this is checked before any are made.
#[inline]
fn check_size(table: &TableSchema, rows: usize) -> Result<(), Refusal> {
    const SURELY_SMALL: usize = 1 << 12;
    let width = |column: &Column| if column.nested { 6 } else { column.kind.width().unwrap_or(1) };
    if rows > SURELY_SMALL && rows * table.columns.iter().map(width).sum::<usize>() > MAX_BATCH_BYTES {
        return Err(Refusal::TooLarge { table: table.name.clone(), rows, limit: MAX_BATCH_BYTES });
    }
    Ok(())
}

/// A column that the feed left out.
fn fill(column: &Column, rows: usize, now: Option<i64>) -> Vec<u8> {
    let mut out = Vec::new();
    match now {
        Some(now) => {
            put_converted(&mut out, Kind::Timestamp, column.kind, &now.to_le_bytes(), Some(now));
            if rows != 1 {
                out = out.repeat(rows);
            }
        }
        None => column.put_nulls(&mut out, rows),
    }
    out
}

/// A column that needs converting. The error says what was found instead.
fn rebuild(column: &Column, sent: Sent, is_row: bool, rows: usize, now: Option<i64>) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    let fits = match sent {
        _ if is_row => put_cell(&mut out, column, sent, now),
        Sent::Vector(_, 0, _) => true,
        Sent::Vector(kind, _, items) => !column.nested && put_converted(&mut out, kind, column.kind, items, now),
        // Some clients send a list of one as an atom, above all a string of one character.
        Sent::Atom(..) => rows == 1 && put_cell(&mut out, column, sent, now),
        Sent::List(_, items) => {
            let misfit = (0..).zip(list_items(items)).find(|&(_, cell)| !put_cell(&mut out, column, cell, now));
            return misfit.map_or(Ok(out), |(row, cell)| Err(format!("{} in row {row}", cell.describe())));
        }
        Sent::Other(_) => false,
    };
    if fits { Ok(out) } else { Err(sent.describe()) }
}

fn list_items(items: &[u8]) -> impl Iterator<Item = Sent<'_>> {
    let mut reader = Reader::new(items);
    std::iter::from_fn(move || Sent::read(&mut reader).ok())
}

/// Appends one row's value, or returns false.
fn put_cell(out: &mut Vec<u8>, column: &Column, cell: Sent, now: Option<i64>) -> bool {
    if column.nested {
        put_list_header(out, Some(column.kind), cell.count());
    }
    let mut put = |kind, items| put_converted(out, kind, column.kind, items, now);
    match (cell, column.nested) {
        (Sent::Atom(kind, item), false) | (Sent::Vector(kind, _, item), true) => put(kind, item),
        (Sent::Atom(Kind::Char, item), true) | (Sent::Vector(Kind::Char, 1, item), false) => put(Kind::Char, item),
        (Sent::List(_, items), true) => {
            list_items(items).all(|item| matches!(item, Sent::Atom(kind, item) if put(kind, item)))
        }
        _ => false,
    }
}

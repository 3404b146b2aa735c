//! Lists, dictionaries and tables laid out in rows and columns.

use tickstack_kdb::{Kind, Table, Value};

use super::Size;
use super::atom::atom_bytes;
use super::line::line_within;
use crate::Result;
use crate::budget::{reserve, tick};
use crate::kernel::list::{self, items};
use crate::kernel::table;

type Lines = Vec<Vec<u8>>;

pub(crate) fn console_bytes(value: &Value, size: Size) -> Result<Vec<u8>> {
    let width = size.columns.max(4);
    let rows = size.rows.saturating_sub(3).max(3);
    let head =
        |value: &Value, shown: usize| if value.count() > shown { list::slice(value, 0..shown) } else { value.clone() };
    let (lines, shown) = match value {
        _ if list::is_generic_null(value) => return Ok(Vec::new()),
        Value::Dict(dict) => {
            let has_heading = [dict.keys(), dict.values()].iter().any(|side| side.as_table().is_some());
            let shown = if has_heading { rows - 2 } else { rows };
            let side = |side: &Value| block(&head(side, shown), has_heading, width);
            let keys = padded(side(dict.keys())?)?;
            (
                keys.into_iter()
                    .zip(side(dict.values())?)
                    .map(|(key, value)| [&key[..], b"| ", &value].concat())
                    .collect(),
                shown,
            )
        }
        Value::Table(_) => (block(&head(value, rows - 2), true, width)?, rows - 2),
        Value::List(_) => (general(&head(value, rows), width)?, rows),
        _ => (vec![line_within(value, width)?], usize::MAX),
    };
    let mut text = Vec::new();
    for line in lines.iter().map(Vec::as_slice).chain((value.count() > shown).then_some(&b".."[..])) {
        text.extend_from_slice(if line.len() < width { line } else { &line[..width - 3] });
        text.extend_from_slice(if line.len() < width { b"\n" } else { b"..\n" });
    }
    Ok(text)
}

/// Characters, so that UTF-8 in a symbol does not push its row out of line.
fn length(text: &[u8]) -> usize {
    str::from_utf8(text).map_or(text.len(), |text| text.chars().count())
}

fn padded(mut lines: Lines) -> Result<Lines> {
    let width = lines.iter().map(|line| length(line)).max().unwrap_or(0);
    reserve(lines.len(), width + size_of::<Vec<u8>>())?;
    lines.iter_mut().for_each(|line| line.resize(line.len() + width - length(line), b' '));
    Ok(lines)
}

fn side_by_side(columns: impl Iterator<Item = Result<Lines>>, width: usize) -> Result<Lines> {
    let mut lines: Option<Lines> = None;
    for column in columns {
        let column = padded(column?)?;
        let Some(lines) = &mut lines else {
            lines = Some(column);
            continue;
        };
        let so_far = lines.first().map_or(0, Vec::len);
        if so_far > width.saturating_mul(4) {
            break;
        }
        reserve(lines.len(), so_far)?;
        lines.iter_mut().zip(column).for_each(|(line, cell)| line.extend([b' '].into_iter().chain(cell)));
    }
    Ok(lines.unwrap_or_default())
}

/// A line for each item of a list or row of a table, under two lines of heading if asked.
fn block(list: &Value, has_heading: bool, width: usize) -> Result<Lines> {
    match list {
        Value::Table(rows) => tabulate(rows, width),
        _ if has_heading => tabulate(&table::new([Default::default()], vec![list.clone()])?, width),
        _ => cells(list, width),
    }
}

fn tabulate(rows: &Table, width: usize) -> Result<Lines> {
    let column =
        |(name, column): (&tickstack_kdb::Symbol, &Value)| Ok([vec![name.to_vec()], cells(column, width)?].concat());
    let mut lines = side_by_side(rows.names().iter().zip(rows.columns()).map(column), width)?;
    if let Some(heading) = lines.first() {
        lines.insert(1, vec![b'-'; length(heading)]);
    }
    Ok(lines)
}

fn collect(lines: impl Iterator<Item = Result<Vec<u8>>>) -> Result<Lines> {
    let mut bytes = 0;
    let counted = |line: Result<Vec<u8>>| {
        bytes += line.as_ref().map_or(0, Vec::len) + size_of::<Vec<u8>>();
        reserve(1, bytes).and_then(|()| tick()).and(line)
    };
    lines.map(counted).collect()
}

fn cells(list: &Value, width: usize) -> Result<Lines> {
    match list {
        Value::Vector(vector) => collect(vector.iter().map(|atom| Ok(atom_bytes(&atom)))),
        _ => general(list, width),
    }
}

/// Lists of one length line up as a matrix, unless each already reads as one word.
fn general(list: &Value, width: usize) -> Result<Lines> {
    let Some(first) = list.item(0) else { return Ok(Vec::new()) };
    let is_word = [Kind::Boolean, Kind::Byte, Kind::Char]
        .iter()
        .any(|&kind| items(list).all(|row| row.type_code() == kind as i8));
    if is_word || !items(list).all(|row| row.is_list() && row.count() == first.count()) {
        return collect(items(list).map(|row| line_within(&row, width)));
    }
    if first.count() == 0 {
        return collect(items(list).map(|_| Ok(Vec::new())));
    }
    let cell = |row: Value, index: usize| match &row {
        Value::Vector(vector) => Ok(atom_bytes(&vector.get(index))),
        _ => line_within(&list::item(&row, index), width),
    };
    side_by_side((0..first.count()).map(|index| collect(items(list).map(|row| cell(row, index)))), width)
}

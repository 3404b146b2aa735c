//! Writing a segment: each table's rows, sorted by `sym` and then by arrival, as a partition's are.

use tickstack_kdb::file::Shape;
use tickstack_kdb::{Attribute, Buffer, Data, Kind, Symbol, Symbols, Table, Value};

use super::columns::{BATCH_ROWS, Draft};
use super::paths::{ARRIVAL, MESSAGE};
use super::symbols::SymFile;
use super::{SYM, Summary, TIME, shape_of};
use crate::StoreError;

/// Some of a table's rows, at least one, in the log's order.
pub struct Rows {
    pub name: Symbol,
    pub table: Table,
    pub arrivals: Buffer<i64>,
    /// For each row, how many of the segment's messages come before its own.
    /// Empty for the rows of a change.
    pub messages: Vec<i32>,
}

fn symbols_of(column: &Value) -> Option<&Symbols> {
    if let Data::Symbols(symbols) = column.as_vector()?.data() { Some(symbols) } else { None }
}

pub(super) fn write(draft: &mut Draft, folder: &str, rows: Rows, sym: &mut SymFile) -> Result<Summary, StoreError> {
    let Rows { name, table, arrivals, messages } = rows;
    let order = by_symbol(symbols_of(&table.columns()[SYM]).expect("the second column is sym"), &arrivals);
    let Some(Data::I64(times)) = table.columns()[TIME].as_vector().map(|times| times.data()) else {
        unreachable!("the first column is a timestamp or a timespan")
    };
    let summary = Summary { rows: order.len(), times: range(times), arrivals: range(&arrivals) };

    let folder = format!("{folder}/{name}");
    draft.folder(&folder)?;
    draft.column_list(&folder, table.names())?;
    let hidden = [(ARRIVAL, Value::vector(Kind::Long, arrivals)), (MESSAGE, Value::vector(Kind::Int, messages))];
    let listed = table.names().iter().map(Symbol::to_string).zip(table.columns());
    let hidden = hidden.iter().filter(|(_, column)| column.count() > 0).map(|(name, it)| (name.to_string(), it));
    for (number, (name, column)) in listed.chain(hidden).enumerate() {
        let enumerated = symbols_of(column).map(|symbols| (&symbols.codes()[..], sym.enumerate(symbols)));
        let batch = |rows: &[u32]| {
            let rows = rows.iter().map(|&row| row as usize);
            match (column, &enumerated) {
                (_, Some((codes, positions))) => {
                    Value::vector(Kind::Long, rows.map(|row| positions[codes[row] as usize]).collect::<Vec<_>>())
                }
                (Value::Vector(vector), _) => vector.take(rows).into(),
                (Value::List(list), _) => list.take(rows).into(),
                _ => unreachable!("columns are lists"),
            }
        };
        draft.column(&format!("{folder}/{name}"), stored_as(number, column), order.len(), |append| {
            order.chunks(BATCH_ROWS).try_for_each(|rows| append(&batch(rows)))
        })?;
    }
    Ok(summary)
}

pub(super) fn stored_as(number: usize, column: &Value) -> (Shape, Attribute) {
    (shape_of(column), if number == SYM { Attribute::Parted } else { Attribute::None })
}

fn range(items: &[i64]) -> (i64, i64) {
    items.iter().fold((i64::MAX, i64::MIN), |(least, most), &item| (least.min(item), most.max(item)))
}

/// A counting sort. The log is already in order of arrival unless there are several routers.
fn by_symbol(syms: &Symbols, arrivals: &[i64]) -> Vec<u32> {
    let (codes, domain) = (&syms.codes()[..], syms.domain());
    let mut next = vec![0u32; domain.len()];
    codes.iter().for_each(|&code| next[code as usize] += 1);
    let mut used: Vec<u32> = (0..domain.len() as u32).filter(|&code| next[code as usize] > 0).collect();
    used.sort_unstable_by(|&code, &other| domain.compare(code, other));
    let mut end = 0;
    for &code in &used {
        end += std::mem::replace(&mut next[code as usize], end);
    }
    let mut order = vec![0; codes.len()];
    for (row, &code) in (0..).zip(codes) {
        order[next[code as usize] as usize] = row;
        next[code as usize] += 1;
    }
    if !arrivals.is_sorted() {
        let runs = order.chunk_by_mut(|&row, &next| codes[row as usize] == codes[next as usize]);
        runs.for_each(|run| run.sort_by_key(|&row| arrivals[row as usize]));
    }
    order
}

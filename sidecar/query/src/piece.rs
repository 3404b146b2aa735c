//! Rows on their way from a shard to the gateway.

use tickstack_kdb::{Atom, Buffer, Data, Date, Kind, List, Symbol, Symbols, Table, Value, Vector};
use tickstack_q::budget::reserve;
use tickstack_q::kernel::num::{boolean, longs};
use tickstack_q::kernel::table;
use tickstack_q::{Error, Result};

/// Carries arrival numbers among other columns. None of those can have this name.
pub(crate) const ARRIVAL: &str = "#arrival";

/// Some rows of one date.
#[derive(Clone)]
pub(crate) struct Piece {
    pub date: Date,
    pub rows: Table,
    pub arrivals: Buffer<i64>,
    /// Whether their table orders them by `sym` before arrival. If so they have that column.
    pub is_by_sym: bool,
}

impl Piece {
    pub fn to_value(&self) -> Value {
        Value::list([
            Atom::Date(self.date.0).into(),
            pack(&self.rows),
            Value::vector(Kind::Long, self.arrivals.clone()),
            boolean(self.is_by_sym),
        ])
    }

    pub fn from_value(value: &Value) -> Result<Piece> {
        match (value.item(0), value.item(1), value.item(2).as_ref().and_then(longs_of)) {
            (Some(Value::Atom(Atom::Date(date))), Some(rows), Some(arrivals)) => {
                let rows = unpack(&rows)?;
                let rows = Table::new(rows.names().clone(), rows.columns().iter().map(flat).collect::<Vec<_>>())?;
                let is_by_sym = value.item(3).ok_or_else(malformed)? == boolean(true);
                Ok(Piece { date: Date(date), rows, arrivals: arrivals.clone(), is_by_sym })
            }
            _ => Err(malformed()),
        }
    }

    pub fn len(&self) -> usize {
        self.arrivals.len()
    }

    /// Gives its rows the column [`ARRIVAL`].
    pub fn number(&mut self) -> Result<()> {
        let arrivals = Value::vector(Kind::Long, self.arrivals.clone());
        self.rows = table::with_column(&self.rows, &Symbol::new(ARRIVAL), arrivals)?;
        Ok(())
    }
}

/// A stored column of lists is flat, which is how it keeps its type when no row is left. A short one loses that in a
/// message.
pub(crate) fn flat(column: &Value) -> Value {
    match (column, column.item(0)) {
        (Value::List(list), Some(Value::Vector(first))) if list.as_flat().is_none() => {
            let mut flat = List::flat(first.kind());
            list.iter().for_each(|item| flat.push(item));
            flat.into()
        }
        _ => column.clone(),
    }
}

pub(crate) fn malformed() -> Error {
    Error::new("mismatch", "a shard's answer does not fit this gateway's tables; try again once the stack is ready")
}

pub(crate) fn symbols_of(column: &Value) -> Option<&Symbols> {
    if let Data::Symbols(symbols) = column.as_vector()?.data() { Some(symbols) } else { None }
}

pub(crate) fn longs_of(column: &Value) -> Option<&Buffer<i64>> {
    if let Data::I64(items) = column.as_vector()?.data() { Some(items) } else { None }
}

/// A mounted table may have no `sym`, or one of another type.
pub(crate) fn has_sym(rows: &Table) -> bool {
    rows.column("sym").and_then(symbols_of).is_some()
}

pub(crate) fn sym_of(rows: &Table) -> Result<&Symbols> {
    rows.column("sym").and_then(symbols_of).ok_or_else(malformed)
}

/// Each of a domain's names once, so that a name's position is its code.
pub(crate) fn vocabulary(symbols: &Symbols) -> Value {
    let domain = symbols.domain();
    Vector::from(Symbols::new(Vec::from_iter(0..domain.len() as u32), domain.clone())).into()
}

/// A table as a dictionary of columns. A message spells out every symbol, and its reader must look each one up, so a
/// long column of them goes as its distinct names and a number for each row, or as its runs and their lengths.
pub(crate) fn pack(rows: &Table) -> Value {
    let column = |column: &Value| match symbols_of(column) {
        Some(symbols)
            if symbols.len() > 64
                && let Some(runs) = runs_of(symbols) =>
        {
            in_runs(symbols, &runs)
        }
        Some(symbols) if symbols.len() > symbols.domain().len() / 8 + 64 => numbered(symbols),
        _ => column.clone(),
    };
    Value::list([Value::symbols(rows.names().iter()), Value::list(rows.columns().iter().map(column))])
}

/// The code and length of each run of one symbol. `None` once they prove too short to be worth treating as runs.
pub(crate) fn runs_of(symbols: &Symbols) -> Option<Vec<(u32, usize)>> {
    const LEAST_MEAN_LENGTH: usize = 4;
    const TRIAL_ROWS: usize = 1024;
    let (mut runs, mut rest) = (Vec::new(), &symbols.codes()[..]);
    while let Some(&code) = rest.first() {
        let judged = symbols.len().min(symbols.len() - rest.len() + TRIAL_ROWS);
        (runs.len() <= judged / LEAST_MEAN_LENGTH).then_some(())?;
        let same = 16 * rest.as_chunks().0.iter().take_while(|&&chunk| chunk == [code; 16]).count();
        let len = same + rest[same..].iter().take_while(|&&next| next == code).count();
        runs.push((code, len));
        rest = &rest[len..];
    }
    Some(runs)
}

fn in_runs(symbols: &Symbols, runs: &[(u32, usize)]) -> Value {
    let (codes, lengths): (Vec<u32>, Vec<i64>) = runs.iter().map(|&(code, len)| (code, len as i64)).unzip();
    let parts = [Vector::from(Symbols::new(codes, symbols.domain().clone())).into(), longs(lengths)];
    Value::dict(Value::symbols(["names", "lengths"]), Value::list(parts)).expect("two keys and two values")
}

fn numbered(symbols: &Symbols) -> Value {
    let (mut numbers, mut used) = (vec![-1; symbols.domain().len()], Vec::new());
    let number = |&code: &u32| {
        let number = &mut numbers[code as usize];
        if *number < 0 {
            *number = used.len() as i32;
            used.push(code);
        }
        *number
    };
    let numbers = Value::vector(Kind::Int, symbols.codes().iter().map(number).collect::<Vec<i32>>());
    let names = Vector::from(Symbols::new(used, symbols.domain().clone())).into();
    Value::dict(Value::symbols(["names", "numbers"]), Value::list([names, numbers])).expect("two keys and two values")
}

pub(crate) fn unpack(packed: &Value) -> Result<Table> {
    let (names, columns) = packed.item(0).zip(packed.item(1)).ok_or_else(malformed)?;
    Ok(Table::new(table::names(&names)?, columns.items().map(unpack_column).collect::<Result<Vec<_>>>()?)?)
}

fn unpack_column(column: Value) -> Result<Value> {
    let Value::Dict(parts) = &column else { return Ok(column) };
    let (names, numbers) = parts.values().item(0).zip(parts.values().item(1)).ok_or_else(malformed)?;
    let names = symbols_of(&names).ok_or_else(malformed)?;
    let known = &names.codes()[..];
    let codes: Vec<u32> = match numbers.as_vector().map(Vector::data) {
        Some(Data::I32(numbers)) if numbers.iter().fold(true, |all, &at| all & ((at as usize) < known.len())) => {
            numbers.iter().map(|&number| known[number as usize]).collect()
        }
        Some(Data::I64(lengths)) if lengths.len() == known.len() => {
            let count = lengths.iter().try_fold(0u32, |count, &len| count.checked_add(len.try_into().ok()?));
            let count = count.ok_or_else(malformed)? as usize;
            reserve(count, size_of::<u32>())?;
            let mut codes = Vec::with_capacity(count);
            known.iter().zip(lengths.iter()).for_each(|(&code, &len)| codes.resize(codes.len() + len as usize, code));
            codes
        }
        _ => return Err(malformed()),
    };
    Ok(Vector::from(Symbols::new(codes, names.domain().clone())).into())
}

pub(crate) fn date_list(dates: impl IntoIterator<Item = Date>) -> Value {
    Value::vector(Kind::Date, Vec::from_iter(dates.into_iter().map(|date| date.0)))
}

pub(crate) fn dates_in<C: FromIterator<Date>>(list: &Value) -> Result<C> {
    match list.as_vector().map(|dates| (dates.kind(), dates.data())) {
        Some((Kind::Date, Data::I32(dates))) => Ok(dates.iter().copied().map(Date).collect()),
        _ => Err(malformed()),
    }
}

#[cfg(test)]
mod tests {
    use tickstack_kdb::ipc::{decode, encode};

    use super::*;

    #[test]
    fn symbols_come_back_whole_and_long_runs_take_little_room() {
        for run in [1, 3, 4, 15, 16, 17, 33, 1000] {
            let syms = (0..5000).map(|row| ["IBM", "", "A.LONG.NAME"][row / run % 3]);
            let rows = Table::from_columns([("sym", Value::symbols(syms))]).unwrap();
            let sent = encode(&pack(&rows));
            assert_eq!(unpack(&decode(&sent).unwrap()).unwrap(), rows);
            assert!(run < 15 || sent.len() < 5000, "runs of {run} take {} bytes", sent.len());
        }
    }

    #[test]
    fn lengths_that_cannot_be_are_refused() {
        for lengths in [vec![1], vec![1, -1], vec![1 << 31, 1 << 31]] {
            let parts = Value::list([Value::symbols(["A", "B"]), longs(lengths)]);
            let column = Value::dict(Value::symbols(["names", "lengths"]), parts).unwrap();
            assert_eq!(unpack_column(column).unwrap_err().word(), "mismatch");
        }
    }
}

//! Nested columns in the current layout: each row is an offset into a heap of values in the `#` file.

use std::cell::{Cell, OnceCell};
use std::path::Path;

use super::column::{NESTED, PAGE};
use super::enumeration::Enumeration;
use super::{Contents, Fault, FileError, damaged, within};
use crate::ipc::MAX_DEPTH;
use crate::{Kind, List, Symbol, Table, Value, Vector};

/// Opens a value with a whole header. Any other first byte is a type, plus `SHORT_BIAS`.
const LONG_FORM: u8 = 0xfb;
const SHORT_BIAS: u8 = 127;

/// `sym_path` is the column's own sym file, which exists only if it holds symbols.
pub(super) fn read(entries: &[i64], heap_path: &Path, sym_path: &Path) -> Result<List, FileError> {
    if entries.is_empty() {
        return Ok(List::default());
    }
    within(heap_path, || {
        let file = Contents::read(heap_path)?;
        let fuel = Cell::new(entries.len() + file.len());
        let heap = Heap { file, sym_path, symbols: OnceCell::new(), fuel };
        let mut rows = entries.iter().map(|&entry| heap.value(entry, 0)).peekable();
        let mut list = match rows.peek() {
            Some(Ok(Value::Vector(first))) => List::flat(first.kind()),
            _ => List::default(),
        };
        rows.try_for_each(|row| row.map(|row| list.push(row))).map(|()| list)
    })
}

struct Heap<'a> {
    file: Contents,
    sym_path: &'a Path,
    symbols: OnceCell<Enumeration>,
    /// How many more values may be read. Damaged offsets could otherwise multiply a small file without end.
    fuel: Cell<usize>,
}

impl Heap<'_> {
    fn value(&self, entry: i64, depth: usize) -> Result<Value, Fault> {
        let fuel = self.fuel.get().checked_sub(1).filter(|_| depth < MAX_DEPTH);
        self.fuel.set(fuel.ok_or_else(|| damaged("its values refer to each other in a loop"))?);
        // The top byte is not part of the offset.
        let at = PAGE + (entry as usize & (usize::MAX >> 8));
        let (code, count, start, is_short) = match self.file.number(at)? {
            LONG_FORM => (self.file.number(at + 2)?, self.file.number::<u64>(at + 8)? as usize, at + 16, false),
            atom @ ..SHORT_BIAS => {
                let vector = self.vector(SHORT_BIAS - atom, 1, at + 1, true)?;
                return Ok(vector.get(0).into());
            }
            biased => (biased - SHORT_BIAS, self.file.number::<u8>(at + 1)?.into(), at + 2, true),
        };
        let parts = |count| -> Result<Vec<Value>, Fault> {
            self.file.items(start, count)?.iter().map(|&entry| self.value(entry, depth + 1)).collect()
        };
        match code {
            0 | NESTED => Ok(Value::list(parts(count)?)),
            98 => {
                let [names, columns] = &parts(2)?[..] else { unreachable!("two were read") };
                let names: Vec<Symbol> = names.items().filter_map(|name| name.as_symbol().cloned()).collect();
                Ok(Table::new(names, Vec::from_iter(columns.items())).map_err(|_| damaged("a malformed table"))?.into())
            }
            99 => {
                let [keys, values] = &parts(2)?[..] else { unreachable!("two were read") };
                Value::dict(keys.clone(), values.clone()).map_err(|_| damaged("a malformed dictionary"))
            }
            _ => Ok(self.vector(code, count, start, is_short)?.into()),
        }
    }

    fn vector(&self, code: u8, count: usize, start: usize, is_short: bool) -> Result<Vector, Fault> {
        if !matches!(code, 11 | 20) {
            return self.file.vector(Kind::from_code(code).ok_or(Fault::Foreign)?, start, count);
        } else if count == 0 {
            return Ok(Vector::empty(Kind::Symbol));
        }
        let positions: Vec<i64> = if is_short {
            self.file.items::<i32>(start, count)?.iter().map(|&position| position.into()).collect()
        } else {
            self.file.items::<i64>(start, count)?.to_vec()
        };
        let symbols = match self.symbols.get() {
            Some(symbols) => symbols,
            None => Enumeration::read(self.sym_path).map(|read| self.symbols.get_or_init(|| read))?,
        };
        Ok(symbols.resolve(positions.into_iter())?.into())
    }
}

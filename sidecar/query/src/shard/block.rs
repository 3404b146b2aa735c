//! A few thousand rows of a part at a time, so that what an expression makes of them stays in the cache.

use std::cell::OnceCell;
use std::ops::Range;

use tickstack_kdb::{Atom, Kind, Value};
use tickstack_q::kernel::{list, search};
use tickstack_q::sql::call;
use tickstack_q::{Columns, Expression, Result};

use super::Part;
use crate::gather::take;
use crate::piece::{sym_of, vocabulary};

/// The code of each row's symbol, as a column.
const CODES: &str = "#code";

/// Row numbers in a part.
#[derive(Clone)]
pub(super) enum Rows {
    Run(Range<usize>),
    Listed(Vec<u32>),
}

impl Rows {
    pub fn len(&self) -> usize {
        match self {
            Rows::Run(run) => run.len(),
            Rows::Listed(rows) => rows.len(),
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> u32 {
        match self {
            Rows::Run(run) => (run.start + index) as u32,
            Rows::Listed(rows) => rows[index],
        }
    }

    /// Visits each row with its item of `items`.
    #[inline]
    pub fn zip<T>(&self, items: impl IntoIterator<Item = T>, mut visit: impl FnMut(u32, T)) {
        match self {
            Rows::Run(run) => (run.start as u32..run.end as u32).zip(items).for_each(|(row, item)| visit(row, item)),
            Rows::Listed(rows) => rows.iter().zip(items).for_each(|(&row, item)| visit(row, item)),
        }
    }

    /// Those whose flag is 1.
    #[inline]
    pub fn kept(&self, flags: impl IntoIterator<Item = u8>) -> Rows {
        // Writing every row and keeping only some avoids a branch that cannot be predicted.
        let (mut kept, mut count) = (vec![0; self.len()], 0);
        self.zip(flags, |row, flag| {
            kept[count] = row;
            count += usize::from(flag);
        });
        kept.truncate(count);
        if count == self.len() { self.clone() } else { Rows::Listed(kept) }
    }

    pub fn append(&mut self, more: &Rows) {
        match (&mut *self, more) {
            (Rows::Run(run), Rows::Run(more)) if run.end == more.start => run.end = more.end,
            (Rows::Run(run), _) if run.start == run.end => *self = more.clone(),
            _ if more.len() == 0 => {}
            (Rows::Run(run), _) => {
                *self = Rows::Listed((run.start as u32..run.end as u32).collect());
                self.append(more);
            }
            (Rows::Listed(rows), Rows::Run(more)) => rows.extend(more.start as u32..more.end as u32),
            (Rows::Listed(rows), Rows::Listed(more)) => rows.extend_from_slice(more),
        }
    }

    pub fn slice(&self, range: Range<usize>) -> Rows {
        match self {
            Rows::Run(run) => Rows::Run(run.start + range.start..run.start + range.end),
            Rows::Listed(rows) => Rows::Listed(rows[range].to_vec()),
        }
    }

    pub fn of(&self, column: &Value) -> Result<Value> {
        match self {
            Rows::Run(run) => Ok(list::slice(column, run.clone())),
            Rows::Listed(rows) => take(column, rows),
        }
    }
}

impl Default for Rows {
    fn default() -> Rows {
        Rows::Run(0..0)
    }
}

pub(super) struct Block<'a> {
    part: &'a Part,
    pub rows: Rows,
    picked: Vec<OnceCell<Result<Value>>>,
}

impl Block<'_> {
    pub fn new(part: &Part, rows: Rows) -> Block<'_> {
        Block { part, rows, picked: vec![OnceCell::new(); part.rows.names().len()] }
    }

    pub fn get(&self, name: &str) -> Result<Value> {
        self.column(name.as_bytes()).unwrap_or_else(|| Err(tickstack_q::Error::unknown(name.as_bytes())))
    }
}

impl Columns for Block<'_> {
    fn column(&self, name: &[u8]) -> Option<Result<Value>> {
        match self.part.rows.names().iter().position(|known| **known == *name) {
            Some(index) => {
                Some(self.picked[index].get_or_init(|| self.rows.of(&self.part.rows.columns()[index])).clone())
            }
            None if name == b"date" => Some(list::repeat(&Atom::Date(self.part.date.0).into(), self.rows.len())),
            None if name == CODES.as_bytes() => Some(sym_of(&self.part.rows).map(|syms| {
                let (codes, mut picked) = (&syms.codes()[..], vec![0; self.rows.len()]);
                self.rows.zip(&mut picked, |row, code| *code = i64::from(codes[row as usize]));
                Value::vector(Kind::Long, picked)
            })),
            None => None,
        }
    }
}

/// Readies a tree to be evaluated on the blocks of one part.
pub(super) fn prepare(tree: &Value, part: &Part) -> Result<Expression> {
    Expression::from_tree(&by_code(tree, part)?)
}

/// Turns each lookup of `sym` in a dictionary into an index by its code, so that no block searches for names.
fn by_code(tree: &Value, part: &Part) -> Result<Value> {
    match call(tree) {
        Some((dict @ Value::Dict(_), args)) if args == [Value::symbol("sym")] => {
            let values = search::at(&dict, &vocabulary(sym_of(&part.rows)?))?;
            Ok(Value::list([Expression::quote(&values), Value::symbol(CODES)]))
        }
        Some((function, args)) => {
            let args = args.iter().map(|arg| by_code(arg, part)).collect::<Result<Vec<_>>>()?;
            Ok(Value::list([function].into_iter().chain(args)))
        }
        None => Ok(tree.clone()),
    }
}

//! What a gateway asks of a shard, and what comes back.

use std::collections::BTreeSet;

use tickstack_kdb::{Atom, Date, Symbol, Table, Value};
use tickstack_q::kernel::num::{boolean, integer, integers, longs};
use tickstack_q::kernel::table;
use tickstack_q::{Error, Query, Result};

use crate::fold::Fold;
use crate::piece::{Piece, date_list, dates_in, malformed, pack, unpack};

pub(crate) enum Request {
    Dates,
    /// Answered as a scan is, with only its [`Effort`].
    Count(Symbol),
    Scan(Box<Scan>),
}

/// Work on the rows of a table that meet some constraints. Its parse trees name nothing but columns.
#[derive(Clone)]
pub(crate) struct Scan {
    pub table: Symbol,
    /// Earlier dates that the stack has closed are ordered by `sym`. It travels beside the request, since it is known
    /// only once the shards' offsets are.
    pub open: Date,
    /// Each looks at one row at a time, and cannot fail, so they may be applied in any order.
    pub constraints: Vec<Value>,
    /// What any rows in the answer must hold.
    pub columns: Vec<Symbol>,
    pub work: Work,
}

#[derive(Clone)]
pub(crate) enum Work {
    /// A piece for each part.
    Rows,
    /// The same, but only the first so many rows, or if negative the last.
    Limit(i64),
    /// The same, but only the first so many of those with a higher arrival number than `after`.
    Page { count: i64, after: i64 },
    /// The same, but only rows that may be among the `count` with the highest key, or the lowest.
    Top { count: i64, key: Value, highest: bool },
    /// For each share of each part: a table of its groups' keys, a table of states for each fold, and the pieces
    /// that hold each group's first and last row.
    Summary { keys: Vec<Value>, folds: Vec<(Fold, Vec<Value>)>, first: bool, last: bool },
    /// A query that treats each symbol apart: the symbols, then its result if it groups, or else its rows as pieces.
    PerSymbol(Query),
    /// For each part, which of these moments have a row in force there, and the piece that holds those rows.
    AsOf(Table),
    /// An as-of join with these rows on its left, answered as [`Work::PerSymbol`] is. The symbols are those of both sides.
    Join(Box<Join>),
}

#[derive(Clone)]
pub(crate) struct Join {
    /// On the right.
    pub table: Symbol,
    pub constraints: Vec<Value>,
    /// The columns that it gives the result, with no rows.
    pub added: Table,
    /// What to make of the result, in place of sending it. It groups by `sym` alone.
    pub by_symbol: Option<Query>,
    /// Only the rows of both sides are wanted, for another process to join.
    pub is_relay: bool,
}

impl Join {
    pub fn right_side(&self, left: &Scan) -> Scan {
        let columns = [&["time", "sym"].map(Symbol::new), &self.added.names()[..]].concat();
        Scan {
            table: self.table.clone(),
            open: left.open,
            constraints: self.constraints.clone(),
            columns,
            work: Work::Rows,
        }
    }
}

impl Request {
    pub fn to_value(&self) -> Value {
        match self {
            Request::Dates => Value::list([Value::symbol("dates")]),
            Request::Count(table) => Value::list([Value::symbol("count"), Value::symbol(table)]),
            Request::Scan(scan) => {
                let common = [
                    Value::symbol(scan.work.name()),
                    Value::symbol(&scan.table),
                    Value::list(scan.constraints.clone()),
                    Value::symbols(&scan.columns),
                ];
                Value::list(common.into_iter().chain(scan.work.fields()))
            }
        }
    }

    pub fn from_value(value: &Value, open: Date) -> Result<Request> {
        let fields: Vec<Value> = value.items().collect();
        let name = |index: usize| fields.get(index).and_then(Value::as_symbol).ok_or_else(too_new);
        match (&**name(0)?, &fields[1..]) {
            (b"dates", []) => Ok(Request::Dates),
            (b"count", [_]) => Ok(Request::Count(name(1)?.clone())),
            (verb, [_, constraints, columns, rest @ ..]) => Ok(Request::Scan(Box::new(Scan {
                table: name(1)?.clone(),
                open,
                constraints: constraints.items().collect(),
                columns: table::names(columns)?,
                work: Work::new(verb, rest)?,
            }))),
            _ => Err(too_new()),
        }
    }
}

pub(crate) fn too_new() -> Error {
    Error::new("nyi", "a request from a newer gateway")
}

impl Work {
    pub fn name(&self) -> &'static str {
        match self {
            Work::Rows => "rows",
            Work::Limit(_) => "limit",
            Work::Page { .. } => "page",
            Work::Top { .. } => "top",
            Work::Summary { .. } => "summary",
            Work::PerSymbol(_) => "persym",
            Work::AsOf(_) => "asof",
            Work::Join(_) => "join",
        }
    }

    fn fields(&self) -> Vec<Value> {
        match self {
            Work::Rows => Vec::new(),
            Work::Limit(count) => vec![Value::long(*count)],
            Work::Page { count, after } => vec![Value::long(*count), Value::long(*after)],
            Work::Top { count, key, highest } => vec![Value::long(*count), key.clone(), boolean(*highest)],
            Work::Summary { keys, folds, first, last } => {
                let call = |(fold, args): &(Fold, Vec<Value>)| {
                    Value::list([Value::symbol(fold.name())].into_iter().chain(args.clone()))
                };
                vec![Value::list(keys.clone()), Value::list(folds.iter().map(call)), boolean(*first), boolean(*last)]
            }
            Work::PerSymbol(query) => {
                vec![Value::list(query.constraints.clone()), query.by.clone(), query.columns.clone()]
            }
            Work::AsOf(moments) => vec![pack(moments)],
            Work::Join(join) => {
                let Join { table, constraints, added, by_symbol, is_relay } = &**join;
                let common = [Value::symbol(table), Value::list(constraints.clone()), pack(added), boolean(*is_relay)];
                common
                    .into_iter()
                    .chain(by_symbol.iter().flat_map(|query| [query.by.clone(), query.columns.clone()]))
                    .collect()
            }
        }
    }

    fn new(verb: &[u8], fields: &[Value]) -> Result<Work> {
        let flag = |value: &Value| *value == boolean(true);
        Ok(match (verb, fields) {
            (b"rows", []) => Work::Rows,
            (b"limit", [count]) => Work::Limit(integer(count)?),
            (b"page", [count, Value::Atom(Atom::Long(after))]) => Work::Page { count: integer(count)?, after: *after },
            (b"top", [count, key, highest]) => {
                Work::Top { count: integer(count)?, key: key.clone(), highest: flag(highest) }
            }
            (b"summary", [keys, folds, first, last]) => {
                let call =
                    |call: Value| Some((Fold::named(call.item(0)?.as_symbol()?)?, call.items().skip(1).collect()));
                let folds = folds.items().map(call).collect::<Option<_>>().ok_or_else(too_new)?;
                Work::Summary { keys: keys.items().collect(), folds, first: flag(first), last: flag(last) }
            }
            (b"persym", [constraints, by, columns]) => Work::PerSymbol(Query {
                constraints: constraints.items().collect(),
                by: by.clone(),
                columns: columns.clone(),
                ..Query::default()
            }),
            (b"asof", [moments]) => Work::AsOf(unpack(moments)?),
            (b"join", [table, constraints, added, is_relay, query @ ..]) => Work::Join(Box::new(Join {
                table: table.as_symbol().ok_or_else(too_new)?.clone(),
                constraints: constraints.items().collect(),
                added: unpack(added)?,
                by_symbol: query.first_chunk().cloned().map(|[by, columns]| Query { by, columns, ..Query::default() }),
                is_relay: flag(is_relay),
            })),
            _ => return Err(too_new()),
        })
    }
}

/// How much a scan had, and how much of that it could not rule out unseen.
#[derive(Clone, Default)]
pub(crate) struct Effort {
    pub parts: usize,
    pub parts_read: usize,
    pub rows: usize,
    pub rows_read: usize,
    /// Of the dates that it looked at, those that a shard has rows of or has replaced. No mount may add to them.
    pub held: BTreeSet<Date>,
}

impl Effort {
    /// `counts` are in the order of its fields.
    pub fn add(&mut self, counts: impl IntoIterator<Item = usize>) {
        let totals = [&mut self.parts, &mut self.parts_read, &mut self.rows, &mut self.rows_read];
        totals.into_iter().zip(counts).for_each(|(total, count)| *total += count);
    }
}

/// One unit of the answer to a scan. [`Work`] says what it holds.
#[derive(Default)]
pub(crate) struct Item {
    pub tables: Vec<Table>,
    pub pieces: Vec<Piece>,
}

pub(crate) fn pieces_of(items: Vec<Item>) -> Vec<Piece> {
    items.into_iter().flat_map(|item| item.pieces).collect()
}

#[derive(Default)]
pub(crate) struct Answer {
    pub effort: Effort,
    pub items: Vec<Item>,
}

impl Answer {
    pub fn to_value(&self) -> Value {
        let Effort { parts, parts_read, rows, rows_read, ref held } = self.effort;
        let effort = longs([parts, parts_read, rows, rows_read].map(|count| count as i64).into());
        let item = |item: &Item| {
            Value::list([
                Value::list(item.tables.iter().map(pack)),
                Value::list(item.pieces.iter().map(Piece::to_value)),
            ])
        };
        Value::list([effort, date_list(held.iter().copied())].into_iter().chain(self.items.iter().map(item)))
    }

    /// Takes in one shard's answer.
    pub fn add(&mut self, answer: &Value) -> Result<()> {
        let (counts, dates) = answer.item(0).zip(answer.item(1)).ok_or_else(malformed)?;
        self.effort.held.append(&mut dates_in(&dates)?);
        self.effort.add(integers(&counts)?.as_slice().iter().map(|&count| count as usize));
        for item in answer.items().skip(2) {
            let (tables, pieces) = item.item(0).zip(item.item(1)).ok_or_else(malformed)?;
            self.items.push(Item {
                tables: tables.items().map(|table| unpack(&table)).collect::<Result<_>>()?,
                pieces: pieces.items().map(|piece| Piece::from_value(&piece)).collect::<Result<_>>()?,
            });
        }
        Ok(())
    }
}

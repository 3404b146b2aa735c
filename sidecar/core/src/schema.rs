//! The manifest's tables in kdb+'s terms.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use tickstack_kdb::ipc::{Reader, Shape, put_list_header};
use tickstack_kdb::{Atom, Attribute, Kind, List, Symbol, Table, Value, Vector};
use tickstack_store::archive::Layout;

pub(crate) const TIME: usize = 0;
pub(crate) const SYM: usize = 1;

#[derive(Clone, Debug)]
pub struct Column {
    pub name: Symbol,
    pub kind: Kind,
    /// Each row holds a vector of `kind`.
    pub nested: bool,
    pub optional: bool,
}

impl Column {
    pub fn empty(&self) -> Value {
        if self.nested { List::flat(self.kind).into() } else { Vector::empty(self.kind).into() }
    }

    /// `values` must have begun as [`Column::empty`].
    pub fn append_nulls(&self, values: &mut Value, rows: usize) {
        crate::day_rows::append_nulls(values, self, rows);
    }

    /// Opens this column, serialised.
    #[inline]
    pub(crate) fn put_header(&self, out: &mut Vec<u8>, rows: usize) {
        put_list_header(out, (!self.nested).then_some(self.kind), rows);
    }

    /// Whether `serialised` opens as this column would with so many rows.
    #[inline]
    pub(crate) fn opens(&self, serialised: &[u8], rows: usize) -> bool {
        match Reader::new(serialised).shape() {
            Ok(Shape::Vector(kind, _, count)) => !self.nested && (kind, count) == (self.kind, rows),
            Ok(Shape::List(_, count)) => self.nested && count == rows,
            _ => false,
        }
    }

    /// Appends `rows` serialised nulls, without a header.
    pub(crate) fn put_nulls(&self, out: &mut Vec<u8>, rows: usize) {
        let mut null = Vec::new();
        match self.kind {
            kind if self.nested => put_list_header(&mut null, Some(kind), 0),
            Kind::Symbol => null.push(0),
            kind => null.extend_from_slice(Atom::null(kind).bytes()),
        }
        out.extend_from_slice(&null.repeat(rows));
    }

    /// This column for rows that were logged before it was added, serialised.
    pub(crate) fn put_missing(&self, out: &mut Vec<u8>, rows: usize) {
        self.put_header(out, rows);
        self.put_nulls(out, rows);
    }
}

/// The type as a manifest spells it.
impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, self.nested) {
            (Kind::Char, true) => f.write_str("string"),
            (kind, nested) => write!(f, "{}{}", kind.name(), if nested { "s" } else { "" }),
        }
    }
}

#[derive(Clone, Debug)]
pub struct TableSchema {
    pub name: Symbol,
    pub columns: Vec<Column>,
    /// The names of `columns`.
    pub names: Arc<[Symbol]>,
    /// Whether its rows outlast their date.
    pub persist: bool,
    /// For a reference table, the numbers of its key columns. Otherwise it starts with `time` and `sym`.
    pub keys: Vec<usize>,
}

impl TableSchema {
    pub fn is_reference(&self) -> bool {
        !self.keys.is_empty()
    }

    /// The column that subscribers choose rows by.
    pub(crate) fn sym(&self) -> Option<usize> {
        self.columns.iter().position(|it| *it.name == *b"sym" && it.kind == Kind::Symbol && !it.nested)
    }

    /// As a tickerplant gives it to a subscriber, with `g#` on `sym`.
    pub fn empty(&self) -> Table {
        let mut columns: Vec<Value> = self.columns.iter().map(Column::empty).collect();
        if !self.is_reference() {
            columns[SYM] = Vector::empty(Kind::Symbol).with_attribute(Attribute::Grouped).into();
        }
        Table::new(self.names.clone(), columns).expect("empty columns have one length")
    }
}

/// Tables are numbered in the manifest's order.
#[derive(Debug)]
pub struct Schema {
    tables: Vec<TableSchema>,
    numbers: HashMap<Symbol, usize>,
    layouts: Arc<[Layout]>,
}

impl Schema {
    pub fn new(tables: &[tickstack_spec::Table]) -> Schema {
        let column = |column: &tickstack_spec::Column| Column {
            name: Symbol::new(&column.name),
            kind: Kind::from_code(column.r#type.code()).expect("a column's type is one of kdb+'s"),
            nested: column.r#type.is_list(),
            optional: column.optional,
        };
        let table = |table: &tickstack_spec::Table| TableSchema {
            name: Symbol::new(&table.name),
            columns: table.columns.iter().map(column).collect(),
            names: table.columns.iter().map(|column| Symbol::new(&column.name)).collect(),
            persist: table.persist,
            keys: table.keys.iter().filter_map(|key| table.columns.iter().position(|it| it.name == *key)).collect(),
        };
        let tables: Vec<TableSchema> = tables.iter().map(table).collect();
        let numbers = tables.iter().enumerate().map(|(number, table)| (table.name.clone(), number)).collect();
        let layout = |table: &TableSchema| Layout {
            name: table.name.clone(),
            empty: table.empty().slice(0..0),
            persist: table.persist,
        };
        Schema { layouts: tables.iter().filter(|table| !table.is_reference()).map(layout).collect(), tables, numbers }
    }

    /// The dated tables, as the archive needs to know them.
    pub fn layouts(&self) -> &Arc<[Layout]> {
        &self.layouts
    }

    pub fn tables(&self) -> &[TableSchema] {
        &self.tables
    }

    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<(usize, &TableSchema)> {
        self.numbers.get(name).map(|&number| (number, &self.tables[number]))
    }
}

//! CSV files as people save them.
//!
//! A file is read twice. [`Csv::check`] goes through all of it, to find any fault and to learn how it writes dates and
//! numbers. Only then does [`Csv::rows`] give its rows.

mod cell;
mod destination;
mod habits;
mod header;
mod input;
mod number;
mod records;
mod row;
mod sheet;
mod time;

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tickstack_core::Column;
use tickstack_kdb::{Table, Value};
use tickstack_q::display::csv::is_label_of_totals;

pub use destination::{Destination, Destinations};
use habits::Habits;
pub use header::DATE;
use header::Header;
pub use input::Input;
use records::{Record, Records, is_line_end};
use row::RowReader;
pub use sheet::{Sheet, SheetRow};

/// The header must end within these.
const HEAD_BYTES: u64 = 256 << 10;
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 1 << 20;
const MAX_SHOWN_CHARS: usize = 200;
const MAX_SHOWN_TABLES: usize = 8;

#[derive(Default, clap::Args)]
#[group(id = "csv")]
pub struct Options {
    /// Leave out a column, as NAME or TABLE.NAME, or with import a table. May be repeated
    #[arg(long, value_name = "NAME")]
    pub skip: Vec<String>,
    /// A CSV file's decimal mark [default: as its numbers show]
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
    /// How to read 01/02/2024 in a CSV file [default: as its dates show]
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// The unit of a CSV file's times that count from 1970 [default: the one that gives a year from 2001 to 2099]
    #[arg(long, value_name = "UNIT")]
    epoch: Option<Unit>,
}

impl Options {
    pub fn skips(&self, table: &str, column: &str) -> bool {
        let is_column = |name: &str| name.eq_ignore_ascii_case(column);
        let of_table = |name: &str| name.split_once('.').is_some_and(|(of, name)| of == table && is_column(name));
        self.skip.iter().any(|name| is_column(name) || of_table(name))
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Decimal {
    Point,
    Comma,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DateOrder {
    Dmy,
    Mdy,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Unit {
    S,
    Ms,
    Us,
    Ns,
}

impl Unit {
    fn nanos(self) -> i64 {
        [1_000_000_000, 1_000_000, 1_000, 1][self as usize]
    }
}

/// What each row must have, besides its required columns. Only a dated table has times.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Nothing,
    /// As a router does.
    ShortSymbols,
    Time,
    TimeAndDate,
}

/// A file whose every row has been found to fit its table.
pub struct Csv<'a> {
    pub input: &'a Input,
    pub table: &'a Destination,
    header: Header,
    reader: RowReader,
}

impl<'a> Csv<'a> {
    /// Without `table`, the file's name or its columns say which it is.
    pub fn check(
        input: &'a Input,
        tables: &'a Destinations,
        table: Option<&str>,
        needs: Needs,
        options: &Options,
    ) -> Result<Csv<'a>> {
        let check = || {
            let given = table.map(|name| tables.require(name)).transpose()?;
            let mut head = Vec::new();
            text(input)?.take(HEAD_BYTES).read_to_end(&mut head)?;
            ensure!(!head.is_empty(), "it is empty");
            let candidates = given.map_or_else(|| tables.iter().collect(), |it| vec![it]);
            let most_known = |names: &[String]| candidates.iter().map(|it| header::known(names, it)).max().unwrap_or(0);
            let Some(header) = Header::find(&head, most_known) else {
                let table = given.map_or("a table", Destination::name);
                let lists = found_and_wanted(&head, &candidates);
                bail!("it is not a tickerplant log, nor CSV with a header that names the columns of {table}{lists}");
            };
            let file = input.path.file_name().unwrap_or_default().to_string_lossy();
            let table = given.map_or_else(|| header.table(&file, tables, options), Ok)?;
            let reader = RowReader::new(table, header.places(table, options)?, needs, Habits::new(options))?;
            Csv { input, table, header, reader }.checked()
        };
        check().with_context(|| input.to_string())
    }

    fn checked(mut self) -> Result<Self> {
        let line = self.header.lines.current();
        // A title alone in its line could pass for a symbol followed by nulls.
        let is_row = |it: &&Record| it.filled() > 1 && self.reader.clone().read(it, &mut Vec::new()).is_ok();
        if let Some(row) = self.header.titles.iter().find(is_row) {
            bail!("line {}: this row comes before the header, which is on line {line}", row.line);
        }
        // A cell in doubt is read again, once the whole file has had its say.
        for _ in 0..2 {
            let (mut rows, mut totals) = (self.rows()?, None);
            loop {
                match rows.advance() {
                    Ok(true) => totals = rows.is_at_totals().then_some(rows.record.line),
                    Ok(false) => break,
                    Err(_) if rows.is_at_totals() => {
                        bail!("line {}: this row looks like totals. Remove it", rows.record.line)
                    }
                    Err(error) => return Err(error),
                }
            }
            if let Some(line) = totals {
                let or_quote = if rows.heeds_quotes() { " or put its first value in quotes" } else { "" };
                bail!("line {line}: the last row looks like totals. Remove it or, if it is data, move it up{or_quote}");
            }
            self.reader = rows.reader;
            if self.reader.doubts.take().is_none_or(|doubts| doubts == 0) {
                break;
            }
        }
        if !self.header.titles.is_empty() {
            let count = self.header.titles.len();
            let titles = format!("{count} line{}", if count == 1 { "" } else { "s" });
            let note = format!("{}: passed over {titles} above the header, which is on line {line}\n", self.input);
            _ = std::io::stderr().write_all(note.as_bytes());
        }
        Ok(self)
    }

    pub fn rows(&self) -> Result<Rows> {
        let (mut text, mut record) = (text(self.input)?, Record::default());
        std::io::copy(&mut text.by_ref().take(self.header.start as u64), &mut std::io::sink())?;
        let mut records = Records::new(text, self.header.separator, self.header.lines);
        records.read(&mut record)?;
        Ok(Rows { records, header: record, record: Record::default(), reader: self.reader.clone(), row: Vec::new() })
    }
}

/// A line for the file's first, and one for each table's columns.
fn found_and_wanted(head: &[u8], tables: &[&Destination]) -> String {
    let first = head.split(|&byte| is_line_end(byte)).find(|line| !line.is_empty()).unwrap_or_default();
    let first = String::from_iter(String::from_utf8_lossy(first).chars().take(MAX_SHOWN_CHARS));
    let wanted = tables.iter().take(MAX_SHOWN_TABLES).map(|table| {
        let names = Vec::from_iter(table.schema.columns.iter().map(|column| column.name.to_string()));
        format!("\n  table {} has {}", table.name(), names.join(", "))
    });
    format!("\n  its first line is {first:?}{}", String::from_iter(wanted))
}

/// A byte-order mark says what the encoding is. With none, the bytes are kept as they are, as q keeps them.
pub fn text(input: &Input) -> Result<Box<dyn Read>> {
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input.read()?)))
}

pub struct Rows {
    records: Records<Box<dyn Read>>,
    header: Record,
    record: Record,
    reader: RowReader,
    row: Vec<Value>,
}

impl Rows {
    /// The next rows: `date` if a dated table's file has it, then the columns that the file has, in the table's order.
    pub fn next_batch(&mut self) -> Result<Option<Table>> {
        let mut columns: Vec<Value> = self.reader.columns.iter().map(Column::empty).collect();
        let (mut rows, mut bytes) = (0, 0);
        while rows < BATCH_ROWS && bytes < BATCH_BYTES && self.advance()? {
            rows += 1;
            bytes += self.record.bytes();
            for (column, cell) in columns.iter_mut().zip(self.row.drain(..)) {
                match (column, cell) {
                    (Value::Vector(column), Value::Atom(cell)) if column.kind() == cell.kind() => column.push(&cell),
                    (Value::List(column), cell) => column.push(cell),
                    _ => bail!("line {}: the file has changed since it was checked", self.record.line),
                }
            }
        }
        let names = self.reader.columns.iter().map(|column| &column.name);
        Ok((rows > 0).then(|| Table::from_columns(names.zip(columns))).transpose()?)
    }

    /// With their label in a column of symbols, a spreadsheet's totals would pass for a row. `SUM` is also a ticker.
    fn is_at_totals(&self) -> bool {
        let record = &self.record;
        record.trimmed().enumerate().find(|(_, field)| !field.is_empty()).is_some_and(|(index, label)| {
            is_label_of_totals(label)
                && (label != b"SUM" || record.filled() < record.width())
                && !(record.is_quoted(index) && self.heeds_quotes())
        })
    }

    /// Quotes mark a label as data, unless the file has them round all text, as its header shows.
    fn heeds_quotes(&self) -> bool {
        !(0..self.header.width()).all(|index| self.header.is_quoted(index) || self.header.field(index).is_empty())
    }

    fn advance(&mut self) -> Result<bool> {
        while self.records.read(&mut self.record)? {
            // Files that were joined end to end repeat the header.
            if !self.record.trimmed().eq(self.header.trimmed()) {
                return self.reader.read(&self.record, &mut self.row).map(|()| true);
            }
        }
        Ok(false)
    }
}

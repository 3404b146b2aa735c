//! One record as a row of its table.

use anyhow::{Result, anyhow, bail, ensure};
use tickstack_core::Column;
use tickstack_core::router::MAX_SYMBOL_BYTES;
use tickstack_kdb::{Atom, Kind, NANOS_PER_DAY, Symbol, Value};

use super::habits::{Fault, Habits};
use super::header::{DATE, Place};
use super::records::{Record, trim};
use super::time::{self, Moment};
use super::{Needs, cell};
use crate::Destination;

const MAX_SHOWN_CHARS: usize = 60;

/// Learns from each row how the file is written.
#[derive(Clone)]
pub struct RowReader {
    /// What each row gives: `date` if the file has it, then its columns in the table's order.
    pub columns: Vec<Column>,
    /// For each of `columns`, its field.
    fields: Vec<usize>,
    places: Vec<Place>,
    /// Which of `columns` is the `time` of a dated table.
    time: Option<usize>,
    /// The line that showed whether times come with dates.
    time_shown_on: Option<u64>,
    /// The first row's line and number of fields.
    first: Option<(u64, usize)>,
    needs_date: bool,
    /// Whether the rows go to a router, which would refuse a long symbol after it had stored earlier batches.
    is_published: bool,
    habits: Habits,
    /// While it is `Some`, a cell in doubt is null and is counted here.
    pub doubts: Option<u64>,
}

impl RowReader {
    pub fn new(table: &Destination, places: Vec<Place>, needs: Needs, habits: Habits) -> Result<RowReader> {
        let date = Column { name: Symbol::new(DATE), kind: Kind::Date, nested: false, optional: false };
        let of_table = table.schema.columns.iter().cloned().enumerate();
        let wanted = [(Place::Date, date)].into_iter().chain(of_table.map(|(index, it)| (Place::Column(index), it)));
        let (fields, columns): (Vec<_>, Vec<_>) =
            wanted.filter_map(|(place, column)| Some((places.iter().position(|&it| it == place)?, column))).unzip();
        let time = fields.iter().position(|&field| places[field] == Place::Column(0) && !table.is_reference());
        let has_enough =
            time.is_some() || table.is_reference() || matches!(needs, Needs::Nothing | Needs::ShortSymbols);
        ensure!(has_enough, "there is no column time, which table {} needs", table.name());
        let needs_date = needs == Needs::TimeAndDate && !places.contains(&Place::Date);
        // An import upserts a reference table's rows.
        let is_published = needs == Needs::ShortSymbols || table.is_reference() && needs != Needs::Nothing;
        let (time_shown_on, first, doubts) = (None, None, Some(0));
        Ok(RowReader { columns, fields, places, time, time_shown_on, first, needs_date, is_published, habits, doubts })
    }

    /// Replaces `row` with a value for each of the columns.
    pub fn read(&mut self, record: &Record, row: &mut Vec<Value>) -> Result<()> {
        self.check_width(record)?;
        self.habits.line = record.line;
        row.clear();
        for index in 0..self.columns.len() {
            let (place, field) = (self.places[self.fields[index]], record.field(self.fields[index]));
            let value = match place {
                _ if self.time == Some(index) => self.read_time(index, trim(field), row.first()).map(Value::Atom),
                Place::Date => cell::value(&self.columns[index], field, &mut self.habits).and_then(require_date),
                _ if self.columns[index].kind == Kind::Symbol => self.read_symbols(index, record),
                _ => cell::value(&self.columns[index], field, &mut self.habits),
            };
            match (value, &mut self.doubts) {
                (Ok(value), _) => row.push(value),
                (Err(Fault::Doubt(_)), Some(doubts)) => {
                    *doubts += 1;
                    row.push(Value::NULL);
                }
                (Err(fault), _) => return Err(explain(fault, record.line, &self.columns[index], field)),
            }
        }
        Ok(())
    }

    fn read_symbols(&mut self, index: usize, record: &Record) -> Result<Value, Fault> {
        if record.may_hold_rows(self.fields[index]) {
            return Err(Fault::Other("runs over several lines, as a stray quote would make it".into()));
        }
        let value = cell::value(&self.columns[index], record.field(self.fields[index]), &mut self.habits)?;
        let bytes = |item: &Value| item.as_symbol().map_or(0, |name| name.len());
        let longest =
            if value.is_list() { value.items().map(|it| bytes(&it)).max().unwrap_or(0) } else { bytes(&value) };
        if self.is_published && longest > MAX_SYMBOL_BYTES {
            return Err(Fault::Other(format!("has a symbol of {longest} bytes, over the limit of {MAX_SYMBOL_BYTES}")));
        }
        Ok(value)
    }

    /// Every row is as wide as the first, because a stray separator could otherwise shift values into an empty field.
    fn check_width(&mut self, record: &Record) -> Result<()> {
        let (line, width) = (record.line, record.width());
        let named = self.places.iter().rposition(|&place| place != Place::Unnamed).map_or(0, |last| last + 1);
        let (first_line, first_width) = *self.first.get_or_insert((line, width));
        let is_unnamed = |index| self.places.get(index).is_none_or(|&place| place == Place::Unnamed);
        match record.trimmed().enumerate().position(|(index, field)| !field.is_empty() && is_unnamed(index)) {
            Some(index) if index < self.places.len() && width == self.places.len() => {
                bail!("line {line}, column {}: it has a value and no name. Name it, or give --skip \"\"", index + 1)
            }
            stray if stray.is_some() || width < named => {
                bail!("line {line}: the header has {named} fields, and this row has {width}")
            }
            _ if width != first_width => {
                bail!("line {line}: line {first_line} has {first_width} fields, and this row has {width}")
            }
            _ => Ok(()),
        }
    }

    /// Gives timestamps or timespans, as the file has them: the router turns either into the table's type.
    fn read_time(&mut self, index: usize, field: &[u8], date: Option<&Value>) -> Result<Atom, Fault> {
        let (text, kind) = (str::from_utf8(field).map_err(|_| Fault::Type)?, self.columns[index].kind);
        let undated = || Fault::Other("has no date: give --date, or add a date column".into());
        if let Some(special) = cell::null_or_infinity(kind, text) {
            return if self.needs_date { Err(undated()) } else { Ok(special) };
        }
        let may_be_span = kind == Kind::Timespan || self.habits.epoch.is_some();
        let (found, moment) = match (time::moment(text, may_be_span, &mut self.habits)?, date) {
            (Moment::Span(_), _) if self.needs_date => return Err(undated()),
            (Moment::Span(nanos), Some(&Value::Atom(Atom::Date(days)))) if kind == Kind::Timestamp => {
                (kind, Moment::At(i128::from(days) * i128::from(NANOS_PER_DAY) + nanos))
            }
            (Moment::Span(_), Some(date)) if *date == Value::NULL => return Ok(Atom::null(kind)),
            (span @ Moment::Span(_), _) => (Kind::Timespan, span),
            (at @ Moment::At(_), _) => (Kind::Timestamp, at),
        };
        let shown_on = *self.time_shown_on.get_or_insert_with(|| {
            self.columns[index].kind = found;
            self.habits.line
        });
        if found != self.columns[index].kind {
            let has = if found == Kind::Timestamp { "has a date" } else { "has no date" };
            return Err(Fault::Other(format!("{has}, unlike the time on line {shown_on}")));
        }
        time::narrow(found, moment)
    }
}

fn require_date(value: Value) -> Result<Value, Fault> {
    let is_real = matches!(value, Value::Atom(Atom::Date(days)) if days.unsigned_abs() < i32::MAX as u32);
    is_real.then_some(value).ok_or(Fault::Type)
}

fn explain(fault: Fault, line: u64, column: &Column, field: &[u8]) -> anyhow::Error {
    let cause = match fault {
        Fault::Type => format!("is not of type {column}"),
        Fault::Other(cause) => cause,
        Fault::Doubt(cause) => cause.into(),
    };
    let shown = String::from_iter(String::from_utf8_lossy(field).chars().take(MAX_SHOWN_CHARS));
    anyhow!("line {line}, column {}: {shown:?} {cause}", column.name)
}

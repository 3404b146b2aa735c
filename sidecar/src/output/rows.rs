//! A table that is printed a batch at a time, with every row and under one header.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use anyhow::Result;
use tickstack_kdb::{Symbol, Table, Value};
use tickstack_q::display::plain::text;
use tickstack_q::display::{self, json};

use super::{Format, csv, printable};

pub struct Rows {
    format: Format,
    /// Those of the last header. A column that is added to a running stack brings a new one.
    names: Arc<[Symbol]>,
    /// They only grow, so that batches line up.
    widths: Vec<usize>,
    least_width: usize,
}

impl Rows {
    pub fn new(format: Format, least_width: usize) -> Self {
        Self { format, names: Arc::default(), widths: Vec::new(), least_width }
    }

    pub fn print(&mut self, batch: &Table) -> Result<()> {
        self.write(BufWriter::new(io::stdout().lock()), batch)
    }

    pub fn write(&mut self, mut out: impl Write, batch: &Table) -> Result<()> {
        let with_header = std::mem::replace(&mut self.names, batch.names().clone()) != self.names;
        match self.format {
            Format::Q => self.write_aligned(&mut out, batch, with_header)?,
            Format::Csv | Format::Spreadsheet => {
                csv::write_table(&mut out, batch, with_header, self.format.on_formula())?
            }
            Format::Json => (0..batch.rows())
                .try_for_each(|row| json::write_row(&mut out, batch, row).and_then(|()| writeln!(out)))?,
        }
        Ok(out.flush()?)
    }

    fn write_aligned(&mut self, out: &mut impl Write, batch: &Table, with_header: bool) -> io::Result<()> {
        let header: Vec<_> = self.names.iter().map(Symbol::to_string).collect();
        let row = |row| batch.columns().iter().filter_map(|column| column.item(row)).map(cell).collect();
        let rows: Vec<Vec<_>> = (0..batch.rows()).map(row).collect();
        self.widths.resize(header.len(), self.least_width);
        for (index, cell) in rows.iter().chain([&header]).flat_map(|cells| cells.iter().enumerate()) {
            self.widths[index] = self.widths[index].max(cell.chars().count());
        }
        if with_header {
            let rule = "-".repeat((self.widths.iter().sum::<usize>() + self.widths.len()).saturating_sub(1));
            writeln!(out, "{}\n{rule}", self.aligned(&header))?;
        }
        rows.iter().try_for_each(|cells| writeln!(out, "{}", self.aligned(cells)))
    }

    fn aligned(&self, cells: &[String]) -> String {
        let padded = |(cell, &width): (&String, &usize)| cell.clone() + &" ".repeat(width + 1 - cell.chars().count());
        cells.iter().zip(&self.widths).map(padded).collect::<String>().trim_end().into()
    }
}

fn cell(value: Value) -> String {
    let shown = match &value {
        Value::Atom(atom) => display::atom(atom),
        _ => value.as_text().map_or_else(|| display::line(&value), text),
    };
    printable(&shown)
}

//! Results, in the forms that `-o` offers.

mod rows;
pub mod visible;

use std::io::{self, BufWriter, Write};
use std::sync::Once;

use anyhow::Result;
use tickstack_kdb::Value;
use tickstack_q::display::{self, Size, csv, json};

pub use json::unkeyed;
pub use rows::Rows;
pub use visible::printable;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Q,
    Csv,
    Json,
    /// CSV in which no cell is a formula
    Spreadsheet,
}

impl Format {
    pub fn print(self, value: &Value) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        match self {
            Format::Q => {
                let text = display::console(&visible::symbols(value), console_size());
                out.write_all(visible::lines(&text).as_bytes())?;
            }
            Format::Csv | Format::Spreadsheet => csv::write(&mut out, value, self.on_formula())?,
            Format::Json => json::write(&mut out, value).and_then(|()| writeln!(out))?,
        }
        Ok(out.flush()?)
    }

    /// Programs need symbols such as `@ES` as they are, so plain CSV only warns.
    fn on_formula(self) -> csv::OnFormula {
        if self == Format::Spreadsheet { csv::disarm } else { |cell| warn_of_formula(cell) }
    }
}

fn warn_of_formula(cell: &str) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        let start = printable(&format!("{cell:.40}"));
        note!("warning: a spreadsheet would run the cell {start} as a formula; for one, use -o spreadsheet");
    });
}

/// As in q, a result is cut to fit a terminal. A pipe or file gets all of it.
fn console_size() -> Size {
    rustix::termios::tcgetwinsize(io::stdout()).map_or(Size::UNLIMITED, |window| Size {
        rows: Size::CONSOLE.rows.max(window.ws_row.into()),
        columns: Size::CONSOLE.columns.max(window.ws_col.into()),
    })
}

/// As in `1 table` or `2 tables`.
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    match count.to_string().as_str() {
        "1" => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

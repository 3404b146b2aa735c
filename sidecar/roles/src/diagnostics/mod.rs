//! What every role says of itself in q, under TorQ's names.

mod api;
mod following;
mod memory;
mod monitor;
mod redact;
pub mod slow;
mod tables;
mod visits;

use std::sync::LazyLock;

pub use api::{Api, documented};
pub use following::Following;
pub use monitor::{LogMessages, Monitor};
pub use redact::{as_text, listed, without_passwords};
pub use tables::Tables;
use tickstack_kdb::{Atom, Symbol, Table, Value, Vector};
use tickstack_q::Result;
use tickstack_q::kernel::cast::kind_from_letter;
pub use visits::{Visit, connected};

static HOST_NAME: LazyLock<Symbol> = LazyLock::new(|| Symbol::new(rustix::system::uname().nodename().to_bytes()));

/// Whether every role has this name from here.
pub fn gives(name: &[u8]) -> bool {
    [api::ENTRIES, api::OF_HOSTS, tables::ENTRIES].into_iter().flatten().any(|entry| entry.name.as_bytes() == name)
}

fn pid() -> Value {
    Atom::Int(std::process::id() as i32).into()
}

/// `columns` has `name:letter` for each cell, with `*` for a list. So a table with no rows has its types.
pub fn table<const N: usize>(columns: &str, rows: impl IntoIterator<Item = [Value; N]>) -> Result<Table> {
    let columns = columns.split(' ').filter_map(|column| column.split_once(':'));
    debug_assert_eq!(columns.clone().count(), N);
    let mut cells = [const { Vec::new() }; N];
    rows.into_iter().for_each(|row| cells.iter_mut().zip(row).for_each(|(column, cell)| column.push(cell)));
    let column = |((name, letter), cells): ((_, &str), Vec<Value>)| match kind_from_letter(letter.as_bytes()[0]) {
        None => (name, Value::list(cells)),
        Some(kind) if cells.is_empty() => (name, Vector::empty(kind).into()),
        Some(_) => (name, Value::from_items(cells)),
    };
    Ok(Table::from_columns(columns.zip(cells).map(column))?)
}

//! Dividing the rows of a change among the shards, so that they keep their source's order.

use foldhash::HashSet;
use tickstack_kdb::ipc::{Reader, put_list_header};
use tickstack_kdb::{Date, Kind, NANOS_PER_DAY, Name, Symbol};
use tickstack_spec::Placement;
use tickstack_store::archive::Content;

use crate::TableSchema;
use crate::cells::Cells;
use crate::router::Refusal;
use crate::router::conform::{Timing, conform};
use crate::schema::SYM;

pub struct Spread {
    table: TableSchema,
    date: Date,
    placement: Placement,
    /// So far. A row's arrival number is its place in the source.
    rows: i64,
    order: Order,
}

/// How the source's symbols lie so far.
#[derive(Default)]
struct Order {
    last: Option<Symbol>,
    earlier: HashSet<Symbol>,
    is_scattered: bool,
    is_unsorted: bool,
}

impl Order {
    fn note(&mut self, sym: &[u8]) {
        if self.is_scattered || self.last.as_deref() == Some(sym) {
            return;
        }
        self.is_scattered = self.earlier.contains(sym);
        if let Some(last) = self.last.replace(Symbol::new(sym)) {
            self.is_unsorted |= *last > *sym;
            self.earlier.insert(last);
        }
    }
}

impl Spread {
    pub fn new(table: TableSchema, date: Date, placement: Placement) -> Spread {
        Spread { table, date, placement, rows: 0, order: Order::default() }
    }

    /// Takes serialised rows in any form that a feed may send. Gives each shard that has any its serialised columns, and
    /// then their arrival numbers.
    pub fn split(&mut self, data: &[u8]) -> Result<Vec<(u32, Vec<u8>)>, Refusal> {
        let noon = i64::from(self.date.0).saturating_mul(NANOS_PER_DAY).saturating_add(NANOS_PER_DAY / 2);
        let batch = conform(&self.table, &mut Reader::new(data), Timing::Require(noon))?;
        let (mut bounds, mut rows) = (Vec::new(), Vec::<Vec<u32>>::new());
        for (row, sym) in (0..).zip(Name::all(&batch.columns[SYM])) {
            self.order.note(sym.text);
            let shard = self.placement.shard_of(sym.text) as usize;
            rows.resize_with(rows.len().max(shard + 1), Vec::new);
            rows[shard].push(row);
        }
        let mut shares: Vec<_> =
            (0..).zip(rows).filter(|(_, rows)| !rows.is_empty()).map(|it| (it, Vec::new())).collect();
        for (column, items) in self.table.columns.iter().zip(&batch.columns) {
            let cells = Cells::new(column, items, &mut bounds);
            for ((_, rows), out) in &mut shares {
                column.put_header(out, rows.len());
                cells.put_rows(out, rows);
            }
        }
        for ((_, rows), out) in &mut shares {
            put_list_header(out, Some(Kind::Long), rows.len());
            out.extend(rows.iter().flat_map(|&row| (self.rows + i64::from(row)).to_le_bytes()));
        }
        self.rows += batch.rows as i64;
        Ok(shares.into_iter().map(|((shard, _), out)| (shard, out)).collect())
    }

    /// Rows that come grouped by symbol, as a kdb+ partition's do, keep their order. Others are sorted as at end of day.
    pub fn content(&self) -> Content {
        Content::Added { is_in_arrival_order: self.order.is_unsorted && !self.order.is_scattered }
    }
}

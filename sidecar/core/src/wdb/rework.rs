//! A closed date as users' hooks rework it, before it is merged.
//!
//! What they give is written beside the segments, which stay as they are. It counts only with the commit that ends the
//! merge, so an attempt that is cut short leaves nothing for the next to apply a second time.

use std::iter::once;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use tickstack_kdb::ipc::{DecodeError, Reader, encode};
use tickstack_kdb::{Buffer, Data, Date, NANOS_PER_DAY, Symbol, Symbols, Table, Value};
use tickstack_spec::MAX_SHARDS;
use tickstack_store::StoreError;
use tickstack_store::archive::{Holdings, Layout, Pieces, Replaced, Writer};

use crate::router::Refusal;
use crate::router::conform::{Timing, conform};
use crate::schema::SYM;
use crate::{Position, TableSchema};

/// The most that a manipulation is given at once.
pub const CHUNK_ROWS: usize = 1 << 18;

pub struct Rework {
    writer: Arc<Writer>,
    date: Date,
    shard: u32,
    outputs: usize,
    pub replaced: Replaced,
}

/// A table's new rows, on their way to the disk.
pub struct Output {
    writer: Arc<Writer>,
    name: Symbol,
    pieces: Pieces,
    numbering: Numbering,
}

/// Some of a table's rows, in order of `sym` and then of arrival.
pub struct Chunk {
    pub rows: Table,
    arrivals: Buffer<i64>,
}

impl Rework {
    pub fn begin(writer: Arc<Writer>, date: Date, shard: u32) -> Result<Rework, StoreError> {
        writer.clear_hook_output()?;
        Ok(Rework { writer, date, shard, outputs: 0, replaced: Replaced::new() })
    }

    /// The date as it would be merged now.
    pub fn holdings(&self) -> Result<Holdings, StoreError> {
        let (date, end) = (self.date, Position::start_of(Date(self.date.0 + 1)));
        Ok(Holdings::segments(self.writer.snapshot()?, date..=date, end).with_replaced(self.replaced.clone()))
    }

    /// All of a table's rows. A symbol's are split only if they overfill a chunk.
    pub fn chunks(
        &self,
        layout: &Layout,
    ) -> Result<impl Iterator<Item = Result<Chunk, StoreError>> + use<>, StoreError> {
        let (holdings, names) = (self.holdings()?, layout.empty.names().clone());
        let partition = holdings.open(self.date, layout)?;
        let view = holdings.whole_view(self.date, &partition)?;
        let spans = packed(view.runs().iter().map(|(_, rows)| rows.clone()), CHUNK_ROWS);
        Ok(spans.into_iter().map(move |span| {
            let read = |number| view.read(number, once(span.clone()));
            let mut columns = (0..=names.len()).map(read).collect::<Result<Vec<_>, _>>()?;
            let Some(Value::Vector(arrivals)) = columns.pop() else { unreachable!("they come last") };
            let Data::I64(arrivals) = arrivals.into_data() else { unreachable!("they are longs") };
            Ok(Chunk { rows: Table::new(names.clone(), columns).expect("they are of one span"), arrivals })
        }))
    }

    pub fn output(&mut self, layout: &Layout) -> Result<Output, StoreError> {
        self.outputs += 1;
        let pieces = self.writer.begin_hook_output(self.outputs, layout.clone())?;
        Ok(Output {
            writer: self.writer.clone(),
            name: layout.name.clone(),
            pieces,
            numbering: Numbering::new(self.shard),
        })
    }

    /// From now on the table has those rows and no others.
    pub fn replace(&mut self, output: Output) -> Result<(), StoreError> {
        self.replaced.insert(output.name, self.writer.open_hook_output(&output.pieces)?);
        Ok(())
    }
}

impl Output {
    /// `rows` are from [`fit`]. `source` is what they were made of, if that is known.
    pub fn add(&mut self, rows: Table, source: Option<&Chunk>) -> Result<(), StoreError> {
        if rows.rows() == 0 {
            return Ok(());
        }
        let source = source.map(|chunk| (syms(&chunk.rows), &chunk.arrivals[..]));
        let arrivals = self.numbering.of(syms(&rows), source);
        self.pieces.add(&self.writer, rows, arrivals.into())
    }
}

/// Brings rows to the table's columns and types, by the rules for a feed's.
pub fn fit(table: &TableSchema, date: Date, rows: &Table) -> Result<Table, Refusal> {
    let noon = i64::from(date.0).saturating_mul(NANOS_PER_DAY).saturating_add(NANOS_PER_DAY / 2);
    let sent = encode(&rows.clone().into());
    let batch = conform(table, &mut Reader::new(&sent), Timing::Require(noon))?;
    let mut columns = Vec::new();
    for (column, items) in table.columns.iter().zip(&batch.columns) {
        let (mut values, mut serialised) = (column.empty(), Vec::new());
        column.put_header(&mut serialised, batch.rows);
        serialised.extend_from_slice(items);
        Reader::new(&serialised).append_to(&mut values)?;
        columns.push(values);
    }
    Table::new(table.names.clone(), columns).map_err(|_| DecodeError::Malformed("rows").into())
}

fn syms(rows: &Table) -> &Symbols {
    let Some(Data::Symbols(syms)) = rows.columns()[SYM].as_vector().map(|column| column.data()) else {
        unreachable!("the second column is sym")
    };
    syms
}

/// Joins neighbouring runs into spans of at most `limit` rows, and splits only those that are longer.
fn packed(runs: impl Iterator<Item = Range<usize>>, limit: usize) -> Vec<Range<usize>> {
    let mut spans: Vec<Range<usize>> = Vec::new();
    for run in runs {
        match spans.last_mut() {
            Some(last) if run.end - last.start <= limit => last.end = run.end,
            _ => spans.extend(run.clone().step_by(limit).map(|start| start..run.end.min(start + limit))),
        }
    }
    spans
}

/// New arrival numbers, which order each symbol's rows as the hook gave them.
///
/// A symbol that moved during the day has rows on two shards, and pages of it need numbers that never tie. So each ends
/// in its shard's number, and stays close to that of the row in the same place of the source.
struct Numbering {
    shard: i64,
    last: HashMap<Symbol, i64>,
}

impl Numbering {
    const STEP: i64 = MAX_SHARDS as i64;

    fn new(shard: u32) -> Numbering {
        Numbering { shard: shard.into(), last: HashMap::default() }
    }

    /// The source's symbols are grouped.
    fn of(&mut self, syms: &Symbols, source: Option<(&Symbols, &[i64])>) -> Vec<i64> {
        let mut unused = HashMap::<&[u8], &[i64]>::default();
        if let Some((given, mut arrivals)) = source {
            for run in given.codes().chunk_by(|code, next| code == next) {
                unused.extend(arrivals.split_off(..run.len()).map(|own| (given.domain().name(run[0]), own)));
            }
        }
        let number = |sym: &[u8]| {
            let near = unused.get_mut(sym).and_then(|own| own.split_off_first()).map_or(0, |&arrival| arrival);
            let near = near - near.rem_euclid(Self::STEP) + self.shard;
            match self.last.get_mut(sym) {
                Some(last) => {
                    *last = near.max(*last + Self::STEP);
                    *last
                }
                None => *self.last.entry(Symbol::new(sym)).or_insert(near),
            }
        };
        syms.iter().map(number).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn symbols(names: &str) -> Symbols {
        names.as_bytes().chunks(1).collect()
    }

    #[test]
    fn a_symbol_is_split_only_if_it_overfills_a_chunk() {
        assert_eq!(packed([0..2, 2..4, 4..6, 6..17, 17..18].into_iter(), 5), [0..4, 4..6, 6..11, 11..16, 16..18]);
    }

    #[test]
    fn numbers_rise_within_a_symbol_stay_near_the_source_and_end_in_the_shard() {
        let (mut numbering, given) = (Numbering::new(3), symbols("aab"));
        let numbers = numbering.of(&symbols("baaacc"), Some((&given, &[640, 6400, 672])));
        assert_eq!(numbers, [643, 643, 6403, 6467, 3, 67]);
        assert_eq!(numbering.of(&symbols("a"), None), [6531]);
    }
}

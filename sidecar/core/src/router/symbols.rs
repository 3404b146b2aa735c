//! The limits on symbols: how long one may be, and how many one column takes on one date.
//!
//! Every symbol stays for good in a sym file, and in its producer's marks, so ids must be stopped before they are logged.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::RandomState;
use tickstack_kdb::ipc::{Reader, Shape};
use tickstack_kdb::{Date, Kind, Name, Symbol};
use tickstack_spec::FeedLimits;

use super::conform::Batch;
use super::{Refusal, Router};
use crate::{Column, Schema};

pub const MAX_SYMBOL_BYTES: usize = 1024;
/// Finding what is stored takes a scan, so it waits until a column has this fraction of the limit.
const FIRST_RECALL: usize = 16;
const MOST_RECENT: usize = 1 << 15;

/// The symbols of each column on the open date.
pub(super) struct Symbols {
    limit: usize,
    date: Date,
    /// By the numbers of table and column.
    seen: Vec<Vec<Seen>>,
    hasher: RandomState,
}

/// Holds keys, not names. Two long names that share one would only let one more symbol in.
#[derive(Default)]
struct Seen {
    today: HashSet<u64>,
    /// Some of those, each in the one slot that it can have, where it is quicker to find.
    recent: Vec<u64>,
    /// These pass even at the limit, so that a flood of ids does not shut out an instrument that has yet to trade.
    before: HashSet<u64>,
    has_refused: bool,
    /// How many it had after it last took in what is stored; the limit, if it had refused a batch by then.
    recalled: usize,
}

/// A symbol column on one date.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SymbolCount {
    pub table: Symbol,
    pub column: Symbol,
    pub date: Date,
    pub distinct: usize,
    /// It is time to [`Router::recall_symbols`], since other routers, and this one's last run, have taken some too.
    pub wants_recall: bool,
    numbers: (usize, usize),
}

impl Default for Symbols {
    fn default() -> Symbols {
        let limit = FeedLimits::default().distinct_symbols as usize;
        Symbols { limit, date: Date(i32::MIN), seen: Vec::new(), hasher: RandomState::default() }
    }
}

impl Symbols {
    /// Counts the symbols of all of a call's batches, or of none.
    pub fn admit(&mut self, schema: &Schema, date: Date, batches: &[(usize, Batch)]) -> Result<(), Refusal> {
        self.advance_to(date);
        let mut added = Vec::new();
        let outcome = batches.iter().try_for_each(|(table, batch)| self.admit_batch(schema, *table, batch, &mut added));
        if outcome.is_err() {
            for (table, column, key) in added {
                let seen = &mut self.seen[table][column];
                seen.today.remove(&key);
                seen.recent.clear();
            }
        }
        outcome
    }

    fn admit_batch(
        &mut self,
        schema: &Schema,
        number: usize,
        batch: &Batch,
        added: &mut Vec<(usize, usize, u64)>,
    ) -> Result<(), Refusal> {
        let (table, limit) = (&schema.tables()[number], self.limit);
        for (index, column) in table.columns.iter().enumerate().filter(|(_, column)| column.kind == Kind::Symbol) {
            let (seen, hasher) = (seen_of(&mut self.seen, (number, index)), &self.hasher);
            let slots = (8 * seen.today.len()).clamp(64, MOST_RECENT).next_power_of_two();
            seen.recent.resize(slots, u64::MAX);
            for_each_run(column, &batch.columns[index], |names| {
                for (key, name) in Name::all(names).map(|name| (key_of(hasher, name), name.text)) {
                    let slot = &mut seen.recent
                        [(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - slots.ilog2())) as usize];
                    if *slot == key {
                        continue;
                    } else if seen.today.contains(&key) {
                        *slot = key;
                        continue;
                    }
                    let (table, column) = (|| table.name.clone(), || column.name.clone());
                    if name.len() > MAX_SYMBOL_BYTES {
                        let (bytes, limit) = (name.len(), MAX_SYMBOL_BYTES);
                        return Err(Refusal::LongSymbol { table: table(), column: column(), bytes, limit });
                    } else if seen.today.len() >= limit && !seen.before.contains(&key) {
                        seen.has_refused = true;
                        let symbol = Symbol::new(name);
                        return Err(Refusal::TooManySymbols { table: table(), column: column(), symbol, limit });
                    }
                    seen.today.insert(key);
                    added.push((number, index, key));
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    #[inline]
    fn advance_to(&mut self, date: Date) {
        if date > self.date {
            self.date = date;
            for seen in self.seen.iter_mut().flatten() {
                let Seen { today, before, .. } = std::mem::take(seen);
                // A weekend forgets nothing.
                seen.before = if today.is_empty() { before } else { today };
            }
        }
    }
}

#[inline]
fn seen_of(all: &mut Vec<Vec<Seen>>, (table, column): (usize, usize)) -> &mut Seen {
    if all.get(table).is_none_or(|columns| columns.len() <= column) {
        all.resize_with(all.len().max(table + 1), Vec::new);
        all[table].resize_with(column + 1, Seen::default);
    }
    &mut all[table][column]
}

/// Calls `each` with runs of names, each name ending in a NUL. `items` has been checked.
#[inline]
fn for_each_run(
    column: &Column,
    items: &[u8],
    mut each: impl FnMut(&[u8]) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    if !column.nested {
        return each(items);
    }
    let mut reader = Reader::new(items);
    while let Ok(Shape::Vector(kind, _, count)) = reader.shape() {
        each(reader.items(kind, count)?)?;
    }
    Ok(())
}

/// A name of under eight bytes, as most are, is its own key.
#[inline]
fn key_of(hasher: &RandomState, name: Name) -> u64 {
    name.short().unwrap_or_else(|| hasher.hash_one(name.text) | 1 << 63)
}

impl Router {
    pub fn set_limits(&mut self, limits: FeedLimits) {
        self.symbols.limit = limits.distinct_symbols as usize;
    }

    /// One for each column that has had symbols.
    pub fn symbol_counts(&mut self) -> Vec<SymbolCount> {
        self.symbols.advance_to(self.date);
        let (Symbols { limit, date, .. }, mut counts) = (&self.symbols, Vec::new());
        for (number, (table, seen)) in self.schema.tables().iter().zip(&self.symbols.seen).enumerate() {
            let columns = table.columns.iter().zip(seen).enumerate();
            for (index, (column, seen)) in columns.filter(|(_, (column, _))| column.kind == Kind::Symbol) {
                let due_at = (2 * seen.recalled).clamp(limit.div_ceil(FIRST_RECALL), *limit);
                let is_due = seen.recalled < *limit && (seen.has_refused || seen.today.len() >= due_at);
                counts.push(SymbolCount {
                    table: table.name.clone(),
                    column: column.name.clone(),
                    date: *date,
                    distinct: seen.today.len(),
                    // A reference table has no dates, and the shards cannot make lists distinct.
                    wants_recall: is_due && !table.is_reference() && !column.nested,
                    numbers: (number, index),
                });
            }
        }
        counts
    }

    /// Takes in some of the symbols that are stored. They count, and from now on pass.
    pub fn recall_symbols<'a>(&mut self, of: &SymbolCount, names: impl Iterator<Item = &'a [u8]>) {
        let Symbols { limit, date, seen, hasher } = &mut self.symbols;
        if of.date == *date {
            let seen = seen_of(seen, of.numbers);
            seen.today.extend(names.map(|name| key_of(hasher, Name::first(name))));
            seen.recalled = seen.today.len().max(if seen.has_refused { *limit } else { 0 });
        }
    }
}

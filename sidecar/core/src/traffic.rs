//! Which tables and symbols are busy, from the rows that an rdb already holds. Nothing is added to a row's path.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use tickstack_kdb::{Data, Symbol, Symbols, Vector};

use crate::day_rows::DayRows;
use crate::schema::SYM;
use crate::{Position, Schema};

/// Beyond this many new rows of a table, its symbols are counted in a sample.
const SAMPLE_ROWS: usize = 8192;
/// Of one count. More than are listed, since a symbol may be busy in some counts and not in others.
const KEPT_SYMBOLS: usize = 64;
const LISTED_SYMBOLS: usize = 16;
const MAX_NAME_BYTES: usize = 256;
const WINDOW_COUNTS: usize = 5;

/// By table.
pub type Counts = BTreeMap<Symbol, Count>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Count {
    pub rows: u64,
    pub symbols: HashMap<Symbol, u64>,
}

impl Count {
    fn add(&mut self, other: &Count) {
        self.rows += other.rows;
        other.symbols.iter().for_each(|(symbol, rows)| *self.symbols.entry(symbol.clone()).or_default() += rows);
    }

    fn of(symbols: &Symbols) -> Count {
        let (codes, mut by_code) = (symbols.codes(), HashMap::<u32, u64>::default());
        let (rows, sampled) = (codes.len(), codes.len().min(SAMPLE_ROWS));
        for step in 0..sampled {
            // Even steps could keep time with a feed that goes round its symbols. Those of the golden ratio cannot.
            let share = (step as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let row = if sampled == rows { step } else { ((u128::from(share) * rows as u128) >> 64) as usize };
            *by_code.entry(codes[row]).or_default() += 1;
        }
        let mut count = Count { rows: rows as u64, ..Count::default() };
        for (code, seen) in highest(by_code, KEPT_SYMBOLS) {
            let name = symbols.domain().name(code);
            *count.symbols.entry(Symbol::new(&name[..name.len().min(MAX_NAME_BYTES)])).or_default() +=
                seen * count.rows / sampled as u64;
        }
        count
    }
}

fn highest<K: Ord>(counts: HashMap<K, u64>, most: usize) -> impl Iterator<Item = (K, u64)> {
    let mut counts = Vec::from_iter(counts.into_iter().map(|(key, count)| (Reverse(count), key)));
    if counts.len() > most {
        counts.select_nth_unstable(most);
        counts.truncate(most);
    }
    counts.sort_unstable();
    counts.into_iter().map(|(Reverse(count), key)| (key, count))
}

#[derive(Default)]
pub(crate) struct Tally {
    counted_to: Option<Position>,
    counts: Counts,
}

impl Tally {
    /// Counts the rows since the last call. That must come before they are shed.
    pub fn count(&mut self, schema: &Schema, days: &[DayRows], end: Option<Position>) {
        let Some(from) = std::mem::replace(&mut self.counted_to, end).filter(|_| end.is_some()) else { return };
        for day in days {
            for (name, held) in &day.tables {
                let new = held.rows_before(day.date, from)..held.arrivals.len();
                let Some((_, table)) = schema.find(name).filter(|_| !new.is_empty()) else { continue };
                let count = match held.columns.get(SYM).and_then(|column| column.as_vector()).map(Vector::data) {
                    Some(Data::Symbols(symbols)) if !table.is_reference() => Count::of(&symbols.slice(new)),
                    _ => Count { rows: new.len() as u64, ..Count::default() },
                };
                self.counts.entry(name.clone()).or_default().add(&count);
            }
        }
    }

    pub fn take(&mut self) -> Counts {
        std::mem::take(&mut self.counts)
    }
}

/// In rows a second.
#[derive(Debug, PartialEq)]
pub struct Rates {
    pub table: Symbol,
    pub rate: f64,
    /// Busiest first.
    pub symbols: Vec<(Symbol, f64)>,
}

/// The last few counts, each with the time that it covers.
#[derive(Default)]
pub struct Window(VecDeque<(Counts, Duration)>);

impl Window {
    pub fn push(&mut self, counts: Counts, elapsed: Duration) {
        if self.0.len() == WINDOW_COUNTS {
            self.0.pop_front();
        }
        self.0.push_back((counts, elapsed));
    }

    pub fn rates(&self) -> Vec<Rates> {
        let (seconds, mut sums) = (self.0.iter().map(|(_, elapsed)| elapsed.as_secs_f64()).sum::<f64>(), Counts::new());
        for (table, count) in self.0.iter().flat_map(|(counts, _)| counts) {
            sums.entry(table.clone()).or_default().add(count);
        }
        let rate = |rows: u64| rows as f64 / seconds;
        let rates = |(table, sum): (Symbol, Count)| Rates {
            table,
            rate: rate(sum.rows),
            symbols: highest(sum.symbols, LISTED_SYMBOLS).map(|(symbol, rows)| (symbol, rate(rows))).collect(),
        };
        sums.into_iter().map(rates).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count<'a>(names: impl IntoIterator<Item = &'a str>) -> Count {
        Count::of(&names.into_iter().collect())
    }

    #[test]
    fn a_sample_is_not_fooled_by_a_feed_that_goes_round_its_symbols() {
        let counted = count(["A", "B", "A", "C"].into_iter().cycle().take(SAMPLE_ROWS * 16));
        assert_eq!(counted.rows, SAMPLE_ROWS as u64 * 16);
        for (symbol, share) in [("A", 0.5), ("B", 0.25), ("C", 0.25)] {
            let found = counted.symbols[symbol.as_bytes()] as f64 / counted.rows as f64;
            assert!((found - share).abs() < 0.02, "{symbol}: {found}");
        }
    }

    #[test]
    fn rates_cover_the_window_and_then_end() {
        let (mut window, trade, second) = (Window::default(), Symbol::new("trade"), Duration::from_secs(1));
        window.push([(trade.clone(), count(["A", "B", "B"]))].into(), second);
        window.push([(trade.clone(), count(["B"]))].into(), second);
        let symbols = vec![(Symbol::new("B"), 1.5), (Symbol::new("A"), 0.5)];
        assert_eq!(window.rates(), [Rates { table: trade, rate: 2.0, symbols }]);
        (0..WINDOW_COUNTS).for_each(|_| window.push(Counts::new(), second));
        assert_eq!(window.rates(), []);
    }
}

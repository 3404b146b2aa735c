//! Numbers the groups of a part's rows, a block at a time.
//!
//! Rows with one number have the same keys. The reverse need not hold, since the gateway groups again by the keys.

use std::sync::Arc;

use foldhash::HashMap;
use tickstack_kdb::{Data, Domain, Value};
use tickstack_q::budget::reserve;
use tickstack_q::kernel::num::{Items, Num};
use tickstack_q::kernel::simd::vectorised;
use tickstack_q::{Evaluator, Expression, Result, fail, with_storage};

use super::Part;
use super::block::{Block, prepare};
use super::time::bar_width;
use crate::fold::Ids;
use crate::piece::symbols_of;
use crate::plan::mentions_only;

const UNSEEN: u32 = u32::MAX;
/// A key of one byte indexes a table while it splits no more groups than this.
const MAX_DENSE_PARENTS: usize = 8192;

pub(super) struct Grouper {
    levels: Vec<Level>,
    symbols: usize,
    /// The last block's groups and their lengths, for as long as its keys come in runs.
    runs: Vec<(u32, usize)>,
    /// After that, the group of each row.
    ids: Vec<u32>,
    /// The first row seen of each group.
    pub firsts: Vec<u32>,
}

/// Splits the groups so far by one more key.
struct Level {
    key: Key,
    count: u32,
    /// Where in the block the groups that it opened start.
    opened: Vec<u32>,
    /// By the group so far and the key, where that is a small number.
    dense: Vec<u32>,
    /// For each group so far, the key of its last row and where that went. Bars seldom change from row to row.
    recent: Vec<(i64, u32)>,
    known: HashMap<(u32, i64), u32>,
}

enum Key {
    Bars(i64),
    /// Whether it is `sym` itself, and the domain in which its symbols, if any, are numbered.
    Computed(Expression, bool, Option<Arc<Domain>>),
}

impl Grouper {
    pub fn new(keys: &[Value], part: &Part) -> Result<Grouper> {
        let (sym, mut keys) =
            (Value::symbol("sym"), Vec::from_iter(keys.iter().filter(|key| !mentions_only(key, "date"))));
        let is_symbols =
            |key: &Value| key.as_symbol().and_then(|name| part.rows.column(name)).and_then(symbols_of).is_some();
        let bars = |key: &Value| part.rows.column("time").and_then(|times| bar_width(key, times));
        // Keys that come in runs go first, and then those that can index a table.
        keys.sort_by_key(|&key| (*key != sym, !is_symbols(key), bars(key).is_none()));
        let level = |tree: &Value| {
            let key = match bars(tree) {
                Some(width) => Key::Bars(width),
                None => Key::Computed(prepare(tree, &part.rows)?, *tree == sym, None),
            };
            let (opened, dense, recent, known) = Default::default();
            Ok(Level { key, count: 0, opened, dense, recent, known })
        };
        let levels = keys.into_iter().map(level).collect::<Result<_>>()?;
        let symbols = part.rows.column("sym").and_then(symbols_of).map_or(0, |syms| syms.domain().len());
        Ok(Grouper { levels, symbols, runs: Vec::new(), ids: Vec::new(), firsts: Vec::new() })
    }

    /// Of the last block. No run spans two of the block's own.
    pub fn ids(&self) -> Ids<'_> {
        if self.runs.is_empty() { Ids::Each(&self.ids) } else { Ids::Runs(&self.runs) }
    }

    pub fn number(&mut self, evaluator: &mut Evaluator, block: &Block) -> Result<()> {
        let (by_symbol, mut parents) = (block.runs(), 1);
        self.runs = by_symbol.iter().map(|&(_, len)| (0, len)).collect();
        let (runs, ids) = (&mut self.runs, &mut self.ids);
        for (depth, level) in self.levels.iter_mut().enumerate() {
            reserve(level.known.len(), 64)?;
            level.recent.resize(parents, (0, UNSEEN));
            level.opened.clear();
            match &mut level.key {
                Key::Computed(_, true, _) if depth == 0 && by_symbol[0].0.is_some() => {
                    let mut position = 0;
                    level.dense.resize(self.symbols, UNSEEN);
                    for ((id, len), (code, _)) in runs.iter_mut().zip(&by_symbol) {
                        *id = level.by_code(code.unwrap_or_default(), position);
                        position += *len;
                    }
                }
                &mut Key::Bars(width) => {
                    let times = block.get(b"time")?;
                    let (times, mut bar) = (Items::<i64>::of(&times)?, Bar { from: 0, length: 0, width });
                    if runs.is_empty() {
                        level.split(ids, times.as_slice().iter().map(|&time| bar.start_of(time)));
                    } else {
                        *runs = vectorised(
                            #[inline(always)]
                            || level.split_runs(runs, times.as_slice(), bar, block.is_sorted),
                        );
                    }
                }
                Key::Computed(expression, _, domain) => {
                    if !runs.is_empty() {
                        ids.clear();
                        runs.drain(..).for_each(|(id, len)| ids.resize(ids.len() + len, id));
                    }
                    let keys = evaluator.evaluate(expression, block)?;
                    let Some(vector) = keys.as_vector() else { return fail("type") };
                    match vector.data() {
                        Data::Symbols(symbols) => {
                            let domain = domain.get_or_insert_with(|| symbols.domain().clone());
                            let mut codes = symbols.codes().clone();
                            if !Arc::ptr_eq(domain, symbols.domain()) {
                                codes = symbols.iter().map(|name| domain.intern(name)).collect();
                            }
                            match (depth, domain.len()) {
                                (0, span) => level.by_codes(ids, &codes, 1, span),
                                _ => level.split(ids, codes.iter().map(|&code| code.into())),
                            }
                        }
                        Data::U8(bytes) if parents <= MAX_DENSE_PARENTS => level.by_codes(ids, bytes, parents, 256),
                        _ => with_storage!(
                            vector.kind(),
                            T => level.split(ids, Items::<T>::of(&keys)?.as_slice().iter().map(|key| key.ordinal())),
                            _ => return fail("type"),
                        ),
                    }
                }
            }
            parents = level.count as usize;
        }
        let known = self.firsts.len();
        match self.levels.last() {
            Some(level) => self.firsts.extend_from_slice(&level.opened),
            None => self.firsts.resize(1, 0),
        }
        block.locate(&mut self.firsts[known..]);
        Ok(())
    }
}

impl Level {
    #[inline]
    fn by_code(&mut self, code: u32, position: usize) -> u32 {
        if self.dense[code as usize] == UNSEEN {
            self.dense[code as usize] = self.open(position);
        }
        self.dense[code as usize]
    }

    fn by_codes<T: Copy + Into<u32>>(&mut self, ids: &mut [u32], codes: &[T], parents: usize, span: usize) {
        self.dense.resize(parents * span, UNSEEN);
        let mut dense = std::mem::take(&mut self.dense);
        for (position, (id, &code)) in ids.iter_mut().zip(codes).enumerate() {
            let slot = &mut dense[*id as usize * span + code.into() as usize];
            if *slot == UNSEEN {
                *slot = self.open(position);
            }
            *id = *slot;
        }
        self.dense = dense;
    }

    #[inline]
    fn split(&mut self, ids: &mut [u32], keys: impl Iterator<Item = i64>) {
        for (position, (id, key)) in ids.iter_mut().zip(keys).enumerate() {
            *id = match self.recent[*id as usize] {
                (recent, group) if recent == key && group != UNSEEN => group,
                _ => self.find(*id, key, position),
            };
        }
    }

    #[inline(always)]
    fn split_runs(&mut self, runs: &[(u32, usize)], times: &[i64], mut bar: Bar, is_sorted: bool) -> Vec<(u32, usize)> {
        let (mut split, mut position) = (Vec::with_capacity(times.len() / 8), 0);
        for &(parent, len) in runs {
            let end = position + len;
            while position < end {
                let (start, rest) = (bar.start_of(times[position]), &times[position..end]);
                let len = match is_sorted && bar.holds(rest[rest.len().min(32) - 1]) {
                    true => rest.partition_point(|&time| bar.holds(time)),
                    false => bar.leading(rest),
                };
                split.push((self.find(parent, start, position), len));
                position += len;
            }
        }
        split
    }

    #[inline(always)]
    fn find(&mut self, parent: u32, key: i64, position: usize) -> u32 {
        let id = self.known.get(&(parent, key)).copied().unwrap_or(self.count);
        if id == self.count {
            self.known.insert((parent, key), id);
            self.open(position);
        }
        self.recent[parent as usize] = (key, id);
        id
    }

    #[cold]
    fn open(&mut self, position: usize) -> u32 {
        self.opened.push(position as u32);
        self.count += 1;
        self.count - 1
    }
}

/// The bar that the last time fell in. Staying in it needs no division.
struct Bar {
    from: i64,
    length: u64,
    width: i64,
}

impl Bar {
    #[inline]
    fn holds(&self, time: i64) -> bool {
        (time.wrapping_sub(self.from) as u64) < self.length
    }

    /// How many of the first `times` it holds.
    #[inline(always)]
    fn leading(&self, times: &[i64]) -> usize {
        // Most runs are short. A long one is worth testing several at a time, with one branch.
        let few = times.iter().take(4).take_while(|&&time| self.holds(time)).count();
        if few < 4 {
            return few;
        }
        let is_held = |chunk: &&[i64; 8]| chunk.iter().fold(true, |all, &time| all & self.holds(time));
        let many = few + 8 * times[few..].as_chunks().0.iter().take_while(is_held).count();
        many + times[many..].iter().take_while(|&&time| self.holds(time)).count()
    }

    /// The start of the bar. Times that would share one with a null or an infinity each stand alone.
    #[inline]
    fn start_of(&mut self, time: i64) -> i64 {
        if !self.holds(time) {
            let from = time.checked_sub(time.rem_euclid(self.width));
            (self.from, self.length) =
                match from.filter(|&from| from > -i64::MAX && from.checked_add(self.width).is_some()) {
                    Some(from) => (from, self.width as u64),
                    None => (time, 1),
                };
        }
        self.from
    }
}

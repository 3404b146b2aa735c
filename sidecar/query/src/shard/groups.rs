//! Numbers the groups of a part's rows, a block at a time.
//!
//! Rows with one number have the same keys. The reverse need not hold, since the gateway groups again by the keys.

use std::sync::Arc;

use foldhash::HashMap;
use tickstack_kdb::{Data, Domain, Value};
use tickstack_q::budget::reserve;
use tickstack_q::kernel::num::{Items, Num};
use tickstack_q::{Evaluator, Expression, Result, fail, with_storage};

use super::Part;
use super::block::{Block, Rows, prepare};
use super::filter::mentions_only;
use super::time::bar_width;
use crate::fold::Ids;
use crate::piece::symbols_of;

const UNSEEN: u32 = u32::MAX;

pub(super) struct Grouper {
    levels: Vec<Level>,
    /// The group of each row of the last block, unless all are in the `same` one.
    ids: Vec<u32>,
    same: Option<u32>,
    /// The first row of all, which stands for the only group if there are no levels.
    first: Vec<u32>,
}

/// Splits the groups so far by one more key.
struct Level {
    key: Key,
    /// The first row of each group.
    firsts: Vec<u32>,
    /// By code, for a first level whose key is a small number.
    dense: Vec<u32>,
    /// For each group so far, the key of its last row and where that went. Bars seldom change from row to row.
    recent: Vec<(i64, u32)>,
    known: HashMap<(u32, i64), u32>,
}

enum Key {
    Bars(i64),
    /// With the domain in which its symbols, if any, are numbered.
    Computed(Expression, Option<Arc<Domain>>),
}

impl Grouper {
    pub fn new(keys: &[Value], part: &Part) -> Result<Grouper> {
        let mut keys: Vec<&Value> = keys.iter().filter(|key| !mentions_only(key, "date")).collect();
        keys.sort_by_key(|key| key.as_symbol().and_then(|name| part.rows.column(name)).and_then(symbols_of).is_none());
        let level = |tree| {
            let key = match part.rows.column("time").and_then(|times| bar_width(tree, times)) {
                Some(width) => Key::Bars(width),
                None => Key::Computed(prepare(tree, part)?, None),
            };
            Ok(Level { key, firsts: Vec::new(), dense: Vec::new(), recent: Vec::new(), known: HashMap::default() })
        };
        let levels = keys.into_iter().map(level).collect::<Result<_>>()?;
        Ok(Grouper { levels, ids: Vec::new(), same: None, first: Vec::new() })
    }

    /// The first row seen of each group.
    pub fn firsts(&self) -> &[u32] {
        self.levels.last().map_or(&self.first, |level| &level.firsts)
    }

    pub fn ids(&self, block: &Block) -> Ids<'_> {
        self.same.map_or(Ids::Each(&self.ids), |id| Ids::Same(id, block.rows.len()))
    }

    pub fn number(&mut self, evaluator: &mut Evaluator, block: &Block) -> Result<()> {
        let (rows, mut parents) = (&block.rows, 1);
        self.first.resize(1, rows.get(0));
        self.ids.resize(rows.len(), 0);
        self.same = Some(0);
        for (depth, level) in self.levels.iter_mut().enumerate() {
            reserve(level.known.len(), 64)?;
            level.recent.resize(parents, (0, UNSEEN));
            let (ids, same) = (&mut self.ids[..], self.same.take());
            match &mut level.key {
                &mut Key::Bars(width) => {
                    let times = block.get("time")?;
                    let times = Items::<i64>::of(&times)?;
                    let (times, mut bar) = (times.as_slice(), Bar { from: 0, length: 0, width });
                    let number = bar.start_of(times[0]);
                    match same {
                        Some(parent) if times.iter().fold(true, |all, &time| all & bar.holds(time)) => {
                            self.same = Some(level.find(parent, number, rows.get(0)));
                        }
                        _ => level.split(ids, same, rows, times.iter().map(|&time| bar.start_of(time))),
                    }
                }
                Key::Computed(expression, domain) => {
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
                                (0, span) => level.by_code(ids, rows, &codes, span),
                                _ => level.split(ids, same, rows, codes.iter().map(|&code| code.into())),
                            }
                        }
                        Data::U8(bytes) if depth == 0 => level.by_code(ids, rows, bytes, 256),
                        _ => with_storage!(
                            vector.kind(),
                            T => level.split(ids, same, rows, Items::<T>::of(&keys)?.as_slice().iter().map(|key| key.ordinal())),
                            _ => return fail("type"),
                        ),
                    }
                }
            }
            parents = level.firsts.len();
        }
        Ok(())
    }
}

impl Level {
    fn by_code<T: Copy + Into<u32>>(&mut self, ids: &mut [u32], rows: &Rows, codes: &[T], span: usize) {
        self.dense.resize(span, UNSEEN);
        let dense = &mut self.dense[..];
        for (index, (id, &code)) in ids.iter_mut().zip(codes).enumerate() {
            let slot = &mut dense[code.into() as usize];
            if *slot == UNSEEN {
                *slot = open(&mut self.firsts, rows, index);
            }
            *id = *slot;
        }
    }

    #[inline]
    fn split(&mut self, ids: &mut [u32], same: Option<u32>, rows: &Rows, keys: impl Iterator<Item = i64>) {
        same.into_iter().for_each(|id| ids.fill(id));
        for (index, (id, key)) in ids.iter_mut().zip(keys).enumerate() {
            *id = match self.recent[*id as usize] {
                (recent, group) if recent == key && group != UNSEEN => group,
                _ => self.find(*id, key, rows.get(index)),
            };
        }
    }

    fn find(&mut self, parent: u32, key: i64, row: u32) -> u32 {
        let id = *self.known.entry((parent, key)).or_insert_with(|| {
            self.firsts.push(row);
            self.firsts.len() as u32 - 1
        });
        self.recent[parent as usize] = (key, id);
        id
    }
}

#[cold]
fn open(firsts: &mut Vec<u32>, rows: &Rows, index: usize) -> u32 {
    firsts.push(rows.get(index));
    firsts.len() as u32 - 1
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

//! The index by symbol: each symbol's row numbers and, while there is room, copies of its items.
//!
//! A symbol's rows are scattered through the log, and picking them out costs a line of cache for each item. So the
//! first query to read a column of a symbol leaves a copy, which later ones extend and read straight through.

use std::any::Any;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock, RwLockReadGuard};

use bytemuck::Pod;
use tickstack_kdb::Symbols;

/// The bytes that copies may yet take, in all the indexes that share it.
#[derive(Clone)]
pub struct Room(Arc<AtomicUsize>);

impl Room {
    pub fn new(bytes: usize) -> Room {
        Room(Arc::new(AtomicUsize::new(bytes)))
    }

    pub fn bytes_left(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

/// Some of one symbol's rows, counted among that symbol's.
#[derive(Clone)]
pub(super) struct Run {
    pub code: u32,
    pub places: Range<usize>,
}

pub(super) struct BySymbol {
    lists: RwLock<Lists>,
    step_rows: usize,
    room: Room,
    taken_bytes: AtomicUsize,
}

#[derive(Default)]
pub(super) struct Lists {
    rows: usize,
    by_code: Vec<List>,
    in_name_order: Vec<u32>,
}

#[derive(Default)]
struct List {
    rows: Vec<u32>,
    /// By column, a `Vec` of the items at some leading `rows`.
    copies: RwLock<Vec<Option<Box<dyn Any + Send + Sync>>>>,
}

impl Lists {
    pub fn rows(&self, run: &Run) -> &[u32] {
        &self.by_code[run.code as usize].rows[run.places.clone()]
    }
}

impl BySymbol {
    pub fn new(step_rows: usize, room: &Room) -> BySymbol {
        BySymbol { lists: RwLock::default(), step_rows, room: room.clone(), taken_bytes: AtomicUsize::new(0) }
    }

    pub fn lists(&self) -> RwLockReadGuard<'_, Lists> {
        self.lists.read().expect("never poisoned")
    }

    /// The runs, in order of name, that make up `rows` of the symbols that are `wanted`.
    pub fn runs(&self, syms: &Symbols, rows: Range<usize>, wanted: Option<&[u8]>) -> Vec<Run> {
        while self.lists().rows < rows.end {
            self.extend(syms);
        }
        let lists = self.lists();
        let codes =
            lists.in_name_order.iter().filter(|&&code| wanted.is_none_or(|flags| flags.get(code as usize) == Some(&1)));
        let run = |&code: &u32| {
            let own = &lists.by_code[code as usize].rows;
            let place = |row: usize| match row {
                0 => 0,
                _ if row >= lists.rows => own.len(),
                _ => own.partition_point(|&own| (own as usize) < row),
            };
            Some(Run { code, places: place(rows.start)..place(rows.end) }).filter(|run| !run.places.is_empty())
        };
        codes.filter_map(run).collect()
    }

    fn extend(&self, syms: &Symbols) {
        let Lists { rows, by_code, in_name_order } = &mut *self.lists.write().expect("never poisoned");
        if by_code.len() < syms.domain().len() {
            in_name_order.extend(by_code.len() as u32..syms.domain().len() as u32);
            in_name_order.sort_by_key(|&code| syms.domain().name(code));
            by_code.resize_with(syms.domain().len(), List::default);
        }
        for &code in syms.codes().iter().skip(*rows).take(self.step_rows) {
            by_code[code as usize].rows.push(*rows as u32);
            *rows += 1;
        }
    }

    /// The items of `source`, which is always the same column for one `column`, at each run in turn.
    pub fn read<T: Pod + Send + Sync>(&self, column: usize, source: &[T], runs: &[Run]) -> Vec<T> {
        let mut items = Vec::with_capacity(runs.iter().map(|run| run.places.len()).sum());
        let mut lists = self.lists();
        for run in runs {
            loop {
                let list = &lists.by_code[run.code as usize];
                let copies = list.copies.read().expect("never poisoned");
                let copy = copies.get(column).and_then(|copy| copy.as_ref()?.downcast_ref::<Vec<T>>());
                if let Some(copied) = copy.and_then(|copy| copy.get(run.places.clone())) {
                    items.extend_from_slice(copied);
                    break;
                }
                drop(copies);
                if !self.copy_more(list, column, source, run.places.end) {
                    items.extend(lists.rows(run).iter().map(|&row| source[row as usize]));
                    break;
                }
                drop(lists);
                lists = self.lists();
            }
        }
        items
    }

    /// Takes a copy one step towards `count` items. False if there is no room.
    fn copy_more<T: Pod + Send + Sync>(&self, list: &List, column: usize, source: &[T], count: usize) -> bool {
        if self.room.bytes_left() == 0 {
            return false;
        }
        let mut copies = list.copies.write().expect("never poisoned");
        if copies.len() <= column {
            copies.resize_with(column + 1, || None);
        }
        let copy = copies[column].get_or_insert_with(|| Box::new(Vec::<T>::new()));
        let copy: &mut Vec<T> = copy.downcast_mut().expect("a column keeps its type");
        if copy.capacity() < count {
            let capacity = list.rows.len() + list.rows.len() / 8;
            let bytes = (capacity - copy.capacity()) * size_of::<T>();
            if self.room.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes)).is_err() {
                return false;
            }
            self.taken_bytes.fetch_add(bytes, Ordering::Relaxed);
            copy.reserve_exact(capacity - copy.len());
        }
        let rows = list.rows[..count].iter().skip(copy.len()).take(self.step_rows);
        copy.extend(rows.map(|&row| source[row as usize]));
        true
    }
}

impl Drop for BySymbol {
    fn drop(&mut self) {
        self.room.0.fetch_add(*self.taken_bytes.get_mut(), Ordering::Relaxed);
    }
}

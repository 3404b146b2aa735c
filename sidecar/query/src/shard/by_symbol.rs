//! The index by symbol: each symbol's row numbers and, while there is room, copies of its items.
//!
//! A symbol's rows are scattered through the log, and picking them out costs a line of cache for each item. So the
//! first query to read a column of a symbol leaves a copy, which later ones extend and read straight through.

use std::any::Any;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard};

use bytemuck::Pod;
use foldhash::HashMap;
use tickstack_kdb::Symbols;
use tickstack_store::archive::Room;

/// Some of one symbol's rows. In memory they are counted among that symbol's, and on disk among the part's.
#[derive(Clone)]
pub(super) struct Run {
    pub code: u32,
    pub places: Range<usize>,
}

pub(super) struct BySymbol {
    lists: RwLock<Lists>,
    /// By column, its [`Copies`].
    columns: Mutex<HashMap<usize, Arc<dyn Any + Send + Sync>>>,
    step_rows: usize,
    room: Room,
    taken_bytes: AtomicUsize,
}

/// For each code, one column's items at that symbol's leading rows.
type Copies<T> = RwLock<Vec<Vec<T>>>;

#[derive(Default)]
pub(super) struct Lists {
    rows: usize,
    by_code: Vec<List>,
    in_name_order: Vec<u32>,
}

#[derive(Default)]
struct List {
    rows: Vec<u32>,
    /// The first and last of `rows`. Most queries that group want only those, and here they cost no trip to memory.
    ends: [u32; 2],
}

impl Lists {
    #[inline]
    pub fn row(&self, run: &Run, offset: usize) -> u32 {
        let List { rows, ends, .. } = &self.by_code[run.code as usize];
        match run.places.start + offset {
            0 => ends[0],
            place if place + 1 == rows.len() => ends[1],
            place => rows[place],
        }
    }

    pub fn rows(&self, run: &Run) -> &[u32] {
        &self.by_code[run.code as usize].rows[run.places.clone()]
    }
}

impl BySymbol {
    pub fn new(step_rows: usize, room: &Room) -> BySymbol {
        let (lists, columns, taken_bytes) = Default::default();
        BySymbol { lists, columns, step_rows, room: room.clone(), taken_bytes }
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
            in_name_order.sort_by(|&code, &other| syms.domain().compare(code, other));
            by_code.resize_with(syms.domain().len(), List::default);
        }
        for &code in syms.codes().iter().skip(*rows).take(self.step_rows) {
            let List { rows: own, ends, .. } = &mut by_code[code as usize];
            *ends = [if own.is_empty() { *rows as u32 } else { ends[0] }, *rows as u32];
            own.push(*rows as u32);
            *rows += 1;
        }
    }

    /// The items of `source`, which is always the same column for one `column`, at each run in turn.
    pub fn read<T: Pod + Send + Sync>(&self, column: usize, source: &[T], runs: &[Run]) -> Vec<T> {
        let empty = || -> Arc<dyn Any + Send + Sync> { Arc::new(Copies::<T>::default()) };
        let copies = self.columns.lock().expect("never poisoned").entry(column).or_insert_with(empty).clone();
        let copies: &Copies<T> = copies.downcast_ref().expect("a column keeps its type");
        let mut items = Vec::with_capacity(runs.iter().map(|run| run.places.len()).sum());
        let mut rest = runs;
        loop {
            rest = &rest[take_copied(&copies.read().expect("never poisoned"), rest, &mut items)..];
            let Some(run) = rest.first() else { return items };
            if !self.copy_more(copies, source, run) {
                items.extend(self.lists().rows(run).iter().map(|&row| source[row as usize]));
                rest = &rest[1..];
            }
        }
    }

    /// Takes a copy one step towards the end of a run. False if there is no room.
    fn copy_more<T: Pod>(&self, copies: &Copies<T>, source: &[T], run: &Run) -> bool {
        let (mut copies, code, count) = (copies.write().expect("never poisoned"), run.code as usize, run.places.end);
        if copies.len() <= code {
            copies.resize_with(code + 1, Vec::new);
        }
        let (copy, list) = (&mut copies[code], &self.lists().by_code[code]);
        if copy.capacity() < count {
            let capacity = list.rows.len() + list.rows.len() / 8;
            let bytes = (capacity - copy.capacity()) * size_of::<T>();
            if !self.room.take(bytes) {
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

/// Adds the items of the leading runs that have been copied, and says how many runs those were.
fn take_copied<T: Pod>(copies: &[Vec<T>], runs: &[Run], items: &mut Vec<T>) -> usize {
    const AHEAD: usize = 16;
    let copied = |run: &Run| copies.get(run.code as usize)?.get(run.places.clone());
    let mut taken = 0;
    for batch in runs.chunks(AHEAD) {
        // Most runs are short, and far apart. Touching several lets their trips to memory overlap.
        for slice in batch.iter().filter_map(copied) {
            slice.iter().step_by(64 / size_of::<T>()).take(AHEAD).for_each(|&item| _ = std::hint::black_box(item));
        }
        for run in batch {
            let Some(slice) = copied(run) else { return taken };
            items.extend_from_slice(slice);
            taken += 1;
        }
    }
    taken
}

impl Drop for BySymbol {
    fn drop(&mut self) {
        self.room.give_back(*self.taken_bytes.get_mut());
    }
}

//! As-of joins. The row in force at a moment is the one with the greatest time not after it, and of those the last.
//! Neither side need be sorted.

use std::borrow::Cow;

use tickstack_kdb::{Symbol, Table, Value};

use super::Query;
use super::join::{attach, unkeyed};
use crate::budget::reserve;
use crate::kernel::group::Groups;
use crate::kernel::list;
use crate::kernel::num::{Items, Num, is_float, is_integer, kind_of};
use crate::kernel::{search, table};
use crate::{Error, Evaluator, Result, fail};

/// The rows in force at some moments.
pub struct Matched {
    /// It may lack the columns that were matched for equality.
    pub rows: Table,
    /// For each moment, one of `rows`, or -1.
    pub positions: Vec<i64>,
}

/// The moments that are asked about, sorted by group and then time. Each group ends with a slot for later rows.
pub struct Moments {
    times: Vec<i64>,
    /// The row that asked, for each slot.
    askers: Vec<u32>,
    bounds: Vec<usize>,
    count: usize,
}

const NOBODY: u32 = u32::MAX;

impl Moments {
    /// Each row has a group and a time. A row whose group is not below `groups` matches nothing.
    pub fn new(ids: &[u32], times: &[i64], groups: usize) -> Result<Moments> {
        reserve(ids.len() + 4 * groups, 32)?;
        let asking = || (0..).zip(ids.iter().zip(times)).filter(|(_, (id, _))| (**id as usize) < groups);
        let mut bounds = vec![0; groups + 1];
        asking().for_each(|(_, (&id, _))| bounds[id as usize + 1] += 1);
        (1..=groups).for_each(|id| bounds[id] += bounds[id - 1] + 1);
        let (mut sorted, mut askers, mut next) =
            (vec![i64::MAX; bounds[groups]], vec![NOBODY; bounds[groups]], bounds.clone());
        for (row, (&id, &time)) in asking() {
            let slot = &mut next[id as usize];
            (sorted[*slot], askers[*slot]) = (time, row);
            *slot += 1;
        }
        for slots in bounds.windows(2).map(|pair| pair[0]..pair[1] - 1) {
            if !sorted[slots.clone()].is_sorted() {
                askers[slots.clone()].sort_unstable_by_key(|&row| times[row as usize]);
                slots.for_each(|slot| sorted[slot] = times[askers[slot] as usize]);
            }
        }
        Ok(Moments { times: sorted, askers, bounds, count: ids.len() })
    }

    pub fn search(&self) -> Search<'_> {
        let cursor = |&slot: &usize| Cursor { from: i64::MIN, until: self.times[slot], slot, best: Candidate::NONE };
        let cursors = self.bounds[..self.bounds.len() - 1].iter().map(cursor).collect();
        Search { moments: self, cursors, best: vec![Candidate::NONE; self.times.len()] }
    }
}

#[derive(Clone, Copy)]
struct Candidate {
    time: i64,
    row: i64,
}

impl Candidate {
    const NONE: Candidate = Candidate { time: i64::MIN, row: -1 };

    #[inline]
    fn improve(&mut self, other: Candidate, is_later: impl Fn(usize, usize) -> bool) {
        let wins_tie = || other.row >= 0 && (self.row < 0 || is_later(other.row as usize, self.row as usize));
        if other.time > self.time || other.time == self.time && wins_tie() {
            *self = other;
        }
    }
}

/// The gap between two moments in which a group's last row fell. Its next row is likely to fall there too.
struct Cursor {
    from: i64,
    until: i64,
    slot: usize,
    best: Candidate,
}

/// One pass over rows in any order, which keeps the best row in each gap between moments. `is_later` says whether
/// one row comes after another in their table.
pub struct Search<'a> {
    moments: &'a Moments,
    cursors: Vec<Cursor>,
    best: Vec<Candidate>,
}

impl Search<'_> {
    #[inline]
    pub fn offer(&mut self, group: usize, time: i64, row: usize, is_later: impl Fn(usize, usize) -> bool) {
        let Some(cursor) = self.cursors.get_mut(group) else { return };
        if time < cursor.from || time > cursor.until {
            self.best[cursor.slot] = cursor.best;
            let (times, bounds) = (&self.moments.times, &self.moments.bounds);
            let slot = match time > cursor.until && time <= times[cursor.slot + 1] {
                true => cursor.slot + 1,
                false => bounds[group] + times[bounds[group]..bounds[group + 1]].partition_point(|&at| at < time),
            };
            let from = if slot == bounds[group] { i64::MIN } else { times[slot - 1] + 1 };
            *cursor = Cursor { from, until: times[slot], slot, best: self.best[slot] };
        }
        cursor.best.improve(Candidate { time, row: row as i64 }, is_later);
    }

    /// Offers rows of one group that are in order both of time and in their table. Only the last in each gap counts.
    pub fn offer_sorted(&mut self, group: usize, times: &[i64], rows: &[u32]) {
        const WINDOW: usize = 16;
        let mut next = 0;
        while next < times.len() && group < self.cursors.len() {
            self.offer(group, times[next], rows[next] as usize, |row, other| row > other);
            let (cursor, rest) = (&mut self.cursors[group], &times[next..]);
            // Counting a short gap takes no branch, where searching it takes several.
            next += match rest.first_chunk::<WINDOW>().filter(|window| window[WINDOW - 1] > cursor.until) {
                Some(window) => window.iter().map(|&time| usize::from(time <= cursor.until)).sum(),
                None => rest.partition_point(|&time| time <= cursor.until),
            };
            cursor
                .best
                .improve(Candidate { time: times[next - 1], row: rows[next - 1].into() }, |row, other| row > other);
        }
    }

    fn settle(&mut self) {
        self.cursors.drain(..).for_each(|cursor| self.best[cursor.slot] = cursor.best);
    }

    /// Takes in a search of other rows of the same table. No more can be offered.
    pub fn merge(&mut self, mut other: Search, is_later: impl Fn(usize, usize) -> bool) {
        self.settle();
        other.settle();
        self.best.iter_mut().zip(other.best).for_each(|(best, other)| best.improve(other, &is_later));
    }

    /// For each moment, the row in force, or -1.
    pub fn finish(mut self) -> Vec<i64> {
        self.settle();
        let (mut found, mut row) = (vec![-1; self.moments.count], -1);
        for (&asker, best) in self.moments.askers.iter().zip(&self.best) {
            row = if best.row < 0 { row } else { best.row };
            match found.get_mut(asker as usize) {
                Some(found) => *found = row,
                None => row = -1,
            }
        }
        found
    }
}

/// Two columns of times as integers that sort as they do.
pub(super) fn ordinals<'a>(x: &'a Value, y: &'a Value) -> Result<[Cow<'a, [i64]>; 2]> {
    let of = |times: &'a Value| -> Result<Cow<[i64]>> {
        if times.count() == 0 {
            return Ok(Cow::default());
        }
        Ok(
            match if is_float(kind_of(times)?) {
                Items::<f64>::of(times)?.map(f64::ordinal)?
            } else {
                Items::of(times)?
            } {
                Items::Many(items) => items,
                Items::One(item) => vec![item].into(),
            },
        )
    };
    match (kind_of(x), kind_of(y)) {
        (Ok(x), Ok(y)) if x != y && !(is_integer(x) && is_integer(y)) => {
            Err(Error::new("type", format!("one table's times are of type {}, and the other's {}", x.name(), y.name())))
        }
        _ => Ok([of(x)?, of(y)?]),
    }
}

/// Finds the row of `rows` that is in force for each row of `wanted`, whose last column is the time.
pub fn as_of(rows: &Table, wanted: &Table) -> Result<Matched> {
    let Some((time, keys)) = wanted.names().split_last() else { return fail("length") };
    let [times, moments] = ordinals(table::column(rows, time)?, table::column(wanted, time)?)?;
    let (moments, groups) = if keys.is_empty() {
        (Moments::new(&vec![0; wanted.rows()], &moments, 1)?, list::indices(rows.rows(), |_| 0)?)
    } else {
        let (asked, known) = (table::project(wanted, keys)?.into(), table::project(rows, keys)?.into());
        let groups = Groups::of(&asked)?;
        let known = search::positions(&list::pick(&asked, &groups.firsts)?, &known)?;
        (Moments::new(&groups.ids, &moments, groups.len())?, known)
    };
    let mut search = moments.search();
    for (row, (&group, &time)) in groups.iter().zip(times.iter()).enumerate() {
        search.offer(group as usize, time, row, |row, other| row > other);
    }
    Ok(Matched { rows: rows.clone(), positions: search.finish() })
}

impl Evaluator<'_> {
    /// [`as_of`], among the rows that a query gives from a table or a table's name.
    fn in_force(&mut self, source: &Value, query: &Query, wanted: &Table) -> Result<Matched> {
        match source.as_symbol() {
            Some(name) if self.is_stored(name) => self.host().as_of(name, query, wanted, self),
            _ => as_of(&table::unkey(&self.select_from(source, query)?)?, wanted),
        }
    }
}

/// `aj`, `aj0`, `ajf` or `ajf0`.
pub(super) fn aj(evaluator: &mut Evaluator, keyword: &str, args: &[Value]) -> Result<Value> {
    aj_to_query(evaluator, keyword, args, &Query::default())
}

/// The same, where the right side is what `query` gives from the last argument.
pub(super) fn aj_to_query(evaluator: &mut Evaluator, keyword: &str, args: &[Value], query: &Query) -> Result<Value> {
    let names = table::names(&args[0])?;
    let kept: &[Symbol] = &names[..names.len().saturating_sub(keyword.ends_with('0').into())];
    evaluator.change_table(&args[1], |evaluator, left| {
        unkeyed(left, |left| {
            let matched = evaluator.in_force(&args[2], query, &table::project(left, &names)?)?;
            attach(left, &table::without(&matched.rows, kept)?, &matched.positions, keyword.contains('f'))
        })
    })
}

/// `table asof moments`, for a table of moments or a dictionary that is one.
pub(super) fn asof(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    let is_one = !table::is_table(&args[1]);
    let wanted = table::unkey(&if is_one { list::enlist(&args[1]) } else { args[1].clone() })?;
    let matched = evaluator.in_force(&args[0], &Query::default(), &wanted)?;
    let rows = list::pick(&table::without(&matched.rows, wanted.names())?.into(), &matched.positions)?;
    if is_one { list::first(&rows) } else { Ok(rows) }
}

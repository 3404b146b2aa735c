//! What the clients have sent, been told and seen, and whether an answer can be right in the light of that.
//!
//! A row is **due** once it has been acknowledged, or a query has returned it: only a power loss may take back a row
//! that was seen. Until then it is in doubt, and may be there or not.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use tickstack_kdb::Date;

use super::rows::{BATCH_ROWS, BUCKET_BATCHES, FIRST_DATE, Row, ids};

/// Each query reads so many of the latest batches, and as many from anywhere before.
const WINDOW_BATCHES: usize = 24;

/// Each names a row by its id.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Anomaly {
    #[error("row {0} is missing")]
    Lost(usize),
    #[error("row {0} is there twice")]
    Repeated(usize),
    #[error("row {0} was never sent, or not asked for")]
    Unexpected(usize),
    #[error("row {0} does not have the values that were sent")]
    Altered(usize),
    #[error("row {0} was of {1}, and is now of {2}")]
    Redated(usize, Date, Date),
    #[error("row {0} comes after row {1}")]
    OutOfOrder(usize, usize),
    #[error("the totals of {sym} are {found:?}, and should be {expected:?}")]
    WrongTotals { sym: String, found: Option<Totals>, expected: Option<Totals> },
    #[error("the reference table, which goes up to batch {0:?}, lacks an upsert or has one that it should not")]
    WrongReference(Option<usize>),
}

#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// The number of its feed, if that uses `.ts.upd`.
    pub producer: Option<usize>,
    /// `None` once it has been sent on a second one, since each may have stored a part.
    pub connection: Option<usize>,
    pub has_upsert: bool,
}

/// Of one symbol's rows. Prices are whole numbers, so their sum is exact in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub rows: i64,
    pub ids: i64,
    pub highest: i64,
    pub prices: f64,
}

pub fn add_to_totals(totals: &mut BTreeMap<String, Totals>, row: &Row) {
    let Totals { rows, ids, highest, prices } = totals.entry(row.sym.clone()).or_default();
    (*rows, *ids, *highest, *prices) =
        (*rows + 1, *ids + row.id as i64, (*highest).max(row.id as i64), *prices + row.price);
}

#[derive(Clone, Copy, Default)]
struct Fate {
    /// How many rows were due before it.
    due_as: Option<usize>,
    /// Where it was first seen.
    date: Option<Date>,
}

#[derive(Default)]
pub struct History {
    batches: Vec<Batch>,
    /// By id.
    fates: Vec<Fate>,
    /// The batches that have a row in doubt.
    doubtful: BTreeSet<usize>,
    due_rows: usize,
    due_totals: BTreeMap<String, Totals>,
    due_upsert: Option<usize>,
}

/// What was due when a query began, and which rows it asks for. Those include all that may be there and are not
/// due, so its totals over the whole table have one right value.
pub struct Question {
    due_rows: usize,
    due_totals: BTreeMap<String, Totals>,
    due_upsert: Option<usize>,
    doubtful: BTreeSet<usize>,
    sample: Range<usize>,
    from: usize,
}

/// The parts of one request, which all see the same rows.
#[derive(Clone)]
pub struct Answer {
    pub open: Date,
    pub rows: Vec<Row>,
    pub totals: BTreeMap<String, Totals>,
    /// The reference table's `batch` column.
    pub upserts: Vec<usize>,
}

impl Question {
    pub fn constraint(&self) -> String {
        let Question { sample: Range { start, end }, from, .. } = self;
        let doubtful: String = self.doubtful.iter().map(|batch| format!(" {batch}")).collect();
        let [from, start, end] = [from, start, end].map(|batch| batch * BATCH_ROWS);
        format!("(id>={from})or((id>={start})and id<{end})or(id div {BATCH_ROWS})in -2 -1{doubtful}")
    }

    pub fn asks_for(&self, batch: usize) -> bool {
        batch >= self.from || self.sample.contains(&batch) || self.doubtful.contains(&batch)
    }
}

impl History {
    /// Call it before the batch is sent. Returns its number.
    pub fn send(&mut self, batch: Batch) -> usize {
        self.doubtful.insert(self.batches.len());
        self.batches.push(batch);
        self.fates.extend([Fate::default(); BATCH_ROWS]);
        self.batches.len() - 1
    }

    pub fn resend(&mut self, batch: usize) {
        self.batches[batch].connection = None;
    }

    pub fn acknowledge(&mut self, batch: usize) {
        ids(batch).for_each(|id| self.make_due(&Row::new(id, FIRST_DATE)));
        self.due_upsert = self.due_upsert.max(self.batches[batch].has_upsert.then_some(batch));
    }

    pub fn sent_rows(&self) -> usize {
        self.fates.len()
    }

    /// Call it before the query is sent. `place` picks the older rows that it reads.
    pub fn ask(&self, place: usize) -> Question {
        let from = self.batches.len().saturating_sub(WINDOW_BATCHES);
        let start = place % from.max(1);
        Question {
            due_rows: self.due_rows,
            due_totals: self.due_totals.clone(),
            due_upsert: self.due_upsert,
            doubtful: self.doubtful.range(..from).copied().collect(),
            sample: start..start + WINDOW_BATCHES,
            from,
        }
    }

    pub fn ask_for_all(&self) -> Question {
        Question { from: 0, ..self.ask(0) }
    }

    pub fn check_answer(&mut self, question: &Question, answer: &Answer) -> Result<(), Anomaly> {
        let held = self.check_rows(&answer.rows)?;
        if let Some(row) = answer.rows.iter().find(|row| !question.asks_for(row.id / BATCH_ROWS)) {
            return Err(Anomaly::Unexpected(row.id));
        }
        let was_due = |id: usize| self.fates[id].due_as.is_some_and(|number| number < question.due_rows);
        let mut asked = (0..self.batches.len()).filter(|&batch| question.asks_for(batch)).flat_map(ids);
        asked.find(|&id| was_due(id) && !held[id]).map_or(Ok(()), |id| Err(Anomaly::Lost(id)))?;
        self.check_stored_order(&answer.rows, answer.open)?;

        let mut totals = question.due_totals.clone();
        answer.rows.iter().filter(|row| !was_due(row.id)).for_each(|row| add_to_totals(&mut totals, row));
        if let Some(sym) =
            totals.keys().chain(answer.totals.keys()).find(|it| totals.get(*it) != answer.totals.get(*it))
        {
            let (found, expected) = (answer.totals.get(sym).copied(), totals.get(sym).copied());
            return Err(Anomaly::WrongTotals { sym: sym.clone(), found, expected });
        }
        self.check_upserts(&answer.upserts, question.due_upsert)?;

        answer.rows.iter().for_each(|row| self.make_due(row));
        self.due_upsert = self.due_upsert.max(answer.upserts.last().copied());
        Ok(())
    }

    /// Each shard's partitions, once a query has read every row and every date before `open` is merged.
    pub fn check_partitions(&mut self, shards: &[Vec<Row>], upserts: &[usize], open: Date) -> Result<(), Anomaly> {
        self.check_copy(&shards.concat(), |date| date < open)?;
        shards.iter().try_for_each(|rows| self.check_stored_order(rows, open))?;
        self.check_upserts(upserts, self.due_upsert)
    }

    /// All that a subscriber was sent, once a query has read every row. Rows of `.u.upd` may come in any order, since
    /// those that were held for a shard arrive after those that were diverted from it.
    pub fn check_pushes(&mut self, rows: &[Row], has_followed: impl Fn(Date) -> bool) -> Result<(), Anomaly> {
        self.check_copy(rows, has_followed)?;
        check_rising(rows, |row| Some((self.batch_of(row).producer?, &row.sym)))
    }

    /// The rows must be the very ones that queries have returned, for the dates that the copy covers.
    fn check_copy(&mut self, rows: &[Row], covers: impl Fn(Date) -> bool) -> Result<(), Anomaly> {
        let held = self.check_rows(rows)?;
        self.fates.iter().zip(held).enumerate().try_for_each(|(id, (fate, is_held))| match fate.due_as {
            Some(_) if !is_held && fate.date.is_none_or(&covers) => Err(Anomaly::Lost(id)),
            None if is_held => Err(Anomaly::Unexpected(id)),
            _ => Ok(()),
        })
    }

    /// Returns, by id, whether each row that was sent is among them.
    fn check_rows(&mut self, rows: &[Row]) -> Result<Vec<bool>, Anomaly> {
        let mut held = vec![false; self.fates.len()];
        for row in rows {
            let fate = self.fates.get_mut(row.id).ok_or(Anomaly::Unexpected(row.id))?;
            let date = *fate.date.get_or_insert(row.date);
            if std::mem::replace(&mut held[row.id], true) {
                return Err(Anomaly::Repeated(row.id));
            } else if date != row.date {
                return Err(Anomaly::Redated(row.id, date, row.date));
            } else if *row != Row::new(row.id, date) {
                return Err(Anomaly::Altered(row.id));
            }
        }
        Ok(held)
    }

    fn check_stored_order(&self, rows: &[Row], open: Date) -> Result<(), Anomaly> {
        fn section(row: &Row, open: Date) -> (Date, Option<&str>) {
            (row.date, (row.date < open).then_some(&row.sym))
        }
        if let Some(pair) = rows.windows(2).find(|pair| section(&pair[0], open) > section(&pair[1], open)) {
            return Err(Anomaly::OutOfOrder(pair[1].id, pair[0].id));
        }
        check_rising(rows, |row| Some((section(row, open), self.batch_of(row).connection?)))?;
        check_rising(rows, |row| Some((row.date, &row.sym, self.batch_of(row).producer?)))
    }

    /// They all come from one producer, so the table must be as it was after one of them.
    fn check_upserts(&self, found: &[usize], due: Option<usize>) -> Result<(), Anomaly> {
        let latest = found.last().copied();
        let made = (0..self.batches.len()).filter(|&batch| self.batches[batch].has_upsert && Some(batch) <= latest);
        let expected: BTreeMap<usize, usize> = made.map(|batch| (batch / BUCKET_BATCHES, batch)).collect();
        if latest >= due && expected.values().eq(found) { Ok(()) } else { Err(Anomaly::WrongReference(latest)) }
    }

    fn batch_of(&self, row: &Row) -> &Batch {
        &self.batches[row.id / BATCH_ROWS]
    }

    fn make_due(&mut self, row: &Row) {
        if self.fates[row.id].due_as.is_none() {
            self.fates[row.id].due_as = Some(self.due_rows);
            self.due_rows += 1;
            add_to_totals(&mut self.due_totals, row);
            let batch = row.id / BATCH_ROWS;
            if ids(batch).rev().all(|id| self.fates[id].due_as.is_some()) {
                self.doubtful.remove(&batch);
            }
        }
    }
}

/// Ids must rise among the rows of each group.
fn check_rising<'a, Group: Eq + std::hash::Hash>(
    rows: &'a [Row],
    group: impl Fn(&'a Row) -> Option<Group>,
) -> Result<(), Anomaly> {
    let mut latest = HashMap::new();
    rows.iter().try_for_each(|row| match group(row).and_then(|group| latest.insert(group, row.id)) {
        Some(before) if before > row.id => Err(Anomaly::OutOfOrder(row.id, before)),
        _ => Ok(()),
    })
}

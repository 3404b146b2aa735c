//! A shard's side of a query that groups or aggregates.

use tickstack_kdb::{Table, Value};
use tickstack_q::{Evaluator, Expression, Result};

use super::block::{Block, prepare};
use super::filter::{Candidates, Filter};
use super::groups::Grouper;
use super::order::{Key, Order};
use super::part::{Body, Part};
use super::selection::Selection;
use crate::fold::{Fold, Ids, States};
use crate::request::{Item, Scan};

pub(super) struct Summary<'a> {
    pub keys: &'a [Value],
    pub folds: &'a [(Fold, Vec<Value>)],
    pub first: bool,
    pub last: bool,
}

fn unnamed(columns: Vec<Value>) -> Result<Table> {
    Ok(Table::from_columns(columns.into_iter().enumerate().map(|(index, column)| (index.to_string(), column)))?)
}

fn evaluate_all(evaluator: &mut Evaluator, expressions: &[Expression], block: &Block) -> Result<Vec<Value>> {
    expressions.iter().map(|expression| evaluator.evaluate(expression, block)).collect()
}

impl Summary<'_> {
    /// `None` if no row of the share meets the constraints.
    pub fn of(
        &self,
        evaluator: &mut Evaluator,
        scan: &Scan,
        filter: &Filter,
        share: &[Candidates],
    ) -> Result<Option<Item>> {
        let part = filter.part;
        let prepare_all =
            |trees: &[Value]| trees.iter().map(|tree| prepare(tree, &part.rows)).collect::<Result<Vec<_>>>();
        let arguments = self.folds.iter().map(|(_, args)| prepare_all(args)).collect::<Result<Vec<_>>>()?;
        let is_by_sym = self.keys.contains(&Value::symbol("sym"));
        let order = match (self.first || self.last, is_by_sym) {
            (false, _) => Order::Lying,
            (true, true) => Order::within_symbol(part),
            (true, false) => Order::in_table(part, scan.open)?,
        };

        let mut grouper = Grouper::new(self.keys, part)?;
        let mut states: Vec<Box<dyn States>> = Vec::new();
        let mut edges = Vec::new();
        filter.scan(evaluator, share, |evaluator, block| {
            grouper.number(evaluator, block)?;
            let (ids, seen) = (grouper.ids(), &grouper.firsts);
            for (index, ((fold, _), args)) in self.folds.iter().zip(&arguments).enumerate() {
                let args = evaluate_all(evaluator, args, block)?;
                if index == states.len() {
                    states.push(fold.start(&args)?);
                }
                states[index].add(ids, seen.len(), &args)?;
            }
            edges.extend(
                seen[edges.len()..].iter().map(|&row| Edges { first: (LAST_KEY, row), last: (FIRST_KEY, row) }),
            );
            if self.first || self.last { note_edges(&order, part, block, ids, &mut edges) } else { Ok(()) }
        })?;
        if edges.is_empty() {
            return Ok(None);
        }
        let firsts = Selection::Listed(edges.iter().map(|edges| edges.first.1).collect());
        let lasts = edges.iter().map(|edges| edges.last.1).collect();
        let keys = evaluate_all(evaluator, &prepare_all(self.keys)?, &Block::new(part, &firsts))?;
        let tables = [keys].into_iter().chain(states.iter().map(|states| states.columns())).map(unnamed);
        let edges = [self.first.then_some(firsts), self.last.then_some(Selection::Listed(lasts))];
        let pieces = edges.iter().flatten().map(|rows| part.piece(scan, rows));
        Ok(Some(Item { tables: tables.collect::<Result<_>>()?, pieces: pieces.collect::<Result<_>>()? }))
    }
}

const FIRST_KEY: Key = (0, i64::MIN);
const LAST_KEY: Key = (u32::MAX, i64::MAX);

/// A group's first and last row so far.
struct Edges {
    first: (Key, u32),
    last: (Key, u32),
}

fn note_edges(order: &Order, part: &Part, block: &Block, ids: Ids, edges: &mut [Edges]) -> Result<()> {
    let (mut rows, mut groups) = (Vec::new(), Vec::new());
    // On disk a run has one symbol, so it is in order whatever the date.
    let are_runs_in_order = matches!(order, Order::Lying) || matches!(part.body, Body::Disk(_));
    match ids {
        Ids::Runs(runs) if are_runs_in_order => runs.iter().for_each(|&(id, len)| {
            let start = rows.last().map_or(0, |last| last + 1);
            rows.extend([start, start + len as u32 - 1]);
            groups.extend([id; 2]);
        }),
        Ids::Runs(runs) => runs.iter().for_each(|&(id, len)| groups.resize(groups.len() + len, id)),
        Ids::Each(ids) => groups.extend_from_slice(ids),
    }
    rows.extend(rows.len() as u32..groups.len() as u32);
    block.locate(&mut rows);
    let rows = Selection::Listed(rows);
    for ((key, &row), id) in order.keys(part, &rows)?.into_iter().zip(rows.numbers(part).iter()).zip(groups) {
        let Edges { first, last } = &mut edges[id as usize];
        if key < first.0 {
            *first = (key, row);
        }
        if key >= last.0 {
            *last = (key, row);
        }
    }
    Ok(())
}

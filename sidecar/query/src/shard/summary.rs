//! A shard's side of a query that groups or aggregates.

use tickstack_kdb::{Table, Value};
use tickstack_q::{Evaluator, Expression, Result};

use super::block::{Block, prepare};
use super::filter::{Candidates, Filter};
use super::groups::Grouper;
use super::order::Order;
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
        let prepare_all = |trees: &[Value]| trees.iter().map(|tree| prepare(tree, part)).collect::<Result<Vec<_>>>();
        let arguments = self.folds.iter().map(|(_, args)| prepare_all(args)).collect::<Result<Vec<_>>>()?;
        let is_by_sym = self.keys.contains(&Value::symbol("sym"));
        let order =
            if self.first || self.last { Order::of(part, part.date < scan.open && !is_by_sym)? } else { Order::Logged };

        let mut grouper = Grouper::new(self.keys, part)?;
        let mut states: Vec<Box<dyn States>> = Vec::new();
        let (mut firsts, mut lasts) = (Vec::new(), Vec::new());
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
            firsts.extend_from_slice(&seen[firsts.len()..]);
            lasts.extend_from_slice(&seen[lasts.len()..]);
            if self.first || self.last {
                note_edges(&order, block, ids, &mut firsts, &mut lasts);
            }
            Ok(())
        })?;
        if firsts.is_empty() {
            return Ok(None);
        }
        let firsts = Selection::Listed(firsts);
        let keys = evaluate_all(evaluator, &prepare_all(self.keys)?, &Block::new(part, &firsts))?;
        let tables = [keys].into_iter().chain(states.iter().map(|states| states.columns())).map(unnamed);
        let edges = [self.first.then_some(firsts), self.last.then_some(Selection::Listed(lasts))];
        let pieces = edges.iter().flatten().map(|rows| part.piece(scan, rows));
        Ok(Some(Item { tables: tables.collect::<Result<_>>()?, pieces: pieces.collect::<Result<_>>()? }))
    }
}

/// Updates each group's first and last row.
fn note_edges(order: &Order, block: &Block, ids: Ids, firsts: &mut [u32], lasts: &mut [u32]) {
    let (mut rows, mut groups) = (Vec::new(), Vec::new());
    match (order, ids) {
        // In the log's order only the ends of a run can be either.
        (Order::Logged, Ids::Runs(runs)) => runs.iter().for_each(|&(id, len)| {
            let start = rows.last().map_or(0, |last| last + 1);
            rows.extend([start, start + len as u32 - 1]);
            groups.extend([id; 2]);
        }),
        (_, Ids::Runs(runs)) => runs.iter().for_each(|&(id, len)| groups.resize(groups.len() + len, id)),
        (_, Ids::Each(ids)) => groups.extend_from_slice(ids),
    }
    rows.extend(rows.len() as u32..groups.len() as u32);
    block.locate(&mut rows);
    for (row, id) in rows.into_iter().zip(groups) {
        let (first, last) = (&mut firsts[id as usize], &mut lasts[id as usize]);
        if order.is_later(row as usize, *last as usize) {
            *last = row;
        } else if order.is_later(*first as usize, row as usize) {
            *first = row;
        }
    }
}

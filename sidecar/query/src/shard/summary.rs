//! A shard's side of a query that groups or aggregates.

use tickstack_kdb::{Table, Value};
use tickstack_q::{Evaluator, Expression, Result};

use super::block::{Block, Rows, prepare};
use super::filter::{Filter, Stretch};
use super::groups::Grouper;
use super::order::Order;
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
        share: &[Stretch],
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
            let (ids, seen) = (grouper.ids(block), grouper.firsts());
            for (index, ((fold, _), args)) in self.folds.iter().zip(&arguments).enumerate() {
                let args = evaluate_all(evaluator, args, block)?;
                if index == states.len() {
                    states.push(fold.start(&args)?);
                }
                states[index].add(ids, seen.len(), &args)?;
            }
            firsts.extend_from_slice(&seen[firsts.len()..]);
            lasts.extend_from_slice(&seen[lasts.len()..]);
            match (&order, ids) {
                (Order::Logged, _) if !self.last => {}
                (Order::Logged, Ids::Same(id, count)) => lasts[id as usize] = block.rows.get(count - 1),
                (Order::Logged, Ids::Each(ids)) => {
                    let lasts = &mut lasts[..];
                    block.rows.zip(ids, |row, &id| lasts[id as usize] = row);
                }
                _ => block.rows.zip(0.., |row, index| {
                    let id = match ids {
                        Ids::Same(id, _) => id as usize,
                        Ids::Each(ids) => ids[index] as usize,
                    };
                    if order.is_later(row as usize, lasts[id] as usize) {
                        lasts[id] = row;
                    } else if order.is_later(firsts[id] as usize, row as usize) {
                        firsts[id] = row;
                    }
                }),
            }
            Ok(())
        })?;
        if firsts.is_empty() {
            return Ok(None);
        }
        let firsts = Block::new(part, Rows::Listed(firsts));
        let keys = evaluate_all(evaluator, &prepare_all(self.keys)?, &firsts)?;
        let tables = [keys].into_iter().chain(states.iter().map(|states| states.columns())).map(unnamed);
        let edges = [self.first.then_some(firsts.rows), self.last.then_some(Rows::Listed(lasts))];
        let pieces = edges.iter().flatten().map(|rows| part.piece(scan, rows));
        Ok(Some(Item { tables: tables.collect::<Result<_>>()?, pieces: pieces.collect::<Result<_>>()? }))
    }
}

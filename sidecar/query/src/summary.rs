//! The gateway's side of a query that aggregates: merges the shards' groups, and finishes the select phrase.

use tickstack_kdb::{Symbol, Table, Value};
use tickstack_q::kernel::group::Groups;
use tickstack_q::kernel::list;
use tickstack_q::sql::{Clause, in_key_order};
use tickstack_q::{Columns, Evaluator, Expression, Query, Result};

use crate::gather::{concatenate_tables, stack, take_rows};
use crate::piece::{Piece, malformed};
use crate::plan::{Aggregate, Aggregates, Named};
use crate::request::Item;
use crate::row_order::places;

/// One group's aggregates.
struct Group<'a>(&'a Table, usize);

impl Columns for Group<'_> {
    fn column(&self, name: &[u8]) -> Option<Result<Value>> {
        self.0.column(name).map(|column| Ok(list::item(column, self.1)))
    }
}

/// Each item's table of this number, end to end.
pub(crate) fn tables_at(items: &[Item], index: usize) -> Result<Table> {
    concatenate_tables(
        &items.iter().map(|item| item.tables.get(index)).collect::<Option<Vec<_>>>().ok_or_else(malformed)?,
    )
}

/// The result of a query that groups, before any limit.
pub(crate) fn keyed(query: &Query, keys: &Table, columns: Vec<Value>) -> Result<Value> {
    let keys = Clause::new(&query.by)?.assemble(keys.columns().to_vec())?;
    in_key_order(&keys, &Clause::new(&query.columns)?.assemble(columns)?)
}

/// The result of `query`, before any limit. There must be items, and their pieces must hold the columns `names`.
pub(crate) fn combine(
    evaluator: &mut Evaluator,
    query: &Query,
    plan: &Aggregates,
    mut items: Vec<Item>,
    names: &[Symbol],
) -> Result<Value> {
    items.sort_by_key(|item| item.pieces.first().map(|piece| piece.date));
    let keys = tables_at(&items, 0)?;
    let groups = match query.keys()? {
        Some(_) => Groups::of(&keys.clone().into())?,
        None => Groups { ids: vec![0; items.len()], firsts: vec![0] },
    };
    let edge = |is_last: bool| {
        let piece = |item: &Item| if is_last { item.pieces.last() } else { item.pieces.first() }.cloned();
        let pieces: Vec<Piece> = items.iter().map(piece).collect::<Option<_>>().ok_or_else(malformed)?;
        let rows = stack(names, &pieces)?;
        if groups.len() == groups.ids.len() {
            return Ok(rows);
        }
        let places = places(&pieces)?;
        let mut chosen: Vec<u32> = groups.firsts.iter().map(|&row| row as u32).collect();
        for (place, &id) in places.iter().zip(&groups.ids) {
            if (*place > places[chosen[id as usize] as usize]) == is_last {
                chosen[id as usize] = place.row;
            }
        }
        take_rows(&rows, &chosen)
    };
    let [firsts, lasts] = plan.edges().map(|trees| !trees.is_empty());
    let edges = [firsts.then(|| edge(false)).transpose()?, lasts.then(|| edge(true)).transpose()?];
    let mut aggregate = |aggregate: &Aggregate| match (aggregate, &edges) {
        (&Aggregate::Folded(number, statistic), _) => {
            plan.folds[number].0.finish(&tables_at(&items, 1 + number)?, &groups.ids, groups.len(), statistic)
        }
        (Aggregate::First(tree), [Some(rows), _]) | (Aggregate::Last(tree), [_, Some(rows)]) => {
            evaluator.evaluate(&Expression::from_tree(tree)?, &Named(rows))
        }
        _ => Err(malformed()),
    };
    let values = plan.aggregates.iter().map(&mut aggregate).collect::<Result<Vec<_>>>()?;
    let values =
        Table::from_columns(values.into_iter().enumerate().map(|(number, column)| (number.to_string(), column)))?;

    let is_grouped = query.keys()?.is_some();
    let column = |(tree, at_once): &(Value, bool)| {
        let expression = Expression::from_tree(tree)?;
        match (is_grouped, at_once) {
            (false, _) => evaluator.evaluate(&expression, &Group(&values, 0)),
            (true, true) => evaluator.evaluate(&expression, &Named(&values)),
            _ => list::try_collect(
                (0..groups.len()).map(|group| evaluator.evaluate(&expression, &Group(&values, group))),
            ),
        }
    };
    let columns = plan.columns.iter().map(column).collect::<Result<Vec<_>>>()?;
    if !is_grouped {
        return query.ungrouped(columns);
    }
    keyed(query, &take_rows(&keys, &groups.firsts.iter().map(|&row| row as u32).collect::<Vec<_>>())?, columns)
}

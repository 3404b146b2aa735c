//! A shard's side of a query that needs rows: all that meet the constraints, or only those that could be among the highest or lowest.

use tickstack_kdb::Value;
use tickstack_q::budget::reserve;
use tickstack_q::kernel::num::{Items, Num, kind_of};
use tickstack_q::{Evaluator, Expression, Result, fail, with_storage};

use super::block::{Block, prepare};
use super::each_share;
use super::filter::{Candidates, Filter};
use super::order::Order;
use super::selection::Selection;
use crate::gather::in_order;
use crate::piece::Piece;
use crate::request::Scan;

pub(super) fn matching(evaluator: &mut Evaluator, filter: &Filter, share: &[Candidates]) -> Result<Selection> {
    let mut rows = Selection::default();
    filter.scan(evaluator, share, |_, block| {
        rows.append(filter.part, block.selection());
        Ok(())
    })?;
    Ok(rows)
}

/// A piece for each part that has rows, from the rows of each of its shares.
pub(super) fn pieces(scan: &Scan, filters: &[Filter], shares: Vec<Vec<Selection>>, limit: i64) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    for (Filter { part, .. }, shares) in filters.iter().zip(shares) {
        let mut shares = shares.into_iter();
        let mut rows = shares.next().unwrap_or_default();
        shares.for_each(|share| rows.append(part, share));
        if rows.len() == 0 {
            continue;
        }
        let order = Order::in_table(part, scan.open)?;
        pieces.push(match order {
            _ if limit != i64::MAX => part.piece(scan, &order.apply(part, rows, limit)?)?,
            // Files are read as they lie. An imported date has whole symbols to put in order, which the gateway does
            // at once for all shards.
            Order::ByArrival | Order::BySymbol(_) if !part.is_in_arrival_order => in_order(part.piece(scan, &rows)?)?,
            _ => part.piece(scan, &rows)?,
        });
    }
    Ok(pieces)
}

pub(super) fn all(evaluator: &mut Evaluator, scan: &Scan, filters: &[Filter]) -> Result<Vec<Piece>> {
    pieces(scan, filters, each_share(evaluator, filters, false, matching)?, i64::MAX)
}

/// Keeps every tie, and leaves it to the gateway to choose among them.
pub(super) fn top(
    evaluator: &mut Evaluator,
    scan: &Scan,
    filters: &[Filter],
    count: i64,
    key: &Value,
    highest: bool,
) -> Result<Vec<Piece>> {
    /// Ranks rise as keys get worse.
    fn rank<T: Num>(key: T, highest: bool) -> i64 {
        if highest { !key.ordinal() } else { key.ordinal() }
    }
    fn best<T: Num>(
        evaluator: &mut Evaluator,
        (filter, share): (&Filter, &[Candidates]),
        (count, key, highest): (usize, &Expression, bool),
    ) -> Result<Selection> {
        let (mut kept, mut worst, mut room) = (Vec::<(T, u32)>::new(), None, count);
        let trim = |kept: &mut Vec<(T, u32)>, worst: &mut Option<T>| {
            if kept.len() > count {
                let (last, _) = *kept.clone().select_nth_unstable_by_key(count - 1, |&(key, _)| rank(key, highest)).1;
                kept.retain(|&(key, _)| rank(key, highest) <= rank(last, highest));
                *worst = Some(last);
            }
            reserve(kept.len(), 64)
        };
        filter.scan(evaluator, share, |evaluator, block| {
            let keys = evaluator.evaluate(key, block)?;
            let keys = Items::<T>::of(&keys)?;
            // A null float is neither above nor below, and is left for `trim`.
            let flags = match (worst, highest) {
                (Some(worst), true) => keys.map(move |key| 1 - u8::from(key < worst))?,
                (Some(worst), false) => keys.map(move |key| 1 - u8::from(key > worst))?,
                (None, _) => keys.map(|_| 1)?,
            };
            let (mut rows, keys): (Vec<u32>, Vec<T>) =
                memchr::memchr_iter(1, flags.as_slice()).map(|at| (at as u32, keys.as_slice()[at])).unzip();
            block.locate(&mut rows);
            kept.extend(keys.into_iter().zip(rows));
            if kept.len() / 2 > room {
                trim(&mut kept, &mut worst)?;
                room = kept.len();
            }
            Ok(())
        })?;
        trim(&mut kept, &mut worst)?;
        Ok(Selection::Listed(kept.iter().map(|&(_, row)| row).collect()))
    }
    let shares = each_share(evaluator, filters, true, |evaluator, filter, share| {
        let (key, one_row) = (prepare(key, &filter.part.rows)?, Selection::Span(0..1));
        with_storage!(
            kind_of(&evaluator.evaluate(&key, &Block::new(filter.part, &one_row))?)?,
            T => best::<T>(evaluator, (filter, share), (count.max(1) as usize, &key, highest)),
            _ => fail("type"),
        )
    })?;
    pieces(scan, filters, shares, i64::MAX)
}

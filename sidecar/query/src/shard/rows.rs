//! A shard's side of a query that needs rows: all that meet the constraints, or only those that a limit could keep.

use tickstack_kdb::Value;
use tickstack_q::budget::reserve;
use tickstack_q::kernel::num::{Items, Num, kind_of};
use tickstack_q::{Evaluator, Result, fail, with_storage};

use super::block::prepare;
use super::each_share;
use super::filter::{Candidates, Filter};
use super::order::Order;
use super::selection::Selection;
use crate::piece::Piece;
use crate::request::Scan;

fn matching(evaluator: &mut Evaluator, filter: &Filter, share: &[Candidates]) -> Result<Selection> {
    let mut rows = Selection::default();
    filter.scan(evaluator, share, |_, block| {
        rows.append(filter.part, block.selection());
        Ok(())
    })?;
    Ok(rows)
}

/// A piece for each part that has rows, from the rows of each of its shares.
fn pieces(scan: &Scan, filters: &[Filter], shares: Vec<Vec<Selection>>, limit: i64) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    for (Filter { part, .. }, shares) in filters.iter().zip(shares) {
        let mut shares = shares.into_iter();
        let mut rows = shares.next().unwrap_or_default();
        shares.for_each(|share| rows.append(part, share));
        if rows.len() > 0 {
            pieces.push(part.piece(scan, &Order::of(part, part.date < scan.open)?.apply(part, rows, limit)?)?);
        }
    }
    Ok(pieces)
}

pub(super) fn all(evaluator: &mut Evaluator, scan: &Scan, filters: &[Filter]) -> Result<Vec<Piece>> {
    pieces(scan, filters, each_share(evaluator, filters, false, matching)?, i64::MAX)
}

/// Starts from the end that the limit keeps, and stops as soon as it has enough.
pub(super) fn limited(evaluator: &mut Evaluator, scan: &Scan, filters: &[Filter], limit: i64) -> Result<Vec<Piece>> {
    fn from_end<T>(items: &[T], limit: i64) -> impl Iterator<Item = &[T]> {
        (0..items.len())
            .map(move |index| if limit < 0 { items.len() - 1 - index } else { index })
            .map(|at| &items[at..=at])
    }
    let (mut found, mut missing) = (Vec::new(), limit.unsigned_abs() as usize);
    for one in from_end(filters, limit) {
        let filter = &one[0];
        if missing == 0 {
            break;
        }
        let shares = if filter.part.date >= scan.open && matches!(Order::of(filter.part, false)?, Order::Logged) {
            let (mut shares, mut count) = (Vec::new(), 0);
            for block in from_end(&filter.candidates, limit) {
                shares.push(matching(evaluator, filter, block)?);
                count += shares[shares.len() - 1].len();
                if count >= missing {
                    break;
                }
            }
            if limit < 0 {
                shares.reverse();
            }
            vec![shares]
        } else {
            each_share(evaluator, one, false, matching)?
        };
        for piece in pieces(scan, one, shares, (missing as i64).wrapping_mul(limit.signum()))? {
            missing -= piece.len();
            found.push(piece);
        }
    }
    Ok(found)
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
    let (count, flip) = (count.max(1) as usize, if highest { -1 } else { 0 });
    let best = |evaluator: &mut Evaluator, filter: &Filter, share: &[Candidates]| {
        let key = prepare(key, filter.part)?;
        let (mut kept, mut worst, mut room) = (Vec::<(i64, u32)>::new(), i64::MAX, count);
        let trim = |kept: &mut Vec<(i64, u32)>, worst: &mut i64| {
            if kept.len() > count {
                *worst = kept.clone().select_nth_unstable(count - 1).1.0;
                kept.retain(|&(rank, _)| rank <= *worst);
            }
            reserve(kept.len(), 64)
        };
        filter.scan(evaluator, share, |evaluator, block| {
            let keys = evaluator.evaluate(&key, block)?;
            let (mut ranks, mut rows) = (Vec::new(), Vec::new());
            with_storage!(
                kind_of(&keys)?,
                T => for (position, key) in (0..).zip(Items::<T>::of(&keys)?.as_slice()) {
                    if key.ordinal() ^ flip <= worst {
                        ranks.push(key.ordinal() ^ flip);
                        rows.push(position);
                    }
                },
                _ => return fail("type"),
            );
            block.locate(&mut rows);
            kept.extend(ranks.into_iter().zip(rows));
            if kept.len() / 2 > room {
                trim(&mut kept, &mut worst)?;
                room = kept.len();
            }
            Ok(())
        })?;
        trim(&mut kept, &mut worst)?;
        Ok(Selection::Listed(kept.iter().map(|&(_, row)| row).collect()))
    };
    pieces(scan, filters, each_share(evaluator, filters, true, best)?, i64::MAX)
}

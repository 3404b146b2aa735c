//! A shard's side of a query that needs rows: all that meet the constraints, or only those that a limit could keep.

use tickstack_kdb::{Date, Kind, Symbol, Symbols, Table, Value, Vector};
use tickstack_q::budget::reserve;
use tickstack_q::kernel::num::{Items, Num, kind_of};
use tickstack_q::kernel::table;
use tickstack_q::{Evaluator, Query, Result, fail, with_storage};

use super::block::{Rows, prepare};
use super::each_share;
use super::filter::{Filter, Stretch};
use super::order::Order;
use crate::gather::gather;
use crate::piece::{Piece, longs_of, malformed, sym_of};
use crate::request::{Item, Scan};

/// Carries arrival numbers through a query. No column can have this name.
const ARRIVAL: &str = "#arrival";

fn matching(evaluator: &mut Evaluator, filter: &Filter, share: &[Stretch]) -> Result<Rows> {
    let mut rows = Rows::default();
    filter.scan(evaluator, share, |_, block| {
        rows.append(&block.rows);
        Ok(())
    })?;
    Ok(rows)
}

/// A piece for each part that has rows, from the rows of each of its shares.
fn pieces(scan: &Scan, filters: &[Filter], shares: Vec<Vec<Rows>>, limit: i64) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    for (Filter { part, .. }, shares) in filters.iter().zip(shares) {
        let mut shares = shares.into_iter();
        let mut rows = shares.next().unwrap_or_default();
        shares.for_each(|share| rows.append(&share));
        if rows.len() > 0 {
            pieces.push(part.piece(scan, &Order::of(part, part.date < scan.open)?.apply(rows, limit)?)?);
        }
    }
    Ok(pieces)
}

pub(super) fn all(evaluator: &mut Evaluator, scan: &Scan, filters: &[Filter]) -> Result<Vec<Piece>> {
    pieces(scan, filters, each_share(evaluator, filters, matching)?, i64::MAX)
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
            for stretch in from_end(&filter.stretches, limit) {
                shares.push(matching(evaluator, filter, stretch)?);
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
            each_share(evaluator, one, matching)?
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
    let best = |evaluator: &mut Evaluator, filter: &Filter, share: &[Stretch]| {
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
            with_storage!(
                kind_of(&keys)?,
                T => block.rows.zip(Items::<T>::of(&keys)?.as_slice(), |row, key| {
                    let rank = key.ordinal() ^ flip;
                    if rank <= worst {
                        kept.push((rank, row));
                    }
                }),
                _ => return fail("type"),
            );
            if kept.len() / 2 > room {
                trim(&mut kept, &mut worst)?;
                room = kept.len();
            }
            Ok(())
        })?;
        trim(&mut kept, &mut worst)?;
        Ok(Rows::Listed(kept.iter().map(|&(_, row)| row).collect()))
    };
    pieces(scan, filters, each_share(evaluator, filters, best)?, i64::MAX)
}

/// Runs a query on this shard's rows. The answer is right if no other shard has any of its symbols.
pub(super) fn per_symbol(
    evaluator: &mut Evaluator,
    scan: &Scan,
    filters: &[Filter],
    query: &Query,
) -> Result<Option<Item>> {
    let (mut pieces, mut names, groups) =
        (all(evaluator, scan, filters)?, scan.columns.clone(), query.keys()?.is_some());
    if pieces.is_empty() {
        return Ok(None);
    } else if !groups {
        for piece in &mut pieces {
            let arrivals = Value::vector(Kind::Long, piece.arrivals.clone());
            piece.rows = table::with_column(&piece.rows, &Symbol::new(ARRIVAL), arrivals)?;
        }
        names.extend(["date", ARRIVAL].map(Symbol::new).into_iter().filter(|name| !scan.columns.contains(name)));
    }
    let rows = gather(&names, pieces, scan.open)?;
    let symbols = Table::from_columns([("sym", in_use(sym_of(&rows)?))])?;
    let result = evaluator.select(&rows.into(), query)?;
    Ok(Some(match table::as_keyed(&result) {
        Some((keys, values)) => Item { tables: vec![symbols, keys.clone(), values.clone()], pieces: Vec::new() },
        None => Item { tables: vec![symbols], pieces: by_date(&table::unkey(&result)?)? },
    }))
}

fn in_use(symbols: &Symbols) -> Value {
    let mut flags = vec![0; symbols.domain().len()];
    symbols.codes().iter().for_each(|&code| flags[code as usize] = 1);
    let codes: Vec<u32> = memchr::memchr_iter(1, &flags).map(|code| code as u32).collect();
    Vector::from(Symbols::new(codes, symbols.domain().clone())).into()
}

fn by_date(rows: &Table) -> Result<Vec<Piece>> {
    let (dates, arrivals) =
        (Items::<i32>::of(table::column(rows, b"date")?)?, table::column(rows, ARRIVAL.as_bytes())?);
    let (arrivals, rest) =
        (longs_of(arrivals).ok_or_else(malformed)?, table::without(rows, &["date", ARRIVAL].map(Symbol::new))?);
    let mut end = 0;
    let piece = |day: &[i32]| {
        let range = end..end + day.len();
        end = range.end;
        Piece { date: Date(day[0]), rows: rest.slice(range.clone()), arrivals: arrivals.slice(range) }
    };
    Ok(dates.as_slice().chunk_by(|date, next| date == next).map(piece).collect())
}

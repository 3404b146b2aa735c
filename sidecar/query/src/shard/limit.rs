//! A shard's side of a query that keeps only its first or last rows. It starts from that end, and stops as soon as it
//! has enough.

use tickstack_q::{Evaluator, Result};

use super::constraints::Constraints;
use super::each_share;
use super::filter::{Access, Filter};
use super::order::Order;
use super::part::Part;
use super::rows::{matching, pieces};
use super::source::{OnDisk, Opened, Source};
use crate::piece::Piece;
use crate::request::{Effort, Scan};

/// The numbers below `count`, from the end that `limit` keeps.
fn from_end(count: usize, limit: i64) -> impl Iterator<Item = usize> {
    (0..count).map(move |index| if limit < 0 { count - 1 - index } else { index })
}

/// May give more rows than the limit keeps.
pub(super) fn limited(
    evaluator: &mut Evaluator,
    scan: &Scan,
    source: Source,
    mut limit: i64,
    effort: &mut Effort,
) -> Result<Vec<Piece>> {
    let (dates, mut found) = (source.dates_for(evaluator, scan, effort)?, Vec::new());
    for date in from_end(dates.len(), limit).map(|index| dates[index]) {
        if limit == 0 {
            break;
        }
        let rows_read = effort.rows_read;
        let pieces = match source.open(evaluator, scan, date, effort)? {
            None => continue,
            Some(Opened::Disk(on_disk)) if date >= scan.open && on_disk.segments().len() > 1 => {
                of_segments(evaluator, scan, &on_disk, limit, effort)?
            }
            Some(opened) => of_part(evaluator, scan, opened.part()?, limit, effort)?,
        };
        effort.parts_read += usize::from(effort.rows_read > rows_read);
        let count = pieces.iter().map(Piece::len).sum::<usize>() as u64;
        limit = limit.unsigned_abs().saturating_sub(count) as i64 * limit.signum();
        found.extend(pieces);
    }
    Ok(found)
}

/// The open date is in order of arrival, which its segments are in too, bar a little overlap.
fn of_segments(
    evaluator: &mut Evaluator,
    scan: &Scan,
    on_disk: &OnDisk,
    limit: i64,
    effort: &mut Effort,
) -> Result<Vec<Piece>> {
    let distance = |arrival: i64| if limit < 0 { !arrival } else { arrival };
    let (segments, count) = (on_disk.segments(), limit.unsigned_abs() as usize);
    let (mut found, mut nearest) = (Vec::new(), Vec::new());
    for number in from_end(segments.len(), limit) {
        let (first, last) = segments[number].arrivals;
        if nearest.get(count - 1).is_some_and(|&worst| worst < distance(first).min(distance(last))) {
            continue;
        }
        for piece in of_part(evaluator, scan, on_disk.part(|other| other == number)?, limit, effort)? {
            nearest.extend(piece.arrivals.iter().copied().map(distance));
            found.push(piece);
        }
        if nearest.len() >= count {
            nearest.select_nth_unstable(count - 1);
            nearest.truncate(count);
        }
    }
    Ok(found)
}

fn of_part(
    evaluator: &mut Evaluator,
    scan: &Scan,
    (part, constraints): (Part, Constraints),
    limit: i64,
    effort: &mut Effort,
) -> Result<Vec<Piece>> {
    let Some(filter) = Filter::new(&part, constraints, Access::Lying, false)? else { return Ok(Vec::new()) };
    let filters = std::slice::from_ref(&filter);
    let shares = if let Order::Lying = Order::in_table(&part, scan.open)? {
        let (mut shares, mut count) = (Vec::new(), 0);
        for block in from_end(filter.candidates.len(), limit) {
            shares.push(matching(evaluator, &filter, &filter.candidates[block..=block])?);
            count += shares[shares.len() - 1].len() as u64;
            if count >= limit.unsigned_abs() {
                break;
            }
        }
        if limit < 0 {
            shares.reverse();
        }
        vec![shares]
    } else {
        each_share(evaluator, filters, false, matching)?
    };
    effort.rows_read += filter.rows_read();
    pieces(scan, filters, shares, limit)
}

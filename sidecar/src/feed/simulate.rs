//! Publishes a made-up market at a steady rate.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tickstack_kdb::{Symbol, ipc::encode};

use super::market::{Column, Market};
use super::{Publisher, Stop};

const TICK: Duration = Duration::from_millis(10);
const MAX_BATCH_ROWS: u64 = 1000;

/// The feed ends at whichever of `rows` and `seconds` comes first.
pub struct Limits {
    /// Rows a second; `None` is as fast as possible.
    pub rate: Option<f64>,
    pub rows: Option<u64>,
    pub seconds: Option<f64>,
}

/// The tables take turns, a row each, so that they all get the same number.
pub fn simulate(publisher: &mut Publisher, only: Option<&str>, limits: Limits, stop: &Stop) -> Result<()> {
    let mut tables = Vec::new();
    for name in publisher.tables(only.map(str::as_bytes))? {
        if only.is_none_or(|only| only.as_bytes() == &*name) {
            tables.push((columns(publisher, &name)?, name));
        }
    }
    ensure!(!tables.is_empty(), "this user may publish to no table");
    let turns = tables.len() as u64;
    let (last_row, last_second) = (limits.rows.unwrap_or(u64::MAX), limits.seconds.unwrap_or(f64::INFINITY));

    let (mut market, start, mut sent) = (Market::new(), Instant::now(), 0);
    loop {
        let seconds = start.elapsed().as_secs_f64().min(last_second);
        let due = limits.rate.map_or(last_row, |rate| last_row.min((rate * seconds).ceil() as u64));
        let end = due.min(sent + MAX_BATCH_ROWS * turns);
        for (turn, (columns, name)) in (0..).zip(&tables) {
            let own = |rows: u64| rows.saturating_sub(turn).div_ceil(turns);
            let rows = (own(end) - own(sent)) as usize;
            if rows > 0 {
                publisher.send(name, &encode(&market.batch(columns, rows)), rows)?;
            }
        }
        crate::progress::advance(end - sent);
        sent = end;
        publisher.flush()?;
        let done = sent == last_row || seconds == last_second || publisher.was_refused();
        if done || stop.within(if sent == due { TICK } else { Duration::ZERO }) {
            return Ok(());
        }
    }
}

/// Without `time`, which the router stamps by the stack's own clock and zone.
fn columns(publisher: &mut Publisher, table: &Symbol) -> Result<Vec<Column>> {
    let meta = crate::output::unkeyed(&publisher.ask(&format!("meta {table}"))?);
    let columns = meta.and_then(|meta| {
        let described = meta.column("c")?.items().zip(meta.column("t")?.as_text()?).skip(1);
        described.map(|(name, &letter)| Column::new(&name.as_symbol()?.to_string(), letter)).collect()
    });
    columns.with_context(|| format!("cannot tell the columns of {table} from its meta"))
}

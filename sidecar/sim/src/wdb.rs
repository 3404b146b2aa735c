//! A wdb's process, driven as the real role drives it. Its two threads take turns.

use std::sync::Arc;

use tickstack_core::wdb::roll::{Policy, Roller, Step};
use tickstack_core::wdb::{Rules, Wdb};
use tickstack_core::wire::{EarlyFlush, Event};
use tickstack_core::{Position, Schema};
use tickstack_kdb::Date;
use tickstack_store::archive::Writer;

use crate::clocks::instant;
use crate::disk::PretendDisk;
use crate::stream::Stream;
use crate::tickerplant::TickerplantProcess;
use crate::{Settings, Violation};

pub struct WdbProcess {
    writer: Arc<Writer>,
    /// `None` at first and after a failure. End of day goes on regardless.
    pub flusher: Option<(Wdb, Stream)>,
    roller: Roller,
    /// Set while its shard is retired.
    pub keeps_from: Option<Date>,
}

/// What a turn was spent on, and how that went. `None` if there was nothing to do.
pub type Turn = Option<(&'static str, Result<(), Violation>)>;

impl WdbProcess {
    pub fn new(volume: &PretendDisk) -> WdbProcess {
        WdbProcess {
            writer: Arc::new(Writer::new(Arc::new(volume.clone()))),
            flusher: None,
            roller: Roller::default(),
            keeps_from: None,
        }
    }

    /// How far it has read.
    pub fn position(&self) -> Option<Position> {
        Some(self.flusher.as_ref()?.0.offset()?.position)
    }

    /// Has the tickerplant send an event: of the next sync's entries if `keeps_up`, or else of all that are synced.
    pub fn fetch(&mut self, tickerplant: &mut TickerplantProcess, keeps_up: bool) -> Result<(), Violation> {
        let Some((_, stream)) = &mut self.flusher else { return Ok(()) };
        stream.send(tickerplant, |from, at| if keeps_up { from.sync_after(at) } else { from.synced() }.unwrap_or(at))
    }

    /// Opens, or takes an event, or looks at the clock.
    pub fn write_down(&mut self, schema: &Schema, settings: &Settings, dates_with_rows: &[Date], now: i64) -> Turn {
        let Some((wdb, stream)) = &mut self.flusher else {
            let opened = Wdb::open(self.writer.clone(), now).map(|mut wdb| {
                wdb.expect(dates_with_rows, settings.history_days);
                (Stream::new(wdb.resume_from()), wdb)
            });
            return Some(("open", opened.map(|(stream, wdb)| self.flusher = Some((wdb, stream))).map_err(Into::into)));
        };
        let rules = Rules { schema, limits: &settings.writedown };
        let outcome = match stream.in_flight.pop_front() {
            Some(body) => Event::read(&body).map_err(Into::into).and_then(|event| Ok(wdb.apply(&event, rules, now)?)),
            None if wdb.rows() > 0 => wdb.tick(rules, now).map_err(Into::into),
            None => return None,
        };
        Some(("flush", outcome.inspect_err(|_| self.flusher = None)))
    }

    /// Has it take an rdb's request for a flush. Also says whether it made one.
    pub fn hurry(&mut self, wanted: EarlyFlush, rules: Rules, now: i64) -> (Turn, bool) {
        let Some((wdb, _)) = &mut self.flusher else { return (None, false) };
        let flushes = wdb.flushes();
        wdb.hurry(wanted);
        let (outcome, has_flushed) = (wdb.tick(rules, now).map_err(Into::into), wdb.flushes() > flushes);
        (Some(("flush", outcome.inspect_err(|_| self.flusher = None))), has_flushed)
    }

    /// Tries one step of end of day. `pick` chooses it, since the real thread goes on to the next when one fails.
    pub fn roll(
        &mut self,
        schema: &Schema,
        settings: &Settings,
        now: i64,
        pick: usize,
        ask_hdb: impl FnOnce(Date) -> Result<(), String>,
    ) -> Turn {
        let catalogue = match self.writer.catalogue() {
            Ok(catalogue) => catalogue?,
            Err(error) => return Some(("look", Err(error.into()))),
        };
        let Settings { compression, history_days, grace, .. } = *settings;
        let policy = Policy {
            layouts: schema.layouts(),
            compression,
            retention_days: history_days,
            keeps_from: self.keeps_from,
            grace,
        };
        let steps = self.roller.steps(&catalogue, &policy, instant(now));
        let step = &steps[pick.checked_rem(steps.len())?];
        let name = match step {
            Step::Merge(_) => "merge",
            Step::Install(_) => "install",
            Step::Confirm(_) => "confirm",
            Step::Release(day) if day.expires.is_some() => "expire",
            Step::Release(_) => "release",
            Step::Expire(_) => "drop",
            Step::Backfill(_) => "backfill",
        };
        Some((name, step.take(&self.writer, &policy, ask_hdb, |_| ()).map_err(Into::into)))
    }
}

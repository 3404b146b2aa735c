//! A shard's processes and its two disks. The wdb, idb and hdb share a machine, and the tickerplant has another.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tickstack_core::wdb::Rules;
use tickstack_core::wdb::roll::keeps_from;
use tickstack_core::wire::History;
use tickstack_core::{Cut, Hdb, Idb, Part, Position, Schema, Scope, Wait};
use tickstack_kdb::Date;
use tickstack_spec::Role;
use tickstack_store::archive::{Room, Stage};

use crate::disk::{Fault, PretendDisk, UNREADABLE};
use crate::rdb::RdbProcess;
use crate::tickerplant::TickerplantProcess;
use crate::wdb::{Turn, WdbProcess};
use crate::{Paths, Safeguard, Settings, Violation, on_disk, rows};

pub const STORING_ROLES: [Role; 4] = [Role::Rdb, Role::Wdb, Role::Idb, Role::Hdb];
/// With nothing going wrong, the wdb must have nothing left to do within so many turns.
const MAX_TURNS: usize = 2000;

/// What follows when an operation on a disk fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    /// The process is told, and lives on.
    Error,
    Kill,
    PowerLoss,
}

pub struct Shard {
    pub settings: Settings,
    /// The roles that have learnt of the added column and table.
    pub widened: Vec<Role>,
    /// Only its wdb and hdb run.
    pub is_retired: bool,
    pub tickerplant: TickerplantProcess,
    /// `None` until an idb has given it a cut.
    pub rdb: Option<RdbProcess>,
    pub volume: PretendDisk,
    pub wdb: WdbProcess,
    pub idb: Idb,
    other_idb: Idb,
    pub hdb: Hdb,
    /// No process, but the simulation's own view of what the wdb has committed.
    witness: Hdb,
    /// The last date that the wdb has asked the hdb to confirm.
    confirmed: Option<Date>,
    /// The same of shard 0, for a shard that has been retired.
    confirmed_elsewhere: Option<Date>,
    mishap: Mishap,
    /// The kind of operation at which the last planned mishap struck.
    pub struck: Option<&'static str>,
    pub paths: Paths,
}

fn new_idb(volume: &PretendDisk) -> Idb {
    Idb::new(Arc::new(volume.for_idb()), Room::new(1 << 20))
}

impl Shard {
    pub fn new(settings: Settings, logs: PretendDisk, volume: PretendDisk) -> Shard {
        Shard {
            tickerplant: TickerplantProcess::new(logs, settings.lacks),
            settings,
            widened: Vec::new(),
            is_retired: false,
            rdb: None,
            wdb: WdbProcess::new(&volume),
            idb: new_idb(&volume),
            other_idb: new_idb(&volume),
            hdb: Hdb::new(Arc::new(volume.spared())),
            witness: Hdb::new(Arc::new(volume.spared())),
            volume,
            confirmed: None,
            confirmed_elsewhere: None,
            mishap: Mishap::Error,
            struck: None,
            paths: Paths::default(),
        }
    }

    pub fn schema(&self, role: Role) -> &'static Arc<Schema> {
        rows::schema(self.widened.contains(&role))
    }

    pub fn widen(&mut self, role: Role) {
        self.widened.push(role);
        let schema = self.schema(Role::Rdb);
        self.rdb.iter_mut().for_each(|rdb| rdb.core.set_schema(schema));
    }

    pub fn restart(&mut self, role: Role) {
        match role {
            Role::Rdb => self.rdb = None,
            Role::Wdb => self.wdb = WdbProcess::new(&self.volume),
            Role::Idb => {
                // A new process takes the segments that it finds on trust, so blindness is a fault of the old one's.
                self.volume.set_blind(false);
                self.idb = new_idb(&self.volume);
            }
            Role::Hdb => self.hdb = Hdb::new(Arc::new(self.volume.spared())),
            _ => self.tickerplant.up = None,
        }
    }

    /// Those that use the volume.
    pub fn restart_machine(&mut self) {
        [Role::Wdb, Role::Idb, Role::Hdb].into_iter().for_each(|role| self.restart(role));
        self.other_idb = new_idb(&self.volume);
        self.witness = Hdb::new(Arc::new(self.volume.spared()));
    }

    pub fn switch_idb(&mut self) {
        std::mem::swap(&mut self.idb, &mut self.other_idb);
    }

    /// The wdb's latest watermark, confirmed or not.
    fn committed(&self) -> Result<Option<Cut>, Violation> {
        self.witness.refresh()?;
        Ok(self.witness.cut())
    }

    fn has_day_in(&self, stages: Range<Stage>) -> Result<bool, Violation> {
        let latest = self.witness.reader().refresh()?;
        Ok(latest.is_some_and(|it| it.catalogue.days.iter().any(|day| stages.contains(&day.stage))))
    }

    /// Whether end of day has a partition for the hdb to confirm.
    pub fn awaits_hdb(&self) -> Result<bool, Violation> {
        self.has_day_in(Stage::Merged..Stage::Confirmed)
    }

    /// Whether a flush is under way, and whether a roll is.
    pub fn housekeeping(&self) -> Result<(bool, bool), Violation> {
        let Some(watermark) = self.committed()?.map(|cut| cut.offset.position) else { return Ok((false, false)) };
        let is_flushing = self.cut(Role::Rdb).is_some_and(|cut| cut.offset.position < watermark);
        let is_closing = self.tickerplant.end().is_some_and(|end| end.offset.position.date > watermark.date);
        Ok((is_flushing, is_closing || self.has_day_in(Stage::Closed..Stage::Confirmed)?))
    }

    pub fn lose_power(&mut self) {
        self.volume.lose_power().note(&mut self.paths, "a volume");
        self.restart_machine();
    }

    /// It will strike once so many more of the wdb's operations have succeeded.
    pub fn plan(&mut self, mishap: Mishap, after: u32) {
        self.plan_for(None, mishap, after);
    }

    /// As [`Shard::plan`], counting only one kind of operation.
    pub fn plan_for(&mut self, kind: Option<&'static str>, mishap: Mishap, after: u32) {
        (self.mishap, self.struck) = (mishap, None);
        self.volume.set_fault(Some(Fault { kind, after, is_fatal: mishap != Mishap::Error }));
    }

    /// Returns whether there was anything to do.
    pub fn write_down(&mut self, now: i64) -> Result<bool, Violation> {
        let turn = self.wdb.write_down(self.schema(Role::Wdb), &self.settings, self.tickerplant.dates_with_rows(), now);
        self.survive(turn)
    }

    /// Returns whether there was anything to do.
    pub fn roll(&mut self, now: i64, pick: usize) -> Result<bool, Violation> {
        let (own, hdbs) = (self.schema(Role::Wdb), self.schema(Role::Hdb));
        let turn = self.wdb.roll(own, &self.settings, now, pick, |date| {
            self.confirmed = Some(date);
            self.hdb.check(date, hdbs)
        });
        self.survive(turn)
    }

    fn survive(&mut self, turn: Turn) -> Result<bool, Violation> {
        let Some((name, outcome)) = turn else { return Ok(false) };
        let refusal = self.volume.take_refusal();
        if let Some(refusal) = refusal {
            self.paths.note(format!("{refusal} on a full volume"));
            self.paths.note(format!("Full volume in {name}"));
        }
        let Some(operation) = self.volume.take_strike() else {
            return if refusal.is_some() { Ok(true) } else { outcome.map(|()| true) };
        };
        self.struck = Some(operation);
        self.paths.note(format!("{:?} in {name}", self.mishap));
        match self.mishap {
            Mishap::Error => self.paths.note_if(operation == "sync file", "a sync on a volume fails"),
            Mishap::Kill => self.restart(Role::Wdb),
            Mishap::PowerLoss => {
                // The idb may have passed on a commit that was not yet synced.
                if self.rdb.is_some() {
                    self.look(Role::Idb)?;
                    self.shed()?;
                }
                self.lose_power();
            }
        }
        Ok(true)
    }

    /// Gives each of the wdb's threads a turn. Returns whether anything was left to do.
    pub fn take_turns(&mut self, now: &mut i64, keeps_up: bool) -> Result<bool, Violation> {
        *now += 1000 + self.settings.grace.as_nanos() as i64;
        self.wdb.fetch(&mut self.tickerplant, keeps_up)?;
        let position = self.wdb.position();
        self.write_down(*now)?;
        Ok(self.roll(*now, 0)? || self.wdb.position() != position || position != self.tickerplant.synced())
    }

    /// Runs the wdb until it has read all that is synced, and has finished every roll.
    pub fn finish(&mut self, now: &mut i64, keeps_up: bool) -> Result<(), Violation> {
        for _ in 0..MAX_TURNS {
            // Twice, because the grace of a date begins at the turn after it is confirmed.
            if !self.take_turns(now, keeps_up)? && !self.take_turns(now, keeps_up)? {
                return Ok(());
            }
        }
        Err(Violation::Stuck("the end of a roll"))
    }

    /// Has the idb or the hdb take in what the wdb has committed.
    pub fn look(&mut self, role: Role) -> Result<(), Violation> {
        if role == Role::Idb {
            if self.settings.lacks == Some(Safeguard::IdbOpensSegments) {
                // It opens nothing at its first look.
                self.idb = new_idb(&self.volume);
            }
            return match self.idb.refresh(self.schema(role)) {
                Err(error) if error.to_string().contains(UNREADABLE) => {
                    self.paths.note("an idb will not confirm a segment");
                    Ok(())
                }
                refreshed => Ok(refreshed?),
            };
        }
        self.hdb.refresh()?;
        self.hdb.scrub(self.schema(role), false);
        self.hdb.trouble().map_or(Ok(()), |trouble| Err(Violation::Failed(trouble)))
    }

    /// Gives the rdb the idb's cut.
    pub fn shed(&mut self) -> Result<(), Violation> {
        let cut =
            if self.settings.lacks == Some(Safeguard::WaitForTheIdb) { self.committed()? } else { self.idb.cut() };
        let (Some(cut), schema) = (cut, self.schema(Role::Rdb)) else { return Ok(()) };
        let rdb = self.rdb.get_or_insert_with(|| RdbProcess::new(schema, cut));
        rdb.core.set_memory_cap(self.settings.memory_cap);
        rdb.adopt(cut, &mut self.paths);
        Ok(())
    }

    pub fn lift_memory_cap(&mut self) {
        self.settings.memory_cap = None;
        self.rdb.iter_mut().for_each(|rdb| rdb.core.set_memory_cap(None));
    }

    /// Has an rdb that is short of memory ask the wdb for a flush.
    pub fn ask_for_flush(&mut self, now: i64) -> Result<(), Violation> {
        let Some(wanted) = self.rdb.as_ref().and_then(|rdb| rdb.core.flush_wanted()) else { return Ok(()) };
        let rules = Rules { schema: self.schema(Role::Wdb), limits: &self.settings.writedown };
        let (turn, has_flushed) = self.wdb.hurry(wanted, rules, now);
        self.paths.note_if(has_flushed, "an rdb gets an early flush");
        self.survive(turn).map(drop)
    }

    /// Has the rdb take the event that is on its way.
    pub fn load(&mut self) -> Result<(), Violation> {
        self.rdb.as_mut().map_or(Ok(()), |rdb| rdb.load(&mut self.paths))
    }

    pub fn fetch_for_rdb(&mut self) -> Result<(), Violation> {
        self.rdb.as_mut().map_or(Ok(()), |rdb| rdb.fetch(&mut self.tickerplant))
    }

    pub fn follow(&mut self) -> Result<(), Violation> {
        self.load().and_then(|()| self.fetch_for_rdb())
    }

    pub fn cut(&self, role: Role) -> Option<Cut> {
        match role {
            Role::Rdb => self.rdb.as_ref().map(|rdb| rdb.core.cut()),
            Role::Idb => self.idb.cut(),
            _ => self.hdb.cut(),
        }
    }

    /// Where each of its processes has got to, for a trace.
    pub fn describe(&self) -> String {
        let place = |at: Option<Position>| at.map_or("-".into(), |at| format!("{}+{}", at.date, at.messages));
        let cut = |role| match self.cut(role) {
            Some(Cut { serial, offset, history }) => {
                let history = history.map_or("-".into(), |date| date.to_string());
                format!("{} (serial {serial}, run {}, history {history})", place(Some(offset.position)), offset.run)
            }
            None => "-".to_owned(),
        };
        let end = self.tickerplant.end().map(|end| end.offset);
        format!(
            "log {} (run {}, synced {}{}), wdb {}, rdb {}{} from {}, idb {}",
            place(end.map(|end| end.position)),
            end.map_or(0, |end| end.run),
            place(self.tickerplant.synced()),
            if self.tickerplant.is_stalled() { ", stalled" } else { "" },
            place(self.wdb.position()),
            place(self.rdb.as_ref().and_then(|rdb| rdb.core.offset()).map(|at| at.position)),
            if self.rdb.as_ref().is_some_and(|rdb| rdb.core.is_full()) { " (full)" } else { "" },
            cut(Role::Rdb),
            cut(Role::Idb),
        )
    }

    /// Has a retired shard's wdb apply retention as shard 0 has.
    pub fn follow_retention(&mut self, shard_0: History) {
        self.confirmed_elsewhere = shard_0.served_through.max(self.confirmed_elsewhere);
        self.wdb.keeps_from = self.settings.history_days.and_then(|days| keeps_from(shard_0, days));
    }

    /// The last date that retention may have taken from the history.
    pub fn expired(&self) -> Option<Date> {
        Some(Date(self.confirmed.max(self.confirmed_elsewhere)?.0 - self.settings.history_days? as i32))
    }

    /// A tier's share of the scope's rows, for a query that has run for `age`.
    pub fn ask(&mut self, role: Role, scope: &Scope, age: Duration) -> Result<Result<Vec<Part>, Wait>, Violation> {
        let holdings = match role {
            Role::Rdb => {
                return Ok(self.rdb.as_mut().map_or(Err(Wait::Behind), |rdb| rdb.parts(scope, &mut self.paths)));
            }
            Role::Idb => {
                let older = self.idb.cut().filter(|own| own.serial < scope.cut.serial);
                self.paths.note_if(older.is_some(), "an idb is asked about a cut that it has not confirmed");
                let cut = older.filter(|_| self.settings.lacks == Some(Safeguard::IdbWaitsForTheCut));
                self.idb.holdings(&Scope { cut: cut.unwrap_or(scope.cut), ..scope.clone() })
            }
            _ => self.hdb.holdings(scope),
        };
        let schema = self.schema(role);
        // The real gateway would have given such a query up.
        let is_overdue = age >= self.settings.grace && self.confirmed >= Some(scope.end.position.date);
        let first = *scope.dates_of(role).start();
        let reads_confirmed = self.idb.cut().and_then(|cut| cut.history) >= Some(first);
        match holdings.map(|holdings| on_disk::parts(&holdings, schema, &mut self.paths)) {
            Ok(Err(Violation::Failed(_))) if is_overdue => Ok(Err(Wait::Gone)),
            Err(Wait::Gone) if !is_overdue => Err(Violation::Failed("segments went within their grace".into())),
            // Segments of a date that the hdb has confirmed are not checked, since few queries will read them.
            Ok(Err(Violation::Failed(failure))) if failure.contains(UNREADABLE) && reads_confirmed => {
                Ok(Err(Wait::Gone))
            }
            Ok(Err(Violation::Failed(failure))) => {
                // A process that has taken in nothing for longer than the grace may find files gone. That fails a query,
                // and must never shorten an answer.
                let own = self.cut(role).and_then(|cut| cut.history);
                let first = self.hdb.history().first;
                let is_stale =
                    self.committed()?.and_then(|cut| cut.history) != own || self.witness.history().first != first;
                // Segments that a query keeps to may go at any time.
                let has_lost_segments = role == Role::Idb && reads_confirmed && scope.unmerged_from.is_some();
                if !is_stale && !has_lost_segments {
                    return Err(Violation::Failed(failure));
                }
                self.look(role)?;
                self.paths.note("files go under a stalled reader");
                Ok(Err(Wait::Behind))
            }
            Ok(parts) => parts.map(Ok),
            Err(wait) => Ok(Err(wait)),
        }
    }
}

//! A shard's processes and its two disks. The wdb, idb and hdb share a machine, and the tickerplant has another.

use std::sync::Arc;
use std::time::Duration;

use tickstack_core::wdb::roll::keeps_from;
use tickstack_core::wire::History;
use tickstack_core::{Cut, Hdb, Idb, Part, Schema, Scope, Wait};
use tickstack_kdb::Date;
use tickstack_spec::Role;
use tickstack_store::archive::Room;

use crate::disk::{Fault, PretendDisk};
use crate::rdb::RdbProcess;
use crate::tickerplant::TickerplantProcess;
use crate::wdb::{Turn, WdbProcess};
use crate::{Paths, Settings, Violation, on_disk, rows};

pub const STORING_ROLES: [Role; 4] = [Role::Rdb, Role::Wdb, Role::Idb, Role::Hdb];
/// With nothing going wrong, the wdb must have nothing left to do within so many turns.
const MAX_TURNS: usize = 2000;

/// What follows when an operation of the wdb fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    /// It opens again on the same writer, or tries the step again.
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
    pub hdb: Hdb,
    /// The last date that the wdb has asked the hdb to confirm.
    confirmed: Option<Date>,
    /// The same of shard 0, for a shard that has been retired.
    confirmed_elsewhere: Option<Date>,
    mishap: Mishap,
    /// The kind of operation at which the last planned mishap struck.
    pub struck: Option<&'static str>,
    pub paths: Paths,
}

impl Shard {
    pub fn new(settings: Settings, logs: PretendDisk, volume: PretendDisk) -> Shard {
        Shard {
            settings,
            widened: Vec::new(),
            is_retired: false,
            tickerplant: TickerplantProcess::new(logs),
            rdb: None,
            wdb: WdbProcess::new(&volume),
            idb: Idb::new(Arc::new(volume.spared()), Room::new(1 << 20)),
            hdb: Hdb::new(Arc::new(volume.spared())),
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
            Role::Idb => self.idb = Idb::new(Arc::new(self.volume.spared()), Room::new(1 << 20)),
            Role::Hdb => self.hdb = Hdb::new(Arc::new(self.volume.spared())),
            _ => self.tickerplant.up = None,
        }
    }

    /// Those that use the volume.
    pub fn restart_machine(&mut self) {
        [Role::Wdb, Role::Idb, Role::Hdb].into_iter().for_each(|role| self.restart(role));
    }

    pub fn lose_power(&mut self) {
        self.volume.lose_power();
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
        let Some(operation) = self.volume.take_strike() else { return outcome.map(|()| true) };
        self.struck = Some(operation);
        self.paths.note(format!("{:?} in {name}", self.mishap));
        match self.mishap {
            Mishap::Error => {}
            Mishap::Kill => self.restart(Role::Wdb),
            Mishap::PowerLoss => {
                // The idb may have passed on a commit that was not yet synced.
                if self.rdb.is_some() {
                    self.look(Role::Idb)?;
                    self.shed();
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
        Err(Violation::Stuck)
    }

    /// Has the idb or the hdb take in what the wdb has committed.
    pub fn look(&mut self, role: Role) -> Result<(), Violation> {
        if role == Role::Idb {
            return Ok(self.idb.refresh(self.schema(role))?);
        }
        self.hdb.refresh()?;
        self.hdb.scrub(self.schema(role), false);
        self.hdb.trouble().map_or(Ok(()), |trouble| Err(Violation::Failed(trouble)))
    }

    /// Gives the rdb the idb's cut.
    pub fn shed(&mut self) {
        let (Some(cut), schema) = (self.idb.cut(), self.schema(Role::Rdb)) else { return };
        self.rdb.get_or_insert_with(|| RdbProcess::new(schema, cut)).adopt(cut, &mut self.paths);
    }

    pub fn follow(&mut self) -> Result<(), Violation> {
        self.rdb.as_mut().map_or(Ok(()), |rdb| rdb.follow(&mut self.tickerplant, &mut self.paths))
    }

    pub fn cut(&self, role: Role) -> Option<Cut> {
        match role {
            Role::Rdb => self.rdb.as_ref().map(|rdb| rdb.core.cut()),
            Role::Idb => self.idb.cut(),
            _ => self.hdb.cut(),
        }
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
            Role::Idb => self.idb.holdings(scope),
            _ => self.hdb.holdings(scope),
        };
        let schema = self.schema(role);
        // The real gateway would have given such a query up.
        let is_overdue = age >= self.settings.grace && self.confirmed >= Some(scope.end.position.date);
        match holdings.map(|holdings| on_disk::parts(&holdings, schema, &mut self.paths)) {
            Ok(Err(Violation::Failed(_))) if is_overdue => Ok(Err(Wait::Gone)),
            Err(Wait::Gone) if !is_overdue => Err(Violation::Failed("segments went within their grace".into())),
            Ok(Err(Violation::Failed(failure))) => {
                // A process that has not looked for longer than the grace may find files gone. That fails a query,
                // and must never shorten an answer.
                let dates = |shard: &Shard| (shard.cut(role).map(|cut| cut.history), shard.hdb.history().first);
                let before = dates(self);
                self.look(role)?;
                if dates(self) == before {
                    return Err(Violation::Failed(failure));
                }
                self.paths.note("files go under a stalled reader");
                Ok(Err(Wait::Behind))
            }
            Ok(parts) => parts.map(Ok),
            Err(wait) => Ok(Err(wait)),
        }
    }
}

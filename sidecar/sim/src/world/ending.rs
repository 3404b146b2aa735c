//! The end of a run: once the faults stop, the stack must catch up by itself, and keep working through an outage of
//! any part that it can do without.

use tickstack_kdb::Date;
use tickstack_spec::{Durability, Role};

use super::World;
use crate::checker::Places;
use crate::client::Client;
use crate::rows::sym_of;
use crate::shard::Shard;
use crate::spells::Spell;
use crate::{Summary, Violation, database};

/// Far more steps than anything takes that is not stuck.
const PATIENCE: u64 = 100_000;
/// Enough for a flush.
const OUTAGE_STEPS: usize = 500;

impl World {
    pub(super) fn end(&mut self) -> Result<Summary, Violation> {
        // Every shard comes back, so that all the logs can be read.
        self.control.edit(self.shards.len(), false);
        self.heal()?;
        self.serve_a_query("an answer, once the faults had stopped")?;
        match self.rng.u8(..3) {
            0 if self.shards.len() > 1 && self.settings.divert_after.is_some() => self.go_without_a_shard()?,
            _ => self.go_through_outage()?,
        }
        self.heal()?;
        self.check_what_is_stored()?;

        let mut paths = std::mem::take(&mut self.paths);
        self.shards.iter().flat_map(|shard| [&shard.paths, &shard.tickerplant.paths]).for_each(|it| paths.add(it));
        let disks = self.shards.iter().flat_map(|shard| [&shard.tickerplant.disk, &shard.volume]);
        Ok(Summary {
            steps: self.steps,
            acknowledged_rows: self.checker.acknowledged.len(),
            reads: self.gateway.reads,
            paths,
            checksums: disks.map(|disk| disk.checksum()).collect(),
        })
    }

    /// Restarts nothing that is running, and leaves wrong clocks wrong.
    fn heal(&mut self) -> Result<(), Violation> {
        self.trace(format_args!("the faults stop"));
        self.end_spells(u64::MAX);
        for shard in &self.shards {
            [&shard.tickerplant.disk, &shard.volume].into_iter().for_each(|disk| disk.set_fault(None));
        }
        self.wait_for("the shards that the manifest asks for", |world| {
            world.control.is_settled && world.shards.iter().all(|shard| shard.tickerplant.is_writable())
        })?;
        self.wait_for("an acknowledgement", |world| world.clients.iter().all(Client::is_done))
    }

    fn wait_for(&mut self, what: &'static str, has_come: impl Fn(&World) -> bool) -> Result<(), Violation> {
        let deadline = self.steps + PATIENCE;
        while !has_come(self) {
            if self.steps > deadline {
                return Err(Violation::Stuck(what));
            }
            self.step(false)?;
        }
        Ok(())
    }

    /// One that begins now.
    fn serve_a_query(&mut self, what: &'static str) -> Result<(), Violation> {
        self.gateway.give_up();
        let reads = self.gateway.reads;
        self.wait_for(what, |world| world.gateway.reads > reads)
    }

    /// Neither feeds nor queries need the operator or the write-down, and queries need no room for logs.
    fn go_through_outage(&mut self) -> Result<(), Violation> {
        let index = self.rng.usize(..self.shards.len());
        let (name, spell) = [
            ("the planner", Spell::FrozenPlanner),
            ("a wdb", Spell::Frozen(Role::Wdb, index)),
            ("room on a volume", Spell::FullVolume(index)),
            ("new segments", Spell::BlindIdb(index)),
            ("room for logs", Spell::FullLogs(index)),
        ][self.rng.usize(..5)];
        self.trace(format_args!("{spell:?} from now on"));
        // The query may have needed no idb.
        self.wait_for("an idb's cut", |world| world.shards.iter().all(|shard| shard.rdb.is_some()))?;
        match spell {
            Spell::BlindIdb(_) => self.finish_rolls(index)?,
            _ => self.clocks.truth.date.0 += self.rng.i32(0..2),
        }
        if !matches!(spell, Spell::FrozenPlanner | Spell::FullLogs(_)) {
            // With no flush to come, queries rightly wait for an rdb that is at its cap.
            self.shards[index].lift_memory_cap();
        }
        self.cast(spell, u64::MAX);
        (0..OUTAGE_STEPS).try_for_each(|_| self.step(true))?;
        if spell != Spell::FullLogs(index) {
            self.wait_for("an acknowledgement in an outage", |world| world.clients.iter().all(Client::is_done))?;
        }
        self.serve_a_query("an answer in an outage")?;
        self.paths.note(format!("work goes on without {name}"));
        Ok(())
    }

    /// A feed that connects again must have a shard's own rows acknowledged while that shard takes none.
    fn go_without_a_shard(&mut self) -> Result<(), Violation> {
        const ATTEMPTS: usize = 40;
        let index = self.control.home_of(sym_of(self.checker.next_id()));
        self.cast(Spell::Frozen(Role::Tickerplant, index), u64::MAX);
        // A sync call that follows held rows waits for their shard, so the first attempts must fail.
        for _ in 0..ATTEMPTS {
            let is_its_own = |id: i64| self.control.home_of(sym_of(id)) == index;
            let rows = (self.checker.next_id()..).position(is_its_own).map(|before| before + 1);
            self.clients[0].connection = None;
            [None, rows, None].into_iter().for_each(|rows| self.have_client_send(0, rows));
            for _ in 0..2 * OUTAGE_STEPS {
                self.step(false)?;
                if self.clients[0].is_done() {
                    self.paths.note("work goes on without a tickerplant");
                    return Ok(());
                }
            }
        }
        Err(Violation::Stuck("an acknowledgement of diverted rows"))
    }

    /// An idb that can confirm nothing cannot follow a roll, so this leaves its shard none to make.
    fn finish_rolls(&mut self, index: usize) -> Result<(), Violation> {
        let ends = self.shards.iter().filter_map(|shard| shard.tickerplant.end()).map(|end| end.offset.position.date);
        let routers = self.routers.iter_mut().map(|router| router.core.date(self.clocks.truth));
        let latest = ends.chain(routers).fold(self.clocks.latest_date(), Date::max);
        let shard = &mut self.shards[index];
        shard.tickerplant.advance_to(latest)?;
        shard.finish(&mut self.clocks.truth.clock, false)?;
        shard.look(Role::Idb)
    }

    /// Cuts the power, closes the last date, lets every roll finish, and checks what another power loss then leaves.
    fn check_what_is_stored(&mut self) -> Result<(), Violation> {
        self.shards.iter_mut().for_each(Shard::lift_memory_cap);
        let loses_power = self.scenario.durability == Durability::Disk;
        for (index, shard) in self.shards.iter_mut().enumerate().filter(|_| loses_power) {
            shard.restart(Role::Tickerplant);
            shard.tickerplant.disk.lose_all_unsynced();
            shard.tickerplant.start(Durability::Disk, self.clocks.of(Role::Tickerplant, index))?;
        }
        self.gateway.check_now(&mut self.shards, &self.checker)?;

        let ends = self.shards.iter().filter_map(|shard| shard.tickerplant.end());
        let next = Date(ends.map(|end| end.offset.position.date.0).max().unwrap_or_default() + 1);
        for shard in &mut self.shards {
            shard.tickerplant.advance_to(next)?;
        }
        self.subscriber.finish(&mut self.shards, &self.checker)?;
        let (mut places, now) = (Places::new(), &mut self.clocks.truth.clock);
        for shard in &mut self.shards {
            shard.finish(now, false)?;
            if loses_power {
                shard.volume.lose_all_unsynced();
                shard.restart_machine();
                shard.finish(now, false)?;
            }
            places.extend(database::check(shard)?);
        }
        self.checker.check_order(&places)?;
        self.gateway.check_now(&mut self.shards, &self.checker)
    }
}

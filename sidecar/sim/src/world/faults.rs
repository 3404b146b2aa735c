//! Making each [`Hazard`] happen, and counting what it met.

use std::ops::Range;

use tickstack_kdb::Date;
use tickstack_spec::{Durability, Role};

use super::{ROUTERS, World};
use crate::hazard::{HOUSEKEEPING, Hazard};
use crate::spells::Spell;
use crate::{Mishap, Violation};

impl World {
    pub(super) fn meet_hazard(&mut self) -> Result<(), Violation> {
        let hazard = self.scenario.hazards[self.rng.usize(..self.scenario.hazards.len())];
        let (index, number) = (self.rng.usize(..self.shards.len()), self.rng.usize(..ROUTERS));
        self.trace(format_args!("{hazard:?}: shard {index}, router {number}"));
        let (is_flushing, is_rolling) = self.shards[index].housekeeping()?;
        let under_way = [is_flushing, is_rolling, self.control.is_resharding()];
        if self.strike(hazard, index, number)? {
            self.paths.note(format!("{hazard:?}"));
            for (work, _) in HOUSEKEEPING.iter().zip(under_way).filter(|(_, is_under_way)| *is_under_way) {
                self.paths.note(format!("{hazard:?} during {work}"));
            }
        }
        Ok(())
    }

    /// Returns whether it found anything to strike.
    fn strike(&mut self, hazard: Hazard, index: usize, number: usize) -> Result<bool, Violation> {
        use Hazard::*;
        let mishaps = [Mishap::Kill, Mishap::Error, Mishap::PowerLoss];
        let mishap = mishaps[self.rng.usize(..3) * usize::from(self.scenario.durability == Durability::Disk)];
        let shard = &mut self.shards[index];
        match hazard {
            KillTickerplant | StopTickerplant if shard.tickerplant.up.is_none() => return Ok(false),
            KillRdb | KillIdb | FreezeRdb | FreezeIdb | FreezeTickerplant if shard.is_retired => return Ok(false),
            // One that is starting would take the segments on trust.
            BlindIdb if shard.cut(Role::Idb).is_none() => return Ok(false),

            SwitchIdb if shard.is_retired || self.spells.holds(Spell::BlindIdb(index)) => return Ok(false),

            SwitchIdb => shard.switch_idb(),
            KillRouter => {
                self.cut_links(number, 0..self.shards.len());
                self.routers[number] = self.start_router(number);
            }
            KillTickerplant => shard.restart(Role::Tickerplant),
            StopTickerplant => {
                shard.restart(Role::Tickerplant);
                self.cast_briefly(Spell::Frozen(Role::Tickerplant, index));
            }
            KillRdb => shard.restart(Role::Rdb),
            KillWdb => shard.restart(Role::Wdb),
            KillIdb => shard.restart(Role::Idb),
            KillHdb => shard.restart(Role::Hdb),
            KillGateway => self.gateway.restart(),

            TripTickerplant => shard.tickerplant.plan(None, mishap, self.rng.u32(..8)),
            TripRoll => {
                shard.tickerplant.plan(None, mishap, self.rng.u32(..14));
                self.clocks.truth.date.0 += 1;
                shard.tickerplant.advance_to(self.clocks.of(Role::Tickerplant, index).date)?;
            }
            TripWdb => self.trip_wdb(index, mishap)?,
            CutLogsPower => shard.tickerplant.lose_power(),
            CutVolumePower => shard.lose_power(),
            FailLogSync => shard.tickerplant.plan(Some("sync file"), Mishap::Error, self.rng.u32(..4)),
            FailVolumeSync => shard.plan_for(Some("sync file"), Mishap::Error, self.rng.u32(..20)),
            FillLogs => self.cast_briefly(Spell::FullLogs(index)),
            FillVolume => self.cast_briefly(Spell::FullVolume(index)),
            BlindIdb => self.cast_briefly(Spell::BlindIdb(index)),

            DropRouterLink => return Ok(self.cut_links(number, index..index + 1)),
            DropRdbStream => return Ok(shard.rdb.as_mut().map(|rdb| rdb.stream.disconnect()).is_some()),
            DropWdbStream => return Ok(shard.wdb.flusher.as_mut().map(|(_, stream)| stream.disconnect()).is_some()),
            AbandonFeed => return Ok(self.rng.choice(&mut self.clients).and_then(|it| it.connection.take()).is_some()),
            DropFeed => {
                let router = &mut self.routers[number];
                return Ok(self.rng.choice(router.connections.keys().copied()).map(|it| router.close(it)).is_some());
            }

            DelayWrites => self.cast_briefly(Spell::SlowWrites(number, index)),
            DelayReceipts => self.cast_briefly(Spell::SlowReceipts(number, index)),
            DelayStream => self.cast_briefly(Spell::SlowStream([Role::Rdb, Role::Wdb][number % 2], index)),
            DelaySync => self.cast_briefly(Spell::SlowSync(index)),
            FreezeRouter => self.cast_briefly(Spell::Frozen(Role::Router, number)),
            FreezeTickerplant => self.cast_briefly(Spell::Frozen(Role::Tickerplant, index)),
            FreezeRdb => self.cast_briefly(Spell::Frozen(Role::Rdb, index)),
            FreezeWdb => self.cast_briefly(Spell::Frozen(Role::Wdb, index)),
            FreezeIdb => self.cast_briefly(Spell::Frozen(Role::Idb, index)),
            FreezeHdb => self.cast_briefly(Spell::Frozen(Role::Hdb, index)),
            FreezeGateway => self.cast_briefly(Spell::Frozen(Role::Gateway, 0)),
            FreezePlanner => self.cast_briefly(Spell::FrozenPlanner),

            ClockForward | ClockBack => {
                let (role, which) =
                    [(Role::Router, number), (Role::Tickerplant, index), (Role::Wdb, index)][self.rng.usize(..3)];
                let direction = if hazard == ClockForward { 1 } else { -1 };
                let changes_date = self.clocks.jump(role, which, direction, &mut self.rng);
                self.paths.note(format!("{hazard:?} in the {role}"));
                self.paths.note_if(changes_date, &format!("{hazard:?} to another date"));
            }
            EndDay => self.clocks.truth.date.0 += 1,
            CloseDate => {
                let router = &mut self.routers[number].core;
                let open = router.date(self.clocks.of(Role::Router, number));
                router.close_date(open, Date(open.0 + 1))?;
            }
            EditShards => self.edit_shards(),
        }
        Ok(true)
    }

    /// For as long as some more hazards take to come, so that it meets them.
    fn cast_briefly(&mut self, spell: Spell) {
        let hazards = f64::from([2, 8, 8, 32][self.rng.usize(..4)]) * self.rng.f64();
        self.cast(spell, self.steps + (hazards / self.scenario.hazard_rate) as u64);
    }

    pub(super) fn cast(&mut self, spell: Spell, ends_at: u64) {
        self.spells.begin(spell, ends_at);
        let room = [0, 100, 2000][self.rng.usize(..3)];
        match spell {
            Spell::FullLogs(index) => self.shards[index].tickerplant.disk.set_room(Some(self.rng.usize(..=room))),
            Spell::FullVolume(index) => self.shards[index].volume.set_room(Some(self.rng.usize(..=room))),
            Spell::BlindIdb(index) => self.shards[index].volume.set_blind(true),
            _ => {}
        }
    }

    pub(super) fn end_spells(&mut self, through: u64) {
        while let Some(spell) = self.spells.take_ended(through) {
            self.trace(format_args!("{spell:?} ends"));
            match spell {
                Spell::FullLogs(index) => self.shards[index].tickerplant.disk.set_room(None),
                Spell::FullVolume(index) => self.shards[index].volume.set_room(None),
                Spell::BlindIdb(index) => self.shards[index].volume.set_blind(false),
                _ => {}
            }
        }
    }

    /// The steps of a roll are short and far apart, so a mishap that is left to chance would seldom strike one.
    fn trip_wdb(&mut self, index: usize, mishap: Mishap) -> Result<(), Violation> {
        // Each commit is a rename.
        let (kind, reach) = [(Some("rename"), 2), (None, 10), (None, 20), (None, 60), (None, 250)][self.rng.usize(..5)];
        self.shards[index].plan_for(kind, mishap, self.rng.u32(..reach));
        if !self.roll(index)? {
            self.fetch_for_wdb(index, false)?;
            self.write_down(index)?;
        }
        if self.rng.bool() {
            self.shards[index].volume.set_fault(None);
        }
        Ok(())
    }

    /// Any leading part of what was on its way may still arrive. Returns whether there was a connection.
    pub(super) fn cut_links(&mut self, router: usize, shards: Range<usize>) -> bool {
        let cut = self.shards[shards].iter_mut().map(|shard| shard.tickerplant.cut_link(router, &mut self.rng));
        cut.filter(|&was_connected| was_connected).count() > 0
    }
}

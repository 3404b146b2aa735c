//! How shards join and leave a running stack.
//!
//! A shard is started, then read, then written to. It leaves the other way round. Each step is taken only once every
//! process has caught up with the one before, so no query waits for a shard that may never come up, and no row goes
//! where a reader does not look. A step depends on nothing but the spec, the configuration and the reports, so a new
//! edit or a new driver can take over at any point.

use std::{fmt, ops::Range};

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::{Process, Report, Role, ShardMap, Spec, StackConfig, Standing, Straggler};

/// The stages of a shard that no router sends rows to. Each date is the last on which it has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Removal {
    /// Its tickerplant is to refuse rows, and hand its `.ts.upd` numbers to shard 0.
    Sealing,
    /// It keeps its roles until that date is merged, and every subscriber and pipeline has read it.
    Sealed(Date),
    /// New queries ask only its hdb. Its other roles stay for those in progress.
    Leaving(Date),
    Retired(Date),
}

/// How far a re-shard has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Stable,
    /// New shards are coming up.
    Starting,
    /// Routers are going over to the new shard map.
    Switching,
    /// The new map is in effect, and removed shards wait for end of day.
    Draining,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ShardMap {
    pub(crate) fn of(spec: &Spec, epoch: u64) -> Self {
        Self { epoch, shards: spec.shards, strategy: spec.sharding.strategy, pins: spec.sharding.pins.clone() }
    }
}

impl StackConfig {
    /// How many shards may hold rows, retired ones included.
    pub fn shards_with_rows(&self) -> u32 {
        self.removed.keys().map(|shard| shard + 1).fold(self.shards, u32::max)
    }

    /// The shards that take no new rows, and whose logs are still read.
    pub fn draining(&self) -> Range<u32> {
        self.shard_map.shards..self.shards
    }

    /// The shards that only an hdb answers for, each with its last date.
    pub fn retired(&self) -> impl Iterator<Item = (u32, Date)> {
        self.removed.iter().filter_map(|(&shard, removal)| match *removal {
            Removal::Leaving(through) | Removal::Retired(through) => Some((shard, through)),
            Removal::Sealing | Removal::Sealed(_) => None,
        })
    }

    pub fn has_retired(&self, shard: u32) -> bool {
        self.retired().any(|(retired, _)| retired == shard)
    }

    /// Whether the stack has a step of its own to take some time, with no edit.
    pub fn is_draining(&self) -> bool {
        !self.draining().is_empty() || self.removed.values().any(|removal| matches!(removal, Removal::Leaving(_)))
    }

    pub fn phase(&self, spec: &Spec, reports: &[Report]) -> Phase {
        let epoch = self.shard_map.epoch;
        let is_behind = |report: &Report| report.standing.map_epoch.is_some_and(|own| own != epoch);
        if self.shards < spec.shards {
            Phase::Starting
        } else if self.shard_map != ShardMap::of(spec, epoch) || reports.iter().any(is_behind) {
            Phase::Switching
        } else if self.is_draining() {
            Phase::Draining
        } else {
            Phase::Stable
        }
    }

    /// What keeps a draining shard from retiring; `None` if nothing does.
    pub fn drain_waits_for(&self, shard: u32, reports: &[Report]) -> Option<String> {
        let Some(&Removal::Sealed(last)) = self.removed.get(&shard) else {
            return Some("the routers to switch".into());
        };
        let unfinished = |role, is_finished: &dyn Fn(&Standing) -> bool| {
            let concerned = self.of_role(role).filter(|it| role != Role::Hdb || it.shard == Some(shard));
            let is_unfinished =
                |process: &&Process| process.report(reports).is_none_or(|it| !is_finished(&it.standing));
            concerned.filter(is_unfinished).map(|process| &process.name).next()
        };
        if unfinished(Role::Tickerplant, &|it| it.open_date > Some(last)).is_some() {
            Some(format!("the end of {last}"))
        } else if let Some(hdb) = unfinished(Role::Hdb, &|it| it.served_through >= Some(last)) {
            Some(format!("{hdb} to serve {last}"))
        } else if let Some(unit) = self.processes.iter().find(|it| it.has_yet_to_read(last, reports)) {
            Some(format!("{} to read the rest of {last}", unit.name))
        } else {
            let have_read = |it: &Standing| it.subscribers_date.is_none_or(|date| date > last);
            let server = unfinished(Role::Router, &have_read).or_else(|| unfinished(Role::Chained, &have_read))?;
            Some(format!("a subscriber of {server} to read the rest of {last}"))
        }
    }

    /// What has happened to the shards since `before`, in words.
    pub fn shard_news(&self, before: &StackConfig) -> Vec<String> {
        let mut news = Vec::from_iter((before.shards..self.shards).map(|shard| format!("shard {shard} has joined")));
        if self.shard_map != before.shard_map {
            news.push(format!(
                "new rows go by shard map {}, to {} of the shards",
                self.shard_map.epoch, self.shard_map.shards
            ));
        }
        let changed = self.removed.iter().filter(|(shard, removal)| before.removed.get(shard) != Some(removal));
        news.extend(changed.filter_map(|(shard, removal)| match removal {
            Removal::Sealed(last) => Some(format!("shard {shard} is draining, until {last} is merged")),
            Removal::Retired(last) => Some(format!("shard {shard} has retired, and serves its history up to {last}")),
            Removal::Sealing | Removal::Leaving(_) => None,
        }));
        news
    }

    pub fn of_role(&self, role: Role) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(move |process| process.role == role)
    }
}

impl Process {
    /// A pipeline that is down or not ready may have a checkpoint in that date. A companion keeps no place.
    fn has_yet_to_read(&self, date: Date, reports: &[Report]) -> bool {
        let report = self.report(reports);
        match report.and_then(|report| report.standing.subscribers_date) {
            Some(reached) => self.role.has_units() && reached <= date,
            None => self.role == Role::Pipeline && report.is_none_or(|report| report.waiting_for.is_some()),
        }
    }
}

/// The latest date that any tickerplant has open.
pub(crate) fn open_date(reports: &[Report]) -> Option<Date> {
    reports.iter().filter_map(|report| report.standing.open_date).max()
}

/// Takes one step, if one is due, in a configuration that every process has caught up with. Returns whom it waits for.
pub(crate) fn advance(config: &mut StackConfig, spec: &Spec, reports: &[Report]) -> Vec<Straggler> {
    let epoch = config.shard_map.epoch;
    if config.shards < spec.shards || !config.established || config.removed.range(..spec.shards).next().is_some() {
        (config.shards, config.established) = (config.shards.max(spec.shards), true);
        config.removed.retain(|&shard, _| shard >= spec.shards);
        Vec::new()
    } else if config.shard_map != ShardMap::of(spec, epoch) {
        // Subscribers read a new shard from the date that they have reached, so it must take no rows on an earlier one.
        let open = open_date(reports);
        let behind = awaited(config, reports, "has yet to open the stack's date", |process, standing| {
            process.role == Role::Tickerplant && standing.open_date < open
        });
        if behind.is_empty() {
            config.shard_map = ShardMap::of(spec, epoch + 1);
        }
        behind
    } else {
        drain(config, reports)
    }
}

fn drain(config: &mut StackConfig, reports: &[Report]) -> Vec<Straggler> {
    let before = config.clone();
    let in_use = reports.iter().map(|report| report.standing.shards_in_use).max().unwrap_or(0);
    for shard in (before.shard_map.shards..before.shards_with_rows()).rev() {
        let own = before.of_role(Role::Tickerplant).find(|process| process.shard == Some(shard));
        let sealed_through = own.and_then(|own| own.report(reports)?.standing.sealed_through);
        let next = match before.removed.get(&shard).copied() {
            None => Removal::Sealing,
            Some(Removal::Sealing) => sealed_through.map_or(Removal::Sealing, Removal::Sealed),
            // From the top down, which keeps the shards that are read numbered from 0 without a gap.
            Some(Removal::Sealed(last))
                if shard + 1 == config.shards && before.drain_waits_for(shard, reports).is_none() =>
            {
                config.shards = shard;
                Removal::Leaving(last)
            }
            Some(Removal::Leaving(last)) if in_use <= shard => Removal::Retired(last),
            Some(same) => same,
        };
        config.removed.insert(shard, next);
    }
    awaited(config, reports, "has yet to hand its .ts.upd numbers to shard 0", |process, _| {
        let removal = process.shard.and_then(|shard| config.removed.get(&shard));
        process.role == Role::Tickerplant && removal == Some(&Removal::Sealing)
    })
}

fn awaited(
    config: &StackConfig,
    reports: &[Report],
    reason: &str,
    is_awaited: impl Fn(&Process, &Standing) -> bool,
) -> Vec<Straggler> {
    let chosen = |process: &&Process| process.report(reports).is_some_and(|it| is_awaited(process, &it.standing));
    config.processes.iter().filter(chosen).map(|process| process.straggling(reason)).collect()
}

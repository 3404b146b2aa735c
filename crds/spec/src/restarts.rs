//! The order in which processes are replaced, and stopped.

use std::cmp::Reverse;

use crate::{Role, Slot, Standing};

/// Readers go before the tickerplant, so that a new one never writes what an old one cannot read.
const WITHIN_A_SHARD: [Role; 5] = [Role::Hdb, Role::Idb, Role::Rdb, Role::Wdb, Role::Tickerplant];
/// Those that publish go first, and then routers, while the tickerplants can still take what they hold. After that no
/// role outlives one that it reads.
const STOP_ORDER: [&[Role]; 6] = [
    &[Role::Pipeline, Role::Companion],
    &[Role::Router],
    &[Role::Gateway],
    &[Role::Chained, Role::Rdb, Role::Idb, Role::Hdb],
    &[Role::Wdb],
    &[Role::Tickerplant, Role::Discovery],
];

/// The roles to have stopped by now, on the way to stopping them all.
pub fn roles_to_stop(is_running: impl Fn(Role) -> bool) -> Vec<Role> {
    let reached = STOP_ORDER.iter().position(|roles| roles.iter().any(|&role| is_running(role)));
    STOP_ORDER[..reached.map_or(STOP_ORDER.len(), |stage| stage + 1)].concat()
}

#[derive(Clone, Debug)]
pub struct Member<'a> {
    pub slot: Slot<'a>,
    /// It was started with another image, or other settings that need a restart.
    pub is_outdated: bool,
    pub health: Health,
}

#[derive(Clone, Debug)]
pub enum Health {
    Serving(Standing),
    Starting,
    /// It has not served for a while, and waiting may not mend it.
    Stuck,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replacement<'a> {
    pub now: Vec<Slot<'a>>,
    /// Why the next in turn must wait.
    pub held_by: Option<String>,
}

/// Which outdated processes to replace.
///
/// One that is stuck goes out of turn: it serves nobody, and the edit may be what mends it.
///
/// Pipelines and companions go last, each unit by itself, so that a broken one holds up only its own replicas.
pub fn to_replace<'a>(members: &[Member<'a>]) -> Replacement<'a> {
    let (units, own): (Vec<_>, Vec<_>) = members.iter().cloned().partition(|member| member.slot.role.has_units());
    let (mut next, is_their_turn) = (in_turn(&own), own.iter().all(|member| !member.is_outdated));
    for replicas in units.chunk_by(|a, b| a.slot.group() == b.slot.group()) {
        if is_their_turn {
            let Replacement { now, held_by } = in_turn(replicas);
            next.now.extend(now);
            next.held_by = next.held_by.or(held_by);
        } else {
            let stuck = replicas.iter().filter(|it| it.is_outdated && matches!(it.health, Health::Stuck));
            next.now.extend(stuck.map(|member| member.slot));
        }
    }
    next
}

fn in_turn<'a>(members: &[Member<'a>]) -> Replacement<'a> {
    let outdated = || members.iter().filter(|member| member.is_outdated);
    let Some(first) = outdated().map(|member| turn(member.slot)).min() else { return Replacement::default() };
    let is_next = |member: &Member| member.is_outdated && turn(member.slot) == first;
    let held_by = members.iter().find_map(|member| {
        let reason = match &member.health {
            Health::Serving(standing) if standing.merging => "finish its merge",
            _ if is_next(member) => return None,
            Health::Serving(standing) => standing.catching_up.then_some("catch up")?,
            Health::Starting | Health::Stuck => "serve",
        };
        Some(format!("{} to {reason}", member.slot.name()))
    });
    let goes = |member: &&Member| matches!(member.health, Health::Stuck) || held_by.is_none() && is_next(member);
    Replacement { now: outdated().filter(goes).map(|member| member.slot).collect(), held_by }
}

/// Nothing needs discovery, so an image that cannot run at all does no harm there. Shard 0 then tries each role before
/// the other shards, which go side by side. Routers are last, because their feeds must reconnect.
fn turn(Slot { role, shard, replica, .. }: Slot) -> impl Ord + use<> {
    let wave = match (role, shard) {
        (Role::Discovery, _) => 0,
        (_, Some(0)) => 1,
        (_, Some(_)) => 2,
        (Role::Gateway | Role::Chained, _) => 3,
        _ => 4,
    };
    (wave, WITHIN_A_SHARD.iter().position(|&other| other == role), Reverse(replica))
}

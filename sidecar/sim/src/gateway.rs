//! A gateway, driven as the real role drives it. It asks each tier at a moment of its own, and checks every answer.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use tickstack_core::gateway::{Cuts, ShardRead};
use tickstack_core::{ALL_DATES, Offset, Part, Scope, Wait};
use tickstack_kdb::Date;
use tickstack_spec::Role;

use crate::Violation;
use crate::checker::{Checker, Expected, Places};
use crate::shard::Shard;
use crate::spells::Spells;

#[derive(Default)]
pub struct Gateway {
    cuts: Cuts,
    /// As in a stack with end-of-day hooks, a query that has read a date from segments keeps to them.
    keeps_to_segments: bool,
    query: Option<Query>,
    /// How many have been answered whole.
    pub reads: u64,
    /// As its settings have them: the shards that only an hdb answers for, with their last dates and their rows.
    pub retired: BTreeMap<usize, (Date, Expected)>,
}

/// It reads twice under the same ends, as one that joins two tables does.
struct Query {
    began_at: i64,
    dates: RangeInclusive<Date>,
    open: Date,
    targets: Vec<Target>,
    /// The shards that have yet to answer this read.
    waiting: BTreeMap<usize, Option<Attempt>>,
    places: Places,
    first_read: Option<Places>,
}

struct Target {
    end: End,
    expected: Expected,
    unmerged_from: Option<Date>,
}

#[derive(Clone, Copy)]
enum End {
    Live(Offset),
    Retired(Date),
}

struct Attempt {
    read: ShardRead,
    probe: Option<Scope>,
    unasked: Vec<Role>,
    parts: Vec<Part>,
}

impl Attempt {
    fn new(read: ShardRead) -> Attempt {
        Attempt { probe: read.probe(), unasked: read.scope.tiers().collect(), read, parts: Vec::new() }
    }

    /// Asks one tier, unless it is frozen. Gives it, and its reason, if it cannot answer.
    fn advance(
        &mut self,
        shard: &mut Shard,
        runs: impl Fn(Role) -> bool,
        age: Duration,
        rng: &mut Rng,
    ) -> Result<Option<(Role, Wait)>, Violation> {
        let next = if self.probe.is_some() { Some(Role::Idb) } else { rng.choice(self.unasked.iter().copied()) };
        let Some(role) = next.filter(|&role| runs(role)) else { return Ok(None) };
        let outcome = match &self.probe {
            Some(scope) => {
                shard.paths.note("the idb is asked whether the rdb is current");
                shard.idb.holdings(scope).map(|_| self.probe = None)
            }
            None => shard.ask(role, &self.read.scope, age)?.map(|answer| {
                self.parts.extend(answer);
                self.unasked.retain(|&other| other != role);
            }),
        };
        Ok(outcome.err().map(|wait| (role, wait)))
    }
}

impl Gateway {
    pub fn new(keeps_to_segments: bool) -> Gateway {
        Gateway { keeps_to_segments, ..Gateway::default() }
    }

    pub fn restart(&mut self) {
        (self.cuts, self.query) = Default::default();
    }

    /// The client leaves.
    pub fn give_up(&mut self) {
        self.query = None;
    }

    /// For a trace.
    pub fn describe(&self) -> String {
        let Some(query) = &self.query else { return "gateway: idle".into() };
        let awaited = query.waiting.iter().filter_map(|(shard, attempt)| {
            let Attempt { read: ShardRead { scope, .. }, unasked, .. } = attempt.as_ref()?;
            let (end, serial) = (scope.end.position, scope.cut.serial);
            Some(format!("shard {shard}'s {unasked:?} through {}+{} at serial {serial}", end.date, end.messages))
        });
        format!("gateway: asks {}", Vec::from_iter(awaited).join(", "))
    }

    pub fn is_idle(&self) -> bool {
        self.query.is_none()
    }

    pub fn shards_in_use(&self) -> u32 {
        self.query.iter().flat_map(|query| &query.targets).filter(|it| matches!(it.end, End::Live(_))).count() as u32
    }

    /// Fixes a query's ends, if every tickerplant answers.
    pub fn begin(
        &mut self,
        shards: &mut [Shard],
        spells: &Spells,
        dates: RangeInclusive<Date>,
        checker: &Checker,
        now: i64,
    ) -> Result<(), Violation> {
        let end_of = |(index, shard): (usize, &Shard)| match self.retired.get(&index) {
            Some((last, _)) => Some(End::Retired(*last)),
            None => {
                shard.tickerplant.end().filter(|_| spells.runs(Role::Tickerplant, index)).map(|it| End::Live(it.offset))
            }
        };
        let Some(ends) = shards.iter().enumerate().map(end_of).collect::<Option<Vec<_>>>() else { return Ok(()) };
        let (mut targets, mut open) = (Vec::new(), *ALL_DATES.start());
        for (index, end) in ends.into_iter().enumerate() {
            let expected = match end {
                End::Retired(_) => self.retired[&index].1.clone(),
                End::Live(end) => {
                    open = open.max(end.position.date);
                    shards[index].tickerplant.read_logs()?
                }
            };
            targets.push(Target { end, expected, unmerged_from: None });
        }
        checker.check_logs(targets.iter().map(|target| &target.expected))?;
        let waiting = unasked(targets.len());
        self.query =
            Some(Query { began_at: now, dates, open, targets, waiting, places: Places::new(), first_read: None });
        Ok(())
    }

    /// Asks one tier of one shard.
    pub fn advance(
        &mut self,
        shards: &mut [Shard],
        spells: &Spells,
        checker: &Checker,
        now: i64,
        rng: &mut Rng,
    ) -> Result<(), Violation> {
        let Some(query) = &mut self.query else { return Ok(()) };
        let (&index, slot) = rng.choice(&mut query.waiting).expect("a read that has every answer is over");
        let (shard, target, number) = (&mut shards[index], &mut query.targets[index], index as u32);
        let runs = |role| spells.runs(role, index);
        if shard.is_retired && matches!(target.end, End::Live(_)) {
            return Err(Violation::Failed("a query lost its shard".into()));
        }
        shard.paths.note_if(shard.is_retired, "a retired shard is read");
        let attempt = match (&mut *slot, target.end) {
            (Some(attempt), _) => attempt,
            (slot, End::Retired(last)) => {
                let scope = Scope::of_retired(last, &query.dates, None);
                slot.insert(Attempt::new(ShardRead { scope, open: query.open }))
            }
            (slot, End::Live(end)) => {
                let cut = self.cuts.known(number).or_else(|| shard.cut(Role::Idb).filter(|_| runs(Role::Idb)));
                let Some(cut) = cut.map(|cut| self.cuts.hear(number, cut)) else { return Ok(()) };
                let scope = Scope { unmerged_from: target.unmerged_from, ..Scope::new(end, cut, query.dates.clone()) };
                slot.insert(Attempt::new(ShardRead { scope, open: query.open }))
            }
        };

        if let Some((role, wait)) =
            attempt.advance(shard, runs, Duration::from_nanos(now.abs_diff(query.began_at)), rng)?
        {
            shard.paths.note(format!("{wait:?} from the {role}"));
            match (wait, target.end) {
                (Wait::Behind, _) => {}
                (Wait::Moved, End::Live(_)) => {
                    let mut read = slot.take().expect("it has just been made").read;
                    read.renew(self.cuts.hear(number, shard.cut(role).expect("a tier that has moved has a cut")));
                    *slot = Some(Attempt::new(read));
                }
                // The client gets an error.
                _ => self.query = None,
            }
            return Ok(());
        }
        if attempt.unasked.is_empty() && attempt.probe.is_none() {
            let Scope { cut, end, unmerged_from, .. } = attempt.read.scope;
            shard.paths.note_if(shard.tickerplant.is_stalled(), "a shard answers while its log cannot be written");
            shard.paths.note_if(cut.offset.position > end.position, "a cut beyond the end");
            shard.paths.note_if(cut.history >= Some(end.position.date), "a query outlasts its date's roll");
            shard.paths.note_if(unmerged_from.is_some() && unmerged_from <= cut.history, "a query keeps to segments");
            target.unmerged_from = attempt.read.unmerged_from().filter(|_| self.keeps_to_segments);
            query.places.extend(target.expected.check(&attempt.parts, &query.dates, shard.expired())?);
            query.waiting.remove(&index);
        }
        if query.waiting.is_empty() { self.finish_read(checker) } else { Ok(()) }
    }

    fn finish_read(&mut self, checker: &Checker) -> Result<(), Violation> {
        let mut query = self.query.take().expect("a read has just ended");
        let places = std::mem::take(&mut query.places);
        checker.check_order(&places)?;
        self.reads += 1;
        let Some(first) = query.first_read else {
            self.query = Some(Query { waiting: unasked(query.targets.len()), first_read: Some(places), ..query });
            return Ok(());
        };
        let differs = |(id, place): &(i64, _)| first.get(id).is_some_and(|first| first != place);
        places.into_iter().find(differs).map_or(Ok(()), |(id, _)| Err(Violation::ReadsDiffer(id)))
    }

    /// Brings every tier up to date, and then checks a whole query. The tickerplants must be up.
    pub fn check_now(&mut self, shards: &mut [Shard], checker: &Checker) -> Result<(), Violation> {
        const MAX_ASKS: usize = 1000;
        let (mut rng, reads, spells) = (Rng::with_seed(0), self.reads + 2, Spells::default());
        self.begin(shards, &spells, ALL_DATES, checker, 0)?;
        for _ in 0..MAX_ASKS {
            for shard in shards.iter_mut() {
                [Role::Idb, Role::Hdb].into_iter().try_for_each(|role| shard.look(role))?;
                shard.shed()?;
                shard.follow()?;
            }
            self.advance(shards, &spells, checker, 0, &mut rng)?;
            if self.reads == reads {
                return Ok(());
            }
        }
        Err(Violation::Stuck("an answer from tiers that are up to date"))
    }
}

fn unasked(shards: usize) -> BTreeMap<usize, Option<Attempt>> {
    (0..shards).map(|shard| (shard, None)).collect()
}

//! Finding out, of all shards at once, what can be read; and then asking for it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{join, join_all, join5, try_join, try_join_all};
use tickstack_core::partial::{Gap, Sighting, Way, common_dates};
use tickstack_core::wire::{End, LEADING_SHARD, Request, read_answer};
use tickstack_core::{ALL_DATES, Offset, Scope};
use tickstack_kdb::Date;
use tickstack_server::Settings;
use tickstack_spec::Role;

use crate::gateway::Gateway;
use crate::lock;
use crate::shard_calls::{BEHIND, Outages, ShardCalls};
use crate::tiers::{Asking, Moment, Tiers};

/// What one call of `.ts.partial` has learned. It never forgets an outage, so its runs come to an end.
#[derive(Clone)]
pub struct Surveyor {
    pub calls: ShardCalls,
    outages: Outages,
    /// By shard, what an rdb said when it could not reach the tickerplant's end.
    lagging: BTreeMap<u32, String>,
}

/// Fixed for one run of the query.
pub struct Survey {
    tiers: Tiers,
    pub open: Date,
    ways: Vec<(u32, Way)>,
    pub gaps: Vec<(u32, Gap)>,
}

impl Surveyor {
    pub fn new(gateway: &Gateway) -> Surveyor {
        let outages = Outages::default();
        Surveyor { calls: gateway.tiers.calls.in_haste(&outages), outages, lagging: BTreeMap::new() }
    }

    pub fn outage(&self, shard: u32, role: Role) -> Option<String> {
        lock(&self.outages).get(&(shard, role)).cloned()
    }

    /// An rdb that is only behind gets one more chance, to answer for what it has read.
    pub fn excuse_lagging(&mut self) {
        lock(&self.outages).retain(|&(shard, role), reason| {
            let is_behind = role == Role::Rdb && reason.contains(BEHIND);
            !is_behind || self.lagging.insert(shard, reason.clone()).is_some()
        });
    }

    pub async fn survey(self, settings: Arc<Settings>) -> Survey {
        let retired = Vec::from_iter(settings.config.retired().map(|(shard, last)| (shard, Date::from(last))));
        let live = join_all((0..settings.config.shards).map(|shard| self.sight(shard)));
        let (live, hdbs) = join(live, join_all(retired.iter().map(|it| self.calls.cut(Role::Hdb, it.0, 0)))).await;

        let clock = self.calls.node.clock();
        let today = clock.trading_date(clock.now()).0;
        let open = live.iter().filter_map(Sighting::date).max().unwrap_or(today);
        let (tiers, ways, gaps) = (Tiers::over(self.calls.clone()), Vec::new(), Vec::new());
        let mut survey = Survey { tiers, open, ways, gaps };
        for (shard, sighting) in (0..).zip(&live) {
            let (way, gaps) = sighting.plan(open, open.max(today));
            survey.ways.push((shard, way));
            survey.gaps.extend(gaps.into_iter().map(|gap| (shard, gap)));
        }
        for ((shard, last), hdb) in retired.into_iter().zip(hdbs) {
            let scope = Scope::of_retired(last, &ALL_DATES, None);
            match self.explained(shard, Role::Hdb, hdb) {
                Ok(_) => survey.ways.push((shard, Way::Fixed(vec![(Role::Hdb, scope)]))),
                Err(reason) => survey.gaps.push((shard, Gap { role: Role::Hdb, dates: scope.dates, reason })),
            }
        }
        survey
    }

    async fn sight(&self, shard: u32) -> Sighting {
        let cut = |role| self.calls.cut(role, shard, 0);
        let (logged, read) = (self.calls.end(shard), self.rdb_end(shard));
        let (tickerplant, read, rdb, idb, hdb) =
            join5(logged, read, cut(Role::Rdb), cut(Role::Idb), cut(Role::Hdb)).await;
        Sighting {
            tickerplant: self.explained(shard, Role::Tickerplant, tickerplant),
            rdb: self.explained(shard, Role::Rdb, rdb.and_then(|cut| Ok((cut, read?)))),
            rdb_lag: self.lagging.get(&shard).cloned(),
            idb: self.explained(shard, Role::Idb, idb),
            hdb: self.explained(shard, Role::Hdb, hdb),
        }
    }

    async fn rdb_end(&self, shard: u32) -> Result<Offset, String> {
        let answer = self.calls.call(Role::Rdb, shard, &Request::End.frame()).await?;
        End::read(&answer).map(|end| end.offset).map_err(|error| error.to_string())
    }

    fn explained<T>(&self, shard: u32, role: Role, answer: Result<T, String>) -> Result<T, String> {
        answer.map_err(|error| self.outage(shard, role).unwrap_or(error))
    }

    /// Shard 0's, if it can say. Otherwise the highest of the others': a shard takes up a revision only once it counts,
    /// and by then every shard has prepared it.
    pub async fn revision(&self, survey: &Survey) -> Result<Option<u64>, String> {
        let working = |shard: u32| {
            let is_live = |role: &Role| self.calls.node.settings().processes(*role, Some(shard)).next().is_some();
            let mut roles = [Role::Hdb, Role::Idb].into_iter().filter(is_live);
            roles.find(|&role| self.outage(shard, role).is_none()).map(|role| (role, shard))
        };
        let witnesses = match working(LEADING_SHARD) {
            Some(leader) => vec![leader],
            None => Vec::from_iter(survey.ways.iter().filter_map(|it| working(it.0))),
        };
        let frame = Request::Revision.frame();
        let answers = try_join_all(witnesses.into_iter().map(|(role, shard)| self.calls.call(role, shard, &frame)));
        let revisions: Result<Vec<u64>, _> = answers.await?.iter().map(|answer| read_answer(answer)).collect();
        Ok(revisions.map_err(|error| error.to_string())?.into_iter().max())
    }
}

impl Survey {
    pub async fn ask(&self, revision: Option<u64>, asking: Asking) -> Result<Vec<Bytes>, String> {
        let (moment, mut ordinary, mut fixed) = (Moment { open: self.open, revision }, Vec::new(), Vec::new());
        for (shard, way) in &self.ways {
            match way {
                Way::Ordinary { end, dates } => ordinary.push(self.ask_tiers(*shard, *end, dates, moment, &asking)),
                // Nothing is relayed. The gateway then finds a symbol in two answers, as it does one that has moved.
                Way::Fixed(scopes) => {
                    for (role, scope) in scopes {
                        let scope =
                            Scope { dates: common_dates(&scope.dates, &asking.dates), revision, ..scope.clone() };
                        fixed.push(self.tiers.ask_side((*role, *shard), scope, self.open, &asking.request));
                    }
                }
            }
        }
        let (ordinary, fixed) = try_join(try_join_all(ordinary), try_join_all(fixed)).await?;
        Ok(ordinary.into_iter().flatten().chain(fixed.into_iter().flatten()).collect())
    }

    async fn ask_tiers(
        &self,
        shard: u32,
        end: Offset,
        dates: &RangeInclusive<Date>,
        moment: Moment,
        asking: &Asking,
    ) -> Result<Vec<Bytes>, String> {
        let (request, relay, unmerged) = (asking.request.clone(), asking.relay.clone(), asking.unmerged.clone());
        let asking = Asking { request, dates: common_dates(dates, &asking.dates), relay, unmerged };
        self.tiers.ask(shard, end, moment, &asking).await
    }
}

//! What can be read of a shard when some of its processes cannot be reached, and what is then missing.

use std::ops::RangeInclusive;

use tickstack_kdb::Date;
use tickstack_spec::Role;

use crate::{ALL_DATES, Cut, Offset, Scope};

/// What each of a shard's processes has just said, or why it could not be asked.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub tickerplant: Result<Offset, String>,
    /// Its cut, and how far it has read.
    pub rdb: Result<(Cut, Offset), String>,
    /// Set if the rdb answers, but has failed to reach the tickerplant's end.
    pub rdb_lag: Option<String>,
    pub idb: Result<Cut, String>,
    pub hdb: Result<Cut, String>,
}

/// How a shard is read throughout one query. Either way, every question sees the same rows.
#[derive(Clone, Debug, PartialEq)]
pub enum Way {
    /// As a whole query reads it, following flushes, but only these dates.
    Ordinary { end: Offset, dates: RangeInclusive<Date> },
    /// Each of these tiers for its share of a scope. If one has moved on, the query starts again.
    Fixed(Vec<(Role, Scope)>),
}

/// Dates that may lack rows, because of one process.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub role: Role,
    pub dates: RangeInclusive<Date>,
    pub reason: String,
}

pub fn common_dates(one: &RangeInclusive<Date>, other: &RangeInclusive<Date>) -> RangeInclusive<Date> {
    *one.start().max(other.start())..=*one.end().min(other.end())
}

impl Sighting {
    /// The shard's open date, or the latest that it is known to have reached.
    pub fn date(&self) -> Option<Date> {
        let cuts = self.idb.iter().chain(&self.hdb).map(|cut| cut.offset);
        let reached = cuts.chain(self.rdb.iter().map(|&(_, end)| end)).map(|it| it.position.date).max();
        self.tickerplant.as_ref().ok().map(|end| end.position.date).or(reached)
    }

    /// `open` is the stack's open date as far as is known, and `latest` the last that could have rows.
    pub fn plan(&self, open: Date, latest: Date) -> (Way, Vec<Gap>) {
        let (earliest, last_closed) = (*ALL_DATES.start(), Date(open.0 - 1));
        let cut = self.idb.as_ref().or(self.hdb.as_ref()).ok();
        let written = cut.map_or(earliest, |cut| cut.offset.position.date);
        let read = self.rdb.as_ref().map_or(written, |(_, end)| end.position.date.max(written));
        let history = cut.map_or(Some(last_closed), |cut| cut.history.map(|history| history.min(last_closed)));
        let unmerged = cut.and(history).map_or(earliest, |history| Date(history.0 + 1));

        let gaps = [
            (Role::Tickerplant, self.tickerplant.as_ref().err(), read..=latest),
            (Role::Rdb, self.rdb.as_ref().err().or(self.rdb_lag.as_ref()), read..=latest),
            (Role::Idb, self.idb.as_ref().err(), unmerged..=latest),
            (Role::Hdb, history.and(self.hdb.as_ref().err()), earliest..=history.unwrap_or(earliest)),
        ];
        let gap = |(role, reason, dates): (_, Option<&String>, _)| Some(Gap { role, dates, reason: reason?.clone() });
        let served = if self.hdb.is_ok() { ALL_DATES } else { unmerged..=*ALL_DATES.end() };

        let way = match (&self.idb, self.end_in_memory()) {
            (Ok(_), Some(end)) => Way::Ordinary { end, dates: served },
            (Ok(cut), None) => Way::Fixed(
                [Role::Hdb, Role::Idb].map(|role| (role, Scope::new(cut.offset, *cut, served.clone()))).into(),
            ),
            (Err(_), end) => {
                let merged = history.filter(|_| self.hdb.is_ok()).map(|last| Scope::of_retired(last, &ALL_DATES, None));
                // The rdb gets its own cut, since it would shed rows for the hdb's, which no idb has confirmed. It may
                // still hold a closed date that the hdb has too, or has in a corrected form.
                let recent =
                    self.rdb.as_ref().ok().zip(end).map(|((cut, _), end)| Scope::new(end, *cut, open..=latest));
                let scopes = [(Role::Hdb, merged), (Role::Rdb, recent)];
                Way::Fixed(scopes.into_iter().filter_map(|(role, scope)| Some((role, scope?))).collect())
            }
        };
        (way, gaps.into_iter().filter_map(gap).collect())
    }

    /// How far the rdb can be read, if it has anything to add.
    fn end_in_memory(&self) -> Option<Offset> {
        let (_, own) = self.rdb.as_ref().ok()?;
        match self.tickerplant {
            Ok(end) if self.rdb_lag.is_none() => Some(end),
            _ => Some(*own).filter(|own| !self.idb.as_ref().is_ok_and(|cut| own.position <= cut.offset.position)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Position;

    const OPEN: Date = Date(9);

    fn at(day: i32, messages: u64) -> Offset {
        Offset { run: 1, position: Position { messages, ..Position::start_of(Date(day)) } }
    }

    fn cut(history: i32, offset: Offset) -> Cut {
        Cut { serial: 1, offset, history: Some(Date(history)) }
    }

    fn sighting(down: &[Role]) -> Sighting {
        let up = |role| if down.contains(&role) { Err("down".to_owned()) } else { Ok(cut(7, at(9, 10))) };
        Sighting {
            tickerplant: up(Role::Tickerplant).map(|_| at(9, 30)),
            rdb: up(Role::Rdb).map(|cut| (cut, at(9, 20))),
            rdb_lag: None,
            idb: up(Role::Idb),
            hdb: up(Role::Hdb),
        }
    }

    /// The tiers that are asked for a date.
    fn readers(way: &Way, date: Date) -> Vec<Role> {
        let scopes = match way {
            Way::Fixed(scopes) => scopes.clone(),
            Way::Ordinary { end, dates } => {
                let scope = Scope::new(*end, cut(7, at(9, 10)), dates.clone());
                [Role::Hdb, Role::Idb, Role::Rdb].map(|role| (role, scope.clone())).into()
            }
        };
        scopes.iter().filter(|(role, scope)| scope.dates_of(*role).contains(&date)).map(|it| it.0).collect()
    }

    #[test]
    fn whatever_is_down_each_holder_of_a_date_is_either_asked_or_named() {
        let roles = [Role::Tickerplant, Role::Rdb, Role::Idb, Role::Hdb];
        let holders = [(7, vec![Role::Hdb]), (8, vec![Role::Idb]), (9, vec![Role::Idb, Role::Rdb])];
        for set in 0..16 {
            let down = Vec::from_iter((0..4).filter(|bit| set >> bit & 1 == 1).map(|bit| roles[bit]));
            let (way, gaps) = sighting(&down).plan(OPEN, OPEN);
            assert_eq!(Vec::from_iter(gaps.iter().map(|gap| gap.role)), down);
            for (day, holders) in &holders {
                let (lost, working): (Vec<Role>, Vec<Role>) = holders.iter().partition(|role| down.contains(role));
                assert_eq!(readers(&way, Date(*day)), working, "{down:?} on {day}");
                let is_named =
                    |role: &Role| gaps.iter().any(|gap| gap.role == *role && gap.dates.contains(&Date(*day)));
                assert!(lost.iter().all(is_named), "{down:?} on {day}");
            }
        }
    }

    #[test]
    fn without_the_tickerplants_end_the_rdbs_serves_and_closed_dates_are_whole() {
        let lagging = Sighting { rdb_lag: Some("behind".into()), ..sighting(&[]) };
        for (way, gaps) in [sighting(&[Role::Tickerplant]), lagging].map(|it| it.plan(OPEN, OPEN)) {
            assert_eq!(way, Way::Ordinary { end: at(9, 20), dates: ALL_DATES });
            assert_eq!(Vec::from_iter(gaps.into_iter().map(|gap| gap.dates)), [OPEN..=OPEN]);
        }
    }

    #[test]
    fn a_date_that_was_merged_while_the_idb_was_down_is_read_once() {
        let seen =
            Sighting { rdb: Ok((cut(7, at(8, 10)), at(9, 20))), hdb: Ok(cut(8, at(9, 5))), ..sighting(&[Role::Idb]) };
        assert_eq!(readers(&seen.plan(OPEN, OPEN).0, Date(8)), [Role::Hdb]);
    }
}

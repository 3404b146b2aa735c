//! The events of the rdb, idb and hdb, fired as each takes in a new cut.
//!
//! The task that fires them does nothing else, so no handler delays a flush or a roll. A handler that comes before a
//! change is shown the rows as they were before it.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures::future::join_all;
use tickstack_core::{Cut, Place};
use tickstack_kdb::{Atom, Date, Kind, Value};
use tickstack_q::kernel::search;
use tickstack_q::{Entry, Error, Evaluator, Library, Result};
use tickstack_server::{Node, User};
use tickstack_spec::{Permission, Process, Role};
use tickstack_store::archive::{Catalogue, HISTORY, SEGMENTS, Segment, segment_path};
use tokio::time::{sleep, timeout};

use crate::site::{self, Tables, dictionary, end_of_day, fire_over, has_code, has_listeners, record_failure};
use crate::tier::{self, Tier};

pub const BEFORE_CLEAR: &str = "rdb.eod.clear.pre";
const BEFORE_RELOAD: &str = "hdb.reload.pre";
const SEGMENT_WRITTEN: &str = "intraday.complete";
const SEGMENT_CLEARED: &str = "rdb.intraday.clear.post";
const ASK_EVERY: Duration = Duration::from_millis(20);

/// How far this process's handlers are through the rolls, as a number that only rises.
static PROGRESS: AtomicI64 = AtomicI64::new(i64::MIN);

#[derive(Clone, Copy)]
enum Stage {
    Told,
    Done,
}

fn progress(date: Date, stage: Stage) -> i64 {
    2 * i64::from(date.0) + stage as i64
}

fn note(date: Date, stage: Stage) {
    PROGRESS.fetch_max(progress(date, stage), Ordering::Relaxed);
}

struct Seen {
    cut: Cut,
    /// That of the last change to a closed date that is in place.
    revision: u64,
    /// For the handlers that come before the next reload.
    rows: Option<Tables>,
}

/// On shard 0 a change counts before its rows are put in place.
fn in_place(catalogue: &Catalogue, before: Option<&Seen>) -> u64 {
    match catalogue.pending.as_ref().filter(|change| change.revision == catalogue.revision) {
        Some(change) => before.map_or(change.revision - 1, |before| before.revision),
        None => catalogue.revision,
    }
}

struct Herald<'a, T> {
    node: &'a Arc<Node>,
    tier: &'a T,
    role: Role,
    /// The dates that have been open, and are not yet history.
    unrolled: BTreeSet<Date>,
}

pub async fn keep_firing(node: &Arc<Node>, tier: &impl Tier) {
    let (role, mut settings) = (node.settings().process.role, node.watch_settings());
    let (mut herald, mut seen) = (Herald { node, tier, role, unrolled: BTreeSet::new() }, None);
    // Without code it does not even wake for new rows.
    while settings.wait_for(|settings| has_code(&settings.config, role)).await.is_ok() {
        let mut advanced = tier.advanced().subscribe();
        while has_code(&node.settings().config, role) {
            seen = herald.look(seen).await;
            tokio::select! { _ = advanced.changed() => {}, _ = settings.changed() => {} }
        }
        seen = None;
    }
}

impl<T: Tier> Herald<'_, T> {
    async fn look(&mut self, before: Option<Seen>) -> Option<Seen> {
        let cut = self.tier.cut()?;
        let revision = self.tier.volume().map_or(0, |(_, catalogue)| in_place(&catalogue, before.as_ref()));
        let reloads = self.role != Role::Rdb && has_listeners(BEFORE_RELOAD);
        let now = Seen { cut, revision, rows: reloads.then(|| tier::pinned(self.tier, Some(revision))) };
        self.unrolled.insert(cut.offset.position.date);
        if let Some(before) = before {
            self.announce(&before, &now).await;
        }
        if let Some(history) = cut.history {
            self.unrolled.retain(|&date| date > history);
            note(history, Stage::Done);
        }
        Some(now)
    }

    async fn announce(&self, before: &Seen, now: &Seen) {
        let [from, to] = [before, now].map(|seen| Place::of(seen.cut.offset.position));
        if from < to && self.role != Role::Hdb {
            // So that `rollover.start` comes first.
            site::reached(Place(to.0, 0)).await;
            let segments = self.segments(from, to).await;
            for segment in &segments {
                fire_over(SEGMENT_WRITTEN, segment.clone(), None).await;
                if self.role == Role::Rdb {
                    fire_over(SEGMENT_CLEARED, segment.clone(), None).await;
                }
            }
            if !segments.is_empty() {
                self.reload(before).await;
            }
        }
        let is_rolled = |date: &Date| before.cut.history < Some(*date) && Some(*date) <= now.cut.history;
        let rolled = BTreeSet::from_iter(self.unrolled.iter().copied().chain(now.cut.history).filter(is_rolled));
        for &date in &rolled {
            self.roll(date, before).await;
        }
        if rolled.is_empty() && self.role == Role::Hdb && before.revision != now.revision {
            self.reload(before).await;
        }
    }

    async fn roll(&self, date: Date, before: &Seen) {
        let end = end_of_day(self.node, date);
        fire_over("rollover.complete", end.clone(), None).await;
        note(date, Stage::Told);
        match self.role {
            Role::Hdb => self.after(&[Role::Rdb, Role::Idb], progress(date, Stage::Told)).await,
            _ => self.after(&[Role::Hdb], progress(date, Stage::Done)).await,
        }
        self.reload(before).await;
        if self.role == Role::Rdb {
            fire_over(BEFORE_CLEAR, end.clone(), self.tier.take_closed_rows(date)).await;
            fire_over("rdb.eod.clear.post", end, None).await;
        }
        note(date, Stage::Done);
    }

    /// An rdb has nothing to reload.
    async fn reload(&self, before: &Seen) {
        if let Some((folder, _)) = self.tier.volume() {
            let path = served_path(self.role, folder);
            fire_over(BEFORE_RELOAD, path.clone(), before.rows.clone()).await;
            fire_over("hdb.reload.complete", path, None).await;
        }
    }

    /// Waits for the shard's processes of `roles` that have code and are up, but no longer than a handler may run.
    async fn after(&self, roles: &[Role], wanted: i64) {
        let (settings, request, patience) =
            (self.node.settings(), Value::string(".ts.rollProgress[]"), site::limits().time);
        let roles = roles.iter().filter(|&&role| has_code(&settings.config, role));
        let wait = async |process: &Process| {
            let is_behind = |answer: Value| matches!(answer, Value::Atom(Atom::Long(at)) if at < wanted);
            while site::ask(process, &request, patience).await.is_ok_and(is_behind) {
                sleep(ASK_EVERY).await;
            }
        };
        let waits = Vec::from_iter(roles.flat_map(|&role| settings.processes(role, settings.process.shard)).map(wait));
        _ = timeout(patience, join_all(waits)).await;
    }

    /// The argument of `intraday.complete` for each segment that ends after `from` and by `to`.
    async fn segments(&self, from: Place, to: Place) -> Vec<Value> {
        if self.role == Role::Idb {
            return described(self.node, self.tier, from, to);
        } else if ![SEGMENT_WRITTEN, SEGMENT_CLEARED].into_iter().any(has_listeners) {
            return Vec::new();
        }
        let places = [from.0.0.into(), from.1 as i64, to.0.0.into(), to.1 as i64];
        let request = Value::list([Value::symbol(".ts.segments"), Value::vector(Kind::Long, places.to_vec())]);
        let (settings, mut failure) = (self.node.settings(), None);
        for idb in settings.processes(Role::Idb, settings.process.shard) {
            match site::ask(idb, &request, site::limits().time).await {
                Ok(segments) => {
                    site::note_success(SEGMENT_WRITTEN);
                    return (0..segments.count() as i64)
                        .flat_map(|row| search::at(&segments, &Value::long(row)))
                        .collect();
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.iter().for_each(|error| record_failure(SEGMENT_WRITTEN, error));
        Vec::new()
    }
}

fn file_symbol(path: &Path) -> Value {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    Value::symbol([b":", path.as_os_str().as_bytes()].concat())
}

fn served_path(role: Role, folder: &Path) -> Value {
    file_symbol(&folder.join(if role == Role::Hdb { HISTORY } else { SEGMENTS }))
}

pub fn fire_reload_failed(role: Role, folder: &Path, error: &str) {
    site::fire("hdb.reload.failed", dictionary([("path", served_path(role, folder)), ("error", Value::string(error))]));
}

fn described(node: &Node, tier: &impl Tier, from: Place, to: Place) -> Vec<Value> {
    let (Some((folder, catalogue)), settings) = (tier.volume(), node.settings()) else { return Vec::new() };
    let describe = |date, number, Segment { tables, .. }: &Segment| {
        let last_time = |(name, summary): (&String, &tickstack_store::archive::Summary)| {
            let kind = settings.schema.find(name.as_bytes()).map(|(_, table)| table.columns[0].kind);
            Value::from(if kind == Some(Kind::Timespan) { Atom::Timespan } else { Atom::Timestamp }(summary.times.1))
        };
        let times =
            Value::dict(Value::symbols(tables.keys()), Value::from_items(tables.iter().map(last_time).collect()));
        let path = file_symbol(&folder.join(segment_path(date, number)));
        dictionary([("lastTimes", times.expect("each table has a time")), ("readFrom", path)])
    };
    let all = catalogue.days.iter().flat_map(|day| day.segments.iter().enumerate().map(|it| (day.date, it.0, it.1)));
    let new =
        all.filter(|(date, _, it)| from < Place(*date, it.to) && Place(*date, it.to) <= to && !it.tables.is_empty());
    new.map(|(date, number, segment)| describe(date, number, segment)).collect()
}

/// What the tiers of a shard ask of one another in order to fire their events.
pub struct Neighbourly<T> {
    pub node: Arc<Node>,
    pub tier: Arc<T>,
    pub user: User,
}

impl<T: Tier> Library for Neighbourly<T> {
    fn entries(&self) -> &'static [Entry] {
        const {
            &[
                Entry::function(".ts.rollProgress", &[], "How far the code is through the events of a roll"),
                Entry::function(".ts.segments", &["places"], "The segments that end between two places in the log"),
            ]
        }
    }

    fn call(&self, name: &str, args: &[Value], _: &mut Evaluator) -> Result<Value> {
        self.user.require(Permission::Admin).map_err(Error::signal)?;
        let numbers = Vec::from_iter(args[0].items().filter_map(|item| item.as_atom()?.as_integer()));
        let place = |date: i64, messages: i64| Place(Date(date as i32), messages as u64);
        match (name, &numbers[..]) {
            (".ts.rollProgress", _) => Ok(Value::long(PROGRESS.load(Ordering::Relaxed))),
            (_, &[a, b, c, d]) => Ok(Value::list(described(&self.node, &*self.tier, place(a, b), place(c, d)))),
            _ => Err(Error::new("type", "two places are four longs: a date and a count of messages, twice")),
        }
    }
}

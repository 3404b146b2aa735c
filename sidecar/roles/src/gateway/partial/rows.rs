//! The shards as one run of a partial query sees them. All of this runs on the query's own thread.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use tickstack_core::partial::common_dates;
use tickstack_core::reference::REFERENCE_SHARD;
use tickstack_core::wire::Request;
use tickstack_core::{ALL_DATES, TableSchema};
use tickstack_kdb::ipc::{decode, encode};
use tickstack_kdb::{Date, Table, Value};
use tickstack_q::budget::reserve;
use tickstack_q::{Budget, Error, Result};
use tickstack_query::{Question, Shards};
use tickstack_server::ShardsInUse;
use tickstack_spec::Role;

use super::missing::{Missing, NO_DATES};
use super::survey::{Survey, Surveyor};
use crate::gateway::{Errand, Gateway};
use crate::mounted::{self, MOUNT_SHARD, MountWatcher};
use crate::query::Rows;
use crate::shard_calls::{DOWN, GONE, MOVED};
use crate::site;
use crate::tiers::{Asking, Unmerged};

pub struct Available {
    gateway: Arc<Gateway>,
    surveyor: Surveyor,
    budget: Budget,
    shards: ShardsInUse,
    /// Made at first need, so that a query that reads no table needs no shard.
    survey: OnceCell<Arc<Survey>>,
    /// Fixed when it first reads a closed date.
    revision: Cell<Option<u64>>,
    unmerged: Option<Unmerged>,
    missing: RefCell<Missing>,
    is_spoiled: Cell<bool>,
}

impl Available {
    pub fn new(gateway: &Arc<Gateway>, surveyor: &Surveyor, budget: &Budget) -> Available {
        let shards = gateway.node.use_shards();
        let unmerged = site::has_code(&shards.settings.config, Role::Wdb).then(Unmerged::default);
        let (gateway, surveyor, budget) = (gateway.clone(), surveyor.clone(), budget.clone());
        let (survey, revision, missing, is_spoiled) = Default::default();
        Available { gateway, surveyor, budget, shards, survey, revision, unmerged, missing, is_spoiled }
    }

    /// Whether rows that the survey promised could not be had after all.
    pub fn is_spoiled(&self) -> bool {
        self.is_spoiled.get()
    }

    pub fn missing(&self) -> Result<Table> {
        self.missing.borrow().table()
    }

    fn survey(&self) -> Result<&Arc<Survey>> {
        if let Some(survey) = self.survey.get() {
            return Ok(survey);
        }
        let survey = Errand::start(self.surveyor.clone().survey(self.shards.settings.clone())).wait(&self.budget)?;
        Ok(self.survey.get_or_init(|| Arc::new(survey)))
    }

    /// Any of the errors in `spoilers` spoils the run.
    fn wait<T: Send + 'static>(
        &self,
        spoilers: &[&str],
        work: impl Future<Output = std::result::Result<T, String>> + Send + 'static,
    ) -> Result<T> {
        let outcome = Errand::start(work).wait(&self.budget)?;
        self.is_spoiled.update(|it| it || outcome.as_ref().is_err_and(|error| spoilers.contains(&error.as_str())));
        outcome.map_err(Error::signal)
    }

    fn call(&self, role: Role, shard: u32, frame: Vec<u8>) -> Result<Bytes> {
        let calls = self.surveyor.calls.clone();
        self.wait(&[DOWN], async move { calls.call(role, shard, &frame).await })
    }

    fn fixed_revision(&self) -> Result<Option<u64>> {
        if self.revision.get().is_none() {
            let (surveyor, survey) = (self.surveyor.clone(), self.survey()?.clone());
            self.revision.set(self.wait(&[DOWN], async move { surveyor.revision(&survey).await })?);
        }
        Ok(self.revision.get())
    }

    fn closed_dates(&self) -> Result<RangeInclusive<Date>> {
        Ok(*ALL_DATES.start()..=Date(self.survey()?.open.0 - 1))
    }
}

fn accept(answer: &Bytes) -> Result<Value> {
    reserve(answer.len(), 1)?;
    decode(answer).map_err(Error::signal)
}

impl Shards for &Available {
    fn ask(&self, Question { request, dates, relay }: Question) -> Result<Vec<Value>> {
        let survey = self.survey()?.clone();
        for (shard, gap) in &survey.gaps {
            self.missing.borrow_mut().note(*shard, gap.role, common_dates(&gap.dates, &dates), &gap.reason);
        }
        let revision = if *dates.start() < survey.open { self.fixed_revision()? } else { None };
        let (request, relay) = (encode(&request), relay.as_ref().map(encode));
        let asking = Asking { request, dates, relay, unmerged: self.unmerged.clone() };
        self.wait(&[DOWN, MOVED, GONE], async move { survey.ask(revision, asking).await })?.iter().map(accept).collect()
    }

    fn open_date(&self) -> Result<Date> {
        Ok(self.survey()?.open)
    }

    /// A shard's date overrides a mounted one, and a shard that is down cannot say which it has.
    fn mountable(&self, dates: RangeInclusive<Date>) -> Result<RangeInclusive<Date>> {
        let closed = common_dates(&dates, &self.closed_dates()?);
        let gaps = self.survey()?.gaps.iter().map(|(shard, gap)| (*shard, common_dates(&gap.dates, &closed)));
        let first = gaps.filter(|(_, dates)| !dates.is_empty()).map(|(shard, dates)| (*dates.start(), shard)).min();
        let Some((first, shard)) = first.filter(|_| !self.shards.settings.config.history.is_empty()) else {
            return Ok(dates);
        };
        let reason = format!("mounted history is left out, since shard {shard} may have replaced it");
        self.missing.borrow_mut().note(MOUNT_SHARD, Role::Hdb, first..=*closed.end(), &reason);
        Ok(if first > *dates.start() {
            *dates.start()..=Date(first.0 - 1)
        } else {
            *ALL_DATES.end()..=*ALL_DATES.start()
        })
    }

    fn ask_mounts(&self, request: &Value) -> Result<Option<Value>> {
        let Some(frame) = mounted::frame(&self.shards.settings.config, request) else { return Ok(None) };
        let closed = self.closed_dates()?;
        match self.surveyor.outage(MOUNT_SHARD, Role::Hdb) {
            Some(reason) => {
                self.missing.borrow_mut().note(MOUNT_SHARD, Role::Hdb, closed, &reason);
                Ok(None)
            }
            None => accept(&self.call(Role::Hdb, MOUNT_SHARD, frame)?).map(Some),
        }
    }
}

impl Rows for &Available {
    fn reference(&self, table: &TableSchema) -> Result<Table> {
        let gaps = self.survey()?.gaps.iter().filter(|(shard, gap)| *shard == REFERENCE_SHARD && gap.role != Role::Hdb);
        let (gaps, references) = (Vec::from_iter(gaps.map(|it| &it.1)), &self.gateway.references);
        if gaps.is_empty() {
            return references.read(table, &|role, request: Request| self.call(role, REFERENCE_SHARD, request.frame()));
        }
        for gap in &gaps {
            let reason = format!("{} may lack upserts: {}", table.name, gap.reason);
            self.missing.borrow_mut().note(REFERENCE_SHARD, gap.role, NO_DATES, &reason);
        }
        Ok(references.read_in_part(table, &|role, request: Request| {
            // The rdb says how far it has read.
            let role = if role == Role::Tickerplant { Role::Rdb } else { role };
            match self.surveyor.outage(REFERENCE_SHARD, role) {
                Some(reason) => Err(Error::signal(reason)),
                None => self.call(role, REFERENCE_SHARD, request.frame()),
            }
        }))
    }

    fn mounts(&self) -> Option<&MountWatcher> {
        Some(&self.gateway.mounts)
    }

    fn variable(&self, name: &[u8]) -> Option<Result<Value>> {
        self.gateway.named.find(name).map(Ok)
    }
}

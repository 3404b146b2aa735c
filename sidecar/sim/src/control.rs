//! The operator: the real planner, and the settings that each process has got round to reading.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::LazyLock;

use tickstack_kdb::Date;
use tickstack_spec::{
    Address, Manifest, Process, Removal, Report, Role, Site, Slot, Spec, StackConfig, Standing, Step, Strategy,
    next_step,
};

use crate::Violation;
use crate::checker::Expected;
use crate::gateway::Gateway;
use crate::router::RouterProcess;
use crate::shard::Shard;

/// Only its shards and replicas matter here.
static SPEC: LazyLock<Spec> = LazyLock::new(|| {
    let manifest = "{apiVersion: tickstack.io/v1alpha1, kind: TickStack, metadata: {name: sim}, spec: {
        roles: {router: {replicas: 2}}, tables: [{name: t, columns: [{name: time, type: timestamp}, {name: sym, type: symbol}]}]}}";
    Manifest::read(manifest).expect("it is valid").spec
});

pub struct Control {
    spec: Spec,
    config: Rc<StackConfig>,
    /// By role, and shard or replica.
    read: BTreeMap<(Role, usize), Rc<StackConfig>>,
    /// By shard: its last date, once it has handed over its producers, and the run in which it did.
    handed_over: BTreeMap<usize, (Date, u64)>,
    /// By shard, its rows when it did.
    last_rows: BTreeMap<usize, Expected>,
    pub is_settled: bool,
    is_resharding: bool,
    /// The reports on which the planner last had nothing to publish, unless the spec has changed since.
    fruitless: Option<Vec<Report>>,
}

impl Control {
    pub fn new(shards: usize) -> Control {
        let spec = Spec { shards: shards as u32, ..SPEC.clone() };
        let Step::Publish(config) = step(&spec, None, &[]) else { unreachable!("the first step is to publish") };
        let (read, handed_over, last_rows, is_settled, is_resharding, fruitless) = Default::default();
        let mut control =
            Control { spec, config: config.into(), read, handed_over, last_rows, is_settled, is_resharding, fruitless };
        control.read(Role::Gateway, 0);
        control
    }

    pub fn edit(&mut self, shards: usize, by_alphabet: bool) {
        let before = (self.spec.shards, self.spec.sharding.strategy);
        // A raise is never taken back before it has come up, so that the world keeps every shard that it has made.
        if self.config.shards >= self.spec.shards || shards as u32 > self.spec.shards {
            self.spec.shards = shards as u32;
        }
        self.spec.sharding.strategy = if by_alphabet { Strategy::Alphabet } else { Strategy::Hash };
        (self.is_settled, self.fruitless) = (false, None);
        self.is_resharding |= before != (self.spec.shards, self.spec.sharding.strategy);
    }

    /// From an edit that changes the shards or their map, until the planner has nothing left to do.
    pub fn is_resharding(&self) -> bool {
        self.is_resharding
    }

    /// The earliest date that a tickerplant opens.
    pub fn opens_on(&self) -> Option<Date> {
        self.config.opens_on.map(Date::from)
    }

    /// By the latest map.
    pub fn home_of(&self, sym: &str) -> usize {
        self.config.shard_map.placement().shard_of(sym.as_bytes()) as usize
    }

    pub fn shards_with(&self, role: Role) -> usize {
        self.config.processes.iter().filter(|process| process.role == role).count()
    }

    /// Retired ones included.
    pub fn gateways_shards(&self) -> usize {
        self.read[&(Role::Gateway, 0)].shards_with_rows() as usize
    }

    pub fn read(&mut self, role: Role, number: usize) -> Rc<StackConfig> {
        self.read.insert((role, number), self.config.clone());
        self.config.clone()
    }

    pub fn tell_gateway(&mut self, gateway: &mut Gateway) {
        let rows = |shard, last: Date| Expected { open: Date(last.0 + 1), ..self.last_rows[&shard].clone() };
        let retired = self.config.retired().map(|(shard, last)| (shard as usize, Date::from(last)));
        gateway.retired = retired.map(|(shard, last)| (shard, (last, rows(shard, last)))).collect();
        self.read(Role::Gateway, 0);
    }

    pub fn tell_tickerplant(&mut self, shards: &mut [Shard], index: usize) -> Result<(), Violation> {
        let Some(up) = &mut shards[index].tickerplant.up else { return Ok(()) };
        let run = up.core.end().offset.run;
        let Some(removal) = self.read(Role::Tickerplant, index).removed.get(&(index as u32)).copied() else {
            up.core.unseal();
            self.handed_over.remove(&index);
            return Ok(());
        };
        if let Some(legacy) = shards[index].tickerplant.seal()?
            && removal == Removal::Sealing
            && shards[0].tickerplant.inherit(&legacy.producers)?
        {
            shards[index].paths.note("a shard hands over its producers");
            self.handed_over.insert(index, (legacy.through, run));
            self.last_rows.insert(index, shards[index].tickerplant.read_logs()?);
        }
        Ok(())
    }

    pub fn plan(&mut self, shards: &[Shard], routers: &[RouterProcess], gateway: &Gateway, subscribers_date: Date) {
        let report = |process: &Process| {
            let (number, mut standing) = (process.shard.unwrap_or(process.replica) as usize, Standing::default());
            match process.role {
                Role::Router => {
                    standing.map_epoch = Some(routers[number].core.epoch());
                    standing.subscribers_date = subscribers_date.to_civil();
                }
                Role::Tickerplant => {
                    let end = shards[number].tickerplant.end()?.offset;
                    standing.open_date = end.position.date.to_civil();
                    let handed_over = self.handed_over.get(&number).filter(|(_, run)| *run == end.run);
                    standing.sealed_through = handed_over.and_then(|(last, _)| last.to_civil());
                }
                Role::Hdb => standing.served_through = shards[number].hdb.cut()?.history.and_then(Date::to_civil),
                Role::Gateway => standing.shards_in_use = gateway.shards_in_use(),
                _ => {}
            }
            let is_told = matches!(process.role, Role::Router | Role::Tickerplant | Role::Gateway);
            let config = if is_told { self.read.get(&(process.role, number))? } else { &self.config };
            Some(Report { name: process.name.clone(), config_revision: config.revision, standing, ..Report::default() })
        };
        let reports: Vec<_> = self.config.processes.iter().filter_map(report).collect();
        // The planner is a pure function, and a slow one.
        if self.fruitless.as_ref() == Some(&reports) {
            return;
        }
        let step = step(&self.spec, Some(&self.config), &reports);
        self.is_settled = step == Step::Settled;
        self.is_resharding &= !self.is_settled;
        self.fruitless = Some(reports);
        if let Step::Publish(config) = step {
            (self.config, self.fruitless) = (config.into(), None);
        }
    }
}

fn step(spec: &Spec, previous: Option<&StackConfig>, reports: &[Report]) -> Step {
    let address_of = &|_: Slot| Address::default();
    let site = Site {
        stack: "sim",
        listen: Ipv4Addr::LOCALHOST.into(),
        clock_offset_nanos: 0,
        shards_found: 0,
        folders: tickstack_spec::Folders::InClaims,
        address_of,
    };
    next_step(spec, site, previous, 0, reports)
}

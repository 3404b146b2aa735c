//! The stack, its clients, and the seeded choice of what happens next.

mod ending;
mod faults;

use std::fmt::Arguments;
use std::time::Duration;

use fastrand::Rng;
use tickstack_core::ALL_DATES;
use tickstack_core::router::{Now, Router};
use tickstack_kdb::Date;
use tickstack_spec::Role;

use crate::checker::Checker;
use crate::client::Client;
use crate::clocks::Clocks;
use crate::control::Control;
use crate::disk::PretendDisk;
use crate::gateway::Gateway;
use crate::router::{Connection, RouterProcess};
use crate::scenario::Scenario;
use crate::shard::{STORING_ROLES, Shard};
use crate::spells::{Spell, Spells};
use crate::subscriber::Subscriber;
use crate::{Failure, Paths, Safeguard, Settings, Summary, Violation, rows};

const ROUTERS: usize = 2;
/// A router judges its shards in seconds. At this pace a healthy one is silent for a fraction of one.
const ROUTERS_TICK: Duration = Duration::from_millis(250);

/// The same seed always gives the same run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    pub seed: u64,
    pub lacks: Option<Safeguard>,
    /// Prints each fault and each change of state, which changes nothing else.
    pub is_traced: bool,
}

struct World {
    run: Run,
    rng: Rng,
    scenario: Scenario,
    settings: Settings,
    steps: u64,
    clocks: Clocks,
    spells: Spells,
    shards: Vec<Shard>,
    routers: Vec<RouterProcess>,
    gateway: Gateway,
    control: Control,
    subscriber: Subscriber,
    clients: Vec<Client>,
    connections_made: usize,
    checker: Checker,
    paths: Paths,
    /// The states last printed.
    traced: Vec<String>,
}

impl Run {
    pub fn play(self) -> Result<Summary, Failure> {
        let mut world = World::new(self);
        let outcome = world.start().and_then(|()| world.go_through_faults()).and_then(|()| world.end());
        outcome.map_err(|violation| Failure { seed: self.seed, step: world.steps, violation })
    }
}

impl World {
    fn new(run: Run) -> World {
        let mut rng = Rng::with_seed(run.seed);
        let mut scenario = Scenario::pick(run.seed, &mut rng);
        if let Some(safeguard) = run.lacks {
            scenario.hazards.extend(vec![safeguard.hazard(); scenario.hazards.len()]);
        }
        World {
            run,
            settings: Settings::pick(&mut rng, run.lacks),
            control: Control::new(rng.usize(1..=scenario.max_shards.min(2))),
            subscriber: Subscriber::new(&[]),
            gateway: Gateway::new(rng.bool()),
            rng,
            scenario,
            steps: 0,
            clocks: Clocks::new(Date(9000)),
            spells: Spells::default(),
            shards: Vec::new(),
            routers: Vec::new(),
            clients: [None, None, Some("north"), Some("south")].map(Client::new).into(),
            connections_made: 0,
            checker: Checker::default(),
            paths: Paths::default(),
            traced: Vec::new(),
        }
    }

    fn start(&mut self) -> Result<(), Violation> {
        self.run_processes();
        let mut ends = Vec::new();
        for shard in &mut self.shards {
            shard.tickerplant.start(self.scenario.durability, self.clocks.truth)?;
            ends.extend(shard.tickerplant.end().map(|end| end.offset));
        }
        self.subscriber = Subscriber::new(&ends);
        self.routers = (0..ROUTERS).map(|number| self.start_router(number)).collect();
        Ok(())
    }

    fn go_through_faults(&mut self) -> Result<(), Violation> {
        let edited_at = self.rng.u64(..5000);
        while self.steps < self.scenario.faulty_steps {
            if self.scenario.reshards {
                self.keep_resharding()?;
            }
            self.end_spells(self.steps);
            if self.rng.f64() < self.scenario.hazard_rate {
                self.meet_hazard()?;
            }
            self.step(true)?;
            if self.steps >= edited_at && self.steps.is_multiple_of(50) {
                self.spread_edit();
            }
        }
        Ok(())
    }

    fn trace_changes(&mut self) {
        let routers = self.routers.iter().enumerate().map(|(number, RouterProcess { core, .. })| {
            let (diverted, held) = (Vec::from_iter(core.diverted_shards()), core.unconfirmed_bytes());
            format!("router {number}: epoch {}, diverts {diverted:?}, holds {held} bytes", core.epoch())
        });
        let shards =
            self.shards.iter().enumerate().map(|(index, shard)| format!("shard {index}: {}", shard.describe()));
        let lines: Vec<String> = routers.chain(shards).chain([self.gateway.describe()]).collect();
        lines.iter().filter(|line| !self.traced.contains(line)).for_each(|line| self.trace(format_args!("  {line}")));
        self.traced = lines;
    }

    fn trace(&self, event: Arguments) {
        if self.run.is_traced {
            eprintln!("{:>6} {event}", self.steps);
        }
    }

    /// Starts and stops shards' processes as the configuration lists them.
    fn run_processes(&mut self) {
        while self.shards.len() < self.control.shards_with(Role::Hdb) {
            let ignores_syncs = self.run.lacks == Some(Safeguard::HonestDisk);
            let [logs, volume] = [(); 2].map(|()| PretendDisk::new(self.rng.u64(..), ignores_syncs));
            let mut shard = Shard::new(self.settings.clone(), logs, volume);
            STORING_ROLES.into_iter().filter(|_| self.checker.is_wide).for_each(|role| shard.widen(role));
            self.shards.push(shard);
        }
        for (index, shard) in self.shards.iter_mut().enumerate() {
            let was_retired =
                std::mem::replace(&mut shard.is_retired, index >= self.control.shards_with(Role::Tickerplant));
            shard.paths.note_if(was_retired && !shard.is_retired, "a shard comes back");
            if shard.is_retired {
                [Role::Tickerplant, Role::Rdb, Role::Idb].into_iter().for_each(|role| shard.restart(role));
            } else {
                shard.wdb.keeps_from = None;
            }
        }
    }

    fn start_router(&mut self, number: usize) -> RouterProcess {
        let (config, schema) = (self.control.read(Role::Router, number), rows::schema(self.checker.is_wide).clone());
        let core =
            Router::new(schema, config.shards as usize, config.shard_map.clone(), self.rng.u64(..), number as u32);
        RouterProcess::new(core)
    }

    fn keep_resharding(&mut self) -> Result<(), Violation> {
        match self.rng.u32(..3000) {
            0..2 => self.clocks.truth.date.0 += 1,
            2..4 => self.edit_shards(),
            4..1000 => {
                let (index, number) = (self.rng.usize(..self.shards.len()), self.rng.usize(..ROUTERS));
                self.reconfigure(index, number)?;
            }
            1000..1500 => self.read_as_subscriber()?,
            _ => {}
        }
        Ok(())
    }

    fn edit_shards(&mut self) {
        self.control.edit(self.rng.usize(1..=self.scenario.max_shards), self.rng.u8(..4) == 0);
    }

    /// Each shard's stream stalls in turn, so that the others get ahead of it.
    fn read_as_subscriber(&mut self) -> Result<(), Violation> {
        let (live, pick) = (self.routers[0].core.shards(), self.rng.usize(..self.shards.len()));
        if pick != (self.clocks.truth.clock >> 19) as usize % 4 && self.spells.runs(Role::Tickerplant, pick % live) {
            self.subscriber.read(&mut self.shards, live, pick, &self.checker)?;
        }
        Ok(())
    }

    /// Has one process read its settings, or the planner take a step.
    fn reconfigure(&mut self, index: usize, number: usize) -> Result<(), Violation> {
        match self.rng.u8(..6) {
            0 if !self.spells.runs(Role::Router, number) => {}
            0 => {
                let (config, before) = (self.control.read(Role::Router, number), self.routers[number].core.shards());
                self.routers[number].core.reshard(config.shards as usize, &config.shard_map);
                self.routers[number].note_diversion(&mut self.checker, &mut self.paths);
                self.cut_links(number, self.routers[number].core.shards().min(before)..before);
            }
            // One that is being removed calls shard 0's.
            1 | 2 if [index, 0].into_iter().any(|shard| !self.spells.runs(Role::Tickerplant, shard)) => {}
            1 | 2 => self.control.tell_tickerplant(&mut self.shards, index)?,
            3 if !self.spells.runs(Role::Gateway, 0) => {}
            3 => self.control.tell_gateway(&mut self.gateway),
            4 if self.shards[index].is_retired => {
                let history = self.shards[0].hdb.history();
                self.shards[index].follow_retention(history);
            }
            _ if self.spells.holds(Spell::FrozenPlanner) => {}
            _ => {
                self.control.plan(&self.shards, &self.routers, &self.gateway, self.subscriber.date());
                self.run_processes();
            }
        }
        Ok(())
    }

    /// Tells one more process of the added column and table. Routers and feeds learn last.
    fn spread_edit(&mut self) {
        let mut unaware: Vec<_> =
            (0..self.shards.len()).flat_map(|index| STORING_ROLES.map(|it| (index, it))).collect();
        unaware.retain(|(index, role)| !self.shards[*index].widened.contains(role));
        if let Some((index, role)) = self.rng.choice(unaware) {
            self.shards[index].widen(role);
        } else if !std::mem::replace(&mut self.checker.is_wide, true) {
            self.routers.iter_mut().for_each(|router| router.core.set_schema(rows::schema(true).clone()));
        }
    }

    /// One process does one thing.
    fn step(&mut self, publishing: bool) -> Result<(), Violation> {
        if self.run.is_traced {
            self.trace_changes();
        }
        self.steps += 1;
        self.clocks.truth.clock += self.rng.i64(0..1000);
        let (index, number) = (self.rng.usize(..self.shards.len()), self.rng.usize(..ROUTERS));
        let (shard, router, spells) = (&mut self.shards[index], &mut self.routers[number], &self.spells);
        let runs = |role| spells.runs(role, if role == Role::Router { number } else { index });
        let is_due = shard.tickerplant.up.is_none() && !shard.is_retired && runs(Role::Tickerplant);
        match self.rng.u8(..205) {
            _ if is_due && self.rng.u8(..4) == 0 => self.start_tickerplant(index)?,
            0..5 if self.scenario.reshards && publishing => {}
            0..8 => self.act_as_client(publishing),

            8..50 if !runs(Role::Router) => {}
            // The real role asks for room before a read, so one that has begun may go on.
            8..22 if !router.core.has_room() && self.rng.u8(..16) > 0 => {}
            8..22 => self.serve_feed(number),
            22..50 if index >= router.core.shards() => {}
            22..50 if runs(Role::Tickerplant) && shard.tickerplant.connect(index, number, &mut router.core) => {}
            22..50 => {
                let hears = !spells.holds(Spell::SlowReceipts(number, index));
                shard.tickerplant.exchange(index, number, router, hears)?;
            }

            50..88 | 202.. if !runs(Role::Tickerplant) => {}
            50..74 => {
                shard.tickerplant.receive(self.rng.usize(..), |from| spells.holds(Spell::SlowWrites(from, index)))?;
            }
            74..86 if spells.holds(Spell::SlowSync(index)) => {}
            74..86 => shard.tickerplant.sync()?,
            86 => shard.tickerplant.advance_to(self.clocks.of(Role::Tickerplant, index).date)?,
            // A subscriber that retention overtakes is disconnected, and could then be checked no further.
            87 if shard.hdb.history().served_through >= Some(self.subscriber.earliest_date()) => {}
            87 => shard.tickerplant.delete_logs(shard.hdb.history(), self.settings.log_days)?,
            202.. => shard.tickerplant.recover()?,

            88..106 if !runs(Role::Rdb) => {}
            88..103 => {
                shard.load()?;
                if runs(Role::Tickerplant) && !spells.holds(Spell::SlowStream(Role::Rdb, index)) {
                    shard.fetch_for_rdb()?;
                }
            }
            103..106 if runs(Role::Idb) => shard.shed()?,

            106..112 => {
                let keeps_up = self.rng.u8(..4) == 0;
                self.fetch_for_wdb(index, keeps_up)?;
            }
            112..120 => self.write_down(index)?,
            120..126 => _ = self.roll(index)?,
            126..130 if runs(Role::Idb) => shard.look(Role::Idb)?,
            130..133 if runs(Role::Hdb) => shard.look(Role::Hdb)?,

            133..149 if spells.runs(Role::Gateway, 0) => self.query()?,
            149..175 => self.reconfigure(index, number)?,
            175..195 => self.read_as_subscriber()?,
            195..199 if runs(Role::Router) => router.core.pass_time(ROUTERS_TICK, self.settings.divert_after),
            199..202 if runs(Role::Rdb) && runs(Role::Wdb) => {
                shard.ask_for_flush(self.clocks.of(Role::Wdb, index).clock)?
            }
            _ => {}
        }
        self.routers[number].note_diversion(&mut self.checker, &mut self.paths);
        Ok(())
    }

    /// Has a router read one of its feeds, or close one whose client has left.
    fn serve_feed(&mut self, number: usize) {
        let router = &mut self.routers[number];
        let has_left = |connection| self.clients.iter().all(|client| client.connection != Some((number, connection)));
        let ready =
            router.connections.iter().filter(|&(&connection, open)| !open.calls.is_empty() || has_left(connection));
        let Some((&connection, open)) = self.rng.choice(Vec::from_iter(ready)) else { return };
        // One that waits for a shard is closed only after a while.
        if has_left(connection) && (open.calls.is_empty() || self.rng.u8(..24) == 0) {
            return router.close(connection);
        }
        let refusals = router.read(connection, self.rng.usize(1..5), self.clocks.of(Role::Router, number));
        self.paths.note_if(refusals > 0, "a call is fenced");
    }

    fn start_tickerplant(&mut self, index: usize) -> Result<(), Violation> {
        let now = self.clocks.of(Role::Tickerplant, index);
        let date = self.control.opens_on().map_or(now.date, |stacks| now.date.max(stacks));
        self.shards[index].tickerplant.start(self.scenario.durability, Now { date, ..now })?;
        self.control.tell_tickerplant(&mut self.shards, index)
    }

    fn fetch_for_wdb(&mut self, index: usize, keeps_up: bool) -> Result<(), Violation> {
        let Shard { wdb, tickerplant, .. } = &mut self.shards[index];
        let flows =
            self.spells.runs(Role::Tickerplant, index) && !self.spells.holds(Spell::SlowStream(Role::Wdb, index));
        if flows { wdb.fetch(tickerplant, keeps_up) } else { Ok(()) }
    }

    fn write_down(&mut self, index: usize) -> Result<(), Violation> {
        if self.spells.runs(Role::Wdb, index) {
            self.shards[index].write_down(self.clocks.of(Role::Wdb, index).clock)?;
        }
        Ok(())
    }

    /// Returns whether there was anything to do.
    fn roll(&mut self, index: usize) -> Result<bool, Violation> {
        let shard = &mut self.shards[index];
        if !self.spells.runs(Role::Wdb, index) || !self.spells.runs(Role::Hdb, index) && shard.awaits_hdb()? {
            return Ok(false);
        }
        shard.roll(self.clocks.truth.clock, self.rng.usize(..))
    }

    fn query(&mut self) -> Result<(), Violation> {
        let Now { clock, date, .. } = self.clocks.truth;
        if !self.gateway.is_idle() {
            return self.gateway.advance(&mut self.shards, &self.spells, &self.checker, clock, &mut self.rng);
        } else if self.rng.u8(..6) > 0 {
            return Ok(());
        }
        let first = date.0 - self.rng.i32(-1..3);
        let dates = if self.rng.u8(..3) == 0 { Date(first)..=Date(first + self.rng.i32(0..2)) } else { ALL_DATES };
        let shards = &mut self.shards[..self.control.gateways_shards()];
        self.gateway.begin(shards, &self.spells, dates, &self.checker, clock)
    }

    fn act_as_client(&mut self, publishing: bool) {
        let index = self.rng.usize(..self.clients.len());
        let rows = (publishing && self.rng.u8(..4) > 0).then(|| self.rng.usize(1..6));
        self.have_client_send(index, rows);
    }

    /// So many rows, or else a sync call. One that has no connection makes one instead.
    fn have_client_send(&mut self, index: usize, rows: Option<usize>) {
        let client = &mut self.clients[index];
        let open = client
            .connection
            .and_then(|(router, number)| Some((number, self.routers[router].connections.get_mut(&number)?)));
        let Some((number, connection)) = open else {
            let router = self.rng.usize(..ROUTERS);
            self.connections_made += 1;
            let (calls, process) = (client.connect(router, self.connections_made), &mut self.routers[router]);
            process.connections.insert(self.connections_made, Connection::new(calls));
            let reached = (0..process.core.shards()).filter(|&shard| self.spells.runs(Role::Tickerplant, shard));
            return reached
                .filter_map(|it| self.shards[it].tickerplant.end())
                .for_each(|end| process.core.observe(end));
        };
        let sequence = if client.producer.is_some() { index } else { number };
        match rows {
            Some(rows) => client.publish(connection, self.checker.new_rows(rows, sequence, client.producer.is_some())),
            None => client.sync(connection),
        }
        client.take_replies(connection, &mut self.checker);
    }
}

//! The stack, its clients, and the seeded choice of what happens next.

use fastrand::Rng;
use tickstack_core::ALL_DATES;
use tickstack_core::router::{Now, Router};
use tickstack_kdb::Date;
use tickstack_spec::{Durability, Role};

use crate::checker::{Checker, Places};
use crate::client::Client;
use crate::control::Control;
use crate::disk::{Fault, PretendDisk};
use crate::gateway::Gateway;
use crate::router::{Connection, RouterProcess};
use crate::shard::{Mishap, STORING_ROLES, Shard};
use crate::subscriber::Subscriber;
use crate::{Settings, Summary, Violation, database, rows};

const ROUTERS: usize = 2;
const FAULTY_STEPS: usize = 5000;
/// With nothing going wrong, every client must be answered within this many more.
const CALM_STEPS: usize = 200_000;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub durability: Durability,
    /// Otherwise only processes die.
    pub disk_faults: bool,
    /// A longer and calmer run, in which the shards keep changing and the changes have time to finish.
    pub reshards: bool,
    /// Breaks the promise on purpose, to show that the checks notice.
    pub ignores_syncs: bool,
}

struct World {
    rng: Rng,
    options: Options,
    settings: Settings,
    now: Now,
    max_shards: usize,
    shards: Vec<Shard>,
    routers: Vec<RouterProcess>,
    gateway: Gateway,
    control: Control,
    subscriber: Subscriber,
    clients: Vec<Client>,
    connections_made: usize,
    checker: Checker,
    summary: Summary,
}

/// The same seed and options always give the same run.
pub fn run(seed: u64, options: Options) -> Result<Summary, Violation> {
    let mut world = World::new(seed, options)?;
    // Some runs are mostly calm and some are storms.
    let rates = if options.reshards { [0.002, 0.005, 0.015] } else { [0.01, 0.04, 0.12] };
    let (fault_rate, edited_at) = (rates[world.rng.usize(..3)], world.rng.usize(..FAULTY_STEPS));
    for number in 0..if options.reshards { 4 * FAULTY_STEPS } else { FAULTY_STEPS } {
        if options.reshards {
            world.keep_resharding()?;
        }
        if world.rng.f64() < fault_rate {
            world.fault()?
        } else {
            world.step(true)?
        }
        if number >= edited_at && number % 50 == 0 {
            world.spread_edit();
        }
    }
    for shard in &world.shards {
        [&shard.tickerplant.disk, &shard.volume].into_iter().for_each(|disk| disk.set_fault(None));
    }
    // Every shard comes back, so that all the logs can be read.
    world.control.edit(world.shards.len(), false);
    for _ in 0..CALM_STEPS {
        world.step(false)?;
        let is_up = world.control.is_settled && world.shards.iter().all(|it| it.tickerplant.up.is_some());
        if is_up && world.clients.iter().all(Client::is_done) {
            return world.finish();
        }
    }
    Err(Violation::Stuck)
}

impl World {
    fn new(seed: u64, options: Options) -> Result<World, Violation> {
        let mut rng = Rng::with_seed(seed);
        let max_shards = if options.reshards { 3 } else { [1, 2, 2, 4][rng.usize(..4)] };
        let mut world = World {
            settings: Settings::pick(&mut rng),
            max_shards,
            control: Control::new(rng.usize(1..=max_shards.min(2))),
            subscriber: Subscriber::new(&[]),
            rng,
            options,
            now: Now { clock: 1 << 40, stamp: 0, date: Date(9000) },
            shards: Vec::new(),
            routers: Vec::new(),
            gateway: Gateway::default(),
            clients: [None, None, Some("north"), Some("south")].map(Client::new).into(),
            connections_made: 0,
            checker: Checker::default(),
            summary: Summary::default(),
        };
        world.run_processes();
        let mut ends = Vec::new();
        for shard in &mut world.shards {
            shard.tickerplant.start(options.durability, world.now)?;
            ends.extend(shard.tickerplant.end().map(|end| end.offset));
        }
        world.subscriber = Subscriber::new(&ends);
        world.routers = (0..ROUTERS).map(|number| world.start_router(number)).collect();
        Ok(world)
    }

    /// Starts and stops shards' processes as the configuration lists them.
    fn run_processes(&mut self) {
        while self.shards.len() < self.control.shards_with(Role::Hdb) {
            let [logs, volume] = [(); 2].map(|()| PretendDisk::new(self.rng.u64(..), self.options.ignores_syncs));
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
            }
        }
    }

    fn start_router(&mut self, number: usize) -> RouterProcess {
        let (config, schema) = (self.control.read(Role::Router, number), rows::schema(self.checker.is_wide).clone());
        let core =
            Router::new(schema, config.shards as usize, config.shard_map.clone(), self.rng.u64(..), number as u32);
        RouterProcess { core, connections: Default::default(), skew: self.rng.i64(-(1 << 30)..1 << 30) }
    }

    fn keep_resharding(&mut self) -> Result<(), Violation> {
        match self.rng.u32(..3000) {
            0..2 => self.now.date.0 += 1,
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
        self.control.edit(self.rng.usize(1..=self.max_shards), self.rng.u8(..4) == 0);
    }

    /// Each shard's stream stalls in turn, so that the others get ahead of it.
    fn read_as_subscriber(&mut self) -> Result<(), Violation> {
        let (live, pick) = (self.routers[0].core.shards(), self.rng.usize(..self.shards.len()));
        if pick != (self.now.clock >> 19) as usize % 4 {
            self.subscriber.read(&mut self.shards, live, pick)?;
        }
        Ok(())
    }

    /// Has one process read its settings, or the planner take a step.
    fn reconfigure(&mut self, index: usize, number: usize) -> Result<(), Violation> {
        match self.rng.u8(..6) {
            0 => {
                let (config, before) = (self.control.read(Role::Router, number), self.routers[number].core.shards());
                self.routers[number].core.reshard(config.shards as usize, &config.shard_map);
                self.cut_links(number, self.routers[number].core.shards().min(before)..before);
            }
            1 | 2 => self.control.tell_tickerplant(&mut self.shards, index)?,
            3 => self.control.tell_gateway(&mut self.gateway),
            4 if self.shards[index].is_retired => {
                let history = self.shards[0].hdb.history();
                self.shards[index].follow_retention(history);
            }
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

    fn step(&mut self, publishing: bool) -> Result<(), Violation> {
        self.now.clock += self.rng.i64(0..1000);
        let (index, number) = (self.rng.usize(..self.shards.len()), self.rng.usize(..ROUTERS));
        let (shard, router) = (&mut self.shards[index], &mut self.routers[number]);
        match self.rng.u8(..185) {
            _ if shard.tickerplant.up.is_none() && !shard.is_retired && self.rng.u8(..4) == 0 => {
                shard.tickerplant.start(self.options.durability, self.now)?;
                self.control.tell_tickerplant(&mut self.shards, index)?;
            }
            0..5 if self.options.reshards => {}
            0..8 => self.act_as_client(publishing),
            // Feeds are mostly held while a router switches, as in the real role.
            8..22 if router.core.is_switching() && self.rng.u8(..16) > 0 => {}
            8..22 => {
                if let Some(connection) = self.rng.choice(router.connections.keys().copied()) {
                    let refusals = router.read(connection, self.rng.usize(1..5), self.now);
                    self.summary.paths.note_if(refusals > 0, "a call is fenced");
                }
            }
            22..50 if index >= router.core.shards() => {}
            22..50 => shard.tickerplant.exchange(index, number, &mut router.core)?,
            50..74 => shard.tickerplant.receive(self.rng.usize(..))?,
            74..82 => shard.tickerplant.sync()?,
            82..97 => shard.follow()?,
            97 => shard.tickerplant.advance_to(self.now.date)?,
            98 | 140..165 => self.reconfigure(index, number)?,
            99..105 => shard.wdb.fetch(&mut shard.tickerplant, self.rng.u8(..4) == 0)?,
            105..113 => _ = shard.write_down(self.now.clock)?,
            113..119 => _ = shard.roll(self.now.clock, self.rng.usize(..))?,
            119..123 => shard.look(Role::Idb)?,
            123..126 => shard.look(Role::Hdb)?,
            126..129 => shard.shed(),
            // A subscriber that retention overtakes is disconnected, and could then be checked no further.
            129 if shard.hdb.history().served_through >= Some(self.subscriber.date()) => {}
            129 => shard.tickerplant.delete_logs(shard.hdb.history(), self.settings.log_days)?,
            165.. => self.read_as_subscriber()?,
            _ => self.query()?,
        }
        Ok(())
    }

    fn query(&mut self) -> Result<(), Violation> {
        if !self.gateway.is_idle() {
            return self.gateway.advance(&mut self.shards, &self.checker, self.now.clock, &mut self.rng);
        } else if self.rng.u8(..6) > 0 {
            return Ok(());
        }
        let first = self.now.date.0 - self.rng.i32(-1..3);
        let dates = if self.rng.u8(..3) == 0 { Date(first)..=Date(first + self.rng.i32(0..2)) } else { ALL_DATES };
        self.gateway.begin(&mut self.shards[..self.control.gateways_shards()], dates, &self.checker, self.now.clock)
    }

    fn act_as_client(&mut self, publishing: bool) {
        let index = self.rng.usize(..self.clients.len());
        let client = &mut self.clients[index];
        let open = client
            .connection
            .and_then(|(router, number)| Some((number, self.routers[router].connections.get_mut(&number)?)));
        let Some((number, connection)) = open else {
            let router = self.rng.usize(..ROUTERS);
            self.connections_made += 1;
            let (calls, process) = (client.connect(router, self.connections_made), &mut self.routers[router]);
            process.connections.insert(self.connections_made, Connection::new(calls));
            return self.shards[..process.core.shards()]
                .iter()
                .filter_map(|shard| shard.tickerplant.end())
                .for_each(|end| process.core.observe(end));
        };
        if publishing && self.rng.u8(..4) > 0 {
            let sequence = if client.producer.is_some() { index } else { number };
            client
                .publish(connection, self.checker.new_rows(self.rng.usize(1..6), sequence, client.producer.is_some()));
        } else {
            client.sync(connection);
        }
        client.take_replies(connection, &mut self.checker);
    }

    fn fault(&mut self) -> Result<(), Violation> {
        let (index, number) = (self.rng.usize(..self.shards.len()), self.rng.usize(..ROUTERS));
        let (shard, disk_faults) = (&mut self.shards[index], self.options.disk_faults);
        match self.rng.u8(..45) {
            0..4 if disk_faults => {
                shard.restart(Role::Tickerplant);
                shard.tickerplant.disk.lose_power();
            }
            4..7 if disk_faults => {
                shard.tickerplant.disk.set_fault(Some(Fault { kind: None, after: self.rng.u32(..8), is_fatal: true }))
            }
            0..9 => shard.restart(Role::Tickerplant),
            9..12 => self.cut_links(number, index..index + 1),
            12 => {
                self.cut_links(number, 0..self.shards.len());
                self.routers[number] = self.start_router(number);
            }
            13 => shard.rdb.iter_mut().for_each(|rdb| rdb.stream.disconnect()),
            14 => shard.wdb.flusher.iter_mut().for_each(|(_, stream)| stream.disconnect()),
            // The client times out and leaves, while the router goes on serving what it had sent.
            15..18 => self.rng.choice(&mut self.clients).into_iter().for_each(|client| client.connection = None),
            18 => {
                let router = &mut self.routers[number];
                self.rng.choice(router.connections.keys().copied()).into_iter().for_each(|open| router.close(open));
            }
            19 => self.routers[number].skew = self.rng.i64(-(1 << 30)..1 << 30),
            20 => self.now.date.0 += 1,
            21 => {
                let router = &mut self.routers[number].core;
                let open = router.date(self.now);
                router.close_date(open, Date(open.0 + 1))?;
            }
            22 | 44 => self.edit_shards(),
            23..26 => self.rng.choice(STORING_ROLES).into_iter().for_each(|role| self.shards[index].restart(role)),
            26 => self.gateway.cuts.clear(),
            27..29 if disk_faults => shard.lose_power(),
            _ => self.trip_wdb(index)?,
        }
        Ok(())
    }

    /// The steps of a roll are short and far apart, so a mishap that is left to chance would seldom strike one.
    fn trip_wdb(&mut self, index: usize) -> Result<(), Violation> {
        let mishaps = [Mishap::Kill, Mishap::Error, Mishap::PowerLoss];
        let (shard, mishap) =
            (&mut self.shards[index], mishaps[self.rng.usize(..3) * usize::from(self.options.disk_faults)]);
        // Each commit is a rename.
        let (kind, reach) = [(Some("rename"), 2), (None, 10), (None, 20), (None, 60), (None, 250)][self.rng.usize(..5)];
        shard.plan_for(kind, mishap, self.rng.u32(..reach));
        if !shard.roll(self.now.clock, self.rng.usize(..))? && shard.wdb.flusher.is_some() {
            shard.wdb.fetch(&mut shard.tickerplant, false)?;
            shard.write_down(self.now.clock)?;
        }
        if self.rng.bool() {
            shard.volume.set_fault(None);
        }
        Ok(())
    }

    fn cut_links(&mut self, router: usize, shards: std::ops::Range<usize>) {
        let sockets =
            self.shards[shards].iter_mut().flat_map(|shard| &mut shard.tickerplant.up).flat_map(|up| &mut up.sockets);
        sockets.filter(|socket| socket.router == Some(router)).for_each(|socket| socket.router = None);
    }

    /// Checks a query, closes the last date, lets every roll finish, and checks what a power loss then leaves.
    fn finish(mut self) -> Result<Summary, Violation> {
        // There is no cut until a wdb has begun.
        for shard in &mut self.shards {
            (shard.wdb.flusher, shard.wdb.keeps_from) = (None, None);
            shard.write_down(self.now.clock)?;
            shard.wdb.fetch(&mut shard.tickerplant, false)?;
            shard.write_down(self.now.clock)?;
        }
        self.gateway.check_now(&mut self.shards, &self.checker)?;

        let ends = self.shards.iter().filter_map(|shard| shard.tickerplant.end());
        let next = Date(ends.map(|end| end.offset.position.date.0).max().unwrap_or_default() + 1);
        for shard in &mut self.shards {
            shard.tickerplant.advance_to(next)?;
        }
        self.subscriber.finish(&mut self.shards, &self.checker)?;
        let mut places = Places::new();
        for shard in &mut self.shards {
            shard.finish(&mut self.now.clock, false)?;
            if self.options.disk_faults {
                shard.volume.lose_all_unsynced();
                shard.restart_machine();
                shard.finish(&mut self.now.clock, false)?;
            }
            places.extend(database::check(shard)?);
        }
        self.checker.check_order(&places)?;
        self.gateway.check_now(&mut self.shards, &self.checker)?;

        let mut paths = self.summary.paths;
        paths.0.extend(self.shards.into_iter().flat_map(|shard| [shard.paths.0, shard.tickerplant.paths.0]).flatten());
        Ok(Summary { acknowledged_rows: self.checker.acknowledged.len(), reads: self.gateway.reads, paths })
    }
}

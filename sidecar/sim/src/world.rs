//! The stack, its clients, and the seeded choice of what happens next.

use std::sync::Arc;

use fastrand::Rng;
use tickstack_core::router::{Now, Router};
use tickstack_core::{ALL_DATES, Offset, Schema, Scope, Snapshot, Wait};
use tickstack_kdb::ipc::decode;
use tickstack_kdb::log::LogReader;
use tickstack_kdb::{Atom, Date, Value};
use tickstack_spec::{Durability, Placement, ShardMap, Strategy};
use tickstack_store::{Disk, log_name};

use crate::checker::Checker;
use crate::client::Client;
use crate::disk::PretendDisk;
use crate::router::{Connection, RouterProcess};
use crate::rows;
use crate::shard::Shard;

const ROUTERS: usize = 2;
const FAULTY_STEPS: usize = 4000;
/// With nothing going wrong, all must be settled within this many more.
const CALM_STEPS: usize = 200_000;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub durability: Durability,
    /// Otherwise only processes die.
    pub disk_faults: bool,
    /// Breaks the promise on purpose, to show that the checks notice.
    pub ignores_syncs: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Violation {
    /// An acknowledged row is missing.
    Lost(i64),
    Repeated(i64),
    OutOfOrder(i64),
    Altered,
    /// Read as kdb+ would read them, the logs hold other rows than the rdbs.
    LogsDiffer,
    Stuck,
    /// A role reported an error that no injected fault explains.
    Failed(String),
}

impl<E: std::error::Error> From<E> for Violation {
    fn from(error: E) -> Self {
        Violation::Failed(error.to_string())
    }
}

/// What a run went through, so that a test can tell that the faults bit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub acknowledged_rows: u64,
    pub queries: u64,
    pub torn_bytes: u64,
    pub rdbs_started_afresh: u64,
    pub fenced_calls: u64,
}

struct World {
    rng: Rng,
    options: Options,
    schema: Arc<Schema>,
    now: Now,
    shards: Vec<Shard>,
    routers: Vec<RouterProcess>,
    clients: Vec<Client>,
    connections_made: usize,
    checker: Checker,
    /// A query in progress: its offsets, and how many rows had been acknowledged when it began.
    query: Option<(Vec<Offset>, usize)>,
    summary: Summary,
}

/// The same seed and options always give the same run.
pub fn run(seed: u64, options: Options) -> Result<Summary, Violation> {
    let mut world = World::new(seed, options);
    // Some runs are mostly calm and some are storms.
    let fault_rate = [0.005, 0.02, 0.08][world.rng.usize(..3)];
    for _ in 0..FAULTY_STEPS {
        if world.rng.f64() < fault_rate { world.fault() } else { world.step(true)? }
    }
    world.shards.iter().for_each(|shard| shard.disk.fail_after(None));
    for _ in 0..CALM_STEPS {
        world.step(false)?;
        if let Some(ids) = world.settled()? {
            world.summary.acknowledged_rows = world.checker.acknowledged.len() as u64;
            return if world.logged_ids()? == ids { Ok(world.summary) } else { Err(Violation::LogsDiffer) };
        }
    }
    Err(Violation::Stuck)
}

fn placement(shards: usize) -> Placement {
    ShardMap { epoch: shards as u64, shards: shards as u32, strategy: Strategy::Hash, pins: Vec::new() }.placement()
}

impl World {
    fn new(seed: u64, options: Options) -> World {
        let mut world = World {
            rng: Rng::with_seed(seed),
            options,
            schema: Arc::new(Schema::new(&rows::tables())),
            now: Now { clock: 1 << 40, stamp: 0, date: Date(9000) },
            shards: Vec::new(),
            routers: Vec::new(),
            clients: [None, None, Some("north"), Some("south")].map(Client::new).into(),
            connections_made: 0,
            checker: Checker::default(),
            query: None,
            summary: Summary::default(),
        };
        (0..world.rng.usize(1..=2)).for_each(|_| world.add_shard());
        world.routers = (0..ROUTERS).map(|number| world.start_router(number)).collect();
        world
    }

    /// Every router hears of a shard before any sends rows to it.
    fn add_shard(&mut self) {
        self.shards.push(Shard::new(self.schema.clone(), PretendDisk::new(self.options.ignores_syncs)));
        self.routers.iter_mut().for_each(|router| router.core.reshard(self.shards.len(), placement(router.placed_on)));
    }

    fn start_router(&mut self, number: usize) -> RouterProcess {
        let shards = self.shards.len();
        let core = Router::new(self.schema.clone(), shards, placement(shards), self.rng.u64(..), number as u32);
        RouterProcess {
            core,
            connections: Default::default(),
            skew: self.rng.i64(-(1 << 30)..1 << 30),
            placed_on: shards,
        }
    }

    fn step(&mut self, publishing: bool) -> Result<(), Violation> {
        self.now.clock += self.rng.i64(0..1000);
        let (index, number) = (self.rng.usize(..self.shards.len()), self.rng.usize(..ROUTERS));
        let (shard, router) = (&mut self.shards[index], &mut self.routers[number]);
        match self.rng.u8(..100) {
            _ if shard.up.is_none() && self.rng.u8(..4) == 0 => {
                self.summary.torn_bytes += shard.start(self.options.durability, self.now)?;
            }
            0..8 => self.act_as_client(publishing),
            8..22 => {
                if let Some(connection) = self.rng.choice(router.connections.keys().copied()) {
                    self.summary.fenced_calls += router.read(connection, self.rng.usize(1..5), self.now);
                }
            }
            22..50 => shard.exchange(index, number, &mut router.core)?,
            50..74 => shard.receive(self.rng.usize(..))?,
            74..82 => shard.sync()?,
            82..97 => self.summary.rdbs_started_afresh += u64::from(shard.follow()?),
            97 => shard.look_at_clock(self.now)?,
            98 if router.placed_on < self.shards.len() => {
                router.placed_on = self.shards.len();
                router.core.reshard(self.shards.len(), placement(router.placed_on));
            }
            _ => self.advance_query()?,
        }
        Ok(())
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
            return self.shards.iter().filter_map(Shard::end).for_each(|end| process.core.observe(end));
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

    fn fault(&mut self) {
        let (index, number) = (self.rng.usize(..self.shards.len()), self.rng.usize(..ROUTERS));
        let shard = &mut self.shards[index];
        match self.rng.u8(..22) {
            0..4 if self.options.disk_faults => {
                shard.up = None;
                shard.disk.lose_power(&mut self.rng);
            }
            4..7 if self.options.disk_faults => shard.disk.fail_after(Some(self.rng.u32(..12))),
            0..9 => shard.up = None,
            9..12 => self.cut_links(number, index..index + 1),
            12 => {
                self.cut_links(number, 0..self.shards.len());
                self.routers[number] = self.start_router(number);
            }
            13 | 14 => {
                if self.rng.bool() {
                    shard.rdb = None;
                }
                shard.up.iter_mut().for_each(|up| up.follower = None);
            }
            // The client times out and leaves, while the router goes on serving what it had sent.
            15..18 => self.rng.choice(&mut self.clients).into_iter().for_each(|client| client.connection = None),
            18 => {
                let router = &mut self.routers[number];
                self.rng.choice(router.connections.keys().copied()).into_iter().for_each(|open| router.close(open));
            }
            19 => self.routers[number].skew = self.rng.i64(-(1 << 30)..1 << 30),
            20 => self.now.date.0 += 1,
            _ if self.shards.len() < 4 => self.add_shard(),
            _ => {}
        }
    }

    fn cut_links(&mut self, router: usize, shards: std::ops::Range<usize>) {
        let sockets = self.shards[shards].iter_mut().flat_map(|shard| &mut shard.up).flat_map(|up| &mut up.sockets);
        sockets.filter(|socket| socket.router == Some(router)).for_each(|socket| socket.router = None);
    }

    fn ends(&self) -> Option<Vec<Offset>> {
        self.shards.iter().map(|shard| Some(shard.end()?.offset)).collect()
    }

    fn snapshots(&mut self, ends: &[Offset]) -> Result<Vec<Snapshot>, Wait> {
        let snapshot = |(shard, &end): (&mut Shard, _)| {
            let rdb = shard.rdb.as_mut().ok_or(Wait::Behind)?;
            rdb.snapshot(&Scope { end, cut: rdb.cut(), dates: ALL_DATES })
        };
        self.shards.iter_mut().zip(ends).map(snapshot).collect()
    }

    /// As a gateway does: fixes the offsets first, and reads the rows some time later.
    fn advance_query(&mut self) -> Result<(), Violation> {
        let Some((ends, acknowledged)) = self.query.take() else {
            self.query = self.ends().map(|ends| (ends, self.checker.acknowledged.len()));
            return Ok(());
        };
        match self.snapshots(&ends) {
            Ok(snapshots) => self.summary.queries += self.checker.check(&snapshots, acknowledged).map(|_| 1)?,
            Err(Wait::Behind) => self.query = Some((ends, acknowledged)),
            Err(Wait::Gone | Wait::Moved) => {}
        }
        Ok(())
    }

    /// Every stored id, once each client has been acknowledged and the rdbs have caught up.
    fn settled(&mut self) -> Result<Option<Vec<i64>>, Violation> {
        let ends = self.clients.iter().all(Client::is_done).then(|| self.ends()).flatten();
        let snapshots = ends.and_then(|ends| self.snapshots(&ends).ok());
        snapshots.map(|snapshots| self.checker.check(&snapshots, self.checker.acknowledged.len())).transpose()
    }

    /// Reads the logs without their side files.
    fn logged_ids(&self) -> Result<Vec<i64>, Violation> {
        let mut ids = Vec::new();
        for disk in self.shards.iter().map(|shard| &shard.disk) {
            let names = disk.list()?;
            for name in (9000..=self.now.date.0).map(|day| log_name(Date(day))).filter(|name| names.contains(name)) {
                // A crash can leave a date that never opened with a log that never got its header.
                let contents = disk.contents(&name);
                if !names.contains(&format!("{name}.side")) {
                    continue;
                }
                let mut log = LogReader::new(&contents[..])?;
                while let Some(message) = log.next_message()? {
                    let column = decode(message)?.item(2).and_then(|columns| columns.item(2));
                    ids.extend(
                        column.iter().flat_map(Value::items).filter_map(|id| id.as_atom().and_then(Atom::as_integer)),
                    );
                }
            }
        }
        ids.sort();
        Ok(ids)
    }
}

//! One shard and one feed, for tests that say what happens when.

use std::time::Duration;

use tickstack_core::router::{Now, Router};
use tickstack_kdb::Date;
use tickstack_kdb::file::Compression;
use tickstack_spec::{Durability, Role, ShardMap, Strategy, WritedownLimits};

use crate::checker::{Checker, Places};
use crate::client::Client;
use crate::disk::PretendDisk;
use crate::gateway::Gateway;
use crate::router::{Connection, RouterProcess};
use crate::shard::{STORING_ROLES, Shard};
use crate::{Settings, Violation, database, rows};

pub struct Script {
    pub shard: Shard,
    pub now: Now,
    gateway: Gateway,
    checker: Checker,
}

impl Script {
    /// Opens `date`. Each batch makes a segment, and nothing expires.
    pub fn new(date: Date) -> Script {
        let settings = Settings {
            writedown: WritedownLimits { interval: Duration::from_secs(3600), max_bytes: 1 },
            compression: Compression::None,
            history_days: None,
            log_days: 0,
            grace: Duration::ZERO,
            memory_cap: None,
            divert_after: None,
            lacks: None,
        };
        let mut script = Script {
            shard: Shard::new(settings, PretendDisk::new(0, false), PretendDisk::new(0, false)),
            now: Now { clock: 1 << 40, stamp: 0, date },
            gateway: Gateway::default(),
            checker: Checker::default(),
        };
        script.restart_tickerplant();
        script
    }

    pub fn restart_tickerplant(&mut self) {
        self.now.clock += 1000;
        self.shard.tickerplant.start(Durability::Disk, self.now).expect("the logs are sound");
    }

    /// So that no process recalls a cut.
    pub fn restart_rdb_and_gateway(&mut self) {
        self.shard.restart(Role::Rdb);
        self.gateway = Gateway::default();
    }

    /// Restarts the wdb, idb and hdb on another volume.
    pub fn mount(&mut self, volume: PretendDisk) {
        self.shard.volume = volume;
        self.shard.restart_machine();
    }

    /// Returns once a batch of so many rows is acknowledged.
    pub fn publish(&mut self, rows: usize) {
        self.now.clock += 1000;
        let (schema, tickerplant) = (rows::schema(self.checker.is_wide).clone(), &mut self.shard.tickerplant);
        let core = Router::new(
            schema,
            1,
            ShardMap { epoch: 1, shards: 1, strategy: Strategy::Hash, pins: Vec::new() },
            self.now.clock as u64,
            0,
        );
        let (mut client, mut connection) = (Client::new(None), Connection::default());
        client.publish(&mut connection, self.checker.new_rows(rows, 0, false));
        client.sync(&mut connection);
        let mut router = RouterProcess::new(core);
        router.connections.insert(0, connection);
        tickerplant.up.iter_mut().for_each(|up| up.sockets.clear());
        tickerplant.connect(0, 0, &mut router.core);
        while !client.is_done() {
            let steps =
                [tickerplant.exchange(0, 0, &mut router, true), tickerplant.receive(0, |_| false), tickerplant.sync()];
            steps.into_iter().for_each(|step| step.expect("no fault is aimed at the logs"));
            assert_eq!(router.read(0, 1, self.now), 0, "the batch was refused");
            client.take_replies(router.connections.get_mut(&0).expect("it stays open"), &mut self.checker);
        }
    }

    pub fn close_date(&mut self) {
        self.now.date.0 += 1;
        self.shard.tickerplant.advance_to(self.now.date).expect("no fault is aimed at the logs");
    }

    /// Adds a column and a table.
    pub fn widen(&mut self) {
        STORING_ROLES.into_iter().for_each(|role| self.shard.widen(role));
        self.checker.is_wide = true;
    }

    /// Runs the wdb's flushes, without end of day, until it has read the logs.
    pub fn write_down(&mut self) -> Result<(), Violation> {
        let Script { shard, now, .. } = self;
        loop {
            now.clock += 1000;
            shard.wdb.fetch(&mut shard.tickerplant, true)?;
            let is_idle = shard.wdb.flusher.as_ref().is_some_and(|(_, stream)| stream.in_flight.is_empty());
            shard.write_down(now.clock)?;
            if is_idle {
                return Ok(());
            }
        }
    }

    /// Takes the next step of end of day. Returns whether there was one.
    pub fn roll(&mut self) -> Result<bool, Violation> {
        self.shard.roll(self.now.clock, 0)
    }

    /// Runs the wdb until it has nothing left to do, or fails.
    pub fn finish(&mut self) -> Result<(), Violation> {
        self.shard.finish(&mut self.now.clock, true)
    }

    pub fn delete_logs(&mut self) -> Result<(), Violation> {
        self.shard.look(Role::Hdb)?;
        self.shard.tickerplant.delete_logs(self.shard.hdb.history(), self.shard.settings.log_days)
    }

    /// Checks that a query gives exactly the logged rows.
    pub fn check_query(&mut self) -> Result<(), Violation> {
        self.gateway.check_now(std::slice::from_mut(&mut self.shard), &self.checker)
    }

    /// Checks that the volume holds the closed dates as a kdb+ database, and returns the places of their rows.
    pub fn check_database(&mut self) -> Result<Places, Violation> {
        database::check(&mut self.shard)
    }

    /// Restarts the tickerplant on other logs. Queries are still expected to find every row logged so far.
    pub fn replace_logs(&mut self, logs: PretendDisk) {
        self.shard.tickerplant.replace_disk(logs);
        self.restart_tickerplant();
    }
}

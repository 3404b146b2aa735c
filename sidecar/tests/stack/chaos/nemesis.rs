//! Kills and freezes processes, rolls the date and changes the shards, in an order that a seed decides.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use super::load::Load;
use super::rows::TABLES;
use crate::harness::{Stack, eventually};
use crate::shard_folder::ShardFolder;

const ROLES: [&str; 9] = ["router", "tickerplant", "rdb", "wdb", "idb", "hdb", "gateway", "chained", "discovery"];
pub const MOST_SHARDS: usize = 3;
/// The first holds a tenth of a second's rows.
const MEMORY_CAPS: [&str; 2] = ["16Ki", "1Gi"];
/// In milliseconds. The long ones outlast the time after which a peer counts as down, and may outlast a query.
const SHORT_FREEZE: Range<u64> = 50..2000;
const LONG_FREEZE: Range<u64> = 5000..8000;

#[derive(Clone, Copy, Debug)]
enum Step {
    Kill,
    KillSeveral,
    /// And its successor too, before that has got far.
    KillTwice,
    KillInFlush,
    KillInRoll,
    /// Later steps go on meanwhile. Half end with a kill.
    Freeze,
    /// A long freeze of a tickerplant.
    Outage,
    /// Also changes the memory cap.
    Reshard,
    /// Waits until nothing is frozen, and the clients are served again.
    Recover,
}

/// Each round takes these in a new order, so even one round meets every kind of fault and kills every role.
const ROUND: [Step; 16] = {
    use Step::*;
    [
        Kill,
        Kill,
        Kill,
        Kill,
        KillSeveral,
        KillTwice,
        KillTwice,
        KillInFlush,
        KillInRoll,
        Freeze,
        Freeze,
        Freeze,
        Outage,
        Reshard,
        Recover,
        Recover,
    ]
};

#[derive(Clone, Copy)]
pub struct Layout {
    pub shards: usize,
    /// The tier that has two replicas.
    pub doubled: &'static str,
    pub memory_cap: &'static str,
    pub query_seconds: u32,
}

impl Layout {
    pub fn new(random: &mut Rng) -> Layout {
        let (doubled, memory_cap) =
            (random.choice(["rdb", "idb", "hdb"]).unwrap(), random.choice(MEMORY_CAPS).unwrap());
        Layout { shards: 2, doubled, memory_cap, query_seconds: 8 }
    }

    pub fn manifest(self) -> String {
        let Layout { shards, doubled, memory_cap, query_seconds } = self;
        let [rdb, idb, hdb] = ["rdb", "idb", "hdb"].map(|tier| if tier == doubled { 2 } else { 1 });
        format!(
            "
apiVersion: tickstack.io/v1alpha1
kind: TickStack
metadata: {{name: chaos}}
spec:
  shards: {shards}
  sharding: {{divertAfter: 1s}}
  writedown: {{interval: 700ms}}
  queries: {{timeout: {query_seconds}s}}
  roles:
    router: {{replicas: 2}}
    gateway: {{replicas: 2}}
    chained: {{replicas: 1}}
    rdb: {{replicas: {rdb}, memoryCap: {memory_cap}}}
    idb: {{replicas: {idb}}}
    hdb: {{replicas: {hdb}}}{TABLES}"
        )
    }
}

#[derive(Clone)]
struct Victim {
    name: String,
    role: String,
    pid: i32,
}

struct Frozen {
    victim: Victim,
    until: Instant,
    is_doomed: bool,
}

#[derive(Clone, Default)]
pub struct Score {
    /// By role.
    pub kills: BTreeMap<String, usize>,
    pub freezes: BTreeMap<String, usize>,
    pub reshards: usize,
}

pub struct Nemesis<'a> {
    stack: &'a Stack,
    load: &'a Load<'a>,
    random: Rng,
    pub layout: Layout,
    /// The roles that have yet to be killed in this round.
    spared: Vec<&'static str>,
    frozen: Vec<Frozen>,
    /// `processes.json` lists them for a moment longer.
    dead: BTreeSet<i32>,
    pub score: Score,
}

impl<'a> Nemesis<'a> {
    pub fn new(stack: &'a Stack, load: &'a Load<'a>, layout: Layout, random: Rng) -> Nemesis<'a> {
        let (spared, frozen, dead, score) = Default::default();
        Nemesis { stack, load, random, layout, spared, frozen, dead, score }
    }

    /// Runs whole rounds until it has made so many kills. Then it kills every process at once, which is not scored.
    pub fn run(&mut self, kills: usize) {
        while self.score.kills.values().sum::<usize>() < kills {
            let mut steps = ROUND;
            self.random.shuffle(&mut steps);
            self.spared = ROLES.to_vec();
            self.random.shuffle(&mut self.spared);
            for step in steps {
                self.take(step);
                self.pause(0..600);
            }
        }
        self.take(Step::Recover);
        self.living().iter().for_each(|victim| _ = victim.signal(Signal::KILL));
        self.take(Step::Recover);
    }

    fn take(&mut self, step: Step) {
        eprintln!("{} {step:?}", jiff::Timestamp::now());
        match step {
            Step::Kill => _ = self.kill_next(),
            Step::KillSeveral => (0..self.random.usize(3..6)).for_each(|_| _ = self.kill_next()),
            Step::KillTwice => {
                let first = self.kill_next();
                let successor = self.pick(|victim| victim.role == first.role, Some(&first.name));
                self.pause(0..250);
                self.kill(&successor);
            }
            Step::KillInFlush => {
                let (wdb, shard) = self.pick_wdb();
                // A segment's folder appears as its flush begins.
                let date = self.load.open_date().to_string();
                let next = shard.path(&format!("segments/{date}/{}", shard.segments(&date)));
                pounce(|| next.exists());
                self.kill(&wdb);
            }
            Step::KillInRoll => {
                let ((wdb, shard), date) = (self.pick_wdb(), self.load.open_date().to_string());
                self.load.ask_for_roll();
                pounce(|| shard.stage(&date).is_some_and(|stage| stage != "open"));
                self.pause(0..100);
                self.kill(&wdb);
                let tier = self.random.choice(["tickerplant", "rdb", "idb", "hdb"]).unwrap();
                let other = self.pick(|victim| victim.role == tier, None);
                self.kill(&other);
            }
            Step::Freeze => {
                let (role, is_long) = (self.random.choice(ROLES).unwrap(), self.random.u8(..4) == 0);
                self.freeze(role, if is_long { LONG_FREEZE } else { SHORT_FREEZE });
            }
            Step::Outage => self.freeze("tickerplant", LONG_FREEZE),
            Step::Reshard => {
                self.layout.shards = (self.layout.shards + self.random.usize(..MOST_SHARDS - 1)) % MOST_SHARDS + 1;
                self.layout.memory_cap = MEMORY_CAPS[usize::from(self.layout.memory_cap == MEMORY_CAPS[0])];
                self.stack.edit(&self.layout.manifest());
                self.score.reshards += 1;
            }
            Step::Recover => {
                while !self.frozen.is_empty() {
                    self.thaw_due();
                }
                self.load.wait_for_progress();
            }
        }
    }

    fn living(&self) -> Vec<Victim> {
        let read = |process: serde_json::Value| {
            let [name, role] = ["name", "role"].map(|field| process[field].as_str().unwrap().to_owned());
            Some(Victim { name, role, pid: process["pid"].as_i64()? as i32 })
        };
        self.stack.processes().into_iter().filter_map(read).filter(|it| !self.dead.contains(&it.pid)).collect()
    }

    /// Waits for one to be running. `name` narrows the choice, unless that process has left the stack.
    fn pick(&mut self, fits: impl Fn(&Victim) -> bool, name: Option<&str>) -> Victim {
        let draw = self.random.usize(..);
        eventually(|| {
            self.thaw_due();
            let name = name.filter(|name| self.stack.processes().iter().any(|process| process["name"] == *name));
            let mut fitting = self.living();
            fitting.retain(|victim| fits(victim) && name.is_none_or(|name| victim.name == name));
            fitting.get(draw % fitting.len().max(1)).cloned()
        })
    }

    /// One that has begun to write.
    fn pick_wdb(&mut self) -> (Victim, ShardFolder) {
        let stack = self.stack;
        let folder = |wdb: &Victim| ShardFolder::of(stack, wdb.name["wdb-".len()..].parse().unwrap());
        let wdb = self.pick(|victim| victim.role == "wdb" && folder(victim).path("catalogue.json").exists(), None);
        (wdb.clone(), folder(&wdb))
    }

    fn kill_next(&mut self) -> Victim {
        let any = self.random.choice(ROLES).unwrap();
        let role = self.spared.pop().unwrap_or(any);
        let victim = self.pick(|victim| victim.role == role, None);
        self.kill(&victim);
        victim
    }

    fn kill(&mut self, victim: &Victim) {
        self.frozen.retain(|frozen| frozen.victim.pid != victim.pid);
        if self.dead.insert(victim.pid) && victim.signal(Signal::KILL) {
            *self.score.kills.entry(victim.role.clone()).or_default() += 1;
        }
    }

    fn freeze(&mut self, role: &str, millis: Range<u64>) {
        let victim = self.pick(|victim| victim.role == role, None);
        let (until, is_doomed) = (Instant::now() + Duration::from_millis(self.random.u64(millis)), self.random.bool());
        if victim.signal(Signal::STOP) {
            *self.score.freezes.entry(victim.role.clone()).or_default() += 1;
            self.frozen.retain(|frozen| frozen.victim.pid != victim.pid);
            self.frozen.push(Frozen { victim, until, is_doomed });
        }
    }

    fn pause(&mut self, millis: Range<u64>) {
        let until = Instant::now() + Duration::from_millis(self.random.u64(millis));
        while Instant::now() < until {
            self.thaw_due();
        }
    }

    /// Also lets a moment pass.
    fn thaw_due(&mut self) {
        for frozen in Vec::from_iter(self.frozen.extract_if(.., |frozen| frozen.until <= Instant::now())) {
            if frozen.is_doomed { self.kill(&frozen.victim) } else { _ = frozen.victim.signal(Signal::CONT) }
        }
        sleep(Duration::from_millis(2));
    }
}

impl Drop for Nemesis<'_> {
    fn drop(&mut self) {
        self.frozen.iter().for_each(|frozen| _ = frozen.victim.signal(Signal::CONT));
    }
}

impl Victim {
    /// False if it has gone, as those of a shard that retires do.
    fn signal(&self, signal: Signal) -> bool {
        eprintln!("{}   {signal:?} {}", jiff::Timestamp::now(), self.name);
        kill_process(Pid::from_raw(self.pid).unwrap(), signal).is_ok()
    }
}

/// Watches closely enough to catch a step half done, and gives up after a while, since any moment will do.
fn pounce(is_time: impl Fn() -> bool) {
    let until = Instant::now() + Duration::from_secs(1);
    while !is_time() && Instant::now() < until {
        sleep(Duration::from_micros(300));
    }
}

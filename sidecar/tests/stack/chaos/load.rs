//! The clients that run through the faults: feeds, readers, a subscriber, and one that closes dates.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tickstack_kdb::ipc::{Client, ClientError};
use tickstack_kdb::{Atom, Date, Value};

use super::history::{Batch, History};
use super::queries::Request;
use super::rows::{BATCH_ROWS, FIRST_DATE, Row, ref_columns, trade_columns};
use crate::harness::{PATIENCE, Stack, eventually, q};

const ROUTERS: [&str; 2] = ["router-0", "router-1"];
pub const GATEWAYS: [&str; 2] = ["gateway-0", "gateway-1"];
const SUBSCRIBER: &str = "subscriber";
const BATCH_EVERY: Duration = Duration::from_millis(30);
/// A machine that is busy with other work may never catch up with a fixed load. So when recovery has taken this long,
/// the feeds slow down and the readers take turns, until it is over.
const EASE_AFTER: Duration = Duration::from_secs(10);
const EASED_BATCH_EVERY: Duration = Duration::from_millis(300);
const LONGEST_QUERY_PAUSE_MILLIS: u64 = 400;
/// A feed that gives up this soon leaves a connection behind, whose rows may land at any time.
const HASTE: Duration = Duration::from_millis(1500);
/// The errors that a stack with a process down may give, by their first word.
const EXCUSES: [&str; 3] = ["unavailable", "stop", "fenced"];

pub struct Feed {
    pub name: &'static str,
    /// With `.ts.upd`. Otherwise it uses `.u.upd`, and forgets what was not acknowledged.
    resends: bool,
    upserts: bool,
    /// The most batches that it sends before it asks for an acknowledgement.
    streak: usize,
    patience: Duration,
}

pub const FEEDS: [Feed; 4] = [
    Feed { name: "patient producer", resends: true, upserts: false, streak: 6, patience: PATIENCE },
    Feed { name: "hasty producer", resends: true, upserts: true, streak: 6, patience: HASTE },
    Feed { name: "hasty feed", resends: false, upserts: false, streak: 6, patience: HASTE },
    // It goes on sending while a shard is down, so some of a connection's rows are held and some diverted.
    Feed { name: "streaming feed", resends: false, upserts: false, streak: 300, patience: PATIENCE },
];

#[derive(Clone, Default)]
pub struct Tally {
    /// Acknowledgements, answers or pushes.
    pub successes: usize,
    pub rows: usize,
    pub errors: BTreeMap<String, usize>,
}

/// What the subscriber was sent.
#[derive(Default)]
pub struct Pushes {
    pub rows: Vec<Row>,
    /// Dates that it could not finish, because a shard retired while it was away.
    pub abandoned: Vec<Date>,
}

pub struct Load<'a> {
    stack: &'a Stack,
    history: Mutex<History>,
    tallies: Mutex<BTreeMap<&'static str, Tally>>,
    connections: AtomicUsize,
    /// The date that is open once every roll that has been asked for is done.
    open: AtomicI32,
    is_eased: AtomicBool,
    readers_turn: Mutex<()>,
    last_errors: Mutex<BTreeMap<&'static str, String>>,
    is_ending: AtomicBool,
    has_failed: AtomicBool,
    subscription: Mutex<Option<TcpStream>>,
}

/// Stops every client if the thread that holds it panics.
pub struct Alarm<'a>(&'a Load<'a>);

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.has_failed.store(true, SeqCst);
            lock(&self.0.subscription).iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        }
    }
}

/// The first failure is the one to read, so the others are not made to fail on its lock.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Load<'a> {
    pub fn new(stack: &'a Stack) -> Load<'a> {
        Load {
            stack,
            history: Mutex::default(),
            tallies: Mutex::default(),
            connections: AtomicUsize::new(0),
            open: AtomicI32::new(FIRST_DATE.0),
            is_eased: AtomicBool::new(false),
            readers_turn: Mutex::default(),
            last_errors: Mutex::default(),
            is_ending: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            subscription: Mutex::default(),
        }
    }

    pub fn alarm(&self) -> Alarm<'_> {
        Alarm(self)
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.history)
    }

    pub fn tallies(&self) -> BTreeMap<&'static str, Tally> {
        lock(&self.tallies).clone()
    }

    pub fn open_date(&self) -> Date {
        Date(self.open.load(SeqCst))
    }

    /// Does not wait for it.
    pub fn ask_for_roll(&self) {
        self.open.fetch_add(1, SeqCst);
    }

    /// Each client stops after its next success; the subscriber, at the end of the open date.
    pub fn end(&self) {
        self.is_ending.store(true, SeqCst);
    }

    /// Until every client but the streaming feed has had two more successes, since the first may have been on its way.
    pub fn wait_for_progress(&self) {
        let feeds = FEEDS[..3].iter().map(|feed| feed.name);
        let successes = |name| lock(&self.tallies).get(name).map_or(0, |tally| tally.successes);
        let ease_at = Instant::now() + EASE_AFTER;
        for (name, before) in Vec::from_iter(feeds.chain(GATEWAYS).chain([SUBSCRIBER]).map(|it| (it, successes(it)))) {
            let began = Instant::now();
            while successes(name) < before + 2 {
                assert!(!self.has_failed.load(SeqCst), "a client failed");
                assert!(
                    began.elapsed() < PATIENCE,
                    "the {name} is stuck, with nothing frozen: {:#?}",
                    lock(&self.last_errors)
                );
                self.is_eased.store(Instant::now() > ease_at, SeqCst);
                sleep(Duration::from_millis(20));
            }
        }
        self.is_eased.store(false, SeqCst);
    }

    pub fn feed(&self, number: usize) {
        let (feed, mut unacknowledged) = (&FEEDS[number], Vec::new());
        self.keep_connected(feed.name, &ROUTERS, feed.patience, |router| {
            let connection = Some(self.connections.fetch_add(1, SeqCst));
            let batch = Batch { producer: feed.resends.then_some(number), connection, has_upsert: feed.upserts };
            unacknowledged.retain(|_| feed.resends);
            for &batch in &unacknowledged {
                self.history().resend(batch);
                feed.send(router, batch)?;
            }
            loop {
                let is_last = self.is_over();
                for _ in (0..fastrand::usize(1..=feed.streak)).take_while(|&sent| sent == 0 || !self.is_over()) {
                    sleep(if self.is_eased.load(SeqCst) { EASED_BATCH_EVERY } else { BATCH_EVERY });
                    let batch = self.history().send(batch);
                    unacknowledged.push(batch);
                    feed.send(router, batch)?;
                }
                router.query("")?;
                self.note_success(feed.name, unacknowledged.len() * BATCH_ROWS);
                unacknowledged.drain(..).for_each(|batch| self.history().acknowledge(batch));
                if is_last {
                    return Ok(());
                }
            }
        });
    }

    pub fn read(&self, gateway: &'static str) {
        self.keep_connected(gateway, &[gateway], PATIENCE, |client| {
            while !self.is_over() {
                let turn = self.is_eased.load(SeqCst).then(|| lock(&self.readers_turn));
                let question = self.history().ask(fastrand::usize(..));
                self.ask(gateway, client, Request::new(question))?;
                drop(turn);
                sleep(Duration::from_millis(fastrand::u64(..LONGEST_QUERY_PAUSE_MILLIS)));
            }
            Ok(())
        });
    }

    /// Returns how many rows there are.
    pub fn read_all(&self) -> usize {
        let question = self.history().ask_for_all();
        self.ask(GATEWAYS[0], &mut self.stack.connect(GATEWAYS[0]), Request::new(question)).unwrap()
    }

    fn ask(&self, gateway: &'static str, client: &mut Client, request: Request) -> Result<usize, ClientError> {
        let answer = request.read(&client.query(request.text())?);
        let verdict = self.history().check_answer(&request.question, &answer);
        verdict.unwrap_or_else(|anomaly| panic!("{gateway}: {anomaly}, in the answer to {}", request.text()));
        self.note_success(gateway, answer.rows.len());
        Ok(answer.rows.len())
    }

    pub fn subscribe(&self) -> Pushes {
        let start_of = |date: Date| Value::from(Atom::Date(date.0));
        let (mut pushes, mut date, mut position) = (Pushes::default(), FIRST_DATE, start_of(FIRST_DATE));
        self.keep_connected(SUBSCRIBER, &["router-0", "router-1", "chained-0"], PATIENCE, |client| {
            *lock(&self.subscription) = Some(client.socket().try_clone()?);
            client.query(".ts.track`take")?;
            while let Err(error) = client.call(&Value::list([q("`.ts.sub"), q("`trade"), q("`"), position.clone()])) {
                if !matches!(&error, ClientError::Signal(text) if text.ends_with("has retired")) {
                    return Err(error);
                }
                pushes.abandoned.push(date);
                date.0 += 1;
                position = start_of(date);
            }
            while !(self.has_failed.load(SeqCst) || self.is_over() && date > self.open_date()) {
                let (push, before) = (client.receive()?, pushes.rows.len());
                position = push.item(1).unwrap();
                for message in push.item(2).unwrap().items() {
                    if let Some(rows) = message.item(2) {
                        pushes.rows.extend(Row::read_all(&rows, Some(date)));
                    } else {
                        assert_eq!(message, Value::list([q("`.u.end"), start_of(date)]));
                        date.0 += 1;
                    }
                }
                self.note_success(SUBSCRIBER, pushes.rows.len() - before);
            }
            Ok(())
        });
        pushes
    }

    pub fn roll(&self) {
        let mut open = FIRST_DATE;
        self.keep_connected("closer", &ROUTERS, PATIENCE, |router| {
            while !self.is_over() || open < self.open_date() {
                if open < self.open_date() {
                    router.query(format!(".ts.close {open}"))?;
                    open.0 += 1;
                    self.note_success("closer", 0);
                }
                sleep(Duration::from_millis(5));
            }
            Ok(())
        });
    }

    /// Gives `work` a connection to any of the processes, and another after each error, until it is done.
    fn keep_connected(
        &self,
        name: &'static str,
        processes: &[&str],
        patience: Duration,
        mut work: impl FnMut(&mut Client) -> Result<(), ClientError>,
    ) {
        let _alarm = self.alarm();
        while !self.has_failed.load(SeqCst) {
            let mut client = eventually(|| self.stack.log_in(fastrand::choice(processes)?, "", "").ok());
            client.socket().set_read_timeout(Some(patience)).unwrap();
            let outcome = work(&mut client);
            lock(&self.last_errors).extend(outcome.as_ref().err().map(|error| (name, error.to_string())));
            let kind = match outcome {
                Ok(()) => return,
                Err(ClientError::Io(error)) if error.kind() == ErrorKind::WouldBlock => {
                    assert!(patience < PATIENCE, "the {name} was left waiting");
                    "gave up"
                }
                Err(ClientError::Io(_) | ClientError::Closed) => "disconnected",
                Err(error) => {
                    let excuse = EXCUSES.into_iter().find(|excuse| error.to_string().starts_with(excuse));
                    excuse.unwrap_or_else(|| panic!("no fault explains this error to the {name}: {error}"))
                }
            };
            _ = client.socket().shutdown(Shutdown::Both);
            *lock(&self.tallies).entry(name).or_default().errors.entry(kind.into()).or_default() += 1;
        }
    }

    fn is_over(&self) -> bool {
        self.is_ending.load(SeqCst) || self.has_failed.load(SeqCst)
    }

    fn note_success(&self, name: &'static str, rows: usize) {
        let mut tallies = lock(&self.tallies);
        let tally = tallies.entry(name).or_default();
        (tally.successes, tally.rows) = (tally.successes + 1, tally.rows + rows);
    }
}

impl Feed {
    fn send(&self, router: &mut Client, batch: usize) -> Result<(), ClientError> {
        let upsert = self.upserts.then(|| ("ref", ref_columns(batch)));
        for (sequence, (table, columns)) in
            (2 * batch as i64..).zip([("trade", trade_columns(batch))].into_iter().chain(upsert))
        {
            let head = if self.resends {
                vec![Value::symbol(".ts.upd"), Value::symbol(self.name), Value::long(sequence)]
            } else {
                vec![Value::symbol(".u.upd")]
            };
            router.send(&Value::list(head.into_iter().chain([Value::symbol(table), columns])))?;
        }
        Ok(())
    }
}

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tickstack_kdb::Value;
use tickstack_kdb::ipc::{Client, ClientError};
use tickstack_q::{Cancel, Limits, NoHost, Session};

/// Only a broken stack makes a test wait this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Two shards: A to M, and N to Z.
pub const MANIFEST: &str = "
apiVersion: tickstack.io/v1alpha1
kind: TickStack
metadata: {name: test}
spec:
  shards: 2
  sharding: {strategy: alphabet}
  tables:
    - name: trade
      columns:
        - {name: time, type: timestamp}
        - {name: sym, type: symbol}
        - {name: price, type: float}
        - {name: size, type: long}
    - name: news
      columns:
        - {name: time, type: timespan}
        - {name: sym, type: symbol}
        - {name: text, type: string}
        - {name: levels, type: floats, optional: true}
        - {name: flag, type: char, optional: true}
";

pub fn one_shard() -> String {
    MANIFEST.replace("shards: 2", "shards: 1")
}

pub struct Stack {
    folder: tempfile::TempDir,
    up: Option<Child>,
}

impl Stack {
    pub fn start(manifest: &str) -> Stack {
        Stack::start_at(manifest, "2024-01-02T12:00:00Z")
    }

    pub fn start_at(manifest: &str, clock: &str) -> Stack {
        let mut stack = Stack::unstarted(manifest);
        stack.restart_at(clock);
        stack
    }

    pub fn unstarted(manifest: &str) -> Stack {
        let stack = Stack { folder: tempfile::tempdir().unwrap(), up: None };
        stack.edit(manifest);
        stack
    }

    pub fn edit(&self, manifest: &str) {
        std::fs::write(self.path("next.yaml"), manifest).unwrap();
        std::fs::rename(self.path("next.yaml"), self.path("stack.yaml")).unwrap();
    }

    /// Returns once every process serves it.
    pub fn apply(&self, manifest: &str) {
        let applied = || self.log().matches("applied").count();
        let before = applied();
        self.edit(manifest);
        eventually(|| (applied() > before).then_some(()));
    }

    pub fn restart_at(&mut self, clock: &str) {
        self.stop();
        // Below the ports that the kernel hands out.
        let free = |port| (port..port + 4).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        let port = std::iter::repeat_with(|| fastrand::u16(2500..8000) * 4).find(|&port| free(port)).unwrap();
        let mut up = Command::new(env!("CARGO_BIN_EXE_tickstack"));
        up.args(["up", "-f", "stack.yaml", "--data", "data", "--clock", clock, "--port", &port.to_string()]);
        up.current_dir(&self.folder).stdin(Stdio::null()).stdout(Stdio::piped());
        let log = std::fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        let up = self.up.insert(up.stderr(log).spawn().unwrap());
        let mut lines = BufReader::new(up.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().starts_with("ready")), "the stack did not start");
    }

    pub fn stop(&mut self) {
        if let Some(mut up) = self.up.take() {
            _ = kill_process(Pid::from_child(&up), Signal::TERM);
            up.wait().unwrap();
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap()
    }

    /// The entries of `processes.json`.
    pub fn processes(&self) -> Vec<serde_json::Value> {
        serde_json::from_slice(&std::fs::read(self.path("data/processes.json")).unwrap()).unwrap()
    }

    /// A number from the process's entry in `processes.json`.
    pub fn field(&self, name: &str, field: &str) -> u64 {
        eventually(|| {
            let listed: Vec<serde_json::Value> =
                serde_json::from_slice(&std::fs::read(self.path("data/processes.json")).ok()?).ok()?;
            listed.iter().find(|process| process["name"] == name)?[field].as_u64()
        })
    }

    pub fn signal(&self, name: &str, signal: Signal) {
        kill_process(Pid::from_raw(self.field(name, "pid") as i32).unwrap(), signal).unwrap();
    }

    /// Until the result is dropped, so that a test that fails leaves nothing frozen.
    pub fn freeze(&self, name: &str) -> Frozen {
        self.signal(name, Signal::STOP);
        Frozen(Pid::from_raw(self.field(name, "pid") as i32).unwrap())
    }

    /// Returns once its successor has been started.
    pub fn kill(&self, name: &str) {
        let old = self.field(name, "pid");
        self.signal(name, Signal::KILL);
        eventually(|| (self.field(name, "pid") != old).then_some(()));
    }

    pub fn log_in(&self, name: &str, user: &str, password: &str) -> Result<Client, ClientError> {
        let client = Client::connect(("127.0.0.1", self.field(name, "port") as u16), user, password)?;
        client.socket().set_read_timeout(Some(PATIENCE))?;
        Ok(client)
    }

    pub fn connect(&self, name: &str) -> Client {
        eventually(|| self.log_in(name, "", "").ok())
    }

    pub fn router(&self) -> Client {
        self.connect("router-0")
    }

    /// The gateway's port for the open date.
    pub fn today(&self) -> Client {
        let client = Client::connect(("127.0.0.1", self.field("gateway-0", "todayPort") as u16), "", "").unwrap();
        client.socket().set_read_timeout(Some(PATIENCE)).unwrap();
        client
    }

    pub fn query(&self, text: &str) -> Value {
        self.connect("gateway-0").query(text).unwrap_or_else(|error| panic!("{text}: {error}"))
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        self.stop();
        if std::thread::panicking() {
            eprintln!("{}", self.log());
            if std::env::var_os("TICKSTACK_KEEP").is_some() {
                self.folder.disable_cleanup(true);
                eprintln!("the stack's files are kept in {}", self.folder.path().display());
            }
        }
    }
}

pub struct Frozen(Pid);

impl Drop for Frozen {
    fn drop(&mut self) {
        _ = kill_process(self.0, Signal::CONT);
    }
}

pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Some(done) => return done,
            None => assert!(start.elapsed() < PATIENCE, "gave up waiting"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A value, written in q.
pub fn q(text: &str) -> Value {
    let value = Session::default().run(&Value::string(text), &NoHost, &Limits::default(), &Cancel::default());
    value.unwrap_or_else(|error| panic!("{text}: {error}"))
}

/// Publishes and waits for the acknowledgement.
pub fn publish(router: &mut Client, table: &str, data: &str) {
    let call = Value::list([Value::symbol(".u.upd"), Value::symbol(table), q(data)]);
    assert_eq!(router.call(&call).unwrap_or_else(|error| panic!("{data}: {error}")), Value::NULL);
}

/// The text of an error reply.
pub fn signal(reply: Result<Value, ClientError>) -> String {
    match reply {
        Err(ClientError::Signal(text)) => text,
        other => panic!("expected an error reply, got {other:?}"),
    }
}

pub fn longs(value: &Value) -> Vec<i64> {
    value.items().map(|item| item.as_atom().unwrap().as_integer().unwrap()).collect()
}

/// The sizes in the pushes that come next, until there are `count`.
pub fn receive_sizes(subscriber: &mut Client, count: usize) -> Vec<i64> {
    let mut sizes = Vec::new();
    while sizes.len() < count {
        let push = subscriber.receive().unwrap();
        assert_eq!((push.item(0), push.item(1)), (Some(q("`upd")), Some(q("`trade"))), "{push:?}");
        sizes.extend(longs(push.item(2).unwrap().as_table().unwrap().column("size").unwrap()));
    }
    sizes
}

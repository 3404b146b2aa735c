//! One process of the stack: its role and, beside a companion, the user's program.

use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tickstack_spec::Process;

use super::child::Child;
use super::program::Launch;

/// Of `processes.json`. Each entry has it, because the file is a list.
const LISTING_VERSION: u32 = 1;
const KNOCK_TIME: Duration = Duration::from_millis(100);

pub struct Member {
    pub process: Process,
    role: Child,
    /// How the program is to run, by the manifest as it is now.
    pub launch: Option<Launch>,
    program: Option<Program>,
    is_stopping: bool,
}

struct Program {
    child: Child,
    /// How it was started, and beside which run of its companion.
    launch: Launch,
    companion: u32,
}

impl Member {
    pub fn new(process: Process, command: Command) -> Self {
        Self {
            role: Child::new(process.name.clone(), command),
            process,
            launch: None,
            program: None,
            is_stopping: false,
        }
    }

    /// Whether its role runs, and is meant to.
    pub fn is_up(&self) -> bool {
        self.role.pid().is_some() && !self.is_stopping
    }

    /// Whether no start or stop is pending.
    pub fn is_calm(&self) -> bool {
        let runs = |program: &Program| program.child.pid().is_some() && !program.child.is_stopping();
        self.is_up() && (self.launch.is_none() || self.program.as_ref().is_some_and(runs))
    }

    pub fn ask_to_stop(&mut self) {
        self.is_stopping = true;
    }

    pub fn has_stopped(&self) -> bool {
        self.role.has_stopped()
    }

    /// A program runs only while the companion that it subscribed to does, because `r.q` never reconnects.
    pub fn tend(&mut self) {
        if let Some(Program { child, launch, companion }) = &mut self.program {
            if self.is_stopping || self.launch.as_ref() != Some(launch) || self.role.pid() != Some(*companion) {
                child.ask_to_stop();
            }
            child.tend();
        }
        self.program.take_if(|program| program.child.has_stopped());
        if self.is_stopping && self.program.is_none() {
            self.role.ask_to_stop();
        }
        self.role.tend();
        if let (None, false, Some(launch), Some(companion)) =
            (&self.program, self.is_stopping, &self.launch, self.role.pid())
            && self.process.local_port.is_some_and(is_listening)
        {
            let mut child = Child::new(self.program_name(), launch.command()).guarded();
            child.tend();
            self.program = Some(Program { child, launch: launch.clone(), companion });
        }
    }

    /// Its entry in `targets.json`.
    pub fn target(&self, stack: &str) -> Value {
        let Process { name, role, shard, host, http_port, .. } = &self.process;
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        let shard = shard.map(|shard| shard.to_string()).unwrap_or_default();
        let labels = json!({"stack": stack, "role": role, "shard": shard, "instance": name});
        json!({"targets": [format!("{host}:{http_port}")], "labels": labels})
    }

    /// Its entries in `processes.json`.
    pub fn listing(&self) -> impl Iterator<Item = Value> {
        let Process { name, role, shard, port, http_port, today_port, history_port, local_port, .. } = &self.process;
        let own = json!({
            "version": LISTING_VERSION,
            "name": name,
            "role": role,
            "shard": shard,
            "pid": self.role.pid(),
            "port": port,
            "httpPort": http_port,
            "todayPort": today_port,
            "historyPort": history_port,
            "localPort": local_port,
        });
        let program = self.launch.as_ref().map(|_| {
            json!({
                "version": LISTING_VERSION,
                "name": self.program_name(),
                "role": "program",
                "shard": null,
                "pid": self.program.as_ref().and_then(|program| program.child.pid()),
                "port": self.process.program_port,
                "httpPort": null,
            })
        });
        [own].into_iter().chain(program)
    }

    fn program_name(&self) -> String {
        format!("program-{}-{}", self.process.unit.as_deref().unwrap_or_default(), self.process.replica)
    }
}

fn is_listening(port: u16) -> bool {
    TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), KNOCK_TIME).is_ok()
}

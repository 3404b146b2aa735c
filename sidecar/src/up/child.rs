//! One child process, started again whenever it dies.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tickstack_spec::{Process, Role};

use super::Settings;
use super::folder::{CONFIG, Folder, SECRETS};
use crate::log::LOG_FILTER;

const SHORTEST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A process that has lived this long did not fail to start.
const HEALTHY_LIFE: Duration = Duration::from_secs(2);
/// A little more than a role allows itself for a clean stop.
const STOP_GRACE: Duration = Duration::from_secs(12);

pub struct Child {
    name: String,
    command: Command,
    running: Option<process::Child>,
    needs_guard: bool,
    /// Kills its group if we die.
    guard: Option<process::Child>,
    /// When it last started or, if it is down, when it next will.
    start: Instant,
    backoff: Duration,
    /// Set once it has been told to stop.
    kill_at: Option<Instant>,
}

pub fn role_command(tickstack: &Path, process: &Process, folder: &Folder, settings: &Settings) -> Command {
    let mut command = Command::new(tickstack);
    command.args(["role", process.role.as_str()]);
    if let Some(shard) = process.shard {
        command.args(["--shard", &shard.to_string()]);
        if process.role == Role::Tickerplant {
            command.arg("--data").arg(folder.shard(shard).join("log"));
        } else if process.role.uses_shard_folder() {
            command.arg("--data").arg(folder.shard(shard));
        }
    }
    if let Some(unit) = &process.unit {
        command.args(["--unit", unit]).arg("--data").arg(folder.path().join(&process.name));
    }
    command.args(["--replica", &process.replica.to_string(), "--supervised"]);
    command.arg("--config").arg(folder.path().join(CONFIG)).arg("--secrets").arg(folder.path().join(SECRETS));
    command.args(settings.overrides.iter().map(|given| format!("--set={given}"))).stdout(Stdio::null());
    if settings.quiet && std::env::var_os(LOG_FILTER).is_none() {
        command.env(LOG_FILTER, "error");
    }
    command
}

impl Child {
    /// Starts at the first [`Child::tend`].
    pub fn new(name: String, mut command: Command) -> Self {
        // In a group of its own it misses the terminal's Ctrl-C, so we choose the order in which processes stop.
        command.process_group(0).stdin(Stdio::piped());
        Self {
            name,
            command,
            running: None,
            needs_guard: false,
            guard: None,
            start: Instant::now(),
            backoff: Duration::ZERO,
            kill_at: None,
        }
    }

    /// For a user's program. A role needs none, because it exits when its input closes.
    pub fn guarded(self) -> Self {
        Self { needs_guard: true, ..self }
    }

    pub fn pid(&self) -> Option<u32> {
        self.running.as_ref().map(process::Child::id)
    }

    pub fn is_stopping(&self) -> bool {
        self.kill_at.is_some()
    }

    pub fn has_stopped(&self) -> bool {
        self.is_stopping() && self.running.is_none()
    }

    /// Notices a death, and carries out a start or a kill that has fallen due.
    pub fn tend(&mut self) {
        if let Some(running) = &mut self.running {
            let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            let has_ended = matches!(waitid(WaitId::Pid(Pid::from_child(running)), unreaped), Ok(Some(_)));
            let is_overdue = !has_ended && self.kill_at.is_some_and(|due| due <= Instant::now());
            if is_overdue {
                note!("{} did not stop within {STOP_GRACE:?}, so it is killed", self.name);
            }
            if has_ended || is_overdue {
                // As in a container, whatever it started goes with it.
                signal(running, Signal::KILL);
                let status = running.kill().and_then(|()| running.wait());
                _ = self.guard.take().map(|mut guard| guard.kill().and_then(|()| guard.wait()));
                self.running = None;
                if !self.is_stopping() {
                    self.retry_later(format!(
                        "ended ({})",
                        status.map_or_else(|it| it.to_string(), |it| it.to_string())
                    ));
                }
            }
        }
        if self.running.is_none() && !self.is_stopping() && self.start <= Instant::now() {
            self.start = Instant::now();
            match self.command.spawn() {
                Ok(running) => {
                    let warn =
                        |error: &io::Error| note!("warning: {} would outlive a kill of `up`: {error}", self.name);
                    self.guard = self.needs_guard.then(|| guard(&running).inspect_err(warn).ok()).flatten();
                    self.running = Some(running);
                }
                Err(error) => self.retry_later(format!("could not start ({error})")),
            }
        }
    }

    pub fn ask_to_stop(&mut self) {
        if !self.is_stopping() {
            self.kill_at = Some(Instant::now() + STOP_GRACE);
            self.running.iter().for_each(|running| signal(running, Signal::TERM));
        }
    }

    fn retry_later(&mut self, what: String) {
        let wait = if self.start.elapsed() > HEALTHY_LIFE { Duration::ZERO } else { self.backoff };
        note!("{} {what}; restarting it in {:.1}s", self.name, wait.as_secs_f32());
        self.start = Instant::now() + wait;
        self.backoff = (wait * 2).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF);
    }
}

/// It is not reaped yet, so the number of its group is still its own.
fn signal(running: &process::Child, signal: Signal) {
    _ = kill_process_group(Pid::from_child(running), signal);
}

/// A shell in the same group, which waits for its input to close. The kernel closes that however we die.
fn guard(running: &process::Child) -> io::Result<process::Child> {
    Command::new("/bin/sh")
        .args(["-c", "trap '' TERM; read -r _; kill -s KILL 0"])
        .process_group(Pid::from_child(running).as_raw_pid())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
}

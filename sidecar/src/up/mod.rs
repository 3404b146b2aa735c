//! `tickstack up`: a stack as child processes.

mod child;
mod folder;
mod member;
mod ports;
mod program;
mod stack;

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tickstack_spec::{Override, Straggler};

pub use folder::Folder;
pub use ports::{HIGHEST_FIRST_PORT, Ports};
use stack::State;
pub use stack::{Addresses, Settings, Stack};

use crate::manifest_file::ManifestFile;
use crate::signals::stop_requested;
use crate::target::ROUTER_PORT;

const EDIT_POLL: Duration = Duration::from_millis(200);
/// How long processes may take to catch up before we say which are behind.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The manifest. Edits to it are applied while the stack runs
    #[arg(short, long)]
    file: PathBuf,
    /// Where the stack keeps its logs, history and settings; made if missing
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The router's port; the gateway takes the next three. 0 picks free ports
    #[arg(long, default_value_t = ROUTER_PORT, value_parser = clap::value_parser!(u16).range(..=HIGHEST_FIRST_PORT))]
    port: u16,
    /// The port on which TorQ's processes reach discovery. 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 0)]
    discovery_port: u16,
    /// The port on which the first gateway answers for the closed dates alone. 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 0)]
    history_port: u16,
    /// The IP address to listen on. Any but loopback needs spec.credentials
    #[arg(long, value_name = "ADDRESS", default_value_t = Ipv4Addr::LOCALHOST.into())]
    listen: IpAddr,
    /// Start the stack's clock at this instant, such as 2024-01-02T16:59:00-05:00
    #[arg(long, value_name = "INSTANT")]
    clock: Option<Timestamp>,
    /// Set a q variable in every process, whatever the manifest says. The value is JSON, or else text
    #[arg(long = "set", value_name = "NAME=VALUE")]
    overrides: Vec<Override>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Result<()> {
    let mut file = ManifestFile::open(args.file)?;
    let manifest = file.parse()?;
    stack::check_exposure(&manifest, args.listen)?;
    let clock_offset_nanos = args.clock.map_or(Ok(0), |instant| {
        i64::try_from(instant.duration_since(Timestamp::now()).as_nanos())
            .ok()
            .filter(|_| tickstack_kdb::timestamp_from_instant(instant).abs() < i64::MAX)
            .context("--clock is too far from today for a kdb+ timestamp")
    })?;

    let stop = stop_requested()?;
    let folder = Folder::lock(&args.data)?;
    let ports = Ports::reserve(args.listen, args.port, args.discovery_port, args.history_port)?;
    let mut stack = Stack::new(
        manifest,
        folder,
        ports,
        Settings { clock_offset_nanos, manifest_folder: file.folder()?, overrides: args.overrides, quiet: false },
    )?;
    let outcome = tokio::select! {
        outcome = serve(&mut stack, &mut file) => outcome,
        () = stop => Ok(()),
    };
    stack.stop().await;
    outcome
}

async fn serve(stack: &mut Stack, file: &mut ManifestFile) -> Result<()> {
    let (mut announced, mut edited) = (false, stack.state() != State::Serving);
    let mut delay = Delay::default();
    let mut next_look = Instant::now();
    loop {
        let stragglers = match stack.advance().await {
            Ok(stragglers) => stragglers,
            // A full disk or a lack of ports is no reason to stop the processes that serve.
            Err(error) if announced || error.downcast_ref().is_some_and(folder::is_for_lack_of_room) => {
                vec![Straggler { name: "up".into(), reason: format!("is stuck: {error:#}") }]
            }
            Err(error) => return Err(error),
        };
        delay.observe(&stragglers);
        if stragglers.is_empty() {
            let is_first = stack.state() == State::Serving && !std::mem::replace(&mut announced, true);
            if is_first {
                announce(stack);
            }
            match (std::mem::take(&mut edited), stack.state()) {
                (true, State::Serving) => note!("the edit is applied"),
                (true, State::Paused) => note!("paused: edits wait until spec.paused is removed"),
                (true, State::Hibernated) => note!("hibernated: nothing runs until spec.hibernated is removed"),
                (false, _) => {}
            }
        }
        if Instant::now() >= next_look {
            next_look = Instant::now() + EDIT_POLL;
            if file.take_edit() {
                match file.parse().and_then(|manifest| stack.change_to(manifest)) {
                    Ok(()) => edited = true,
                    Err(error) => note!("the edit is refused, and the stack runs on as it was: {error:#}"),
                }
            }
        }
        stack.pause().await;
    }
}

fn announce(stack: &Stack) {
    let Addresses { router, gateway, http, today } = stack.addresses();
    // The stack is still of use when nobody reads this.
    _ = writeln!(
        io::stdout(),
        "ready: publish and subscribe on {router}, query on {gateway} (today only: {today}), HTTP on {http}"
    );
}

/// Says what a slow start or edit is waiting for, and again only when that changes.
#[derive(Default)]
struct Delay {
    since: Option<Instant>,
    told: Vec<Straggler>,
}

impl Delay {
    fn observe(&mut self, stragglers: &[Straggler]) {
        if stragglers.is_empty() {
            *self = Self::default();
        } else if self.since.get_or_insert_with(Instant::now).elapsed() > PATIENCE && self.told != stragglers {
            stragglers.iter().for_each(|straggler| note!("not ready yet: {straggler}"));
            *self = Self { since: None, told: stragglers.to_vec() };
        }
    }
}

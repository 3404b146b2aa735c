//! Carries out, with files and child processes, the steps that the operator carries out with Kubernetes objects.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tickstack_spec::{
    Folders, MAX_SHARDS, Manifest, Override, Process, Report, Role, Secrets, Site, Slot, Sources, StackConfig, Step,
    Straggler, check_tables_extend, next_step, roles_to_stop, secrets, slots,
};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

use super::child::role_command;
use super::folder::{CONFIG, Folder, PROCESSES, SECRETS, TARGETS};
use super::member::Member;
use super::ports::Ports;
use super::program::{self, Launch};
use crate::manifest_file::listed;

const BUSY_POLL: Duration = Duration::from_millis(40);
const SETTLED_POLL: Duration = Duration::from_millis(200);
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REPORT_BYTES: usize = 64 << 10;
/// How often a settled stack is asked whether a draining shard can retire.
const DRAIN_POLL: Duration = Duration::from_secs(1);
/// How long a stack that serves waits for its pipelines and programs, before it counts as ready without them.
const UNIT_PATIENCE: Duration = Duration::from_secs(10);

pub struct Settings {
    pub clock_offset_nanos: i64,
    /// Absolute. The manifest's relative paths start here.
    pub manifest_folder: PathBuf,
    pub overrides: Vec<Override>,
    /// Roles log only errors.
    pub quiet: bool,
}

/// Where clients reach the first router and gateway.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub router: SocketAddr,
    pub gateway: SocketAddr,
    pub http: SocketAddr,
    pub today: SocketAddr,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Serving,
    Paused,
    Hibernated,
}

pub struct Stack {
    manifest: Manifest,
    secrets: Secrets,
    /// The last published, perhaps by an earlier `up`.
    config: Option<StackConfig>,
    /// When every process last served the manifest, unless it has changed since.
    settled_at: Option<Instant>,
    /// Since when, after the last edit, it has been waiting for pipelines and programs alone.
    units_awaited_since: Option<Instant>,
    members: Vec<Member>,
    /// What `processes.json` holds.
    listing: serde_json::Value,
    program: PathBuf,
    settings: Settings,
    folder: Folder,
    ports: Ports,
    http: Client<HttpConnector, Empty<Bytes>>,
    child_ended: Signal,
}

/// Without credentials everyone is an admin, so only this machine may connect.
pub fn check_exposure(manifest: &Manifest, listen: IpAddr) -> Result<()> {
    ensure!(
        listen.to_canonical().is_loopback() || manifest.spec.credentials.is_some(),
        "anyone who reaches {listen} would be an admin: add spec.credentials to the manifest, or leave out --listen"
    );
    Ok(())
}

impl Stack {
    /// Nothing runs until the first [`Stack::advance`].
    pub fn new(mut manifest: Manifest, folder: Folder, ports: Ports, settings: Settings) -> Result<Self> {
        ensure!(!manifest.spec.paused, "spec.paused is set, so nothing would start");
        take_in_references(&mut manifest)?;
        let config = folder.read(CONFIG)?;
        let secrets = admit(&manifest, &folder, config.as_ref(), folder.read(SECRETS)?.as_ref())?;
        Ok(Self {
            manifest,
            secrets,
            config,
            settled_at: None,
            units_awaited_since: None,
            members: Vec::new(),
            listing: serde_json::Value::Null,
            program: std::env::current_exe().context("cannot find this program, to run the roles with")?,
            settings,
            folder,
            ports,
            http: Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http(),
            child_ended: signal(SignalKind::child())?,
        })
    }

    /// On an error the stack is as it was.
    pub fn change_to(&mut self, mut manifest: Manifest) -> Result<()> {
        check_exposure(&manifest, self.ports.listen())?;
        if manifest.spec.paused {
            self.manifest.spec.paused = true;
        } else {
            take_in_references(&mut manifest)?;
            self.secrets = admit(&manifest, &self.folder, self.config.as_ref(), Some(&self.secrets))?;
            (self.manifest, self.settled_at, self.units_awaited_since) = (manifest, None, None);
        }
        Ok(())
    }

    /// What to tell the user once [`Stack::advance`] has nobody to wait for.
    pub fn state(&self) -> State {
        match &self.manifest.spec {
            spec if spec.paused => State::Paused,
            spec if spec.hibernated => State::Hibernated,
            _ => State::Serving,
        }
    }

    pub fn addresses(&self) -> Addresses {
        let [router, gateway] = [Role::Router, Role::Gateway].map(|role| self.ports.address(Slot::first(role, None)));
        let at = |port| SocketAddr::new(self.ports.host(), port);
        let today = at(gateway.today_port.expect("every gateway has a port for today"));
        Addresses { router: at(router.port), gateway: at(gateway.port), http: at(gateway.http_port), today }
    }

    /// Moves towards the manifest and restarts the dead. Returns the processes that have yet to serve it.
    pub async fn advance(&mut self) -> Result<Vec<Straggler>> {
        self.tend()?;
        if self.manifest.spec.hibernated {
            return self.stop_next();
        } else if self.manifest.spec.paused {
            return Ok(Vec::new());
        }
        let is_draining = self.config.as_ref().is_some_and(StackConfig::is_draining);
        self.settled_at.take_if(|at| is_draining && at.elapsed() > DRAIN_POLL);
        while self.settled_at.is_none() {
            let reports = futures::future::join_all(self.members.iter().map(|member| self.report(member))).await;
            let reports: Vec<_> = reports.into_iter().flatten().collect();
            match self.decide(&reports)? {
                Step::Publish(config) => {
                    self.folder.replace(CONFIG, &config)?;
                    self.tell_of_shards(&config);
                    self.config = Some(*config);
                    self.secrets = admit(&self.manifest, &self.folder, self.config.as_ref(), Some(&self.secrets))?;
                    self.run_published()?;
                }
                Step::Wait(stragglers) if !self.gives_up_on(&stragglers, &reports) => {
                    return self.run_published().map(|()| stragglers);
                }
                Step::Wait(_) | Step::Settled => {
                    // An edit to a program's command is no part of the configuration.
                    self.run_published()?;
                    self.settled_at = Some(Instant::now());
                }
                Step::Refuse(problems) => return Err(problems.into()),
            }
        }
        Ok(Vec::new())
    }

    /// Whether only pipelines and programs are left, which hold up no step, and waiting may not mend them.
    fn gives_up_on(&mut self, stragglers: &[Straggler], reports: &[Report]) -> bool {
        let Some(config) = &self.config else { return false };
        let unit = |straggler: &Straggler| {
            let is_it =
                |it: &&Process| it.name == straggler.name && it.is_optional(config, self.secrets.revision, reports);
            config.processes.iter().find(is_it)
        };
        let Some(units) = stragglers.iter().map(unit).collect::<Option<Vec<_>>>() else { return false };
        let is_in_trouble = |unit: &&Process| unit.report(reports).is_some_and(|report| report.trouble.is_some());
        units.iter().all(is_in_trouble)
            || self.units_awaited_since.get_or_insert_with(Instant::now).elapsed() > UNIT_PATIENCE
    }

    fn decide(&mut self, reports: &[Report]) -> Result<Step> {
        let shards_found = match &self.config {
            Some(config) => config.shards_with_rows(),
            None => (0..MAX_SHARDS).rfind(|&shard| self.folder.shard(shard).exists()).map_or(0, |last| last + 1),
        };
        let shards = shards_found.max(self.manifest.spec.shards);
        self.ports.cover(&self.manifest.spec, &slots(&self.manifest.spec, shards, shards))?;
        let site = Site {
            stack: &self.manifest.name,
            listen: self.ports.listen(),
            clock_offset_nanos: self.settings.clock_offset_nanos,
            shards_found,
            folders: Folders::From(&self.settings.manifest_folder),
            address_of: &|slot| self.ports.address(slot),
        };
        Ok(next_step(&self.manifest.spec, site, self.config.as_ref(), self.secrets.revision, reports))
    }

    fn tell_of_shards(&self, next: &StackConfig) {
        self.config.iter().flat_map(|config| next.shard_news(config)).for_each(|news| note!("{news}"));
    }

    /// Waits until another [`Stack::advance`] is due.
    pub async fn pause(&mut self) {
        let is_at_rest = self.settled_at.is_some() || self.state() != State::Serving;
        let calm = is_at_rest && self.members.iter().all(Member::is_calm);
        _ = timeout(if calm { SETTLED_POLL } else { BUSY_POLL }, self.child_ended.recv()).await;
    }

    pub async fn stop(mut self) {
        while !self.members.is_empty() {
            // A listing that cannot be written must not keep the processes running.
            _ = self.stop_next();
            _ = timeout(BUSY_POLL, self.child_ended.recv()).await;
        }
    }

    /// Asks those whose turn has come to stop. Returns all that have yet to.
    fn stop_next(&mut self) -> Result<Vec<Straggler>> {
        let roles = roles_to_stop(|role| self.members.iter().any(|member| member.process.role == role));
        self.members.iter_mut().filter(|member| roles.contains(&member.process.role)).for_each(Member::ask_to_stop);
        self.tend()?;
        let straggler =
            |member: &Member| Straggler { name: member.process.name.clone(), reason: "has yet to stop".into() };
        Ok(self.members.iter().map(straggler).collect())
    }

    fn run_published(&mut self) -> Result<()> {
        let wanted = self.config.as_ref().map_or(&[][..], |config| &config.processes);
        let is = |member: &Member, process: &Process| member.process.name == process.name;
        let unwanted = self.members.iter_mut().filter(|member| !wanted.iter().any(|process| is(member, process)));
        unwanted.for_each(Member::ask_to_stop);
        for process in wanted {
            let at = self.members.iter().position(|member| is(member, process)).unwrap_or_else(|| {
                let command = role_command(&self.program, process, &self.folder, &self.settings);
                self.members.push(Member::new(process.clone(), command));
                self.members.len() - 1
            });
            self.members[at].process = process.clone();
            self.members[at].launch = Launch::of(process, &self.manifest, &self.folder, &self.settings.manifest_folder);
        }
        self.tend()
    }

    fn tend(&mut self) -> Result<()> {
        self.members.iter_mut().for_each(Member::tend);
        if self.members.extract_if(.., |member| member.has_stopped()).count() > 0 {
            // A later edit may want it back.
            self.settled_at = None;
        }
        let listing = self.members.iter().flat_map(Member::listing).collect();
        if self.listing != listing {
            self.folder.replace(PROCESSES, &listing)?;
            let targets = Vec::from_iter(self.members.iter().map(|member| member.target(&self.manifest.name)));
            self.folder.replace(TARGETS, &targets)?;
            self.listing = listing;
        }
        Ok(())
    }

    async fn report(&self, member: &Member) -> Option<Report> {
        member.is_up().then_some(())?;
        let url = format!("http://{}/status", SocketAddr::new(self.ports.host(), member.process.http_port));
        let fetch = async {
            let response = self.http.get(url.parse().ok()?).await.ok()?;
            let body = Limited::new(response.into_body(), MAX_REPORT_BYTES).collect().await.ok()?;
            serde_json::from_slice(&body.to_bytes()).ok()
        };
        timeout(REPORT_TIMEOUT, fetch).await.ok()?
    }
}

/// Reads its scripts from its ConfigMaps, and checks what its programs refer to.
fn take_in_references(manifest: &mut Manifest) -> Result<()> {
    let mut problems = manifest.spec.read_scripts(&manifest.config_maps, None);
    problems.0.extend(program::check(manifest).0);
    let heading = "the manifest's own file, which is all that `tickstack up` reads, will not do";
    problems.into_result().map_err(|problems| listed(heading, problems))
}

/// Checks that the stack can take `manifest` and, only then, publishes its passwords and licences.
fn admit(manifest: &Manifest, folder: &Folder, config: Option<&StackConfig>, old: Option<&Secrets>) -> Result<Secrets> {
    config.map_or(Ok(()), |config| check_tables_extend(&config.tables, &manifest.spec.tables)).map_err(|problems| {
        listed(format!("the manifest does not fit the stack in {}", folder.path().display()), problems)
    })?;
    let mut token = [0; 32];
    getrandom::fill(&mut token).context("cannot get random bytes")?;
    let (available, new_token) = (&manifest.secrets, &|| hex::encode(token));
    let sources = Sources { available, previous: old, config, new_token, check_certificate: &tickstack_tls::check };
    let (new, problems) = secrets(&manifest.spec, &sources);
    (problems.into_result()).map_err(|problems| {
        listed("the Secrets in the manifest's own file, which are all that `tickstack up` reads, will not do", problems)
    })?;
    if old != Some(&new) {
        folder.replace(SECRETS, &new)?;
    }
    program::write_licences(manifest, folder)?;
    Ok(new)
}

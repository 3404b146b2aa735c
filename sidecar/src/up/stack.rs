//! Carries out, with files and child processes, the steps that the operator carries out with Kubernetes objects.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::json;
use tickstack_spec::{
    MAX_SHARDS, Manifest, Process, Report, Role, Secrets, Site, Slot, StackConfig, Step, Straggler, check_change,
    next_step, processes, secrets, slots,
};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

use super::child::Child;
use super::folder::{CONFIG, Folder, PROCESSES, SECRETS};
use super::ports::Ports;
use crate::manifest_file::listed;

const BUSY_POLL: Duration = Duration::from_millis(40);
const SETTLED_POLL: Duration = Duration::from_millis(200);
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REPORT_BYTES: usize = 64 << 10;
/// Routers go first, while the tickerplants can still take what they hold. Then no role outlives one that it reads.
const STOP_ORDER: [&[Role]; 4] =
    [&[Role::Router], &[Role::Gateway, Role::Rdb, Role::Idb, Role::Hdb], &[Role::Wdb], &Role::ALL];

pub struct Settings {
    pub clock_offset_nanos: i64,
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

pub struct Stack {
    manifest: Manifest,
    secrets: Secrets,
    /// The last published, perhaps by an earlier `up`.
    config: Option<StackConfig>,
    /// Every process has served the manifest, so none need be asked again until it changes.
    settled: bool,
    children: Vec<Child>,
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
    pub fn new(manifest: Manifest, folder: Folder, ports: Ports, settings: Settings) -> Result<Self> {
        let config = folder.read(CONFIG)?;
        let holds_rows = |shard: &u32| config.is_none() && folder.shard(*shard).exists();
        if let Some(shard) = (manifest.spec.shards..MAX_SHARDS).rfind(holds_rows) {
            let (path, needed) = (folder.shard(shard), shard + 1);
            anyhow::bail!("{} would be left unread: set spec.shards to {needed} or more", path.display());
        }
        let secrets = admit(&manifest, &folder, config.as_ref(), folder.read(SECRETS)?.as_ref())?;
        Ok(Self {
            manifest,
            secrets,
            config,
            settled: false,
            children: Vec::new(),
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
    pub fn change_to(&mut self, manifest: Manifest) -> Result<()> {
        check_exposure(&manifest, self.ports.listen())?;
        self.secrets = admit(&manifest, &self.folder, self.config.as_ref(), Some(&self.secrets))?;
        self.manifest = manifest;
        self.settled = false;
        Ok(())
    }

    pub fn addresses(&self) -> Addresses {
        let [router, gateway] =
            [Role::Router, Role::Gateway].map(|role| self.ports.address(Slot { role, shard: None, replica: 0 }));
        let at = |port| SocketAddr::new(self.ports.host(), port);
        let today = at(gateway.today_port.expect("every gateway has a port for today"));
        Addresses { router: at(router.port), gateway: at(gateway.port), http: at(gateway.http_port), today }
    }

    /// Moves towards the manifest and restarts the dead. Returns the processes that have yet to serve it.
    pub async fn advance(&mut self) -> Result<Vec<Straggler>> {
        self.tend()?;
        while !self.settled {
            let spec = &self.manifest.spec;
            self.ports.cover(&slots(spec))?;
            let site = Site {
                stack: self.manifest.name.clone(),
                listen: self.ports.listen(),
                clock_offset_nanos: self.settings.clock_offset_nanos,
                processes: processes(spec, |slot| self.ports.address(slot)),
            };
            let reports = futures::future::join_all(self.children.iter().map(|child| self.report(child))).await;
            let reports: Vec<_> = reports.into_iter().flatten().collect();
            match next_step(spec, site, self.config.as_ref(), self.secrets.revision, &reports) {
                Step::Publish(config) => {
                    self.folder.replace(CONFIG, &config)?;
                    self.config = Some(*config);
                    self.run_published()?;
                }
                Step::Wait(stragglers) => return self.run_published().map(|()| stragglers),
                Step::Settled => self.settled = true,
                Step::Refuse(problems) => return Err(problems.into()),
            }
        }
        Ok(Vec::new())
    }

    /// Waits until another [`Stack::advance`] is due.
    pub async fn pause(&mut self) {
        let calm = self.settled && self.children.iter().all(|child| child.pid().is_some());
        _ = timeout(if calm { SETTLED_POLL } else { BUSY_POLL }, self.child_ended.recv()).await;
    }

    pub async fn stop(mut self) {
        for roles in STOP_ORDER {
            let chosen = self.children.iter_mut().filter(|child| roles.contains(&child.process.role));
            chosen.for_each(Child::ask_to_stop);
            while self.children.iter().any(Child::is_stopping) {
                _ = timeout(BUSY_POLL, self.child_ended.recv()).await;
                // A listing that cannot be written must not keep the processes running.
                _ = self.tend();
            }
        }
    }

    fn run_published(&mut self) -> Result<()> {
        let wanted = self.config.as_ref().map_or(&[][..], |config| &config.processes);
        let is = |child: &Child, process: &Process| child.process.name == process.name;
        let unwanted = self.children.iter_mut().filter(|child| !wanted.iter().any(|process| is(child, process)));
        unwanted.for_each(Child::ask_to_stop);
        for process in wanted {
            if !self.children.iter().any(|child| is(child, process)) {
                self.children.push(Child::new(&self.program, process.clone(), &self.folder, self.settings.quiet));
            }
        }
        self.tend()
    }

    fn tend(&mut self) -> Result<()> {
        self.children.iter_mut().for_each(Child::tend);
        self.children.retain(|child| !child.has_stopped());
        let entry = |child: &Child| {
            let Process { name, role, shard, port, http_port, today_port, .. } = &child.process;
            json!({
                "name": name,
                "role": role,
                "shard": shard,
                "pid": child.pid(),
                "port": port,
                "httpPort": http_port,
                "todayPort": today_port,
            })
        };
        let listing = self.children.iter().map(entry).collect();
        if self.listing != listing {
            self.folder.replace(PROCESSES, &listing)?;
            self.listing = listing;
        }
        Ok(())
    }

    async fn report(&self, child: &Child) -> Option<Report> {
        child.pid().filter(|_| !child.is_stopping())?;
        let url = format!("http://{}/status", SocketAddr::new(self.ports.host(), child.process.http_port));
        let fetch = async {
            let response = self.http.get(url.parse().ok()?).await.ok()?;
            let body = Limited::new(response.into_body(), MAX_REPORT_BYTES).collect().await.ok()?;
            serde_json::from_slice(&body.to_bytes()).ok()
        };
        timeout(REPORT_TIMEOUT, fetch).await.ok()?
    }
}

/// Checks that the stack can take `manifest` and, only then, publishes its passwords.
fn admit(manifest: &Manifest, folder: &Folder, config: Option<&StackConfig>, old: Option<&Secrets>) -> Result<Secrets> {
    config.map_or(Ok(()), |config| check_change(config, &manifest.spec)).map_err(|problems| {
        listed(format!("the manifest does not fit the stack in {}", folder.path().display()), problems)
    })?;
    let mut token = [0; 32];
    getrandom::fill(&mut token).context("cannot get random bytes")?;
    let new = secrets(&manifest.spec, &manifest.secrets, old, || hex::encode(token))
        .map_err(|problems| listed("`tickstack up` needs every Secret in the manifest's own file", problems))?;
    if old != Some(&new) {
        folder.replace(SECRETS, &new)?;
    }
    Ok(new)
}

//! A role's two mounted files, which it reads again every second.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use tickstack_core::Schema;
use tickstack_spec::{Override, Process, QueryLimits, Role, Secrets, Slot, StackConfig, WritedownLimits};
use tickstack_tls::Endpoint;

use crate::Clock;

pub struct Settings {
    pub config: StackConfig,
    pub secrets: Secrets,
    /// This process.
    pub process: Process,
    /// What this role may use now. Later settings only add tables and columns at the end, so numbers stay good.
    pub schema: Arc<Schema>,
    pub query_limits: QueryLimits,
    pub writedown: WritedownLimits,
    pub(crate) clock: Arc<Clock>,
    pub(crate) tls: Option<Endpoint>,
}

impl Settings {
    pub fn new(config: StackConfig, secrets: Secrets, process: Process) -> Result<Settings> {
        let schema = Arc::new(Schema::new(&config.tables_for(process.role)));
        let (query_limits, writedown) = (config.queries.limits()?, config.writedown.limits()?);
        let (clock, tls) =
            (Arc::new(Clock::new(&config)?), secrets.certificate.as_ref().map(Endpoint::new).transpose()?);
        Ok(Settings { config, secrets, process, schema, query_limits, writedown, clock, tls })
    }

    /// The replicas of a role, on `shard` if it has shards.
    pub fn processes(&self, role: Role, shard: Option<u32>) -> impl Iterator<Item = &Process> {
        self.config.processes.iter().filter(move |process| (process.role, process.shard) == (role, shard))
    }
}

pub struct Source {
    /// Which of the stack's processes this is.
    name: String,
    /// The last layer of its settings.
    overrides: Vec<Override>,
    config: PathBuf,
    secrets: PathBuf,
    /// The files' contents when last read, so that an idle role parses nothing.
    seen: [Vec<u8>; 2],
}

impl Source {
    pub fn new(slot: Slot, config: PathBuf, secrets: PathBuf, overrides: Vec<Override>) -> Source {
        Source { name: slot.name(), overrides, config, secrets, seen: Default::default() }
    }

    /// `None` if the files are as they were, or do not list this process.
    pub fn read_if_changed(&mut self) -> Result<Option<Settings>> {
        let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let contents = [read(&self.config)?, read(&self.secrets)?];
        if contents == self.seen && !contents[0].is_empty() {
            return Ok(None);
        }
        self.seen = contents;
        let config: StackConfig = parse(&self.config, &self.seen[0])?;
        let secrets: Secrets = parse(&self.secrets, &self.seen[1])?;
        let Some(mut process) = config.processes.iter().find(|it| it.name == self.name).cloned() else {
            return Ok(None);
        };
        self.overrides.iter().for_each(|given| given.apply(&mut process.settings));
        Settings::new(config, secrets, process).map(Some)
    }
}

fn parse<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    tickstack_spec::FormatVersion::check(bytes).with_context(|| format!("cannot read {}", path.display()))?;
    // The parser's own message may quote a password.
    serde_json::from_slice(bytes).map_err(|error| {
        anyhow::anyhow!("{} is not valid at line {}, column {}", path.display(), error.line(), error.column())
    })
}

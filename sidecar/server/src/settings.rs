//! A role's two mounted files, which it reads again every second.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use tickstack_core::Schema;
use tickstack_spec::{Process, QueryLimits, Role, Secrets, StackConfig, WritedownLimits};

/// Which of a stack's processes this is.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub role: Role,
    pub shard: Option<u32>,
    pub replica: u32,
}

pub struct Settings {
    pub config: StackConfig,
    pub secrets: Secrets,
    /// This process.
    pub process: Process,
    /// What this role may use now. Later settings only add tables and columns at the end, so numbers stay good.
    pub schema: Arc<Schema>,
    pub query_limits: QueryLimits,
    pub writedown: WritedownLimits,
}

impl Settings {
    /// The replicas of a role, on `shard` if it has shards.
    pub fn processes(&self, role: Role, shard: Option<u32>) -> impl Iterator<Item = &Process> {
        self.config.processes.iter().filter(move |process| (process.role, process.shard) == (role, shard))
    }

    /// Whether `newer` changes what a role is built around. Anything else takes effect as it runs.
    pub fn needs_restart_for(&self, newer: &Settings) -> bool {
        fn fixed(Settings { config, process, .. }: &Settings) -> impl PartialEq + '_ {
            let clock = (config.timestamps, &config.end_of_day, config.clock_offset_nanos);
            (config.durability, clock, config.listen, process.port, process.http_port, process.today_port)
        }
        fixed(self) != fixed(newer)
    }
}

pub struct Source {
    identity: Identity,
    config: PathBuf,
    secrets: PathBuf,
    /// The files' contents when last read, so that an idle role parses nothing.
    seen: [Vec<u8>; 2],
}

impl Source {
    pub fn new(identity: Identity, config: PathBuf, secrets: PathBuf) -> Source {
        Source { identity, config, secrets, seen: Default::default() }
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
        let secrets = parse(&self.secrets, &self.seen[1])?;
        let Identity { role, shard, replica } = self.identity;
        let process = config.processes.iter().find(|it| (it.role, it.shard, it.replica) == (role, shard, replica));
        let schema = Arc::new(Schema::new(&config.tables_for(role)));
        let (query_limits, writedown) = (config.queries.limits()?, config.writedown.limits()?);
        Ok(process.cloned().map(|process| Settings { config, secrets, process, schema, query_limits, writedown }))
    }
}

fn parse<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    // The parser's own message may quote a password.
    serde_json::from_slice(bytes).map_err(|error| {
        anyhow::anyhow!("{} is not valid at line {}, column {}", path.display(), error.line(), error.column())
    })
}

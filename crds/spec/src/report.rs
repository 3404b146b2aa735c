//! What a role says of itself, and whether that shows it to have caught up.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::{Process, Role, StackConfig};

/// The body of a role's `GET /status`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub name: String,
    /// What the process is waiting for; `None` once it serves.
    pub waiting_for: Option<String>,
    /// What is wrong, though the process may serve all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    pub config_revision: u64,
    pub secrets_revision: u64,
    #[serde(flatten)]
    pub standing: Standing,
}

/// What a re-shard or a restart waits on, and what status shows. Each role fills in its own fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Standing {
    /// The shard map that a router sends rows by. All that it sent by an earlier one is confirmed.
    pub map_epoch: Option<u64>,
    /// The shards whose new rows a router sends to others.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub diverted_from: Vec<u32>,
    /// The date that the slowest subscriber of a router or a chained tickerplant has reached, or that a pipeline or a
    /// companion has.
    pub subscribers_date: Option<Date>,
    /// How many shards the requests in progress on a router or gateway may still call in full.
    pub shards_in_use: u32,
    /// A tickerplant's.
    pub open_date: Option<Date>,
    /// The last date with rows, once a tickerplant refuses more and shard 0 has its `.ts.upd` numbers.
    pub sealed_through: Option<Date>,
    /// The last date that an hdb serves.
    pub served_through: Option<Date>,
    /// A wdb has yet to read as far as the log reached when it connected.
    pub catching_up: bool,
    /// A wdb has a closed date that the hdb does not yet serve, and no step of its merge has failed.
    pub merging: bool,
    /// When the last backup finished, which shard 0's wdb keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backed_up_at: Option<Timestamp>,
}

/// A process that does not yet serve the current configuration. Prints as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Straggler {
    pub name: String,
    pub reason: String,
}

impl fmt::Display for Straggler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.reason)
    }
}

impl Report {
    pub(crate) fn has_read(&self, config: &StackConfig, secrets_revision: u64) -> bool {
        (self.config_revision, self.secrets_revision) == (config.revision, secrets_revision)
    }
}

impl Process {
    pub fn report<'a>(&self, reports: &'a [Report]) -> Option<&'a Report> {
        reports.iter().find(|report| report.name == self.name)
    }

    /// Whether a step may go on without it. A pipeline or a companion holds one up only while it runs on older files:
    /// one that is down reads the new ones as it starts, and one that is not ready may never be.
    pub fn is_optional(&self, config: &StackConfig, secrets_revision: u64, reports: &[Report]) -> bool {
        self.role.has_units() && self.report(reports).is_none_or(|report| report.has_read(config, secrets_revision))
    }

    pub(crate) fn straggling(&self, reason: impl Into<String>) -> Straggler {
        Straggler { name: self.name.clone(), reason: reason.into() }
    }
}

/// The processes of `config` that are not ready, or are ready with older files.
pub fn stragglers(config: &StackConfig, secrets_revision: u64, reports: &[Report]) -> Vec<Straggler> {
    let straggler = |process: &Process| {
        Some(process.straggling(match process.report(reports) {
            None => "is not answering".into(),
            Some(Report { waiting_for: Some(what), .. }) => format!("is waiting for {what}"),
            Some(report) if report.config_revision != config.revision => "has yet to read the new settings".into(),
            Some(report) if report.secrets_revision != secrets_revision => "has yet to read the new Secrets".into(),
            Some(report)
                if process.role == Role::Router && report.standing.map_epoch != Some(config.shard_map.epoch) =>
            {
                "has yet to switch to the new shard map".into()
            }
            Some(report) => format!("is diverting the rows of shard {}", report.standing.diverted_from.first()?),
        }))
    };
    config.processes.iter().filter_map(straggler).collect()
}

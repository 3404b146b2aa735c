//! Folders beyond the stack's own volumes: existing databases that it serves, and the place for its backups.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MAX_NAME_LENGTH, Problems, SECRET_NAME_PATTERN, Spec, validate::check_unique};

pub const MAX_MOUNTS: usize = 16;
pub const MAX_SEGMENTS: usize = 64;
const MAX_PATH_LENGTH: usize = 1024;
const S3: &str = "s3://";

/// An existing kdb+ database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// What status and errors call it.
    #[schemars(length(min = 1, max = MAX_NAME_LENGTH))]
    pub name: String,
    /// The folder that q would load: within the claim or, under `tickstack up`, relative to the manifest.
    #[schemars(length(min = 1, max = MAX_PATH_LENGTH))]
    pub path: String,
    /// On a cluster, the claim that holds it. Shard 0's hdb mounts it read-only.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern(SECRET_NAME_PATTERN))]
    pub claim_name: Option<String>,
    /// Where the lines of its `par.txt` lead now, for those that name another machine's folders.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_SEGMENTS))]
    pub segments: Vec<HistorySegment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistorySegment {
    /// The line of `par.txt`.
    #[schemars(length(min = 1, max = MAX_PATH_LENGTH))]
    pub listed_as: String,
    /// Its folder now, as for the database's `path`.
    #[schemars(length(min = 1, max = MAX_PATH_LENGTH))]
    pub path: String,
    /// Defaults to the database's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern(SECRET_NAME_PATTERN))]
    pub claim_name: Option<String>,
}

/// A [`History`] as a role finds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub name: String,
    pub path: PathBuf,
    /// By the line of `par.txt`.
    pub segments: BTreeMap<String, PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// `s3://bucket/prefix`, or a folder: within the claim or, under `tickstack up`, relative to the manifest.
    #[schemars(length(min = 1, max = MAX_PATH_LENGTH))]
    pub to: String,
    /// On a cluster, the claim that holds the folder. Shard 0's wdb mounts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern(SECRET_NAME_PATTERN))]
    pub claim_name: Option<String>,
    /// The URL of S3-compatible storage. Defaults to AWS's for the region.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_PATH_LENGTH))]
    pub endpoint: Option<String>,
    /// For S3, such as `eu-west-2`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_NAME_LENGTH))]
    pub region: Option<String>,
    /// For S3: a Secret with `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, and perhaps `AWS_SESSION_TOKEN` and `ca.crt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern(SECRET_NAME_PATTERN))]
    pub secret_name: Option<String>,
    /// How many backups to keep. All if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100_000))]
    pub keep: Option<u32>,
}

/// Where a manifest's paths lead.
#[derive(Clone, Copy)]
pub enum Folders<'a> {
    /// Into claims, which pods mount at [`claim_folder`].
    InClaims,
    /// From the folder that holds the manifest.
    From(&'a Path),
}

pub fn claim_folder(claim: &str) -> String {
    format!("/claims/{claim}")
}

impl Folders<'_> {
    fn locate(self, claim: Option<&String>, path: &str) -> PathBuf {
        match self {
            Folders::InClaims => Path::new(&claim_folder(claim.map_or("", |it| it))).join(path.trim_start_matches('/')),
            Folders::From(folder) => folder.join(path),
        }
    }

    pub(crate) fn mount(self, History { name, path, claim_name, segments }: &History) -> Mount {
        let segment = |it: &HistorySegment| {
            (it.listed_as.trim().into(), self.locate(it.claim_name.as_ref().or(claim_name.as_ref()), &it.path))
        };
        let path = self.locate(claim_name.as_ref(), path);
        Mount { name: name.clone(), path, segments: segments.iter().map(segment).collect() }
    }

    pub(crate) fn backup(self, backup: &Backup) -> Backup {
        let folder = || self.locate(backup.claim_name.as_ref(), &backup.to).to_string_lossy().into_owned();
        Backup { to: if backup.is_s3() { backup.to.clone() } else { folder() }, ..backup.clone() }
    }
}

impl Backup {
    pub fn is_s3(&self) -> bool {
        self.to.starts_with(S3)
    }
}

impl Spec {
    /// Those that hold mounted history.
    pub fn history_claims(&self) -> BTreeSet<&str> {
        let of_segments = self.history.iter().flat_map(|it| &it.segments).map(|segment| &segment.claim_name);
        self.history.iter().map(|it| &it.claim_name).chain(of_segments).flatten().map(String::as_str).collect()
    }

    /// A pod has no folders but those in claims.
    pub fn check_claims(&self) -> Result<(), Problems> {
        let mut problems = Problems::default();
        let mut check = |field: String, claim: Option<&String>, name: &str, path: &str| {
            if claim.is_none() {
                problems.add(
                    format!("{field}.claimName"),
                    "is required on a cluster: name the claim that holds the folder",
                );
            } else if path.split('/').any(|step| step == "..") {
                problems.add(format!("{field}.{name}"), "must lie within the claim");
            }
        };
        for (index, History { path, claim_name, segments, .. }) in self.history.iter().enumerate() {
            check(format!("spec.history[{index}]"), claim_name.as_ref(), "path", path);
            for (number, segment) in segments.iter().enumerate().filter(|_| claim_name.is_some()) {
                check(format!("spec.history[{index}].segments[{number}]"), claim_name.as_ref(), "path", &segment.path);
            }
        }
        if let Some(backup) = self.backup.as_ref().filter(|backup| !backup.is_s3()) {
            check("spec.backup".into(), backup.claim_name.as_ref(), "to", &backup.to);
        }
        problems.into_result()
    }
}

pub(crate) fn check_history(spec: &Spec, problems: &mut Problems) {
    check_unique(spec.history.iter().map(|it| &it.name), "spec.history", "name", problems);
    for (index, History { segments, .. }) in spec.history.iter().enumerate() {
        let path = format!("spec.history[{index}].segments");
        check_unique(segments.iter().map(|it| &it.listed_as), &path, "listedAs", problems);
    }
    let Some(backup) = &spec.backup else { return };
    let mut add = |field: &str, reason: &str| problems.add(format!("spec.backup.{field}"), reason);
    match backup.to.strip_prefix(S3) {
        Some(rest) => {
            if rest.split('/').next().is_none_or(str::is_empty) {
                add("to", "names no bucket: write s3://bucket/prefix");
            }
            if backup.secret_name.is_none() {
                add("secretName", "is required for S3: name a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
            }
            if backup.claim_name.is_some() {
                add("claimName", "is only for a folder, and `to` is in S3");
            }
            if backup.endpoint.as_ref().is_some_and(|url| !url.starts_with("https://") && !url.starts_with("http://")) {
                add("endpoint", "must start with https:// or http://");
            }
        }
        None if backup.to.contains("://") => add("to", "must be a folder, or s3://bucket/prefix"),
        None => {
            let for_s3 =
                [("endpoint", &backup.endpoint), ("region", &backup.region), ("secretName", &backup.secret_name)];
            for (field, _) in for_s3.into_iter().filter(|(_, value)| value.is_some()) {
                add(field, "is only for S3, and `to` is a folder");
            }
        }
    }
}

//! The fields of `spec.processes`: users' own programs, each beside a companion.

use std::{collections::BTreeMap, path::Path};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ConfigMapKeyRef, MAX_ATTRIBUTES, MAX_NAME_LENGTH, MAX_REPLICAS, MAX_SHARDS, MAX_UNIT_NAME_LENGTH, Problems,
    Resources, SECRET_NAME_PATTERN, SecretKeyRef, Spec, UNIT_NAME_PATTERN, Values, Verbatim, check_unit_name,
    servers::{NAME_PATTERN, check_server_type},
    validate::{check_attributes, check_resources, check_unique},
};

pub const MAX_PROGRAMS: usize = 32;

/// What a program is told through its environment.
pub mod variables {
    /// `host:port` of its companion, which is its tickerplant.
    pub const TICKERPLANT: &str = "TICKSTACK_TICKERPLANT";
    /// Where it is to listen.
    pub const PORT: &str = "TICKSTACK_PORT";
    /// Its companion's process name.
    pub const PROCESS: &str = "TICKSTACK_PROCESS";
    /// The folder in which `shard-N/hdb` is a shard's history.
    pub const HISTORY: &str = "TICKSTACK_HISTORY";
    /// Where kdb+ looks for its licence.
    pub const LICENCE: &str = "QLIC";
}

/// What a companion takes of the pod that it shares with a program.
pub mod in_pod {
    /// Where `r.q` looks for its tickerplant unless told otherwise.
    pub const LOCAL_PORT: u16 = 5010;
    /// Not 5011 and 5012, which are what an rdb and an hdb usually listen on.
    pub const IPC_PORT: u16 = 15011;
    pub const HTTP_PORT: u16 = 15012;
    pub const PORTS: [u16; 3] = [LOCAL_PORT, IPC_PORT, HTTP_PORT];

    pub const LOG: &str = "/var/lib/tickstack/log";
    pub const HISTORY: &str = "/var/lib/tickstack/history";
    pub const LICENCE: &str = "/var/lib/tickstack/licence";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProgramSpec {
    /// Its processes are `companion-<name>-<replica>`.
    #[schemars(length(max = MAX_UNIT_NAME_LENGTH), pattern(UNIT_NAME_PATTERN))]
    pub name: String,
    /// Its `proctype`, by which the gateway routes to it. Defaults to `name`. It cannot be one of the stack's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_NAME_LENGTH), pattern(NAME_PATTERN))]
    pub r#type: Option<String>,
    /// Required on a cluster. `tickstack up` ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub image: Option<String>,
    /// The program and its arguments, in which `$(NAME)` is a variable's value. Defaults to the image's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub command: Vec<String>,
    /// Where it answers kdb+ IPC. Leave it out for a program that only subscribes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<u16>,
    /// How many copies run, each with its own companion.
    #[serde(default = "crate::spec::one")]
    #[schemars(range(max = MAX_REPLICAS))]
    pub replicas: u32,
    /// Added to the stack's attributes, replacing any of the same name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_ATTRIBUTES))]
    pub attributes: BTreeMap<String, Values>,
    /// As in a container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub env: Vec<Variable>,
    /// Each is a volume and its mount in one. `tickstack up` ignores them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub volumes: Vec<ProgramVolume>,
    /// As in a container. Its companion's are under `roles.companion`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Its kdb+ licence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub licence: Option<Licence>,
    /// Mounts the stack's history read-only, as `$TICKSTACK_HISTORY/shard-N/hdb`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<HistoryMount>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Variable {
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_from: Option<VariableSource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VariableSource {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_key_ref: Option<SecretKeyRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_key_ref: Option<ConfigMapKeyRef>,
}

/// It has one of the four sources, each as in a pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProgramVolume {
    #[schemars(length(min = 1, max = 1024))]
    pub mount_path: String,
    #[serde(default)]
    pub read_only: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<Verbatim>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Verbatim>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistent_volume_claim: Option<Verbatim>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub empty_dir: Option<Verbatim>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Licence {
    /// A Secret whose keys, such as `kc.lic`, become the files of the folder `$QLIC`.
    #[schemars(length(min = 1, max = 253), pattern(SECRET_NAME_PATTERN))]
    pub secret_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HistoryMount {
    /// Every shard if left out. With `ReadWriteOnce` volumes, these must all be on one node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_SHARDS), inner(range(max = MAX_SHARDS - 1)))]
    pub shards: Vec<u32>,
}

/// An entry of `spec.processes`, as a role finds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub name: String,
    pub r#type: String,
    /// As the manifest has it. [`crate::Process::program_port`] is where a replica does listen.
    pub port: Option<u16>,
}

impl ProgramSpec {
    pub(crate) fn program(&self) -> Program {
        Program { name: self.name.clone(), r#type: self.r#type.as_ref().unwrap_or(&self.name).clone(), port: self.port }
    }
}

impl ProgramVolume {
    /// Each with the name of its field.
    pub fn sources(&self) -> impl Iterator<Item = (&'static str, &Verbatim)> {
        let Self { config_map, secret, persistent_volume_claim: claim, empty_dir, .. } = self;
        [("configMap", config_map), ("secret", secret), ("persistentVolumeClaim", claim), ("emptyDir", empty_dir)]
            .into_iter()
            .filter_map(|(field, source)| Some((field, source.as_ref()?)))
    }
}

impl Spec {
    pub fn program(&self, name: &str) -> Option<&ProgramSpec> {
        self.processes.iter().find(|program| program.name == name)
    }

    /// What a pod needs, and a child process does not.
    pub fn check_containers(&self) -> Result<(), Problems> {
        let mut problems = Problems::default();
        for (at, ProgramSpec { image, port, .. }) in self.processes.iter().enumerate() {
            if image.is_none() {
                problems.add(format!("spec.processes[{at}].image"), "is required on a cluster");
            }
            if let Some(port) = port.filter(|port| in_pod::PORTS.contains(port)) {
                problems.add(format!("spec.processes[{at}].port"), format!("its companion listens on {port}"));
            }
        }
        problems.into_result()
    }
}

pub(crate) fn check_programs(Spec { processes: programs, servers, .. }: &Spec, problems: &mut Problems) {
    check_unique(programs.iter().map(|program| &program.name), "spec.processes", "name", problems);
    for (at, program) in programs.iter().enumerate() {
        let path = format!("spec.processes[{at}]");
        let Program { name, r#type, .. } = program.program();
        match check_unit_name(&name) {
            Ok(()) if servers.iter().any(|server| server.r#type == r#type) => {
                problems.add(format!("{path}.type"), format!("{type} is also the type of one of spec.servers"));
            }
            Ok(()) => check_server_type(&r#type).unwrap_or_else(|reason| problems.add(format!("{path}.type"), reason)),
            Err(reason) => problems.add(format!("{path}.name"), reason),
        }
        if program.image.is_none() && program.command.is_empty() {
            problems.add(&path, "needs an image for a cluster, or a command for `tickstack up`");
        }
        check_attributes(&program.attributes, &format!("{path}.attributes"), problems);
        check_resources(program.resources.as_ref(), &path, problems);
        check_variables(&program.env, &format!("{path}.env"), problems);
        check_volumes(&program.volumes, &format!("{path}.volumes"), problems);
    }
}

fn check_variables(env: &[Variable], path: &str, problems: &mut Problems) {
    use variables::{HISTORY, PORT, PROCESS, TICKERPLANT};
    check_unique(env.iter().map(|variable| &variable.name), path, "name", problems);
    for (at, Variable { name, value, value_from }) in env.iter().enumerate() {
        let (field, reason) = match value_from {
            _ if name.contains(|c: char| c == '=' || !c.is_ascii_graphic()) => ("name", "must be ASCII, without ="),
            _ if [TICKERPLANT, PORT, PROCESS, HISTORY].contains(&&**name) => ("name", "the stack sets this variable"),
            Some(_) if value.is_some() => ("valueFrom", "cannot be given with value"),
            Some(from) if from.secret_key_ref.is_some() == from.config_map_key_ref.is_some() => {
                ("valueFrom", "needs either secretKeyRef or configMapKeyRef")
            }
            Some(VariableSource { config_map_key_ref: Some(ConfigMapKeyRef { key: None, .. }), .. }) => {
                ("valueFrom.configMapKeyRef.key", "this field is required")
            }
            _ => continue,
        };
        problems.add(format!("{path}[{at}].{field}"), reason);
    }
}

fn check_volumes(volumes: &[ProgramVolume], path: &str, problems: &mut Problems) {
    check_unique(volumes.iter().map(|volume| &volume.mount_path), path, "mountPath", problems);
    for (at, volume) in volumes.iter().enumerate() {
        let folder = Path::new(&volume.mount_path);
        if !folder.has_root() {
            problems.add(format!("{path}[{at}].mountPath"), "must be an absolute path");
        } else if [in_pod::LOG, in_pod::HISTORY, in_pod::LICENCE].map(Path::new).contains(&folder) {
            problems.add(format!("{path}[{at}].mountPath"), "the stack mounts a volume of its own there");
        }
        if volume.sources().count() != 1 {
            let reason = "needs one of configMap, secret, persistentVolumeClaim and emptyDir";
            problems.add(format!("{path}[{at}]"), reason);
        }
    }
}

//! A manifest file: one TickStack, and the Secrets and ConfigMaps that go with it.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::{
    ConfigMaps, Problem, Problems, Spec, check_stack_name, logins::logins, node::Node, shape::Findings, suggestion,
};

pub const API_VERSION: &str = "tickstack.io/v1alpha1";
pub const KIND: &str = "TickStack";

/// The most that the Kubernetes API server takes in one request.
pub const MAX_MANIFEST_BYTES: usize = 3 << 20;

/// One Secret's keys and values.
pub type SecretData = BTreeMap<String, Vec<u8>>;

/// A checked manifest. Has no `Debug`, so that its passwords cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct Manifest {
    pub name: String,
    pub spec: Spec,
    /// The file's Secrets by name. On a cluster a Secret may come from elsewhere, so one that is missing is only a warning.
    pub secrets: BTreeMap<String, SecretData>,
    /// Likewise its ConfigMaps.
    pub config_maps: ConfigMaps,
    pub warnings: Vec<Problem>,
}

impl Manifest {
    /// Reads a file's bytes, and reports every problem that it can find.
    pub fn read(file: impl AsRef<[u8]>) -> Result<Self, Problems> {
        if file.as_ref().len() > MAX_MANIFEST_BYTES {
            return Err(Problems::one("", format!("a manifest has at most {} MiB", MAX_MANIFEST_BYTES >> 20)));
        }
        let text = decode(file.as_ref()).ok_or_else(|| Problems::one("", "the file is not UTF-8 or UTF-16 text"))?;
        // Files that were joined each bring their own byte-order mark.
        let text = text.replace("\n\u{feff}", "\n");
        let documents = Node::parse_documents(&text).map_err(|error| {
            Problems::one("", format!("not valid YAML: {error}{}", unseen_cause(&text).unwrap_or_default()))
        })?;
        let of_kind = |kind| documents.iter().filter(move |document| document.field("kind").text() == Some(kind));
        let stack = match of_kind(KIND).collect::<Vec<_>>()[..] {
            [stack] => stack,
            [] => {
                let kinds = Vec::from_iter(documents.iter().take(8).map(|it| it.field("kind").describe()));
                let found = if kinds.is_empty() { "nothing".into() } else { kinds.join(", ") };
                return Err(Problems::one(
                    "kind",
                    format!("no document in the file has `kind: {KIND}`; found {found}"),
                ));
            }
            ref many => return Err(Problems::one("kind", format!("a file holds one {KIND}, found {}", many.len()))),
        };

        let mut findings = Findings::default();
        let name = read_header(stack, &mut findings.problems);
        if let Node::Bare(_, name) = stack.field("metadata").field("name") {
            findings.warn_of_quotes(name, "metadata.name");
        }
        let spec = Spec::read_node(stack.field("spec"), &mut findings);
        let secrets = of_kind("Secret").filter_map(|secret| read_data(secret, SECRET, &mut findings)).collect();
        let config_maps = of_kind("ConfigMap").filter_map(|map| read_data(map, CONFIG_MAP, &mut findings)).collect();
        let spec = spec.filter(|_| findings.problems.0.is_empty()).ok_or(findings.problems)?;
        spec.check_pod_names(&name)?;

        let mut manifest = Self { name, warnings: spec.warnings(), spec, secrets, config_maps };
        manifest.warnings.extend(findings.warnings.0);
        manifest.check_secrets()?;
        manifest.check_config_maps()?;
        Ok(manifest)
    }

    fn check_config_maps(&mut self) -> Result<(), Problems> {
        let mut problems = self.spec.clone().read_scripts(&self.config_maps, None);
        for (path, name) in self.spec.config_map_references().filter(|(_, name)| !self.config_maps.contains_key(*name))
        {
            problems.0.retain(|problem| problem.path != path);
            let nearest = suggestion(name, self.config_maps.keys().map(String::as_str));
            let reason = format!("ConfigMap {name:?} is not in this file, where `tickstack up` needs it{nearest}");
            self.warnings.push(Problem { path, reason });
        }
        problems.into_result()
    }

    fn check_secrets(&mut self) -> Result<(), Problems> {
        let mut warnings = Problems::default();
        for (path, name) in self.spec.secret_references().filter(|(_, name)| !self.secrets.contains_key(*name)) {
            let nearest = suggestion(name, self.secrets.keys().map(String::as_str));
            warnings.add(path, format!("Secret {name:?} is not in this file, where `tickstack up` needs it{nearest}"));
        }
        let mut problems = logins(&self.spec, &self.secrets, &[]).1;
        problems.0.retain(|problem| warnings.0.iter().all(|missing| missing.path != problem.path));
        self.warnings.extend(warnings.0);
        problems.into_result()
    }
}

/// What editors and web pages put in a file, and the parser's message does not show.
fn unseen_cause(text: &str) -> Option<String> {
    (1..).zip(text.lines()).find_map(|(number, line)| {
        let cause = match line {
            _ if line.trim_start_matches(' ').starts_with('\t') => "is indented with a tab",
            _ if line.contains('\u{a0}') => "has a non-breaking space",
            _ if line.starts_with("```") => "is a Markdown fence",
            _ => return None,
        };
        Some(format!("; line {number} {cause}"))
    })
}

/// Windows tools write a byte-order mark, and some write UTF-16.
pub(crate) fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then(|| text.into())
}

/// Checks everything outside `spec`, and gives the stack's name.
fn read_header(stack: &Node, problems: &mut Problems) -> String {
    const FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
    for (field, _) in stack.fields().filter(|(field, _)| !FIELDS.contains(field)) {
        problems.add(field, format!("unknown field{}", suggestion(field, FIELDS)));
    }
    let version = stack.field("apiVersion");
    if version.text() != Some(API_VERSION) {
        problems.add("apiVersion", format!("expected {API_VERSION}, found {}", version.describe()));
    }
    let name = stack.field("metadata").field("name").text();
    if let Err(reason) = name.map_or(Err("this field is required".into()), check_stack_name) {
        problems.add("metadata.name", reason);
    }
    name.unwrap_or_default().into()
}

/// A kind of document that holds keys and values, in a section of base64 and a section of text.
struct DataKind {
    name: &'static str,
    encoded: &'static str,
    plain: &'static str,
}

const SECRET: DataKind = DataKind { name: "Secret", encoded: "data", plain: "stringData" };
const CONFIG_MAP: DataKind = DataKind { name: "ConfigMap", encoded: "binaryData", plain: "data" };

/// No message here may quote a value.
fn read_data(document: &Node, kind: DataKind, findings: &mut Findings) -> Option<(String, SecretData)> {
    let DataKind { name: kind, encoded, plain } = kind;
    let Some(name) = document.field("metadata").field("name").text() else {
        findings.problems.add(format!("{kind}: metadata.name"), "this field is required");
        return None;
    };
    let mut data = SecretData::new();
    // In this order, because Kubernetes lets stringData win.
    for section in [encoded, plain] {
        for (key, node) in document.field(section).fields() {
            let path = format!("{kind} {name}: {section}.{key}");
            if matches!(node, Node::Bare(..)) {
                findings.warnings.add(&path, "kubectl will refuse this unless it is in quotes");
            }
            let value = match node.text() {
                None => Err("expected text".into()),
                Some(text) if section == encoded => STANDARD
                    .decode(text.replace(['\r', '\n'], ""))
                    .map_err(|_| format!("not base64; plain text goes under {plain}")),
                Some(text) => Ok(text.into()),
            };
            match value {
                Ok(value) => _ = data.insert(key.into(), value),
                Err(reason) => findings.problems.add(path, reason),
            }
        }
    }
    Some((name.into(), data))
}

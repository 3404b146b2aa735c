//! The Kubernetes objects of a stack. Equal input gives equal output, so a snapshot pins them.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec},
};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};
use tickstack_crds::TickStack;
use tickstack_spec::{AccessMode, Role, Secrets, Spec, StackConfig, slots};

use crate::names::{self, Names, Volume};

const NON_ROOT_USER: u32 = 65532;
const FILES: &str = "/etc/tickstack";
const DATA: &str = "/data";

pub struct Objects<'a> {
    stack: &'a TickStack,
    spec: &'a Spec,
    names: Names,
    /// The claims that exist, by name.
    claims: &'a BTreeMap<String, PersistentVolumeClaim>,
}

impl<'a> Objects<'a> {
    pub fn new(stack: &'a TickStack, spec: &'a Spec, claims: &'a BTreeMap<String, PersistentVolumeClaim>) -> Self {
        Self { stack, spec, names: Names::of(stack), claims }
    }

    /// The two files that every pod mounts.
    pub fn files(&self, config: &StackConfig, secrets: &Secrets) -> Vec<Value> {
        let mut secret = self.object("v1", "Secret", self.names.secret(), None, None);
        secret["data"] = json!({names::SECRETS_KEY: ByteString(to_json(secrets).into_bytes())});

        let mut config_map = self.object("v1", "ConfigMap", self.names.config_map(), None, None);
        config_map["data"] = json!({names::CONFIG_KEY: to_json(config)});
        // The configuration also says what the volumes hold. They own it too, which keeps it while any lasts, so
        // that a stack which is deleted and made again still cannot strand their rows.
        let claims = self.claims.values().map(|claim| claim.owner_ref(&()));
        let owners = [self.stack.controller_owner_ref(&())].into_iter().chain(claims);
        config_map["metadata"]["ownerReferences"] = owners.flatten().map(|owner| json!(owner)).collect();
        vec![secret, config_map]
    }

    pub fn admin_secret(&self, password: &str) -> Value {
        let mut secret = self.object("v1", "Secret", self.names.admin_secret(), None, None);
        secret["data"] = json!({names::ADMIN_KEY: ByteString(password.into())});
        secret
    }

    /// Claims, Services and StatefulSets.
    pub fn workloads(&self, default_image: &str) -> Vec<Value> {
        let image = self.spec.image.as_deref().unwrap_or(default_image);
        let groups = || slots(self.spec).into_iter().filter(|slot| slot.replica == 0);
        let claims = groups().filter_map(|slot| {
            let volume = Volume::mounted_by(slot.role).filter(|volume| volume.writer() == slot.role)?;
            Some(self.claim(volume, slot.shard?))
        });
        let fronts = Role::ALL.into_iter().filter(|role| role.faces_clients()).map(|role| self.client_service(role));
        let sets = groups().flat_map(|slot| {
            [self.headless_service(slot.role, slot.shard), self.stateful_set(slot.role, slot.shard, image)]
        });
        claims.chain(fronts).chain(sets).map(without_blanks).collect()
    }

    fn claim(&self, volume: Volume, shard: u32) -> Value {
        let storage = &self.spec.storage;
        // A claim's class cannot change, so the spec's is only for new ones, and those still waiting for any class.
        let class = match self.live_claim(volume, shard) {
            Some(live) if live.storage_class_name.is_some() || live.volume_name.is_some() => &live.storage_class_name,
            _ => &storage.storage_class_name,
        };
        let size = if volume == Volume::Log { storage.log_size() } else { &storage.size };
        let name = self.names.claim(volume, shard);
        let mut claim = self.object("v1", "PersistentVolumeClaim", name, Some(volume.writer()), Some(shard));
        // With no owner, deleting the stack deletes no rows.
        claim["metadata"]["ownerReferences"] = Value::Null;
        claim["spec"] = json!({
            "accessModes": self.access_modes(volume, shard),
            "storageClassName": class,
            "resources": {"requests": {"storage": size}},
        });
        claim
    }

    fn live_claim(&self, volume: Volume, shard: u32) -> Option<&PersistentVolumeClaimSpec> {
        self.claims.get(&self.names.claim(volume, shard))?.spec.as_ref()
    }

    /// These cannot change either.
    fn access_modes(&self, volume: Volume, shard: u32) -> Vec<Value> {
        match (self.live_claim(volume, shard).and_then(|live| live.access_modes.as_ref()), volume) {
            (Some(live), _) => live.iter().map(|mode| json!(mode)).collect(),
            // A tickerplant's lock on its log keeps out other writers only within one node.
            (None, Volume::Log) => vec![json!(AccessMode::ReadWriteOnce)],
            (None, Volume::Data) => vec![json!(self.spec.storage.access_mode)],
        }
    }

    /// Keeps the pods that share a volume on one node, unless it can be mounted on several.
    ///
    /// The term matches the pod itself, so the scheduler lets whichever comes first go anywhere, and none depends on
    /// the wdb being up.
    fn affinity(&self, role: Role, shard: Option<u32>) -> Option<Value> {
        let shard = shard.filter(|_| role.uses_shard_folder())?;
        let sharers: Vec<_> = Role::ALL.into_iter().filter(|role| role.uses_shard_folder()).collect();
        let term = json!({
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {
                "matchLabels": self.selector(None, Some(shard)),
                "matchExpressions": [{"key": names::ROLE_LABEL, "operator": "In", "values": sharers}],
            },
        });
        let spans_nodes = self.access_modes(Volume::Data, shard).contains(&json!(AccessMode::ReadWriteMany));
        (!spans_nodes).then(|| json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}))
    }

    fn client_service(&self, role: Role) -> Value {
        let mut service = self.object("v1", "Service", self.names.client_service(role), Some(role), None);
        let ports = if role == Role::Gateway { names::ports(role) } else { vec![names::port(role)] };
        service["spec"] = json!({
            "type": self.spec.roles[role].service.clone().unwrap_or_default().r#type,
            "selector": self.selector(Some(role), None),
            "ports": service_ports(ports),
        });
        service
    }

    fn headless_service(&self, role: Role, shard: Option<u32>) -> Value {
        let mut service = self.object("v1", "Service", self.names.headless_service(role, shard), Some(role), shard);
        service["spec"] = json!({
            "clusterIP": "None",
            // Roles must reach each other in order to become ready.
            "publishNotReadyAddresses": true,
            "selector": self.selector(Some(role), shard),
            "ports": service_ports(names::ports(role)),
        });
        service
    }

    fn stateful_set(&self, role: Role, shard: Option<u32>, image: &str) -> Value {
        let mut set = self.object("apps/v1", "StatefulSet", self.names.stateful_set(role, shard), Some(role), shard);
        set["spec"] = json!({
            "replicas": self.spec.roles[role].replicas,
            "serviceName": self.names.headless_service(role, shard),
            // The default policy never replaces a pod that a bad image left unready, and the field is immutable.
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": self.selector(Some(role), shard)},
            "template": {"metadata": {"labels": self.labels(Some(role), shard)}, "spec": self.pod(role, shard, image)},
        });
        set
    }

    /// A change to any of this restarts the pod, so whatever a role can re-read belongs in the files.
    fn pod(&self, role: Role, shard: Option<u32>, image: &str) -> Value {
        let settings = &self.spec.roles[role];
        let mut args = vec!["role".into(), role.to_string()];
        args.extend(shard.map(|shard| format!("--shard={shard}")));
        args.push("--replica=$(POD_INDEX)".into());
        args.push(format!("--config={FILES}/{}", names::CONFIG_KEY));
        args.push(format!("--secrets={FILES}/{}", names::SECRETS_KEY));
        // One volume for both files, so that the kubelet swaps them together.
        let sources =
            json!([{"configMap": {"name": self.names.config_map()}}, {"secret": {"name": self.names.secret()}}]);
        let mut volumes = vec![json!({"name": "files", "projected": {"defaultMode": 0o440, "sources": sources}})];
        let mut mounts = vec![json!({"name": "files", "mountPath": FILES, "readOnly": true})];
        if let (Some(volume), Some(shard)) = (Volume::mounted_by(role), shard) {
            let (name, claim) = (volume.as_str(), self.names.claim(volume, shard));
            args.push(format!("--data={DATA}"));
            volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}));
            // Only the mount is read-only. Asked of the volume, that could attach it so for the writer too.
            mounts
                .push(json!({"name": name, "mountPath": DATA, "readOnly": (role != volume.writer()).then_some(true)}));
        }
        let ports: Vec<_> =
            names::ports(role).into_iter().map(|(name, port)| json!({"name": name, "containerPort": port})).collect();
        let probe = |path: &str, period: u32, failures: u32| {
            let get = json!({"path": path, "port": "http"});
            json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": period, "failureThreshold": failures})
        };
        json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "imagePullSecrets": self.spec.image_pull_secrets,
            "affinity": self.affinity(role, shard),
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": NON_ROOT_USER,
                "runAsGroup": NON_ROOT_USER,
                "fsGroup": NON_ROOT_USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": role,
                "image": image,
                "command": ["/tickstack"],
                "args": args,
                "env": [{
                    "name": "POD_INDEX",
                    "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['apps.kubernetes.io/pod-index']"}},
                }],
                "ports": ports,
                "resources": settings.resources,
                "readinessProbe": probe("/readyz", 2, 3),
                "livenessProbe": probe("/healthz", 10, 12),
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
                "volumeMounts": mounts,
            }],
            "volumes": volumes,
        })
    }

    fn object(&self, api_version: &str, kind: &str, name: String, role: Option<Role>, shard: Option<u32>) -> Value {
        json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {
                "name": name,
                "namespace": self.stack.namespace(),
                "labels": self.labels(role, shard),
                "ownerReferences": [self.stack.controller_owner_ref(&())],
            },
        })
    }

    fn selector(&self, role: Option<Role>, shard: Option<u32>) -> BTreeMap<&'static str, String> {
        let mut labels = BTreeMap::from([(names::STACK_LABEL, self.names.stack.clone())]);
        labels.extend(role.map(|role| (names::ROLE_LABEL, role.to_string())));
        labels.extend(shard.map(|shard| (names::SHARD_LABEL, shard.to_string())));
        labels
    }

    fn labels(&self, role: Option<Role>, shard: Option<u32>) -> BTreeMap<&'static str, String> {
        let mut labels = self.selector(role, shard);
        labels.insert("app.kubernetes.io/name", "tickstack".into());
        labels.insert("app.kubernetes.io/instance", self.names.stack.clone());
        labels.insert(names::MANAGER_LABEL, names::MANAGER.into());
        labels
    }
}

fn service_ports(ports: impl IntoIterator<Item = (&'static str, u16)>) -> Value {
    ports.into_iter().map(|(name, port)| json!({"name": name, "port": port, "targetPort": name})).collect()
}

fn to_json(file: &impl Serialize) -> String {
    serde_json::to_string(file).expect("the files' maps all have text keys")
}

/// Drops nulls and empty collections: applying one would claim the field, and the server would not echo it.
fn without_blanks(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| (name, without_blanks(value)))
            .filter(|(_, value)| ![Value::Null, json!([]), json!({})].contains(value))
            .collect(),
        scalar => scalar,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Service};

    use super::*;
    use crate::fixtures::{claim, stack};

    fn workloads(changes: Value) -> Vec<Value> {
        let stack = stack(changes);
        Objects::new(&stack, &stack.spec.read().unwrap(), &BTreeMap::new()).workloads("default:1")
    }

    fn customised() -> Vec<Value> {
        workloads(json!({
            "image": "chosen:2",
            "imagePullSecrets": [{"name": "pull"}],
            "storage": {"size": "1Ti", "logSize": "50Gi", "storageClassName": "fast"},
            "roles": {
                "router": {"replicas": 3, "service": {"type": "LoadBalancer"}},
                "rdb": {
                    "resources": {"requests": {"cpu": 2}, "limits": {"memory": "8Gi"}},
                    "nodeSelector": {"pool": "memory"},
                    "tolerations": [{"key": "dedicated", "operator": "Exists", "effect": "NoSchedule"}],
                },
            },
        }))
    }

    #[test]
    fn a_stack_becomes_these_objects() {
        insta::assert_snapshot!(serde_yaml::to_string(&customised()).unwrap());
    }

    #[test]
    fn every_field_is_one_that_kubernetes_knows() {
        fn through<K: Serialize + serde::de::DeserializeOwned>(object: &Value) -> Value {
            json!(serde_json::from_value::<K>(object.clone()).unwrap())
        }
        for object in customised() {
            let known = match object["kind"].as_str().unwrap() {
                "Service" => through::<Service>(&object),
                "StatefulSet" => through::<StatefulSet>(&object),
                _ => through::<PersistentVolumeClaim>(&object),
            };
            assert_eq!(known, object);
        }
    }

    #[test]
    fn settings_that_roles_reread_change_no_workload() {
        let before = workloads(json!({}));
        let after = workloads(json!({
            "shards": 3,
            "durability": "process",
            "attributes": {"region": "eu"},
            "endOfDay": {"time": "17:00"},
            "sharding": {"strategy": "alphabet"},
            "writedown": {"interval": "1s", "maxBytes": "1Mi"},
            "storage": {"compression": "lz4", "logRetentionDays": 0, "historyRetentionDays": 30},
        }));
        assert!(before.iter().all(|object| after.contains(object)));
        assert_eq!(
            after.len() - before.len(),
            2 * 12,
            "two claims, five Services and five StatefulSets for each shard"
        );
    }

    #[test]
    fn a_new_storage_class_is_only_for_new_claims() {
        let stack = stack(json!({"shards": 2, "storage": {"storageClassName": "new"}}));
        let objects = Objects::new(&stack, &stack.spec.read().unwrap(), &claim("s-log-0", "old")).workloads("image");
        assert_eq!([0, 1].map(|shard| objects[shard]["spec"]["storageClassName"].clone()), ["old", "new"]);
    }

    #[test]
    fn a_claim_made_on_a_cluster_with_no_default_class_takes_one_later() {
        let stack = stack(json!({"storage": {"storageClassName": "new"}}));
        let mut claims = claim("s-log-0", "");
        claims.get_mut("s-log-0").unwrap().spec = Some(Default::default());
        let objects = Objects::new(&stack, &stack.spec.read().unwrap(), &claims).workloads("image");
        assert_eq!(objects[0]["spec"]["storageClassName"], "new");
    }

    fn named<'a>(objects: &'a [Value], name: &str) -> &'a Value {
        &objects.iter().find(|object| object["metadata"]["name"] == name).unwrap()["spec"]
    }

    #[test]
    fn a_claim_keeps_its_access_mode_and_its_pods_follow_that() {
        let stack = stack(json!({"shards": 2, "storage": {"accessMode": "ReadWriteMany"}}));
        let mut claims = claim("s-data-0", "any");
        claims.get_mut("s-data-0").unwrap().spec.as_mut().unwrap().access_modes = Some(vec!["ReadWriteOnce".into()]);
        let objects = Objects::new(&stack, &stack.spec.read().unwrap(), &claims).workloads("image");
        let modes = ["s-data-0", "s-data-1", "s-log-1"].map(|name| named(&objects, name)["accessModes"][0].clone());
        assert_eq!(modes, ["ReadWriteOnce", "ReadWriteMany", "ReadWriteOnce"]);
        for role in ["wdb", "idb", "hdb"] {
            let is_tied =
                |shard| named(&objects, &format!("s-{role}-{shard}"))["template"]["spec"]["affinity"].is_object();
            assert_eq!([0, 1].map(is_tied), [true, false]);
        }
    }

    #[test]
    fn the_longest_names_leave_room_for_a_revision_hash() {
        let names = Names { stack: "x".repeat(tickstack_spec::MAX_STACK_NAME_LENGTH), namespace: String::new() };
        for role in Role::ALL {
            let shard = role.is_sharded().then_some(tickstack_spec::MAX_SHARDS - 1);
            assert!(names.stateful_set(role, shard).len() + "-0123456789".len() <= 63);
            assert!(names.headless_service(role, shard).len() <= 63);
        }
    }
}

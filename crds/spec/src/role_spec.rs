//! The fields of `spec.roles`.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{INTERVAL_PATTERN, Layer, MAX_ATTRIBUTES, Problems, Quantity, Role, Values, read_interval};

/// A router's ordinal must fit the low bits of an arrival number. The other roles share the limit.
pub const MAX_REPLICAS: u32 = 32;
const MAX_BATCH_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Roles {
    pub router: RoleSpec,
    pub tickerplant: RoleSpec,
    pub rdb: RoleSpec,
    pub wdb: RoleSpec,
    pub idb: RoleSpec,
    pub hdb: RoleSpec,
    pub gateway: RoleSpec,
    pub discovery: RoleSpec,
    /// Tickerplants without a log, for many or slow subscribers. There are none unless this is given.
    // The API server would store a default of no replicas, and that would outlast a later `chained: {}`.
    #[serde(skip_serializing_if = "ChainedSpec::is_absent")]
    pub chained: ChainedSpec,
    /// For the process of each of `pipelines`.
    pub pipeline: RoleSpec,
    /// For the pods of `processes`. Its `resources` are those of the companion's container.
    pub companion: RoleSpec,
}

impl std::ops::Index<Role> for Roles {
    type Output = RoleSpec;

    fn index(&self, role: Role) -> &RoleSpec {
        match role {
            Role::Router => &self.router,
            Role::Tickerplant => &self.tickerplant,
            Role::Rdb => &self.rdb,
            Role::Wdb => &self.wdb,
            Role::Idb => &self.idb,
            Role::Hdb => &self.hdb,
            Role::Gateway => &self.gateway,
            Role::Discovery => &self.discovery,
            Role::Chained => &self.chained.role,
            Role::Pipeline => &self.pipeline,
            Role::Companion => &self.companion,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RoleSpec {
    /// How many run; for the rdb, idb and hdb, in each shard. The tickerplant, wdb and discovery have exactly one.
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub replicas: u32,
    /// As in a container.
    /// Write a fraction as `500m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Only for the rdb: the most memory that its rows take. At half it asks for a flush, and at the cap it stops
    /// reading until one comes. If left out, a third of `resources.limits.memory`, or else no cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_cap: Option<Quantity>,
    /// Added to the stack's attributes, replacing any of the same name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_ATTRIBUTES))]
    pub attributes: BTreeMap<String, Values>,
    /// Values for q variables, over the stack's. The idb starts from the hdb's, and chained from the tickerplant's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "Verbatim")]
    pub settings: Layer,
    /// As in a pod.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// As in a pod. The rule that keeps a shard's wdb, idb and hdb together is added to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Verbatim>,
    /// As in a pod. If left out, replicas prefer different zones and nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_spread_constraints: Option<Vec<Verbatim>>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// The Service that clients use. Only the router, the gateway, chained and discovery have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ClientService>,
}

impl Default for RoleSpec {
    fn default() -> Self {
        Self {
            replicas: 1,
            resources: None,
            memory_cap: None,
            attributes: BTreeMap::new(),
            settings: Layer::new(),
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            affinity: None,
            topology_spread_constraints: None,
            priority_class_name: None,
            service: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = allow_no_replicas)]
pub struct ChainedSpec {
    #[serde(flatten)]
    pub role: RoleSpec,
    /// How often a subscriber is sent each table's rows as one message, such as `100ms`. If left out, rows go at once.
    /// At most `1h`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(INTERVAL_PATTERN))]
    pub batch_interval: Option<String>,
}

impl Default for ChainedSpec {
    fn default() -> Self {
        Self { role: RoleSpec { replicas: 0, ..RoleSpec::default() }, batch_interval: None }
    }
}

impl ChainedSpec {
    fn is_absent(&self) -> bool {
        *self == Self::default()
    }

    pub fn batch_interval(&self) -> Result<Option<Duration>, Problems> {
        let (path, mut problems) = ("spec.roles.chained.batchInterval", Problems::default());
        let interval = self.batch_interval.as_ref().and_then(|text| read_interval(text, path, &mut problems));
        if interval > Some(MAX_BATCH_INTERVAL) {
            problems.add(path, "must be at most 1h");
        }
        problems.into_result().map(|()| interval)
    }
}

fn allow_no_replicas(schema: &mut Schema) {
    if let Some(least) = schema.pointer_mut("/properties/replicas/minimum") {
        *least = 0.into();
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Toleration {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<TolerationOperator>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<TaintEffect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TolerationOperator {
    Equal,
    Exists,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClientService {
    /// As in a Service.
    pub r#type: ServiceType,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
}

/// One of Kubernetes' own structures. The API server checks it when the operator uses it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verbatim(pub serde_json::Value);

impl JsonSchema for Verbatim {
    fn schema_name() -> Cow<'static, str> {
        "Verbatim".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

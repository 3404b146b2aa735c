//! The rules that a schema cannot state.

use std::collections::{BTreeMap, HashSet};

use crate::{
    AccessMode, ColumnType, Credentials, LETTERS, Problem, Problems, Quantity, Resources, Role, Spec, Strategy, Table,
    Values, check_q_name, check_user_name,
    history::check_history,
    memory_cap::check_memory_cap,
    names::{check_not_boolean, warn_of_case},
    node::Node,
    programs::check_programs,
    scripts::check_scripts,
    servers::check_servers,
    settings::{check_settings, warn_of_unknown_processes},
    shape::Findings,
    suggestion,
};

impl Spec {
    /// Reads and checks the `spec` of a resource, as the API server gives it.
    pub fn read(json: &serde_json::Value) -> Result<Self, Problems> {
        let mut findings = Findings::default();
        let spec = Self::read_node(&Node::from(json), &mut findings);
        spec.filter(|_| findings.problems.0.is_empty()).ok_or(findings.problems)
    }

    pub(crate) fn read_node(node: &Node, findings: &mut Findings) -> Option<Self> {
        let spec = findings.read_spec(node)?;
        let problems = &mut findings.problems;
        check_sharding(&spec, problems);
        check_tables(&spec.tables, problems);
        check_attributes(&spec.attributes, "spec.attributes", problems);
        check_users(&spec, problems);
        problems.0.extend(spec.writedown.limits().err().unwrap_or_default().0);
        problems.0.extend(spec.end_of_day.calendar().err().unwrap_or_default().0);
        problems.0.extend(spec.queries.limits().err().unwrap_or_default().0);
        problems.0.extend(spec.roles.chained.batch_interval().err().unwrap_or_default().0);
        check_storage(&spec, problems);
        check_history(&spec, problems);
        check_servers(&spec.servers, problems);
        check_scripts(&spec, problems);
        check_programs(&spec, problems);
        check_settings(&spec, problems);
        for role in Role::ALL {
            check_role(&spec, role, problems);
        }
        Some(spec)
    }

    /// What is allowed, but may not do what its author expects.
    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings = Problems::default();
        if self.sharding.strategy == Strategy::Alphabet && self.shards > LETTERS {
            warnings.add(
                "spec.sharding.strategy",
                format!("alphabet can fill only {LETTERS} of the {} shards; the rest get only pins", self.shards),
            );
        }
        let placement = |role: Role| (&self.roles[role].node_selector, &self.roles[role].tolerations);
        for role in [Role::Idb, Role::Hdb] {
            if self.storage.access_mode == AccessMode::ReadWriteOnce && placement(role) != placement(Role::Wdb) {
                warnings.add(
                    format!("spec.roles.{role}"),
                    "shares a node with the wdb, so give both the same nodeSelector and tolerations",
                );
            }
        }
        warn_of_unknown_processes(self, &mut warnings);
        warn_of_case(&self.tables, &mut warnings);
        warnings.0
    }
}

pub(crate) fn check_unique<'a>(
    names: impl Iterator<Item = &'a String>,
    list: &str,
    field: &str,
    problems: &mut Problems,
) {
    let mut seen = HashSet::new();
    for (index, name) in names.enumerate().filter(|(_, name)| !seen.insert(*name)) {
        problems.add(format!("{list}[{index}].{field}"), format!("{name:?} is listed twice"));
    }
}

fn check_sharding(spec: &Spec, problems: &mut Problems) {
    spec.sharding.read_divert_after(problems);
    let pins = &spec.sharding.pins;
    check_unique(pins.iter().map(|pin| &pin.symbol), "spec.sharding.pins", "symbol", problems);
    for (index, pin) in pins.iter().enumerate().filter(|(_, pin)| pin.shard >= spec.shards) {
        problems.add(
            format!("spec.sharding.pins[{index}].shard"),
            format!("there is no shard {}: they are numbered from 0 to {}", pin.shard, spec.shards - 1),
        );
    }
}

fn check_tables(tables: &[Table], problems: &mut Problems) {
    check_unique(tables.iter().map(|table| &table.name), "spec.tables", "name", problems);
    for (index, table) in tables.iter().enumerate() {
        let path = format!("spec.tables[{index}]");
        if let Err(reason) = check_q_name(&table.name) {
            problems.add(format!("{path}.name"), reason);
        } else if table.name == "sym" {
            problems.add(format!("{path}.name"), "\"sym\" is taken: it names a kdb+ database's list of symbols");
        }
        check_columns(table, &format!("{path}.columns"), problems);
        check_keys(table, &path, problems);
    }
}

fn check_keys(Table { columns, keys, persist, .. }: &Table, path: &str, problems: &mut Problems) {
    for (index, key) in keys.iter().enumerate() {
        let reason = match columns.iter().find(|column| column.name == *key) {
            None => format!("there is no column {key:?}{}", suggestion(key, columns.iter().map(|it| &*it.name))),
            Some(column) if column.optional => format!("{key} is optional, and a key cannot be"),
            Some(_) if keys[..index].contains(key) => format!("{key:?} is listed twice"),
            Some(_) => continue,
        };
        problems.add(format!("{path}.keys[{index}]"), reason);
    }
    if columns.iter().all(|column| keys.contains(&column.name)) {
        problems.add(format!("{path}.keys"), "a keyed table needs a column that is not a key");
    }
    if !keys.is_empty() && !persist {
        problems.add(format!("{path}.persist"), "a reference table is always kept");
    }
}

fn check_columns(Table { columns, keys, .. }: &Table, path: &str, problems: &mut Problems) {
    check_unique(columns.iter().map(|column| &column.name), path, "name", problems);
    let fixed = if keys.is_empty() { 2 } else { 0 };
    let first_optional = columns.iter().skip(fixed).position(|column| column.optional).map(|at| at + fixed);
    for (index, column) in columns.iter().enumerate() {
        let (name, found) = (&column.name, column.r#type);
        let mut add = |field: &str, reason: String| problems.add(format!("{path}[{index}].{field}"), reason);
        match index {
            // A reference table is not partitioned, so the name is free.
            _ if !keys.is_empty() && name == "date" => {}
            _ if !keys.is_empty() => check_q_name(name).unwrap_or_else(|reason| add("name", reason)),
            0 if name != "time" => add("name", format!("the first column must be time, found {name:?}")),
            1 if name != "sym" => add("name", format!("the second column must be sym, found {name:?}")),
            0 if !matches!(found, ColumnType::Timestamp | ColumnType::Timespan) => {
                add("type", format!("time must be a timestamp or a timespan, found {found}"));
            }
            1 if found != ColumnType::Symbol => add("type", format!("sym must be a symbol, found {found}")),
            0 | 1 if column.optional => add("optional", format!("{name} cannot be optional")),
            _ => check_q_name(name).unwrap_or_else(|reason| add("name", reason)),
        }
        if !column.optional && first_optional.is_some_and(|first| first < index) {
            add("optional", format!("{name} follows an optional column, so it must be optional too"));
        }
    }
}

pub(crate) fn check_attributes(attributes: &BTreeMap<String, Values>, path: &str, problems: &mut Problems) {
    for (name, Values(values)) in attributes {
        if name.is_empty() || values.iter().chain([name]).any(|text| text.contains('\0')) {
            problems.add(format!("{path}.{name}"), "needs a name, and no NUL character, to be a q symbol");
        }
        check_not_boolean(name).unwrap_or_else(|reason| problems.add(format!("{path}.{name}"), reason));
    }
}

fn check_users(spec: &Spec, problems: &mut Problems) {
    let Some(Credentials { users, access_lists }) = &spec.credentials else { return };
    if users.is_empty() && access_lists.is_empty() {
        problems.add("spec.credentials", "is empty: list its users, or remove the field");
    }
    check_unique(users.iter().map(|user| &user.name), "spec.credentials.users", "name", problems);
    for (index, user) in users.iter().enumerate() {
        let path = format!("spec.credentials.users[{index}]");
        if let Err(reason) = check_user_name(&user.name) {
            problems.add(format!("{path}.name"), reason);
        }
        check_tables_exist(spec, &user.tables, &path, problems);
    }
    for (index, list) in access_lists.iter().enumerate() {
        check_tables_exist(spec, &list.tables, &format!("spec.credentials.accessLists[{index}]"), problems);
    }
}

fn check_tables_exist(spec: &Spec, named: &Option<Vec<String>>, path: &str, problems: &mut Problems) {
    let tables = || spec.tables.iter().map(|table| table.name.as_str());
    // Mounted history and code may have tables that the manifest does not list.
    for (index, table) in named.iter().flatten().enumerate().filter(|_| spec.history.is_empty() && spec.code.is_empty())
    {
        if !tables().any(|known| known == table) {
            let reason = format!("there is no table {table:?}{}", suggestion(table, tables()));
            problems.add(format!("{path}.tables[{index}]"), reason);
        }
    }
}

fn check_quantity(quantity: &Quantity, path: &str, problems: &mut Problems) -> Option<f64> {
    let value = quantity.value();
    if value.is_none() {
        problems.add(path, format!("{:?} is not a quantity, such as 10Gi, 500m or 2", quantity.0));
    }
    value
}

fn check_storage(spec: &Spec, problems: &mut Problems) {
    const MEBIBYTE: f64 = 1024.0 * 1024.0;
    let sizes = [
        ("spec.storage.size", Some(&spec.storage.size)),
        ("spec.storage.logSize", spec.storage.log_size.as_ref()),
        ("spec.storage.checkpointSize", Some(&spec.storage.checkpoint_size)),
    ];
    for (path, size) in sizes {
        if let Some(size) = size
            && check_quantity(size, path, problems).is_some_and(|bytes| bytes < MEBIBYTE)
        {
            problems.add(path, format!("{size} is less than 1Mi; give a unit, as in 10Gi"));
        }
    }
}

fn check_role(spec: &Spec, role: Role, problems: &mut Problems) {
    let settings = &spec.roles[role];
    let path = format!("spec.roles.{role}");
    if settings.replicas != 1 && !role.is_replicable() {
        problems.add(
            format!("{path}.replicas"),
            "must be 1: only the router, rdb, idb, hdb, gateway and chained can have replicas",
        );
    }
    if settings.service.is_some() && !role.faces_clients() {
        problems.add(
            format!("{path}.service"),
            "only the router, gateway, chained and discovery have a Service for clients",
        );
    }
    check_attributes(&settings.attributes, &format!("{path}.attributes"), problems);
    check_resources(settings.resources.as_ref(), &path, problems);
    check_memory_cap(role, settings, problems);
}

pub(crate) fn check_resources(resources: Option<&Resources>, path: &str, problems: &mut Problems) {
    let Some(resources) = resources else { return };
    for (name, limit) in &resources.limits {
        check_quantity(limit, &format!("{path}.resources.limits.{name}"), problems);
    }
    for (name, request) in &resources.requests {
        let path = format!("{path}.resources.requests.{name}");
        if let Some(requested) = check_quantity(request, &path, problems)
            && let Some(limit) = resources.limits.get(name)
            && limit.value().is_some_and(|most| most < requested)
        {
            problems.add(path, format!("{request} is more than the limit of {limit}"));
        }
    }
}

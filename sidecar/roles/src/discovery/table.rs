//! `.ts.processes`: the processes that the stack should have, and what each says of itself.

use tickstack_kdb::{Atom, Table, Value};
use tickstack_proto::ProcessStatus;
use tickstack_q::Error;
use tickstack_server::Node;
use tickstack_spec::{Process, Role, StackConfig};

use super::client::list;

struct Row<'a> {
    process: &'a Process,
    status: Option<&'a ProcessStatus>,
}

pub async fn processes_table(node: &Node) -> Result<Value, Error> {
    let (settings, listed) = (node.settings(), list(node).await);
    let row = |process| Row { process, status: listed.iter().flatten().find(|status| status.name == process.name) };
    let rows: Vec<Row> = settings.config.processes.iter().map(row).collect();

    let health = |row: &Row| health(row.process, row.status, listed.as_ref().err());
    let position = |row: &Row| row.status?.position;
    let lag = |row: &Row| {
        // The idb and hdb follow what is written down, not the log.
        let own = position(row).filter(|_| !matches!(row.process.role, Role::Idb | Role::Hdb))?;
        let writer = |it: &&Row| (it.process.role, it.process.shard) == (Role::Tickerplant, row.process.shard);
        let end = position(rows.iter().find(writer)?)?;
        // Earlier dates' counts are not known here.
        (end.date <= own.date).then(|| end.messages.saturating_sub(own.messages))
    };
    // An hdb has whole dates.
    let offset = |row: &Row| position(row).filter(|_| row.process.role != Role::Hdb).map(|at| at.messages);
    let backup_age = |row: &Row| Some(node.clock().now() - row.status?.backed_up_at?);
    let long = |count: Option<u64>| Value::long(count.map_or(i64::MIN, |count| count as i64));
    let column = |cell: &dyn Fn(&Row) -> Value| Value::from_items(rows.iter().map(cell).collect());
    let columns = [
        ("name", column(&|row| Value::symbol(&row.process.name))),
        ("role", column(&|row| Value::symbol(row.process.role.as_str()))),
        ("shard", column(&|row| Atom::Int(row.process.shard.map_or(i32::MIN, |shard| shard as i32)).into())),
        ("stage", column(&|row| Value::symbol(row.process.shard.map_or("", |shard| stage(&settings.config, shard))))),
        ("host", column(&|row| Value::symbol(&row.process.host))),
        ("port", column(&|row| Atom::Int(row.process.port.into()).into())),
        ("health", column(&|row| Value::symbol(health(row).0))),
        ("detail", column(&|row| Value::string(health(row).1))),
        ("date", column(&|row| Atom::Date(position(row).map_or(i32::MIN, |at| at.date)).into())),
        ("offset", column(&|row| long(offset(row)))),
        ("lag", column(&|row| long(lag(row)))),
        ("rows", column(&|row| long(row.status.and_then(|status| status.rows)))),
        ("memory", column(&|row| long(row.status.and_then(|status| status.resident_bytes)))),
        ("backupAge", column(&|row| Atom::Timespan(backup_age(row).unwrap_or(i64::MIN)).into())),
        ("attributes", column(&attributes)),
    ];
    Ok(Table::from_columns(columns)?.into())
}

pub fn stage(config: &StackConfig, shard: u32) -> &'static str {
    match shard {
        _ if shard < config.shard_map.shards => "active",
        _ if config.has_retired(shard) => "retired",
        _ if config.removed.contains_key(&shard) => "draining",
        _ => "changing",
    }
}

/// A word, and its detail. `unlisted` is why discovery gave no list.
pub fn health(
    process: &Process,
    status: Option<&ProcessStatus>,
    unlisted: Option<&anyhow::Error>,
) -> (&'static str, String) {
    match (status, unlisted) {
        (Some(status), _) => own_health(status),
        (None, None) => ("down", "it does not answer discovery".into()),
        (None, Some(error)) if process.role == Role::Discovery => ("down", error.root_cause().to_string()),
        (None, Some(_)) => ("unknown", "discovery is down".into()),
    }
}

/// The health of a process that answers, and its detail.
fn own_health(status: &ProcessStatus) -> (&'static str, String) {
    match (&status.waiting_for, &status.trouble) {
        (Some(need), Some(trouble)) if !need.contains(trouble) => ("waiting", format!("waiting for {need}; {trouble}")),
        (Some(need), _) => ("waiting", format!("waiting for {need}")),
        (None, Some(trouble)) => ("degraded", trouble.clone()),
        (None, None) => ("ready", status.activity.clone().unwrap_or_default()),
    }
}

fn attributes(row: &Row) -> Value {
    let advertised = || row.status.iter().flat_map(|status| &status.attributes);
    let values = Value::list(advertised().map(|(_, values)| Value::symbols(&values.values)));
    Value::dict(Value::symbols(advertised().map(|(name, _)| name)), values).expect("a value for each name")
}

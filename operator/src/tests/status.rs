use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, from_value, json};

use super::{Cluster, NOW};
use crate::apply::Applied;

/// The conditions that hold, and Ready's message.
fn judge(cluster: &Cluster, is_stale: bool) -> String {
    let conditions = cluster.status(&Applied { is_stale, ..Applied::default() }).conditions;
    assert!(conditions.iter().all(|condition| condition.observed_generation == Some(7)));
    let holding: Vec<_> = conditions.iter().filter(|one| one.status == "True").map(|one| &*one.type_).collect();
    format!("{}: {}", holding.join(" "), conditions[1].message)
}

fn after(change: impl FnOnce(&mut Cluster)) -> String {
    let mut cluster = Cluster::running(json!({"roles": {"rdb": {"replicas": 2}}}));
    change(&mut cluster);
    judge(&cluster, false)
}

fn without(name: &str) -> String {
    after(|cluster| cluster.observed.reports.retain(|report| report.name != name))
}

fn with_router(status: Value) -> String {
    after(|cluster| cluster.observed.pods.get_mut("s-router-0").unwrap().status = from_value(status).unwrap())
}

#[test]
fn ready_needs_every_process_at_the_current_revisions() {
    assert_eq!(after(|_| ()), "Available Ready: every process serves this spec");
    assert_eq!(
        after(|cluster| cluster.report("router-0").config_revision = 0),
        "Available Progressing: router-0 has yet to read the new settings"
    );
}

#[test]
fn a_pass_that_wrote_is_not_ready_on_what_it_saw_before() {
    assert_eq!(judge(&Cluster::running(json!({})), true), "Available Progressing: applying the spec");
}

#[test]
fn ready_waits_for_old_pods_to_be_replaced_and_claims_to_grow() {
    let edited = |spec| judge(Cluster::running(json!({})).edit(spec), false);
    assert_eq!(edited(json!({"image": "new"})), "Available Progressing: 8 of 8 pods are outdated: replacing discovery");
    assert_eq!(
        edited(json!({"storage": {"logSize": "1Ti"}})),
        "Available Progressing: claim s-log-0 has yet to grow to 1Ti"
    );
}

#[test]
fn available_needs_one_of_each_part_but_not_discovery_or_the_wdb() {
    for name in ["discovery", "wdb-0", "rdb-0-1"] {
        assert_eq!(without(name), format!("Available Progressing: {name} is not answering"));
    }
    for name in ["hdb-0-0", "tickerplant-0"] {
        assert_eq!(without(name), format!("Progressing: {name} is not answering"));
    }
    assert!(after(|cluster| _ = cluster.observed.services.remove("s-router")).starts_with("Ready"));
}

#[test]
fn a_claim_in_trouble_is_named_with_the_cause() {
    let unbound = |warning: Option<&str>| {
        after(|cluster| {
            cluster.claim("s-data-0").spec = from_value(json!({"storageClassName": "typo"})).unwrap();
            cluster.observed.claim_warnings.extend(warning.map(|warning| ("s-data-0".into(), warning.into())));
        })
    };
    assert_eq!(unbound(None), "Available Progressing: claim s-data-0 (storage class typo) has no volume");
    assert_eq!(unbound(Some("why")), "Available Degraded: claim s-data-0 (storage class typo) has no volume: why");
    assert_eq!(
        after(|cluster| cluster.claim("s-log-0").metadata.deletion_timestamp = Some(Time(NOW))),
        "Available Degraded: claim s-log-0 and its rows will go when its pod does"
    );
}

#[test]
fn a_refused_spec_leaves_the_stack_available() {
    assert!(after(|cluster| _ = cluster.edit(json!({"shards": 0}))).starts_with("Available Degraded: spec.shards"));
}

#[test]
fn a_paused_stack_is_ready_only_if_no_edit_waits() {
    let mut cluster = Cluster::running(json!({}));
    cluster.edit(json!({"paused": true}));
    assert_eq!(judge(&cluster, false), "Available Ready: every process serves this spec");
    assert_eq!(judge(&cluster, true), "Available: changes wait until spec.paused is removed");
}

#[test]
fn a_removed_shard_is_listed_with_what_it_waits_for() {
    let mut cluster = Cluster::running(json!({"shards": 2}));
    cluster.edit(json!({})).settle();
    assert!(judge(&cluster, false).starts_with("Available Ready:"));
    let draining = json!([{"shard": 1, "waitingFor": "the end of 2024-01-02"}]);
    assert_eq!(
        json!(cluster.status(&Applied::default()).sharding),
        json!({"phase": "Draining", "epoch": 2, "draining": draining, "retired": []})
    );
}

#[test]
fn trouble_is_quoted_and_leaves_the_stack_ready() {
    let mut cluster = Cluster::running(json!({}));
    cluster.report("router-0").trouble = Some("this".into());
    cluster.report("tickerplant-0").trouble = Some("that".into());
    cluster.observed.reports.reverse();
    assert!(judge(&cluster, false).starts_with("Available Ready Degraded:"));
    let degraded = cluster.status(&Applied::default()).conditions.remove(3);
    assert_eq!((&*degraded.reason, &*degraded.message), ("ProcessDegraded", "router-0: this; tickerplant-0: that"));
}

#[test]
fn a_crashing_pod_is_quoted() {
    let container = json!({
        "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 10s"}},
        "lastState": {"terminated": {"exitCode": 1, "message": "starting\nthe log is damaged\n"}},
    });
    assert_eq!(
        with_router(json!({"containerStatuses": [container]})),
        "Degraded: pod s-router-0: CrashLoopBackOff: the log is damaged"
    );
}

#[test]
fn being_unschedulable_is_a_fault_only_after_a_while() {
    let since = |seconds| {
        let since = NOW - SignedDuration::from_secs(seconds);
        with_router(
            json!({"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "lastTransitionTime": since}]}),
        )
    };
    assert!(since(5).starts_with("Progressing:") && since(90).starts_with("Degraded:"));
}

#[test]
fn a_condition_keeps_its_time_until_it_flips() {
    let mut cluster = Cluster::running(json!({}));
    let mut before = cluster.status(&Applied { is_stale: true, ..Applied::default() });
    before.conditions.iter_mut().for_each(|condition| condition.last_transition_time = Time(Timestamp::UNIX_EPOCH));
    cluster.stack.status = Some(before);
    let times = cluster.status(&Applied::default()).conditions.into_iter().map(|one| one.last_transition_time.0);
    assert_eq!(times.collect::<Vec<_>>(), [Timestamp::UNIX_EPOCH, NOW, NOW, Timestamp::UNIX_EPOCH]);
}

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::{BAD_IMAGE, Cluster, NOW};
use crate::observe::Observed;

fn images(cluster: &Cluster, wanted: &str) -> Vec<String> {
    let sets = cluster.observed.stateful_sets.iter();
    sets.filter(|(_, set)| json!(set)["spec"]["template"]["spec"]["containers"][0]["image"] == wanted)
        .map(|it| it.0.clone())
        .collect()
}

#[test]
fn pods_are_replaced_in_the_operators_order() {
    let spec = |image| json!({"shards": 3, "image": image, "roles": {"router": {"replicas": 2}}});
    let mut cluster = Cluster::running(spec("old"));
    cluster.edit(spec("new")).settle();
    assert_eq!(
        cluster.replaced.join(", ").replace("s-", ""),
        "discovery-0, hdb-0-0, idb-0-0, rdb-0-0, wdb-0-0, tickerplant-0-0, hdb-1-0 hdb-2-0, idb-1-0 idb-2-0, \
         rdb-1-0 rdb-2-0, wdb-1-0 wdb-2-0, tickerplant-1-0 tickerplant-2-0, gateway-0, router-1, router-0"
    );
    assert_eq!(images(&cluster, "old"), [""; 0]);
}

#[test]
fn a_bad_image_reaches_one_pod_and_one_template_and_can_be_undone() {
    let mut cluster = Cluster::running(json!({}));
    cluster.edit(json!({"image": BAD_IMAGE})).settle();
    assert_eq!(
        (&cluster.replaced, images(&cluster, BAD_IMAGE)),
        (&vec!["s-discovery-0".into()], vec!["s-discovery".into()])
    );
    cluster.edit(json!({})).settle();
    assert_eq!(cluster.replaced, ["s-discovery-0"; 2]);
    assert_eq!(cluster.plan().unwrap().replacement, Default::default());
}

#[test]
fn a_stack_that_never_came_up_is_mended_all_at_once() {
    let mut cluster = Cluster::running(json!({"image": BAD_IMAGE}));
    cluster.edit(json!({})).settle();
    assert_eq!(cluster.replaced.iter().map(|pods| pods.split(' ').count()).collect::<Vec<_>>(), [8]);
}

#[test]
fn nothing_is_replaced_during_a_merge_or_while_a_wdb_catches_up() {
    let mut cluster = Cluster::running(json!({}));
    cluster.edit(json!({"image": "new"})).pass();
    assert_eq!(cluster.plan().unwrap().replacement.pods, ["s-discovery-0"]);
    for (merging, cause) in [(true, "finish its merge"), (false, "catch up")] {
        let standing = &mut cluster.report("wdb-0").standing;
        (standing.merging, standing.catching_up) = (merging, !merging);
        let replacement = cluster.plan().unwrap().replacement;
        assert_eq!(replacement.pods, [""; 0]);
        assert_eq!(replacement.progress.unwrap(), format!("8 of 8 pods are outdated: waiting for wdb-0 to {cause}"));
    }
}

#[test]
fn only_what_a_pod_is_started_with_restarts_it() {
    let mut cluster = Cluster::running(json!({}));
    cluster.chart_image = "default:2";
    let mut spec = json!({
        "shards": 3,
        "durability": "process",
        "attributes": {"region": "eu"},
        "endOfDay": {"time": "17:00"},
        "sharding": {"strategy": "alphabet"},
        "writedown": {"interval": "1s", "maxBytes": "1Mi"},
        "storage": {"size": "1Ti", "compression": "lz4", "logRetentionDays": 0, "historyRetentionDays": 30},
        "roles": {"gateway": {"replicas": 2}},
    });
    cluster.edit(spec.clone()).settle();
    assert_eq!((cluster.replaced.len(), images(&cluster, "default:2").len()), (0, 0));
    spec["roles"]["gateway"]["resources"] = json!({"limits": {"memory": "1Gi"}});
    cluster.edit(spec).settle();
    assert_eq!(cluster.replaced, ["s-gateway-1", "s-gateway-0"]);
}

#[test]
fn hibernation_stops_routers_first_and_tickerplants_last() {
    let mut cluster = Cluster::running(json!({}));
    cluster.edit(json!({"hibernated": true}));
    let left = [(); 5].map(|()| {
        cluster.pass();
        cluster.observed.pods.keys().map(|pod| &pod[2..5]).collect::<Vec<_>>().join(" ")
    });
    assert_eq!(left, ["dis gat hdb idb rdb tic wdb", "dis hdb idb rdb tic wdb", "dis tic wdb", "dis tic", ""]);
    assert_eq!(cluster.status(&Default::default()).conditions[1].reason, "Hibernated");
    cluster.edit(json!({"image": "new"})).settle();
    assert_eq!((cluster.observed.pods.len(), images(&cluster, "new").len(), cluster.replaced.len()), (8, 8, 0));
}

#[test]
fn a_stalled_image_reaches_no_pod_that_is_evicted_and_no_statefulset_that_is_made() {
    let mishaps: [fn(&mut Observed); 3] = [
        |observed| {
            let pod = observed.pods.get_mut("s-rdb-0-0").unwrap();
            (pod.metadata.creation_timestamp, pod.metadata.deletion_timestamp) =
                (Some(Time(Timestamp::MIN)), Some(Time(NOW)));
        },
        |observed| _ = observed.pods.remove("s-rdb-0-0"),
        |observed| _ = (observed.pods.remove("s-router-0"), observed.stateful_sets.remove("s-router")),
    ];
    for mishap in mishaps {
        let mut cluster = Cluster::running(json!({}));
        cluster.edit(json!({"image": BAD_IMAGE})).settle();
        mishap(&mut cluster.observed);
        cluster.edit(json!({"image": BAD_IMAGE, "shards": 2})).settle();
        assert_eq!(images(&cluster, BAD_IMAGE), ["s-discovery"]);
    }
}

#[test]
fn a_pod_that_cannot_be_made_is_named_and_takes_the_correction_out_of_turn() {
    let mut cluster = Cluster::running(json!({"roles": {"tickerplant": {"priorityClassName": "typo"}}}));
    cluster.observed.pods.remove("s-tickerplant-0-0");
    cluster.observed.pod_refusals.insert("s-tickerplant-0".into(), "no such class".into());
    cluster.report("rdb-0-0").waiting_for = Some("the tickerplant".into());
    assert_eq!(cluster.status(&Default::default()).conditions[3].message, "no such class");
    cluster.edit(json!({})).pass();
    assert!(!json!(cluster.observed.pods["s-tickerplant-0-0"]).to_string().contains("typo"));
}

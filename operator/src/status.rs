//! Says how a stack stands, as conditions.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::{apps::v1::StatefulSet, core::v1::Pod},
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use tickstack_crds::{TickStack, TickStackStatus};
use tickstack_spec::{MAX_SHARDS, Process, Role, StackConfig, stragglers};

use crate::{names::Names, observe::Observed, plan::Fault};

/// A pod is unschedulable for a moment whenever its volume or its node is still being made.
const SCHEDULING_GRACE: SignedDuration = SignedDuration::from_secs(60);
const MAX_LISTED: usize = 8;
const MAX_ITEM_CHARS: usize = 600;

/// Joins items into a message that stays readable, and within what a condition may hold.
pub fn summarise(items: &[impl ToString]) -> String {
    let shorten = |item: String| item.chars().take(MAX_ITEM_CHARS).collect::<String>();
    let mut listed: Vec<_> = items.iter().take(MAX_LISTED).map(|item| shorten(item.to_string())).collect();
    if items.len() > MAX_LISTED {
        listed.push(format!("and {} more", items.len() - MAX_LISTED));
    }
    listed.join("; ")
}

/// `outcome` is whether the pass that made `observed` went on to write anything.
pub fn status(
    stack: &TickStack,
    observed: &Observed,
    outcome: &Result<bool, Fault>,
    now: Timestamp,
) -> TickStackStatus {
    let config = observed.config().and_then(Result::ok);
    let view = View { names: Names::of(stack), observed, config: config.as_ref() };

    let failing: Vec<_> = observed.pods.iter().filter_map(|(name, pod)| failure(name, pod, now)).collect();
    let deleted = observed.claims.iter().filter(|(_, claim)| claim.metadata.deletion_timestamp.is_some());
    let deleted: Vec<_> =
        deleted.map(|(name, _)| format!("claim {name} and its rows will go when its pod does")).collect();
    let listed = |reason, items: &[String]| (!items.is_empty()).then(|| Fault::listing(reason, items));
    let fault = outcome.clone().err().or(listed("ClaimDeleted", &deleted)).or(listed("PodFailing", &failing));
    let awaited = if outcome == &Ok(true) { vec!["applying the spec".into()] } else { view.awaited() };
    let (ready, reason, message) = match &fault {
        Some(fault) => (false, fault.reason, fault.message.clone()),
        None if awaited.is_empty() => (true, "Settled", "every process serves this spec".into()),
        None => (false, "Converging", summarise(&awaited)),
    };
    let missing = view.missing_parts();
    let available = match &missing[..] {
        [] => (true, "Serving", "rows can be published and queried".into()),
        _ => (false, "PartsMissing", summarise(&missing)),
    };
    // A process in trouble still serves this spec, so it needs a person without holding up `Ready`.
    let degraded = match fault.clone().or(listed("ProcessDegraded", &view.troubles())) {
        Some(fault) => (true, fault.reason, fault.message),
        None => (false, "NoFaults", String::new()),
    };

    let condition = |kind: &str, (holds, reason, message): (bool, &str, String)| {
        let status = if holds { "True" } else { "False" };
        let mut before = stack.status.iter().flat_map(|status| &status.conditions);
        let unchanged = before.find(|before| before.type_ == kind && before.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: stack.metadata.generation,
            last_transition_time: unchanged.map_or(Time(now), |before| before.last_transition_time.clone()),
        }
    };
    let serving = view.processes().iter().filter(|process| view.serves(process)).count();
    TickStackStatus {
        observed_generation: stack.metadata.generation,
        shards: config.as_ref().map_or(0, |config| config.shard_map.shards),
        processes: format!("{serving}/{}", view.processes().len()),
        conditions: vec![
            condition("Available", available),
            condition("Ready", (ready, reason, message.clone())),
            condition("Progressing", (!ready && fault.is_none(), reason, message)),
            condition("Degraded", degraded),
        ],
    }
}

struct View<'a> {
    names: Names,
    observed: &'a Observed,
    config: Option<&'a StackConfig>,
}

impl View<'_> {
    fn processes(&self) -> &[Process] {
        self.config.map_or(&[], |config| &config.processes)
    }

    fn pod_name(&self, process: &Process) -> String {
        self.names.pod(process.role, process.shard, process.replica)
    }

    /// A Service sends clients only to pods that the kubelet has seen to be ready.
    fn serves(&self, process: &Process) -> bool {
        let pod = self.observed.pods.get(&self.pod_name(process));
        let mut conditions = pod.into_iter().filter_map(|pod| pod.status.as_ref()?.conditions.as_ref()).flatten();
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
            && self.observed.reports.iter().any(|report| report.name == process.name && report.waiting_for.is_none())
    }

    /// In the order of the processes: reports come in any, which would rewrite the status at every pass.
    fn troubles(&self) -> Vec<String> {
        let trouble = |process: &Process| {
            let report = self.observed.reports.iter().find(|report| report.name == process.name)?;
            Some(format!("{}: {}", process.name, report.trouble.as_ref()?))
        };
        self.processes().iter().filter_map(trouble).collect()
    }

    /// Rows flow without discovery or a wdb, and with any one replica of the other roles.
    fn missing_parts(&self) -> Vec<String> {
        let Some(config) = self.config else { return vec!["nothing has started".into()] };
        let services =
            Role::ALL.into_iter().filter(|role| role.faces_clients()).map(|role| self.names.client_service(role));
        let services = services.filter(|name| !self.observed.services.contains_key(name));
        self.processes()
            .chunk_by(|a, b| (a.role, a.shard) == (b.role, b.shard))
            .filter(|replicas| replicas[0].shard < Some(config.shards))
            .filter(|replicas| !matches!(replicas[0].role, Role::Discovery | Role::Wdb))
            .filter(|replicas| !replicas.iter().any(|one| self.serves(one)))
            .map(|replicas| {
                format!("{} has no ready pod", self.names.stateful_set(replicas[0].role, replicas[0].shard))
            })
            .chain(services.map(|name| format!("Service {name} is missing")))
            .collect()
    }

    fn awaited(&self) -> Vec<String> {
        let (Some(config), Some(secrets)) = (self.config, self.observed.secrets()) else {
            return vec!["nothing has started".into()];
        };
        let behind = stragglers(config, secrets.revision, &self.observed.reports);
        let why = |process: &Process| {
            let pod = self.pod_name(process);
            if !self.observed.pods.contains_key(&pod) {
                let set = self.names.stateful_set(process.role, process.shard);
                Some(format!("pod {pod} has not been created (see the events of StatefulSet {set})"))
            } else if let Some(straggler) = behind.iter().find(|straggler| straggler.name == process.name) {
                Some(straggler.to_string())
            } else {
                (!self.serves(process)).then(|| format!("pod {pod} is not ready"))
            }
        };
        let needed =
            (0..MAX_SHARDS).filter(|&shard| config.processes.iter().any(|process| process.shard == Some(shard)));
        let unbound = needed.flat_map(|shard| self.names.claims(shard)).filter_map(|name| {
            let claim = self.observed.claims.get(&name)?.spec.as_ref().filter(|claim| claim.volume_name.is_none())?;
            let class = claim.storage_class_name.as_deref().unwrap_or("none");
            Some(format!("claim {name} (storage class {class}) has no volume"))
        });
        let awaited: Vec<_> = unbound.chain(config.processes.iter().filter_map(why)).collect();
        if !awaited.is_empty() {
            return awaited;
        }
        let rolling = self.observed.stateful_sets.iter().filter(|(_, set)| !is_rolled_out(set));
        rolling.map(|(name, _)| format!("{name} is replacing its pods")).collect()
    }
}

fn is_rolled_out(set: &StatefulSet) -> bool {
    let (Some(spec), Some(status)) = (&set.spec, &set.status) else { return false };
    status.observed_generation == set.metadata.generation
        && Some(status.replicas) == spec.replicas
        && status.updated_replicas == spec.replicas
}

/// What is wrong with a pod, if waiting will not mend it.
fn failure(name: &str, pod: &Pod, now: Timestamp) -> Option<String> {
    let status = pod.status.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none())?;
    let unschedulable = status.conditions.iter().flatten().find(|condition| {
        condition.reason.as_deref() == Some("Unschedulable")
            && condition
                .last_transition_time
                .as_ref()
                .is_some_and(|since| now.duration_since(since.0) > SCHEDULING_GRACE)
    });
    if let Some(condition) = unschedulable {
        return Some(format!("pod {name}: Unschedulable: {}", condition.message.as_deref().unwrap_or_default()));
    }
    status.container_statuses.iter().flatten().find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let reason =
            waiting.reason.as_deref().filter(|&why| !matches!(why, "ContainerCreating" | "PodInitializing"))?;
        let ended = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
        let detail = match ended.filter(|_| reason == "CrashLoopBackOff") {
            Some(ended) => ended.message.as_deref().and_then(|log| log.lines().last()).or(ended.reason.as_deref()),
            None => waiting.message.as_deref(),
        };
        Some(format!("pod {name}: {reason}: {}", detail.unwrap_or_default()))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::fixtures::{claim, running, stack};

    const NOW: Timestamp = Timestamp::constant(1000, 0);

    /// The conditions that hold, and Ready's message.
    fn judge(observed: &Observed, outcome: Result<bool, Fault>) -> (String, String) {
        let conditions = status(&stack(json!({})), observed, &outcome, NOW).conditions;
        assert!(conditions.iter().all(|condition| condition.observed_generation == Some(7)));
        let holding: Vec<_> = conditions.iter().filter(|one| one.status == "True").map(|one| &*one.type_).collect();
        (holding.join(" "), conditions[1].message.clone())
    }

    fn after(change: impl FnOnce(&mut Observed)) -> (String, String) {
        let mut observed = running(&stack(json!({"roles": {"rdb": {"replicas": 2}}})));
        change(&mut observed);
        judge(&observed, Ok(false))
    }

    fn silence(name: &'static str) -> impl FnOnce(&mut Observed) {
        move |observed| observed.reports.retain(|report| report.name != name)
    }

    fn set_router_status(status: serde_json::Value) -> impl FnOnce(&mut Observed) {
        |observed| observed.pods.get_mut("s-router-0").unwrap().status = from_value(status).unwrap()
    }

    #[test]
    fn ready_needs_every_process_at_the_current_revisions() {
        assert_eq!(after(|_| ()).0, "Available Ready");
        let (holding, message) = after(|observed| observed.reports[0].config_revision = 0);
        assert_eq!((&*holding, &*message), ("Available Progressing", "router-0 has yet to read the new settings"));
    }

    #[test]
    fn a_pass_that_wrote_is_not_ready_on_what_it_saw_before() {
        assert_eq!(judge(&running(&stack(json!({}))), Ok(true)).0, "Available Progressing");
    }

    #[test]
    fn ready_waits_for_old_pods_to_be_replaced() {
        let set = json!({"spec": {"replicas": 1, "selector": {}, "template": {}}, "status": {"replicas": 1}});
        let (_, message) =
            after(|observed| _ = observed.stateful_sets.insert("s-router".into(), from_value(set).unwrap()));
        assert_eq!(message, "s-router is replacing its pods");
    }

    #[test]
    fn available_needs_one_of_each_part_but_not_discovery_or_the_wdb() {
        assert_eq!(after(silence("discovery")).0, "Available Progressing");
        assert_eq!(after(silence("wdb-0")).0, "Available Progressing");
        assert_eq!(after(silence("hdb-0-0")).0, "Progressing");
        assert_eq!(after(silence("rdb-0-1")).0, "Available Progressing");
        assert_eq!(after(silence("tickerplant-0")), ("Progressing".into(), "tickerplant-0 is not answering".into()));
    }

    #[test]
    fn a_missing_service_and_a_claim_in_trouble_are_named() {
        assert_eq!(after(|observed| _ = observed.services.remove("s-router")).0, "Ready");
        let unbound = after(|observed| observed.claims = claim("s-log-0", "typo"));
        assert_eq!(unbound.1, "claim s-log-0 (storage class typo) has no volume");
        let unbound = after(|observed| observed.claims = claim("s-data-0", "typo"));
        assert_eq!(unbound.1, "claim s-data-0 (storage class typo) has no volume");
        let deleted = after(|observed| {
            observed.claims = claim("s-log-0", "any");
            observed.claims.values_mut().for_each(|claim| claim.metadata.deletion_timestamp = Some(Time(NOW)));
        });
        assert_eq!(
            (&*deleted.0, &*deleted.1),
            ("Available Degraded", "claim s-log-0 and its rows will go when its pod does")
        );
    }

    #[test]
    fn a_refused_spec_leaves_the_stack_available() {
        let fault = Fault { reason: "ChangeRefused", message: "why".into() };
        assert_eq!(judge(&running(&stack(json!({}))), Err(fault)), ("Available Degraded".into(), "why".into()));
    }

    #[test]
    fn trouble_is_quoted_and_leaves_the_stack_ready() {
        let stack = stack(json!({}));
        let mut observed = running(&stack);
        observed.reports[0].trouble = Some("this".into());
        observed.reports[1].trouble = Some("that".into());
        observed.reports.reverse();
        assert_eq!(judge(&observed, Ok(false)).0, "Available Ready Degraded");
        let degraded = |outcome| status(&stack, &observed, &outcome, NOW).conditions.remove(3);
        let Condition { reason, message, .. } = degraded(Ok(false));
        assert_eq!((&*reason, &*message), ("ProcessDegraded", "router-0: this; tickerplant-0: that"));
        assert_eq!(degraded(Err(Fault { reason: "ChangeRefused", message: "why".into() })).message, "why");
    }

    #[test]
    fn a_crashing_pod_is_quoted() {
        let container = json!({
            "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 10s"}},
            "lastState": {"terminated": {"exitCode": 1, "message": "starting\nthe log is damaged\n"}},
        });
        let (holding, message) = after(set_router_status(json!({"containerStatuses": [container]})));
        assert_eq!((&*holding, &*message), ("Degraded", "pod s-router-0: CrashLoopBackOff: the log is damaged"));
    }

    #[test]
    fn being_unschedulable_is_a_fault_only_after_a_while() {
        let since = |seconds| {
            let since = NOW - SignedDuration::from_secs(seconds);
            let condition = json!({"type": "PodScheduled", "reason": "Unschedulable", "lastTransitionTime": since});
            after(set_router_status(json!({"conditions": [condition]}))).0
        };
        assert_eq!([since(5), since(90)], ["Progressing", "Degraded"]);
    }

    #[test]
    fn a_condition_keeps_its_time_until_it_flips() {
        let mut stack = stack(json!({}));
        let observed = running(&stack);
        stack.status = Some(status(&stack, &observed, &Ok(true), Timestamp::UNIX_EPOCH));
        let times =
            status(&stack, &observed, &Ok(false), NOW).conditions.into_iter().map(|one| one.last_transition_time.0);
        assert_eq!(times.collect::<Vec<_>>(), [Timestamp::UNIX_EPOCH, NOW, NOW, Timestamp::UNIX_EPOCH]);
    }
}

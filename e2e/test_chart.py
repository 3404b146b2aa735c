"""The chart's monitoring objects. No Prometheus Operator runs here, so they are only rendered."""

import json
import re

import yaml

import manual
from harness import CHART, Cluster, Json, run


def render(values: str) -> dict[str, Json]:
    text = run("helm", "template", "tickstack", CHART, "--values=-", stdin=values)
    return {one["kind"]: one for one in yaml.safe_load_all(text) if one}


def test_the_manuals_values_give_the_rules_and_dashboard_as_they_are_in_their_files(cluster: Cluster) -> None:
    (values,) = manual.of_kind("yaml values")
    objects, rules = (
        render(values.text),
        yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"],
    )

    kept = [rule for rule in rules if rule["alert"] != "TickStackTableSilent"]
    assert objects["PrometheusRule"]["spec"]["groups"][0]["rules"] == kept != rules
    assert objects["ConfigMap"]["data"] == {"tickstack.json": (CHART / "files/dashboard.json").read_text()}
    assert objects["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"
    for kind in ("PrometheusRule", "PodMonitor"):
        assert objects[kind]["metadata"]["labels"]["release"] == "kube-prometheus-stack"
    cluster.kubectl(
        "create",
        "--dry-run=server",
        "--filename=-",
        stdin=json.dumps(objects["ConfigMap"] | {"metadata": {"name": "dashboard"}}),
    )


def test_the_pod_monitor_reads_the_labels_that_the_operator_gives_pods() -> None:
    (endpoint,) = render("monitoring: {podMonitor: true}")["PodMonitor"]["spec"]["podMetricsEndpoints"]
    sources = {rule["targetLabel"]: rule["sourceLabels"] for rule in endpoint["relabelings"]}
    for name in ("stack", "role", "shard"):
        assert sources[name] == ["__meta_kubernetes_pod_label_" + re.sub(r"\W", "_", f"tickstack.io/{name}")]


def test_by_default_it_needs_no_other_operators_kinds() -> None:
    assert not render("{}").keys() & {"PodMonitor", "PrometheusRule", "ConfigMap"}

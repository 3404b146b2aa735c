"""Shards, images and the operator change, and pods die, while a feed, a subscriber and a loop of queries run."""

import os
import secrets
import shutil
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import pytest

from harness import CHART, OPERATOR, UNHURRIED, Cluster, CommandError, Stack, eventually, manifest, run
from nemesis import ROLES, Nemesis
from traffic import Traffic

NEXT_IMAGE = "localhost/tickstack:next"


@pytest.fixture(scope="module")
def stack(cluster: Cluster) -> Iterator[Stack]:
    if not cluster.private:
        pytest.skip("only the private cluster's Services can be reached from here")
    run("ctr", "--namespace=k8s.io", "images", "tag", "--force", "localhost/tickstack:dev", NEXT_IMAGE)
    stack = Stack(cluster, "live")
    cluster.apply(manifest(stack.name, **{**UNHURRIED, "shards": 2, "writedown": {"interval": "3s"}}))
    stack.wait_until_ready()
    stack.wait_until_reachable()
    yield stack
    stack.delete()


@pytest.fixture(scope="module")
def traffic(stack: Stack) -> Traffic:
    return Traffic(stack)


def close_the_date(traffic: Traffic) -> None:
    router = f"{traffic.stack.host('router')}:5010:admin:{traffic.password}"
    date = run(os.environ["TICKSTACK_BIN"], "query", "--to", router, ".u.d").strip()
    run(os.environ["TICKSTACK_BIN"], "end-of-day", "--to", router, date)


def leader(cluster: Cluster) -> str:
    return str(cluster.get("lease", "tickstack-operator")["spec"].get("holderIdentity"))


def test_shards_go_from_2_to_4_to_1_to_3_with_a_roll_between(stack: Stack, traffic: Traffic) -> None:
    before = stack.containers()

    def scale(count: int) -> None:
        stack.scale(count)
        stack.wait_until_ready()
        # Ready means that the edit is in effect: the last shard takes rows, and the one after it none.
        logged = [stack.logged(shard) for shard in range(min(count + 1, 4) if count == 1 else count)]
        traffic.wait_for_progress()
        assert [stack.logged(shard) > was for shard, was in enumerate(logged)] == [
            s < count for s in range(len(logged))
        ]

    with traffic.running():
        scale(4)
        scale(1)
        sharding = stack.status()["sharding"]
        assert (sharding["phase"], [each["shard"] for each in sharding["draining"]]) == ("Draining", [1, 2, 3])
        assert sharding["draining"][0]["waitingFor"].startswith("the end of")

        close_the_date(traffic)
        retired = {f"live-{role}-{shard}-0" for role in ("wdb", "hdb") for shard in (1, 2, 3)}
        eventually(lambda: set(stack.objects("pods")) - set(before) <= retired, "the removed shards retire")
        stack.wait_until_ready()
        assert {name for name in stack.objects("pods") if name.endswith(("-1-0", "-2-0", "-3-0"))} == retired
        traffic.wait_for_progress()

        # A second edit during the first, and a new operator in the middle of both.
        stack.scale(2)
        eventually(lambda: "live-tickerplant-1-0" in stack.objects("pods"), "shard 1 starts again")
        stack.cluster.kubectl("delete", "pod", OPERATOR, "--wait=false")
        scale(3)
    sharding = stack.status()["sharding"]
    assert (sharding["phase"], sharding["draining"], [each["shard"] for each in sharding["retired"]]) == (
        "Stable",
        [],
        [3],
    )
    assert traffic.ended_dates == 1
    assert "shard 3 has retired" in " ".join(stack.events("Resharding"))
    kept = ("live-router-0", "live-gateway-0", "live-tickerplant-0-0")
    assert [stack.containers()[name] for name in kept] == [before[name] for name in kept]


def test_the_operator_is_upgraded_with_its_crd_and_fails_over(stack: Stack, traffic: Traffic, tmp_path: Path) -> None:
    cluster, before = stack.cluster, stack.containers()
    newer = shutil.copytree(CHART, tmp_path / "chart")
    definition = newer / "files/tickstack.yaml"
    definition.write_text(definition.read_text().replace("A sharded kdb+ tick system.", "A newer release."))
    with traffic.running():
        cluster.helm("upgrade", "tickstack", newer, "--wait", "--set=image.tag=next,replicas=2")
        assert "A newer release." in cluster.kubectl("get", "crd/tickstacks.tickstack.io", "--output=yaml")

        def operators() -> dict[str, str]:
            return {
                pod["metadata"]["name"]: pod["status"].get("podIP") for pod in cluster.get("pods", OPERATOR)["items"]
            }

        eventually(lambda: len(operators()) == 2 and leader(cluster) in operators(), "a new operator leads")
        first = leader(cluster)
        cluster.kubectl("delete", "pod", first)
        stack.patch(attributes={"release": "next"})
        stack.wait_until_ready()
        assert leader(cluster) != first
        pages = {name: cluster.fetch(f"http://{ip}:8080/metrics") for name, ip in operators().items() if ip}
    assert [name for name, page in pages.items() if "tickstack_operator_leader 1" in page.splitlines()] == [
        leader(cluster)
    ]
    assert f'condition="Available",namespace="{cluster.namespace}",stack="live"}} 1' in pages[leader(cluster)]
    assert (stack.containers(), stack.status()["image"]) == (before, "localhost/tickstack:dev")


def test_a_bad_image_stops_at_the_first_pod_and_is_undone(stack: Stack, traffic: Traffic) -> None:
    before = stack.containers()
    with traffic.running():
        stack.patch(image="localhost/no-such-image:0")
        assert "no-such-image" in stack.wait_for_fault("PodFailing")
        # One that is evicted meanwhile comes back as it was.
        stack.delete_pods("rdb-1-0")
        traffic.wait_for_progress()
        assert stack.condition("Degraded")["message"].count("pod live-") == 1
        stack.patch(image="localhost/tickstack:dev")
        stack.wait_until_ready()
    changed = {name for name, container in stack.containers().items() if container != before[name]}
    assert changed == {"live-discovery-0", "live-rdb-1-0"}


def test_a_new_image_goes_out_in_order(stack: Stack, traffic: Traffic) -> None:
    earlier = len(stack.events("Replaced"))
    with traffic.running(may_reconnect=True):
        stack.patch(image=NEXT_IMAGE)
        stack.wait_until_ready()
        assert {pod["spec"]["containers"][0]["image"] for pod in stack.objects("pods").values()} == {NEXT_IMAGE}
    assert traffic.lost_connections == {"feed": 1, "subscriber": 1, "queries": 1}
    order = [pod.removeprefix("Pod live-") for note in stack.events("Replaced")[earlier:] for pod in note.split("; ")]
    # Pods that go side by side may do so in any order.
    turns = groupby(order, key=lambda pod: (pod.split("-")[0], pod.endswith("-0-0")))
    assert [" ".join(sorted(pods)) for _, pods in turns] == [
        *("discovery-0", "hdb-0-0", "idb-0-0", "rdb-0-0", "wdb-0-0", "tickerplant-0-0"),
        *("hdb-1-0 hdb-2-0 hdb-3-0", "idb-1-0 idb-2-0", "rdb-1-0 rdb-2-0", "wdb-1-0 wdb-2-0 wdb-3-0"),
        *("tickerplant-1-0 tickerplant-2-0", "gateway-0", "router-0"),
    ]


def test_all_goes_on_without_the_operator_discovery_or_the_api_server(stack: Stack, traffic: Traffic) -> None:
    cluster, dates = stack.cluster, traffic.ended_dates
    # These tests run in the private cluster's own process namespace, so this can only be its server.
    api_server = int(run("pgrep", "--exact", "kube-apiserver"))
    with traffic.running():
        cluster.helm("uninstall", "tickstack", "--wait")
        try:
            cluster.kubectl("scale", "statefulset/live-discovery", "--replicas=0")
            eventually(lambda: not cluster.get("pods", OPERATOR)["items"], "the operator is gone")
            eventually(lambda: "live-discovery-0" not in stack.objects("pods"), "discovery is gone")
            os.kill(api_server, signal.SIGSTOP)
            traffic.wait_for_progress()
            close_the_date(traffic)
            traffic.wait_for_progress()
        finally:
            os.kill(api_server, signal.SIGCONT)
            # From here on it has only a Role in each of two namespaces.
            cluster.helm(
                "install", "tickstack", CHART, "--wait", f"--set=watchNamespaces={{default,{cluster.namespace}}}"
            )
        eventually(lambda: "StatefulSet live-discovery" in stack.events("Repaired"), "discovery is brought back")
        stack.wait_until_ready()
    assert traffic.ended_dates == dates + 1
    assert not cluster.get("clusterrolebindings", OPERATOR)["items"]


def test_pods_are_killed_and_frozen_at_random(
    stack: Stack, traffic: Traffic, capsys: pytest.CaptureFixture[str]
) -> None:
    kills = int(os.environ.get("TICKSTACK_POD_KILLS", len(ROLES)))
    seed = int(os.environ.get("TICKSTACK_KILL_SEED", secrets.randbelow(1_000_000)))
    print(f"TICKSTACK_KILL_SEED={seed} takes the same steps")
    nemesis, batches, answers = Nemesis(stack, seed), traffic.acknowledged, traffic.answers

    def has_rolled() -> bool:
        with suppress(CommandError):
            close_the_date(traffic)
            return True
        return False

    with traffic.running(amid_faults=True), ThreadPoolExecutor(1) as pool:
        while nemesis.kills.total() < kills:
            roll = pool.submit(eventually, has_rolled, "a date is closed")
            nemesis.strike()
            roll.result()
            traffic.wait_for_progress()
        # Only an operator that is back at work can report on this edit.
        stack.patch(attributes={"release": "survived"})
        stack.wait_until_ready()
    with capsys.disabled():
        print(f"\nseed {seed}: kills {dict(nemesis.kills)}, freezes {dict(nemesis.freezes)}")
        print(f"{traffic.acknowledged - batches} batches, {traffic.answers - answers} answers, {traffic.errors} errors")

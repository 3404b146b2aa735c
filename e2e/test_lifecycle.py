"""One stack without credentials, changed while it holds rows. Each test adds rows, and expects all of them back."""

import os
from collections.abc import Iterator
from contextlib import closing

import pytest
from aiokdb import KObj, TypeEnum, kk, ks
from aiokdb.extras import ktni, ktns

from harness import UNHURRIED, Cluster, Stack, eventually, manifest, run
from kdb_client import Columns, Connection, LoginRefusedError, columns


class Ticks:
    """Publishes numbered rows, and remembers them."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.sent: Columns = {"time": [], "sym": [], "n": []}
        self.closed_rows = 0

    def publish(self, router: Connection) -> Columns:
        numbers = list(range(len(self.sent["n"]), len(self.sent["n"]) + 1000))
        symbols = [f"S{number % 37}" for number in numbers]
        batch: KObj = kk(ktni(TypeEnum.KP, *numbers), ktns(*symbols), ktni(TypeEnum.KJ, *numbers))
        router.call(kk(ks(".u.upd"), ks("tick"), batch))
        rows: Columns = {"time": numbers, "sym": symbols, "n": numbers}
        self.sent = {name: self.sent[name] + rows[name] for name in rows}
        return rows

    def close_date(self, date: str) -> None:
        with self.stack.cluster.forward(f"{self.stack.name}-router", 5010) as port:
            router = f"127.0.0.1:{port}:admin:{self.stack.admin_password()}"
            run(os.environ["TICKSTACK_BIN"], "end-of-day", "--to", router, date)
        # A closed date reads in order of symbol, then of arrival.
        start, self.closed_rows = self.closed_rows, len(self.sent["n"])
        order = [*range(start), *sorted(range(start, self.closed_rows), key=lambda row: self.sent["sym"][row])]
        self.sent = {name: [values[row] for row in order] for name, values in self.sent.items()}

    def publish_and_check(self) -> None:
        with self.stack.connect("router") as router:
            self.publish(router)
        self.check()

    def check(self) -> None:
        with self.stack.connect("gateway") as gateway:
            assert columns(gateway.call("select time, sym, n from tick")) == self.sent


@pytest.fixture(scope="module")
def stack(cluster: Cluster) -> Iterator[Stack]:
    # As long as a name can be.
    stack = Stack(cluster, "lifecycle".ljust(37, "x"))
    cluster.apply(manifest(stack.name, **UNHURRIED))
    stack.wait_until_ready()
    yield stack
    stack.delete()


@pytest.fixture(scope="module")
def ticks(stack: Stack) -> Ticks:
    ticks = Ticks(stack)
    ticks.publish_and_check()
    return ticks


def shards(stack: Stack) -> int:
    return int(stack.status()["shards"])


def logs_in(stack: Stack, password: str) -> bool:
    try:
        with stack.connect("gateway", "admin", password):
            return True
    except LoginRefusedError:
        return False


def test_the_admin_password_is_generated_and_can_be_changed(stack: Stack, ticks: Ticks) -> None:
    generated, before = stack.admin_password(), stack.containers()
    assert len(generated) >= 32
    assert [logs_in(stack, generated), logs_in(stack, "")] == [True, False]

    stack.cluster.set_password(f"{stack.name}-admin", "chosen")
    eventually(lambda: logs_in(stack, "chosen"), "the new password works")
    stack.wait_until_ready()
    assert not logs_in(stack, generated)
    ticks.publish_and_check()
    assert stack.containers() == before


def test_a_client_on_the_pod_network_subscribes_and_gets_compressed_answers(stack: Stack, ticks: Ticks) -> None:
    if not stack.cluster.private:
        pytest.skip("only the private cluster's Services can be reached from here")

    def connect(role: str) -> closing[Connection]:
        return closing(stack.connect_directly(role, "admin", stack.admin_password()))

    with connect("router") as feed, connect("router") as subscriber, connect("gateway") as gateway:
        subscriber.call(kk(ks(".u.sub"), ks("tick"), ks("S5")))
        rows = ticks.publish(feed)
        wanted = [number for number, symbol in zip(rows["n"], rows["sym"], strict=True) if symbol == "S5"]
        assert columns(subscriber.receive().kK()[2])["n"] == wanted
        assert columns(gateway.call("select time, sym, n from tick")) == ticks.sent
        assert gateway.last_was_compressed


def test_scaling_up_adds_pods_and_keeps_the_rows(stack: Stack, ticks: Ticks) -> None:
    before, added = stack.containers(), shards(stack)
    stack.scale(added + 1)
    stack.wait_until_ready()
    after = stack.containers()
    assert shards(stack) == added + 1
    roles = ("tickerplant", "rdb", "wdb", "idb", "hdb")
    assert after.keys() - before.keys() == {f"{stack.name}-{role}-{added}-0" for role in roles}
    assert before.items() <= after.items()

    ticks.publish_and_check()
    assert stack.logged(added) > 0


def test_a_refused_edit_holds_up_no_repair_and_the_stack_serves_on(stack: Stack, ticks: Ticks) -> None:
    tables = stack.cluster.get("tickstack", stack.name)["spec"]["tables"]
    stack.patch(tables=[{**tables[0], "name": "renamed"}])
    assert "table tick cannot be removed or renamed" in stack.wait_for_fault("ChangeRefused")
    assert (stack.condition("Ready")["status"], stack.condition("Available")["status"]) == ("False", "True")
    stack.cluster.kubectl("delete", "service", f"{stack.name}-router")
    eventually(lambda: f"{stack.name}-router" in stack.objects("services"), "the Service is back")
    ticks.publish_and_check()
    stack.patch(tables=tables)
    stack.wait_until_ready()


def test_a_raise_that_never_came_up_can_be_taken_back(stack: Stack, ticks: Ticks) -> None:
    count, before = shards(stack), stack.objects("statefulsets,services").keys()
    stack.patch(shards=count + 1, storage={"storageClassName": "no-such-class"})
    assert 'storageclass.storage.k8s.io "no-such-class" not found' in stack.wait_for_fault("ClaimUnbound")
    ticks.publish_and_check()
    stack.patch(shards=count, storage={"storageClassName": None})
    stack.wait_until_ready()
    assert stack.objects("statefulsets,services").keys() == before
    stack.cluster.kubectl("delete", "pvc", f"{stack.name}-log-{count}", f"{stack.name}-data-{count}")
    ticks.publish_and_check()


def test_answers_stay_the_same_through_a_flush_and_a_roll(stack: Stack, ticks: Ticks) -> None:
    before, count = stack.containers(), len(ticks.sent["n"])
    with stack.connect("gateway") as gateway:

        def held() -> list[int]:
            rows = "exec sum rows from .ts.processes where role=`"
            return [gateway.call(rows + role).aJ() for role in ("rdb", "idb")]

        eventually(lambda: held() == [count, 0], "the rdbs hold every row")
        stack.patch(writedown={"interval": "1s"})
        eventually(lambda: held() == [0, count], "the idbs hold every row")
        ticks.publish_and_check()

        closed = gateway.call("string .u.d").aS()
        ticks.close_date(closed)
        ticks.check()
        ticks.publish_and_check()
        assert gateway.call('" " sv string date').aS().split() == [closed, gateway.call("string .u.d").aS()]
        assert gateway.call(f"count select from tick where date={closed}").aJ() == ticks.closed_rows

    with stack.connect("gateway", port=5013) as today:
        found = today.call("select from tick")
        assert list(found.kS()) == ["time", "sym", "n"]
        assert columns(found)["n"] == ticks.sent["n"][ticks.closed_rows :]
    stack.wait_until_ready()
    assert stack.containers() == before


def test_a_torq_process_reaches_what_discovery_lists(stack: Stack, ticks: Ticks) -> None:
    if not stack.cluster.private:
        pytest.skip("only the private cluster's pods can be reached from here")
    stack.patch(roles={"chained": {}})
    stack.wait_until_ready()

    def dial(proctype: str) -> closing[Connection]:
        with stack.connect("discovery") as discovery:
            _, host, port = discovery.call(f"first exec hpup from getservices[`{proctype};0b]").aS().split(":")
        # A pod's search path adds this.
        return closing(Connection(f"{host}.cluster.local", int(port), "admin", stack.admin_password()))

    with dial("chainedtp") as chained, dial("tickerplant") as router, dial("rdb") as rdb, dial("hdb") as hdb:
        chained.call(".u.sub[`tick;`S0]")
        rows = ticks.publish(router)
        wanted = [number for number, sym in zip(rows["n"], rows["sym"], strict=True) if sym == "S0"]
        assert columns(chained.receive().kK()[2])["n"] == wanted
        assert (
            columns(hdb.call("select from tick"))["n"] + columns(rdb.call("select from tick"))["n"] == ticks.sent["n"]
        )
    stack.patch(roles={"chained": None})
    stack.wait_until_ready()
    eventually(lambda: not [name for name in stack.objects("pods,services") if "chained" in name], "the role has gone")


def test_rows_survive_deleting_the_pods_of_a_shard(stack: Stack, ticks: Ticks) -> None:
    stack.delete_pods("tickerplant-0-0", "rdb-0-0", "wdb-0-0", "hdb-0-0")
    ticks.publish_and_check()
    stack.wait_until_ready()


def test_edited_and_deleted_objects_are_mended_with_no_restart(stack: Stack, ticks: Ticks) -> None:
    def specs() -> dict[tuple[str, str], object]:
        kinds = ("services", "statefulsets", "networkpolicies")
        return {(kind, name): each["spec"] for kind in kinds for name, each in stack.objects(kind).items()}

    cluster, before, wanted = stack.cluster, stack.containers(), specs()
    cluster.kubectl("patch", "service", f"{stack.name}-gateway", "--patch", '{"spec": {"selector": {"a": "b"}}}')
    cluster.kubectl("set", "image", f"statefulset/{stack.name}-router", "router=localhost/other:1")
    cluster.kubectl("set", "env", f"statefulset/{stack.name}-rdb-0", "EXTRA=1")
    cluster.kubectl("delete", "networkpolicy", f"{stack.name}-tickerplant")
    eventually(lambda: specs() == wanted, "the objects are mended")
    stack.wait_until_ready()
    ticks.publish_and_check()
    assert stack.containers() == before
    assert f"Service {stack.name}-gateway" in " ".join(stack.events("Repaired"))


def test_a_pod_that_cannot_be_made_is_named_and_the_edit_undone(stack: Stack, ticks: Ticks) -> None:
    stack.patch(roles={"tickerplant": {"priorityClassName": "no-such-class"}})
    assert "no PriorityClass with name no-such-class" in stack.wait_for_fault("PodFailing")
    stack.patch(roles=None)
    stack.wait_until_ready()
    ticks.publish_and_check()


def test_claims_are_asked_to_grow(stack: Stack) -> None:
    if not stack.cluster.private:
        pytest.skip("it edits the storage class")
    stack.patch(storage={"size": "2Ti"})
    assert "support resize" in stack.wait_for_fault("ApplyFailed")
    stack.cluster.kubectl("patch", "storageclass/local", "--patch", '{"allowVolumeExpansion": true}')
    eventually(lambda: "has yet to grow to 2Ti" in stack.condition("Progressing")["message"], "the claims have asked")
    # Nothing here grows a volume.
    stack.patch(storage={"size": "1Gi"})
    stack.wait_until_ready()
    claims = stack.objects("persistentvolumeclaims").values()
    assert {claim["spec"]["resources"]["requests"]["storage"] for claim in claims} == {"2Ti"}


def test_a_paused_stack_takes_no_edit_and_a_hibernated_one_keeps_its_rows(stack: Stack, ticks: Ticks) -> None:
    before = stack.containers()
    stack.patch(paused=True)
    stack.wait_until_ready()
    stack.patch(hibernated=True)
    eventually(lambda: stack.condition("Ready").get("reason") == "Paused", "the edit is seen")
    ticks.publish_and_check()
    assert (stack.condition("Ready")["status"], stack.containers()) == ("False", before)

    stack.patch(paused=False)
    eventually(lambda: stack.condition("Ready").get("reason") == "Hibernated", "the stack hibernates")
    assert stack.objects("pods") == {}
    stack.patch(hibernated=False)
    stack.wait_until_ready()
    ticks.publish_and_check()


def test_replicas_come_and_go(stack: Stack, ticks: Ticks) -> None:
    before = stack.containers()
    stack.patch(roles={role: {"replicas": 2} for role in ("router", "rdb", "idb", "hdb", "gateway")})
    stack.wait_until_ready()
    assert len(stack.containers()) == len(before) + 2 + 3 * shards(stack)
    ticks.publish_and_check()

    def evictable() -> dict[str, int]:
        return {name: budget["status"]["disruptionsAllowed"] for name, budget in stack.objects("pdb").items()}

    budgeted = ["router", "gateway", *(f"rdb-{shard}" for shard in range(shards(stack)))]
    eventually(lambda: evictable() == {f"{stack.name}-{name}": 1 for name in budgeted}, "one of each may be evicted")
    stack.patch(roles=None)
    stack.wait_until_ready()
    assert (stack.containers(), evictable()) == (before, {})
    ticks.publish_and_check()


def test_a_deleted_stack_comes_back_with_its_rows_and_still_guards_them(stack: Stack, ticks: Ticks) -> None:
    count = shards(stack)
    stack.delete()
    assert len(stack.objects("persistentvolumeclaims")) == 2 * count

    price = {"name": "price", "type": "float"}
    stack.cluster.apply(manifest(stack.name, price, shards=count, **UNHURRIED))
    assert "tick.price is new" in stack.wait_for_fault("ChangeRefused")
    stack.cluster.kubectl("delete", "configmap", f"{stack.name}-tickstack-config")
    eventually(
        lambda: "holds a table tick" in stack.condition("Degraded")["message"], "the claims speak for themselves"
    )
    stack.cluster.apply(manifest(stack.name, {**price, "optional": True}, shards=count, **UNHURRIED))
    stack.wait_until_ready()
    assert f"{stack.name}-log-0" in stack.events("Adopted")[-1]
    ticks.publish_and_check()


def test_a_lost_volume_stops_its_shard_until_the_loss_is_accepted(stack: Stack, ticks: Ticks) -> None:
    stack.cluster.kubectl("delete", "pvc", f"{stack.name}-log-0", "--wait=false")
    stack.wait_for_fault("ClaimDeleted")
    stack.delete_pods("tickerplant-0-0")
    assert "this shard had logs" in stack.wait_for_fault("PodFailing")

    stack.cluster.kubectl("delete", "configmap", f"{stack.name}-tickstack-config")
    stack.wait_until_ready()
    # The wdb had read every row, and writes them down when it finds the log changed.
    assert "the logs no longer hold" in stack.wait_for_fault("ProcessDegraded")
    ticks.publish_and_check()

"""Users' own logic in pods: a program in a second container, a pipeline, and code from a ConfigMap.

The program is examples/rdb.py. It shares no code with the stack, and does what r.q does.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

import pytest
from aiokdb import KException, KObj, TypeEnum, cv, kk, ks
from aiokdb.extras import ktni, ktns

from harness import PATIENCE_SECONDS, REPOSITORY, UNHURRIED, Cluster, Json, Stack, eventually, manifest, run
from kdb_client import Connection, LoginRefusedError, columns

POD = "own-companion-py-0"
COMPANION_PORT = 15011
PIPELINE = ".qsp.run .qsp.read.fromStream[`tick] .qsp.map[{update n:neg n from x}] .qsp.write.toStream[`negated]"
# Logs what the container can see, and then runs the program as it is. With no handler, a container's first
# process would ignore SIGTERM.
START = """
import glob, os, runpy, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
print(open(os.environ["QLIC"] + "/kc.lic").read())
columns = glob.glob(os.environ["TICKSTACK_HISTORY"] + "/shard-0/hdb/2*/tick/n")
print("readable", [os.access(it, os.R_OK) for it in columns], "writable", [os.access(it, os.W_OK) for it in columns])
print("files", os.path.exists("/etc/tickstack"), flush=True)
runpy.run_path("/app/rdb.py", run_name="__main__")
"""
PROGRAM: Json = {
    "name": "py",
    "type": "pyrdb",
    "image": "localhost/python:dev",
    "command": ["python3", "/app/start.py"],
    "port": 5011,
    "volumes": [{"mountPath": "/app", "configMap": {"name": "program"}}],
    "licence": {"secretName": "licence"},
    "history": {},
}


def set_config_map(cluster: Cluster, name: str, data: dict[str, str]) -> None:
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})


class Clients:
    """Calls the stack, and remembers the `n` of each row of the open date."""

    def __init__(self, stack: Stack) -> None:
        self.stack, self.password = stack, stack.admin_password()
        self.sent: list[int] = []

    def connect(self, service: str, port: int | None = None) -> closing[Connection]:
        return closing(self.stack.connect_directly(service, "admin", self.password, port))

    def publish(self) -> None:
        numbers = list(range(len(self.sent), len(self.sent) + 100))
        batch = kk(ktni(TypeEnum.KP, *numbers), ktns(*(f"S{n % 7}" for n in numbers)), ktni(TypeEnum.KJ, *numbers))
        with self.connect("router") as router:
            router.call(kk(ks(".u.upd"), ks("tick"), batch))
        self.sent += numbers

    def ask(self, request: str | KObj) -> KObj:
        with self.connect("gateway") as gateway:
            return gateway.call(request)

    def ask_program(self, text: str) -> KObj:
        """The gateway razes the answers of the types that it asks, so an atom comes back as a list of one."""
        return self.ask(kk(ks(".gw.syncexec"), cv(text), ks("pyrdb")))

    def expect(self, read: Callable[[], object], expected: object) -> None:
        """The stack may refuse or fail a call meanwhile."""
        seen: object = None

        def holds() -> bool:
            nonlocal seen
            try:
                seen = read()
            except (KException, LoginRefusedError, OSError) as error:
                seen = error
            return seen == expected

        with suppress(TimeoutError):
            eventually(holds, "the answer is as expected")
        assert seen == expected

    def expect_every_row_in_the_program(self) -> None:
        self.expect(lambda: columns(self.ask_program("tick"))["n"], self.sent)

    def expect_every_row_through_the_pipeline(self) -> None:
        self.expect(lambda: list(self.ask("exec neg n from negated where date=.u.d").kJ()), self.sent)


@pytest.fixture(scope="module")
def stack(cluster: Cluster) -> Iterator[Stack]:
    if not cluster.private:
        pytest.skip("only the private cluster has the program's image")
    set_config_map(cluster, "program", {"start.py": START, "rdb.py": (REPOSITORY / "examples/rdb.py").read_text()})
    set_config_map(cluster, "site", {"gateway.q": "answer:{[] .site.base+1}"})
    cluster.set_secret("licence", {"kc.lic": "not a real one"})
    own = manifest(
        "own",
        code=[{"name": "site", "roles": ["gateway"], "configMapRef": {"name": "site"}}],
        settings={".site.base": 40},
        pipelines=[{"name": "negate", "source": PIPELINE}],
        processes=[PROGRAM],
        **UNHURRIED,
    )
    own["spec"]["tables"].append(own["spec"]["tables"][0] | {"name": "negated"})
    cluster.apply(own)
    stack = Stack(cluster, "own")
    stack.wait_until_ready()
    stack.wait_until_reachable()
    yield stack
    stack.delete()


@pytest.fixture(scope="module")
def clients(stack: Stack) -> Clients:
    return Clients(stack)


def test_the_program_subscribes_and_answers_through_the_gateway(clients: Clients) -> None:
    clients.publish()
    clients.expect_every_row_in_the_program()
    clients.expect_every_row_through_the_pipeline()
    assert list(clients.ask_program("replayed").kJ()) == [0]


def test_the_program_replays_by_path_after_its_container_restarts(stack: Stack, clients: Clients) -> None:
    def restarts() -> list[int]:
        status = stack.cluster.get("pod", POD)["status"]
        return [one["restartCount"] for one in status["initContainerStatuses"] + status["containerStatuses"]]

    companion, program = restarts()
    # Not through the gateway, which would send it again.
    with suppress(KException, OSError), clients.connect("companion-py-pods", COMPANION_PORT) as direct:
        direct.call("exit 1")
    clients.publish()
    clients.expect(lambda: clients.ask_program("replayed").kJ()[0] > 0, True)
    clients.publish()
    clients.expect_every_row_in_the_program()
    clients.expect(lambda: restarts()[1] > program, True)
    assert restarts()[0] == companion


def test_the_program_gets_end_of_day(stack: Stack, clients: Clients) -> None:
    clients.expect_every_row_through_the_pipeline()
    date, days = clients.ask("string .u.d").aS(), clients.ask("`int$.u.d").aI()
    run(
        os.environ["TICKSTACK_BIN"], "end-of-day", "--to", f"{stack.host('router')}:5010:admin:{clients.password}", date
    )
    clients.expect(lambda: list(clients.ask_program("ended").kI()), [days])
    clients.sent = []
    clients.publish()
    clients.expect_every_row_in_the_program()


def test_new_pods_lose_and_repeat_no_row(stack: Stack, clients: Clients) -> None:
    stack.delete_pods("companion-py-0", "pipeline-negate-0")
    clients.publish()
    assert stack.condition("Available")["status"] == "True"
    clients.expect_every_row_in_the_program()
    clients.expect_every_row_through_the_pipeline()
    assert clients.ask_program("replayed").kJ()[0] > 0


def test_the_program_has_its_licence_and_the_history_to_read_but_not_the_stacks_files(stack: Stack) -> None:
    # A new pod can answer before the kubelet reports it started, and until then it has no log.
    stack.cluster.kubectl("wait", "--for=condition=Ready", f"pod/{POD}", f"--timeout={PATIENCE_SECONDS}s")
    printed = stack.cluster.kubectl("logs", POD, "--container=program")
    assert printed.splitlines()[:3] == ["not a real one", "readable [True] writable [False]", "files False"]


def test_code_follows_its_config_map_and_outlasts_it(stack: Stack, clients: Clients) -> None:
    assert clients.ask("answer[]").aJ() == 41
    set_config_map(stack.cluster, "site", {"gateway.q": "answer:{[] .site.base+2}"})
    clients.expect(lambda: clients.ask("answer[]").aJ(), 42)

    set_config_map(stack.cluster, "site", {"gateway.q": "answer:{[] .site.base+3"})
    assert "gateway-0" in stack.wait_for_fault("ProcessDegraded")
    assert clients.ask("answer[]").aJ() == 42
    stack.cluster.kubectl("delete", "configmap", "site")
    assert 'there is no ConfigMap "site"' in stack.wait_for_fault("CodeMissing")
    assert clients.ask("answer[]").aJ() == 42


def test_removing_the_entries_removes_their_objects_but_for_the_checkpoint(stack: Stack) -> None:
    stack.patch(code=None, pipelines=None, processes=None)
    stack.wait_until_ready()
    names = stack.objects("pods,statefulsets,services,networkpolicies")
    assert not [name for name in names if "pipeline" in name or "companion" in name]
    assert "own-checkpoint-negate" in stack.objects("persistentvolumeclaims")

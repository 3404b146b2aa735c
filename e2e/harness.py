"""Drives a cluster as a user would: with kubectl and helm, and always in a named context."""

import base64
import json
import os
import re
import socket
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from kdb_client import Connection

REPOSITORY = Path(__file__).parent.parent
KDB_FILES = Path(os.environ.get("TICKSTACK_SHARED", REPOSITORY.parent / "shared")) / "kdb-files"
CHART = REPOSITORY / "charts/tickstack-operator"
# As the manual gives it.
INSTALL = "helm install tickstack charts/tickstack-operator --namespace tickstack --create-namespace"
PORTS = {"router": 5010, "tickerplant": 5010, "gateway": 5011, "chained": 5010, "discovery": 5014}
OPERATOR = "--selector=app.kubernetes.io/name=tickstack-operator"
PATIENCE_SECONDS = 180

Json = dict[str, Any]

# No flush and no roll comes unless a test asks for it.
UNHURRIED: Json = {
    "writedown": {"interval": "1h"},
    "endOfDay": {"time": f"{datetime.now(UTC) + timedelta(hours=12):%H:%M}"},
}


class CommandError(Exception):
    pass


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False, timeout=600)
    if done.returncode != 0:
        raise CommandError(f"{' '.join(map(str, command))}\n{done.stderr}")
    return done.stdout


def eventually(holds: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.3)


@dataclass
class Cluster:
    context: str
    namespace: str
    # Whether it is the one that cluster.sh started: ours alone, and with Service names that resolve here.
    private: bool

    def kubectl_command(self, *args: str | Path) -> list[str | Path]:
        return ["kubectl", "--context", self.context, "--namespace", self.namespace, *args]

    def kubectl(self, *args: str | Path, stdin: str = "") -> str:
        return run(*self.kubectl_command(*args), stdin=stdin)

    def helm(self, *args: str | Path) -> str:
        return run("helm", "--kube-context", self.context, "--namespace", self.namespace, *args)

    def get(self, *args: str) -> Json:
        found: Json = json.loads(self.kubectl("get", *args, "--output=json"))
        return found

    def apply(self, manifest: Json, *args: str) -> None:
        self.kubectl("apply", "--filename=-", *args, stdin=json.dumps(manifest))

    def set_secret(self, secret: str, data: dict[str, str]) -> None:
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret}, "stringData": data})

    def set_password(self, secret: str, password: str) -> None:
        self.set_secret(secret, {"password": password})

    def fetch(self, url: str, tls: ssl.SSLContext | None = None) -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
        return str(direct.open(url, timeout=30).read().decode())

    @contextmanager
    def forward(self, service: str, port: int) -> Iterator[int]:
        """A loopback port that leads to the Service."""
        command = self.kubectl_command("port-forward", "--address=127.0.0.1", f"service/{service}", f":{port}")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forwarder:
            try:
                announced = forwarder.stdout and re.search(r"127\.0\.0\.1:(\d+)", forwarder.stdout.readline())
                if not announced:
                    raise CommandError(f"cannot forward a port to {service}")
                yield int(announced[1])
            finally:
                forwarder.terminate()


def manifest(name: str, *more_columns: Json, **spec: object) -> Json:
    """A stack with one table, `tick`."""
    types = {"time": "timestamp", "sym": "symbol", "n": "long"}
    columns = [*({"name": column, "type": kind} for column, kind in types.items()), *more_columns]
    spec = {"tables": [{"name": "tick", "columns": columns}], "storage": {"size": "1Gi"}, **spec}
    return {"apiVersion": "tickstack.io/v1alpha1", "kind": "TickStack", "metadata": {"name": name}, "spec": spec}


@dataclass
class Stack:
    cluster: Cluster
    name: str
    tls: ssl.SSLContext | None = None

    def status(self) -> Json:
        status: Json = self.cluster.get("tickstack", self.name)["status"]
        return status

    def events(self, reason: str) -> list[str]:
        """Their notes, oldest first."""
        found = self.cluster.get("events", f"--field-selector=involvedObject.name={self.name},reason={reason}")
        return [event["message"] for event in sorted(found["items"], key=lambda event: event["eventTime"])]

    def scale(self, shards: int) -> None:
        self.cluster.kubectl("scale", "tickstack", self.name, f"--replicas={shards}")

    def logged(self, shard: int) -> int:
        with self.connect(f"tickerplant-{shard}-pods") as tickerplant:
            return tickerplant.call(".u.i").aJ()

    def condition(self, kind: str) -> Json:
        """The condition as of the current spec, or {} if the operator has not seen that yet."""
        stack = self.cluster.get("tickstack", self.name)
        conditions = stack.get("status", {}).get("conditions", [])
        current = (one for one in conditions if one["observedGeneration"] == stack["metadata"]["generation"])
        return next((one for one in current if one["type"] == kind), {})

    def wait_until_ready(self) -> None:
        timeout = f"--timeout={PATIENCE_SECONDS}s"
        self.cluster.kubectl("wait", "--for=condition=Ready", f"tickstack/{self.name}", timeout)

    def wait_for_fault(self, reason: str) -> str:
        eventually(lambda: self.condition("Degraded").get("reason") == reason, f"{self.name} reports {reason}")
        return str(self.condition("Degraded")["message"])

    def patch(self, **spec: object) -> None:
        self.cluster.kubectl("patch", "tickstack", self.name, "--type=merge", "--patch", json.dumps({"spec": spec}))

    def objects(self, kinds: str) -> dict[str, Json]:
        found = self.cluster.get(kinds, f"--selector=tickstack.io/stack={self.name}")
        return {one["metadata"]["name"]: one for one in found["items"]}

    def containers(self) -> dict[str, str]:
        """Each pod's container id, which changes if the pod is replaced or its process exits."""
        pods = self.objects("pods")
        return {
            name: pod["status"].get("containerStatuses", [{}])[0].get("containerID", "") for name, pod in pods.items()
        }

    def delete_pods(self, *names: str) -> None:
        """Returns once they are gone, and does not wait for their successors."""
        pods = [f"{self.name}-{name}" for name in names]

        def uids() -> set[str]:
            return {pod["metadata"]["uid"] for name, pod in self.objects("pods").items() if name in pods}

        doomed = uids()
        # kubectl's own wait can hang when a successor takes the name at once.
        self.cluster.kubectl("delete", "pod", *pods, "--wait=false")
        eventually(lambda: not doomed & uids(), f"{', '.join(pods)} have gone")

    def delete(self) -> None:
        """Returns once the pods are gone. The claims stay."""
        self.cluster.kubectl("delete", "tickstack", self.name, "--ignore-not-found")
        eventually(lambda: not self.objects("pods,statefulsets,services,secrets"), f"{self.name} is gone")

    def admin_password(self) -> str:
        return base64.b64decode(self.cluster.get("secret", f"{self.name}-admin")["data"]["password"]).decode()

    def host(self, service: str) -> str:
        """It resolves only beside the private cluster."""
        return f"{self.name}-{service}.{self.cluster.namespace}.svc.cluster.local"

    def wait_until_reachable(self) -> None:
        """A Service leads to a ready pod only once kube-proxy has caught up."""

        def is_reachable(service: str) -> bool:
            with suppress(OSError), socket.create_connection((self.host(service), PORTS[service]), timeout=2):
                return True
            return False

        eventually(lambda: is_reachable("router") and is_reachable("gateway"), "the Services lead to their pods")

    def connect_directly(self, service: str, user: str, password: str, port: int | None = None) -> Connection:
        return Connection(self.host(service), port or PORTS[service.split("-")[0]], user, password, self.tls)

    @contextmanager
    def connect(
        self, service: str, user: str = "admin", password: str | None = None, port: int | None = None
    ) -> Iterator[Connection]:
        password = self.admin_password() if password is None else password
        with (
            self.cluster.forward(f"{self.name}-{service}", port or PORTS[service.split("-")[0]]) as local,
            closing(Connection("127.0.0.1", local, user, password)) as connection,
        ):
            yield connection

"""Runs the `tickstack` binary as a user would."""

import contextlib
import io
import json
import os
import re
import signal
import socket
import struct
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import wire

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("TICKSTACK_BIN", ROOT / "target/debug/tickstack")).resolve()
HOST = "127.0.0.1"
# Only a failing test waits this long.
PATIENCE_SECONDS = 30
PASSWORDS = {"feed": "hush-feed", "analyst": "hush:analyst"}

T = TypeVar("T")


def manifest(*, users: bool = False, **spec: Any) -> str:
    """Two shards, with symbols from A to M in the first. JSON is YAML too."""
    tables = [
        table("trade", price="float", size="long"),
        table("quote", bid="float", ask="float"),
    ]
    spec = {"shards": 2, "sharding": {"strategy": "alphabet"}, "tables": tables} | spec
    documents: list[Any] = []
    if users:
        permissions = {"feed": ["publish"], "analyst": ["query", "subscribe"]}
        spec["credentials"] = {
            "users": [
                {"name": name, "passwordSecretRef": {"name": "logins", "key": name}, "permissions": allowed}
                for name, allowed in permissions.items()
            ]
        }
        documents.append(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "logins"}, "stringData": PASSWORDS}
        )
    header = {"apiVersion": "tickstack.io/v1alpha1", "kind": "TickStack", "metadata": {"name": "test"}}
    return "\n---\n".join(json.dumps(document) for document in [*documents, header | {"spec": spec}])


def table(name: str, /, **columns: str) -> dict[str, Any]:
    columns = {"time": "timestamp", "sym": "symbol"} | columns
    return {"name": name, "columns": [{"name": column, "type": kind} for column, kind in columns.items()]}


def trades(*rows: tuple[int, str, float, int]) -> bytes:
    """The columns of some rows of `trade`."""
    return wire.general(*map(wire.vector, "psfj", zip(*rows, strict=True)))


def environment(**extra: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("TICKSTACK_")} | extra


def tickstack(*args: object, stdin: str = "", **env: str) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in (BINARY, *args)]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, env=environment(**env), timeout=PATIENCE_SECONDS
    )


def succeeds(*args: object, stdin: str = "", **env: str) -> str:
    """Returns standard output."""
    result = tickstack(*args, stdin=stdin, **env)
    assert result.returncode == 0, result.stderr
    return result.stdout


def fails(*args: object, stdin: str = "", **env: str) -> str:
    """Returns standard error, which must be all that the command wrote."""
    result = tickstack(*args, stdin=stdin, **env)
    assert result.returncode in (1, 2) and not result.stdout, result
    return result.stderr


def eventually(check: Callable[[], T], context: Callable[[], object] = str) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := check()):
        assert time.monotonic() < deadline, f"gave up waiting\n{context()}"
        time.sleep(0.02)
    return found


@contextlib.contextmanager
def stopped(*pids: int) -> Iterator[tuple[int, ...]]:
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield pids
    finally:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


class Background:
    """A command that keeps running, with its output in files."""

    def __init__(self, folder: Path, *args: object, **env: str) -> None:
        self.folder = folder
        with (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as err:
            command = [str(word) for word in (BINARY, *args)]
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, cwd=folder, env=environment(**env)
            )

    @property
    def stdout(self) -> str:
        return (self.folder / "stdout").read_text()

    @property
    def stderr(self) -> str:
        return (self.folder / "stderr").read_text()

    def wait_for(self, text: str, times: int = 1) -> None:
        def printed() -> bool:
            ended = self.process.poll() is not None
            found = (self.stdout + self.stderr).count(text) >= times
            assert found or not ended, f"it exited without printing {text!r}\n{self.stderr}"
            return found

        eventually(printed, lambda: self.stderr)

    def wait(self) -> int:
        return self.process.wait(PATIENCE_SECONDS)

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.wait()
        finally:
            self.process.kill()


class Stack:
    """A running `tickstack up`."""

    def __init__(self, up: Background, file: Path, data: Path, host: str) -> None:
        up.wait_for("ready: ")
        self.up, self.file, self.data, self.host = up, file, data, host
        self.router_port: int = self.processes()["router-0"]["port"]
        self.gateway_port: int = self.processes()["gateway-0"]["port"]
        self.today_port: int = self.processes()["gateway-0"]["todayPort"]
        self.router, self.gateway = f"{host}:{self.router_port}", f"{host}:{self.gateway_port}"

    def processes(self) -> dict[str, Any]:
        return {process["name"]: process for process in json.loads((self.data / "processes.json").read_text())}

    def frozen(self, *names: str) -> contextlib.AbstractContextManager[tuple[int, ...]]:
        return stopped(*(self.processes()[name]["pid"] for name in names))

    def gateway_metric(self, name: str) -> int:
        with urllib.request.urlopen(f"http://{HOST}:{self.processes()['gateway-0']['httpPort']}/metrics") as page:
            found = re.search(rf"^tickstack_{re.escape(name)} (\d+)$", page.read().decode(), re.MULTILINE)
        return int(found[1]) if found else 0

    def query(self, text: str, login: str = "") -> Any:
        return self._call(self.gateway_port, login, wire.vector("c", text))

    def publish(self, name: str, data: bytes, login: str = "") -> None:
        self._call(self.router_port, login, wire.call(".u.upd", name, data))

    def _call(self, port: int, login: str, request: bytes) -> Any:
        with socket.create_connection((self.host, port), PATIENCE_SECONDS) as server, server.makefile("rb") as replies:
            server.sendall(login.encode() + b"\3\0")
            assert replies.read(1), "the login was refused"
            server.sendall(struct.pack("<BBBBi", 1, 1, 0, 0, 8 + len(request)) + request)
            body = replies.read(struct.unpack("<4xi", replies.read(8))[0] - 8)
        assert body[0] != 0x80, f"the server answered '{body[1:-1].decode()}"
        return None if body == b"\x65\0" else wire.read(io.BytesIO(body))

"""A fresh two-shard stack, with default settings unless others are given."""

import json
import socket
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiokdb import KObj, MessageType, b9, cv, d9

from bench import trades
from bench.common import TIMEOUT_SECONDS, BenchError, Settings, connect, expect, wait_until

TRADES = [{"name": "trade", "columns": [{"name": name, "type": kind} for name, kind, _, _ in trades.COLUMNS]}]
HEADER = {"apiVersion": "tickstack.io/v1alpha1", "kind": "TickStack", "metadata": {"name": "bench"}}


@dataclass(frozen=True)
class Stack:
    folder: Path
    processes: list[dict[str, Any]]

    def connect(self, role: str) -> socket.socket:
        connection = connect(next(process["port"] for process in self.processes if process["role"] == role))
        connection.sendall(b"bench:\3\0")
        expect(f"the {role}'s answer to a login", connection.recv(1), b"\3")
        return connection

    def wait_for_write_down(self) -> None:
        """Until each wdb has read its whole log, and each rdb holds no more rows than its wdb."""
        settled = "{(x[`wdb;`lag]~0 0) and x[`wdb;`rows]~x[`rdb;`rows]} select lag,rows by role from .ts.processes"
        with self.connect("gateway") as gateway:
            wait_until("write-down", lambda: ask(gateway, settled).aB())


@contextmanager
def running(settings: Settings, tables: Sequence[object] = TRADES, **spec: object) -> Iterator[Stack]:
    with tempfile.TemporaryDirectory(dir=settings.scratch) as name:
        folder = Path(name)
        manifest, log = folder / "stack.yaml", folder / "stderr"
        manifest.write_text(json.dumps({**HEADER, "spec": {"shards": 2, "tables": tables, **spec}}))
        command: list[str | Path] = [settings.binary, "up", "-f", manifest, "--data", folder, "--port", "0"]
        with log.open("w") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as up:
            try:
                if up.stdout is None or not up.stdout.readline().startswith(b"ready"):
                    raise BenchError(f"the stack did not start:\n{log.read_text()}")
                yield Stack(folder, json.loads((folder / "processes.json").read_text()))
            finally:
                up.terminate()
                up.wait(TIMEOUT_SECONDS)


def ask(connection: socket.socket, text: str) -> KObj:
    """Raises the server's error, if it answers with one."""
    connection.sendall(b9(cv(text), MessageType.SYNC))
    with connection.makefile("rb") as reply:
        header = reply.read(8)
        if len(header) < 8:
            raise BenchError(f"the stack closed the connection instead of answering {text!r}")
        return d9(header + reply.read(struct.unpack_from("<i", header, 4)[0] - 8))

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

import psutil
from aiokdb import KObj, d9

from bench import answers, day, trades
from bench.common import HOST, TIMEOUT_SECONDS, BenchError, Settings, connect, expect, wait_until

TRADES = [trades.schema("trade")]
# Each look at write-down costs every role some CPU time, which some suites count.
POLL_SECONDS = 0.1
HEADER = {"apiVersion": "tickstack.io/v1alpha1", "kind": "TickStack", "metadata": {"name": "bench"}}


@dataclass(frozen=True)
class Stack:
    binary: Path
    folder: Path

    @property
    def processes(self) -> list[dict[str, Any]]:
        """Read each time, since a restart changes a process's id."""
        return list(json.loads((self.folder / "processes.json").read_text()))

    def of_role(self, role: str) -> list[psutil.Process]:
        return [psutil.Process(process["pid"]) for process in self.processes if process["role"] == role]

    def port(self, role: str) -> int:
        return int(next(process["port"] for process in self.processes if process["role"] == role))

    def connect(self, role: str) -> socket.socket:
        connection = connect(self.port(role))
        connection.sendall(b"bench:\3\0")
        expect(f"the {role}'s answer to a login", connection.recv(1), b"\3")
        return connection

    def wait_for_write_down(self) -> None:
        """Until each wdb has read its whole log, and each rdb holds no more rows than its wdb."""
        settled = "{(all 0=x[`wdb;`lag]) and x[`wdb;`rows]~x[`rdb;`rows]} select lag,rows by role from .ts.processes"
        with self.connect("gateway") as gateway:
            wait_until("write-down", lambda: ask(gateway, settled).aB(), POLL_SECONDS)

    def feed(self, market: day.Day) -> None:
        """Returns once write-down has caught up."""
        with self.connect("router") as feed, self.connect("gateway") as gateway:
            for frame in market.updates:
                feed.sendall(frame)
            ask(feed, "")
            self.wait_for_write_down()
            for name, rows in market.tables.items():
                expect(f"count {name}", ask(gateway, f"count {name}").aJ(), rows.height)

    def end_day(self) -> str:
        """Returns the date once the hdbs serve it."""
        with self.connect("router") as router:
            date: str = ask(router, "string .u.d").aS()
        command: list[str | Path] = [self.binary, "end-of-day", "--to", f"{HOST}:{self.port('router')}", date]
        subprocess.run(command, check=True, capture_output=True, timeout=TIMEOUT_SECONDS)
        return date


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
                yield Stack(settings.binary, folder)
            finally:
                up.terminate()
                up.wait(TIMEOUT_SECONDS)


def expect_trades(gateway: socket.socket, rows: int, volume: int) -> None:
    expect("count trade", ask(gateway, "count trade").aJ(), rows)
    expect("the sum of size", ask(gateway, "exec sum size from trade").aJ(), volume)


def expect_closed(gateway: socket.socket, market: day.Day, date: str) -> None:
    volume = ask(gateway, f"exec sum bsize from quote where date={date}").aJ()
    expect("the sum of bsize after the merge", volume, market.tables["quote"]["bsize"].sum())


def ask(connection: socket.socket, text: str) -> KObj:
    """Raises the server's error, if it answers with one."""
    connection.sendall(answers.request(text))
    with connection.makefile("rb") as reply:
        header = reply.read(8)
        if len(header) < 8:
            raise BenchError(f"the stack closed the connection instead of answering {text!r}")
        return d9(header + reply.read(struct.unpack_from("<i", header, 4)[0] - 8))

"""The same rows into a Valkey stream."""

import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench.common import HOST, TIMEOUT_SECONDS, BenchError, Settings, connect, expect, pump
from bench.trades import Trade

# Snapshots and rewrites of the append-only file are off, as they could only slow it.
OPTIONS = {"appendonly": "yes", "appendfsync": "everysec", "save": "", "auto-aof-rewrite-percentage": "0"}


def program() -> str:
    if found := shutil.which("valkey-server"):
        return found
    raise BenchError(
        "valkey-server is not on PATH. Install it with `micromamba install -c conda-forge valkey-server`, "
        "or with your system's package manager"
    )


def version() -> str:
    return subprocess.check_output([program(), "--version"], text=True).partition("v=")[2].split()[0]


def as_commands(trades: Sequence[Trade]) -> bytes:
    """One XADD a row, with a field for each column."""
    commands = []
    for trade in trades:
        words = [b"XADD", b"trade", b"*"]
        for name, value in (trade._asdict() | {"stop": int(trade.stop)}).items():
            words += [name.encode(), value if isinstance(value, bytes) else str(value).encode()]
        commands.append(_command(*words))
    return b"".join(commands)


def rows_per_second(settings: Settings, block: bytes, rows: int) -> float:
    """With replies off, as an async kdb+ feed gets none: the pipeline never waits."""
    with _running(settings) as connection, connection.makefile("rb") as replies:
        connection.sendall(_command(b"CLIENT", b"REPLY", b"OFF"))
        start = time.perf_counter()
        sent = rows * pump(connection, block, settings.seconds)
        connection.sendall(_command(b"CLIENT", b"REPLY", b"ON") + _command(b"XLEN", b"trade"))
        answers = replies.readline() + replies.readline()
        seconds = time.perf_counter() - start
        expect("Valkey's answer to XLEN", answers, b"+OK\r\n:%d\r\n" % sent)
        return sent / seconds


def _command(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


@contextmanager
def _running(settings: Settings) -> Iterator[socket.socket]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
        log = Path(folder, "log")
        log.touch()
        options = {**OPTIONS, "bind": HOST, "port": str(port), "dir": folder, "logfile": str(log)}
        with subprocess.Popen(
            [program(), *(w for name, value in options.items() for w in (f"--{name}", value))]
        ) as server:
            try:
                deadline = time.monotonic() + TIMEOUT_SECONDS
                while "Ready to accept connections" not in log.read_text():
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise BenchError(f"valkey-server did not start:\n{log.read_text()}")
                    time.sleep(0.02)
                with connect(port) as connection:
                    yield connection
            finally:
                server.kill()

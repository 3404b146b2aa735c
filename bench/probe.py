"""Builds and runs `probe.rs`."""

import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.common import HOST, TIMEOUT_SECONDS, BenchError, Settings, connect


@cache
def program(scratch: Path) -> Path:
    built = scratch / "probe"
    try:
        subprocess.run(["rustc", "-O", "--edition=2024", "-o", built, Path(__file__).with_suffix(".rs")], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchError(f"rustc could not build bench/probe.rs: {error}") from error
    return built


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Over TCP, as the stack's connections are."""
    with socket.create_server((HOST, 0)) as listener:
        return connect(listener.getsockname()[1]), listener.accept()[0]


@contextmanager
def relaying(settings: Settings, source: socket.socket, sink: socket.socket, log: str | None = None) -> Iterator[int]:
    """Takes over both sockets, and gives the relay's process id. It syncs `log` and exits when `source` ends."""
    command = [str(program(settings.scratch)), "relay", *([log] if log else [])]
    with source, sink:
        relay = subprocess.Popen(command, stdin=source.fileno(), stdout=sink.fileno())
    try:
        yield relay.pid
    finally:
        relay.kill()
        relay.wait()


def times(
    settings: Settings, mode: str, sends: socket.socket, receives: socket.socket, *arguments: bytes | int
) -> NDArray[np.float64]:
    """In seconds, from one of the probe's clients. An argument of bytes reaches it as a file."""
    with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
        result = Path(folder, "times")
        command: list[str | Path] = [program(settings.scratch), mode, result]
        for number, argument in enumerate(arguments):
            if isinstance(argument, bytes):
                command.append(file := Path(folder, str(number)))
                file.write_bytes(argument)
            else:
                command.append(str(argument))
        try:
            limit = TIMEOUT_SECONDS + settings.seconds
            subprocess.run(command, stdin=receives.fileno(), stdout=sends.fileno(), timeout=limit, check=True)
        except subprocess.SubprocessError as error:
            raise BenchError(f"the probe failed: {error}") from error
        # The probe left them blocking.
        for connection in (sends, receives):
            connection.settimeout(TIMEOUT_SECONDS)
        return np.asarray(np.fromfile(result, "<u8") / 1e9)

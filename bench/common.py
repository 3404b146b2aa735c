"""What every suite shares."""

import socket
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
# Any one wait longer than this is a fault, not a slow result.
TIMEOUT_SECONDS = 120
# Bounds the disk and memory that a run takes on a fast machine.
MAX_RUN_BYTES = 1 << 30
# A quick query is repeated for at least this long, since a few runs of a fraction of a millisecond say little.
LEAST_SECONDS = 0.05


class BenchError(Exception):
    """The measurement could not be made, or its result was wrong."""


@dataclass(frozen=True)
class Settings:
    binary: Path
    scratch: Path
    repeats: int
    seconds: float
    quotes: int
    only: str

    @property
    def few_repeats(self) -> int:
        """For the suites whose runs are long."""
        return min(self.repeats, 3)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def rounds(suite: str, count: int) -> Iterator[int]:
    """Contenders take turns in each, which spreads any drift in the machine's speed over them all."""
    for number in range(count):
        note(f"{suite}: round {number + 1} of {count}")
        yield number


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def usual(work: Callable[[], Any], repeats: int) -> float:
    times: list[float] = []
    while len(times) < repeats or sum(times) < LEAST_SECONDS:
        times.append(timed(work)[0])
    return median(times)


def connect(port: int) -> socket.socket:
    connection = socket.create_connection((HOST, port), TIMEOUT_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def pump(
    connection: socket.socket,
    block: bytes | bytearray,
    seconds: float,
    max_bytes: int = MAX_RUN_BYTES,
    after_each: Callable[[], None] = lambda: None,
) -> int:
    """Sends `block` over and over, as fast as the other end reads, and returns how many times."""
    deadline, sent = time.perf_counter() + seconds, 0
    while sent == 0 or (time.perf_counter() < deadline and (sent + 1) * len(block) <= max_bytes):
        connection.sendall(block)
        after_each()
        sent += 1
    return sent


def wait_until(what: str, is_done: Callable[[], bool], pause_seconds: float = 0.005) -> None:
    deadline = time.perf_counter() + TIMEOUT_SECONDS
    while not is_done():
        if time.perf_counter() > deadline:
            raise BenchError(f"gave up waiting for {what}")
        time.sleep(pause_seconds)


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise BenchError(f"{what} is {found!r}, not {expected!r}")

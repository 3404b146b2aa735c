"""The least that a tickerplant can do: copy a socket to a file and to a second socket, and parse nothing."""

import os
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

from bench import probe, usage
from bench.common import MAX_RUN_BYTES, Settings, expect
from bench.subscriber import BUFFER_BYTES

# Turns `--seconds` into an amount, so that the far end knows how much to wait for.
NOMINAL_BYTES_PER_SECOND = 1 << 29


class Throughput(NamedTuple):
    """Of the feed's bytes."""

    per_second: float
    per_cpu_second: float

    @staticmethod
    def of(count: int, seconds: float, cpu_seconds: float) -> "Throughput":
        # The kernel counts CPU time in steps of 10 ms, so a short run may show none.
        return Throughput(count / seconds, count / max(cpu_seconds, 0.01))


def blocks_to_send(settings: Settings, block: bytes | bytearray) -> int:
    return max(1, int(min(MAX_RUN_BYTES, settings.seconds * NOMINAL_BYTES_PER_SECOND)) // len(block))


def throughput(settings: Settings, block: bytes | bytearray) -> Throughput:
    """Timed until the file is synced and the far end has every byte."""
    blocks = blocks_to_send(settings, block)
    (feed, source), (far_end, sink) = probe.socket_pair(), probe.socket_pair()
    with (
        tempfile.NamedTemporaryFile(dir=settings.scratch) as log,
        ThreadPoolExecutor(1) as pool,
        feed,
        far_end,
        probe.relaying(settings, source, sink, log.name) as pid,
    ):
        start = time.perf_counter()
        received = pool.submit(_count_bytes, far_end)
        for _ in range(blocks):
            feed.sendall(block)
        feed.shutdown(socket.SHUT_WR)
        # The far end's connection closes when the relay exits, which is after its sync.
        count = received.result()
        seconds = time.perf_counter() - start
        ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        expect("the relay's exit status", ended and ended.si_status, 0)
        expect("the bytes stored and passed on", [os.path.getsize(log.name), count], [blocks * len(block)] * 2)
        return Throughput.of(count, seconds, usage.cpu_seconds(psutil.Process(pid)))


def _count_bytes(connection: socket.socket) -> int:
    buffer, total = bytearray(BUFFER_BYTES), 0
    while count := connection.recv_into(buffer):
        total += count
    return total

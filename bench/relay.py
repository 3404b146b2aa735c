"""The least that a tickerplant can do: copy a socket to a file and to a second socket, and parse nothing."""

import multiprocessing
import os
import socket
import tempfile
import time
from pathlib import Path

from bench.common import HOST, Settings, connect, expect, pump

# Large enough that the time goes to the kernel, not to Python.
BUFFER_BYTES = 1 << 20


def rows_per_second(settings: Settings, block: bytes, rows: int) -> float:
    """Timed until the file is synced and the far end has every byte."""
    with socket.create_server((HOST, 0)) as front, socket.create_server((HOST, 0)) as back:
        relay = multiprocessing.Process(
            target=_relay, args=(front, back.getsockname()[1], settings.scratch), daemon=True
        )
        sink = multiprocessing.Process(target=_sink, args=(back,), daemon=True)
        relay.start()
        sink.start()
        with connect(front.getsockname()[1]) as feed:
            expect("the relay's greeting", feed.recv(1), b"!")
            start = time.perf_counter()
            blocks = pump(feed, block, settings.seconds)
            feed.shutdown(socket.SHUT_WR)
            counts = feed.recv(64)
            seconds = time.perf_counter() - start
        relay.join()
        sink.join()
    expect("the count of bytes stored and passed on", counts.split(), [b"%d" % (blocks * len(block))] * 2)
    return blocks * rows / seconds


def _relay(listener: socket.socket, sink_port: int, folder: Path) -> None:
    buffer = memoryview(bytearray(BUFFER_BYTES))
    with listener.accept()[0] as feed, connect(sink_port) as sink, tempfile.TemporaryFile(dir=folder) as log:
        feed.sendall(sink.recv(1))
        while count := feed.recv_into(buffer):
            log.write(buffer[:count])
            sink.sendall(buffer[:count])
        sink.shutdown(socket.SHUT_WR)
        log.flush()
        os.fsync(log)
        feed.sendall(b"%d %s" % (log.tell(), sink.recv(32)))


def _sink(listener: socket.socket) -> None:
    buffer, total = bytearray(BUFFER_BYTES), 0
    with listener.accept()[0] as relay:
        relay.sendall(b"!")
        while count := relay.recv_into(buffer):
            total += count
        relay.sendall(b"%d" % total)

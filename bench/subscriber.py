"""A subscriber to every trade."""

import socket
import struct

import polars as pl

from bench import answers, day, stack, trades
from bench.common import BenchError, expect

# Large enough that the time goes to the kernel, not to Python.
BUFFER_BYTES = 1 << 20
PUSH = b"\0\0\3\0\0\0\xf5upd\0\xf5trade\0"
NAMES = b"".join(name.encode() + b"\0" for name, _, _, _ in trades.COLUMNS)
# A pushed message's length, and that of its first column. Between lie the call, the table's header and its names.
LENGTHS = struct.Struct(f"<4xi{len(PUSH) + 3 + 6 + len(NAMES) + 6 + 2}xi")


def subscribe(running: stack.Stack, role: str) -> socket.socket:
    connection = running.connect(role)
    stack.ask(connection, ".u.sub[`trade;`]")
    return connection


def expect_rows(connection: socket.socket, sent: list[trades.Trade]) -> None:
    """Compares every cell, which is too slow for a timed run."""
    received: list[tuple[object, ...]] = []
    with connection.makefile("rb") as pushes:
        while len(received) < len(sent):
            body = pushes.read(struct.unpack("<4xi", pushes.read(8))[0] - 8)
            received += pl.DataFrame(answers.Reply(body.removeprefix(PUSH)).columns()).rows()
    expect("the count of rows pushed", len(received), len(sent))
    for row, (time, sym, price, size, stop, cond, ex, side) in zip(received, sent, strict=True):
        expect("a row", row, (time - day.MIDNIGHT, sym.decode(), price, size, stop, cond[0], ex[0], side.decode()))


def count_rows(connection: socket.socket, expected: int) -> None:
    """Returns when the last byte of so many rows has come. It looks only at the start of each message."""
    buffer = memoryview(bytearray(BUFFER_BYTES))
    rows = held = next_message = 0
    while rows < expected or next_message > 0:
        count = connection.recv_into(buffer[held:])
        if count == 0:
            raise BenchError(f"a subscription ended after {rows} rows of {expected}")
        held += count
        while next_message + LENGTHS.size <= held:
            length, height = LENGTHS.unpack_from(buffer, next_message)
            next_message, rows = next_message + length, rows + height
        done = min(next_message, held)
        buffer[: held - done] = buffer[done:held]
        next_message, held = next_message - done, held - done
    expect("the count of rows pushed", rows, expected)

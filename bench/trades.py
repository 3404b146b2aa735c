"""The rows that every contender is fed, and their bytes in kdb+ IPC."""

import random
import string
import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.common import expect

SYMBOLS = 5_000
BLOCK_ROWS = 100_000
CALL = b"\0\0\3\0\0\0\xf5.u.upd\0\xf5%b\0"
# Name, q type, its number, and its `struct` format.
COLUMNS = [
    ("time", "timestamp", 12, "q"),
    ("sym", "symbol", 11, ""),
    ("price", "float", 9, "d"),
    ("size", "long", 7, "q"),
    ("stop", "boolean", 1, "?"),
    ("cond", "char", 10, "c"),
    ("ex", "char", 10, "c"),
    ("side", "symbol", 11, ""),
]
# After the frame's header, the call, and the header of the list of them.
COLUMNS_AT = 8 + len(CALL % b"trade") + 6


class Trade(NamedTuple):
    time: int
    sym: bytes
    price: float
    size: int
    stop: bool
    cond: bytes
    ex: bytes
    side: bytes


class Block(NamedTuple):
    """Messages that hold `BLOCK_ROWS` trades, to be sent over and over."""

    table: str
    frames: bytes | bytearray
    volume: int


class Tape:
    """A block whose times move on by `span` each time it is sent, so that windows close and flushes fall due."""

    def __init__(self, rows_per_message: int, span: int | None = None) -> None:
        rows, still = make(BLOCK_ROWS), block(rows_per_message)
        self.frames, self.volume = bytearray(still.frames), still.volume
        self.span = span or rows[-1].time - rows[0].time + 1
        first_time_at = COLUMNS_AT + (1 if rows_per_message == 1 else 6)
        starts = [0]
        while (end := starts[-1] + struct.unpack_from("<4xi", self.frames, starts[-1])[0]) < len(self.frames):
            starts.append(end)
        self.offsets = np.add.outer(starts, first_time_at + 8 * np.arange(rows_per_message)).ravel()
        # A long at every byte, since the times are not aligned.
        self.longs: NDArray[np.int64] = np.ndarray(len(self.frames) - 7, "<i8", self.frames, strides=(1,))
        expect("the times on the tape", self.longs[self.offsets].tolist() == [row.time for row in rows], True)

    @property
    def block(self) -> Block:
        return Block("trade", self.frames, self.volume)

    def move_on(self) -> None:
        self.longs[self.offsets] += self.span


def schema(table: str) -> dict[str, object]:
    return {"name": table, "columns": [{"name": name, "type": kind} for name, kind, _, _ in COLUMNS]}


@cache
def block(rows_per_message: int, table: str = "trade") -> Block:
    rows = make(BLOCK_ROWS)
    return Block(table, as_updates(rows, rows_per_message, table), sum(trade.size for trade in rows))


@cache
def make(count: int) -> list[Trade]:
    """The same trades each time. As on a real tape, the nth busiest symbol trades 1/n as often as the first."""
    rng = random.Random(1)
    prices: dict[bytes, float] = {}
    while len(prices) < SYMBOLS:
        prices["".join(rng.choices(string.ascii_uppercase, k=rng.randint(3, 5))).encode()] = rng.uniform(5, 500)
    time = 757_503_000 * 10**9
    trades = []
    for sym in rng.choices(list(prices), weights=[1 / (rank + 1) for rank in range(SYMBOLS)], k=count):
        time += rng.randint(1, 200_000)
        price, size = round(prices[sym] * rng.uniform(0.99, 1.01), 2), rng.randint(1, 1000)
        cond, ex, side = rng.choice([b"@", b"F", b"I"]), rng.choice([b"N", b"Q", b"P"]), rng.choice([b"buy", b"sell"])
        trades.append(Trade(time, sym, price, size, rng.random() < 0.05, cond, ex, side))
    return trades


def as_updates(trades: Sequence[Trade], rows_per_message: int, table: str = "trade") -> bytes:
    """Async `.u.upd` frames. As feeds do, it sends one row as atoms and more as columns."""
    frames = []
    for start in range(0, len(trades), rows_per_message):
        parts = [CALL % table.encode(), struct.pack("<bbi", 0, 0, len(COLUMNS))]
        columns = zip(*trades[start : start + rows_per_message], strict=True)
        for (_, _, code, form), items in zip(COLUMNS, columns, strict=True):
            header = struct.pack("b", -code) if rows_per_message == 1 else struct.pack("<bbi", code, 0, len(items))
            parts += [header, _pack(form, items)]
        body = b"".join(parts)
        frames.append(struct.pack("<BBBBi", 1, 0, 0, 0, 8 + len(body)) + body)
    return b"".join(frames)


def _pack(form: str, items: Sequence[Any]) -> bytes:
    return struct.pack(f"<{len(items)}{form}", *items) if form else b"\0".join(items) + b"\0"

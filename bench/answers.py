"""Asking the gateway for a table, and holding its answer against a peer's."""

import socket
import struct
from typing import Any

import numpy as np
import polars as pl
from aiokdb import MessageType, b9, cv

from bench.common import BenchError
from bench.day import MIDNIGHT, MINUTE, TYPES


def request(text: str) -> bytes:
    return b9(cv(text), MessageType.SYNC)


class Gateway:
    def __init__(self, connection: socket.socket) -> None:
        self.connection, self.buffer = connection, memoryview(bytearray(64 << 20))

    def ask(self, request: bytes) -> memoryview:
        """Returns the body once the whole reply has arrived. The next call overwrites it."""
        self.connection.sendall(request)
        received, length = 0, 8
        while received < length:
            count = self.connection.recv_into(self.buffer[received:])
            if count == 0:
                raise BenchError("the gateway closed the connection, or its reply is too long")
            received += count
            length = struct.unpack_from("<i", self.buffer, 4)[0] if received >= 8 else 8
        return self.buffer[8:length]


class Reply:
    """Reads a reply that is a table or keyed table of vectors, with times as they are in a `Day`."""

    def __init__(self, body: bytes) -> None:
        self.body, self.at = body, 0

    def columns(self) -> list[pl.Series]:
        (code,) = self._unpack("b")
        if code == 99:
            return self.columns() + self.columns()
        if code != 98:
            raise ValueError(self.body[1:-1].decode() if code == -128 else f"a reply of type {code}")
        self._unpack("bb")
        names = self._vector()
        self._unpack("<bbi")
        return [self._vector().alias(name) for name in names]

    def _unpack(self, form: str) -> tuple[Any, ...]:
        self.at += struct.calcsize(form)
        return struct.unpack_from(form, self.body, self.at - struct.calcsize(form))

    def _vector(self) -> pl.Series:
        code, _, count = self._unpack("<bbi")
        if code == TYPES["symbol"]:
            *names, rest = self.body[self.at :].split(b"\0", count)
            self.at = len(self.body) - len(rest)
            return pl.Series(names, dtype=pl.Binary).cast(pl.String)
        forms = {1: "u1", 6: "<i4", 7: "<i8", 9: "<f8", 10: "u1", 12: "<i8", 17: "<i4"}
        items = np.frombuffer(self.body, forms[code], count, self.at)
        self.at += items.nbytes
        if code == 17:
            return pl.Series(items.astype(np.int64) * MINUTE)
        return pl.Series(items - MIDNIGHT if code == TYPES["timestamp"] else items)


def of_gateway(body: bytes | memoryview) -> pl.DataFrame:
    return _canonical(Reply(bytes(body)).columns())


def of_peer(result: Any) -> pl.DataFrame:
    return _canonical(pl.DataFrame(result).get_columns())


def _canonical(columns: list[pl.Series]) -> pl.DataFrame:
    """Text, integers and floats, sorted by the first two of those, which include a key."""

    def plain(column: pl.Series) -> pl.Series:
        if column.dtype.is_float():
            return column.cast(pl.Float64).fill_null(float("nan"))
        return column.cast(pl.Int64 if column.dtype.is_numeric() else pl.String)

    frame = pl.DataFrame({str(number): plain(column) for number, column in enumerate(columns)})
    exact = [name for name, kind in frame.schema.items() if kind != pl.Float64]
    return frame.sort(exact) if exact else frame


def check(who: str, ours: pl.DataFrame, theirs: pl.DataFrame) -> None:
    def agree(x: pl.Series, y: pl.Series) -> bool:
        return np.allclose(x, y, rtol=1e-9, atol=1e-9, equal_nan=True) if x.dtype == pl.Float64 else x.equals(y)

    if ours.is_empty() or ours.shape != theirs.shape or not all(map(agree, ours, theirs)):
        raise BenchError(f"{who} gives\n{theirs}\nand the gateway\n{ours}")

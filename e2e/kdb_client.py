"""A blocking kdb+ connection over aiokdb's codec, which also tells whether a reply came compressed."""

import socket
import ssl
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aiokdb import KException, KObj, MessageType, TypeEnum, _d9_unpackfrom, b9, cv, d9

Columns = dict[str, list[Any]]


class LoginRefusedError(Exception):
    pass


class Connection:
    def __init__(self, host: str, port: int, user: str, password: str, tls: ssl.SSLContext | None = None) -> None:
        plain = socket.create_connection((host, port), timeout=5)
        plain.settimeout(90)
        self.socket = tls.wrap_socket(plain, server_hostname=host) if tls else plain
        self.reader = self.socket.makefile("rb")
        self.last_was_compressed = False
        self.socket.sendall(f"{user}:{password}\3\0".encode())
        if not self.reader.read(1):
            self.close()
            raise LoginRefusedError(user)

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def call(self, request: str | KObj) -> KObj:
        self.socket.sendall(b9(cv(request) if isinstance(request, str) else request, msgtype=MessageType.SYNC))
        return self.receive()

    def receive(self) -> KObj:
        header = self.reader.read(8)
        if len(header) < 8:
            raise ConnectionError("the server closed the connection")
        _, _, compressed, _, length = struct.unpack("<BBBBI", header)
        self.last_was_compressed = bool(compressed)
        message = d9(header + self.reader.read(length - 8))
        if message.t == TypeEnum.KRR:
            raise KException(message.aS())
        return message


def items(vector: KObj) -> list[Any]:
    accessor = {1: "kB", 6: "kI", 7: "kJ", 9: "kF", 10: "kC", 11: "kS", 12: "kJ"}[vector.t]
    return list(getattr(vector, accessor)())


def columns(table: KObj) -> Columns:
    """A table's columns, but for the `date` that the gateway puts first."""
    return {name: items(vector) for name, vector in zip(table.kS(), table.kK(), strict=True) if name != "date"}


def log_batches(path: Path) -> Iterator[list[list[Any]]]:
    """The columns of each message in a tickerplant log, read without TickStack's help."""
    rest = path.read_bytes()[8:]
    while rest:
        # A log holds messages without their headers, so a message's length is known only once it is read.
        message, length = _d9_unpackfrom(rest, 0)
        yield [items(vector) for vector in message.kK()[2].kK()]
        rest = rest[length:]

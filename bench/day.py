"""A simulated trading day, and its bytes in kdb+ IPC."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl

SYMBOLS = 5_000
MINUTE = 60 * 10**9
OPEN, CLOSE = 570 * MINUTE, 960 * MINUTE
# 2024.01.02, in kdb+'s nanoseconds. Times in a `Day` count from here.
MIDNIGHT = 8767 * 1440 * MINUTE
# Each table sends a message for every so much of the day.
MESSAGE_SPAN = MINUTE // 10

TYPES = {"timestamp": 12, "symbol": 11, "float": 9, "long": 7, "char": 10}
TABLES = {
    "trade": {"time": "timestamp", "sym": "symbol", "price": "float", "size": "long", "ex": "char"},
    "quote": {
        "time": "timestamp",
        "sym": "symbol",
        "bid": "float",
        "ask": "float",
        "bsize": "long",
        "asize": "long",
        "ex": "char",
    },
}
MANIFEST_TABLES = [
    {"name": name, "columns": [{"name": column, "type": kind} for column, kind in columns.items()]}
    for name, columns in TABLES.items()
]


@dataclass(frozen=True)
class Day:
    busiest_first: list[str]
    tables: dict[str, pl.DataFrame]
    """In order of time, with `sym` as an enumeration and `ex` as a byte."""

    @cached_property
    def updates(self) -> list[bytes]:
        """Async `.u.upd` frames, in order of time."""
        return list(_as_updates(self))


@cache
def simulate(quotes: int, symbols: int = SYMBOLS) -> Day:
    """The same day each time, with a trade for every ten quotes. The nth busiest symbol is 1/n as busy as the first."""
    rng = np.random.default_rng(1)
    letters = np.array(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
    drawn = ("".join(rng.choice(letters, rng.integers(3, 6))) for _ in range(2 * symbols))
    names = list(dict.fromkeys(drawn))[:symbols]
    enumerated = pl.Series(names, dtype=pl.Enum(sorted(names)))
    activity = 1 / np.arange(1, symbols + 1)
    opening, phase = rng.uniform(5, 500, symbols), rng.uniform(0, 2 * np.pi, symbols)

    def ticks(count: int) -> tuple[dict[str, Any], Any]:
        # No two times are equal, so that "first" and "last" mean the same in an engine whose rows have no order.
        gaps = rng.exponential(size=count + 1).cumsum()
        time = OPEN + (gaps[:-1] / gaps[-1] * (CLOSE - OPEN - count)).astype(np.int64) + np.arange(count)
        ranks = rng.choice(symbols, count, p=activity / activity.sum())
        drift = 0.02 * np.sin(phase[ranks] + time / (50 * MINUTE)) + rng.normal(0, 0.0005, count)
        ex = np.frombuffer(b"NQPZK", np.uint8)[rng.integers(0, 5, count)]
        return {"time": time, "sym": enumerated.gather(ranks), "ex": ex}, opening[ranks] * (1 + drift)

    def sizes(count: int) -> Any:
        return np.ceil(rng.lognormal(4.5, 1.2, count)).astype(np.int64)

    trade, price = ticks(quotes // 10)
    trade |= {"price": price.round(2), "size": sizes(quotes // 10)}
    quote, bid = ticks(quotes)
    ask = bid + rng.geometric(0.4, quotes) / 100
    quote |= {"bid": bid.round(2), "ask": ask.round(2), "bsize": sizes(quotes), "asize": sizes(quotes)}
    columns = {"trade": trade, "quote": quote}
    return Day(names, {name: pl.DataFrame(columns[name]).select(list(TABLES[name])) for name in TABLES})


def _as_updates(day: Day) -> Iterator[bytes]:
    bounds = pl.Series(range(OPEN, CLOSE + 2 * MESSAGE_SPAN, MESSAGE_SPAN))
    starts = {name: table["time"].search_sorted(bounds).to_list() for name, table in day.tables.items()}
    for span in range(len(bounds) - 1):
        for name, table in day.tables.items():
            rows = table[starts[name][span] : starts[name][span + 1]]
            if rows.is_empty():
                continue
            parts = [b"\0\0\3\0\0\0\xf5.u.upd\0\xf5" + name.encode() + b"\0", struct.pack("<bbi", 0, 0, rows.width)]
            for column, kind in TABLES[name].items():
                parts.append(struct.pack("<bbi", TYPES[kind], 0, rows.height))
                if kind == "symbol":
                    parts.append(rows[column].cast(pl.String).str.join("\0").item().encode() + b"\0")
                else:
                    parts.append(
                        (rows[column] + MIDNIGHT if kind == "timestamp" else rows[column]).to_numpy().tobytes()
                    )
            body = b"".join(parts)
            yield struct.pack("<BBBBi", 1, 0, 0, 0, 8 + len(body)) + body

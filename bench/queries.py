"""Queries on a day of trades and quotes, through the gateway and in DuckDB and Polars."""

import socket
import struct
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import duckdb
import numpy as np
import polars as pl
from aiokdb import MessageType, b9, cv

from bench import day, questions, stack
from bench.common import BenchError, Settings, expect, print_table, verdict
from bench.questions import Question

TARGET = 2
# Each peer holds the day in both orders.
LAYOUTS = [["sym", "time"], ["time"]]
# A peer's first run is its only one if it is over a tenth of a second, and this many times the best first run.
HOPELESS = 3
# A quick query is repeated for at least this long, since a few runs of a fraction of a millisecond say little.
LEAST_SECONDS = 0.05


class Timing(NamedTuple):
    rows: int
    first: float
    ours: float
    peers: dict[str, list[float]]
    """For each peer, its time on each layout."""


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


def run(settings: Settings) -> None:
    print("queries: simulating a day", file=sys.stderr)
    market = day.simulate(settings.quotes)
    with (
        stack.running(settings, day.MANIFEST_TABLES) as fresh,
        fresh.connect("router") as feed,
        fresh.connect("gateway") as link,
    ):
        for frame in day.as_updates(market):
            feed.sendall(frame)
        stack.ask(feed, "")
        fresh.wait_for_write_down()
        expect("count quote", stack.ask(link, "count quote").aJ(), settings.quotes)
        frames = [laid_out(market, layout) for layout in LAYOUTS]
        databases = [database(market, layout) for layout in frames]
        gateway, timings = Gateway(link), {}
        for question in questions.suite(market.busiest_first):
            print(f"queries: {question.name}", file=sys.stderr)
            timings[question.name] = compare(question, gateway, databases, frames, settings.repeats)
    report(settings, timings)


def report(settings: Settings, timings: dict[str, Timing]) -> None:
    def best_layout(peer: str) -> int:
        return min(range(len(LAYOUTS)), key=lambda at: geometric_mean(t.peers[peer][at] for t in timings.values()))

    best = {peer: best_layout(peer) for peer in ("DuckDB", "Polars")}
    rows, leads, strict_leads = [], [], []
    for name, timing in timings.items():
        theirs = [timing.peers[peer][layout] for peer, layout in best.items()]
        leads.append(min(theirs) / timing.ours)
        strict_leads.append(min(map(min, timing.peers.values())) / timing.ours)
        times = [f"{seconds * 1000:.2f}" for seconds in (timing.first, timing.ours, *theirs)]
        rows.append([name, f"{timing.rows:,}", *times, f"{leads[-1]:.2f}x"])
    print_table(
        f"Queries on {settings.quotes:,} quotes and {settings.quotes // 10:,} trades, in milliseconds: "
        f"the median of at least {settings.repeats} runs",
        ["Query", "Rows", "First run", "TickStack", f"DuckDB {duckdb.__version__}", f"Polars {pl.__version__}", "Lead"],
        rows,
    )
    lead = geometric_mean(leads)
    print("\nBest layouts:", "; ".join(f"{peer} by {', '.join(LAYOUTS[at])}" for peer, at in best.items()))
    print(f"Geometric mean of the lead over the faster peer: {lead:.2f}x; target {TARGET}x: {verdict(lead >= TARGET)}")
    print(f"The same if each peer may change its layout for each query: {geometric_mean(strict_leads):.2f}x")


def laid_out(market: day.Day, order: list[str]) -> dict[str, pl.DataFrame]:
    return {name: table.sort(order).rechunk().set_sorted(order[0]) for name, table in market.tables.items()}


def database(market: day.Day, tables: dict[str, pl.DataFrame]) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"threads": pl.thread_pool_size()})
    connection.execute("SET enable_progress_bar = false")
    connection.execute("CREATE TYPE symbol AS ENUM (SELECT unnest(?))", [sorted(market.busiest_first)])
    for name, table in tables.items():
        connection.register("source", table.to_arrow())
        connection.execute(f"CREATE TABLE {name} AS SELECT * REPLACE (sym::symbol AS sym) FROM source")
        connection.unregister("source")
    return connection


def compare(
    question: Question,
    gateway: Gateway,
    databases: list[duckdb.DuckDBPyConnection],
    frames: list[dict[str, pl.DataFrame]],
    repeats: int,
) -> Timing:
    ask = partial(gateway.ask, b9(cv(question.q), MessageType.SYNC))
    first, reply = timed(ask)
    answer = canonical(day.Reply(bytes(reply)).columns())
    ours = usual(ask, repeats)

    def in_duckdb(connection: duckdb.DuckDBPyConnection) -> Any:
        return connection.sql(question.sql).to_arrow_table()

    def in_polars(tables: dict[str, pl.DataFrame], engine: Any) -> pl.DataFrame:
        return question.polars(tables["trade"].lazy(), tables["quote"].lazy()).collect(engine=engine)

    runs: list[tuple[str, int, Callable[[], Any]]] = []
    for layout, (connection, tables) in enumerate(zip(databases, frames, strict=True)):
        runs.append(("DuckDB", layout, partial(in_duckdb, connection)))
        runs += [("Polars", layout, partial(in_polars, tables, engine)) for engine in ("in-memory", "streaming")]
    firsts = []
    for peer, _, work in runs:
        seconds, result = timed(work)
        check(f"{question.name}: {peer}", answer, canonical(pl.DataFrame(result).get_columns()))
        firsts.append(seconds)
    peers = {peer: [float("inf")] * len(LAYOUTS) for peer, _, _ in runs}
    for (peer, layout, work), seconds in zip(runs, firsts, strict=True):
        is_hopeless = seconds > max(0.1, HOPELESS * min(firsts))
        peers[peer][layout] = min(peers[peer][layout], seconds if is_hopeless else usual(work, repeats))
    return Timing(answer.height, first, ours, peers)


def usual(work: Callable[[], Any], repeats: int) -> float:
    times: list[float] = []
    while len(times) < repeats or sum(times) < LEAST_SECONDS:
        times.append(timed(work)[0])
    return median(times)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def canonical(columns: list[pl.Series]) -> pl.DataFrame:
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

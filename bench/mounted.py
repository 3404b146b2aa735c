"""Whether a stack's start, and a query on one date, slow down as more dates are mounted."""

import datetime
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from bench import stack, trades
from bench.common import Settings, expect
from bench.report import Outcome, print_table, verdict, within

FEW, MANY = 25, 2_500
MAX_RATIO = 2
# Both are small, so that the work on rows hides nothing that grows with the number of dates.
ROWS, OTHER_ROWS = 10_000, 100
REPEATED_QUERIES = 200
DATE = datetime.date(2010, 6, 15)
QUERY = f"exec sum size from trade where date={DATE:%Y.%m.%d}"
MEASURES = ["Start", "First query", "Later queries"]


def run(settings: Settings) -> list[Outcome]:
    rows = trades.make(ROWS)
    with tempfile.TemporaryDirectory(dir=settings.scratch) as name:
        databases = {count: Path(name) / str(count) for count in (FEW, MANY)}
        write_databases(settings, rows, databases)
        runs: dict[int, list[list[float]]] = {count: [] for count in databases}
        for _ in range(settings.repeats):
            for count, database in databases.items():
                runs[count].append(measure(settings, database, count, sum(row.size for row in rows)))
    few, many = ([statistics.median(each) for each in zip(*runs[count], strict=True)] for count in (FEW, MANY))
    table = [
        [what, f"{base * 1e3:.2f}", f"{found * 1e3:.2f}", f"{found / base:.2f}x", verdict(found <= base * MAX_RATIO)]
        for what, base, found in zip(MEASURES, few, many, strict=True)
    ]
    header = ["", f"{FEW} dates", f"{MANY:,} dates", "Ratio", f"Within {MAX_RATIO}x"]
    print_table("Mounted history, in milliseconds", header, table)
    worst = max(found / base for base, found in zip(few, many, strict=True))
    return [within(f"Start and queries with {MANY:,} mounted dates", f"with {FEW}", MAX_RATIO, worst)]


def write_databases(settings: Settings, rows: list[trades.Trade], databases: dict[int, Path]) -> None:
    """A stack writes two partitions. `DATE` gets all the rows, and each date around it a copy of a few."""
    with stack.running(settings, shards=1) as source, source.connect("router") as feed:
        for fed in (rows, rows[:OTHER_ROWS]):
            feed.sendall(trades.as_updates(fed, 100))
            stack.ask(feed, "")
            source.end_day()
        history = source.folder / "shard-0/hdb"
        asked, other = sorted(folder for folder in history.iterdir() if folder.is_dir())
        for count, database in databases.items():
            for days in range(-count // 2, count // 2):
                partition = database / f"{DATE + datetime.timedelta(days):%Y.%m.%d}"
                shutil.copytree(asked if days == 0 else other, partition)
            shutil.copy(history / "sym", database)


def measure(settings: Settings, database: Path, dates: int, total: int) -> list[float]:
    """The seconds that each of `MEASURES` takes."""
    began = time.perf_counter()
    with stack.running(settings, history=[{"name": "old", "path": str(database)}]) as fresh:
        start, queries = time.perf_counter() - began, []
        with fresh.connect("gateway") as gateway:
            for _ in range(1 + REPEATED_QUERIES):
                began = time.perf_counter()
                answer = stack.ask(gateway, QUERY)
                queries.append(time.perf_counter() - began)
                expect(QUERY, answer.aJ(), total)
            expect("count trade", stack.ask(gateway, "count trade").aJ(), ROWS + (dates - 1) * OTHER_ROWS)
    return [start, queries[0], statistics.median(queries[1:])]

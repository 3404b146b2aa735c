"""DuckDB and Polars, each set up in every way that might be its best."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import polars as pl

from bench import day
from bench.questions import Question

VERSIONS = {"DuckDB": duckdb.__version__, "Polars": pl.__version__}
LAYOUTS = ["sym, time", "time"]
# DuckDB's own size: small enough to skip by statistics, and large enough to scan quickly.
ROW_GROUP_ROWS = 122_880

Tables = dict[str, pl.DataFrame]


class Contender(NamedTuple):
    peer: str
    layout: str
    answer: Callable[[Question], Any]


def laid_out(market: day.Day) -> dict[str, Tables]:
    def in_order(order: list[str]) -> Tables:
        return {name: table.sort(order).rechunk().set_sorted(order[0]) for name, table in market.tables.items()}

    return {layout: in_order(layout.split(", ")) for layout in LAYOUTS}


def in_memory(market: day.Day, layouts: dict[str, Tables]) -> list[Contender]:
    contenders = []
    for layout, tables in layouts.items():
        database = _database()
        database.execute("CREATE TYPE symbol AS ENUM (SELECT unnest(?))", [sorted(market.busiest_first)])
        for name, table in tables.items():
            database.register("source", table.to_arrow())
            database.execute(f"CREATE TABLE {name} AS SELECT * REPLACE (sym::symbol AS sym) FROM source")
            database.unregister("source")
        contenders += _contenders(layout, database, {name: table.lazy() for name, table in tables.items()})
    return contenders


def on_parquet(layouts: dict[str, Tables], folder: Path) -> list[Contender]:
    """The files are not compressed, since the stack's partitions are not."""
    contenders = []
    for number, (layout, tables) in enumerate(layouts.items()):
        database, scans = _database(), {}
        database.execute("CREATE TYPE symbol AS VARCHAR; SET parquet_metadata_cache = true")
        for name, table in tables.items():
            file = folder / f"{name}-{number}.parquet"
            # Both peers skip row groups by a string's statistics. Polars reads its own enumerations far more slowly.
            plain = table.cast({"sym": pl.String})
            plain.write_parquet(file, compression="uncompressed", row_group_size=ROW_GROUP_ROWS)
            database.read_parquet(str(file)).create_view(name)
            scans[name] = pl.scan_parquet(file).set_sorted(layout.split(", ")[0])
        contenders += _contenders(layout, database, scans)
    # Or the kernel would be writing them out while queries are timed.
    os.sync()
    return contenders


def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"threads": pl.thread_pool_size()})
    database.execute("SET enable_progress_bar = false")
    # On a small day it takes a busy symbol for a rare one, and spends minutes on a join by nested loops.
    database.execute("SET asof_loop_join_threshold = 0")
    return database


def _contenders(layout: str, database: duckdb.DuckDBPyConnection, tables: dict[str, pl.LazyFrame]) -> list[Contender]:
    def in_polars(engine: Any, question: Question) -> pl.DataFrame:
        return question.polars(tables["trade"], tables["quote"]).collect(engine=engine)

    return [
        Contender("DuckDB", layout, lambda question: database.sql(question.sql).to_arrow_table()),
        *(Contender("Polars", layout, partial(in_polars, engine)) for engine in ("in-memory", "streaming")),
    ]

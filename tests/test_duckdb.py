"""The gateway's answers on three shards, against DuckDB's on one table.

SQL has no row order, and its nulls are not values. So each SQL query spells out what q implies: `n` is the order of
arrival, and a null is the least value.
"""

import random
from datetime import datetime, timedelta

import duckdb
import kola
import polars as pl
import pytest

from stack import HOST, manifest, table

OPEN = datetime(2024, 1, 2, 9, 30)
SYMS = [first + second for first in "ABCDEFGH" for second in "XYZ"]
BAR = "time_bucket(interval {minutes} minute, time, timestamp '2000-01-01')"
BY_SYM = "over (partition by sym order by n"

CASES = {
    "filter": (
        "select time,price,size from trade where sym in {syms},size>{size}",
        "select time, price, size from trade where sym in {sql_syms} and size > {size} order by n",
    ),
    "nulls are least": (
        "select sym,price from trade where price<{price}",
        "select sym, price from trade where price < {price} or price is null order by n",
    ),
    "time range": (
        "select sym,size from trade where time within {start} {end}",
        "select sym, size from trade where time between '{sql_start}' and '{sql_end}' order by n",
    ),
    "like and or": (
        'select sym,size from trade where (sym like "[AB]*") or size>{size}',
        "select sym, size from trade where sym[1] in ('A', 'B') or size > {size} order by n",
    ),
    "aggregates": (
        "select n:count i,sum size,avg price,lo:min price,hi:max price by sym from trade",
        "select sym, count(*), sum(size), avg(price), min(price), max(price) from trade group by sym order by sym",
    ),
    "first and last": (
        "select first price,last size,last time by venue from trade",
        "select venue, first(price order by n), last(size order by n), last(time order by n) from trade "
        "group by venue order by venue",
    ),
    "last rows": (
        "select by sym from select sym,time,price from trade",
        "select sym, time, price from trade qualify row_number() " + BY_SYM + " desc) = 1 order by sym",
    ),
    "vwap": (
        "select size wavg price by sym,venue from trade where not null price,size>0",
        "select sym, venue, sum(size * price) / sum(size) from trade where price is not null and size > 0 "
        "group by all order by all",
    ),
    "statistics": (
        "select v:var price,d:dev price,c:price cov size,r:price cor size by venue from trade "
        "where not null price,not null size",
        "select venue, var_pop(price), stddev_pop(price), covar_pop(price, size), corr(price, size) from trade "
        "where price is not null and size is not null group by venue order by venue",
    ),
    "median": (
        "select med price by sym from trade where not null price",
        "select sym, median(price) from trade where price is not null group by sym order by sym",
    ),
    "distinct": (
        "select distinct sym,venue from trade where size>{size}",
        "select sym, venue from trade where size > {size} group by all order by min(n)",
    ),
    "count distinct": (
        "select n:count distinct sym by venue from trade where size>{size}",
        "select venue, count(distinct sym) from trade where size > {size} group by venue order by venue",
    ),
    "bars": (
        "select o:first price,h:max price,l:min price,c:last price,v:sum size by sym,({minutes}*0D00:01) xbar time "
        "from trade where not null price",
        f"select sym, {BAR}, first(price order by n), max(price), min(price), last(price order by n), "
        "coalesce(sum(size), 0) from trade where price is not null group by all order by 1, 2",
    ),
    "spread": (
        "select spread:avg ask-bid,wide:sum 0.5<ask-bid by sym from quote",
        "select sym, avg(ask - bid), count(*) filter (ask - bid > 0.5) from quote group by sym order by sym",
    ),
    "fby": (
        "select sym,size from trade where size=(max;size) fby sym",
        "select sym, size from trade qualify size = max(size) over (partition by sym) order by n",
    ),
    "constraints in turn": (
        "select sym,price from trade where sym in {syms},price>avg price",
        "select sym, price from trade where sym in {sql_syms} qualify price > avg(price) over () order by n",
    ),
    "running and moving": (
        "select sym,cum,ma,before from update cum:sums size,ma:{window} mavg price,before:prev price by sym from trade",
        f"select sym, sum(coalesce(size, 0)) {BY_SYM}), avg(price) {BY_SYM} rows {{window}} - 1 preceding), "
        f"lag(price) {BY_SYM}) from trade order by n",
    ),
    "top": (
        "select[{window};>size] sym,size,time from trade",
        "select sym, size, time from trade order by size desc nulls last, n limit {window}",
    ),
    "tail": (
        "select[-{window}] sym,time from trade where venue=`N",
        "select sym, time from (from trade where venue = 'N' order by n desc limit {window}) order by n",
    ),
    "as-of join": (
        "select sym,time,bid,ask from aj[`sym`time;select sym,time from trade where size>{size};quote]",
        "select t.sym, t.time, bid, ask from trade t asof left join "
        "(from quote qualify row_number() over (partition by sym, time order by n desc) = 1) q "
        "on t.sym = q.sym and t.time >= q.time where size > {size} order by t.n",
    ),
    "left join": (
        "select sym,size,quotes from trade lj select quotes:count i by sym from quote where sym in {syms}",
        "select sym, size, quotes from trade left join "
        "(select sym, count(*) quotes from quote where sym in {sql_syms} group by sym) using (sym) order by n",
    ),
}


def made_up(rng, rows, lateness, **columns):
    """Times repeat, and with `lateness` they also go back."""
    times = [OPEN + timedelta(seconds=row // 3 - rng.choice([0, 0, lateness])) for row in range(rows)]
    syms = rng.choices(SYMS, [1 / (3 + rank) for rank in range(len(SYMS))], k=rows)
    cells = {name: [cell() for _ in range(rows)] for name, cell in columns.items()}
    return pl.DataFrame({"time": times, "sym": syms} | cells).with_columns(pl.col("time").dt.cast_time_unit("ns"))


@pytest.fixture(scope="module")
def engines(launch_for_module):
    rng = random.Random(1)

    def sometimes(cell):
        return lambda: None if rng.random() < 0.05 else cell()

    frames = {
        "trade": made_up(
            rng,
            6000,
            90,
            price=sometimes(lambda: rng.randrange(400, 800) / 8),
            size=sometimes(lambda: rng.randrange(1000)),
            venue=lambda: rng.choice("NPQ"),
        ),
        "quote": made_up(rng, 6000, 0, bid=lambda: rng.randrange(8) / 8, ask=lambda: 1 + rng.randrange(8) / 8),
    }
    tables = [table("trade", price="float", size="long", venue="symbol"), table("quote", bid="float", ask="float")]
    stack = launch_for_module.stack(manifest(shards=3, sharding={"strategy": "hash"}, tables=tables))
    router, database = kola.Q(HOST, stack.router_port), duckdb.connect()
    for name, frame in frames.items():
        for batch in frame.with_columns(pl.col(pl.String).cast(pl.Categorical)).iter_slices(700):
            router.sync(".u.upd", name, batch)
        database.register(name, frame.with_row_index("n").with_columns(pl.col("time").dt.cast_time_unit("us")))
    return kola.Q(HOST, stack.gateway_port), database


def parameters(seed):
    rng = random.Random(seed)
    syms = rng.sample(SYMS, rng.randint(2, 8))
    start, end = sorted(OPEN + timedelta(seconds=second) for second in rng.sample(range(1900), 2))
    return {
        "syms": "`" + "`".join(syms),
        "sql_syms": tuple(syms),
        "start": f"{start:%Y.%m.%dD%H:%M:%S}",
        "end": f"{end:%Y.%m.%dD%H:%M:%S}",
        "sql_start": start,
        "sql_end": end,
        "size": rng.randrange(950),
        "price": rng.randrange(50, 100),
        "minutes": rng.choice([1, 5, 7]),
        "window": rng.randint(2, 30),
    }


@pytest.mark.parametrize("case", CASES)
def test_the_gateway_agrees_with_duckdb(engines, case):
    gateway, database = engines
    for seed in range(4):
        text, sql = (query.format(**parameters(seed)) for query in CASES[case])
        ours = gateway.sync(f"0!{text}").fill_nan(None).rows()
        theirs = database.sql(sql).fetchall()
        assert len(ours) == len(theirs) > 0, text
        for our_row, their_row in zip(ours, theirs, strict=True):
            near = tuple(pytest.approx(cell, rel=1e-9) if isinstance(cell, float) else cell for cell in their_row)
            assert our_row == near, text

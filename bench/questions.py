"""The query suite: each question in q, in SQL and in Polars. Answers agree in their columns' order, not their rows'."""

import re
from collections.abc import Callable
from typing import NamedTuple

import polars as pl
from polars import col

from bench.common import BenchError
from bench.day import MINUTE


class Question(NamedTuple):
    name: str
    q: str
    sql: str
    polars: Callable[[pl.LazyFrame, pl.LazyFrame], pl.LazyFrame]
    """From trades and quotes."""

    def on_date(self, date: str) -> "Question":
        """With `date` as the first constraint on each stored table, as on an hdb."""
        dated = re.sub(
            r"from (trade|quote)( where )?", lambda m: f"from {m[1]} where date={date}{',' if m[2] else ''}", self.q
        )
        return self._replace(q=dated)


class Where(NamedTuple):
    q: str
    sql: str
    polars: pl.Expr

    def also(self, other: "Where") -> "Where":
        return Where(f"{self.q},{other.q}", f"{self.sql} AND {other.sql}", self.polars & other.polars)


def symbols(names: list[str]) -> Where:
    if len(names) == 1:
        return Where(f"sym=`{names[0]}", f"sym = '{names[0]}'::symbol", col("sym") == names[0])
    # A join with a list is far faster in DuckDB than a long `IN (...)`.
    listed = f"SELECT unnest('[{', '.join(names)}]'::symbol[])"
    return Where("sym in `" + "`".join(names), f"sym IN ({listed})", col("sym").is_in(names))


def minutes(first: str, last: str) -> Where:
    """As in q, the whole of the last minute counts."""
    start, end = (MINUTE * (60 * int(text[:2]) + int(text[3:])) for text in (first, last))
    end += MINUTE - 1
    return Where(f"time within {first} {last}", f"time BETWEEN {start} AND {end}", col("time").is_between(start, end))


def bar(width_minutes: int) -> tuple[str, pl.Expr]:
    width = width_minutes * MINUTE
    return f"time // {width} * {width}", col("time") // width * width


def rare_symbol(busiest_first: list[str]) -> str:
    return busiest_first[len(busiest_first) * 3 // 5 - 1]


def suite(busiest_first: list[str], only: str) -> list[Question]:
    """Those with `only` in their name, in either case."""
    if chosen := [question for question in _all(busiest_first) if only.lower() in question.name.lower()]:
        return chosen
    raise BenchError(f"no query has {only!r} in its name")


def _all(busiest_first: list[str]) -> list[Question]:
    rare, busy = symbols([rare_symbol(busiest_first)]), symbols(busiest_first[:1])
    fifty, thousand = symbols(busiest_first[9::100]), symbols(busiest_first[2::5])
    moment, hour = minutes("10:00", "10:04"), minutes("11:00", "11:59")
    price, size, spread = col("price"), col("size"), col("ask") - col("bid")
    vwap, vwap_sql = (price * size).sum() / size.sum(), "sum(price * size) / sum(size)"
    running = "(PARTITION BY sym ORDER BY time ROWS {} PRECEDING)".format

    def rows(name: str, table: str, columns: str, where: Where) -> Question:
        return Question(
            name,
            f"select {columns} from {table} where {where.q}",
            f"SELECT {columns} FROM {table} WHERE {where.sql}",
            lambda t, q: (t if table == "trade" else q).filter(where.polars).select(columns.split(",")),
        )

    def vwaps(name: str, where: Where) -> Question:
        return Question(
            name,
            f"select size wavg price,sum size by sym from trade where {where.q}",
            f"SELECT sym, {vwap_sql}, sum(size) FROM trade WHERE {where.sql} GROUP BY sym",
            lambda t, q: t.filter(where.polars).group_by("sym").agg(vwap, size.sum()),
        )

    def spreads(name: str, where: Where) -> Question:
        return Question(
            name,
            f"select avg ask-bid by sym from quote where {where.q}",
            f"SELECT sym, avg(ask - bid) FROM quote WHERE {where.sql} GROUP BY sym",
            lambda t, q: q.filter(where.polars).group_by("sym").agg(spread.mean()),
        )

    def last_quotes(name: str, where: Where) -> Question:
        return Question(
            name,
            f"select last bid,last ask by sym from quote where {where.q}",
            f"SELECT sym, arg_max(bid, time), arg_max(ask, time) FROM quote WHERE {where.sql} GROUP BY sym",
            lambda t, q: q.filter(where.polars).group_by("sym").agg(col("bid", "ask").last()),
        )

    def bars(name: str, width: int, where: Where | None) -> Question:
        prices = {"o": price.first(), "h": price.max(), "l": price.min(), "c": price.last(), "v": size.sum()}
        return Question(
            name,
            f"select o:first price,h:max price,l:min price,c:last price,v:sum size by sym,{width} xbar time.minute "
            f"from trade {f'where {where.q}' if where else ''}",
            f"SELECT sym, {bar(width)[0]}, arg_min(price, time), max(price), min(price), arg_max(price, time), "
            f"sum(size) FROM trade {f'WHERE {where.sql}' if where else ''} GROUP BY ALL",
            lambda t, q: (t.filter(where.polars) if where else t).group_by("sym", bar(width)[1]).agg(**prices),
        )

    def as_of(t: pl.LazyFrame, q: pl.LazyFrame, where: Where | None = None) -> pl.LazyFrame:
        t, q = (t.filter(where.polars), q.filter(where.polars)) if where else (t, q)
        return t.join_asof(q.select("time", "sym", "bid", "ask"), on="time", by="sym", check_sortedness=False)

    def as_of_sql(where: Where | None = None) -> str:
        trade, quote = (f"(FROM {table} WHERE {where.sql})" if where else table for table in ("trade", "quote"))
        return f"{trade} t ASOF LEFT JOIN {quote} q ON t.sym = q.sym AND t.time >= q.time"

    def prevailing(name: str, where: Where) -> Question:
        return Question(
            name,
            f"aj[`sym`time;select time,sym,price from trade where {where.q};select time,sym,bid,ask from quote]",
            f"SELECT t.time, t.sym, price, bid, ask FROM {as_of_sql(where)}",
            lambda t, q: as_of(t.select("time", "sym", "price"), q, where),
        )

    return [
        rows("Trades, rare symbol", "trade", "time,price,size", rare),
        rows("Quotes, rare symbol", "quote", "time,bid,ask,bsize,asize", rare),
        rows("Trades, busy symbol", "trade", "time,price,size", busy),
        rows("Quotes, busy symbol, 5 minutes", "quote", "time,bid,ask", busy.also(moment)),
        rows("Trades, 50 symbols, an hour", "trade", "time,sym,price,size", fifty.also(hour)),
        rows("Trades, 5 minutes", "trade", "time,sym,price,size", moment),
        rows("Large trades", "trade", "time,sym,price,size", Where("size>5000", "size > 5000", size > 5000)),
        Question(
            "Last price, busy symbol",
            f"select last price from trade where {busy.q}",
            f"SELECT arg_max(price, time) FROM trade WHERE {busy.sql}",
            lambda t, q: t.filter(busy.polars).select(price.last()),
        ),
        last_quotes("Last quote, 50 symbols", fifty),
        last_quotes("Last quote, 1,000 symbols", thousand),
        Question(
            "Last trade by symbol",
            "select last time,last price,last size by sym from trade",
            "SELECT sym, max(time), arg_max(price, time), arg_max(size, time) FROM trade GROUP BY sym",
            lambda t, q: t.group_by("sym").agg(col("time", "price", "size").last()),
        ),
        Question(
            "Count of quotes by symbol",
            "select count i by sym from quote",
            "SELECT sym, count(*) FROM quote GROUP BY sym",
            lambda t, q: q.group_by("sym").len(),
        ),
        Question(
            "Quotes a minute",
            "select count i by time.minute from quote",
            f"SELECT {bar(1)[0]}, count(*) FROM quote GROUP BY ALL",
            lambda t, q: q.group_by(bar(1)[1]).len(),
        ),
        Question(
            "Ten largest trades",
            "select[10;>size*price] time,sym,price,size from trade",
            "SELECT time, sym, price, size FROM trade ORDER BY size * price DESC LIMIT 10",
            lambda t, q: t.select("time", "sym", "price", "size").top_k(10, by=size * price),
        ),
        vwaps("VWAP, rare symbol", rare),
        vwaps("VWAP, busy symbol", busy),
        vwaps("VWAP, 1,000 symbols", thousand),
        vwaps("VWAP by symbol, an hour", hour),
        Question(
            "VWAP by symbol",
            "select size wavg price,sum size by sym from trade",
            f"SELECT sym, {vwap_sql}, sum(size) FROM trade GROUP BY sym",
            lambda t, q: t.group_by("sym").agg(vwap, size.sum()),
        ),
        Question(
            "Volume by exchange and hour",
            "select sum size by ex,60 xbar time.minute from trade",
            f"SELECT ex, {bar(60)[0]}, sum(size) FROM trade GROUP BY ALL",
            lambda t, q: t.group_by("ex", bar(60)[1]).agg(size.sum()),
        ),
        bars("1-minute bars, busy symbol", 1, busy),
        bars("5-minute bars, 50 symbols", 5, fifty),
        bars("30-minute bars, all symbols", 30, None),
        spreads("Spread, rare symbol", rare),
        spreads("Spread, busy symbol", busy),
        spreads("Spread, 50 symbols", fifty),
        spreads("Spread, 1,000 symbols, an hour", thousand.also(hour)),
        Question(
            "Spread and depth by symbol",
            "select avg ask-bid,max bsize+asize by sym from quote",
            "SELECT sym, avg(ask - bid), max(bsize + asize) FROM quote GROUP BY sym",
            lambda t, q: q.group_by("sym").agg(spread.mean(), (col("bsize") + col("asize")).max()),
        ),
        Question(
            "Deviation of price by symbol",
            "select dev price by sym from trade",
            "SELECT sym, stddev_pop(price) FROM trade GROUP BY sym",
            lambda t, q: t.group_by("sym").agg(price.std(ddof=0)),
        ),
        Question(
            "Moving average, busy symbol",
            f"select time,20 mavg price from trade where {busy.q}",
            f"SELECT time, avg(price) OVER (ORDER BY time ROWS 19 PRECEDING) FROM trade WHERE {busy.sql}",
            lambda t, q: t.filter(busy.polars).select("time", price.rolling_mean(20, min_samples=1)),
        ),
        Question(
            "Running volume, 50 symbols",
            f"update sums size by sym from select time,sym,size from trade where {fifty.q}",
            f"SELECT time, sym, sum(size) OVER {running('UNBOUNDED')} FROM trade WHERE {fifty.sql}",
            lambda t, q: t.filter(fifty.polars).select("time", "sym", size.cum_sum().over("sym")),
        ),
        Question(
            "Drawdown by symbol",
            "select max maxs[price]-price by sym from trade",
            f"SELECT sym, max(fall) FROM (SELECT sym, max(price) OVER {running('UNBOUNDED')} - price AS fall "
            "FROM trade) GROUP BY sym",
            lambda t, q: t.group_by("sym").agg((price.cum_max() - price).max()),
        ),
        Question(
            "Each symbol's largest trades (fby)",
            "select time,sym,price,size from trade where size=(max;size) fby sym",
            "SELECT time, sym, price, size FROM trade JOIN (SELECT sym, max(size) AS size FROM trade GROUP BY sym) "
            "USING (sym, size)",
            lambda t, q: t.filter(size == size.max().over("sym")).select("time", "sym", "price", "size"),
        ),
        Question(
            "Wide quotes, 50 symbols (fby)",
            f"select count i by sym from quote where {fifty.q},(ask-bid)>3.1*(avg;ask-bid) fby sym",
            f"SELECT sym, count(*) FROM quote JOIN (SELECT sym, avg(ask - bid) AS usual FROM quote WHERE {fifty.sql} "
            f"GROUP BY sym) USING (sym) WHERE {fifty.sql} AND ask - bid > 3.1 * usual GROUP BY sym",
            lambda t, q: q.filter(fifty.polars).filter(spread > 3.1 * spread.mean().over("sym")).group_by("sym").len(),
        ),
        Question(
            "Median price by symbol",
            "select med price by sym from trade",
            "SELECT sym, median(price) FROM trade GROUP BY sym",
            lambda t, q: t.group_by("sym").agg(price.median()),
        ),
        Question(
            "Median spread, 50 symbols",
            f"select med ask-bid by sym from quote where {fifty.q}",
            f"SELECT sym, median(ask - bid) FROM quote WHERE {fifty.sql} GROUP BY sym",
            lambda t, q: q.filter(fifty.polars).group_by("sym").agg(spread.median()),
        ),
        prevailing("As-of join, rare symbol", rare),
        prevailing("As-of join, busy symbol", busy),
        prevailing("As-of join, 50 symbols", fifty),
        Question(
            "Effective spread by symbol (as-of join)",
            "select avg 2*abs price-0.5*bid+ask by sym from "
            "aj[`sym`time;select time,sym,price from trade;select time,sym,bid,ask from quote]",
            f"SELECT t.sym, avg(2 * abs(price - 0.5 * (bid + ask))) FROM {as_of_sql()} GROUP BY t.sym",
            lambda t, q: as_of(t, q).group_by("sym").agg((2 * (price - 0.5 * (col("bid") + col("ask"))).abs()).mean()),
        ),
    ]

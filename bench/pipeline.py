"""Rows a second from a feed's socket until their bars can be queried, against ingest with no pipeline."""

import textwrap
import time
from statistics import median
from typing import Any

from bench import stack, trades
from bench.common import ROOT, Settings, expect, pump, rounds, wait_until
from bench.report import Outcome, at_least, print_table, spread, verdict

ROWS_PER_MESSAGE = 100
TARGET = 0.5
MINUTE = 60 * 10**9
POLL_SECONDS = 0.02
BAR_COLUMNS = {"time": "timestamp", "sym": "symbol", "volume": "long"} | dict.fromkeys(
    ["open", "high", "low", "close", "vwap"], "float"
)
PINS: list[dict[str, Any]] = [{"symbol": f"END{shard}", "shard": shard} for shard in range(2)]
VOLUME = "exec sum volume from bar"
# Counts the figures that differ from the same query's on the stored trades, which may add floats in another order.
DIFFERENCES = """{[stored;made]
  if[not key[stored]~key made;:-1];
  `long$sum sum 1e-9<abs 1-value[stored]%value made
  }[select open:first price,high:max price,low:min price,close:last price,volume:sum size,vwap:size wavg price
      by time:0D00:01 xbar time,sym from trade where not sym in `END0`END1;
    `time`sym xkey `time`sym xasc select time,sym,open,high,low,close,volume,vwap from bar]"""


def run(settings: Settings) -> list[Outcome]:
    rows = trades.make(trades.BLOCK_ROWS)
    plain, with_bars = [], []
    for _ in rounds("pipeline", settings.repeats):
        plain.append(rows_per_second(settings, rows, makes_bars=False))
        with_bars.append(rows_per_second(settings, rows, makes_bars=True))
    share = median(with_bars) / median(plain)
    print_table(
        f"One-minute bars, in millions of trades a second: the median of {settings.repeats} runs (slowest-fastest)",
        ["Ingest alone", "Ingest and bars", "Ratio", "Target"],
        [[spread(plain), spread(with_bars), f"{share:.2f}x", f"{TARGET}x: {verdict(share >= TARGET)}"]],
    )
    return [at_least("Ingest with the bars pipeline", "ingest alone", TARGET, share)]


def rows_per_second(settings: Settings, rows: list[trades.Trade], *, makes_bars: bool) -> float:
    script = textwrap.dedent((ROOT / "examples/bars.yaml").read_text().partition("source: |\n")[2])
    bar = {"name": "bar", "columns": [{"name": name, "type": kind} for name, kind in BAR_COLUMNS.items()]}
    pipelines = [{"name": "bars", "source": script}] if makes_bars else []
    tape = trades.Tape(ROWS_PER_MESSAGE)
    with (
        stack.running(settings, [*stack.TRADES, bar], pipelines=pipelines, sharding={"pins": PINS}) as fresh,
        fresh.connect("router") as feed,
        fresh.connect("gateway") as gateway,
    ):
        start = time.perf_counter()
        blocks = pump(feed, tape.frames, settings.seconds, after_each=tape.move_on)
        # A later trade on each shard closes the last window.
        last = rows[0]._replace(time=rows[0].time + blocks * tape.span + 2 * MINUTE)
        feed.sendall(trades.as_updates([last._replace(sym=pin["symbol"].encode()) for pin in PINS], len(PINS)))
        stack.ask(feed, "")
        volume = blocks * tape.volume
        if makes_bars:
            wait_until("the bars", lambda: stack.ask(gateway, VOLUME).aJ() >= volume, POLL_SECONDS)
        count = stack.ask(gateway, "count trade").aJ()
        seconds = time.perf_counter() - start
        expect("count trade", count, blocks * len(rows) + len(PINS))
        if makes_bars:
            expect("the bars' volume", stack.ask(gateway, VOLUME).aJ(), volume)
            expect("the number of wrong figures", stack.ask(gateway, DIFFERENCES).aJ(), 0)
        return blocks * len(rows) / seconds

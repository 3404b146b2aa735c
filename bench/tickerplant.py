"""Bytes a second through one tickerplant to one subscriber, against the bare relay."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median

import psutil

from bench import relay, stack, subscriber, trades, usage
from bench.common import Settings, rounds
from bench.relay import Throughput
from bench.report import Outcome, at_least, print_table, spread

ROWS_PER_MESSAGE = 1000
TARGET = 0.6
CHECKED_ROWS = 10_000


def run(settings: Settings) -> list[Outcome]:
    block = trades.block(ROWS_PER_MESSAGE).frames
    ours, relayed = [], []
    for _ in rounds("tickerplant", settings.repeats):
        ours.append(throughput(settings, block))
        relayed.append(relay.throughput(settings, block))
    table, shares = [], []
    for at, measure in enumerate(["A second", "A CPU-second of that process"]):
        our_rates, their_rates = ([each[at] for each in runs] for runs in (ours, relayed))
        shares.append(median(our_rates) / median(their_rates))
        table.append([measure, spread(our_rates, digits=0), spread(their_rates, digits=0), f"{shares[-1]:.0%}"])
    print_table(
        f"To one subscriber, in MB: the median of {settings.repeats} runs (slowest-fastest)",
        ["", "Tickerplant", "Bare relay", "Ratio"],
        table,
    )
    work = f"A tickerplant alone with one subscriber, {ROWS_PER_MESSAGE:,} rows a message"
    outcome = at_least(work, "the bare relay", TARGET, shares[0])
    return [outcome._replace(reached=f"{outcome.reached}; {shares[1]:.0%} by CPU time")]


def throughput(settings: Settings, block: bytes | bytearray) -> Throughput:
    """Timed until every row is synced and pushed. Only a router takes a feed, so one runs too."""
    blocks = relay.blocks_to_send(settings, block)
    with (
        ThreadPoolExecutor(1) as pool,
        stack.running(settings, shards=1) as fresh,
        fresh.connect("router") as feed,
        subscriber.subscribe(fresh, "tickerplant") as pushes,
        suspended([*fresh.of_role("rdb"), *fresh.of_role("wdb")]),
    ):
        checked = trades.make(CHECKED_ROWS)
        feed.sendall(trades.as_updates(checked, ROWS_PER_MESSAGE))
        subscriber.expect_rows(pushes, checked)

        (tickerplant,) = fresh.of_role("tickerplant")
        cpu_before, start = usage.cpu_seconds(tickerplant), time.perf_counter()
        received = pool.submit(subscriber.count_rows, pushes, blocks * trades.BLOCK_ROWS)
        for _ in range(blocks):
            feed.sendall(block)
        stack.ask(feed, "")
        received.result()
        seconds, cpu = time.perf_counter() - start, usage.cpu_seconds(tickerplant) - cpu_before
        return Throughput.of(blocks * len(block), seconds, cpu)


@contextmanager
def suspended(processes: list[psutil.Process]) -> Iterator[None]:
    """Killing them would only make `up` start them again."""
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in processes:
            process.resume()

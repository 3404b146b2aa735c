"""Rows a second from a feed's socket until a query sees them, against Valkey and a bare relay."""

import time
from collections.abc import Callable
from statistics import median

from bench import day, relay, stack, trades, valkey
from bench.common import MAX_RUN_BYTES, Settings, expect, pump, rounds
from bench.report import Outcome, at_least, print_table, spread
from bench.trades import BLOCK_ROWS

# Rows a message, and how many times Valkey's rate we must reach there.
TARGETS = {1: 5, 100: 30}
# The default `writedown.interval`. Times move on by it only now and then, since that takes CPU from the stack.
INTERVAL, BLOCKS_PER_FLUSH = 5 * day.MINUTE, 5


def run(settings: Settings) -> list[Outcome]:
    valkey_version = valkey.version()
    commands = valkey.as_commands(trades.make(BLOCK_ROWS))
    streams: list[float] = []
    ours: dict[int, list[float]] = {size: [] for size in TARGETS}
    relayed: dict[int, list[float]] = {size: [] for size in TARGETS}
    for _ in rounds("ingest", settings.repeats):
        streams.append(valkey.rows_per_second(settings, commands, BLOCK_ROWS))
        for size in TARGETS:
            block = trades.block(size)
            ours[size].append(with_flushes(settings, size))
            relayed[size].append(relay.throughput(settings, block.frames).per_second / len(block.frames) * BLOCK_ROWS)

    table, outcomes = [], []
    for size, target in TARGETS.items():
        lead, share = median(ours[size]) / median(streams), median(ours[size]) / median(relayed[size])
        rates = [spread(ours[size]), spread(streams), spread(relayed[size])]
        table.append([f"{size:,}", *rates, f"{lead:.1f}x", f"{share:.2f}x"])
        work = f"Ingest through the whole stack, {size} {'row' if size == 1 else 'rows'} a message"
        outcomes.append(at_least(work, "Valkey streams, pipelined", target, lead))
    print_table(
        f"Ingest, in millions of rows a second: the median of {settings.repeats} runs (slowest-fastest)",
        ["Rows a message", "TickStack", f"Valkey {valkey_version}", "Bare relay", "To Valkey", "To relay"],
        table,
    )
    return outcomes


def with_flushes(settings: Settings, rows_per_message: int) -> float:
    tape, blocks = trades.Tape(rows_per_message, INTERVAL), 0

    def after_each() -> None:
        nonlocal blocks
        blocks += 1
        if blocks % BLOCKS_PER_FLUSH == 0:
            tape.move_on()

    with stack.running(settings) as fresh, fresh.connect("gateway") as gateway:
        rate = rows_per_second(fresh, tape.block, settings.seconds, after_each=after_each)
        fresh.wait_for_write_down()
        in_memory = stack.ask(gateway, "exec sum rows from .ts.processes where role=`rdb").aJ()
        expect("that all but the last rows are written down", in_memory <= 2 * BLOCKS_PER_FLUSH * BLOCK_ROWS, True)
        return rate


def rows_per_second(
    running: stack.Stack,
    block: trades.Block,
    seconds: float,
    midway: Callable[[], None] = lambda: None,
    after_each: Callable[[], None] = lambda: None,
) -> float:
    """The table may have rows already."""
    count, volume = f"count {block.table}", f"exec sum size from {block.table}"
    with running.connect("router") as feed, running.connect("gateway") as gateway:
        rows_before, volume_before = stack.ask(gateway, count).aJ(), stack.ask(gateway, volume).aJ()
        start = time.perf_counter()
        blocks = pump(feed, block.frames, seconds / 2, MAX_RUN_BYTES // 2, after_each)
        midway()
        blocks += pump(feed, block.frames, seconds / 2, MAX_RUN_BYTES // 2, after_each)
        stack.ask(feed, "")
        # A query sees every acknowledged row, so there is nothing to poll for.
        rows = stack.ask(gateway, count).aJ() - rows_before
        elapsed = time.perf_counter() - start
        expect(count, rows, blocks * BLOCK_ROWS)
        expect(volume, stack.ask(gateway, volume).aJ() - volume_before, blocks * block.volume)
        return rows / elapsed

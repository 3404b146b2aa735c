"""The time from a feed to a subscriber at a steady rate, against a chain of two bare relays."""

import socket
import tempfile
from statistics import median

import numpy as np

from bench import probe, stack, subscriber, trades
from bench.common import Settings, expect, rounds
from bench.report import Outcome, print_table, spread, within

MESSAGES_PER_SECOND = 10_000
WARM_UP_MESSAGES = 1_000
# By name: the percentile, and how many times the relays' it may be.
TARGETS = {"median": (50, 1.5), "99th percentile": (99, 3)}
# The high half of each row's `size`, by which the probe finds the row's number in the low half.
MARK = 0x5AC3_E197
RELAYS = "Two bare relays"


def run(settings: Settings) -> list[Outcome]:
    rows = trades.make(WARM_UP_MESSAGES + max(1, int(settings.seconds * MESSAGES_PER_SECOND)))
    frames = trades.as_updates([row._replace(size=MARK << 32 | number) for number, row in enumerate(rows)], 1)
    paths = {"tickerplant": "Subscriber on the tickerplant", "router": "Subscriber on the router"}
    runs: dict[str, list[list[float]]] = {path: [] for path in [RELAYS, *paths.values()]}
    # With one shard, the tickerplant takes and pushes every message, as each relay does.
    with stack.running(settings, shards=1) as fresh, fresh.connect("router") as feed:
        for _ in rounds("latency", settings.repeats):
            runs[RELAYS].append(through_relays(settings, frames))
            for role, path in paths.items():
                with subscriber.subscribe(fresh, role) as pushes:
                    runs[path].append(percentiles(settings, frames, feed, pushes))
                stack.ask(feed, "")
                fresh.wait_for_write_down()
        with fresh.connect("gateway") as gateway:
            expect("count trade", stack.ask(gateway, "count trade").aJ(), settings.repeats * len(paths) * len(rows))

    figures = {path: list(zip(*each, strict=True)) for path, each in runs.items()}
    ratios = {
        path: [median(ours) / median(theirs) for ours, theirs in zip(each, figures[RELAYS], strict=True)]
        for path, each in figures.items()
    }
    print_table(
        f"Feed to subscriber at {MESSAGES_PER_SECOND:,} messages a second, in microseconds: "
        f"the median of {settings.repeats} runs (least-greatest)",
        ["Path", *map(str.capitalize, TARGETS), *(f"Ratio, {name}" for name in TARGETS)],
        [
            [path, *(spread(each, 1e-6, 0) for each in figures[path]), *(f"{ratio:.2f}x" for ratio in ratios[path])]
            for path in runs
        ],
    )
    return [
        within(f"Feed to subscriber through router and tickerplant, {name}", "a chain of two bare relays", limit, ratio)
        for (name, (_, limit)), ratio in zip(TARGETS.items(), ratios[paths["tickerplant"]], strict=True)
    ]


def through_relays(settings: Settings, frames: bytes) -> list[float]:
    """Only the second writes a file, as only the tickerplant does."""
    (feed, first_in), (first_out, second_in), (pushes, second_out) = (probe.socket_pair() for _ in range(3))
    with (
        feed,
        pushes,
        tempfile.NamedTemporaryFile(dir=settings.scratch) as log,
        probe.relaying(settings, first_in, first_out),
        probe.relaying(settings, second_in, second_out, log.name),
    ):
        return percentiles(settings, frames, feed, pushes)


def percentiles(settings: Settings, frames: bytes, feed: socket.socket, pushes: socket.socket) -> list[float]:
    times = probe.times(settings, "pace", feed, pushes, frames, MESSAGES_PER_SECOND, MARK)[WARM_UP_MESSAGES:]
    return [float(np.percentile(times, percentile)) for percentile, _ in TARGETS.values()]

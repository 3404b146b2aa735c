"""The CPU time that a row costs all the roles together, at eight shards and at one."""

from statistics import median

from bench import stack, trades, usage
from bench.common import Settings, rounds
from bench.report import Outcome, print_table, spread, within

FEW, MANY = 1, 8
ROWS_PER_MESSAGE = 100
TARGET = 1.5
# Turns `--seconds` into an amount, since both stacks must take the same rows.
BLOCKS_PER_SECOND = 50


def run(settings: Settings) -> list[Outcome]:
    blocks = max(1, int(settings.seconds * BLOCKS_PER_SECOND))
    costs: dict[int, list[float]] = {FEW: [], MANY: []}
    for _ in rounds("shards", settings.few_repeats):
        for shards, runs in costs.items():
            runs.append(cpu_seconds(settings, shards, blocks) / (blocks * trades.BLOCK_ROWS))
    ratio = median(costs[MANY]) / median(costs[FEW])
    print_table(
        f"CPU time for each of {blocks * trades.BLOCK_ROWS:,} rows, in nanoseconds: "
        f"the median of {settings.few_repeats} runs (least-greatest)",
        [f"{FEW} shard", f"{MANY} shards", "Ratio"],
        [[*(spread(runs, 1e-9, 0) for runs in costs.values()), f"{ratio:.2f}x"]],
    )
    return [within(f"CPU per row at {MANY} shards", f"at {FEW} shard", TARGET, ratio)]


def cpu_seconds(settings: Settings, shards: int, blocks: int) -> float:
    # With times that stand still only size would cause a flush, and small shards might never write a row down.
    tape = trades.Tape(ROWS_PER_MESSAGE)
    with (
        stack.running(settings, shards=shards) as fresh,
        fresh.connect("router") as feed,
        fresh.connect("gateway") as gateway,
    ):
        before = usage.stack_cpu_seconds(fresh)
        for _ in range(blocks):
            feed.sendall(tape.frames)
            tape.move_on()
        stack.ask(feed, "")
        fresh.wait_for_write_down()
        spent = usage.stack_cpu_seconds(fresh) - before
        stack.expect_trades(gateway, blocks * trades.BLOCK_ROWS, blocks * tape.volume)
        return spent

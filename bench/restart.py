"""Ingest of a burst in which an rdb is killed, restarts and catches up, against the same burst undisturbed."""

from statistics import median

from bench import ingest, stack, trades
from bench.common import Settings, rounds
from bench.report import Outcome, at_least, print_table, spread

ROWS_PER_MESSAGE = 100
TARGET = 0.6


def run(settings: Settings) -> list[Outcome]:
    block = trades.block(ROWS_PER_MESSAGE)
    alone, disturbed = [], []
    for _ in rounds("restart", settings.few_repeats):
        with stack.running(settings) as fresh:
            alone.append(ingest.rows_per_second(fresh, block, settings.seconds))
        with stack.running(settings) as fresh:
            # `up` starts it again. The count that stops the clock waits until it has replayed the log.
            disturbed.append(ingest.rows_per_second(fresh, block, settings.seconds, fresh.of_role("rdb")[0].kill))
    share = median(disturbed) / median(alone)
    print_table(
        f"An opening burst, in millions of rows a second: the median of {settings.few_repeats} runs (slowest-fastest)",
        ["Ingest alone", "With an rdb killed halfway", "Ratio"],
        [[spread(alone), spread(disturbed), f"{share:.0%}"]],
    )
    return [at_least("Ingest of an opening burst while an rdb restarts and catches up", "ingest alone", TARGET, share)]

"""Ingest while a client asks the query suite without pause, against ingest alone."""

import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench import answers, day, ingest, questions, stack, trades
from bench.common import Settings, rounds
from bench.report import Outcome, at_least, print_table, spread

ROWS_PER_MESSAGE = 100
TARGET = 0.4
# The feed has a table of its own, in the same processes and flushes, so that the right answers stay the same.
FED_TABLE = "tape"


class Analyst:
    """Goes round the suite, and on from where it stopped."""

    def __init__(self, gateway: answers.Gateway, suite: list[questions.Question]) -> None:
        self.gateway = gateway
        self.requests = {question.name: answers.request(question.q) for question in suite}
        self.at_rest = {name: bytes(gateway.ask(request)) for name, request in self.requests.items()}
        self.turns: Iterator[str] = itertools.cycle(self.requests)
        self.unlike: set[tuple[str, bytes]] = set()

    def ask_until(self, stop: threading.Event) -> float:
        """Returns queries a second."""
        start, count = time.perf_counter(), 0
        while count == 0 or not stop.is_set():
            name = next(self.turns)
            reply = bytes(self.gateway.ask(self.requests[name]))
            if reply != self.at_rest[name]:
                self.unlike.add((name, reply))
            count += 1
        return count / (time.perf_counter() - start)

    def check(self) -> None:
        """A flush changes the order of a sum, so other bytes may be right too. Decoding them waits until now."""
        while self.unlike:
            name, reply = self.unlike.pop()
            at_rest = answers.of_gateway(self.at_rest[name])
            answers.check(f"{name}: the gateway during ingest", at_rest, answers.of_gateway(reply))


def run(settings: Settings) -> list[Outcome]:
    market, block = day.simulate(settings.quotes), trades.block(ROWS_PER_MESSAGE, FED_TABLE)
    suite = questions.suite(market.busiest_first, settings.only)
    alone, beside, answered = [], [], []
    with (
        stack.running(settings, [*day.MANIFEST_TABLES, trades.schema(FED_TABLE)]) as fresh,
        fresh.connect("gateway") as link,
        ThreadPoolExecutor(1) as pool,
    ):
        fresh.feed(market)
        analyst = Analyst(answers.Gateway(link), suite)
        for _ in rounds("busy", settings.few_repeats):
            alone.append(ingest.rows_per_second(fresh, block, settings.seconds))
            fresh.wait_for_write_down()
            stop = threading.Event()
            asking = pool.submit(analyst.ask_until, stop)
            try:
                beside.append(ingest.rows_per_second(fresh, block, settings.seconds))
            finally:
                stop.set()
            answered.append(asking.result())
            analyst.check()
            fresh.wait_for_write_down()
    share = median(beside) / median(alone)
    print_table(
        f"With queries, in millions of rows a second: the median of {settings.few_repeats} runs (slowest-fastest)",
        ["Ingest alone", "While queries run", "Ratio", "Queries a second"],
        [[spread(alone), spread(beside), f"{share:.0%}", spread(answered, 1, 0)]],
    )
    return [at_least("Ingest while the query suite runs", "ingest alone", TARGET, share)]

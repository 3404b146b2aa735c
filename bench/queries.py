"""Queries on a day of trades and quotes, while it is open and once it is closed, against DuckDB and Polars."""

import math
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from bench import answers, day, peers, questions, stack
from bench.common import Settings, note, timed, usual
from bench.questions import Question
from bench.report import Outcome, at_least, print_table

TODAY_TARGET, CLOSED_TARGET = 4, 5
# How many times slower than the faster peer a query on today's data may be.
MAX_LAG = 2
# A contender's first run is its only one if it takes this long, and this many times the best first run.
HOPELESS_SECONDS, HOPELESS = 0.1, 3


class Timing(NamedTuple):
    rows: int
    first: float
    ours: float
    theirs: dict[tuple[str, str], float]
    """By peer and layout."""


class Results:
    """Each peer keeps to the one layout that suits it best over the whole suite."""

    def __init__(self, timings: dict[str, Timing]) -> None:
        def best_layout(peer: str) -> str:
            return min(peers.LAYOUTS, key=lambda by: geometric_mean(t.theirs[peer, by] for t in timings.values()))

        self.timings = timings
        self.best = [(peer, best_layout(peer)) for peer in peers.VERSIONS]
        self.leads = {name: min(t.theirs[best] for best in self.best) / t.ours for name, t in timings.items()}
        self.lead = geometric_mean(self.leads.values())
        self.lagging = sum(lead * MAX_LAG < 1 for lead in self.leads.values())

    def cells(self, name: str) -> list[str]:
        timing = self.timings[name]
        times = [timing.first, timing.ours, *(timing.theirs[best] for best in self.best)]
        return [*(f"{seconds * 1000:.2f}" for seconds in times), f"{self.leads[name]:.2f}x"]

    def describe(self) -> str:
        strict = geometric_mean(min(timing.theirs.values()) / timing.ours for timing in self.timings.values())
        worst = min(self.leads, key=self.leads.__getitem__)
        return (
            f"the geometric mean of the lead over the faster peer is {self.lead:.2f}x, "
            f"or {strict:.2f}x if each may change its layout for each query.\n"
            f"  {self.lagging} of {len(self.leads)} are more than {MAX_LAG} times worse. "
            f"The least lead is {self.leads[worst]:.2f}x: {worst}.\n"
            f"  Best layouts: {'; '.join(f'{peer} by {layout}' for peer, layout in self.best)}."
        )


def run(settings: Settings) -> list[Outcome]:
    note("queries: simulating a day")
    market = day.simulate(settings.quotes)
    suite, layouts = questions.suite(market.busiest_first, settings.only), peers.laid_out(market)
    with (
        stack.running(settings, day.MANIFEST_TABLES) as fresh,
        fresh.connect("gateway") as link,
        tempfile.TemporaryDirectory(dir=settings.scratch) as folder,
    ):
        fresh.feed(market)
        gateway = answers.Gateway(link)

        def measure(asked: list[Question], contenders: list[peers.Contender]) -> Results:
            return Results({each.name: compare(each, gateway, contenders, settings.repeats) for each in asked})

        today = measure(suite, peers.in_memory(market, layouts))
        note("queries: closing the date")
        date = fresh.end_day()
        closed = measure([question.on_date(date) for question in suite], peers.on_parquet(layouts, Path(folder)))
    return report(settings, today, closed)


def compare(question: Question, gateway: answers.Gateway, contenders: list[peers.Contender], repeats: int) -> Timing:
    note(f"queries: {question.name}")
    ask = partial(gateway.ask, answers.request(question.q))
    first, reply = timed(ask)
    answer = answers.of_gateway(reply)
    ours = usual(ask, repeats)

    firsts = []
    for contender in contenders:
        seconds, result = timed(partial(contender.answer, question))
        answers.check(f"{question.name}: {contender.peer}", answer, answers.of_peer(result))
        firsts.append(seconds)
    theirs: dict[tuple[str, str], float] = {}
    for (peer, layout, work), seconds in zip(contenders, firsts, strict=True):
        if seconds <= max(HOPELESS_SECONDS, HOPELESS * min(firsts)):
            seconds = usual(partial(work, question), repeats)
        theirs[peer, layout] = min(theirs.get((peer, layout), math.inf), seconds)
    return Timing(answer.height, first, ours, theirs)


def report(settings: Settings, today: Results, closed: Results) -> list[Outcome]:
    columns = ["TickStack", *peers.VERSIONS, "Lead"]
    versions = " and ".join(f"{peer} {version}" for peer, version in peers.VERSIONS.items())
    print_table(
        f"Queries on {settings.quotes:,} quotes and {settings.quotes // 10:,} trades beside {versions}, "
        f"in milliseconds: the median of at least {settings.repeats} runs",
        ["Query", "Rows", "Today: first run", *columns, "Closed: first run", *columns],
        [[name, f"{each.rows:,}", *today.cells(name), *closed.cells(name)] for name, each in today.timings.items()],
    )
    print(f"\nToday: {today.describe()}\nClosed: {closed.describe()}", flush=True)
    faster = "the faster of DuckDB and Polars"
    worst = f"{1 / min(today.leads.values()):.2f}x; {today.lagging} of {len(today.leads)} over"
    return [
        at_least("The query suite on today's data, geometric mean", faster, TODAY_TARGET, today.lead),
        Outcome("The same, the worst query's time", faster, f"within {MAX_LAG}x", worst, today.lagging == 0),
        at_least(
            "The query suite on a closed date, geometric mean", "the same, on Parquet", CLOSED_TARGET, closed.lead
        ),
    ]

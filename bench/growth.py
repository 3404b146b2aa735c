"""Whether time and memory grow faster than the work, at ten times the rows, the symbols and the subscribers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from bench import answers, day, questions, stack, subscriber, trades, usage
from bench.common import Settings, note, timed, usual
from bench.report import Outcome, print_table, within

GROWTH = 10
SUBSCRIBERS = 10
ROWS_PER_MESSAGE = 1000
# Turns `--seconds` into the amount that each subscriber is sent.
BLOCKS_PER_SECOND = 5
ROLES = ["router", "tickerplant", "rdb", "wdb", "idb", "hdb", "gateway"]
SAMPLE_SECONDS = 0.02
HEAP = "Peak heap, MB"

Figures = dict[str, float]


def run(settings: Settings) -> list[Outcome]:
    quotes = settings.quotes // GROWTH
    days = [day.simulate(quotes), day.simulate(settings.quotes), day.simulate(quotes, GROWTH * day.SYMBOLS)]
    # Every day is asked the same queries, so their symbols must have traded in each.
    traded = set.intersection(*(set(market.tables["trade"]["sym"].unique()) for market in days))
    suite = questions.suite([name for name in days[0].busiest_first if name in traded], settings.only)
    base, more_rows, more_symbols = (through_a_day(settings, market, suite) for market in days)
    # The write-down suite holds memory by rows to a stricter limit.
    del more_rows[HEAP]
    pairs = {
        "rows": (base, more_rows),
        "symbols": (base, more_symbols),
        "subscribers": (to_subscribers(settings, SUBSCRIBERS), to_subscribers(settings, GROWTH * SUBSCRIBERS)),
    }
    table, outcomes = [], []
    for what, (small, large) in pairs.items():
        growths = {measure: large[measure] / small[measure] for measure in large}
        table += [
            [what, name, f"{small[name]:,.3f}", f"{large[name]:,.3f}", f"{x:.2f}x"] for name, x in growths.items()
        ]
        work = f"{'Time and memory' if HEAP in large else 'Time'} at {GROWTH} times the {what}"
        outcomes.append(within(work, "a tenth as many", GROWTH, max(growths.values())))
    print_table(
        f"Growth from {quotes:,} quotes, {day.SYMBOLS:,} symbols and {SUBSCRIBERS} subscribers",
        [f"{GROWTH} times the", "Measure", "Before", "After", "Growth"],
        table,
    )
    return outcomes


def through_a_day(settings: Settings, market: day.Day, suite: list[questions.Question]) -> Figures:
    note(f"growth: {market.tables['quote'].height:,} quotes in {len(market.busiest_first):,} symbols")
    with stack.running(settings, day.MANIFEST_TABLES) as fresh, fresh.connect("gateway") as link:
        gateway, replies, queries = answers.Gateway(link), [], 0.0
        with usage.peak_heaps(fresh, ROLES, SAMPLE_SECONDS) as heaps:
            before = usage.stack_cpu_seconds(fresh)
            fresh.feed(market)
            ingest = usage.stack_cpu_seconds(fresh) - before
            for question in suite:
                ask = partial(gateway.ask, answers.request(question.q))
                replies.append(bytes(ask()))
                queries += usual(ask, settings.few_repeats)
            end_of_day, date = timed(fresh.end_day)
        stack.expect_closed(link, market, date)
    for question, reply in zip(suite, replies, strict=True):
        expected = question.polars(market.tables["trade"].lazy(), market.tables["quote"].lazy()).collect()
        answers.check(f"{question.name}: Polars", answers.of_gateway(reply), answers.of_peer(expected))
    return {
        "Ingest and write-down, CPU seconds": ingest,
        "The query suite, seconds": queries,
        "End of day, seconds": end_of_day,
        HEAP: sum(heaps.values()) / 1e6,
    }


def to_subscribers(settings: Settings, count: int) -> Figures:
    """By the stack's CPU time, since so many subscribers take much of the machine themselves."""
    note(f"growth: {count} subscribers")
    block, blocks = trades.block(ROWS_PER_MESSAGE), max(1, int(settings.seconds * BLOCKS_PER_SECOND))
    rows = blocks * trades.BLOCK_ROWS
    with ThreadPoolExecutor(count) as pool, stack.running(settings) as fresh, ExitStack() as connections:
        feed, gateway = (connections.enter_context(fresh.connect(role)) for role in ("router", "gateway"))
        subscribers = [connections.enter_context(subscriber.subscribe(fresh, "router")) for _ in range(count)]
        with usage.peak_heaps(fresh, ROLES, SAMPLE_SECONDS) as heaps:
            before = usage.stack_cpu_seconds(fresh)
            receiving = [pool.submit(subscriber.count_rows, each, rows) for each in subscribers]
            for _ in range(blocks):
                feed.sendall(block.frames)
            stack.ask(feed, "")
            for each in receiving:
                each.result()
            fresh.wait_for_write_down()
            spent = usage.stack_cpu_seconds(fresh) - before
        stack.expect_trades(gateway, rows, blocks * block.volume)
    return {"Ingest and pushing, CPU seconds": spent, HEAP: sum(heaps.values()) / 1e6}

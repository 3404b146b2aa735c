"""What each role costs while it has clients but no traffic."""

import time

import psutil

from bench import stack, trades
from bench.common import Settings, expect
from bench.report import Outcome, print_table, verdict

MAX_MEGABYTES = 30
MAX_PERCENT = 1
WARM_UP_ROWS = 10_000
# The kernel counts CPU time in steps of 10 ms, which over this long is 0.1% of a core.
WATCH_SECONDS = 10


def run(settings: Settings) -> list[Outcome]:
    with stack.running(settings) as fresh, fresh.connect("router") as feed, fresh.connect("gateway") as gateway:
        # Work first, so that nothing a role starts lazily goes uncounted.
        feed.sendall(trades.as_updates(trades.make(WARM_UP_ROWS), 100))
        stack.ask(feed, "")
        expect("count trade", stack.ask(gateway, "count trade").aJ(), WARM_UP_ROWS)

        roles = {process["name"]: psutil.Process(process["pid"]) for process in fresh.processes}
        for role in roles.values():
            role.cpu_percent()
        time.sleep(WATCH_SECONDS)
        costs = {name: (role.memory_info().rss / 1e6, role.cpu_percent()) for name, role in roles.items()}
    met = {name: megabytes < MAX_MEGABYTES and percent < MAX_PERCENT for name, (megabytes, percent) in costs.items()}
    table = [[name, *(f"{figure:.1f}" for figure in cost), verdict(met[name])] for name, cost in costs.items()]
    header = ["Process", "Resident MB", "% of a core", f"Under {MAX_MEGABYTES} MB and {MAX_PERCENT}%"]
    print_table(f"Idle, over {WATCH_SECONDS} seconds", header, table)
    reached = "{:.0f} MB and {:.1f}%".format(*map(max, zip(*costs.values(), strict=True)))
    return [Outcome("An idle role", "", f"under {MAX_MEGABYTES} MB and {MAX_PERCENT}%", reached, all(met.values()))]

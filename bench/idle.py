"""What each role costs while it has clients but no traffic."""

import time

import psutil

from bench import stack, trades
from bench.common import Settings, expect, print_table, verdict

MAX_MEGABYTES = 30
MAX_PERCENT = 1
WARM_UP_ROWS = 10_000
# The kernel counts CPU time in steps of 10 ms, which over this long is 0.05% of a core.
WATCH_SECONDS = 20


def run(settings: Settings) -> None:
    with stack.running(settings) as fresh, fresh.connect("router") as feed, fresh.connect("gateway") as gateway:
        # Work first, so that nothing a role starts lazily goes uncounted.
        feed.sendall(trades.as_updates(trades.make(WARM_UP_ROWS), 100))
        stack.ask(feed, "")
        expect("count trade", stack.ask(gateway, "count trade").aJ(), WARM_UP_ROWS)

        roles = {process["name"]: psutil.Process(process["pid"]) for process in fresh.processes}
        for role in roles.values():
            role.cpu_percent()
        time.sleep(WATCH_SECONDS)
        table = []
        for name, role in roles.items():
            megabytes, percent = role.memory_info().rss / 1e6, role.cpu_percent()
            met = megabytes < MAX_MEGABYTES and percent < MAX_PERCENT
            table.append([name, f"{megabytes:.1f}", f"{percent:.1f}", verdict(met)])
    header = ["Process", "Resident MB", "% of a core", f"Under {MAX_MEGABYTES} MB and {MAX_PERCENT}%"]
    print_table(f"Idle, over {WATCH_SECONDS} seconds", header, table)

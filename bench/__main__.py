"""Runs the suites that are named, or all of them."""

import argparse
import os
import platform
import signal
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from bench import (
    busy,
    growth,
    idle,
    ingest,
    lastprice,
    latency,
    mounted,
    pipeline,
    queries,
    restart,
    shards,
    tickerplant,
    writedown,
)
from bench.common import ROOT, BenchError, Settings, note, timed
from bench.report import Outcome, print_summary

SUITES: dict[str, Callable[[Settings], list[Outcome]]] = {
    "ingest": ingest.run,
    "tickerplant": tickerplant.run,
    "latency": latency.run,
    "queries": queries.run,
    "lastprice": lastprice.run,
    "busy": busy.run,
    "restart": restart.run,
    "shards": shards.run,
    "growth": growth.run,
    "writedown": writedown.run,
    "pipeline": pipeline.run,
    "mounted": mounted.run,
    "idle": idle.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", default=list(SUITES), help=", ".join(SUITES))
    parser.add_argument("--repeats", type=int, default=5, help="runs behind each median")
    parser.add_argument("--seconds", type=float, default=2, help="how long a run feeds for")
    parser.add_argument("--quotes", type=int, default=20_000_000, help="in the day that is written down and queried")
    parser.add_argument("--only", default="", metavar="TEXT", help="ask only the queries with this in their name")
    parser.add_argument("--dir", type=Path, default=ROOT / "target", help="a folder on the disk to be measured")
    args = parser.parse_args()
    if unknown := [name for name in args.suites if name not in SUITES]:
        parser.error(f"no suite {unknown[0]!r}; choose from {', '.join(SUITES)}")
    if args.repeats < 1 or args.seconds <= 0:
        parser.error("--repeats and --seconds must be above 0")
    if args.quotes < 1_000_000:
        parser.error("--quotes must be at least 1000000, so that a rare symbol has some")
    binary = Path(os.environ.get("TICKSTACK_BIN", ROOT / "target/release/tickstack"))
    if not binary.is_file():
        raise BenchError(f"{binary} is missing: run `make bench`, or set TICKSTACK_BIN to a release build")

    memory = psutil.virtual_memory().total / 2**30
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB; ", end="")
    print(f"load average {os.getloadavg()[0]:.2f} at the start", flush=True)
    args.dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=args.dir) as scratch:
        settings = Settings(
            binary.resolve(), Path(scratch).resolve(), args.repeats, args.seconds, args.quotes, args.only
        )
        outcomes = []
        for name in args.suites:
            seconds, found = timed(partial(SUITES[name], settings))
            note(f"{name}: took {seconds:.0f} seconds")
            outcomes += found
    print_summary(outcomes)
    if args.only:
        print(f"\nOnly the queries with {args.only!r} in their name were asked.")


if __name__ == "__main__":
    # Unwinding stops the servers and deletes their files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except BenchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")

"""What write-down costs: memory as the day grows, and the merge beside a plain copy."""

import os
import shutil
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench import day, stack, usage
from bench.common import Settings, note, wait_until
from bench.report import Outcome, print_table, verdict, within

GROWTH = 10
MAX_HEAP_GROWTH = 1.5
MAX_MERGE_TO_COPY = 3
# An rdb also holds what arrives during a flush, so both days must come at one pace.
ROWS_PER_SECOND = 1_000_000
SAMPLE_SECONDS = 0.002
DEFAULT: Mapping[str, str] = {}
BY_SIZE = {"maxBytes": "8Mi", "interval": "24h"}


class Run(NamedTuple):
    heaps: dict[str, int]
    """For each role, the most that any shard's process held."""
    segments: int
    merged_bytes: int
    merge: float
    copy: float


def run(settings: Settings) -> list[Outcome]:
    whole, quiet = day.simulate(settings.quotes), day.simulate(settings.quotes // GROWTH)
    short = day.Day(
        whole.busiest_first, {name: rows.head(rows.height // GROWTH) for name, rows in whole.tables.items()}
    )
    by_time, by_size = (through_a_day(settings, whole, policy) for policy in (DEFAULT, BY_SIZE))
    # Until `maxBytes` binds, a busier day has larger segments. The last pair shows what that costs.
    pairs = [
        ("longer", "5 minutes", through_a_day(settings, short, DEFAULT), by_time, True),
        ("busier", "8 MiB", through_a_day(settings, quiet, BY_SIZE), by_size, True),
        ("busier", "5 minutes", through_a_day(settings, quiet, DEFAULT), by_time, False),
    ]
    heaps, growths = [], []
    for difference, flush, small, large, has_target in pairs:
        for role in small.heaps:
            growth = large.heaps[role] / small.heaps[role]
            target = f"{MAX_HEAP_GROWTH}x: {verdict(growth < MAX_HEAP_GROWTH)}" if has_target else ""
            growths += [growth] if has_target else []
            sizes = [f"{each.heaps[role] / 1e6:.1f}" for each in (small, large)]
            heaps.append([difference, flush, role, *sizes, f"{growth:.2f}x", target])
    header = [f"{GROWTH} times", "Flush every", "Role", "Small day", "Large day", "Growth", "Target"]
    print_table(
        f"Peak heap through a day and its merge, in MB. The large has {settings.quotes:,} quotes", header, heaps
    )

    merges = []
    for flush, each in (("5 minutes", by_time), ("8 MiB", by_size)):
        ratio = each.merge / each.copy
        figures = [str(each.segments), f"{each.merged_bytes / 1e6:,.0f}", f"{each.merge:.2f}", f"{each.copy:.2f}"]
        target = f"{MAX_MERGE_TO_COPY}x: {verdict(ratio <= MAX_MERGE_TO_COPY)}"
        merges.append([flush, *figures, f"{ratio:.2f}x", target])
    header = ["Flush every", "Segments", "MB", "Merge", "Copy and sync", "Ratio", "Target"]
    print_table("The end of the large day, in seconds", header, merges)
    slowest = max(each.merge / each.copy for each in (by_time, by_size))
    return [
        within(
            f"Peak heap of an rdb or wdb at {GROWTH} times the rows", "the small day", MAX_HEAP_GROWTH, max(growths)
        ),
        within("The merge at end of day", "copying its files", MAX_MERGE_TO_COPY, slowest),
    ]


def through_a_day(settings: Settings, market: day.Day, policy: Mapping[str, str]) -> Run:
    rows, frames = sum(table.height for table in market.tables.values()), market.updates
    note(f"writedown: a day of {rows:,} rows")
    seconds_per_frame = rows / ROWS_PER_SECOND / len(frames)
    with (
        stack.running(settings, day.MANIFEST_TABLES, writedown=policy) as fresh,
        fresh.connect("router") as feed,
        fresh.connect("gateway") as gateway,
    ):
        with usage.peak_heaps(fresh, ["rdb", "wdb"], SAMPLE_SECONDS) as heaps:
            start = time.perf_counter()
            for number, frame in enumerate(frames):
                time.sleep(max(0, start + number * seconds_per_frame - time.perf_counter()))
                feed.sendall(frame)
            stack.ask(feed, "")
            fresh.wait_for_write_down()

            date = stack.ask(feed, "string .u.d").aS()
            partitions = [shard / "hdb" / date for shard in sorted(fresh.folder.glob("shard-*"))]
            # A virtual machine pays its host for each page of cache that it has not used lately. Every timed copy but
            # the first gets the pages of the one before, so the merge is given the same.
            time_to_copy(sorted(fresh.folder.glob("shard-*/segments")), fresh.folder / "copy")
            start = time.perf_counter()
            stack.ask(feed, f".ts.close[{date}]")
            wait_until("the merge", lambda: all(partition.exists() for partition in partitions))
            merge = time.perf_counter() - start
        wait_until("the hdb", lambda: stack.ask(feed, f"count .ts.pending[{date}]").aJ() == 0)
        stack.expect_closed(gateway, market, date)

        segments = len(list(fresh.folder.glob(f"shard-*/segments/{date}/*")))
        size = sum(file.stat().st_size for folder in partitions for file in folder.rglob("*") if file.is_file())
        copy = median(time_to_copy(partitions, fresh.folder / "copy") for _ in range(settings.repeats))
        return Run(heaps, segments, size, merge, copy)


def time_to_copy(folders: list[Path], target: Path) -> float:
    """All at once, as the shards merge. `copyfile` moves the bytes within the kernel, and never shares blocks."""

    def copy(number: int) -> None:
        copied = shutil.copytree(folders[number], target / str(number), copy_function=shutil.copyfile)
        for path in [*copied.rglob("*"), copied]:
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    os.sync()
    start = time.perf_counter()
    with ThreadPoolExecutor(len(folders)) as pool:
        list(pool.map(copy, range(len(folders))))
    seconds = time.perf_counter() - start
    shutil.rmtree(target)
    return seconds

"""The CPU time and memory that processes take."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil

from bench import stack


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def stack_cpu_seconds(running: stack.Stack) -> float:
    return sum(cpu_seconds(psutil.Process(each["pid"])) for each in running.processes)


@contextmanager
def peak_heaps(running: stack.Stack, roles: Sequence[str], sample_seconds: float) -> Iterator[dict[str, int]]:
    """For each role, the most that one process held of resident memory that no file backs."""
    watched = [(role, process) for role in roles for process in running.of_role(role)]
    peaks, done = dict.fromkeys(roles, 0), threading.Event()

    def watch() -> None:
        while not done.wait(sample_seconds):
            for role, process in watched:
                memory = process.memory_info()
                peaks[role] = max(peaks[role], memory.rss - memory.shared)

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            yield peaks
        finally:
            done.set()
        watching.result()

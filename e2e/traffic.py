"""A feed, a subscriber and a loop of queries, on the pod network, that run while a test changes the stack."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from aiokdb import KException, KObj, TypeEnum, kj, kk, ks
from aiokdb.extras import ktni, ktns

from harness import Stack, eventually
from kdb_client import Connection, LoginRefusedError, columns

SYMBOLS = [f"S{number:02}" for number in range(24)]
# Batch k has one row of each symbol, with k as its `time` and its `n`. So a symbol's count says what all else must be.
QUERY = """
t:select rows:count i,latest:last n,mean:last 3 mavg n,ordered:n~til count n by sym from tick;
select rows,latest,mean,ordered,middle:n
  from aj[`sym`time;update time:`timestamp$rows div 2 from 0!t;select sym,time,n from tick]"""
# How an error may start while pods are being killed.
EXCUSES = ("unavailable", "stop", "fenced")


class Traffic:
    def __init__(self, stack: Stack) -> None:
        self.stack, self.password = stack, stack.admin_password()
        self.acknowledged = self.answers = self.errors = 0
        self.may_reconnect = self.amid_faults = False
        self.position: KObj = ks("now")
        self.lost_connections = {"feed": 0, "subscriber": 0, "queries": 0}
        self.ended_dates = 0
        self.next_push: dict[str, int] = {}
        self.is_over = threading.Event()

    @contextmanager
    def running(self, may_reconnect: bool = False, amid_faults: bool = False) -> Iterator[None]:
        """Any failure of a client, or wrong answer, fails the block. Amid faults, only a wrong answer or a gap does."""
        self.may_reconnect, self.amid_faults = may_reconnect or amid_faults, amid_faults
        self.is_over, self.position, self.next_push = threading.Event(), ks("now"), {}
        clients = [
            ("feed", "router", self.feed),
            ("subscriber", "router", self.resume if amid_faults else self.listen),
            ("queries", "gateway", self.ask),
        ]
        with ThreadPoolExecutor(len(clients)) as pool:
            runs = [pool.submit(self.keep_connected, *client) for client in clients]
            try:
                self.wait_for_progress()
                yield
                self.wait_for_progress()
            finally:
                self.is_over.set()
                for run in runs:
                    run.result()

    def wait_for_progress(self) -> None:
        """Until new rows have been acknowledged, pushed and queried."""
        batch, answers = self.acknowledged + 3, self.answers + 3
        pushed = lambda: all(self.next_push.get(symbol, 0) > batch for symbol in SYMBOLS)  # noqa: E731
        eventually(lambda: self.is_over.is_set() or (self.answers > answers and pushed()), "the traffic goes on")

    def keep_connected(self, name: str, service: str, work: Callable[[Connection], None]) -> None:
        try:
            while not self.is_over.is_set():
                connection = None
                try:
                    with closing(self.stack.connect_directly(service, "admin", self.password)) as connection:
                        work(connection)
                except (OSError, LoginRefusedError):
                    if not self.may_reconnect:
                        raise
                    self.lost_connections[name] += connection is not None
                    time.sleep(0.5)
                except KException as error:
                    if not (self.amid_faults and str(error).startswith(EXCUSES)):
                        raise
                    self.errors += 1
        finally:
            self.is_over.set()

    def feed(self, router: Connection) -> None:
        # One batch after the end, which wakes the subscriber.
        while True:
            was_over, numbers = self.is_over.wait(0.05), [self.acknowledged] * len(SYMBOLS)
            batch = kk(ktni(TypeEnum.KP, *numbers), ktns(*SYMBOLS), ktni(TypeEnum.KJ, *numbers))
            router.call(kk(ks(".ts.upd"), ks("feed"), kj(self.acknowledged), ks("tick"), batch))
            self.acknowledged += 1
            if was_over:
                return

    def listen(self, router: Connection) -> None:
        router.call(kk(ks(".u.sub"), ks("tick"), ks("")))
        self.next_push = {}
        while not self.is_over.is_set():
            self.take(router.receive().kK())

    def resume(self, router: Connection) -> None:
        """Goes on from where the last connection broke."""
        router.call(".ts.track`take")
        router.call(kk(ks(".ts.sub"), ks("tick"), ks(""), self.position))
        while not self.is_over.is_set():
            _, self.position, pushes = router.receive().kK()
            for push in pushes.kK():
                self.take(push.kK())

    def take(self, push: list[KObj]) -> None:
        if push[0].aS() == ".u.end":
            self.ended_dates += 1
            return
        rows = columns(push[2])
        for symbol, number in zip(rows["sym"], rows["n"], strict=True):
            assert self.next_push.get(symbol, number) == number, f"{symbol} was pushed out of turn"
            self.next_push[symbol] = number + 1

    def ask(self, gateway: Connection) -> None:
        while not self.is_over.wait(0.1):
            if (due := self.acknowledged) < 3:
                continue
            found = columns(gateway.call(QUERY.strip().replace("\n", " ")))
            counts = found["rows"]
            assert len(counts) == len(SYMBOLS) and min(counts) >= due and all(found["ordered"]), found
            assert max(counts) <= self.acknowledged + 1, found
            assert found["latest"] == [count - 1 for count in counts]
            assert found["mean"] == [count - 2 for count in counts]
            assert found["middle"] == [count // 2 for count in counts]
            self.answers += 1

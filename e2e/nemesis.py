"""Kills and freezes pods of the private cluster, in an order that a seed decides."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

from harness import OPERATOR, Json, Stack, eventually, run

ROLES = ["router", "tickerplant", "rdb", "wdb", "idb", "hdb", "gateway", "discovery", "operator"]
KILLS_AT_ONCE = 3


def container(pod: Json) -> Json:
    status: Json = pod["status"].get("containerStatuses", [{}])[0]
    return status


class Nemesis:
    def __init__(self, stack: Stack, seed: int) -> None:
        self.stack, self.random = stack, random.Random(seed)
        self.spared: list[str] = []
        self.kills: Counter[str] = Counter()
        self.freezes: Counter[str] = Counter()

    def strike(self) -> None:
        """Freezes one pod for some seconds, and meanwhile kills others. Every role is killed before any is again."""
        role, seconds = self.random.choice(ROLES), self.random.uniform(1, 6)
        pod, pid = self.pick(role)
        thaw_at = time.monotonic() + seconds
        print(f"freezing {pod['metadata']['name']} for {seconds:.1f}s")
        try:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
                self.freezes[role] += 1
            for _ in range(KILLS_AT_ONCE):
                self.spared = self.spared or self.random.sample(ROLES, len(ROLES))
                self.kill(self.spared.pop())
            time.sleep(max(0, thaw_at - time.monotonic()))
        finally:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def kill(self, role: str) -> None:
        """A forced delete alone leaves the old process running for a moment beside its successor."""
        (pod, pid), way = self.pick(role), self.random.choice(["SIGKILL", "delete", "SIGKILL and delete"])
        # The kubelet waits longer and longer to restart the same container, but a new pod starts at once.
        way = "SIGKILL and delete" if container(pod)["restartCount"] else way
        print(f"{way}: {pod['metadata']['name']}")
        if "SIGKILL" in way:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if "delete" in way:
            force = ("--force", "--grace-period=0", "--wait=false", "--ignore-not-found")
            self.stack.cluster.kubectl("delete", "pod", pod["metadata"]["name"], *force)
        self.kills[role] += 1

    def pick(self, role: str) -> tuple[Json, int]:
        """A running pod and its process. The tests share a process namespace with the private cluster's containerd."""
        own = f"--selector=tickstack.io/stack={self.stack.name},tickstack.io/role={role}"
        running: list[tuple[Json, int]] = []

        def find() -> bool:
            tasks = (line.split() for line in run("ctr", "--namespace=k8s.io", "tasks", "list").splitlines())
            pids = {f"containerd://{task}": int(pid) for task, pid, status in tasks if status == "RUNNING"}
            for pod in self.stack.cluster.get("pods", OPERATOR if role == "operator" else own)["items"]:
                if pid := pids.get(container(pod).get("containerID", "")):
                    running.append((pod, pid))
            return bool(running)

        eventually(find, f"a {role} is running")
        return running[int(self.random.random() * len(running))]

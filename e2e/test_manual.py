"""The manual's commands that need a cluster, and its manifests as the API server sees them."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

import manual
from harness import INSTALL, REPOSITORY, Cluster, Stack, eventually

WALK = REPOSITORY / "docs/start-kubernetes.md"
# Stands for a reader who waits for `Forwarding`.
PRELUDE = """
set -euo pipefail
tickstack() { "$TICKSTACK_BIN" "$@"; }
forwarded() { until (: > "/dev/tcp/127.0.0.1/$1") 2> /dev/null; do sleep 0.1; done; }
"""


@pytest.fixture
def private(cluster: Cluster) -> Cluster:
    if not cluster.private:
        pytest.skip("the manual's commands use kubectl's current context")
    return cluster


def run_shell(script: str, folder: Path) -> str:
    output = folder / "output"
    with output.open("w") as sink:
        command = ["bash", "-c", PRELUDE + script]
        shell = subprocess.Popen(command, cwd=REPOSITORY, stdout=sink, stderr=sink, start_new_session=True)
        try:
            assert shell.wait(600) == 0, output.read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
    return output.read_text()


def test_the_walk_from_install_to_removal(private: Cluster, tmp_path: Path) -> None:
    script = "".join(block.text for block in manual.blocks(WALK) if block.kind == "sh cluster")
    assert script.startswith(INSTALL), "the cluster's fixture has run that line"
    script = re.sub(r"port-forward \S+ (\d+).* &", r"\g<0> forwarded \1", script.removeprefix(INSTALL))
    printed = run_shell(script, tmp_path)
    manual.check_outputs(WALK, "sh cluster", printed)
    assert "tickerplant-2" in printed
    stack = Stack(Cluster(private.context, "default", private=True), "equities")
    assert not stack.objects("pvc,configmaps")


def test_other_pages_give_the_walks_commands_or_ones_that_are_run_here(private: Cluster, tmp_path: Path) -> None:
    smallest = manual.manifest_of(next(block for block in manual.of_kind("yaml") if block.page.name == "manifest.md"))
    stack = Stack(Cluster(private.context, "default", private=True), smallest[0]["metadata"]["name"])
    stack.cluster.apply(smallest[0])
    try:
        eventually(lambda: f"{stack.name}-admin" in stack.cluster.kubectl("get", "secrets"), "there is a password")
        lines = [
            line.split("  #")[0].strip() for block in manual.of_kind("sh cluster") for line in block.text.split("\n")
        ]
        printed = run_shell("\n".join(line for line in lines if line not in WALK.read_text()), tmp_path)
        assert stack.admin_password() in printed
    finally:
        stack.delete()
        stack.cluster.kubectl("delete", "pvc,configmap", f"--selector=tickstack.io/stack={stack.name}")


@pytest.mark.parametrize("block", manual.of_kind("yaml"), ids=str)
def test_the_api_server_takes_a_manifest(cluster: Cluster, block: manual.Block) -> None:
    documents = yaml.safe_dump_all(manual.manifest_of(block))
    assert "tickstack.tickstack.io/" in cluster.kubectl("apply", "--dry-run=server", "--filename=-", stdin=documents)

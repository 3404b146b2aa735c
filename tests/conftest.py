import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from stack import BINARY, HOST, ROOT, Background, Stack, manifest


def pytest_sessionstart():
    if not BINARY.is_file():
        raise pytest.UsageError(f"{BINARY} is missing: run `cargo build -p tickstack`, or set TICKSTACK_BIN")


class Launcher(contextlib.ExitStack):
    """Starts commands, each in a folder of its own, and stops them afterwards."""

    def __init__(self, folders):
        super().__init__()
        self.folders = folders

    def command(self, *args, **env):
        running = Background(self.folders.mktemp("command"), *args, **env)
        self.callback(running.stop)
        return running

    def stack(self, text=None, *options, data=None, port=0, host=HOST):
        file, data = self.folders.mktemp("manifest") / "stack.yaml", data or self.folders.mktemp("data")
        file.write_text(text or manifest())
        ports = [] if port is None else ["--port", port]
        up = self.command("up", "-f", file, "--data", data, *ports, *options)
        # pytest shows this only for a test that fails.
        self.callback(lambda: print(up.stderr))
        return Stack(up, file, data, host)


@pytest.fixture
def launch(tmp_path_factory):
    with Launcher(tmp_path_factory) as launcher:
        yield launcher


@pytest.fixture(scope="module")
def launch_for_module(tmp_path_factory):
    with Launcher(tmp_path_factory) as launcher:
        yield launcher


@pytest.fixture
def stack(launch):
    return launch.stack()


@pytest.fixture
def four_ports():
    """The first of four free ports in a row. Bound but not listening, they refuse connections until a stack starts."""
    while True:
        with contextlib.ExitStack() as held:
            port = 0
            try:
                for _ in range(4):
                    holder = held.enter_context(socket.socket())
                    holder.bind((HOST, port))
                    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    port = holder.getsockname()[1] + 1
            except (OSError, OverflowError):
                continue
            yield port - 4
            return


@pytest.fixture(scope="session")
def kdb_files():
    folder = Path(os.environ.get("TICKSTACK_SHARED", ROOT.parent / "shared")) / "kdb-files"
    if not folder.is_dir():
        pytest.skip(f"needs the files that kdb+ wrote, in {folder}; set TICKSTACK_SHARED to the folder above them")
    return folder


@pytest.fixture(scope="session")
def node_modules():
    folder = ROOT / "tests/node/node_modules"
    assert shutil.which("npm"), "the tests of node-q need Node.js and npm"
    if not (folder / "node-q").is_dir():
        subprocess.run(["npm", "ci", "--no-audit", "--no-fund"], cwd=folder.parent, check=True)
    return folder

"""Runs the `tickstack` binary on a pseudo-terminal of its own, so that Ctrl-C is a signal."""

import os
import pty
import re
import select
import subprocess
import sys
import termios
from typing import IO, Self

from stack import BINARY, PATIENCE_SECONDS, environment, eventually

# A session's leader takes standard input as its controlling terminal, and then becomes the command. Tests that a script
# runs in the background would otherwise pass on an ignored SIGINT.
TAKE_TERMINAL = """
import fcntl, os, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""
ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Terminal:
    def __init__(self, *args: object, stdout: IO[str] | None = None, rows: int = 40, **env: str) -> None:
        self.keyboard, screen = pty.openpty()
        termios.tcsetwinsize(screen, (rows, 120))
        self.raw, self.seen = bytearray(), 0
        self.process = subprocess.Popen(
            [sys.executable, "-c", TAKE_TERMINAL, *(str(word) for word in (BINARY, *args))],
            stdin=screen,
            stdout=stdout or screen,
            stderr=screen,
            env=environment(TERM="xterm", **env),
            start_new_session=True,
        )
        os.close(screen)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)

    @property
    def text(self) -> str:
        """All that has been written, without escape sequences."""
        try:
            while select.select([self.keyboard], [], [], 0)[0] and (more := os.read(self.keyboard, 1 << 16)):
                self.raw += more
        except OSError:
            pass  # The command has exited.
        return ESCAPE.sub("", self.raw.decode(errors="replace"))

    def type(self, keys: str) -> None:
        os.write(self.keyboard, keys.encode())

    def expect(self, pattern: str) -> None:
        """Waits for a match after the last one."""
        found = eventually(lambda: re.compile(pattern, re.DOTALL).search(self.text, self.seen), lambda: self.text)
        assert found
        self.seen = found.end()

    def wait(self) -> int:
        eventually(lambda: (self.text, self.process.poll())[1] is not None, lambda: self.text)
        return self.process.wait(PATIENCE_SECONDS)

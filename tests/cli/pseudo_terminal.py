"""Runs a program in a terminal, as a person would."""

import contextlib
import fcntl
import os
import re
import select
import subprocess
import termios

from tests.harness.server import wait_until

PLAIN = {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8", "NO_COLOR": ""}


class Terminal:
    def __init__(self, process, descriptor):
        self.process = process
        self._descriptor = descriptor
        self._output = b""

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._descriptor, (rows, columns))

    def output(self):
        """All that has been written since the last match."""
        with contextlib.suppress(OSError):  # the program has ended
            while select.select([self._descriptor], [], [], 0)[0]:
                self._output += os.read(self._descriptor, 65536)
        return self._output.decode(errors="ignore").replace("\r", "")

    def expect(self, pattern):
        match = wait_until(lambda: re.search(pattern, self.output(), re.DOTALL), 30, self.output)
        self._output = match.string[match.end() :].encode()
        return match


@contextlib.contextmanager
def in_terminal(command, *, rows=40, columns=80, env=None, cwd=None):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (rows, columns))
    process = subprocess.Popen(
        command,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=os.environ | PLAIN | (env or {}),
        cwd=cwd,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(theirs)
    try:
        yield Terminal(process, ours)
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def without_escapes(text):
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)

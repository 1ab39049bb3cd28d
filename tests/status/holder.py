"""Another process that holds memory."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.server import GIB, MIB

NAMED_HOLDERS = 5


def held_bytes_of_all():
    for path in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            sizes = re.findall(r"^Rss(?:Anon|Shmem):\s*(\d+)", path.read_text(), re.MULTILINE)
            yield 1024 * sum(map(int, sizes))


@contextlib.contextmanager
def memory_holder(command):
    """It holds enough to be among those that the page names, and `command` is its name."""
    smallest_named_bytes = min(sorted(held_bytes_of_all())[-(NAMED_HOLDERS - 1) :])
    if smallest_named_bytes > 4 * GIB:
        pytest.skip("other processes are so large that outdoing them would take too much memory")
    script = f"held = b'x' * {smallest_named_bytes + 64 * MIB}; print(flush=True); input()"
    with subprocess.Popen(
        [command, "-S", "-c", script],
        executable=sys.executable,
        env={"PYTHONHOME": sys.base_prefix},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()

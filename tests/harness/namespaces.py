"""A small disk and a container's limit, which only the test's own processes see."""

import contextlib
import functools
import shlex
import subprocess
from pathlib import Path

import pytest

UNSHARE = ["unshare", "--map-root-user", "--mount"]
OWN_PROCESSES = ["--pid", "--kill-child", "--mount-proc"]


@functools.cache
def is_allowed(*options):
    command = shlex.join([*UNSHARE, *options, "mount", "-t", "tmpfs", "none", "/sys/fs/cgroup"])
    return subprocess.run(command, shell=True, capture_output=True, check=False).returncode == 0


def unshared(script, *options):
    if not is_allowed(*options):
        pytest.skip("this user may not make a mount namespace")
    return [*UNSHARE, *options, "sh", "-ec", script, "sh"]


@contextlib.contextmanager
def small_disk(folder, size_bytes, most_files):
    """Yields the path of an empty file system of that size."""
    script = f'mount -t tmpfs -o size={size_bytes},nr_inodes={most_files} none "$1"; echo; cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*unshared(script), folder], **pipes) as holder:
        assert holder.stdout.readline() == b"\n"
        yield Path(f"/proc/{holder.pid}/root{folder}")


def container(limit_bytes, *options):
    """The words before a command that is to find this limit in its control group's files.

    The kernel does not enforce it.
    """
    script = f"""
        mount -t tmpfs none /sys/fs/cgroup
        echo {limit_bytes} > /sys/fs/cgroup/memory.max
        mkdir /sys/fs/cgroup/memory
        echo {limit_bytes} > /sys/fs/cgroup/memory/memory.limit_in_bytes
        exec "$@"
    """
    return unshared(script, *options)

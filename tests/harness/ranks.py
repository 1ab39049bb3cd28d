"""Finds a server's ranks, and spells splits."""

from pathlib import Path

from tests.harness.server import wait_until


def stat_of(pid):
    """The fields after the name, from the state on; none for a process that has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def lives(pid):
    return stat_of(pid)[:1] not in ([], ["Z"])


def rank_pids(server):
    """By rank, as the kernel lists them."""
    children = [
        int(path.name)
        for path in Path("/proc").glob("[0-9]*")
        if stat_of(path.name)[1:2] == [str(server.pid)] and lives(path.name)
    ]

    def number(pid):
        return int(Path(f"/proc/{pid}/cmdline").read_text().split("\0")[2].split()[0])

    return sorted(children, key=number)


def wait_until_gone(pids, seconds=10):
    wait_until(lambda: not any(map(lives, pids)), seconds, lambda: list(filter(lives, pids)))


def split(device, tensor=1, pipeline=1, data=1, experts=False):
    """On a GPU, all ranks share the first, so that one is enough."""
    flags = ("--tensor-parallel-size", tensor, "--pipeline-parallel-size", pipeline)
    flags += ("--data-parallel-size", data, *["--enable-expert-parallel"] * experts)
    if device.name == "cuda":
        flags += ("--device-ids", ",".join("0" * (tensor * pipeline * data)))
    return flags

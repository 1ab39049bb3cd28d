"""Samples a process's memory from another process, since its own word is no evidence."""

import contextlib
import json
import os
import select
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

PERIOD_SECONDS = 0.001
FULLEST_CHILD_ON_GPU = "cuda-ranks"  # in place of a device's name


@dataclass
class Usage:
    peak_bytes: int = 0
    latest_bytes: int = 0
    samples: int = 0  # those in which the process was seen
    longest_gap_seconds: float = 0


class Watcher:
    def __init__(self, process):
        self._process = process

    def _ask(self, line):
        self._process.stdin.write(f"{line}\n")
        self._process.stdin.flush()
        answer = self._process.stdout.readline()
        assert answer, "the watcher has died"
        return json.loads(answer)

    def follow(self, pid):
        self._ask(pid)

    def usage(self):
        usage = Usage(**self._ask("usage"))
        assert usage.peak_bytes > 0, "the watcher never saw the process: is its pid hidden?"
        return usage


def skip_if_sanitized():
    # Not at the top, since this file also runs as a script.
    from tests.harness import sanitizers

    sanitizers.skip_if_sanitized()


@contextlib.contextmanager
def watch(device_name):
    """Watches NVML's figure for "cuda", and the resident set for "cpu". Pass it to serve()."""
    skip_if_sanitized()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__, device_name], **pipes) as process:
        # NVML is slow to start, and the first moments of a server matter.
        assert process.stdout.readline() == "ready\n", "the watcher did not start"
        yield Watcher(process)


def parent_of(pid):
    try:
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    except OSError:
        return None


def open_nvml(owner_of=lambda pid: pid):
    import pynvml

    pynvml.nvmlInit()
    cards = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]

    def gpu_bytes(pid):
        return max(
            (
                holder.usedGpuMemory or 0
                for card in cards
                for holder in pynvml.nvmlDeviceGetComputeRunningProcesses(card)
                if owner_of(holder.pid) == pid
            ),
            default=0,
        )

    return gpu_bytes


def resident_bytes(pid):
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0


def held_bytes(device_name, pid):
    """One look at what the watcher samples."""
    skip_if_sanitized()
    return open_nvml()(pid) if device_name == "cuda" else resident_bytes(pid)


def main(device_name):
    """Reads a pid, then answers each line with the usage so far, until its input ends."""
    if device_name == FULLEST_CHILD_ON_GPU:
        measure = open_nvml(parent_of)
    else:
        measure = open_nvml() if device_name == "cuda" else resident_bytes
    print("ready", flush=True)
    line = sys.stdin.readline()
    pid = int(line or 0)
    usage = Usage()
    sampled_at = time.monotonic()
    while line:
        print(json.dumps(asdict(usage)), flush=True)
        asked = False
        while not asked:
            asked = bool(select.select([sys.stdin], [], [], PERIOD_SECONDS)[0])
            usage.latest_bytes = measure(pid)
            usage.peak_bytes = max(usage.peak_bytes, usage.latest_bytes)
            usage.samples += usage.latest_bytes > 0
            now = time.monotonic()
            usage.longest_gap_seconds = max(usage.longest_gap_seconds, now - sampled_at)
            sampled_at = now
        line = sys.stdin.readline()


if __name__ == "__main__":
    main(sys.argv[1])

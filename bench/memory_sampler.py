"""Samples a process's memory from outside, for bench/speed.py."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

PERIOD_SECONDS = 0.005


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def gpu_reader(pid: int) -> Callable[[], int]:
    import pynvml

    pynvml.nvmlInit()
    cards = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]

    def gpu_bytes() -> int:
        holders = [h for card in cards for h in pynvml.nvmlDeviceGetComputeRunningProcesses(card)]
        return sum(holder.usedGpuMemory or 0 for holder in holders if holder.pid == pid)

    if gpu_bytes() == 0:
        raise RuntimeError("NVML does not list the engine's process: is its pid hidden?")
    return gpu_bytes


def with_growth(pid: int, is_on_gpu: bool, work: Callable[[], Result]) -> tuple[Result, list[int]]:
    """How many bytes the process adds at most during `work`: on the host, then on a GPU."""
    readers = [lambda: resident_bytes(pid), *([gpu_reader(pid)] if is_on_gpu else [])]
    samples = [[read() for read in readers]]
    is_done = threading.Event()

    def sample() -> None:
        while not is_done.wait(PERIOD_SECONDS):
            samples.append([read() for read in readers])

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        result = work()
    finally:
        is_done.set()
        thread.join()
    return result, [max(series) - series[0] for series in zip(*samples, strict=True)]

"""Hold a server to its contract under every kind of traffic at once.

    python -m bench.soak MODEL --device cpu|cuda --memory-limit SIZE [flags of the server]

MODEL is the folder of a vision model. Callers send text, images and schemas; some leave early, and
some read slowly. Each cycle begins beside a greedy neighbour, has a sleep in the middle of the
load, and ends with a rest, in which the server is measured idle and asleep.

On a GPU the neighbour takes every byte that is free. On the CPU that would have the kernel kill a
process, so there it is a second engine, which demands the first one's caches as it starts.

The status is 1 if a request is lost, a cycle serves nothing to some kind of caller, the limit is
passed, or memory drifts.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import statistics
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import aiohttp

from bench.soak_callers import Callers, Lost, Refused
from tests.harness.gpu_hog import gpu_hog
from tests.harness.server import MIB, serve, status_bytes
from tests.harness.watcher import held_bytes, resident_bytes, watch

ROOT = Path(__file__).resolve().parent.parent
STUCK_AFTER_SECONDS = 120
IDLE_RELEASE_SECONDS = 1
MOST_DRIFT_BYTES = 8 * MIB
FEWEST_CYCLES = 4


@dataclass(frozen=True)
class Rest:
    """What the server holds at the end of a cycle."""

    idle_device_bytes: int
    idle_host_bytes: int
    asleep_device_bytes: int
    asleep_host_bytes: int
    descriptors: int

    def cells(self) -> str:
        *sizes, descriptors = astuple(self)
        return " | ".join([*(f"{size / MIB:,.1f}" for size in sizes), str(descriptors)])


class Soak:
    def __init__(self, options: argparse.Namespace, bin_dir: Path, server: Any) -> None:
        self.options, self.bin_dir, self.server = options, bin_dir, server
        self.outcomes: Counter[tuple[str, str]] = Counter()
        self.problems: Counter[str] = Counter()
        self.rests: list[Rest] = []
        self._disturbed_until = 0.0  # a request that began later has no reason to get a 503

    async def run(self, hog: Any) -> None:
        timeout = aiohttp.ClientTimeout(total=STUCK_AFTER_SECONDS)
        modes = itertools.cycle(["keep", "abort", "wait"])
        context = self.server.request("/v1/models")["data"][0]["max_model_len"]
        # Connections that are kept would count as the server's descriptors.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_RELEASE_SECONDS / 2)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            callers = Callers(session, self.server.url, self.options.model, context)
            print("| Cycle | Idle, device (MiB) | Host | Asleep, device | Host | Descriptors |")
            print("|--:|--:|--:|--:|--:|--:|")
            for number in range(1, self.options.cycles + 1):
                before = self.outcomes.copy()
                await self._cycle(callers, hog, next(modes))
                for kind in callers.kinds:
                    if self.outcomes[kind, "served"] == before[kind, "served"]:
                        self.problems[f"a cycle served no caller of the kind '{kind}'"] += 1
                self.rests.append(await asyncio.to_thread(self._rest))
                print(f"| {number} | {self.rests[-1].cells()} |", flush=True)

    async def _cycle(self, callers: Callers, hog: Any, sleep_mode: str) -> None:
        seconds = 60 * self.options.minutes / self.options.cycles
        async with self._disturbance(), self._neighbour(hog):
            end = time.monotonic() + seconds
            load = asyncio.gather(*(self._call(callers, end) for _ in range(self.options.callers)))
            await asyncio.sleep(seconds / 4)
        await asyncio.sleep(seconds / 4)
        async with self._disturbance():
            await asyncio.to_thread(self.server.request, f"/sleep?mode={sleep_mode}", {})
            await asyncio.sleep(0.5)
            await asyncio.to_thread(self.server.request, "/wake_up", {})
        await load

    @contextlib.asynccontextmanager
    async def _disturbance(self) -> AsyncIterator[None]:
        self._disturbed_until = float("inf")
        yield
        self._disturbed_until = time.monotonic()

    @contextlib.asynccontextmanager
    async def _neighbour(self, hog: Any) -> AsyncIterator[None]:
        if hog is not None:
            await asyncio.to_thread(hog.take)
            yield
            await asyncio.to_thread(hog.let_go)
            return

        def visit() -> None:
            time.sleep(60 * self.options.minutes / self.options.cycles / 8)  # for a cache to grow
            with serve(self.bin_dir, self.options.model, "--device", "cpu"):
                pass

        visiting = asyncio.ensure_future(asyncio.to_thread(visit))
        yield
        await visiting

    async def _call(self, callers: Callers, end: float) -> None:
        while (start := time.monotonic()) < end:
            kind = callers.choose()
            try:
                await callers.kinds[kind]()
                self.outcomes[kind, "served"] += 1
            except Refused as refusal:
                self.outcomes[kind, "refused"] += 1
                if refusal.status == 503 and start > self._disturbed_until:
                    self.problems[f"refused for no reason: {refusal}"] += 1
                await asyncio.sleep(0.2)
            except (Lost, aiohttp.ClientError, asyncio.TimeoutError, ValueError) as problem:
                self.outcomes[kind, "lost"] += 1
                self.problems[f"lost, {kind}: {problem!r:.300}"] += 1
            await asyncio.sleep(self.options.pause)

    def _rest(self) -> Rest:
        def held() -> tuple[int, int]:
            pid = self.server.pid
            return held_bytes(self.options.device, pid), resident_bytes(pid)

        self.server.wait_for_state("idle")
        self.server.request("/health")
        time.sleep(2 * IDLE_RELEASE_SECONDS)
        idle = held()
        self.server.request("/sleep", {})
        time.sleep(0.5)
        rest = Rest(*idle, *held(), len(os.listdir(f"/proc/{self.server.pid}/fd")))
        self.server.request("/wake_up", {})
        return rest

    def check_drift(self) -> None:
        """The first cycle warms the libraries up. The rest are compared by halves."""
        half = (len(self.rests) - 1) // 2
        for name in Rest.__dataclass_fields__:
            early, late = (
                statistics.median(getattr(rest, name) for rest in rests)
                for rests in (self.rests[1 : 1 + half], self.rests[-half:])
            )
            if late - early > (MOST_DRIFT_BYTES if name.endswith("bytes") else 0):
                self.problems[f"{name} drifts from {early:,.0f} to {late:,.0f}"] += 1

    def print_outcomes(self) -> None:
        print("\n| Caller | Served | Refused | Lost |\n|---|--:|--:|--:|")
        for kind in sorted({kind for kind, _ in self.outcomes}):
            counts = (f"{self.outcomes[kind, it]:,}" for it in ("served", "refused", "lost"))
            print(f"| {kind} | {' | '.join(counts)} |")


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--minutes", type=float, default=30, help="of load (default: 30)")
    parser.add_argument("--cycles", type=int, default=10, help="(default: 10)")
    parser.add_argument("--callers", type=int, default=32, help="(default: 32)")
    parser.add_argument("--pause", type=float, default=0, help="a caller's seconds between calls")
    options, flags = parser.parse_known_args()
    if options.cycles < FEWEST_CYCLES:
        parser.error(f"--cycles must be at least {FEWEST_CYCLES}, for a drift to show")
    return options, flags


def main() -> int:
    options, flags = parse_options()
    bin_dir = Path(os.environ.get("PLIMSOLL_BUILD_DIR", ROOT / "build")) / "bin"
    os.environ["PLIMSOLL_NAMESPACE"] = f"soak-{os.getpid()}"  # other engines are left in peace
    flags += ["--device", options.device, "--enable-sleep-mode"]
    flags += ["--idle-release", str(IDLE_RELEASE_SECONDS)]
    with (
        gpu_hog() if options.device == "cuda" else contextlib.nullcontext() as hog,
        watch(options.device) as watcher,
        serve(bin_dir, options.model, *flags, watcher=watcher) as server,
    ):
        soak = Soak(options, bin_dir, server)
        asyncio.run(soak.run(hog))
        device_peak_bytes = watcher.usage().peak_bytes
        host_peak_bytes = status_bytes(server.pid, "VmHWM")
        pools = server.memory()["pools"]
        log = server.log
    soak.print_outcomes()
    print()
    for pool in pools:
        peak_bytes = host_peak_bytes if pool["id"] == "host" else device_peak_bytes
        limit_bytes = pool["limit_bytes"]
        print(f"{pool['name']}: at most {peak_bytes / MIB:,.0f} of {limit_bytes / MIB:,.0f} MiB")
        if peak_bytes > limit_bytes:
            soak.problems[f"the limit on {pool['name']} was passed"] += 1
    if options.device == "cuda" and any(rest.asleep_device_bytes for rest in soak.rests):
        soak.problems["it held memory on the GPU while asleep"] += 1
    soak.check_drift()
    if soak.problems:
        print(f"\nThe server's log:\n{log}")
    for problem, count in soak.problems.most_common():
        print(f"FAILED, {count} times: {problem}")
    return 1 if soak.problems else 0


if __name__ == "__main__":
    raise SystemExit(main())
